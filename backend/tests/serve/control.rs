//! The control protocol.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;

use serde_json::{Value, json};

use crate::server::{Server, connect, stderr};

fn replies(server: &Server, requests: &str) -> Vec<Value> {
    let mut stream = connect(&server.control);
    stream.write_all(requests.as_bytes()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    BufReader::new(stream)
        .lines()
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
        .collect()
}

#[test]
fn each_line_gets_its_reply_and_a_bad_one_spoils_no_other() {
    let server = Server::start(&[]);
    let too_long = "x".repeat(100_000);
    let lines = [
        "not json",
        "",
        r#"{"command":"status"}"#,
        r#"{"version":2,"command":"status"}"#,
        r#"{"version":1,"command":"explode"}"#,
        r#"{"version":1,"command":"reset","force":true}"#,
        &too_long,
        r#"{"version":1,"command":"reset"}"#,
        r#"{"version":1,"command":"status","id":"last"}"#,
    ];
    let mut replies = replies(&server, &lines.join("\r\n"));
    let last = replies.pop().unwrap();
    let codes: Vec<_> = replies
        .iter()
        .map(|reply| &reply["error"]["code"])
        .collect();
    let (bad, version) = ("bad-request", "unsupported-version");
    assert_eq!(codes, [bad, version, version, bad, bad, bad, "no-driver"]);
    assert_eq!((&last["version"], &last["id"]), (&json!(1), &json!("last")));
    assert_eq!(
        (&last["result"]["attached"], &last["result"]["state"]),
        (&json!(false), &json!("idle"))
    );
}

#[test]
fn a_client_that_reads_nothing_holds_up_nobody() {
    let server = Server::start(&[]);
    let mut deaf = connect(&server.control);
    deaf.set_nonblocking(true).unwrap();
    while deaf
        .write(b"{\"version\":1,\"command\":\"status\"}\n")
        .is_ok()
    {}
    assert_eq!(server.status()["generation"], 0);
}

#[test]
fn ctl_speaks_in_words() {
    let server = Server::start(&[]);
    let status = String::from_utf8(server.ctl(&["status"]).stdout).unwrap();
    assert!(
        status.starts_with("state:          waiting for QEMU\n"),
        "{status}"
    );
    let reset = server.ctl(&["reset"]);
    assert_eq!(reset.status.code(), Some(1));
    assert!(stderr(&reset).contains("no driver is using the device"));
}

#[test]
fn rules_are_added_listed_traced_and_cleared() {
    let folder = manasim_qemu::ScratchFolder::new().unwrap();
    let trace = folder.path().join("trace");
    let server = Server::start(&["--trace", trace.to_str().unwrap()]);
    let ctl = |words: &str| server.ctl(&words.split(' ').collect::<Vec<_>>());
    let listed = || String::from_utf8(ctl("fault list").stdout).unwrap();

    let misspelt = ctl("fault add --on CREATE_WQOBJ --do fail");
    assert_eq!(misspelt.status.code(), Some(1));
    assert!(stderr(&misspelt).contains("the nearest are CREATE_WQ_OBJ"));
    for rule in [
        "--on CREATE_WQ_OBJ --match wq_type=2 --nth 3 --do fail",
        "--on now --do link-down",
    ] {
        assert!(ctl(&format!("fault add {rule}")).status.success());
        assert!(listed().contains(rule));
    }
    assert_eq!(server.status()["link_up"], false);
    ctl("fault clear");
    assert_eq!(listed(), "");

    let trace = std::fs::read_to_string(trace).unwrap();
    let records: Vec<Value> = trace
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let types: Vec<_> = records.iter().map(|record| &record["type"]).collect();
    assert_eq!(
        (&records[0]["version"], types),
        (
            &json!(1),
            vec![&json!("trace"), &json!("fault"), &json!("service")]
        )
    );
}

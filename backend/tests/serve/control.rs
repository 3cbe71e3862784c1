//! The control protocol.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use serde_json::{Value, json};

use crate::server::{Server, connect, stderr};

const STATUS: &str = "{\"version\":1,\"command\":\"status\"}\n";
const ADD_RULE: &str = concat!(
    r#"{"version":1,"command":"fault-add","rule":{"on":"CREATE_WQ_OBJ","do":"fail"}}"#,
    "\n"
);

fn send(server: &Server, requests: &str) -> UnixStream {
    let mut stream = connect(&server.control);
    stream.write_all(requests.as_bytes()).unwrap();
    stream
}

fn replies(server: &Server, requests: &str) -> Vec<Value> {
    replies_on(send(server, requests))
}

fn replies_on(stream: UnixStream) -> Vec<Value> {
    stream.shutdown(Shutdown::Write).unwrap();
    BufReader::new(stream)
        .lines()
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
        .collect()
}

/// The status after every other client has had so many turns.
fn status_after(server: &Server, turns: usize) -> Value {
    replies(server, &STATUS.repeat(turns)).pop().unwrap()["result"].take()
}

fn rule_count(status: &Value) -> usize {
    status["faults"].as_array().unwrap().len()
}

/// The server finds all that `act` does at once.
fn while_stopped<T>(server: &Server, act: impl FnOnce() -> T) -> T {
    let pid = server.process.pid();
    kill(pid, Signal::SIGSTOP).unwrap();
    waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
    let outcome = act();
    kill(pid, Signal::SIGCONT).unwrap();
    outcome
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
fn a_rule_on_the_drivers_code_is_refused_with_no_debugger_to_carry_it_out() {
    let server = Server::start(&[]);
    let rule = ADD_RULE.replace("CREATE_WQ_OBJ", "mana_create_txq:kmalloc");
    assert_eq!(replies(&server, &rule)[0]["error"]["code"], "inapplicable");
    assert_eq!(rule_count(&server.status()), 0);
}

#[test]
fn a_client_that_reads_nothing_holds_up_nobody() {
    let server = Server::start(&[]);
    let mut deaf = connect(&server.control);
    deaf.set_nonblocking(true).unwrap();
    while deaf.write(STATUS.as_bytes()).is_ok() {}
    assert_eq!(server.status()["generation"], 0);
}

#[test]
fn clients_that_do_not_read_cost_one_reply_each_and_lose_none() {
    let server = Server::start(&[]);
    // With these rules a status has over 20 KiB, and 100 fit in no socket.
    replies(&server, &ADD_RULE.repeat(250));
    let memory_kib = |status: &Value| status["process"]["memory_kib"].as_u64().unwrap();
    let before = memory_kib(&status_after(&server, 2));

    let requests = STATUS.repeat(100) + ADD_RULE;
    let mut deaf: Vec<_> = (0..60).map(|_| send(&server, &requests)).collect();
    let status = status_after(&server, 110);
    assert_eq!(rule_count(&status), 250);
    let growth = memory_kib(&status).saturating_sub(before);
    assert!(growth < 10 << 10, "{growth} KiB");

    assert_eq!(replies_on(deaf.pop().unwrap()).len(), 101);
    assert_eq!(rule_count(&server.status()), 251);
}

#[test]
fn a_request_does_not_wait_for_the_backlog_of_another_client() {
    let server = Server::start(&[]);
    let (_busy, late) = while_stopped(&server, || {
        (send(&server, &ADD_RULE.repeat(200)), send(&server, STATUS))
    });
    let served_before = rule_count(&replies_on(late)[0]["result"]);
    assert!(served_before < 5, "{served_before}");
}

#[test]
fn a_client_that_leaves_without_its_replies_has_all_its_requests_carried_out() {
    let server = Server::start(&[]);
    while_stopped(&server, || {
        let stream = send(&server, ADD_RULE.repeat(100).trim_end());
        stream.shutdown(Shutdown::Both).unwrap();
    });
    assert_eq!(rule_count(&status_after(&server, 110)), 100);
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
    let folder = manasim_subject::ScratchFolder::new().unwrap();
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
        "--on CREATE_WQ_OBJ --match wq_type=RQ --do count",
        "--on rx-completion --do override --set flags.tcp_csum_fail=true",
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

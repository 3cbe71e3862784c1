//! What maintainers' tools get from a check that has no answer.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{in_folder, read};

#[test]
fn an_early_error_is_no_answer_in_the_tools_own_format() {
    let folder = TempDir::new().unwrap();
    let patch = "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n";
    fs::write(folder.path().join("a.patch"), patch).unwrap();
    let json = |args: &str, status| -> Value {
        let stdout = in_folder(&folder, args).expect(status, &[]).stdout;
        serde_json::from_str(&stdout).unwrap_or_else(|_| panic!("{args}: {stdout}"))
    };
    for (args, status, why) in [
        ("check --format b4", 2, "nothing to compare"),
        ("check --format b4 -", 2, "diff"),
        ("check absent.patch --format=b4", 2, "absent.patch"),
        ("check --firts --origin A --format b4", 2, "--firts"),
        (
            "check --format b4 --out a.patch/out a.patch",
            125,
            "a.patch/out",
        ),
        ("compare --format b4 absent absent", 2, "absent"),
    ] {
        let check = &json(args, status)[0];
        assert_eq!(check["status"], "warn", "{args}");
        assert!(check["details"].as_str().unwrap().contains(why), "{check}");
    }
    let nipa = json(
        "check --format nipa --origin lab --out a.patch/out a.patch",
        4,
    );
    assert_eq!(nipa["executor"], "lab");
    assert_eq!(nipa["results"][0]["result"], "skip");
    assert_eq!(
        json("check --format kcidb", 2)["tests"][0]["status"],
        "ERROR"
    );
    assert_eq!(in_folder(&folder, "check").expect(2, &[]).stdout, "");
}

#[test]
fn kcidb_gets_only_hashes_that_are_known() {
    let (folder, commit) = (TempDir::new().unwrap(), "0123456789".repeat(4));
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/results.json");
    fs::copy(released, folder.path().join("results.json")).unwrap();
    let checkout = |more: &str| {
        let stdout = in_folder(&folder, &format!("compare . . --format=kcidb{more}")).stdout;
        serde_json::from_str::<Value>(&stdout).unwrap()["checkouts"][0].take()
    };
    assert_eq!(checkout("").get("git_commit_hash"), None);
    let named = checkout(&format!(" --commit {commit}"));
    assert_eq!(named["git_commit_hash"], commit);
    assert_eq!(named["patchset_hash"], "");

    let results: Value = serde_json::from_str(&read(folder.path(), "results.json")).unwrap();
    let hash = "ab".repeat(32);
    for (drivers, wanted) in [
        (
            json!({ "patches": ["fix"], "patchset_hash": hash }),
            json!(hash),
        ),
        (json!({ "patches": ["fix"] }), Value::Null),
        (json!({ "modules": { "mana": hash } }), Value::Null),
    ] {
        let mut results = results.clone();
        let record = results["records"][0].as_object_mut().unwrap();
        record.extend(drivers.as_object().unwrap().clone());
        fs::write(folder.path().join("results.json"), results.to_string()).unwrap();
        assert_eq!(checkout("")["patchset_hash"], wanted);
    }
    in_folder(&folder, "compare . . --commit 0123abc").expect(2, &["all 40 digits"]);
}

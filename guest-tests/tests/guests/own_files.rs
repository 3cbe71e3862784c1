//! Nothing of the user's is removed or overwritten, in an output folder or in the cache.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{in_folder, one_step, read};

const RESULTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/results.json");
const HUNT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/hunt");
const PATCH: &str = "--- a/drivers/net/ethernet/microsoft/mana/Makefile
+++ b/drivers/net/ethernet/microsoft/mana/Makefile
@@ -1 +1 @@
-a line that it does not have
+another
";

fn put(folder: &TempDir, name: &str, text: &str) {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Every file, folder and link under `folder`.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        all.extend(contents(&entry.path()));
        all.insert(entry.path(), fs::read(entry.path()).unwrap_or_default());
    }
    all
}

#[test]
fn a_folder_where_something_would_be_overwritten_is_refused_as_it_is() {
    let cases = [
        ("run pci", "report.html"),
        ("run pci", "results.json"),
        ("run pci", "pci"),
        ("run pci", "pci/scenario.toml"),
        ("run pci --repeat 2", "pci.2/console.log"),
        ("run pci --dry-run", "device.toml"),
        ("exec true", "device.toml"),
        ("shell", "kernel.log"),
        ("sweep link-up", "findings/1.toml"),
        ("sweep link-up", "points/fail-CREATE_QUEUE-1/console.log"),
        ("sweep link-up", "unfinished.jsonl"),
        ("explore", "curve.csv"),
        ("explore", "findings/1.toml"),
        ("check --only pci p.diff", "check.txt"),
        ("check --only pci p.diff", "base/results.json"),
        ("compare r.json r.json", "b4.json"),
        ("merge r.json", "junit.xml"),
        ("merge hunt", "coverage.info"),
        ("pairs bugs/port-speed", "bugs/port-speed/has/steps.log"),
        ("endure qemu", "guest/qemu.log"),
        ("endure resets", "endure-resets.toml"),
    ];
    for (command, name) in cases {
        for is_link in [false, true] {
            let folder = TempDir::new().unwrap();
            symlink(RESULTS, folder.path().join("r.json")).unwrap();
            symlink(HUNT, folder.path().join("hunt")).unwrap();
            put(&folder, "p.diff", PATCH);
            put(&folder, name, "mine");
            if is_link {
                fs::rename(folder.path().join(name), folder.path().join("target")).unwrap();
                symlink(folder.path().join("target"), folder.path().join(name)).unwrap();
            }
            let before = contents(folder.path());
            let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
            let args = format!("{verb} --out . {rest}");
            in_folder(&folder, args.trim_end()).expect(2, &[name, "choose another --out"]);
            assert_eq!(contents(folder.path()), before, "{command}");
        }
    }
}

#[test]
fn results_are_replaced_until_they_are_edited_or_are_an_input() {
    let folder = TempDir::new().unwrap();
    let merge = format!("merge --out out {RESULTS}");
    put(&folder, "out/notes.txt", "mine");
    in_folder(&folder, &merge).expect(1, &[]);
    in_folder(&folder, &merge).expect(1, &[]);
    // Earlier releases keep no record.
    fs::remove_file(folder.path().join("out/.manatest-files")).unwrap();
    in_folder(&folder, &merge).expect(1, &[]);
    in_folder(&folder, "merge --out out out").expect(2, &["is an input"]);
    put(&folder, "out/report.html", "mine");
    in_folder(&folder, &merge).expect(2, &["out/report.html"]);
    for name in ["out/notes.txt", "out/report.html"] {
        assert_eq!(read(folder.path(), name), "mine");
    }
}

#[test]
fn a_check_keeps_the_scenario_of_an_earlier_one_that_it_is_given() {
    let folder = TempDir::new().unwrap();
    let scenario = one_step("true", "");
    let earlier = [
        ("check.html", "<!DOCTYPE html>"),
        ("kcidb.json", "{}"),
        ("nipa.json", "{}"),
        ("new-1.toml", &scenario),
        ("new-2.toml", &scenario),
        ("mana.diff", PATCH),
    ];
    for (name, text) in earlier {
        put(&folder, &format!("out/{name}"), text);
    }
    in_folder(
        &folder,
        "check --out out --only out/new-1.toml out/mana.diff",
    )
    .expect(125, &[]);
    assert_eq!(read(folder.path(), "out/new-1.toml"), scenario);
    assert_eq!(read(folder.path(), "out/mana.diff"), PATCH);
    assert!(!folder.path().join("out/new-2.toml").exists());
}

#[test]
fn a_sweep_among_the_users_folders_leaves_them() {
    let folder = TempDir::new().unwrap();
    let users = [
        "findings/notes.txt",
        "guests/vm/console.log",
        "points/results.json",
        "learn/c.md",
    ];
    users.iter().for_each(|name| put(&folder, name, "mine"));
    // It ends after its first guest.
    put(&folder, "mine.toml", &one_step("false", ""));
    in_folder(&folder, "sweep --out . mine.toml").expect(1, &[]);
    assert_eq!(users.map(|name| read(folder.path(), name)), ["mine"; 4]);
}

#[test]
fn cleaning_the_cache_takes_only_our_own_of_its_runs() {
    let folder = TempDir::new().unwrap();
    let [whole, part] = [1, 2].map(|pid| format!("cache/runs/2026-01-31T120000Z-{pid}"));
    let chosen = "cache/runs/chosen";
    for out in [&whole, &part, chosen] {
        in_folder(&folder, &format!("merge --out {out} {RESULTS}")).expect(1, &[]);
    }
    let notes = format!("{part}/notes.txt");
    let users = [
        &notes,
        "cache/lock",
        "cache/staging/a",
        "cache/sweeps/a/b",
        "cache/builds/a/b",
    ];
    users.iter().for_each(|name| put(&folder, name, "mine"));
    for which in ["", " runs", " --all"] {
        in_folder(&folder, &format!("cache --cache cache clean{which}")).expect(0, &[]);
    }
    assert_eq!(users.map(|name| read(folder.path(), name)), ["mine"; 5]);
    let left = [
        whole,
        part + "/report.html",
        format!("{chosen}/report.html"),
    ];
    assert_eq!(
        left.map(|name| folder.path().join(name).exists()),
        [false, false, true]
    );
}

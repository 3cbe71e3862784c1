//! Starting from a saved guest, and going on in a used one.

use std::fs;
use std::path::PathBuf;

use manasim_subject::{Depot, Sources};
use tempfile::TempDir;

use crate::user_space::{insert, source_of};
use crate::{finish, in_folder, manatest, one_step, read, run_file};

/// The folder of the saved guest whose console has `word`.
fn saved_guest(word: &str) -> PathBuf {
    let sources = Sources {
        cache: std::env::var_os("MANATEST_CACHE").map(Into::into),
        ..Sources::default()
    };
    let guests = Depot::new(sources).unwrap().cache_root().join("guests");
    let entries = fs::read_dir(guests).unwrap().flatten();
    let mut folders = entries.map(|entry| entry.path().join("files"));
    let has_word = |files: &PathBuf| {
        fs::read(files.join("facts"))
            .is_ok_and(|facts| String::from_utf8_lossy(&facts).contains(word))
    };
    folders.find(has_word).unwrap()
}

#[test]
fn copies_share_a_boot_and_nothing_else_and_a_damaged_one_is_made_again() {
    let word = format!("test.run={}", std::process::id());
    let run = |file: &str| {
        let script = r#"test ! -e /etc/mark
            touch /etc/mark
            device_is '.generation == 1 and (.ports | length) == 3'
            echo "seen $(cat mine) $(head -c 8 /dev/urandom | od -An -tx8) $(dmesg | head -n 200 | cksum)""#;
        let head = format!("library = 1\ndevice.ports = 3\nfiles.mine = '{file}'\n");
        let (finished, folder) = run_file(&(head + &one_step(script, "")), &["--append", &word]);
        finished.expect(0, &["from a saved guest"]);
        assert!(read(folder.path(), "out/mine/kernel.log").contains("Linux version"));
        let log = read(folder.path(), "out/mine/steps.log");
        let (_, seen) = log.split_once("seen ").unwrap();
        let mut words = seen.split_whitespace().map(str::to_owned);
        assert_eq!(words.next().unwrap(), file);
        (words.next().unwrap(), words.next().unwrap())
    };
    let [(first_random, first_boot), (random, boot)] = ["one", "two"].map(run);
    assert!(boot == first_boot && random != first_random);

    let files = saved_guest(&word);
    let ram = fs::File::options().write(true).open(files.join("ram"));
    ram.unwrap().set_len(1 << 20).unwrap();
    assert_ne!(run("three").1, first_boot);
    fs::remove_dir_all(files.parent().unwrap()).unwrap();
}

#[test]
fn a_finding_that_needs_its_predecessors_is_reported_with_them() {
    // It counts its runs where no tidying looks, and the third one warns.
    let workload = r#"version = 1
        [[step]]
        name = "it counts"
        may-fail = true
        run = '''
        count=$(</proc/sys/kernel/domainname)
        echo "${count}x" >/proc/sys/kernel/domainname
        [[ $count != *xx ]] || echo 'WARNING: a.c:1 at third_run+0x1/0x2, CPU#0: x/1' >/dev/kmsg
        ip link set eth0 up
        ip link set eth0 down
        '''"#;
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("mine.toml"), workload).unwrap();
    let sweep = "sweep mine.toml --faults fail --requests FENCE_RQ,CREATE_WQ_OBJ --max-nth 2 --jobs 1 --out out";
    let texts = [
        "third_run (only after other points: its file has 2, up to fail-CREATE_WQ_OBJ-2)",
        "seen at: fail-FENCE_RQ-1\n",
        "points: 3 passed, 1 failed",
        "guests started: 1;",
    ];
    finish(manatest().current_dir(folder.path()).args(sweep.split(' '))).expect(1, &texts);
    let file = read(folder.path(), "out/findings/1.toml");
    assert_eq!(file.matches("the fault is set").count(), 3);
}

#[test]
#[ignore = "it takes minutes"]
fn a_check_replays_the_predecessors_of_a_new_problem_that_needs_them() {
    let folder = source_of("linux");
    let line = "\tstatic int probes;\n\tWARN_ON(++probes == 8);";
    let file = "drivers/net/ethernet/microsoft/mana/gdma_main.c";
    insert(&folder, file, ["mana_gd_probe", "pci_enable_device", line]);
    let check = "check --first --jobs 1 --checkers off --only probe --out out mine.patch";
    in_folder(&folder, check).expect(1, &["\nnew: WARNING", "-others: 0 of "]);
}

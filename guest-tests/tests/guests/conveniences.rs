//! What spares a hand-written scenario work: the agent's `manasim ctl`, and `guest.build`.

use tempfile::TempDir;

use crate::{borrow_entries, fill_cache, one_step, read, run_file};

#[test]
fn ctl_and_device_is_behave_as_the_programs_would() {
    let text = r#"version = 1
        library = 1
        guest.cpus = 1
        [[step]]
        name = "streams, statuses and paths"
        run = '''
        { echo first; manasim ctl fault list --json; echo last; } >file
        test "$(xargs -d '\n' <file)" = 'first {"faults":[]} last'
        manasim ctl nonsense 2>complaint || test $? = 2
        grep nonsense complaint
        (cd /run && timeout 60 manasim ctl --control-path manasim0.ctl status | grep running)
        unshare --pid --fork --mount-proc manasim ctl status | grep running
        # The agent then answers before the process has gone on from asking.
        for _ in {1..5}; do chrt --idle 0 manasim ctl --help | grep -c Usage; done
        '''
        [[step]]
        name = "filters"
        run = '''
        for filter in .generation '.generation > 1 or .link_up' '.absent[0].x' '.state == "idle"' .state; do
            test "$(device_is "$filter" || echo $?)" = "$(manasim ctl status --json | jq -e "$filter" || echo $?)"
        done
        manasim ctl fault add --on now --after 5s --do link-down
        await device_is '.link_up == false'
        manasim ctl status | grep -i 'link.*down'
        '''
        [[step]]
        name = "a failure keeps its text"
        run = "device_is .link_up""#;
    let texts = ["  ok 2 ", "  ok 3 ", "  not ok 4 ", r#"`jq -e "$1"`"#];
    run_file(text, &[]).0.expect(1, &texts);
}

#[test]
fn a_build_is_made_once_for_the_same_files_and_its_failure_is_shown() {
    let cache = TempDir::new().unwrap();
    fill_cache();
    let entries = [
        "qemu",
        "kernel-",
        "linux-",
        "userspace-",
        "helpers",
        "clock-",
    ];
    borrow_entries(cache.path(), &entries);
    let run = |build: &str, source: &str| {
        let more = format!("[guest]\nbuild = '{build}'\n[files]\nsource = '{source}'");
        let options = ["--cache", cache.path().to_str().unwrap()];
        run_file(&one_step("cat made", &more), &options)
    };
    let made = |source| {
        let (finished, folder) = run("cat source /proc/sys/kernel/random/uuid >made", source);
        finished.expect(0, &[]);
        let log = read(folder.path(), "out/mine/steps.log");
        let line = log.lines().find(|line| line.starts_with(source));
        line.unwrap().to_owned()
    };
    assert_eq!(made("one:"), made("one:"));
    made("two:");
    let failed = run("ls absent", "").0;
    failed.expect(125, &["guest.build has failed", "cannot access 'absent'"]);
}

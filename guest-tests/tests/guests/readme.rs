//! The commands of the README.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use crate::finish;
use crate::manual::{Example, TOP, blocks, examples};
use crate::own_kernel::build_tree;

/// How each begins, what shortens it, the statuses that it may have, and some of its output.
#[rustfmt::skip]
const COMMANDS: &[(&str, &str, &[i32], &str)] = &[
    ("run service-reset", "", &[0], "\nok 1 service-reset\n"),
    // This folder is no checkout. A long test has one.
    ("check origin/net-next..", "", &[2], "commits need a checkout"),
    ("check fix.patch", "--only pci --first", &[1], "\nnew: "),
    ("shell", "<<<'manasim ctl reset; echo ordered $?'", &[0], "ordered 0"),
    ("exec --kernel 6.12 ", "", &[0], "hca_id:"),
    ("show service-reset", "", &[0], ""),
    ("run mine.toml", "", &[0], "\nok 1 mine\n"),
    ("run --kernel 6.12.107 ", "", &[1], "xdp_rxq_info_unreg"),
    ("run --kernel ~/linux ", "", &[0], "\nok 1 reset/flr\n"),
    ("run --arch arm64-16k service-reset", "", &[0], "-arm64-16k under tcg, idle time skipped, from a saved guest"),
    ("sweep probe", "--faults fail --requests LIST_DEVICES", &[0], "ok 1 fail-LIST_DEVICES-1"),
    ("explore --for 1h", "--jobs 1", &[0, 1], "exploring Linux"),
    ("report defects/unbind-in-reset", "", &[0], "\nSubject: [BUG] net: mana: "),
];

#[test]
fn each_does_what_it_says() {
    let (folder, tree) = (TempDir::new().unwrap(), build_tree());
    let [making @ .., _] = examples::<5>("Check a patch", &folder);
    for example in making {
        example.run(&folder, 0);
    }
    // The tour's regression stands in for the reader's patch.
    symlink("eq.patch", folder.path().join("fix.patch")).unwrap();

    let page = fs::read_to_string(format!("{TOP}/README.md")).unwrap();
    let lines = blocks(&page, "sh").flat_map(str::lines);
    let lines =
        Vec::from_iter(lines.filter_map(|line| line.split(" #").next()?.strip_prefix("manatest ")));
    assert_eq!(lines.len(), COMMANDS.len(), "{lines:?}");
    for (line, (start, more, statuses, text)) in lines.iter().zip(COMMANDS) {
        assert!(line.starts_with(start), "{line}");
        let line = line.replace("~/linux", tree.path().to_str().unwrap());
        let command = format!("manatest {} {more}", line.replace("1h", "1s"));
        let finished = finish(&mut Example::new(&command).command(&folder));
        let status = finished.status.filter(|status| statuses.contains(status));
        finished.expect(status.unwrap_or(statuses[0]), &[text]);
    }
}

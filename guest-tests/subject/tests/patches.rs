//! What is known of a patch once it is built: what was left out, and whether its code differs.

use std::path::Path;

use manasim_subject::{Changes, Depot, Kernel, Patch, Sources};
use similar::TextDiff;

const KERNEL: &str = "7.3.8";
const ETH: &str = "drivers/net/ethernet/microsoft/mana";
const IB: &str = "drivers/infiniband/hw/mana";

fn build(diffs: &[String]) -> Kernel {
    let sources = Sources {
        allow_expired_index: true,
        ..Sources::default()
    };
    let patch = |diff: &String| Patch {
        subject: "mine".into(),
        diff: diff.clone(),
    };
    let changes = Changes {
        rebuild: true,
        patches: diffs.iter().map(patch).collect(),
        ..Changes::default()
    };
    let depot = Depot::new(sources).unwrap();
    (depot.changed_kernel(&KERNEL.parse().unwrap(), None, &changes)).unwrap()
}

fn diff(base: &Kernel, folder: &str, name: &str, edit: impl Fn(&str) -> String) -> String {
    let (file, source) = (
        format!("{folder}/{name}"),
        &base.rebuilt.as_ref().unwrap().source,
    );
    let old = source.get(Path::new(&file));
    let from = old.map_or("/dev/null".into(), |_| format!("{file}.orig"));
    let old = String::from_utf8_lossy(old.map_or(&[], Vec::as_slice));
    let new = edit(&old);
    assert_ne!(old, new);
    let diff = TextDiff::from_lines(&*old, &*new);
    diff.unified_diff().header(&from, &file).to_string()
}

#[track_caller]
fn assert_unbuilt(kernel: &Kernel, expected: &[&str]) {
    let unbuilt = &kernel.rebuilt.as_ref().unwrap().unbuilt;
    assert_eq!(unbuilt.len(), expected.len(), "{unbuilt:#?}");
    for (sentence, words) in unbuilt.iter().zip(expected) {
        assert!(sentence.contains(words), "{unbuilt:#?}");
    }
}

#[test]
fn dropped_lines_are_unbuilt_and_moved_lines_are_the_same_code() {
    let base = build(&[]);
    let top = "#ifdef CONFIG_PCI\n#define MINE 1\n#else\n/* Words. */\n#endif\n\
               #ifdef CONFIG_NO_SUCH\nno C\n#endif\n";
    let patched = build(&[
        diff(&base, IB, "Kconfig", |old| format!("{old}\t  More help.\n")),
        diff(&base, ETH, "mana_en.c", |old| format!("{top}{old}")),
    ]);
    let dropped = "mana_en.c under `#ifdef CONFIG_NO_SUCH`";
    assert_unbuilt(&patched, &[dropped]);
    assert!(base.has_same_driver_code(&patched).unwrap());
}

#[test]
#[ignore = "it builds the drivers five times"]
fn a_constant_a_string_and_a_table_are_other_code_and_a_file_may_never_be_compiled() {
    let base = build(&[]);
    for (file, old, new) in [
        ("mana_bpf.c", "-EOPNOTSUPP", "-EINVAL"),
        ("mana_ethtool.c", "\"stop_queue\"", "\"stop_queuf\""),
        ("mana_ethtool.c", "stats, stop_queue", "stats, wake_queue"),
    ] {
        let edit = |text: &str| format!("\n{}", text.replace(old, new));
        let patched = build(&[diff(&base, ETH, file, edit)]);
        assert!(!base.has_same_driver_code(&patched).unwrap(), "{new}");
        assert_unbuilt(&patched, &[]);
    }
    let guarded = |old: &str| {
        old.replacen(
            "\nstruct ",
            "\nstruct mine;\n#if 0\nno C\n#endif\nstruct ",
            1,
        )
    };
    let patched = build(&[
        diff(&base, IB, "Makefile", |old| {
            format!("{old}mana_ib-$(CONFIG_NO_SUCH) += extra.o\n")
        }),
        diff(&base, IB, "extra.c", |_| "no C\n".into()),
        diff(&base, "include/net/mana", "gdma.h", guarded),
    ]);
    let expected = [
        "for CONFIG_NO_SUCH",
        "extra.c, which the kernel's config puts into no module",
        "gdma.h under `#if 0`",
    ];
    assert_unbuilt(&patched, &expected);
}

#[test]
fn a_function_that_grows_changes_none_that_it_moves() {
    let base = build(&[]);
    let grow = |old: &str| {
        let start = old.find("*mana_create_rxq(").unwrap();
        let (head, body) = old.split_at(start + old[start..].find("\n\n").unwrap());
        format!("{head}\n\tasm(\".fill 24, 1, 0xfc\");{body}")
    };
    let patched = build(&[diff(&base, ETH, "mana_en.c", grow)]);
    let changed = base.changed_functions(&patched).unwrap();
    assert_eq!(Vec::from_iter(changed), ["mana_create_rxq"]);
}

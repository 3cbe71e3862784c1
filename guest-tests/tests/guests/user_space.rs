//! Builds of DPDK and rdma-core, from Debian's source.

use std::fs;

use similar::TextDiff;
use tempfile::TempDir;

use crate::manual::examples;
use crate::{Finished, in_folder, one_step, read};

/// A folder with the source of the project's driver in `tree/`.
pub fn source_of(project: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    in_folder(&folder, &format!("source --project {project} tree")).expect(0, &[]);
    folder
}

/// Writes `mine.patch`, which puts `line` before the first that has `word` in `function`.
pub fn insert(folder: &TempDir, file: &str, [function, word, line]: [&str; 3]) {
    let old = read(&folder.path().join("tree"), file);
    let start = old.find(&format!("{function}(")).unwrap();
    let at = start + old[start..].find(word).unwrap();
    let at = old[..at].rfind('\n').unwrap() + 1;
    let new = format!("{}{line}\n{}", &old[..at], &old[at..]);
    let diff = TextDiff::from_lines(&old, &new);
    let [old, new] = ["a", "b"].map(|side| format!("{side}/{file}"));
    let diff = diff.unified_diff().header(&old, &new).to_string();
    fs::write(folder.path().join("mine.patch"), diff).unwrap();
}

fn check(folder: &TempDir, more: &str) -> Finished {
    in_folder(
        folder,
        &format!("check --checkers on --out out {more} mine.patch"),
    )
}

#[test]
fn a_patch_of_rdma_core_is_built_watched_and_blamed() {
    let folder = source_of("rdma-core");
    let patch = |line| {
        insert(
            &folder,
            "providers/mana/mana.c",
            ["mana_alloc_pd", "return &pd->", line],
        )
    };
    let scenario = one_step("ibv_rc_pingpong -d mana_0 -g 0 -n 1 127.0.0.1 || true", "");
    fs::write(folder.path().join("mine.toml"), scenario).unwrap();

    patch("\tfree(pd);");
    let texts = [
        "\nnew: AddressSanitizer: heap-use-after-free: ",
        "mana_alloc_pd providers/mana/mana.c:",
        "built from Debian's source package rdma-core",
        "libmana.so has the SHA-256",
        "ran: mana.c:",
        "manatest run --kernel 7.3.8 --patch mine.patch",
    ];
    check(&folder, "--only mine.toml").expect(1, &texts);
    patch("\tverbs_err(verbs_get_ctx(context), \"no luck: %d\\n\", -5);");
    let texts = ["\nchanged: how often \"no luck: -N\" is logged"];
    check(&folder, "--only mine.toml").expect(0, &texts);
    patch("\t/* Nothing. */");
    check(&folder, "--only mine.toml").expect(0, &["the patch builds to the same code"]);
    patch("#ifdef __aarch64__\n\tfree(pd);\n#endif");
    check(&folder, "--only mine.toml").expect(125, &["the preprocessor drops changed lines"]);
    patch("\tnot C;");
    check(&folder, "--only mine.toml").expect(125, &[" providers/mana/mana.c:", "error: "]);

    let rule = "[[device.fault]]\non = 'mana_alloc_context:mmap'\ndo = 'fail'";
    let step = "! ibv_devinfo -d mana_0 2>said\ngrep 'Failed to open' said";
    fs::write(folder.path().join("mine.toml"), one_step(step, rule)).unwrap();
    let run = "run --rdma-core debian --checkers on --out run mine.toml";
    in_folder(&folder, run).expect(0, &["libmana.so: sha256 "]);
}

#[test]
#[ignore = "it takes minutes"]
fn a_patch_that_breaks_a_workload_fixes_none_of_its_points() {
    let folder = source_of("rdma-core");
    let edit = ["mana_alloc_pd", "calloc", "\treturn NULL;"];
    insert(&folder, "providers/mana/mana.c", edit);
    let texts = [
        "1 new, 0 fixed",
        "points are not compared, since the change breaks",
    ];
    check(&folder, "--only libibverbs").expect(1, &texts);
}

fn follow_the_tour(heading: &str, status: i32) -> (Finished, TempDir) {
    let folder = TempDir::new().unwrap();
    let [making @ .., check] = examples::<5>(heading, &folder);
    for example in making {
        example.run(&folder, 0);
    }
    (check.run(&folder, status), folder)
}

#[test]
#[ignore = "it builds DPDK"]
fn the_tours_patches_of_dpdk_and_rdma_core_are_told() {
    let (check, folder) = follow_the_tour("Check a patch of DPDK", 1);
    check.expect(
        1,
        &[
            "Subject: |FAILURE| pw7 1 new",
            "\nhttps://dpdk.org/patch/7\n\n_1 new",
        ],
    );
    let stock = "run --dpdk debian --checkers on --out run dpdk/hotplug dpdk/secondary dpdk/survey defects/dpdk-tx-segments";
    let texts = [
        "known defect dpdk-queues-leak-on-close",
        "an mbuf is freed twice",
    ];
    in_folder(&folder, stock).expect(0, &texts);
    follow_the_tour("Check a patch of rdma-core", 0);
}

#[test]
fn a_file_with_patches_of_two_projects_and_a_folder_that_is_no_checkout_are_refused() {
    let folder = TempDir::new().unwrap();
    let diff = |file| format!("--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-a\n+b\n");
    let both = diff("drivers/net/mana/rx.c") + &diff("providers/mana/qp.c");
    fs::write(folder.path().join("mine.patch"), both).unwrap();
    check(&folder, "--first").expect(2, &["it has patches of DPDK and of rdma-core"]);
    in_folder(&folder, "run --dpdk . pci").expect(2, &["is no git checkout"]);
}

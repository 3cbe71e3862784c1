//! Kernels that are built here: with the checkers, for a patch of any file, and from a checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::check::patches;
use crate::{Finished, KERNEL, doctors, finish, in_folder, manatest, read};

/// As a user would, who has not turned the checkers off.
fn by_default(folder: &Path, args: &str) -> Finished {
    let mut command = manatest();
    command.env_remove("MANATEST_CHECKERS").current_dir(folder);
    finish(command.args(args.split(' ')))
}

fn shell(folder: &Path, script: &str) -> String {
    let mut bash = Command::new("bash");
    bash.current_dir(folder)
        .env("GIT_CONFIG_GLOBAL", "/dev/null");
    finish(bash.args(["-ec", script])).expect(0, &[]).stdout
}

/// Makes `checkout/` in `folder`, of the source that a build of Debian's has left in the cache.
fn make_checkout(folder: &Path) {
    by_default(folder, "exec --checkers on --dry-run -- true").expect(0, &[]);
    let cache = doctors("cache:");
    let script = format!(
        r#"source=$(echo '{cache}'/linux-source-*={KERNEL}-*-git.1/linux-source-*)
        git init -q checkout; cd checkout
        echo "$source/objects" >.git/objects/info/alternates
        git config user.name A; git config user.email a@example.org
        git checkout -q -b mine "$(git commit-tree -m Linux "$(cat "$source/refs/tags/source")")"
        git branch upstream"#
    );
    shell(folder, &script);
}

#[test]
fn commits_with_no_checkout_are_wrong_usage() {
    let folder = TempDir::new().unwrap();
    in_folder(&folder, "check origin/net-next..").expect(2, &["commits need a checkout"]);
    shell(folder.path(), "git init -q");
    in_folder(&folder, "check --tree . --uncommitted").expect(2, &["is no checkout of Linux"]);
}

#[test]
#[ignore = "it builds a kernel"]
fn the_checkers_are_on_by_default_and_a_findings_file_asks_for_them() {
    let folder = patches();
    let check = |patch: &str| {
        by_default(
            folder.path(),
            &format!("check --first --out out {patch}.patch"),
        )
    };
    check("line-shift").expect(0, &["builds to the same code"]);
    check("sleep-in-xmit").expect(1, &["\nnew: BUG: sleeping function called"]);
    check("use-after-free").expect(
        1,
        &["\nnew: BUG: KASAN: slab-use-after-free", "Freed by task"],
    );
    by_default(
        folder.path(),
        "run --patch use-after-free.patch out/new-1.toml",
    )
    .expect(1, &["BUG: KASAN"]);
    check("kconfig-only").expect(1, &["\nnew: mana_ib is no longer built"]);
    check("new-file-never-built").expect(125, &["extra.c:", "error:"]);
}

#[test]
#[ignore = "it builds two kernels"]
fn a_range_is_checked_commit_by_commit_and_its_checkout_is_not_touched() {
    let folder = patches();
    make_checkout(folder.path());
    let checkout = folder.path().join("checkout");
    let commits = r#"file=drivers/net/ethernet/microsoft/mana/shm_channel.c
        git am -q ../line-shift.patch
        echo 'no C' >>$file; git commit -qam broken
        git revert --no-edit HEAD >/dev/null
        git am -q ../use-after-free.patch
        echo '/* Words. */' >>$file; git commit -qam last"#;
    shell(&checkout, commits);
    let state = || {
        shell(
            &checkout,
            "find . -type f -printf '%p %T@\\n' | sort | sha256sum",
        )
    };
    let before = state();
    let check =
        by_default(&checkout, "check --out ../out upstream..").expect(1, &["manatest: 2 new"]);
    assert_eq!(state(), before);
    let text = Vec::from_iter(check.stdout.split_whitespace()).join(" ");
    assert!(
        text.contains("new: the kernel does not build It comes from patch 2 of 5"),
        "{text}"
    );
    assert!(
        text.contains("mana_shaper_set It comes from patch 4 of 5"),
        "{text}"
    );
    let commit = shell(&checkout, "git rev-parse upstream");
    assert!(read(folder.path(), "out/kcidb.json").contains(commit.trim()));

    let of_core = r#"git checkout -q upstream
        sed -i '/^void netif_carrier_on(/,/^}/s/^{/&\n\tWARN_ON(dev->mtu);/' net/sched/sch_generic.c
        echo 'no C' >>drivers/net/ethernet/intel/igb/igb_main.c"#;
    shell(&checkout, of_core);
    fs::remove_dir_all(folder.path().join("out")).unwrap();
    let texts = ["\nnew: WARNING: netif_carrier_on", "igb_main.c, which"];
    by_default(
        &checkout,
        "check --first --only pci --out ../out --uncommitted",
    )
    .expect(1, &texts);
}

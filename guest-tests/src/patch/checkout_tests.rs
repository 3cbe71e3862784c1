//! Ranges and bases, in a checkout of a few files.

use std::fs;
use std::process::Command;

use manasim_subject::Checkout;
use tempfile::TempDir;

use super::{PatchFile, Range, find_base, mail, uncommitted};

const FILE: &str = "drivers/infiniband/hw/mana/a.c";
const FIRST: &str = "1 2 3 4 5 6 7 8 9";

struct Linux(TempDir);

impl Linux {
    fn new() -> Self {
        let this = Self(TempDir::new().unwrap());
        fs::create_dir_all(this.0.path().join(FILE).parent().unwrap()).unwrap();
        for name in ["Kbuild", "Kconfig"] {
            fs::write(this.0.path().join(name), "").unwrap();
        }
        this.git("init --quiet --initial-branch=main");
        this.commit("first", FIRST);
        this
    }

    fn git(&self, words: &str) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.0)
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=A", "-c", "user.email=a@example.org"]);
        let output = git.args(words.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn write(&self, words: &str) {
        fs::write(self.0.path().join(FILE), words.replace(' ', "\n") + "\n").unwrap();
    }

    /// Returns its hash.
    fn commit(&self, title: &str, words: &str) -> String {
        self.write(words);
        self.git("add .");
        self.git(&format!("commit --quiet --allow-empty -m {title}"));
        self.git("rev-parse HEAD").trim().to_owned()
    }

    fn checkout(&self) -> Checkout {
        Checkout::open(&self.0.path().join("drivers")).unwrap()
    }

    fn range(&self, text: &str) -> anyhow::Result<(String, PatchFile)> {
        let (base, file) = Range::parse(text).unwrap().load(&self.checkout())?;
        Ok((base.commit, file))
    }

    /// Returns the commit, the reason and the diff. It must leave the repository as it was.
    fn base_of(&self, text: &str) -> anyhow::Result<(String, String, String)> {
        let state = || {
            (
                self.git("count-objects"),
                fs::read(self.0.path().join(".git/index")).unwrap(),
            )
        };
        let (mut file, before) = (PatchFile::of(mail::read("p", text.as_bytes())?)?, state());
        let found = find_base(&self.checkout(), &mut [&mut file]);
        assert_eq!(state(), before);
        found.map(|(base, why)| (base.commit, why, file.patches.remove(0).diff))
    }
}

#[test]
fn a_range_begins_where_it_has_forked_and_a_path_is_none() {
    let linux = Linux::new();
    let fork = linux.commit("fork", "a");
    linux.commit("upstream", "b");
    linux.git("checkout --quiet -b mine HEAD~");
    linux.commit("one", "a c");
    linux.commit("empty", "a c");
    let tip = linux.commit("two", "a c d");
    let (base, file) = linux.range("main..").unwrap();
    assert_eq!((base, file.tip.unwrap().commit), (fork, tip));
    let titles = file.patches.iter().map(|patch| &patch.subject[13..]);
    assert_eq!(Vec::from_iter(titles), ["one", "two"]);
    assert!(file.patches[1].diff.ends_with(" c\n+d\n"));
    assert!(file.remarks[0].contains("empty\" is left out"));

    linux.git("merge --quiet --strategy=ours -m merge main");
    let (_, file) = linux.range("main..mine").unwrap();
    assert_eq!(file.patches.len(), 1);
    assert!(file.patches[0].diff.ends_with("-b\n+a\n+c\n+d\n"));

    let error = linux.range("--all..").err().unwrap().to_string();
    assert!(error.ends_with("has no commit --all"), "{error}");
    assert!(
        ["../a.patch", "a/../b", "..", "a.patch"]
            .iter()
            .all(|it| Range::parse(it).is_none())
    );
}

#[test]
fn uncommitted_changes_are_one_patch() {
    let linux = Linux::new();
    linux.write(FIRST);
    assert!(uncommitted(&linux.checkout()).unwrap().patches.is_empty());
    linux.write("mine");
    assert!(
        uncommitted(&linux.checkout()).unwrap().patches[0]
            .diff
            .ends_with("+mine\n")
    );
}

#[test]
fn a_mail_finds_its_base_by_its_own_word_or_its_blobs_and_never_takes_one_that_has_it() {
    let linux = Linux::new();
    let first = linux.git("rev-parse HEAD").trim().to_owned();
    let latest = linux.commit("elsewhere", FIRST);
    linux.commit("mine", "1 2 3 4 five 6 7 8 9");
    let plain = linux.git("format-patch --stdout -1");
    let (base, why, _) = linux
        .base_of(&format!("{plain}\nbase-commit: {first}\n"))
        .unwrap();
    assert_eq!((base, why.contains("base-commit:")), (first, true));
    let (base, why, _) = linux
        .base_of(&format!("{plain}\nbase-commit: {}\n", "1".repeat(40)))
        .unwrap();
    assert_eq!(base, latest);
    assert!(
        why.contains("lacks the base-commit") && why.contains("blob hashes"),
        "{why}"
    );

    let bare = String::from_iter(
        plain
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("index ")),
    );
    let error = linux.base_of(&bare).unwrap_err().to_string();
    assert!(
        error.starts_with("HEAD has \"[PATCH] mine\" already"),
        "{error}"
    );
}

#[test]
fn a_mail_whose_context_has_changed_is_merged() {
    let linux = Linux::new();
    // No branch will have the commit that it was made on.
    linux.git("checkout --quiet --detach");
    linux.commit("theirs", "0 1 2 3 4 5 6 7 8 9");
    linux.commit("mine", "0 1 2 3 4 five 6 7 8 9");
    let mail = linux.git("format-patch --stdout -1");
    linux.git("checkout --quiet main");
    let head = linux.commit("later", "1 2 3 4 5 6 7 eight 9");
    let (base, why, diff) = linux.base_of(&mail).unwrap();
    assert_eq!((base, why.contains("three-way merge")), (head, true));
    assert!(diff.ends_with("-5\n+five\n 6\n 7\n eight\n"), "{diff}");
}

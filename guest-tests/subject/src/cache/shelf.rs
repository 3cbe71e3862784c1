//! The cache's folders of many small entries. `--cache` may name a folder that has the user's
//! own `builds/` or `runs/`, so an entry is ours only if its name and its files say so.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use crate::recency::{evict, is_draft};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shelf {
    AptLists,
    Builds,
    /// The first releases kept the runs of a base here.
    Checks,
    ClockTryouts,
    Guests,
    Kernels,
    KvmTryouts,
    Programs,
    Runs,
    Staging,
    Store,
    Sweeps,
    UserBuilds,
    UserWorkshops,
    Workshops,
}

fn is_hex(name: &str, digits: usize) -> bool {
    name.len() == digits && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_digest(name: &str) -> bool {
    is_hex(name, 16)
}

fn children(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path()))
}

fn has_only(folder: &Path, is_ours: impl Fn(&str) -> bool) -> bool {
    folder.is_dir() && children(folder).all(|(name, _)| is_ours(&name))
}

/// Such as `2026-01-31T120000Z-1234`.
fn is_time_and_pid(name: &str) -> bool {
    let shape = name.replace(|c: char| c.is_ascii_digit(), "0");
    shape.trim_end_matches('0') == "0000-00-00T000000Z-"
}

fn is_of_apt(name: &str) -> bool {
    name.contains("_dists_") || ["lock", "partial", "auxfiles", "arm64"].contains(&name)
}

impl Shelf {
    pub(crate) const ALL: [Self; 15] = [
        Self::AptLists,
        Self::Builds,
        Self::Checks,
        Self::ClockTryouts,
        Self::Guests,
        Self::Kernels,
        Self::KvmTryouts,
        Self::Programs,
        Self::Runs,
        Self::Staging,
        Self::Store,
        Self::Sweeps,
        Self::UserBuilds,
        Self::UserWorkshops,
        Self::Workshops,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::AptLists => "apt-lists",
            Self::Builds => "builds",
            Self::Checks => "checks",
            Self::ClockTryouts => "clock-trials",
            Self::Guests => "guests",
            Self::Kernels => "kernels",
            Self::KvmTryouts => "kvm-trials",
            Self::Programs => "programs",
            Self::Runs => "runs",
            Self::Staging => "staging",
            Self::Store => "store",
            Self::Sweeps => "sweeps",
            Self::UserBuilds => "user-builds",
            Self::UserWorkshops => "user-workshops",
            Self::Workshops => "workshops",
        }
    }

    fn owns(self, name: &str, path: &Path) -> bool {
        let has = |parts: &[&str]| has_only(path, |part| parts.contains(&part));
        match self {
            _ if path.is_symlink() => false,
            _ if is_draft(name) => true,
            Self::AptLists => {
                is_of_apt(name)
                    && ["partial", "arm64/partial"]
                        .iter()
                        .any(|sign| path.with_file_name(sign).is_dir())
            }
            Self::Builds => is_hex(name, 32) && has(&["tree", "warnings", "seed"]),
            Self::Checks | Self::Store => {
                let is_run = |part: &str| is_digest(part) || part.starts_with(".tmp");
                is_digest(name) && has_only(path, is_run)
            }
            Self::ClockTryouts | Self::KvmTryouts => is_digest(name) && path.is_file(),
            Self::Guests | Self::Programs => match name.strip_suffix(".lock") {
                Some(start) => is_hex(start, 2) && path.metadata().is_ok_and(|it| it.len() == 0),
                None => is_digest(name.trim_end_matches(".new")) && has(&["files", "seal"]),
            },
            Self::Kernels => is_digest(name) && path.join("packages").is_file(),
            Self::UserBuilds => is_digest(name) && has(&["out", "source"]),
            Self::Workshops | Self::UserWorkshops => {
                is_digest(name) && has(&["git", "lock", "objects", "source"])
            }
            Self::Runs => is_time_and_pid(name) && path.is_dir(),
            Self::Staging => false,
            Self::Sweeps => is_digest(name) && path.is_dir(),
        }
    }

    /// Ours in `folder`, by name. One of a run or a sweep can still have files of the user's.
    pub fn entries_in(self, folder: &Path) -> Vec<PathBuf> {
        let ours = children(folder).filter(|(name, path)| self.owns(name, path));
        let mut entries = Vec::from_iter(ours.map(|(_, path)| path));
        entries.sort();
        entries
    }

    /// Those that are folders, by their last use.
    pub(crate) fn latest_first(self, folder: &Path) -> Vec<PathBuf> {
        let mut entries = self.entries_in(folder);
        entries.retain(|entry| entry.is_dir());
        entries.sort_by_cached_key(|entry| {
            Reverse(entry.metadata().and_then(|it| it.modified()).ok())
        });
        entries
    }

    /// Evicts all but the `kept` entries that were used last, and those that are in use.
    pub fn trim(self, folder: &Path, kept: usize) {
        let entries = self.latest_first(folder);
        entries.iter().skip(kept).for_each(|old| evict(old));
    }
}

/// An update of the index removes every file of its folder that apt does not know.
pub(crate) fn file_that_apt_would_remove(lists: &Path) -> Option<PathBuf> {
    let mut all = children(lists).chain(children(&lists.join("arm64")));
    let found = all.find(|(name, path)| !is_of_apt(name) && !path.is_dir());
    found.map(|(_, path)| path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recency::{draft_in, hold};

    #[test]
    fn trimming_spares_the_users_folders_and_a_build_that_is_under_way() {
        let builds = tempfile::tempdir().unwrap();
        let make = |name: &str, part: &str| {
            let entry = builds.path().join(name);
            fs::create_dir_all(entry.join(part)).unwrap();
            entry
        };
        let draft = draft_in(builds.path()).unwrap();
        let _held = hold(draft.path()).unwrap();
        let entries = [
            make(&"a".repeat(32), "tree"),
            make(&"b".repeat(32), "vmlinux"),
            make("net-next", "tree"),
            draft.path().to_owned(),
        ];
        Shelf::Builds.trim(builds.path(), 0);
        assert_eq!(entries.map(|it| it.exists()), [false, true, true, true]);
    }
}

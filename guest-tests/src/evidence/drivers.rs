//! Which drivers a guest was given.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use manasim_subject::{Kernel, UserBuild, digest_of_file};
use serde::{Deserialize, Serialize};

/// Those of a shared folder that come before the guest's own.
pub const PROGRAM_FOLDERS: [&str; 3] = ["bin", "sbin", "app"];
pub const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];
const SHARED_NAMES: [&str; 4] = [
    "dpdk-testpmd",
    "librte_net_mana.so",
    "libmana.so",
    "libibverbs.so",
];

/// It is empty if they were the kernel's and Debian's own.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drivers {
    /// Their subjects, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<String>,
    /// The SHA-256 of each, by its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, String>,
    /// Only if they were built here, and the patches are all that was changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    patchset_hash: Option<String>,
    /// What has run in place of Debian's DPDK and rdma-core.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub user_builds: Vec<UserDriver>,
    /// The SHA-256 of each of their files in the shared folder, by its path there. These come before all others.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shared: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserDriver {
    pub title: String,
    /// Their subjects, in order.
    pub patches: Vec<String>,
    pub library: String,
    pub sha256: String,
}

/// Of the names that a library has by links, the shortest stands for all.
fn hashes_in(share: &Path) -> BTreeMap<String, String> {
    let folders = PROGRAM_FOLDERS.iter().chain(&LIBRARY_FOLDERS);
    let files = folders.flat_map(|folder| {
        let entries = share.join(folder).read_dir().into_iter().flatten();
        entries.flatten().map(move |it| (folder, it.file_name()))
    });
    let names = files.filter_map(|(folder, name)| {
        let name = name.to_string_lossy();
        let is_named = SHARED_NAMES.iter().any(|start| name.starts_with(start));
        is_named.then(|| format!("{folder}/{name}"))
    });
    let mut seen = BTreeSet::new();
    let hash = |name: String| {
        let file = share.join(&name).canonicalize().ok()?;
        seen.insert(file.clone()).then_some(())?;
        Some((name, digest_of_file(&file).ok()?))
    };
    let names = BTreeSet::from_iter(names);
    names.into_iter().filter_map(hash).collect()
}

impl Drivers {
    /// `share` is the folder of `--share`.
    pub fn of(kernel: &Kernel, share: Option<&Path>) -> Self {
        let modules = kernel.replaced.iter();
        let built = kernel.rebuilt.as_ref();
        let all_built = built.filter(|built| built.modules.len() == kernel.replaced.len());
        let user = |build: &Arc<UserBuild>| UserDriver {
            title: build.title.clone(),
            patches: build.subjects.clone(),
            library: format!("{}.so", build.recipe.library),
            sha256: build.sha256.clone(),
        };
        Self {
            patchset_hash: all_built.map(|built| built.patchset_hash.clone()),
            patches: kernel
                .rebuilt
                .iter()
                .flat_map(|built| built.subjects.clone())
                .collect(),
            modules: modules
                .map(|module| (module.name.clone(), module.sha256.clone()))
                .collect(),
            user_builds: kernel.user_builds.iter().map(user).collect(),
            shared: share.map(hashes_in).unwrap_or_default(),
        }
    }

    /// As KCIDB has it: empty for no patch. A module of the user's may have any patch in it.
    pub fn patchset_hash(&self) -> Option<String> {
        if self.patches.is_empty() && self.modules.is_empty() {
            return Some(String::new());
        }
        self.patchset_hash.clone()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let patches = self
            .patches
            .iter()
            .map(|subject| format!("patch: {subject}"));
        let modules = (self.modules.iter()).map(|(name, hash)| format!("{name}.ko: sha256 {hash}"));
        let builds = self.user_builds.iter().flat_map(|build| {
            let patches = build.patches.iter().map(|it| format!("patch: {it}"));
            let hash = format!("{}: sha256 {}", build.library, build.sha256);
            [build.title.clone()]
                .into_iter()
                .chain(patches)
                .chain([hash])
        });
        let shared =
            (self.shared.iter()).map(|(name, hash)| format!("{name} of --share: sha256 {hash}"));
        patches.chain(modules).chain(builds).chain(shared)
    }
}

#[test]
fn a_shared_file_is_named_once_and_also_if_it_is_a_link() {
    let share = tempfile::TempDir::new().unwrap();
    for (file, link) in [
        ("lib/libmana.so.1.0", "lib/libmana.so.1"),
        ("bin/build-7", "bin/dpdk-testpmd"),
    ] {
        let (file, link) = (share.path().join(file), share.path().join(link));
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, "code").unwrap();
        std::os::unix::fs::symlink(file, link).unwrap();
    }
    let names = Vec::from_iter(hashes_in(share.path()).into_keys());
    assert_eq!(names, ["bin/dpdk-testpmd", "lib/libmana.so.1"]);
}

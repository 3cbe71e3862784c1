//! Where kernels, user spaces and tools come from: the cache, and the archives that fill it.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::cache::Cache;
use crate::debian::{SnapshotDate, SnapshotServer};
use crate::failure::Failure;
use crate::kernel::{Kernel, Version};
use crate::user_build::UserBuild;

/// Whatever is left out is found or fetched.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub cache: Option<PathBuf>,
    pub mirror: Option<String>,
    pub snapshot: SnapshotServer,
    pub snapshot_date: Option<SnapshotDate>,
    /// What stands in for Debian's newest.
    pub default_kernel: Option<Version>,
    pub keyring: Option<PathBuf>,
    pub allow_expired_index: bool,
}

pub struct Depot {
    pub sources: Sources,
    pub cache: Cache,
    /// The suites whose index this process has brought up to date, each with its archive.
    pub(crate) fresh_suites: Mutex<BTreeSet<(String, &'static str, Arch)>>,
    /// So that the guests of one command share the work of indexing modules.
    pub(crate) own_kernels: Mutex<BTreeMap<PathBuf, Kernel>>,
    /// And that of building the drivers, or its failure.
    pub(crate) rebuilt: Mutex<BTreeMap<String, Result<Kernel, Failure>>>,
    pub(crate) user_builds: Mutex<BTreeMap<String, Result<Arc<UserBuild>, Failure>>>,
}

impl Depot {
    pub fn new(sources: Sources) -> Result<Self> {
        let absolute = |name| {
            env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let caches = absolute("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let root = sources
            .cache
            .clone()
            .or_else(|| Some(caches?.join("manatest")));
        Ok(Self {
            cache: Cache::new(&root.context("there is no home folder; set MANATEST_CACHE")?)?,
            sources,
            fresh_suites: Mutex::default(),
            own_kernels: Mutex::default(),
            rebuilt: Mutex::default(),
            user_builds: Mutex::default(),
        })
    }

    pub fn cache_entries(&self) -> Vec<String> {
        self.cache.entries()
    }

    pub fn remove_cache_entries(&self, names: &[String]) -> Result<()> {
        self.cache.remove(names)
    }

    pub fn cache_root(&self) -> &Path {
        self.cache.root()
    }
}

/// Looks for a program on the `PATH`, and then in `also`.
pub fn find_program(name: &str, also: &[&str]) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(also.iter().map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|file| {
        file.metadata()
            .is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
    })
}

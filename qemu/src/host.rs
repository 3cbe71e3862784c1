//! This machine: what the user has said about it, and its cache.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use crate::accel::Accel;
use crate::arch::Arch;
use crate::cache::Cache;
use crate::debian::{SnapshotDate, SnapshotServer};
use crate::kernel::{Kernel, Rebuilt, Version};

/// Whatever is left out is found or fetched.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub cache: Option<PathBuf>,
    pub mirror: Option<String>,
    pub snapshot: SnapshotServer,
    pub snapshot_date: Option<SnapshotDate>,
    /// What stands in for Debian's newest.
    pub default_kernel: Option<Version>,
    pub keyring: Option<PathBuf>,
    pub allow_expired_index: bool,
    pub qemu: Option<PathBuf>,
    pub virtiofsd: Option<PathBuf>,
    pub accel: Option<Accel>,
}

pub struct Host {
    pub(crate) settings: Settings,
    pub(crate) cache: Cache,
    /// The suites whose index this process has brought up to date, each with its archive.
    pub(crate) fresh_suites: Mutex<BTreeSet<(String, &'static str, Arch)>>,
    /// So that the guests of one command share the work of indexing modules.
    pub(crate) own_kernels: Mutex<BTreeMap<PathBuf, Kernel>>,
    /// And that of building the drivers, or its failure.
    pub(crate) rebuilt: Mutex<BTreeMap<String, Result<Arc<Rebuilt>, String>>>,
    pub(crate) file_server: Mutex<Option<crate::FileServer>>,
    pub(crate) can_skip_time: Mutex<BTreeMap<Arch, bool>>,
    pub(crate) prefers_kvm: bool,
    /// Held during a trial of KVM.
    pub(crate) trial: Mutex<()>,
}

impl Host {
    pub fn new(settings: Settings) -> Result<Self> {
        let absolute = |name| {
            env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let caches = absolute("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let root = settings
            .cache
            .clone()
            .or_else(|| Some(caches?.join("manatest")));
        Ok(Self {
            cache: Cache::new(&root.context("there is no home folder; set MANATEST_CACHE")?)?,
            settings,
            fresh_suites: Mutex::default(),
            own_kernels: Mutex::default(),
            rebuilt: Mutex::default(),
            file_server: Mutex::default(),
            can_skip_time: Mutex::default(),
            prefers_kvm: false,
            trial: Mutex::default(),
        })
    }

    /// For a command whose guests are there to be fast. Those that give verdicts are emulated,
    /// since only then can idle time be skipped, and a verdict is the same on every host.
    pub fn prefer_kvm(&mut self) {
        self.prefers_kvm = true;
    }

    /// Whether the user has asked for it.
    pub fn must_use_kvm(&self) -> bool {
        self.settings.accel == Some(Accel::Kvm)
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
pub(crate) fn find_program(name: &str, also: &[&str]) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(also.iter().map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|file| {
        file.metadata()
            .is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
    })
}

//! This machine, as far as it runs guests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;
use manasim_subject::{Arch, Depot, Sources};

use crate::accel::Accel;
use crate::share::FileServer;

/// Whatever is left out is found or fetched.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub sources: Sources,
    pub qemu: Option<PathBuf>,
    pub virtiofsd: Option<PathBuf>,
    pub accel: Option<Accel>,
}

pub struct Host {
    pub depot: Depot,
    pub(crate) settings: Settings,
    pub(crate) file_server: Mutex<Option<FileServer>>,
    pub(crate) can_skip_time: Mutex<BTreeMap<Arch, bool>>,
    pub(crate) prefers_kvm: bool,
    /// Held during a tryout of KVM.
    pub(crate) tryout: Mutex<()>,
}

impl Host {
    pub fn new(settings: Settings) -> Result<Self> {
        Ok(Self {
            depot: Depot::new(settings.sources.clone())?,
            settings,
            file_server: Mutex::default(),
            can_skip_time: Mutex::default(),
            prefers_kvm: false,
            tryout: Mutex::default(),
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
}

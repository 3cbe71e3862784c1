//! A booted guest in a file, from which many can start without a boot.
//!
//! QEMU saves nothing of a vfio-user device. So the guest gives its NICs up
//! before it is saved, and each copy finds fresh ones by a rescan.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use manasim_qemu::{Host, ScratchFolder};

use super::{Guest, Plan, Sink, Stop};
use crate::channel::Input;
use crate::verdict::find_splats;

const DEADLINE: Duration = Duration::from_secs(120);
const REMOVE: &str = r#"for f in /sys/bus/pci/devices/*; do [[ $(<"$f/vendor") != 0x1414 ]] || echo 1 >"$f/remove"; done"#;
/// Puts what nearly every step needs into the page cache.
const WARM_UP: &str = "ip -V; grep -V; ping -V; ibv_devinfo; manasim --version; true";
const RESCAN: &str = "echo 1 >/sys/bus/pci/rescan";

pub struct Snapshot {
    _folder: ScratchFolder,
    pub(super) file: PathBuf,
    /// What the boot has cost, which sets the pace of the copies.
    pub(super) boot_cpu: Duration,
}

impl Snapshot {
    /// Boots a guest by `plan`, with its logs in `out`, and saves it.
    pub fn take(host: &Host, plan: &Plan, out: &Path) -> Result<Self> {
        let folder = ScratchFolder::new()?;
        let file = folder.path().join("snapshot");
        let mut guest = Guest::start(host, plan, out)?;
        let sink = &mut |_, _: &[u8]| ();
        guest.wait_for_boot(sink)?;
        ensure!(
            guest.shell("remove the NICs", REMOVE, sink)? == 0,
            "the NICs cannot be removed"
        );
        ensure!(guest.load_drivers(sink)? == 0, "the drivers did not load");
        guest.shell("warm up", WARM_UP, sink)?;
        guest.vm.save(&file, guest.deadline(DEADLINE).instant())?;
        let boot_cpu = guest.boot_cpu().context("the guest did not boot")?;
        // The copies would not tell of it.
        ensure!(
            find_splats(&guest.finish().log.lines).is_empty(),
            "the kernel reports trouble in its boot"
        );
        Ok(Self {
            _folder: folder,
            file,
            boot_cpu,
        })
    }
}

impl Guest {
    /// What takes the place of loading the drivers in a copy.
    pub(super) fn find_nics(&mut self, sink: Sink) -> Result<u8, Stop> {
        self.shell("a saved guest finds its NICs", RESCAN, sink)
    }

    fn shell(&mut self, label: &str, script: &str, sink: Sink) -> Result<u8, Stop> {
        self.begin(
            label,
            ["bash", "-c", script].map(Into::into).into(),
            "/".as_ref(),
            Input::None,
        );
        self.wait_for_exit(self.deadline(DEADLINE), sink)
    }
}

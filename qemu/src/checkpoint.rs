//! Taking a running VM back to an earlier moment.
//!
//! A new QEMU would translate all the guest's code again, which is most of what a crash costs. This
//! one keeps what it has translated, but for the pages that have changed since.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use manasim_clock::Seat;
use manasim_plugin::{Areas, Plugin};
use manasim_subject::Arch;
use serde_json::json;

use crate::board;
use crate::ram::RamCopy;
use crate::vm::Vm;

/// All of a VM but its vfio-user devices, which its guest must have given up.
pub struct Checkpoint {
    ram: RamCopy,
    state: PathBuf,
    guest_time: Option<Duration>,
    arch: Arch,
    plugin: Plugin,
    areas: Areas,
}

impl Vm {
    /// The guest runs on, and does not notice. `file` must last as long as the checkpoint.
    pub fn checkpoint(
        &mut self,
        (plugin, arch): (&Plugin, Arch),
        file: &Path,
        deadline: Instant,
    ) -> Result<Checkpoint> {
        self.stop(deadline)?;
        let guest_time = self.seat.as_ref().map(Seat::guest_time);
        self.migrate("migrate", file, deadline)?;
        let checkpoint = Checkpoint {
            ram: self.ram.copy()?,
            state: file.to_owned(),
            guest_time,
            arch,
            plugin: plugin.clone(),
            areas: plugin.areas(),
        };
        self.go_on_from(&checkpoint, deadline).map(|()| checkpoint)
    }

    /// For one that is stopped, and whose devices no longer write to its RAM.
    pub fn rewind(&mut self, checkpoint: &mut Checkpoint, deadline: Instant) -> Result<()> {
        let pages = self.ram.revert(&mut checkpoint.ram)?;
        let address = |offset| board::address_in_ram(checkpoint.arch, self.ram.bytes(), offset);
        let pages = Vec::from_iter(pages.into_iter().map(address));
        checkpoint.plugin.rewind(&checkpoint.areas, &pages)?;
        for command in board::before_load(checkpoint.arch) {
            let line = json!({ "command-line": command });
            (self.qmp).execute("human-monitor-command", line, None, deadline)?;
        }
        // No other command loads a state into a VM that has run, and leaves its code translated.
        let file = json!({ "filename": checkpoint.state });
        (self.qmp).execute("xen-load-devices-state", file, None, deadline)?;
        self.go_on_from(checkpoint, deadline)
    }

    fn go_on_from(&mut self, checkpoint: &Checkpoint, deadline: Instant) -> Result<()> {
        checkpoint.plugin.expect_rewind();
        if let Some((seat, time)) = self.seat.as_ref().zip(checkpoint.guest_time) {
            seat.set_guest_time(time);
        }
        Ok(self.qmp.execute("cont", json!({}), None, deadline)?)
    }
}

//! The disks of a guest that sleeps, which virtio-fs would not let it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use manasim_subject::Process;

use crate::attach::{MemorySize, escaped};
use crate::host::Host;

/// The guest sees them as `vda` and `vdb`.
pub struct Disks {
    root: PathBuf,
    swap: PathBuf,
}

impl Disks {
    /// Makes an image of the folder `root`, and room for one of the guest's memory.
    pub fn create(host: &Host, root: &Path, memory: &MemorySize, folder: &Path) -> Result<Self> {
        let disks = Self {
            root: folder.join("root.squashfs"),
            swap: folder.join("swap"),
        };
        let mut command = host.depot.mksquashfs()?.command();
        command.arg(root).arg(&disks.root);
        // Unpacking would be slow under TCG. With no date, copies of a saved guest get the same bytes.
        command.args([
            "-noI",
            "-noD",
            "-noF",
            "-noX",
            "-no-duplicates",
            "-no-xattrs",
        ]);
        command.args(["-all-root", "-mkfs-time", "0", "-no-progress"]);
        Process::output(&mut command).context("cannot make the guest's root disk")?;
        File::create(&disks.swap)
            .and_then(|file| file.set_len(memory.mib() << 20))
            .context("cannot make the guest's swap disk")?;
        Ok(disks)
    }

    pub(crate) fn add_to(&self, command: &mut Command) {
        for (id, file, mode) in [
            ("root-disk", &self.root, "readonly=on"),
            ("swap-disk", &self.swap, "cache=unsafe"),
        ] {
            let drive = format!("if=none,format=raw,id={id},{mode},file={}", escaped(file));
            command.args(["-drive", &drive]);
            command.args(["-device", &format!("virtio-blk-pci,drive={id}")]);
        }
    }
}

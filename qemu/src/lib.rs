//! Finding or fetching QEMU, kernels and guest images, and running a VM.
//!
//! This crate serves `manasim` and `manatest` alone. It has no stable API.

#![doc(hidden)]
#![allow(missing_docs)]

mod accel;
mod cache;
mod debian;
mod disks;
mod emulation;
mod fingerprint;
mod host;
mod initramfs;
mod kernel;
mod launch;
mod log;
mod owned;
mod progress;
mod qmp;
mod ram;
mod saved;
mod share;
mod shell;
mod skipping;
mod source;
mod survey;
mod tool;
mod tools;
mod trial;
mod userspace;
mod vm;

pub use accel::Accel;
pub use cache::digest;
pub use disks::Disks;
pub use fingerprint::Fingerprint;
pub use host::{Host, Settings};
pub use initramfs::Initramfs;
pub use kernel::{Frame, Kernel, KernelChoice, KernelConfig, Symbolizer, TREE_IN_GUEST, Version};
pub use launch::{Launch, Machine, OtherNic, PortEnd, Topology, VmSetup};
pub use log::{MAX_LOG_SIZE, copy_to_log};
pub use manasim_attach as attach;
pub use manasim_attach::shell_words;
pub use manasim_clock as clock;
pub use owned::{Process, ProcessState, ScratchFolder, Usage, abandon_everything};
pub use progress::{above_bars, add_bar, say};
pub use qmp::{QmpError, Shutdown};
pub use saved::SavedGuests;
pub use share::{Access, FileServer, Share};
pub use shell::command_line;
pub use tool::Tool;
pub use trial::bare_boot;
pub use userspace::{Suite, Userspace, UserspaceChoice};
pub use vm::Vm;

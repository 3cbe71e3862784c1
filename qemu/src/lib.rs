//! Finding or fetching QEMU, and running a VM.
//!
//! This crate serves `manatest` alone. It has no stable API.

#![doc(hidden)]
#![allow(missing_docs)]

mod accel;
mod board;
mod checkpoint;
mod disks;
mod emulation;
mod host;
mod initramfs;
mod kvm;
mod launch;
mod log;
mod plugin_support;
mod qmp;
mod ram;
mod share;
mod shell;
mod skipping;
mod survey;
mod tools;
mod vm;

pub use accel::Accel;
pub use checkpoint::Checkpoint;
pub use disks::Disks;
pub use host::{Host, Settings};
pub use initramfs::Initramfs;
pub use kvm::{Emulation, bare_boot};
pub use launch::{Launch, Machine, OtherNic, PortEnd, Topology, VmSetup};
pub use log::{MAX_LOG_SIZE, copy_to_log};
pub use manasim_attach as attach;
pub use manasim_attach::shell_words;
pub use manasim_clock as clock;
pub use manasim_plugin as plugin;
pub use plugin_support::{PLUGIN_NEED, takes_plugin};
pub use qmp::{QmpError, Shutdown};
pub use share::{Access, FileServer, Share};
pub use shell::command_line;
pub use vm::Vm;

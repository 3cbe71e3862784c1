//! Finding or fetching QEMU, kernels and guest images, and running a VM.
//!
//! This crate serves `manasim` and `manatest` alone. It has no stable API.

#![doc(hidden)]
#![allow(missing_docs)]

mod accel;
mod arch;
mod binary;
mod board;
mod cache;
mod debian;
mod disks;
mod drivers;
mod emulation;
mod fingerprint;
mod host;
mod initramfs;
mod kbuild;
mod kernel;
mod launch;
mod log;
mod module;
mod outputs;
mod owned;
mod progress;
mod qmp;
mod ram;
mod recency;
mod saved;
mod scratch;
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
pub use arch::{Arch, Flavour};
pub use binary::{Binary, Call, CodeSection, Function, SourceLine};
pub use cache::digest;
pub use debian::{SnapshotDate, SnapshotServer};
pub use disks::Disks;
pub use drivers::{DRIVER_FOLDERS, SourceTree, is_c, is_of_drivers, read_drivers, write_tree};
pub use fingerprint::Fingerprint;
pub use host::{Host, Settings};
pub use initramfs::Initramfs;
pub use kbuild::{Changes, Patch};
pub use kernel::{Frame, Kernel, KernelChoice, KernelConfig, TREE_IN_GUEST, Version};
pub use launch::{Launch, Machine, OtherNic, PortEnd, Topology, VmSetup};
pub use log::{MAX_LOG_SIZE, copy_to_log};
pub use manasim_attach as attach;
pub use manasim_attach::shell_words;
pub use manasim_clock as clock;
pub use manasim_plugin as plugin;
pub use module::Module;
pub use owned::{Process, ProcessState, Usage, abandon_everything};
pub use progress::{above_bars, add_bar, say};
pub use qmp::{QmpError, Shutdown};
pub use saved::SavedFolders;
pub use scratch::ScratchFolder;
pub use share::{Access, FileServer, Share};
pub use shell::command_line;
pub use tool::{PLUGIN_NEED, Tool};
pub use trial::{Emulation, bare_boot};
pub use userspace::{Suite, Userspace, UserspaceChoice};
pub use vm::Vm;

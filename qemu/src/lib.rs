//! Finding or fetching QEMU, kernels and guest images, and running a VM.
//!
//! This crate serves `manasim` and `manatest` alone. It has no stable API.

#![doc(hidden)]
#![allow(missing_docs)]

mod accel;
mod cache;
mod debian;
mod emulation;
mod host;
mod initramfs;
mod kernel;
mod log;
mod owned;
mod progress;
mod qmp;
mod share;
mod shell;
mod source;
mod survey;
mod tools;
mod userspace;
mod vm;

pub use accel::{Accel, bare_boot};
pub use cache::digest;
pub use host::{Host, Settings};
pub use initramfs::Initramfs;
pub use kernel::{Frame, Kernel, KernelChoice, KernelConfig, Symbolizer, TREE_IN_GUEST, Version};
pub use log::{MAX_LOG_SIZE, copy_to_log};
pub use manasim_attach as attach;
pub use owned::{Process, ScratchFolder, Usage, abandon_everything};
pub use progress::{above_bars, add_bar, say};
pub use qmp::QemuEnded;
pub use share::{Access, FileServer, Share};
pub use shell::{command_line, shell_words};
pub use tools::Tool;
pub use userspace::{Suite, Userspace, UserspaceChoice};
pub use vm::{Launch, Machine, OtherNic, PortEnd, Vm, VmSetup};

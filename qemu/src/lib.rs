//! Finding or fetching QEMU, kernels and guest images, and running a VM.
//!
//! This crate serves `manasim` and `manatest` alone. It has no stable API.

#![doc(hidden)]
#![allow(missing_docs)]

mod accel;
pub mod attach;
mod bzimage;
mod cache;
mod debian;
mod host;
mod initramfs;
mod kernel;
mod owned;
mod progress;
mod qmp;
mod shell;
mod source;
mod tools;
mod userspace;
mod vm;

pub use accel::{Accel, bare_boot};
pub use host::{Host, Settings};
pub use initramfs::Initramfs;
pub use kernel::{Kernel, KernelChoice, Version};
pub use owned::{Process, ScratchFolder, abandon_everything};
pub use qmp::QemuEnded;
pub use shell::shell_words;
pub use tools::Tool;
pub use userspace::{Suite, Userspace, UserspaceChoice};
pub use vm::{Machine, OtherNic, PortEnd, Share, Vm, VmSetup};

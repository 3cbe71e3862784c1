//! The guest's init, which sets the guest up and runs jobs for the host.

mod actions;
mod calls;
mod control;
mod cpus;
mod debrief;
mod deputy;
mod diagnose;
mod disks;
mod errors;
mod files;
mod furnish;
mod init;
mod job;
mod leftovers;
mod log;
mod modprobe;
mod modules;
mod native;
mod native_program;
mod netlink;
mod payload;
mod pools;
mod port;
mod programs;
mod rdma;
mod replace;
mod root;
mod shell;
mod workers;

pub use self::init::main;

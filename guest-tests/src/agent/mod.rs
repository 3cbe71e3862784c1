//! The guest's init, which sets the guest up and runs jobs for the host.

mod calls;
mod control;
mod cpus;
mod debrief;
mod deputy;
mod diagnose;
mod disks;
mod files;
mod furnish;
mod init;
mod job;
mod leftovers;
mod modules;
mod netlink;
mod pools;
mod port;
mod replace;
mod root;
mod shell;
mod workers;

pub use self::init::main;

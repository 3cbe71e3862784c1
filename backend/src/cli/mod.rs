//! The command line.

mod output;
pub mod program;
mod qemu_args;
mod serve;

pub use self::output::print;

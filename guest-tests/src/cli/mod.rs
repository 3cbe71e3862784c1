//! The command line.

mod cache;
mod commands;
mod doctor;
mod judge;
mod source;

pub use self::commands::main;

//! The command line.

mod cache;
mod commands;
mod doctor;
mod judge;

pub use self::commands::main;

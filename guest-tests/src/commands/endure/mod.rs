//! `manatest endure`: long runs that look for faults of the device itself.

mod command;
mod footprints;
mod kills;
mod resets;

pub use self::command::{Choices, endure};

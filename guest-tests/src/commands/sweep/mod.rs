//! `manatest sweep`: a workload again and again, with a fault at each of its requests in turn.

mod command;
mod findings;
mod journal;

pub use self::command::{Choices, sweep};

//! `manatest bench`: figures as ratios to baselines from the same run.

mod child;
mod command;
mod model;
mod report;
mod searches;
mod startup;
mod sweep;
mod traffic;
mod verdict;

pub use self::child::Benchmark;
pub use self::command::bench;

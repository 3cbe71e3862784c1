//! `manatest explore`: making scenarios, and keeping those that reach something new.

mod command;
mod corpus;
mod cost;
mod findings;
mod follow;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod generate;
mod knowledge;
mod lab;
mod merge;
mod program;
mod released;
mod report;
mod search;
mod state;
mod triage;
mod variants;
mod vocabulary;

pub use self::command::{Choices, explore};
pub use self::merge::{is_exploration, merge};

//! `manatest check` and `manatest compare`: what a change to the drivers brings and mends.

mod base;
mod budget;
mod calls;
mod cases;
mod changed;
mod command;
mod compare;
mod leaks;
mod mail;
mod order;
mod outline;
mod page;
mod private;
mod publish;
mod renames;
mod report;
mod rig;
mod set;
mod sides;
mod stretch;
mod tools;
mod trial;

pub use self::command::{Choices, check};
pub use self::compare::compare;
#[cfg(any(test, feature = "fuzz"))]
pub use self::compare::fuzz_comparison;
pub use self::publish::{Output, publish_refusal};
pub use self::sides::Change;

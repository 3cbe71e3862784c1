//! Carrying scenarios out in guests, and gathering their evidence.

mod audit;
mod capacity;
mod diagnosis;
mod interpreter;
mod peer;
mod runner;
mod schedule;
mod station;
mod steps;
mod transcript;

pub use self::peer::cable;
pub use self::runner::{Runner, SCENARIO_FILE};
pub use self::schedule::{Schedule, reserve_run, run};
pub use self::station::Station;

//! `manatest sweep`: a workload again and again, with a fault at each of its requests in turn.

mod command;
mod confirm;
mod findings;
mod journal;
mod point;
mod trial;
mod workload;

pub use self::command::{Choices, sweep};
pub use self::findings::{FINDING, POINTS};
pub use self::point::{Kind as Fault, Point};
pub use self::trial::MOST_POINTS_IN_A_GUEST;
pub use self::workload::{USUAL_CALLS, Workload};

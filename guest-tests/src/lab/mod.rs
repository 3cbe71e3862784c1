//! Running trials on a build of the drivers, in warm or fresh guests, and keeping their outcomes.
//!
//! `sweep`, `check` and `explore` differ in the trials that they ask for.

mod behaviour;
mod change;
mod comeback;
mod facts;
mod outcome;
mod outline;
mod point;
mod renames;
mod setups;
mod store;
mod subject;
mod trial;
mod worker;
mod workload;

pub use self::behaviour::{Behaviour, POLLED, Replies};
pub use self::change::{Change, options_of_sides};
pub use self::outcome::Outcome;
pub use self::point::{Point, as_name};
pub use self::subject::Subject;
pub use self::trial::{Purpose, Trial, look_at};
pub use self::worker::Worker;
pub use self::workload::{Learned, NO_FAULT_NAME, USUAL_CALLS, Workload};

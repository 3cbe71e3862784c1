//! Work for the model with no VM: benchmarks, endurance and fuzzing.
//!
//! It serves this project's own programs, and is no part of the API. What goes
//! wrong here is a defect of the model, and panics.

mod crowd;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod resets;
mod traffic;

pub use self::crowd::{crowd_of_mrs, crowd_of_queue_pairs};
pub use self::resets::ResetLoop;
pub use self::traffic::{FrameLoop, WriteLoop};

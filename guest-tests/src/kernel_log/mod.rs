//! A kernel's log, and the only place that knows what its lines mean.

mod lines;
mod markers;
mod sections;
mod service;
mod signature;
mod splat;

pub use self::lines::{KernelLog, Stamp};
pub use self::markers::{end_marker, is_marker, label_in, start_marker};
pub use self::sections::{Placement, find_placements};
pub use self::service::{ServiceEvent, ServiceWork};
pub use self::signature::without_numbers;
#[cfg(test)]
pub use self::splat::tests::splats;
pub use self::splat::{Splat, find_splats, frame_in};

//! A kernel's log, and the only place that knows what its lines mean.

mod find;
mod hung;
mod kinds;
mod lines;
mod markers;
mod programs;
mod splat;
mod words;

pub use self::find::find_splats;
#[cfg(test)]
pub use self::find::tests::splats;
pub use self::kinds::{SplatKind, is_lockdeps, opened_by};
pub use self::lines::{KernelLog, Stamp};
pub use self::markers::{end_marker, is_marker, label_in, start_marker};
pub use self::programs::program_reports;
pub use self::splat::{Splat, StackFrame, frame_in};
pub use self::words::{is_identifier, with_numbers_as_n, without_errnos, without_numbers};

//! The results of a command, and the files that they are written to.

mod files;
pub mod html;
mod junit;
pub mod ktap;
mod merge;
mod record;
mod summary;

pub use self::files::Results;
pub use self::merge::merge;
pub use self::record::{FINDING, POINTS, Record};

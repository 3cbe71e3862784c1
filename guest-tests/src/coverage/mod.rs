//! Which code of the two drivers has run.

mod blocks;
mod gcov;
mod method;
mod tally;

pub use self::method::Method;
pub use self::tally::{Coverage, FILES};

//! One command of uverbs, with any of its fields changed.

mod call;
mod commands;
mod layout;

pub use self::call::{Call, Change, Value};
pub use self::layout::{Field, Usual, Way};

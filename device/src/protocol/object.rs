//! An id or a handle of any kind.

use std::fmt;

use super::Name;

/// The kind, and the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object(pub &'static str, pub u64);

impl Object {
    pub fn of<N: Name>(name: N) -> Self {
        Self(N::KIND, name.raw().into())
    }
}

impl fmt::Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {:#x}", self.0, self.1)
    }
}

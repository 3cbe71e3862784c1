//! Carrying out actions, with no program started.

mod device;
mod ethtool;
mod link;
mod paths;
mod perform;
mod threads;
mod traffic;

pub use self::device::bound_functions;
pub use self::threads::Threads;

//! The control protocol: one JSON request a line, one JSON reply a line.
//!
//! Guests can reach it, so no command may name a path or run a program.

mod client;
mod commands;
mod conversation;
mod protocol;
mod report;
mod server;

pub use self::client::{call, status};
#[cfg(any(test, feature = "fuzz"))]
pub use self::conversation::Conversation;
pub use self::protocol::{Order, Query, StatusResult};
pub use self::report::{describe, describe_fault};
pub use self::server::ControlServer;

//! Rules on the drivers' own code: finding its places, and stopping a guest there.

mod debugger;
mod fallible;
mod infallible;
mod machine;
mod server;
mod sites;

pub use self::server::{CallLog, Server, Sockets};
#[cfg(any(test, feature = "fuzz"))]
pub use self::sites::ModuleCode;
pub use self::sites::Sites;

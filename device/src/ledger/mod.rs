//! What the driver owns and how it came by it, and so what it has done wrong.
//!
//! The ledger watches requests and replies from the side. It holds the driver
//! only to what the driver was told.

mod book;
mod channel;
mod doubt;
mod finding;
mod judge;

pub use self::book::Exchange;
pub use self::doubt::Delivery;
pub use self::finding::{Finding, FindingKind, Origin};
pub use self::judge::{Activity, Ledger};

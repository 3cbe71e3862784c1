//! Typed operations, and the lines of text that stand for them.
//!
//! A text is the ordinary command wherever there is one, so a reader can follow it by hand.

mod action;
mod edges;
mod ethtool;
mod fault;
mod inputs;
mod line;
mod privilege;
mod rule;
pub mod uverbs;

pub use self::action::{Action, AddressChange, LinkChange, XdpVerdict};
pub use self::edges::edges_of;
pub use self::ethtool::{Ethtool, Group, Target};
pub use self::fault::Fault;
pub use self::line::{Line, Operation};
pub use self::privilege::Privilege;
pub use self::rule::{Effect, Rule};

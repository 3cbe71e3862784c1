//! Typed operations, and the lines of text that stand for them.
//!
//! A text is the ordinary command wherever there is one, so a reader can follow it by hand.

mod action;
mod ethtool;
mod line;
mod rule;

pub use self::action::{Action, AddressChange, LinkChange, XdpVerdict};
pub use self::ethtool::{Ethtool, Group, Target};
pub use self::line::{Line, Operation};
pub use self::rule::{Effect, Rule};

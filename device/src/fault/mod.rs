//! Fault rules. They act at a few seams, and no request handler knows of them.

mod additions;
mod calls;
mod effects;
mod engine;
mod flags;
mod frames;
mod rule;
pub mod site;
pub mod text;
mod values;

pub use self::additions::Additions;
pub use self::calls::{CallOutcome, CallSite, Ticket};
pub use self::effects::Effects;
pub use self::engine::{Faults, MAX_RULES, TooManyRules};
pub use self::frames::Course;
pub use self::rule::FaultRule;
#[cfg(any(test, feature = "fuzz"))]
pub use self::rule::actions;
pub use self::site::overridable_fields;

//! From a problem that has been seen once to an answer: grouping, confirming, minimising and blame.

mod bisect;
mod blame;
mod confirm;
mod finding;
mod minimise;
mod program;

pub use self::bisect::offenders;
pub use self::blame::{Blame, Case};
pub use self::confirm::{Rate, is_shown_by, measure, with_predecessors};
pub use self::finding::{Key, leading};
pub use self::minimise::minimise;
pub use self::program::{NAP, Need, Program, need_of, rule_of};

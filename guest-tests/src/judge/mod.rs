//! The only code that decides what passes, what fails and what was not tested.
//!
//! It is pure: a scenario, its evidence and a policy give a judgement.

mod baseline;
mod blame;
mod comparison;
mod device;
mod excuse;
mod facts;
mod hearing;
mod judgement;
mod kernel;
mod known;
mod look;
mod memory;
mod pair;
mod programs;
mod sameness;
mod series;
mod signature;
mod steps;
mod symptom;
#[cfg(test)]
mod tests;
mod whole;

pub use self::baseline::Baseline;
pub use self::blame::{Kind, Side, Sides};
pub use self::comparison::{Comparer, Comparison, Item, Want};
pub use self::excuse::Policy;
pub use self::facts::{Difference, Facts, SUCCESS, Topic};
pub use self::judgement::{Check, Judgement, Problem, Ruling, Witness};
pub use self::known::KnownDefects;
pub use self::look::Look;
pub use self::pair::Pair;
pub use self::series::{finding, of_pair, of_point, of_points, overall};
pub use self::signature::Signature;
pub use self::whole::judge;

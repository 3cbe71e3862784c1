//! What a comparison of two sides says, as a mail, as a page and for maintainers' tools; and the report of one bug.

mod bug;
mod changed;
mod mail;
mod page;
mod private;
mod publish;
mod stretch;
mod text;
mod tools;
mod whole;

pub use self::bug::BugReport;
pub use self::changed::Changed;
pub use self::private::Private;
#[cfg(any(test, feature = "fuzz"))]
pub use self::publish::fuzz_formats;
pub use self::publish::{Output, publish_refusal};
pub use self::whole::{Breakage, Repeat, Report, SIDES, Setting, some_of, unseen_in};

//! Building modules and kernels, with no root and no compiler on the host.

mod apply;
mod build;
mod c_lines;
mod changes;
mod core;
mod diff;
mod kconfig;
mod kit;
mod sandbox;
mod unbuilt;
mod units;
mod workshop;

pub(crate) use self::apply::CoreEdit;
pub use self::apply::Patch;
pub use self::changes::Changes;
pub(crate) use self::diff::names_in;
pub(crate) use self::sandbox::{Sandbox, Toolchain};
pub(crate) use self::workshop::{Git, Workshop};

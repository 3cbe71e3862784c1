//! Building modules for Debian's kernels, with no root and no compiler on the host.

mod apply;
mod build;
mod c_lines;
mod changes;
mod diff;
mod kconfig;
mod kit;
mod unbuilt;
mod units;

pub use self::apply::Patch;
pub use self::changes::Changes;

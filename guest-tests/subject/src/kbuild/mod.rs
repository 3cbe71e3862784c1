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

pub use self::apply::Patch;
pub use self::changes::Changes;

//! Building modules for Debian's kernels, with no root and no compiler on the host.

mod apply;
mod build;
mod changes;
mod kit;

pub use self::apply::Patch;
pub use self::changes::Changes;

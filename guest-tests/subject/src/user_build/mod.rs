//! Builds of DPDK and rdma-core, whose drivers run in user space.

mod built;
mod make;
mod recipe;
mod source;
mod unbuilt;

pub use self::built::UserBuild;
pub use self::make::UserChanges;
pub use self::recipe::{RECIPES, Recipe};
pub use self::source::UserSource;

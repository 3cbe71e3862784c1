//! What is tested: kernels, modules and user spaces, from Debian or the user, and the cache that keeps them.
//!
//! This crate serves `manatest` alone. It has no stable API.

#![doc(hidden)]
#![allow(missing_docs)]

mod arch;
mod binary;
mod cache;
mod checkers;
mod checkout;
mod debian;
mod depot;
mod draft;
mod drivers;
mod failure;
mod fingerprint;
mod helpers;
mod kbuild;
mod kernel;
mod module;
mod outputs;
mod owned;
mod progress;
mod project;
mod recency;
mod saved;
mod scratch;
mod source;
mod tool;
mod user_build;
mod userspace;

pub use arch::{Arch, Flavour};
pub use binary::{Binary, Call, CodeSection, Function, SourceLine, source_name};
pub use cache::{Cache, digest, digest_of_file};
pub use checkers::Checkers;
pub use checkout::{Checkout, Revision};
pub use debian::{Apt, Archive, SnapshotDate, SnapshotServer, TRIXIE, TRIXIE_BACKPORTS, Unpacked};
pub use depot::{Depot, Sources, find_program};
pub use drivers::{
    DRIVER_FOLDERS, DriverModule, SourceTree, is_c, is_of_drivers, read_drivers, write_tree,
};
pub use failure::Failure;
pub use fingerprint::Fingerprint;
pub use helpers::HELPERS_ENTRY;
pub use kbuild::{Changes, Patch};
pub use kernel::{Frame, Kernel, KernelChoice, KernelConfig, TREE_IN_GUEST, Version};
pub use module::Module;
pub use owned::{Process, ProcessState, Usage, abandon_everything};
pub use progress::{above_bars, add_bar, say};
pub use project::Project;
pub use saved::SavedFolders;
pub use scratch::ScratchFolder;
pub use tool::Tool;
pub use user_build::{RECIPES, Recipe, UserBuild, UserChanges, UserSource};
pub use userspace::{Suite, Userspace, UserspaceChoice, entry_name as userspace_entry};

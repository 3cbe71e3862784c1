//! A clock that QEMU, the devices and `manatest` share, and that skips their idle time.
//!
//! Each party has a seat, at which it tells its next deadline before it sleeps. The [`Keeper`]
//! jumps to the earliest when the host's scheduler shows that every thread of every party sleeps.
//! One that has been woken is runnable at once, so no message can be on its way then. The clock
//! otherwise runs as the host's does, but not ahead of a thread that has work and gets no CPU.
//!
//! This crate serves `manasim` and `manatest` alone. It has no stable API.

#![doc(hidden)]
#![allow(missing_docs)]

#[cfg(test)]
#[allow(dead_code, reason = "only its tests are wanted here")]
#[path = "../preload/hooks.rs"]
mod hooks;
mod keeper;
#[cfg(test)]
#[allow(dead_code, reason = "the hooks need a part")]
#[path = "../preload/libc.rs"]
mod libc;
mod page;
mod party;
mod seat;
#[cfg(test)]
mod tests;

pub use self::keeper::{Keeper, Ticket};
pub use self::party::Role;
pub use self::seat::{Seat, WAKE_SIGNAL};

//! A small guest driver, for tests and benchmarks that have no VM.

// A benchmark uses only a part of it.
#![cfg_attr(not(test), allow(dead_code))]

pub mod hwc;
pub mod rnic;
pub mod verbs;
#[cfg(feature = "bench")]
mod write_loop;

#[cfg(feature = "bench")]
pub use self::write_loop::WriteLoop;

//! A small guest driver, for tests, benchmarks and fuzzing with no VM.

// Some of it serves the tests alone.
#![cfg_attr(not(test), allow(dead_code))]

pub mod frames;
pub mod hwc;
mod machine;
pub mod port;
pub mod rnic;
pub mod verbs;

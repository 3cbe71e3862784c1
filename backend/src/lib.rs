//! `manasim`: the emulated MANA as a vfio-user server, and its control client.
//!
//! This is a library so that `manatest` can be `manasim` too. The interfaces
//! for other programs are the command line and the control protocol.

mod cli;
mod clock;
mod config_file;
mod control;
mod ctl;
mod debugger;
#[cfg(feature = "exercise")]
#[doc(hidden)]
pub mod exercise;
mod footprint;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod interrupts;
mod logger;
mod manual;
mod memory;
mod nic;
mod outbox;
mod serve;
mod socket;
mod stop;
mod trace;
mod vfio;
mod wire;

pub use cli::program::main;
#[doc(hidden)]
pub use {
    cli::program::run_ctl,
    config_file::{load_config, overlay, parse_versioned, to_config_file},
    control::{Order, Query, call, status},
    ctl::RuleOptions,
    footprint::Footprint,
    manasim_device::{Config, Finding, FindingKind, PortCount, Status},
    manual::Manual,
    serve::RENEW_SIGNAL,
    wire::{Cabling, WireSpec},
};

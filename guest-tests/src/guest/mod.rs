//! A running guest with its devices, as the host sees it.

mod bundle;
mod checkers;
mod console;
mod deadline;
mod decode;
mod device;
mod drivers;
mod furnishing;
mod jobs;
mod kconfig;
mod late_cpus;
mod parts;
mod patience;
mod plan;
mod processes;
mod questions;
mod resets;
mod rest;
mod reuse;
mod running;
mod saved;
mod start;
mod supplies;
mod time;
mod watching;

pub use self::bundle::add_to as add_program_to;
pub use self::deadline::Deadline;
pub use self::decode::decode_frames;
pub use self::device::DeviceSetup;
pub use self::drivers::Loading;
pub use self::kconfig::check_fit;
pub use self::parts::dry_run;
pub use self::plan::Plan;
pub use self::processes::Waits;
pub use self::running::{Guest, Sink, Source, Stop};
pub use self::time::Time;

//! A running guest with its devices, as the host sees it.

mod bundle;
mod calls;
mod clock;
mod console;
mod decode;
mod device;
mod kconfig;
mod late_cpus;
mod parts;
mod plan;
mod processes;
mod questions;
mod running;
mod snapshot;

pub use self::clock::Deadline;
pub use self::decode::decode_frames;
pub use self::device::DeviceSetup;
pub use self::parts::dry_run;
pub use self::plan::{Plan, Snapshot};
pub use self::processes::Waits;
pub use self::running::{Guest, Sink, Source, Stop};
pub use self::snapshot::{BootFailure, take_snapshot};

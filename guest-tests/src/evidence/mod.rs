//! All that was seen in the run of a scenario, as plain data. Nothing here is a verdict.

mod drivers;
mod file;
mod guest;
mod released;
mod step;

pub use self::drivers::{Drivers, LIBRARY_FOLDERS, PROGRAM_FOLDERS};
pub use self::file::{Audit, Evidence, FILE, Mishap};
pub use self::guest::{
    CallEvidence, DeviceReport, GuestEvidence, LeakScan, MemoryCheck, MemoryLeak, Span, WarnCount,
};
pub use self::step::{
    Command, Diagnosis, End, Failure, OperationEnd, OperationRun, Role, ShellReport, StepRun, Task,
};

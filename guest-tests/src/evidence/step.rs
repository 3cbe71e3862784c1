//! What was seen of one step.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRun {
    /// In seconds of Unix time.
    pub start: f64,
    pub finish: f64,
    pub end: End,
    /// The last lines that were printed meanwhile.
    pub tail: Vec<String>,
    pub failures: Vec<Failure>,
    /// Of a step with `do`, in the order in which they began.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operations: Vec<OperationRun>,
    /// The most seconds that one thread of QEMU or a device was kept from running.
    pub starved: f64,
    pub diagnosis: Option<Diagnosis>,
}

impl StepRun {
    /// The share of its time for which the host kept the guests waiting.
    pub fn starved_share(&self) -> f64 {
        self.starved / (self.finish - self.start).max(1e-3)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum End {
    #[default]
    NotReached,
    AsExpected,
    /// The scenario does not apply, for this reason.
    Skipped(String),
    Status {
        got: u8,
        wanted: u8,
    },
    /// It ended with this status, and was to reboot the guest.
    NoReboot(u8),
    /// The guest has booted again, but not after the panic that was expected.
    NoPanic,
    /// Of a boot: a driver's module is there, and the kernel has turned it down.
    NotLoaded {
        module: String,
        why: String,
    },
    NotPrinted(String),
    /// Of a step that may fail: the kernel did not log this in time.
    NotLogged(String),
    /// Of a step that may fail: its time ran out, and it could be killed.
    Killed,
    /// The guest did not let go of a NIC in time.
    NotUnplugged,
    /// With what was being waited for.
    TimedOut(String),
    Died(String),
    /// It could not be carried out, for a reason that is not the driver.
    Untested(String),
}

impl End {
    /// Whether the step did not do what it should, in a guest that still works.
    pub fn is_mere_failure(&self) -> bool {
        use End::{Killed, NoPanic, NoReboot, NotLogged, NotPrinted, NotUnplugged, Status};
        matches!(
            self,
            Status { .. }
                | NoReboot(_)
                | NoPanic
                | NotPrinted(_)
                | NotLogged(_)
                | Killed
                | NotUnplugged
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperationRun {
    /// An index into the step's lines.
    pub line: usize,
    pub command: Command,
    pub outcome: OperationEnd,
}

/// What has come of an operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OperationEnd {
    Done,
    Failed {
        errno: Option<i32>,
        text: String,
    },
    /// Of shell, with a status other than 0.
    Exited(u8),
    Unfinished,
}

/// What a step's shell has left for the agent.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ShellReport {
    pub skipped: Option<String>,
    /// The first that was fatal, and the last few before it.
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub role: Role,
    pub status: u8,
    pub command: Command,
}

/// What a failed command means for its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It has ended the step's shell.
    Fatal,
    /// The step's shell has gone on, under `set +e`.
    Main,
    Subshell,
    /// It is a command of the EXIT trap, which bash does not name.
    ExitTrap,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// In the scenario's file.
    pub line: usize,
    pub text: String,
}

/// What a living guest tells after a step has gone wrong.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    /// What the step's shell had begun last, and one of its subshells after that.
    pub running: Vec<Command>,
    /// Those that sleep and cannot be woken by a signal.
    pub blocked: Vec<Task>,
    /// A line for each.
    pub processes: Vec<String>,
    /// The names and the last lines of the files that steps have written.
    pub files: Vec<(String, Vec<String>)>,
    /// The guest has answered in full.
    pub is_whole: bool,
    /// A line for each device.
    pub devices: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub id: u32,
    pub name: String,
    /// In the kernel, innermost first.
    pub frames: Vec<String>,
}

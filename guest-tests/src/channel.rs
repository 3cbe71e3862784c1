//! What the host and its agent in the guest say to each other.
//!
//! Both ends are the same program, so the messages have no version.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::evidence::{Command, LeakScan, OperationEnd, ShellReport, Task};
use crate::program::Action;

/// The name of the agent's virtio serial port.
pub const AGENT_PORT: &str = "agent";
/// That of the port for a [`Watch`] and its answer.
pub const CALLS_PORT: &str = "calls";
// The tags of the virtio-fs shares.
pub const ROOT_TAG: &str = "root";
pub const MODULES_TAG: &str = "modules";
pub const BOOT_TAG: &str = "boot";
pub const BUILD_TAG: &str = "build";
pub const SOURCE_TAG: &str = "source";
pub const SHARE_TAG: &str = "share";
/// Init has it in its environment if the guest has disks. It needs to know before it says a word.
pub const DISKS_VARIABLE: &str = "MANATEST_DISKS";
// Folders of the initramfs. The first keeps its place in the guest's root.
pub const AGENT_FOLDER: &str = "/.manatest";
/// qemu-user, in a guest that cannot run the host's programs.
pub const TRANSLATOR: &str = "/.manatest/translator";
/// A guest's `manasim ctl` writes its process id here, and the agent does the rest.
pub const CTL_QUEUE: &str = "/.manatest/ctl-queue";
pub const WORK_FOLDER: &str = "/.manatest/work";
pub const MODULE_FOLDER: &str = "/.manatest/modules";
pub const SHELL_FOLDER: &str = "/.manatest/shell";

const MAX_MESSAGE_SIZE: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
pub enum ToGuest {
    /// The answer to `Booted`.
    SetUp(Setup),
    /// More of the file `NAME.ko` in [`MODULE_FOLDER`], before a `Furnish` that names it.
    ModulePart {
        name: String,
        bytes: Vec<u8>,
    },
    /// Follows `SetUp`, or the restoring of a guest that was saved after it.
    Furnish {
        furnishing: Furnishing,
        unix_time: Duration,
        /// Its NICs have been removed, and are to be found again.
        rescans: bool,
    },
    /// Takes back the files of an earlier run, before another `Furnish`.
    Tidy,
    /// Asks for `Map`.
    Map,
    /// Asks for `State`.
    Survey,
    Run(Job),
    /// Input for the running job. An empty one ends it.
    Input(Vec<u8>),
    Resize(Window),
    /// Kills what this job and the later ones have started.
    Kill {
        job: u32,
    },
    /// Asks for `Acted`. A job may consist of parts, each with a number of its own.
    Act {
        job: u32,
        action: Action,
    },
    /// Asks for `Exited`, after all parts.
    End {
        job: u32,
    },
    Diagnose {
        job: u32,
    },
    /// Asks for `WorkersIdle`. It ends as a job does, and so do the next two.
    AwaitWorkers {
        job: u32,
    },
    /// Asks for `PoolsSeen`.
    AwaitPools {
        job: u32,
    },
    Debrief {
        job: u32,
        scan: bool,
        coverage: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub build_tree: bool,
    /// The kernel has started only its first CPU.
    pub late_cpus: bool,
    pub virtio_iommu: bool,
    pub nics: u8,
    /// The kernel's functions that a [`KernelMap`] is to have.
    pub symbols: Vec<String>,
    /// The names of the drivers' modules.
    pub drivers: Vec<String>,
}

/// What differs between the copies of a saved guest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Furnishing {
    pub share: Option<OsString>,
    pub kernel_source: bool,
    pub boot_files: bool,
    /// Of each NIC.
    pub ports: usize,
    /// Names and texts, for the work folder.
    pub files: BTreeMap<String, String>,
    /// Modules for the work folder.
    pub own_modules: Vec<String>,
    pub replacements: Vec<Replacement>,
    pub user_builds: Vec<Mount>,
}

/// Of a share with a build of DPDK or rdma-core.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mount {
    pub tag: String,
    pub place: String,
}

/// Asks the host to watch the sites of the first device's rules.
#[derive(Serialize, Deserialize)]
pub struct Watch {
    /// One to add first, as JSON.
    pub rule: Option<String>,
    pub map: Result<KernelMap, String>,
}

/// With the id of the rule that has been added.
pub type Watched = Result<Option<u64>, String>;

#[derive(Serialize, Deserialize)]
pub struct KernelMap {
    /// With their addresses.
    pub symbols: Vec<(String, u64)>,
    /// That of the code of each of [`Setup::drivers`], if it is loaded.
    pub drivers: Vec<Option<u64>>,
}

/// A module that takes the place of the kernel's own.
#[derive(Clone, Serialize, Deserialize)]
pub struct Replacement {
    pub name: String,
    /// From the folder that has `modules.dep`.
    pub place: PathBuf,
    pub depends: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub argv: Vec<OsString>,
    pub folder: OsString,
    /// Marks the job's start and end in the kernel log.
    pub number: u32,
    pub label: String,
    pub input: Input,
}

#[derive(Serialize, Deserialize)]
pub enum Input {
    None,
    /// None either. Its streams share a pipe, and it gets a folder for its shell's report.
    Step,
    Pipe,
    Terminal {
        window: Window,
        term: OsString,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Serialize, Deserialize)]
pub enum FromGuest {
    Booted,
    /// In place of `Booted`: there is an image of a hibernated guest, which does not come back.
    NotRestored(String),
    Map(Result<KernelMap, String>),
    /// A line for each thing that a run can leave behind.
    State(BTreeSet<String>),
    /// The outcome of `SetUp`, `Furnish` or `Tidy`.
    Ready(Result<(), String>),
    Output {
        job: u32,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// The job's output has all been sent.
    Exited(Exit),
    Acted {
        job: u32,
        outcome: OperationEnd,
    },
    Diagnosis(DiagnosisPart),
    Counters(Counters),
    Debriefed(LeakScan),
    /// No worker of the kernel is in the driver's code, and the driver has this many functions.
    WorkersIdle {
        job: u32,
        bound: usize,
    },
    /// The kernel log has a line for each page pool that has stalled, unless they cannot be seen.
    PoolsSeen(Result<(), String>),
}

#[derive(Serialize, Deserialize)]
pub struct Exit {
    pub job: u32,
    /// As a shell would give it.
    pub status: u8,
    pub shell: ShellReport,
    /// `/sys/kernel/warn_count`, where the kernel has it.
    pub warn_count: Option<u64>,
    /// It has logged its end marker. If not, the log has not grown since the last.
    pub is_marked: bool,
}

/// In the order in which they come.
#[derive(Serialize, Deserialize)]
pub enum DiagnosisPart {
    Running(Vec<Command>),
    Blocked(Vec<Task>),
    Files(Vec<(String, Vec<String>)>),
    Processes(Vec<String>),
}

/// A `.gcda` file.
#[derive(Serialize, Deserialize)]
pub struct Counters {
    /// An index into [`manasim_subject::DRIVER_FOLDERS`].
    pub driver: usize,
    pub object: String,
    pub data: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// The name of the serial port that leads to a NIC's control socket.
pub fn control_port(nic: u8) -> String {
    format!("control{nic}")
}

/// One direction of the channel, for any number of threads.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<dyn Write + Send>>);

impl Sender {
    pub fn new(stream: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        let body = postcard::to_stdvec(message)?;
        let frame = [&u32::try_from(body.len())?.to_le_bytes()[..], &body].concat();
        Ok(self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(&frame)?)
    }
}

pub fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> Result<T> {
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let size = u32::from_le_bytes(size) as usize;
    ensure!(
        size <= MAX_MESSAGE_SIZE,
        "a message claims to have {size} bytes"
    );
    let mut body = vec![0; size];
    stream.read_exact(&mut body)?;
    Ok(postcard::from_bytes(&body)?)
}

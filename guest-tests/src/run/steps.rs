//! Carrying out a scenario's steps in a guest.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use manasim_qemu::QemuEnded;

use crate::channel::{Input, Stream, WORK_FOLDER};
use crate::guest::{Guest, Remains, Stop};
use crate::scenario::{Place, SKIP_MARKER, Scenario, Step};

const NEEDS_DEADLINE: Duration = Duration::from_secs(120);
/// How much of a step's output is searched, and how much of a scenario's kept.
const MAX_STEP_OUTPUT: usize = 16 << 20;
const MAX_TRANSCRIPT: usize = 256 << 20;
const SHOWN_LINES: usize = 30;

pub enum Trouble {
    Failed(String),
    TimedOut(String),
    CouldNotTest(String),
    /// The step has said that the scenario does not apply.
    Skipped(String),
}

impl Trouble {
    fn from_stop(stop: Stop, waiting_for: &str) -> Self {
        let text = format!("{stop} while waiting for {waiting_for}");
        match stop {
            Stop::GuestDied => Self::Failed(text),
            Stop::TimedOut => Self::TimedOut(text),
            Stop::Broken(what) => Self::CouldNotTest(what),
        }
    }
}

/// What the steps print, on either stream.
pub struct Transcript {
    file: File,
    written: usize,
    of_step: Vec<u8>,
}

impl Transcript {
    fn log(&mut self, bytes: &[u8]) {
        self.written += bytes.len();
        if self.written <= MAX_TRANSCRIPT {
            // The verdict does not depend on this file.
            let _ = self.file.write_all(bytes);
        }
    }

    fn sink(&mut self) -> impl FnMut(Stream, &[u8]) {
        |_, bytes| {
            self.log(bytes);
            if self.of_step.len() > 2 * MAX_STEP_OUTPUT {
                self.of_step.drain(..MAX_STEP_OUTPUT);
            }
            self.of_step.extend(bytes);
        }
    }

    /// Ends a step, and returns the last lines that it printed.
    pub fn take_tail(&mut self) -> String {
        let output = std::mem::take(&mut self.of_step);
        let output = String::from_utf8_lossy(&output);
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
    }
}

pub struct Stepper<'a> {
    /// The first guest, and then the peer if there is one.
    guests: Vec<Guest>,
    scenario: &'a Scenario,
    pub transcript: Transcript,
    pub has_booted: bool,
}

impl<'a> Stepper<'a> {
    pub fn new(guests: Vec<Guest>, scenario: &'a Scenario, out: &Path) -> Result<Self> {
        let transcript = Transcript {
            file: File::create(out.join("steps.log"))?,
            written: 0,
            of_step: Vec::new(),
        };
        Ok(Self {
            guests,
            scenario,
            transcript,
            has_booted: false,
        })
    }

    pub fn boot(&mut self) -> Result<(), Trouble> {
        for guest in &mut self.guests {
            let booted = guest.wait_for_boot(&mut self.transcript.sink());
            booted
                .map_err(|stop| Trouble::CouldNotTest(format!("the guest did not boot: {stop}")))?;
        }
        self.has_booted = true;
        (0..self.guests.len()).try_for_each(|index| self.equip(index))
    }

    /// Gives a guest that has just booted what the scenario needs.
    fn equip(&mut self, index: usize) -> Result<(), Trouble> {
        let guest = &mut self.guests[index];
        let lacks = |what: &str| Trouble::CouldNotTest(format!("the guest lacks {what}"));
        let status = guest.load_drivers(&mut self.transcript.sink());
        if status.map_err(|stop| Trouble::from_stop(stop, "the drivers to load"))? != 0 {
            return Err(lacks("a driver"));
        }
        let needs = &self.scenario.needs;
        let find_programs =
            r#"for p; do type -P -- "$p" >/dev/null || { echo "no $p"; exit 1; }; done"#;
        for (what, command, names) in [
            ("a module", &["modprobe", "--all", "--"][..], &needs.modules),
            (
                "a program",
                &["bash", "-c", find_programs, "bash"],
                &needs.programs,
            ),
        ] {
            if names.is_empty() {
                continue;
            }
            let argv = command
                .iter()
                .map(OsString::from)
                .chain(names.iter().map(OsString::from));
            guest.begin(
                "check the needs",
                argv.collect(),
                WORK_FOLDER.as_ref(),
                Input::None,
            );
            let status =
                guest.wait_for_exit(Instant::now() + NEEDS_DEADLINE, &mut self.transcript.sink());
            if status.map_err(|stop| Trouble::from_stop(stop, what))? != 0 {
                return Err(lacks(&format!("{what} that the scenario needs")));
            }
        }
        Ok(())
    }

    pub fn step(&mut self, step: &Step) -> Result<(), Trouble> {
        self.transcript
            .log(format!("=== {}\n", step.name).as_bytes());
        let deadline = Instant::now() + step.timeout;
        let index = usize::from(step.on == Place::Peer);
        // What the kernel logs of the plugging belongs to the step.
        let log_start = self.guests[index].log_length();
        move_nics(&mut self.guests[index], step, deadline)?;

        let argv = ["bash", "-c", &step.script, &self.scenario.source].map(OsString::from);
        self.guests[index].begin(&step.name, argv.into(), WORK_FOLDER.as_ref(), Input::None);
        if step.expect.reboot {
            let booted = self.guests[index].wait_for_boot(&mut self.transcript.sink());
            booted.map_err(|stop| Trouble::from_stop(stop, "the guest to boot again"))?;
            self.equip(index)?;
        } else {
            let status = self.guests[index].wait_for_exit(deadline, &mut self.transcript.sink());
            let waiting_for = format!(
                "the step, which may take {}",
                humantime::format_duration(step.timeout)
            );
            let status = status.map_err(|stop| Trouble::from_stop(stop, &waiting_for))?;
            if status != step.expect.status {
                return Err(Trouble::Failed(format!(
                    "the step ended with status {status}, not {}",
                    step.expect.status
                )));
            }
        }

        let output = String::from_utf8_lossy(&self.transcript.of_step).into_owned();
        if let Some(why) = output
            .lines()
            .find_map(|line| line.strip_prefix(SKIP_MARKER))
        {
            return Err(Trouble::Skipped(why.to_owned()));
        }
        step.expect
            .output
            .iter()
            .try_fold(output.as_str(), |rest, text| {
                let after = rest.split_once(text).map(|(_, after)| after);
                after.ok_or_else(|| Trouble::Failed(format!("the step did not print {text:?}")))
            })?;
        step.expect
            .kernel_log
            .iter()
            .try_fold(log_start, |from, text| {
                let found = self.guests[index].wait_for_line(
                    from,
                    text,
                    deadline,
                    &mut self.transcript.sink(),
                );
                found.map_err(|stop| {
                    Trouble::from_stop(stop, &format!("the kernel to log {text:?}"))
                })
            })?;
        Ok(())
    }

    pub fn finish(self) -> Vec<Remains> {
        // The peer goes first, since its QEMU depends on the other's device.
        let mut logs: Vec<_> = self.guests.into_iter().rev().map(Guest::finish).collect();
        logs.reverse();
        logs
    }
}

fn move_nics(guest: &mut Guest, step: &Step, deadline: Instant) -> Result<(), Trouble> {
    /// QEMU's `vfio_user_msix_teardown()` uses a region that has been finalized.
    const QEMU_DEFECT: &str =
        "memory_region_del_subregion: Assertion `subregion->container == mr' failed";

    let unplugged = step
        .unplug
        .map_or(Ok(()), |nic| guest.vm.unplug(nic, deadline));
    let moved =
        unplugged.and_then(|()| step.plug.map_or(Ok(()), |nic| guest.vm.plug(nic, deadline)));
    let Err(error) = moved else { return Ok(()) };
    if !error.is::<QemuEnded>() {
        return Err(Trouble::Failed(format!("the hot-plug failed: {error:#}")));
    }
    Err(match guest.explain_exit() {
        Stop::Broken(what) if what.contains(QEMU_DEFECT) => {
            Trouble::Skipped("this QEMU aborts when a vfio-user device is unplugged".into())
        }
        stop => Trouble::from_stop(stop, "the hot-plug"),
    })
}

//! Carrying out a scenario's steps in a guest.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use manasim_qemu::QemuEnded;

use super::transcript::Transcript;
use crate::channel::{Counters, Input, WORK_FOLDER};
use crate::guest::{Deadline, Guest, Remains, Stop};
use crate::output::unix_time;
use crate::results::{Check, Outcome, Problem, Witness};
use crate::scenario::{Place, SKIP_MARKER, Scenario, Step, failed_command};
use crate::verdict::Verdict;

const NEEDS_DEADLINE: Duration = Duration::from_secs(120);
/// How long the kernel may hold on to a step that has been killed.
const KILL_DEADLINE: Duration = Duration::from_secs(60);

enum Trouble {
    /// The step ended, but not as expected.
    Failed(String),
    Died(String),
    TimedOut(String),
    CouldNotTest(String),
    /// The step has said that the scenario does not apply.
    Skipped(String),
}

impl Trouble {
    fn from_stop(stop: Stop, waiting_for: &str) -> Self {
        let text = format!("{stop} while waiting for {waiting_for}");
        match stop {
            Stop::GuestDied => Self::Died(text),
            Stop::JobFailed(_) => Self::Failed(text),
            Stop::TimedOut => Self::TimedOut(text),
            Stop::Broken(what) => Self::CouldNotTest(what),
        }
    }
}

pub struct Stepper<'a> {
    /// The first guest, and then the peer if there is one.
    guests: Vec<Guest>,
    scenario: &'a Scenario,
    transcript: Transcript,
    /// Of the steps so far.
    pub verdict: Verdict,
    /// A step that may fail has failed.
    is_derailed: bool,
}

impl<'a> Stepper<'a> {
    pub fn new(guests: Vec<Guest>, scenario: &'a Scenario, out: &Path) -> Result<Self> {
        let transcript = Transcript::create(&out.join("steps.log"))?;
        Ok(Self {
            guests,
            scenario,
            transcript,
            verdict: Verdict::Passed,
            is_derailed: false,
        })
    }

    /// What the first guest's boot has cost, once all have booted.
    pub fn boot_cpu(&self) -> Option<Duration> {
        self.guests
            .iter()
            .map(Guest::boot_cpu)
            .collect::<Option<Vec<_>>>()?
            .first()
            .copied()
    }

    pub fn boot(&mut self) -> Check {
        let start = unix_time();
        let outcome = self.boot_guests();
        self.conclude("the guest boots", start, outcome, false)
    }

    pub fn step(&mut self, step: &Step) -> Check {
        let start = unix_time();
        if self.verdict != Verdict::Passed || (self.is_derailed && step.may_fail) {
            return Check {
                start,
                ..Check::new(&step.name, Outcome::Skipped("not reached".into()))
            };
        }
        match self.carry_out(step) {
            Err(Trouble::Failed(why)) if step.may_fail => {
                self.is_derailed = true;
                let mut check = self.conclude(&step.name, start, Ok(()), true);
                check.notes.push(format!("{why}, which it may"));
                check
            }
            outcome => self.conclude(&step.name, start, outcome, step.report),
        }
    }

    fn conclude(
        &mut self,
        name: &str,
        start: f64,
        outcome: Result<(), Trouble>,
        shows_output: bool,
    ) -> Check {
        let output = self.transcript.take_tail();
        let (outcome, why, how) = match outcome {
            Ok(()) => (Outcome::Passed, None, None),
            Err(Trouble::Skipped(why)) => (Outcome::Skipped(why), None, None),
            Err(Trouble::CouldNotTest(why)) => {
                (Outcome::Error("could not test".into()), Some(why), None)
            }
            Err(Trouble::TimedOut(why)) => (
                Outcome::TimedOut,
                Some(why),
                Some("the time ran out".to_owned()),
            ),
            Err(Trouble::Died(why)) => (
                Outcome::Failed,
                Some(why),
                Some("the guest died".to_owned()),
            ),
            Err(Trouble::Failed(why)) => {
                let how = failed_command(&output)
                    .map_or_else(|| why.clone(), |command| format!("`{command}` failed"));
                (Outcome::Failed, Some(why), Some(how))
            }
        };
        self.verdict = outcome.verdict();
        let mut check = Check {
            start,
            ..Check::new(name, outcome)
        };
        if shows_output || why.is_some() {
            check.notes = output;
        }
        check.notes.extend(why);
        check.problems.extend(how.map(|how| {
            Problem {
                witness: Witness::Step,
                signature: format!("{}: {name}: {how}", self.scenario.family),
                evidence: [format!("{name}: {how}")]
                    .into_iter()
                    .chain(check.notes.clone())
                    .collect(),
            }
        }));
        check
    }

    fn boot_guests(&mut self) -> Result<(), Trouble> {
        for guest in &mut self.guests {
            let booted = guest.wait_for_boot(&mut self.transcript.sink());
            booted
                .map_err(|stop| Trouble::CouldNotTest(format!("the guest did not boot: {stop}")))?;
        }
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
                guest.wait_for_exit(guest.deadline(NEEDS_DEADLINE), &mut self.transcript.sink());
            if status.map_err(|stop| Trouble::from_stop(stop, what))? != 0 {
                return Err(lacks(&format!("{what} that the scenario needs")));
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, step: &Step) -> Result<(), Trouble> {
        self.transcript
            .log(format!("=== {}\n", step.name).as_bytes());
        let index = usize::from(step.on == Place::Peer);
        let deadline = self.guests[index].deadline(step.timeout);
        // What the kernel logs of the plugging belongs to the step.
        let log_start = self.guests[index].log_length();
        move_nics(&mut self.guests[index], step, deadline.instant())?;

        let argv = ["bash", "-c", &step.script, &self.scenario.source].map(OsString::from);
        self.guests[index].begin(&step.name, argv.into(), WORK_FOLDER.as_ref(), Input::None);
        if step.expect.reboot {
            let booted = self.guests[index].wait_for_boot(&mut self.transcript.sink());
            booted.map_err(|stop| Trouble::from_stop(stop, "the guest to boot again"))?;
            self.equip(index)?;
        } else {
            let status = self.wait_for_step(index, step, deadline)?;
            if status != step.expect.status {
                return Err(Trouble::Failed(format!(
                    "the step ended with status {status}, not {}",
                    step.expect.status
                )));
            }
        }

        let output = self.transcript.of_step().into_owned();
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
                    match Trouble::from_stop(stop, &format!("the kernel to log {text:?}")) {
                        Trouble::TimedOut(why) if step.may_fail => Trouble::Failed(why),
                        trouble => trouble,
                    }
                })
            })?;
        Ok(())
    }

    fn wait_for_step(
        &mut self,
        index: usize,
        step: &Step,
        deadline: Deadline,
    ) -> Result<u8, Trouble> {
        let guest = &mut self.guests[index];
        let status = guest.wait_for_exit(deadline, &mut self.transcript.sink());
        // A program may wait in vain, but the kernel must let it die.
        if step.may_fail && matches!(status, Err(Stop::TimedOut)) {
            guest.kill_job();
            let killed =
                guest.wait_for_exit(guest.deadline(KILL_DEADLINE), &mut self.transcript.sink());
            killed.map_err(|stop| Trouble::from_stop(stop, "the step to be killed"))?;
            return Err(Trouble::Failed("the step ran out of time".into()));
        }
        let limit = Duration::from_millis(guest.scale(step.timeout).as_millis() as u64);
        let waiting_for = format!(
            "the step, which may take {}",
            humantime::format_duration(limit)
        );
        status.map_err(|stop| Trouble::from_stop(stop, &waiting_for))
    }

    /// Has the kernels scan for leaks, and returns their gcov counters if wanted.
    pub fn debrief(&mut self, coverage: bool) -> Result<Vec<Counters>> {
        let mut counters = Vec::new();
        for guest in self
            .guests
            .iter_mut()
            .filter(|guest| guest.boot_cpu().is_some())
        {
            match guest.debrief(coverage, &mut self.transcript.sink()) {
                Ok(more) => counters.extend(more),
                // It has failed already, perhaps by dying.
                Err(_) if self.verdict != Verdict::Passed => {}
                Err(stop) => return Err(stop).context("cannot ask the kernel's checkers"),
            }
        }
        Ok(counters)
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

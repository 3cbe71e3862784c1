//! Carrying out a scenario's steps in its guests, and noting what is seen.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::audit::{self, while_waiting_for};
use super::diagnosis;
use super::interpreter::{Interpreter, KILL_DEADLINE};
use super::transcript::{Expected, Transcript};
use crate::channel::{Counters, Exit, Input, WORK_FOLDER};
use crate::evidence::{Audit, End, Evidence, Failure, Mishap, OperationRun, StepRun};
use crate::guest::{Deadline, Guest, Loading, Stop, Time, Waits};
use crate::scenario::{Place, Scenario, Step, assemble};

/// How far the guests can still be taken, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Course {
    Clear,
    /// A step that may fail has failed, so others of its kind are left out.
    Derailed,
    /// A step has failed, in guests that still work.
    Failed,
    /// Nothing more is asked of the drivers.
    Over,
}

pub struct Stepper<'a> {
    /// The first guest, and then the peer if there is one.
    pub guests: Vec<Guest>,
    /// The one that is being waited for.
    current: usize,
    scenario: &'a Scenario,
    out: &'a Path,
    transcript: Transcript,
    /// Of the running step's shell.
    failures: Vec<Failure>,
    operations: Vec<OperationRun>,
    course: Course,
    /// Some step has not ended as expected, even if it need not.
    has_failed: bool,
    /// The steps have taken the devices away, and no more of them run.
    is_cut_short: bool,
    time: Time,
}

impl<'a> Stepper<'a> {
    pub fn new(guests: Vec<Guest>, scenario: &'a Scenario, out: &'a Path) -> Result<Self> {
        let transcript = Transcript::create(&out.join("steps.log"))?;
        Ok(Self {
            time: guests[0].time.clone(),
            guests,
            current: 0,
            scenario,
            out,
            transcript,
            failures: Vec::new(),
            operations: Vec::new(),
            course: Course::Clear,
            has_failed: false,
            is_cut_short: false,
        })
    }

    /// With `will_reuse`, the first guest may go on to another run. One that has must have been renewed.
    pub fn boot(&mut self, will_reuse: bool) -> StepRun {
        self.observe("the guest boots", false, |this| {
            if this.guests[0].is_used() {
                return Ok(());
            }
            for guest in &mut this.guests {
                let booted = guest.wait_for_boot(&mut this.transcript.sink());
                booted.map_err(|stop| End::Untested(format!("the guest did not boot: {stop}")))?;
            }
            (0..this.guests.len()).try_for_each(|index| {
                this.current = index;
                this.equip()
            })?;
            if will_reuse {
                let noted = this.guests[0].note_state(&mut this.transcript.sink());
                noted.map_err(while_waiting_for("the guest's state"))?;
            }
            Ok(())
        })
    }

    pub fn step(&mut self, step: &Step) -> StepRun {
        if step.afresh && self.course == Course::Derailed {
            self.course = Course::Clear;
        }
        let is_derailed = self.course == Course::Derailed && step.may_fail;
        if self.course > Course::Derailed || is_derailed || self.is_cut_short {
            return StepRun {
                start: self.time.unix(),
                ..StepRun::default()
            };
        }
        self.current = usize::from(step.on == Place::Peer);
        if step.report {
            self.transcript.begin_report();
        }
        self.observe(&step.name, step.may_fail, |this| this.carry_out(step))
    }

    /// Whether no step has failed that must not.
    pub fn can_go_on(&self) -> bool {
        self.course <= Course::Derailed
    }

    /// Leaves the other steps out if the drivers have let go in good order. Returns whether they have.
    pub fn cut_short(&mut self) -> bool {
        self.is_cut_short = self.can_go_on() && self.guests.iter().all(audit::has_let_go);
        self.is_cut_short
    }

    pub fn audit(&mut self) -> Audit {
        let mut audit = Audit::default();
        if self.course < Course::Over && self.scenario.content.no_audit.is_none() {
            audit.run = self.observe("the leak check", false, |this| {
                this.guests
                    .iter_mut()
                    .enumerate()
                    .try_for_each(|(index, guest)| {
                        this.current = index;
                        let sink = &mut this.transcript.sink();
                        if this.is_cut_short {
                            audit::note_requests(guest, &mut audit.requests_before)?;
                        } else {
                            audit::let_go(guest, &mut audit.requests_before, sink)?;
                        }
                        audit::await_cleanup(guest, sink)?;
                        if this.scenario.content.leak_check && guest.is_watched {
                            let checked = guest.check_memory(sink);
                            checked.map_err(while_waiting_for("memory to be freed"))?;
                        }
                        Ok(())
                    })
            });
        }
        audit
    }

    fn waits(&self) -> Waits {
        let mut waits = Waits::default();
        self.guests
            .iter()
            .for_each(|guest| guest.add_waits(&mut waits));
        waits
    }

    fn observe(
        &mut self,
        name: &str,
        may_fail: bool,
        work: impl FnOnce(&mut Self) -> Result<(), End>,
    ) -> StepRun {
        self.transcript.log(format!("=== {name}\n").as_bytes());
        let (start, waits) = (self.time.unix(), self.waits());
        let mut end = work(self).err().unwrap_or(End::AsExpected);
        if end != End::AsExpected
            && let Err(mishap) = self.guests[0].check_health()
            && !matches!(&end, End::Untested(why) if mishap.is_told_by(why))
        {
            end = End::Untested(mishap.text);
        }
        let course = match &end {
            End::AsExpected => Course::Clear,
            end if end.is_mere_failure() && may_fail => Course::Derailed,
            end if end.is_mere_failure() => Course::Failed,
            _ => Course::Over,
        };
        self.course = self.course.max(course);
        self.has_failed |= course != Course::Clear;
        let mut run = StepRun {
            start,
            finish: self.time.unix(),
            end,
            tail: self.transcript.take_tail(),
            failures: std::mem::take(&mut self.failures),
            operations: std::mem::take(&mut self.operations),
            starved: self.waits().longest_since(&waits).as_secs_f64(),
            diagnosis: None,
        };
        if course == Course::Failed || matches!(run.end, End::TimedOut(_)) {
            let guest = &mut self.guests[self.current];
            run.diagnosis = Some(diagnosis::gather(
                guest,
                name,
                &run.operations,
                self.out,
                &mut self.transcript.sink(),
            ));
        }
        run
    }

    /// Gives a guest that has just booted what the scenario needs.
    fn equip(&mut self) -> Result<(), End> {
        let (guest, sink) = (&mut self.guests[self.current], &mut self.transcript.sink());
        let lacks = |what: &str| End::Untested(format!("the guest lacks {what}"));
        let loading = guest.load_drivers(sink);
        match loading.map_err(while_waiting_for("the drivers to load"))? {
            Loading::Done => {}
            Loading::Missing => return Err(lacks("a driver")),
            Loading::Failed { module, why } => return Err(End::NotLoaded { module, why }),
        }
        // Some of the allocators are in modules that have only now come.
        if guest.is_watched && !guest.is_copy {
            (guest.watch_code(sink)).map_err(while_waiting_for("the kernel's symbols"))?;
        }
        let needs = &self.scenario.content.guest;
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
            let argv: Vec<_> = command
                .iter()
                .copied()
                .chain(names.iter().map(String::as_str))
                .collect();
            if !names.is_empty()
                && guest
                    .run("check the needs", &argv, sink)
                    .map_err(while_waiting_for(what))?
                    != 0
            {
                return Err(lacks(&format!("{what} that the scenario needs")));
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, step: &Step) -> Result<(), End> {
        let guest = &mut self.guests[self.current];
        let deadline = guest.deadline(step.timeout);
        // What the kernel logs of the plugging belongs to the step.
        let mut log_line = guest.log_length();
        move_nics(guest, step, deadline)?;

        self.transcript.expected = Expected::new(&step.expect.output);
        let missing = if step.run.is_absent() {
            self.interpret(step, deadline)?
        } else {
            self.run_script(step, deadline)?
        };
        if step.expect.panic && !self.guests[self.current].has_panicked(log_line) {
            return Err(End::NoPanic);
        }
        missing.map_or(Ok(()), |text| Err(End::NotPrinted(text)))?;

        let (guest, sink) = (&mut self.guests[self.current], &mut self.transcript.sink());
        for text in &step.expect.kernel_log {
            log_line = guest
                .wait_for_line(log_line, text, deadline, sink)
                .map_err(|stop| match stop {
                    Stop::TimedOut if step.may_fail => End::NotLogged(text.clone()),
                    stop => while_waiting_for(&format!("the kernel to log {text:?}"))(stop),
                })?;
        }
        if step.expect.rest {
            let rested = guest.wait_for_rest(deadline, sink);
            rested.map_err(while_waiting_for("the driver to end its service work"))?;
        }
        Ok(())
    }

    /// Returns the first text that the step was to print and did not, as does the next.
    fn interpret(&mut self, step: &Step, deadline: Deadline) -> Result<Option<String>, End> {
        let guest = &mut self.guests[self.current];
        let (what, mut sink) = (describe(guest, step), self.transcript.sink());
        let mut interpreter = Interpreter::new(guest, &mut sink, self.scenario, step);
        let end = interpreter.run(deadline, &what);
        (self.operations, self.failures) = (interpreter.runs, interpreter.failures);
        drop(sink);
        end.map(|()| self.transcript.expected.first_missing().cloned())
    }

    fn run_script(&mut self, step: &Step, deadline: Deadline) -> Result<Option<String>, End> {
        let guest = &mut self.guests[self.current];
        let script = assemble(&self.scenario.content, step);
        let argv = ["bash", "-c", &script, &self.scenario.source].map(OsString::from);
        guest.begin(&step.name, argv.into(), WORK_FOLDER.as_ref(), Input::Step);
        let exit = if step.expect.boots_again() {
            let early = guest.wait_for_boot(&mut self.transcript.sink());
            early.map_err(while_waiting_for("the guest to boot again"))?
        } else {
            Some(self.wait_for_step(step, deadline)?)
        };
        let missing = self.transcript.expected.first_missing().cloned();
        match exit {
            Some(exit) => self.check_exit(step, exit)?,
            None => self.equip()?,
        }
        Ok(missing)
    }

    fn check_exit(&mut self, step: &Step, Exit { status, shell, .. }: Exit) -> Result<(), End> {
        let wanted = step.expect.status;
        self.failures = shell.failures;
        match shell.skipped {
            Some(why) if status == 0 || status == wanted => Err(End::Skipped(why)),
            _ if step.expect.boots_again() => Err(End::NoReboot(status)),
            _ if status != wanted => Err(End::Status {
                got: status,
                wanted,
            }),
            _ => Ok(()),
        }
    }

    fn wait_for_step(&mut self, step: &Step, deadline: Deadline) -> Result<Exit, End> {
        let (guest, sink) = (&mut self.guests[self.current], &mut self.transcript.sink());
        let exit = guest.wait_for_exit(deadline, sink);
        // A program may wait in vain, but the kernel must let it die.
        if step.may_fail && matches!(exit, Err(Stop::TimedOut)) {
            guest.kill_job();
            let killed = guest.wait_for_exit(guest.deadline(KILL_DEADLINE), sink);
            killed.map_err(while_waiting_for("the step to be killed"))?;
            return Err(End::Killed);
        }
        exit.map_err(while_waiting_for(&describe(guest, step)))
    }

    /// Has the kernels scan for leaks, ends the guests, and adds what they leave to `evidence`.
    /// Returns their gcov counters if wanted, and the guest if it is to be reused and still works, or can be rewound.
    pub fn finish(
        mut self,
        evidence: &mut Evidence,
        coverage: bool,
    ) -> (Vec<Counters>, Option<Guest>) {
        let mut counters = Vec::new();
        for guest in self.guests.iter_mut().filter(|guest| guest.has_booted()) {
            match guest.debrief(coverage, &mut self.transcript.sink()) {
                Ok(more) => counters.extend(more),
                Err(stop) if self.course < Course::Over && guest.check_health().is_ok() => {
                    let text = format!("cannot ask the kernel's checkers: {stop}");
                    evidence.mishaps.push(Mishap {
                        time: self.time.unix(),
                        text,
                    });
                }
                // It has died or hung already, or the mishap is told below.
                Err(_) => {}
            }
        }
        // Ending one guest can upset the other, so both are looked at first.
        let mishaps = self
            .guests
            .iter()
            .filter_map(|guest| guest.check_health().err());
        evidence.mishaps.extend(mishaps);
        let guests = self.guests.iter();
        (evidence.mishaps).extend(guests.flat_map(|guest| guest.watcher.take_mishaps()));
        evidence.mishaps.dedup();
        let has_failed = self.has_failed;
        for guest in &mut self.guests {
            let has_user_builds = !guest.machine.kernel.user_builds.is_empty();
            if has_failed || has_user_builds || guest.has_splat() || guest.has_leaks() {
                guest.note_driver_functions();
            }
        }
        let is_sound = self.can_go_on() && !self.guests[0].may_be_blind();
        if let [guest] = &mut self.guests[..]
            && guest.is_used()
            && (is_sound || guest.can_rewind())
        {
            if !is_sound {
                guest.spoil();
            }
            evidence.guests = vec![guest.take_evidence()];
            return (counters, self.guests.pop());
        }
        // The peer goes first, since its QEMU depends on the other's device.
        evidence.guests = self.guests.into_iter().rev().map(Guest::finish).collect();
        evidence.guests.reverse();
        (counters, None)
    }
}

/// As what is waited for.
fn describe(guest: &Guest, step: &Step) -> String {
    let limit = Duration::from_millis(guest.scale(step.timeout).as_millis() as u64);
    let limit = humantime::format_duration(limit);
    format!("the step, which may take {limit}")
}

fn move_nics(guest: &mut Guest, step: &Step, deadline: Deadline) -> Result<(), End> {
    let ended = |stop| match stop {
        Stop::TimedOut => End::NotUnplugged,
        stop => while_waiting_for("the hot-plug")(stop),
    };
    if let Some(nic) = step.unplug {
        let unplugged = guest.command(|vm| vm.unplug(nic, deadline.instant()));
        // QEMU's `vfio_user_msix_teardown()` uses a region that has been finalized.
        if unplugged.is_err() && guest.forgive_abort() {
            return Err(End::Skipped(
                "this QEMU aborts when a vfio-user device is unplugged".into(),
            ));
        }
        unplugged.map_err(ended)?;
    }
    let plug = |nic| guest.command(|vm| vm.plug(nic, deadline.instant()));
    step.plug.map_or(Ok(()), plug).map_err(ended)
}

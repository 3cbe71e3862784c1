//! One scenario, from its boot to its verdict.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use manasim_qemu::{Host, ScratchFolder};

use super::judge::{Judge, Remarks};
use super::peer;
use super::steps::{Stepper, Trouble};
use crate::guest::{Guest, Plan, Remains};
use crate::ktap::{Ktap, Outcome};
use crate::options::GuestOptions;
use crate::output::{create_folder, say};
use crate::scenario::Scenario;
use crate::verdict::{KnownDefects, Verdict};

// The checks that come before and after a scenario's own steps.
const BOOT_CHECK: &str = "the guest boots";
const LOG_CHECK: &str = "the kernel reports no trouble";
const LEDGER_CHECK: &str = "the device finds no mistake of the driver";
const FAULT_CHECK: &str = "every fault fired";
const CHECKS: usize = 4;

pub struct Runner<'a> {
    host: &'a Host,
    options: &'a GuestOptions,
    known: KnownDefects,
    strict: bool,
}

pub struct Report {
    pub verdict: Verdict,
    /// What went wrong has the symptom of the scenario's bug.
    pub shows_bug: bool,
}

/// A scenario's results so far.
struct Results {
    ktap: Ktap,
    verdict: Verdict,
    /// All that has failed it.
    evidence: Vec<String>,
}

impl<'a> Runner<'a> {
    pub fn new(host: &'a Host, options: &'a GuestOptions, strict: bool) -> Result<Self> {
        let known = KnownDefects::built_in()?;
        Ok(Self {
            host,
            options,
            known,
            strict,
        })
    }

    /// Reports it as the next test of `parent`.
    pub fn run(&self, scenario: &Scenario, out: &Path, parent: &mut Ktap) -> Report {
        let report = self.try_run(scenario, out, parent).unwrap_or_else(|error| {
            say(&format!("{error:#}"));
            parent.note(&format!("{error:#}"));
            Report {
                verdict: Verdict::CouldNotTest,
                shows_bug: false,
            }
        });
        let outcome = match report.verdict {
            Verdict::Skipped => Outcome::Skipped("it does not apply to this guest"),
            Verdict::Passed => Outcome::Passed,
            Verdict::Failed => Outcome::Failed,
            Verdict::CouldNotTest => Outcome::Error("could not test"),
        };
        parent.result(&scenario.name, outcome);
        report
    }

    fn start_guests(&self, scenario: &Scenario, out: &Path, cable: &Path) -> Result<Vec<Guest>> {
        let mut plan = Plan {
            files: scenario.files.clone(),
            // After an oops, nothing that the guest does proves anything.
            panic_on_oops: true,
            may_reboot: scenario.steps.iter().any(|step| step.expect.reboot),
            unplugged: scenario.unplugged_at_boot(),
            ..self.options.plan(&scenario.needs, &scenario.device)
        };
        let peers_plan = scenario
            .peer
            .as_ref()
            .map(|peer| peer::cable(&mut plan, peer, cable));
        let mut guests = vec![Guest::start(self.host, &plan, out)?];
        if let Some(plan) = peers_plan {
            let out = out.join("peer");
            create_folder(&out)?;
            guests.push(Guest::start(self.host, &plan, &out)?);
        }
        Ok(guests)
    }

    fn try_run(&self, scenario: &Scenario, out: &Path, parent: &Ktap) -> Result<Report> {
        create_folder(out)?;
        fs::write(out.join("scenario.toml"), &scenario.text)?;
        let scratch = ScratchFolder::new()?;
        let guests = self.start_guests(scenario, out, &scratch.path().join("cable"))?;
        let mut results = Results {
            ktap: parent.subtests(&scenario.name, scenario.steps.len() + CHECKS),
            verdict: Verdict::Passed,
            evidence: Vec::new(),
        };
        let is_open = scenario.bug.as_ref().is_some_and(|bug| bug.fixed.is_none());
        results.ktap.expects_failure = is_open && !self.strict;
        let machine = &guests[0].machine;
        results.ktap.note(&format!(
            "Linux {} under {}",
            machine.kernel.release, machine.accel
        ));

        let start = Instant::now();
        let mut stepper = Stepper::new(guests, scenario, out)?;
        let booted = stepper.boot();
        results.add_step(BOOT_CHECK, booted, &stepper.transcript.take_tail(), false);
        for step in &scenario.steps {
            if results.verdict == Verdict::Passed {
                let outcome = stepper.step(step);
                results.add_step(
                    &step.name,
                    outcome,
                    &stepper.transcript.take_tail(),
                    step.report,
                );
            } else {
                results
                    .ktap
                    .result(&step.name, Outcome::Skipped("not reached"));
            }
        }
        let has_booted = stepper.has_booted;
        self.judge(scenario, &stepper.finish(), &mut results);

        let Results {
            ktap,
            mut verdict,
            evidence,
        } = results;
        // A kernel that cannot boot says nothing about the driver.
        if !has_booted {
            verdict = Verdict::CouldNotTest;
        }
        let shows_bug = verdict == Verdict::Failed
            && scenario
                .bug
                .as_ref()
                .is_some_and(|bug| bug.shows_in(&evidence));
        if shows_bug && is_open {
            ktap.note(&format!(
                "known defect {}: {}",
                scenario.name, scenario.summary
            ));
            verdict = if self.strict {
                verdict
            } else {
                Verdict::Passed
            };
        } else if shows_bug {
            ktap.note("this is the bug's symptom");
        }
        ktap.note(&format!(
            "took {:.0} s; the logs are in {}",
            start.elapsed().as_secs_f64(),
            out.display()
        ));
        Ok(Report { verdict, shows_bug })
    }

    fn judge(&self, scenario: &Scenario, guests: &[Remains], results: &mut Results) {
        let judge = Judge {
            known: &self.known,
            strict: self.strict,
            tolerated: &scenario.tolerate,
        };
        let [mut log, mut ledgers, mut faults] = <[Remarks; 3]>::default();
        for (guest, whose) in guests.iter().zip(["", "in the peer: "]) {
            judge.kernel_log(guest, whose, &mut log);
            judge.ledgers(guest, whose, &mut ledgers);
            Judge::faults(guest, whose, &mut faults);
        }
        let ran_to_end = results.verdict == Verdict::Passed;
        results.add_check(LOG_CHECK, log, Verdict::Failed);
        results.add_check(LEDGER_CHECK, ledgers, Verdict::Failed);
        match ran_to_end {
            true => results.add_check(FAULT_CHECK, faults, Verdict::CouldNotTest),
            false => {
                faults.notes.iter().for_each(|note| results.ktap.note(note));
                results
                    .ktap
                    .result(FAULT_CHECK, Outcome::Skipped("not reached"));
            }
        }
    }
}

impl Results {
    fn add_step(
        &mut self,
        name: &str,
        outcome: Result<(), Trouble>,
        output: &str,
        shows_output: bool,
    ) {
        let (why, outcome, verdict) = match &outcome {
            Ok(()) => {
                self.ktap.note(if shows_output { output } else { "" });
                return self.ktap.result(name, Outcome::Passed);
            }
            Err(Trouble::Skipped(why)) => {
                self.verdict = Verdict::Skipped;
                return self.ktap.result(name, Outcome::Skipped(why));
            }
            Err(Trouble::Failed(why)) => (why, Outcome::Failed, Verdict::Failed),
            Err(Trouble::TimedOut(why)) => (why, Outcome::TimedOut, Verdict::Failed),
            Err(Trouble::CouldNotTest(why)) => {
                (why, Outcome::Error("could not test"), Verdict::CouldNotTest)
            }
        };
        self.ktap.note(output);
        self.ktap.note(why);
        self.ktap.result(name, outcome);
        self.evidence.extend([name, output, why].map(str::to_owned));
        self.verdict = verdict;
    }

    fn add_check(&mut self, name: &str, remarks: Remarks, if_not: Verdict) {
        remarks.notes.iter().for_each(|note| self.ktap.note(note));
        if remarks.evidence.is_empty() {
            return self.ktap.result(name, Outcome::Passed);
        }
        let outcome = if if_not == Verdict::Failed {
            Outcome::Failed
        } else {
            Outcome::Error("could not test")
        };
        self.ktap.result(name, outcome);
        self.evidence.extend(remarks.evidence);
        self.verdict = self.verdict.max(if_not);
    }
}

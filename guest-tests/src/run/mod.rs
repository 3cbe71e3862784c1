//! `manatest run`: scenarios in guests, and their verdicts.

mod peer;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use manasim_qemu::{Host, ScratchFolder};

use self::steps::{Stepper, Trouble};
use crate::cli::{COULD_NOT_TEST, FAILED};
use crate::guest::{Guest, KernelLog, Plan};
use crate::ktap::{Ktap, Outcome};
use crate::options::GuestOptions;
use crate::output::{create_folder, log_folder, say};
use crate::scenario::Scenario;
use crate::verdict::{KnownDefects, Verdict, find_splats};

// The checks that come before and after a scenario's own steps.
const BOOT_CHECK: &str = "the guest boots";
const LOG_CHECK: &str = "the kernel reports no trouble";
const SHOWN_FRAMES: usize = 8;

struct Runner<'a> {
    host: &'a Host,
    options: &'a GuestOptions,
    known: KnownDefects,
    strict: bool,
}

pub fn run(
    host: &Host,
    options: &GuestOptions,
    out: Option<PathBuf>,
    strict: bool,
    scenarios: &[Scenario],
) -> Result<u8> {
    let out = log_folder(host, out)?;
    let known = KnownDefects::built_in()?;
    let runner = Runner {
        host,
        options,
        known,
        strict,
    };
    let mut ktap = Ktap::begin(scenarios.len());
    let mut folders = BTreeSet::new();
    let mut verdicts = Vec::new();
    for scenario in scenarios {
        let folder = unique_folder(&mut folders, &out, &scenario.name);
        let verdict = runner
            .run(scenario, &folder, &ktap)
            .unwrap_or_else(|error| {
                say(&format!("{error:#}"));
                ktap.note(&format!("{error:#}"));
                Verdict::CouldNotTest
            });
        let outcome = match verdict {
            Verdict::Skipped => Outcome::Skipped("it does not apply to this guest"),
            Verdict::Passed => Outcome::Passed,
            Verdict::Failed => Outcome::Failed,
            Verdict::CouldNotTest => Outcome::Error("could not test"),
        };
        ktap.result(&scenario.name, outcome);
        verdicts.push(verdict);
    }

    let count = |wanted| {
        verdicts
            .iter()
            .filter(|&&verdict| verdict == wanted)
            .count()
    };
    let [passed, failed, skipped, untested] = [
        Verdict::Passed,
        Verdict::Failed,
        Verdict::Skipped,
        Verdict::CouldNotTest,
    ]
    .map(count);
    say(&format!(
        "{passed} passed, {failed} failed, {skipped} skipped, {untested} not tested; the logs are in {}",
        out.display()
    ));
    Ok(match verdicts.into_iter().max() {
        Some(Verdict::Failed) => FAILED,
        // With all of them skipped, nothing was tested.
        Some(Verdict::CouldNotTest | Verdict::Skipped) => COULD_NOT_TEST,
        Some(Verdict::Passed) | None => 0,
    })
}

/// Two files can have the same name, and a scenario can be named twice.
fn unique_folder(taken: &mut BTreeSet<String>, out: &Path, name: &str) -> PathBuf {
    let name = name.trim_start_matches('.');
    let numbered = (2..).map(|number| format!("{name}.{number}"));
    let mut candidates = std::iter::once(name.to_owned()).chain(numbered);
    out.join(
        candidates
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default(),
    )
}

impl Runner<'_> {
    fn run(&self, scenario: &Scenario, out: &Path, parent: &Ktap) -> Result<Verdict> {
        create_folder(out)?;
        fs::write(out.join("scenario.toml"), &scenario.text)?;
        let mut plan = Plan {
            files: scenario.files.clone(),
            // After an oops, nothing that the guest does proves anything.
            panic_on_oops: true,
            may_reboot: scenario.steps.iter().any(|step| step.expect.reboot),
            unplugged: scenario.unplugged_at_boot(),
            ..self.options.plan(&scenario.needs, &scenario.device)
        };
        let cable = ScratchFolder::new()?;
        let peers_plan = scenario
            .peer
            .as_ref()
            .map(|peer| peer::cable(&mut plan, peer, &cable.path().join("cable")));
        let mut guests = vec![Guest::start(self.host, &plan, out)?];
        if let Some(plan) = peers_plan {
            let out = out.join("peer");
            create_folder(&out)?;
            guests.push(Guest::start(self.host, &plan, &out)?);
        }
        let machine = &guests[0].machine;
        let mut ktap = parent.subtests(&scenario.name, scenario.steps.len() + 2);
        ktap.note(&format!(
            "Linux {} under {}",
            machine.kernel.release, machine.accel
        ));

        let start = Instant::now();
        let mut stepper = Stepper::new(guests, scenario, out)?;
        let booted = stepper.boot();
        let mut verdict = report(&mut ktap, BOOT_CHECK, booted, &mut stepper);
        for step in &scenario.steps {
            if verdict == Verdict::Passed {
                let outcome = stepper.step(step);
                verdict = report(&mut ktap, &step.name, outcome, &mut stepper);
            } else {
                ktap.result(&step.name, Outcome::Skipped("not reached"));
            }
        }

        let has_booted = stepper.has_booted;
        let mut is_clean = true;
        for (log, whose) in stepper.finish().iter().zip(["", "in the peer: "]) {
            is_clean &= self.judge_log(log, whose, &ktap);
        }
        ktap.result(
            LOG_CHECK,
            if is_clean {
                Outcome::Passed
            } else {
                Outcome::Failed
            },
        );
        ktap.note(&format!(
            "took {:.0} s; the logs are in {}",
            start.elapsed().as_secs_f64(),
            out.display()
        ));
        // A kernel that cannot boot says nothing about the driver.
        Ok(if has_booted && !is_clean {
            Verdict::Failed
        } else {
            verdict
        })
    }

    /// Notes each report in the log, and returns whether the log may pass.
    fn judge_log(&self, log: &KernelLog, whose: &str, ktap: &Ktap) -> bool {
        let mut is_clean = !log.overflowed;
        if log.overflowed {
            ktap.note("the console was flooded, so the rest of the kernel log is lost");
        }
        let mut seen = BTreeMap::new();
        for splat in find_splats(&log.lines) {
            if let Some(defect) = self.known.explain(&splat) {
                seen.entry(&defect.id).or_insert((defect, 0)).1 += 1;
                continue;
            }
            is_clean = false;
            ktap.note(&format!("{whose}{}", splat.title));
            for frame in splat.stack.iter().take(SHOWN_FRAMES) {
                ktap.note(&format!("    {frame}"));
            }
        }
        for (id, (defect, count)) in &seen {
            ktap.note(&format!("{whose}known defect {id}, in {count} warnings:"));
            defect
                .explanation
                .lines()
                .for_each(|line| ktap.note(&format!("    {line}")));
        }
        is_clean && (seen.is_empty() || !self.strict)
    }
}

fn report(
    ktap: &mut Ktap,
    name: &str,
    outcome: Result<(), Trouble>,
    stepper: &mut Stepper,
) -> Verdict {
    let output = stepper.transcript.take_tail();
    let Err(trouble) = outcome else {
        ktap.result(name, Outcome::Passed);
        return Verdict::Passed;
    };
    let (why, outcome, verdict) = match &trouble {
        Trouble::Skipped(why) => {
            ktap.result(name, Outcome::Skipped(why));
            return Verdict::Skipped;
        }
        Trouble::Failed(why) => (why, Outcome::Failed, Verdict::Failed),
        Trouble::TimedOut(why) => (why, Outcome::TimedOut, Verdict::Failed),
        Trouble::CouldNotTest(why) => {
            (why, Outcome::Error("could not test"), Verdict::CouldNotTest)
        }
    };
    ktap.note(&output);
    ktap.note(why);
    ktap.result(name, outcome);
    verdict
}

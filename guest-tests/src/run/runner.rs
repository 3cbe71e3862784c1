//! One scenario, from its boot to its verdict.

use std::fs;
use std::path::Path;
use std::sync::{Arc, RwLock};

use anyhow::{Result, ensure};
use manasim_qemu::{Accel, Host, KernelChoice, ScratchFolder, Version, shell_words};

use super::steps::Stepper;
use super::{judge, peer};
use crate::coverage::{self, Coverage};
use crate::guest::{Guest, Plan, Remains, Snapshot};
use crate::options::GuestOptions;
use crate::output::{create_folder, unix_time, write_file};
use crate::pool::Activity;
use crate::results::{Check, Outcome, Record};
use crate::scenario::Scenario;
use crate::timeline::Timeline;
use crate::verdict::{Baseline, KnownDefects, Verdict};

/// The host's cores, which most scenarios share.
static CORES: RwLock<()> = RwLock::new(());

pub struct Runner<'a> {
    pub host: &'a Host,
    pub options: &'a GuestOptions,
    known: KnownDefects,
    pub baseline: Baseline,
    /// Known defects fail too.
    pub strict: bool,
    pub coverage: bool,
    /// For scenarios with the same guest as the one that it was taken for.
    pub snapshot: Option<Arc<Snapshot>>,
}

impl<'a> Runner<'a> {
    pub fn new(host: &'a Host, options: &'a GuestOptions) -> Result<Self> {
        Ok(Self {
            host,
            options,
            known: KnownDefects::built_in()?,
            baseline: Baseline::default(),
            strict: false,
            coverage: false,
            snapshot: None,
        })
    }

    pub fn run(&self, scenario: &Scenario, out: &Path, activity: Activity) -> Record {
        activity(&format!("{}: it waits for its turn", scenario.name));
        let _turn = match scenario.alone {
            true => (Some(CORES.write()), None),
            false => (None, Some(CORES.read())),
        };
        let start = unix_time();
        let mut record = Record {
            name: scenario.name.clone(),
            summary: scenario.summary.clone(),
            folder: out.to_owned(),
            again: self.command(scenario, None),
            ..Record::default()
        };
        activity(&format!("{}: the guest boots", scenario.name));
        if let Err(error) = self.fill_in(&mut record, scenario, activity) {
            record.notes.push(format!("{error:#}"));
            record.verdict = record.verdict.max(Verdict::CouldNotTest);
        }
        record.seconds = unix_time() - start;
        record
    }

    pub fn take_snapshot(&self, scenario: &Scenario, out: &Path) -> Result<Snapshot> {
        ensure!(scenario.peer.is_none(), "the scenario has a peer");
        let plan = &self.plans(scenario, out)[0];
        ensure!(!plan.gdb, "gdb is wanted");
        create_folder(out)?;
        Snapshot::take(self.host, plan, out)
    }

    /// Prints the commands that would start the guests.
    pub fn dry_run(&self, scenario: &Scenario, out: &Path) -> Result<()> {
        let scratch = ScratchFolder::new()?;
        let plans = self.plans(scenario, &scratch.path().join("cable"));
        plans
            .iter()
            .try_for_each(|plan| Guest::dry_run(self.host, plan, out))
    }

    fn command(&self, scenario: &Scenario, exact: Option<Version>) -> String {
        let mut options = self.options.clone();
        options.kernel = exact.map(KernelChoice::Debian).or(options.kernel);
        let mut words = vec!["manatest".to_owned(), "run".to_owned()];
        words.extend(options.words());
        words.extend(self.strict.then(|| "--strict".to_owned()));
        words.push(scenario.argument.clone());
        shell_words(words)
    }

    fn plans(&self, scenario: &Scenario, cable: &Path) -> Vec<Plan> {
        let mut plan = Plan {
            files: scenario.files.clone(),
            // After an oops, nothing that the guest does proves anything.
            panic_on_oops: true,
            may_reboot: scenario.steps.iter().any(|step| step.expect.reboot),
            unplugged: scenario.unplugged_at_boot(),
            snapshot: self.snapshot.clone(),
            ..self.options.plan(&scenario.needs, &scenario.device)
        };
        let peers_plan = scenario
            .peer
            .as_ref()
            .map(|peer| peer::cable(&mut plan, peer, cable));
        [plan].into_iter().chain(peers_plan).collect()
    }

    fn start_guests(&self, scenario: &Scenario, out: &Path, cable: &Path) -> Result<Vec<Guest>> {
        let plans = self.plans(scenario, cable);
        if self.coverage {
            coverage::check_kernel(&self.host.kernel(&plans[0].kernel)?)?;
        }
        let start = |(plan, out): (&Plan, std::path::PathBuf)| {
            create_folder(&out)?;
            Guest::start(self.host, plan, &out)
        };
        plans
            .iter()
            .zip([out.to_owned(), out.join("peer")])
            .map(start)
            .collect()
    }

    fn fill_in(&self, record: &mut Record, scenario: &Scenario, activity: Activity) -> Result<()> {
        let out = record.folder.clone();
        create_folder(&out)?;
        let _ = fs::remove_file(out.join(coverage::FILE));
        write_file(&out.join("scenario.toml"), &scenario.text)?;
        let scratch = ScratchFolder::new()?;
        let guests = self.start_guests(scenario, &out, &scratch.path().join("cable"))?;
        let machine = guests[0].machine.clone();
        record.guest = format!("Linux {} under {}", machine.kernel.release, machine.accel);
        record.again = self.command(
            scenario,
            machine
                .kernel
                .debian_version(&self.options.kernel.clone().unwrap_or_default()),
        );

        let start = unix_time();
        let mut stepper = Stepper::new(guests, scenario, &out)?;
        record.checks.push(stepper.boot());
        for step in &scenario.steps {
            activity(&format!("{}: {}", scenario.name, step.name));
            record.checks.push(stepper.step(step));
        }
        let (has_booted, steps_verdict) = (stepper.boot_cpu().is_some(), stepper.verdict);
        record.boot_cpu_seconds = stepper.boot_cpu().unwrap_or_default().as_secs_f64();
        let debriefed = stepper.debrief(self.coverage);
        let mut guests = stepper.finish();
        self.judge(record, scenario, &mut guests, steps_verdict);
        record.timeline = Timeline::new(&guests, start);
        let cpu_has_erred =
            machine.accel == Accel::Tcg && judge::cpu_has_erred(&guests, &self.known);
        if cpu_has_erred {
            let cause = "QEMU's fault: its CPU ran an int3 that the kernel had patched away";
            record.notes.push(cause.into());
        }
        // Neither says anything about the driver.
        if !has_booted || cpu_has_erred {
            record.verdict = Verdict::CouldNotTest;
        }
        let counters = debriefed?;
        if !counters.is_empty() {
            Coverage::from_counters(&machine.kernel, &counters)?.save(&out)?;
        }
        Ok(())
    }

    fn judge(
        &self,
        record: &mut Record,
        scenario: &Scenario,
        guests: &mut [Remains],
        steps: Verdict,
    ) {
        let (log, defects) = judge::kernel_logs(guests, &self.known, self.strict);
        let mut faults = judge::faults(guests);
        if steps != Verdict::Passed {
            faults.outcome = Outcome::Skipped("not reached".into());
        }
        record
            .checks
            .extend([log, judge::ledgers(guests, &scenario.tolerate), faults]);
        record.defects = defects;

        record.shows_bug = scenario
            .bug
            .as_ref()
            .is_some_and(|bug| bug.shows_in(record.problems()));
        let is_open =
            record.shows_bug && scenario.bug.as_ref().is_some_and(|bug| bug.fixed.is_none());
        if is_open {
            record.notes.push(format!(
                "known defect {}: {}",
                scenario.name, scenario.summary
            ));
            record.defects.push(scenario.name.clone());
        } else if record.shows_bug {
            record.notes.push("this is the bug's symptom".into());
        }
        for check in &mut record.checks {
            self.excuse(check, is_open && !self.strict);
        }
        let worst = record
            .checks
            .iter()
            .map(|check| check.outcome.verdict())
            .max();
        record.verdict = match worst {
            Some(Verdict::Passed) if steps == Verdict::Skipped => steps,
            worst => worst.unwrap_or(steps),
        };
    }

    fn excuse(&self, check: &mut Check, is_open_defect: bool) {
        let (known, new): (Vec<_>, Vec<_>) = check
            .problems
            .iter()
            .partition(|problem| self.baseline.has(problem));
        check.notes.extend(
            known
                .iter()
                .map(|problem| format!("in the baseline: {}", problem.signature)),
        );
        if check.outcome.verdict() == Verdict::Failed && (new.is_empty() || is_open_defect) {
            check.outcome = Outcome::Expected;
        }
    }
}

//! One scenario, from its boot to its record.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::RwLock;

use anyhow::Result;
use manasim_qemu::{Accel, Host, shell_words};
use manasim_subject::{Checkers, Kernel, KernelChoice, ScratchFolder, Version};

use super::observation::{Observation, SCENARIO_FILE, Shortcut, Stretch, blocks_in};
use super::steps::Stepper;
use super::{capacity, diagnosis, peer};
use crate::coverage::{self, Coverage, Method};
use crate::evidence::{self, Evidence, GuestEvidence};
use crate::guest::{self, Guest, Plan};
use crate::judge::{Policy, judge};
use crate::made;
use crate::options::GuestOptions;
use crate::output::{create_folder, unix_time, write_file};
use crate::pool::Activity;
use crate::results::Record;
use crate::scenario::Architecture;
use crate::scenario::{Scenario, Step, TimeChoice, find_mistakes};
use crate::verdict::WrongUsage;

/// What QEMU, with its translated code, and the other processes need for a guest.
const MIB_BESIDE_RAM: u64 = 512;

/// The host's cores, which most scenarios share.
static CORES: RwLock<()> = RwLock::new(());

/// For a run that shares its guest with others, which all ask the same of guest and device.
pub struct Warm<'a> {
    /// The run takes the guest that is here, and leaves its own if that still works.
    pub guest: &'a mut Option<Guest>,
    pub shortcut: Shortcut<'a>,
}

pub struct Runner<'a> {
    pub host: &'a Host,
    pub options: &'a GuestOptions,
    pub policy: Policy,
    pub coverage: Option<Method>,
    /// The plugin counts the guests' instructions.
    pub counts_work: bool,
}

impl<'a> Runner<'a> {
    pub fn new(host: &'a Host, options: &'a GuestOptions) -> Result<Self> {
        Ok(Self {
            host,
            options,
            policy: Policy::new()?,
            coverage: None,
            counts_work: false,
        })
    }

    /// Fails if the scenario cannot be carried out with these options.
    pub fn vet(&self, scenario: &Scenario) -> Result<(), WrongUsage> {
        let device = self.options.device(&scenario.content.device);
        device.map_err(|error| WrongUsage(error.context(scenario.source.clone())))?;
        let plan = &self.plans(scenario, Path::new(""))[0];
        find_mistakes(scenario, plan.nics, plan.device.ports).map_err(WrongUsage)?;
        plan.check_wires()
            .map_err(|error| WrongUsage(error.context(scenario.source.clone())))
    }

    /// Builds the drivers for these, so that a patch's trouble is told once.
    pub fn prepare(&mut self, scenarios: &[Scenario], with_coverage: bool) -> Result<()> {
        let drivers = &self.options.drivers;
        let builds_kernel = drivers.rebuild_kernel
            || drivers.checkers() > Checkers::Off
            || matches!(self.options.kernel, Some(KernelChoice::Checkout(_)));
        if with_coverage
            || builds_kernel
            || drivers.rebuild
            || drivers.builds_user_space()
            || drivers.patch.len() + drivers.module.len() > 0
        {
            for scenario in scenarios {
                let kernel = self.kernel_of(scenario)?;
                let method = with_coverage.then(|| Method::choose(self.host, &kernel));
                self.coverage = method.transpose()?;
            }
        }
        Ok(())
    }

    pub fn kernel_of(&self, scenario: &Scenario) -> Result<Kernel> {
        self.plans(scenario, Path::new(""))[0].find_kernel(self.host)
    }

    /// Fails if `kernel` lacks something that the scenario needs.
    pub fn check_fit(&self, scenario: &Scenario, kernel: &Kernel) -> Result<()> {
        guest::check_fit(kernel, &self.plans(scenario, Path::new(""))[0])
    }

    /// As many of these at once as the host has room for, and at most `per_core` for each core.
    pub fn jobs_for(&self, scenarios: &[Scenario], per_core: usize) -> NonZeroUsize {
        if self.options.are_exclusive() {
            return NonZeroUsize::MIN;
        }
        let mib = |scenario| {
            let plans = self.plans(scenario, Path::new(""));
            let sizes = plans
                .into_iter()
                .map(|plan| plan.memory.unwrap_or_default());
            sizes.map(|size| size.mib() + MIB_BESIDE_RAM).sum()
        };
        capacity::jobs(per_core, &Vec::from_iter(scenarios.iter().map(mib)))
    }

    /// If so, its guest's clock waits for it when it gets no core.
    pub fn skips_time(&self, scenario: &Scenario) -> bool {
        !self.host.must_use_kvm() && self.plans(scenario, Path::new(""))[0].time != TimeChoice::Real
    }

    /// Whether a guest can be brought back to where this scenario begins.
    pub fn can_reuse_guest(&self, scenario: &Scenario) -> bool {
        let (content, plan) = (&scenario.content, &self.plans(scenario, Path::new(""))[0]);
        let moves_nics = |step: &Step| step.plug.or(step.unplug).is_some();
        // gcov's counters and captures would add up.
        let gathers = self.coverage == Some(Method::Gcov) || plan.pcap;
        let is_plain =
            plan.modprobe && !(plan.may_reboot || plan.sleeps || plan.cold || plan.dumps);
        is_plain
            && !gathers
            && !self.options.are_exclusive()
            && content.peer.is_none()
            && !content.steps.iter().any(moves_nics)
    }

    /// In a guest of its own, with all its files in `out`.
    pub fn run(&self, scenario: &Scenario, out: &Path, activity: Activity) -> Record {
        let run = || {
            lay_out(out, scenario)?;
            let mut seen = self.observe(None, scenario, out, activity);
            if let Err(error) = self.save(&mut seen, scenario, out) {
                seen.record.judgement.add_mishap(format!("{error:#}"));
            }
            Ok(seen.record)
        };
        run().unwrap_or_else(|error| Record {
            judgement: Record::untested(&error).judgement,
            ..self.record_of(scenario, out)
        })
    }

    fn save(&self, seen: &mut Observation, scenario: &Scenario, out: &Path) -> Result<()> {
        seen.save(scenario, out)?;
        let blocks = blocks_in(&seen.stretches);
        if self.coverage == Some(Method::Blocks) && !seen.evidence.guests.is_empty() {
            return Coverage::of_blocks(&self.kernel_of(scenario)?, &blocks)?.save(out);
        }
        seen.counters.save(out)
    }

    fn record_of(&self, scenario: &Scenario, out: &Path) -> Record {
        Record {
            name: scenario.name.clone(),
            summary: scenario.content.summary.clone(),
            folder: out.to_owned(),
            again: self.command(&scenario.argument, None),
            ..Record::default()
        }
    }

    /// Only the logs go to `out`.
    pub fn observe(
        &self,
        warm: Option<Warm>,
        scenario: &Scenario,
        out: &Path,
        activity: Activity,
    ) -> Observation {
        activity(&format!("{}: it waits for its turn", scenario.name));
        let alone = scenario.content.alone && !self.skips_time(scenario);
        let _turn = (alone.then(|| CORES.write()), (!alone).then(|| CORES.read()));
        let start = unix_time();
        let mut seen = Observation {
            record: self.record_of(scenario, out),
            ..Observation::default()
        };
        activity(&format!("{}: the guest boots", scenario.name));
        if let Err(error) = self.fill_in(&mut seen, warm, scenario, activity) {
            seen.record.judgement.add_mishap(format!("{error:#}"));
        }
        seen.record.seconds = unix_time() - start;
        seen
    }

    /// Prints the commands that would start the guests.
    pub fn dry_run(&self, scenario: &Scenario, out: &Path) -> Result<()> {
        let scratch = ScratchFolder::new()?;
        let plans = self.plans(scenario, &scratch.path().join("cable"));
        plans
            .iter()
            .try_for_each(|plan| guest::dry_run(self.host, plan, out))
    }

    /// The one that runs a scenario by its name or its file. `exact` takes the place of the kernel that was chosen.
    pub fn command(&self, scenario: &str, exact: Option<Version>) -> String {
        let mut options = self.options.clone();
        options.kernel = exact.map(KernelChoice::Debian).or(options.kernel);
        let mut words = vec!["manatest".to_owned(), "run".to_owned()];
        words.extend(options.words());
        words.extend(self.policy.strict.then(|| "--strict".to_owned()));
        words.push(scenario.to_owned());
        shell_words(words)
    }

    pub(super) fn plans(&self, scenario: &Scenario, cable: &Path) -> Vec<Plan> {
        let content = &scenario.content;
        let mut plan = Plan {
            files: content
                .files
                .iter()
                .map(|(name, text)| (name.0.clone(), text.clone()))
                .collect(),
            // After an oops, nothing that the guest does proves anything.
            panic_on_oops: true,
            is_watched: self.coverage == Some(Method::Blocks) || content.leak_check,
            counts_work: self.counts_work,
            records_accesses: scenario.recorded_step.is_some(),
            may_reboot: content.steps.iter().any(|step| step.expect.boots_again()),
            unplugged: content.unplugged_at_boot(),
            ..self.options.plan(&content.guest, &content.device)
        };
        if self.options.drivers.checkers != Some(Checkers::Off) {
            plan.need_checkers(content.checkers);
        }
        let peers_plan = content
            .peer
            .as_ref()
            .map(|peer| peer::cable(&mut plan, peer, cable));
        [plan].into_iter().chain(peers_plan).collect()
    }

    pub(super) fn start_guests(&self, plans: &[Plan], out: &Path) -> Result<Vec<Guest>> {
        let peers_out = out.join("peer");
        let plans: Vec<_> = plans.iter().zip([out, &peers_out]).collect();
        plans.iter().try_for_each(|(_, out)| create_folder(out))?;
        Guest::start_together(self.host, &plans)
    }

    fn fill_in(
        &self,
        seen: &mut Observation,
        mut warm: Option<Warm>,
        scenario: &Scenario,
        activity: Activity,
    ) -> Result<()> {
        let (record, mut cable) = (&mut seen.record, None);
        let out = record.folder.clone();
        let guests = match warm.as_mut().and_then(|warm| warm.guest.take()) {
            Some(guest) => vec![guest],
            None => {
                let cable = cable.insert(ScratchFolder::new()?).path().join("cable");
                self.start_guests(&self.plans(scenario, &cable), &out)?
            }
        };
        let machine = guests[0].machine.clone();
        let folders = Vec::from_iter(guests.iter().map(|guest| guest.out.clone()));
        seen.traces = guests.iter().map(Guest::traces).collect();
        record.guest = format!("Linux {} under {}", machine.kernel.release, machine.accel);
        record.arch = Architecture::of(&machine.kernel);
        record.drivers = guests[0].given.clone();
        (record.time, record.is_restored) = (Some(guests[0].time.choice()), guests[0].is_copy);
        let exact =
            (machine.kernel).debian_version(&self.options.kernel.clone().unwrap_or_default());
        record.again = self.command(&scenario.argument, exact);

        let watchers = Vec::from_iter(guests.iter().map(|guest| guest.watcher.clone()));
        let stretch = || {
            let mut whole = Stretch::default();
            for watcher in &watchers {
                whole.blocks.add(&watcher.take_blocks());
                whole.work += watcher.take_work();
            }
            whole
        };
        let mut stepper = Stepper::new(guests, scenario, &out)?;
        let evidence = &mut seen.evidence;
        *evidence = Evidence {
            name: scenario.name.clone(),
            family: scenario.family.clone(),
            source: scenario.source.clone(),
            machine: record.guest.clone(),
            drivers: record.drivers.clone(),
            is_emulated: machine.accel == Accel::Tcg,
            time: record.time,
            is_restored: record.is_restored,
            boot: stepper.boot(warm.is_some()),
            ..Evidence::default()
        };
        seen.stretches.push(stretch());
        stepper.guests[0].limit_cpu(scenario.cpu_limit);
        for (index, step) in scenario.content.steps.iter().enumerate() {
            activity(&format!("{}: {}", scenario.name, step.name));
            let records = watchers[0].record_count();
            evidence.steps.push(stepper.step(step));
            if scenario.recorded_step == Some(index) && stepper.can_go_on() {
                seen.trail = Some(stepper.guests[0].trail(records)?);
            }
            seen.stretches.push(stretch());
            if warm
                .as_ref()
                .is_some_and(|warm| (warm.shortcut)(&seen.stretches))
            {
                seen.is_cut_short = stepper.cut_short();
            }
        }
        activity(&format!("{}: the leak check", scenario.name));
        evidence.audit = stepper.audit();
        seen.stretches.push(stretch());
        record.boot_cpu_seconds = stepper.guests[0]
            .boot_cpu()
            .unwrap_or_default()
            .as_secs_f64();
        let (counters, survivor) = stepper.finish(evidence, self.coverage == Some(Method::Gcov));
        for (guest, folder) in evidence.guests.iter_mut().zip(&folders) {
            self.decode_news(guest, &machine.kernel, folder);
        }
        record.judgement = judge(scenario, evidence, &self.policy);
        if let Some(warm) = warm {
            *warm.guest = survivor;
        }
        if !counters.is_empty() {
            seen.counters = Coverage::from_counters(&machine.kernel, &counters)?;
        }
        Ok(())
    }

    /// Gives lines to the frames from the first splat on that is not excused as a known one.
    fn decode_news(&self, seen: &mut GuestEvidence, kernel: &Kernel, folder: &Path) {
        let first = if self.policy.strict {
            seen.log.splats().first().map(|splat| splat.lines.start)
        } else {
            self.policy.known.first_other_splat(seen)
        };
        if let Some(first) = first {
            guest::decode_frames(&mut seen.log, first, kernel, folder);
        }
    }
}

/// Leaves nothing in `out` that could be taken for this run's.
fn lay_out(out: &Path, scenario: &Scenario) -> Result<()> {
    create_folder(out)?;
    for earlier in [evidence::FILE, diagnosis::FILE]
        .iter()
        .chain(&coverage::FILES)
    {
        made::remove(&out.join(earlier));
    }
    write_file(&out.join(SCENARIO_FILE), &scenario.text)
}

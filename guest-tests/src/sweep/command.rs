//! A whole sweep: learning its points, running them, and confirming what they find.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use manasim_qemu::{DRIVER_FOLDERS, Host, UserspaceChoice, digest};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::confirm::confirm;
use super::findings::{self, POINTS};
use super::journal::{self, Header, Journal};
use super::point::{Kind, Point};
use super::trial::{Trials, Tried};
use super::workload::{USUAL_CALLS, Workload};
use crate::evidence::{Drivers, Evidence};
use crate::judge::{self, Outcome, Witness};
use crate::made;
use crate::options::GuestOptions;
use crate::out_folder::OutFolder;
use crate::output::{print, printable, say};
use crate::pool::{self, Shard};
use crate::results::{Record, Results};
use crate::run::{Runner, SCENARIO_FILE, Station};
use crate::scenario::Architecture;
use crate::scenario::{Scenario, TimeChoice};
use crate::verdict::Verdict;
use crate::watch::Sites;

/// Most of a point is then a guest asleep.
const JOBS_PER_CORE_IN_REAL_TIME: usize = 2;
const CALLS_FOLDER: &str = "learn-calls";
const FOLDERS: [&str; 5] = ["points", "findings", "guests", "learn", CALLS_FOLDER];

#[derive(clap::Args)]
pub struct Choices {
    /// The kinds of fault [default: all, but no reset for a driver that ignores it]
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    faults: Vec<Kind>,
    /// Leave out each request after its Nth time [default: none, but a call after its third]
    #[arg(long, value_name = "N")]
    max_nth: Option<NonZeroU32>,
    /// Only these requests, such as CREATE_WQ_OBJ, or calls, such as mana_create_txq:kmalloc
    #[arg(long, value_name = "REQUEST", value_delimiter = ',')]
    requests: Vec<String>,
    /// How many guests run at once [default: one for each core, or two in real time]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

struct Sweep<'a> {
    runner: Runner<'a>,
    workload: Workload,
    out: OutFolder,
    jobs: Option<NonZeroUsize>,
}

pub fn sweep(
    mut runner: Runner,
    workload: Scenario,
    with_coverage: bool,
    choices: &Choices,
    shard: Option<Shard>,
    out: Option<PathBuf>,
) -> Result<u8> {
    let (input, is_dry) = (workload.argument.clone(), runner.options.dry_run);
    let mut workload = Workload::new(workload)?;
    let take = |path| take_folder(path, &input, is_dry);
    // The build may fail or be killed, and earlier results must be gone by then.
    let chosen = out.map(take).transpose()?;
    runner.prepare(std::slice::from_ref(&workload.scenario), with_coverage)?;
    let identity = identify(
        runner.host,
        runner.options,
        &mut workload,
        &format!(
            "{:?} {:?} {:?} {shard:?} {} {:?} {}",
            choices.faults,
            choices.max_nth,
            choices.requests,
            runner.policy.strict,
            runner.policy.baseline,
            runner.coverage.is_some()
        ),
    )?;
    // The same command finds the same folder, and so resumes.
    let sweeps = runner.host.cache_root().join("sweeps");
    let out = chosen.map_or_else(|| take(sweeps.join(&identity)), Ok)?;
    if is_dry {
        let scenario = workload.at(None, "learn", &out, "")?;
        return runner.dry_run(&scenario, &out).map(|()| 0);
    }
    let mut sweep = Sweep {
        runner,
        workload,
        out,
        jobs: choices.jobs,
    };
    let mut journal = Journal::open(&sweep.out, &identity)?;
    let header = match journal.header.take() {
        Some(header) => header,
        None => match sweep.learn(identity, choices, shard)? {
            Ok(header) => journal.append(&header).map(|()| header)?,
            Err(record) => {
                journal.close();
                return Ok(sweep.publish(&Results::new(shard, vec![*record]), &[]));
            }
        },
    };
    let records = sweep.run(&header, &mut journal);
    let status = sweep.publish(&Results::new(shard, records), &header.points);
    journal.close();
    Ok(status)
}

fn take_folder(path: PathBuf, input: &str, is_dry: bool) -> Result<OutFolder> {
    let out = OutFolder::take(path)?;
    out.spare([input]);
    if is_dry {
        out.reserve_logs()?;
    } else {
        out.reserve_files([journal::FILE])?;
        out.reserve_folders(FOLDERS)?;
        Results::reserve(&out)?;
        Results::clear(&out);
    }
    Ok(out)
}

fn own_command() -> String {
    manasim_qemu::shell_words(
        ["manatest".into()]
            .into_iter()
            .chain(std::env::args_os().skip(1)),
    )
}

/// Digests all that the results depend on, and names the guest in the workload.
fn identify(
    host: &Host,
    options: &GuestOptions,
    workload: &mut Workload,
    choices: &str,
) -> Result<String> {
    let content = &mut workload.scenario.content;
    let plan = options.plan(&content.guest, &content.device);
    let kernel = plan.find_kernel(host)?;
    // Others who get a finding's file then see the same bug.
    if let Some(version) = kernel.debian_version(&plan.kernel) {
        content.guest.kernel = version;
    }
    content.guest.arch = Architecture::of(&kernel);
    if let UserspaceChoice::Debian(suite) = plan.userspace {
        content.guest.userspace = suite;
    }
    let mut parts = vec![
        env!("CARGO_PKG_VERSION").into(),
        workload.at(None, "", Path::new(""), "")?.text,
        kernel.origin.clone(),
        choices.into(),
    ];
    parts.extend(options.words());
    parts.extend(Drivers::of(&kernel).lines());
    for (tree, (driver, folder)) in kernel.tree.iter().cycle().zip(DRIVER_FOLDERS) {
        let built = tree
            .join(folder)
            .join(driver)
            .with_extension("ko")
            .metadata()
            .and_then(|file| file.modified());
        parts.push(format!("{:?}", built.ok()));
    }
    Ok(digest(&parts))
}

impl Sweep<'_> {
    fn trials(&self) -> Trials<'_> {
        Trials {
            runner: &self.runner,
            workload: &self.workload,
            out: &self.out,
            guests: 0.into(),
        }
    }

    /// Whether the workload passes again in the guest that it has left. Its logs must have been read.
    fn passes_again(&self, mut station: Station<Point>) -> bool {
        if !station.has_guest() {
            return false;
        }
        let run = self.trials().run(&mut station, None, &|_| ()).judgement;
        let passes = judge::leaves_guest_clean(&run);
        if !passes {
            let causes = printable(&run.causes().join("; "));
            say(&format!(
                "each point gets a guest of its own, because the workload does not pass twice in one: {causes}"
            ));
        }
        passes
    }

    /// Gives the run's record instead if the workload does not pass by itself.
    fn learn(
        &self,
        identity: String,
        choices: &Choices,
        shard: Option<Shard>,
    ) -> Result<Result<Header, Box<Record>>> {
        say("running the workload once, to learn its requests");
        for earlier in FOLDERS {
            made::remove(&self.out.join(earlier));
        }
        let folder = self.out.join("learn");
        let mut station = Station::keeping_logs_in(&folder);
        let mut record = self.trials().run(&mut station, None, &|_| ());
        // A workload's own rules count requests from the first probe, which a used guest orders otherwise.
        if self.workload.has_rules()? {
            station.end_guest();
        }
        let run = &mut record.judgement;
        if run.verdict == Verdict::Passed
            && run
                .problems()
                .any(|problem| problem.witness == Witness::Step)
        {
            run.add_mishap("nothing was swept, because a step fails with no fault".into());
        }
        if run.verdict != Verdict::Passed {
            return Ok(Err(record.into()));
        }
        let max_nth = choices.max_nth.map_or(u32::MAX, NonZeroU32::get);
        let mut points = (self.workload).points(&record, &choices.faults, max_nth)?;
        let sites = self.call_sites(choices, &record)?;
        if !sites.is_empty() {
            say("running it again, to learn its calls");
            let max_nth = choices.max_nth.map_or(USUAL_CALLS, NonZeroU32::get);
            let (name, folder) = (&self.workload.scenario.name, self.out.join(CALLS_FOLDER));
            let name = format!("{name} with its calls counted");
            let file = folder.join(SCENARIO_FILE);
            let scenario = self.workload.counting(&sites, max_nth, &name, &file)?;
            let counted = self.runner.run(&scenario, &folder, &|_| ());
            if counted.judgement.verdict != Verdict::Passed {
                return Ok(Err(counted.into()));
            }
            points.extend(self.workload.points(&counted, &[Kind::Call], max_nth)?);
        }
        let is_named = |point: &Point, name: &String| name.eq_ignore_ascii_case(&point.request);
        for name in &choices.requests {
            ensure!(
                points.iter().any(|point| is_named(point, name)),
                "the workload makes no request {name}; see {}",
                folder.join("device.jsonl").display()
            );
        }
        ensure!(!points.is_empty(), "the workload makes no request");
        points.retain(|point| {
            choices.requests.is_empty() || choices.requests.iter().any(|name| is_named(point, name))
        });
        points.retain(|point| shard.is_none_or(|shard| shard.has(point.shard_key())));
        Ok(Ok(Header {
            identity,
            guest: record.guest,
            drivers: record.drivers,
            boot_cpu_seconds: record.boot_cpu_seconds,
            points,
            time: record.time,
            reuses_guests: self.passes_again(station),
        }))
    }

    /// Those to sweep, if the workload reaches them. `run` is one of its.
    fn call_sites(&self, choices: &Choices, run: &Record) -> Result<Vec<String>> {
        let named = Vec::from_iter(choices.requests.iter().filter(|name| name.contains(':')));
        let is_asked_for = choices.faults.contains(&Kind::Call) || !named.is_empty();
        if !is_asked_for && choices.faults.len() + choices.requests.len() > 0 {
            return Ok(Vec::new());
        }
        let kernel = self.runner.kernel_of(&self.workload.scenario)?;
        let sites = Sites::of(&kernel).and_then(|sites| {
            let is_emulated = Evidence::load(&run.folder)?.is_emulated;
            ensure!(is_emulated, "calls cannot be failed under KVM");
            Ok(sites)
        });
        let sites = match sites {
            Err(why) if !is_asked_for => {
                say(&format!("leaving out the drivers' own calls: {why:#}"));
                return Ok(Vec::new());
            }
            sites => sites?,
        };
        if (kernel.config.as_ref()).is_some_and(|config| !config.has("SLUB_DEBUG")) {
            say("leaks of kmalloc() cannot be seen without CONFIG_SLUB_DEBUG");
        }
        let all = sites.fallible().into_iter().map(ToString::to_string);
        Ok((all.filter(|site| named.is_empty() || named.contains(&site))).collect())
    }

    /// Returns a record for each finding, and then one for all the points.
    fn run(&mut self, header: &Header, journal: &mut Journal) -> Vec<Record> {
        let left: Vec<_> = header
            .points
            .iter()
            .filter(|point| !journal.done.contains_key(&point.to_string()))
            .collect();
        say(&format!(
            "{} points, {} of them done before; the logs are in {}",
            header.points.len(),
            header.points.len() - left.len(),
            self.out.display()
        ));
        let (start, cpu_before) = (Instant::now(), cpu_used());
        self.runner.policy.may_miss_faults = true;
        let per_core = if header.time == Some(TimeChoice::Skip) {
            1
        } else {
            JOBS_PER_CORE_IN_REAL_TIME
        };
        let workload = std::slice::from_ref(&self.workload.scenario);
        let jobs = (self.jobs).unwrap_or_else(|| self.runner.jobs_for(workload, per_core));
        let trials = self.trials();
        pool::for_each_with(
            &left,
            jobs,
            |station, point, activity| {
                if header.reuses_guests {
                    trials.on(station, point, activity)
                } else {
                    trials.alone(point, activity)
                }
            },
            |_, tried| {
                // What could not be tested is tried again on resuming.
                if !matches!(tried.check.outcome, Outcome::Error(_)) {
                    journal
                        .append(&tried)
                        .unwrap_or_else(|error| say(&format!("{error:#}")));
                }
                let progress = format!("{} {}", tried.check.name, tried.check.outcome.verdict());
                journal.done.insert(tried.check.name.clone(), tried);
                progress
            },
        );
        let guests = trials.guests.into_inner();
        made::remove(&self.out.join("guests"));
        let (seconds, count) = (start.elapsed().as_secs_f64(), left.len() as f64);
        let cpu = (cpu_used() - cpu_before).as_secs_f64() / count.max(1.0);
        let speed = (!left.is_empty()).then(|| {
            format!(
                "{:.0} points an hour; guests started: {guests}; {cpu:.1} s of CPU a point, and {:.1} s for a boot",
                count * 3600.0 / seconds,
                header.boot_cpu_seconds
            )
        });

        let tried: Vec<_> = header
            .points
            .iter()
            .filter_map(|point| journal.done.remove(&point.to_string()))
            .collect();
        // A finding must show as it will for whoever gets its file.
        self.runner.policy.may_miss_faults = false;
        let mut records = self.confirm_all(&tried, &header.points, jobs);
        let mut checks: Vec<_> = tried.into_iter().map(|tried| tried.check).collect();
        let tally = Verdict::tally(checks.iter().map(|check| check.outcome.verdict()));
        let notes: Vec<_> = speed.into_iter().collect();
        say(&format!("points: {tally}"));
        notes.iter().for_each(|note| say(note));
        // The findings have the evidence.
        checks
            .iter_mut()
            .flat_map(|check| &mut check.problems)
            .for_each(|problem| problem.evidence.truncate(1));
        let mut judgement = judge::of_points(checks);
        judgement.notes = notes;
        records.push(Record {
            name: format!("{}{POINTS}", self.workload.scenario.name),
            summary: tally,
            guest: header.guest.clone(),
            drivers: header.drivers.clone(),
            time: header.time,
            judgement,
            seconds,
            boot_cpu_seconds: header.boot_cpu_seconds,
            point_cpu_seconds: cpu,
            folder: self.out.join("points"),
            again: own_command(),
            ..Record::default()
        });
        records
    }

    fn confirm_all(&self, tried: &[Tried], points: &[Point], jobs: NonZeroUsize) -> Vec<Record> {
        let findings: Vec<_> = (1..).zip(findings::group(points, tried)).collect();
        if !findings.is_empty() {
            say(&format!("confirming {} findings", findings.len()));
        }
        pool::map(
            &findings,
            jobs,
            |finding, activity| confirm(&self.runner, &self.workload, &self.out, finding, activity),
            |(number, _), _| format!("finding {number}"),
        )
    }

    /// Returns the exit status.
    fn publish(&self, results: &Results, points: &[Point]) -> u8 {
        let mut runs: Vec<_> = points
            .iter()
            .map(|point| point.folder_in(&self.out))
            .collect();
        runs.push(self.out.join("learn"));
        print(&results.ktap());
        results.publish(&self.out, &runs)
    }
}

/// By this process and its children that have ended.
fn cpu_used() -> Duration {
    let usages = [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN]
        .into_iter()
        .flat_map(getrusage);
    let micros: i64 = usages
        .map(|usage| (usage.user_time() + usage.system_time()).num_microseconds())
        .sum();
    Duration::from_micros(micros.unsigned_abs())
}

//! A whole sweep: learning its points, running them, and confirming what they find.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use manasim_device::CallSite;
use manasim_subject::digest;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::findings;
use super::journal::{self, Journal};
use crate::coverage::Coverage;
use crate::judge;
use crate::lab::{Learned, Outcome, Point, Subject, USUAL_CALLS, Worker, Workload};
use crate::made;
use crate::out_folder::OutFolder;
use crate::output::{print, say};
use crate::pool::{self, Shard};
use crate::program::Fault;
use crate::results::{POINTS, Record, Results};
use crate::runner::Runner;
use crate::scenario::{Scenario, TimeChoice};
use crate::verdict::Verdict;

/// Most of a point is then a guest asleep.
const JOBS_PER_CORE_IN_REAL_TIME: usize = 2;
const FOLDERS: [&str; 3] = ["points", "findings", "learn"];

#[derive(clap::Args)]
pub struct Choices {
    /// The kinds of fault [default: the workload's own, or else the first five]
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Inject faults only into the first N of each request or call [default: all requests, 3 of each call]
    #[arg(long, value_name = "N")]
    max_nth: Option<NonZeroU32>,
    /// Only these requests, such as CREATE_WQ_OBJ, or calls, such as mana_create_txq:kmalloc
    #[arg(long, value_name = "REQUEST", value_delimiter = ',')]
    requests: Vec<String>,
    /// How many guests run at once [default: one for each core, or two in real time]
    #[arg(long, short, value_name = "N")]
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
    let take = |path| take_folder(path, &input, is_dry);
    // The build may fail or be killed, and earlier results must be gone by then.
    let chosen = out.map(take).transpose()?;
    runner.prepare(std::slice::from_ref(&workload), with_coverage)?;
    let kernel = runner.kernel_of(&workload)?;
    let mut subject = Subject::new(runner, kernel);
    let mut workload = Workload::new(workload, &subject, String::new())?;
    let plain = workload.with_no_fault()?;
    let Choices {
        faults,
        max_nth,
        requests,
        ..
    } = choices;
    let asked = format!("{faults:?} {max_nth:?} {requests:?} {shard:?} {with_coverage}");
    let identity = digest(&[subject.identity()?, plain.scenario.text.clone(), asked]);
    // The same command finds the same folder, and so resumes.
    let sweeps = subject.runner.host.depot.cache_root().join("sweeps");
    let out = chosen.map_or_else(|| take(sweeps.join(&identity)), Ok)?;
    if is_dry {
        return subject.runner.dry_run(&plain.scenario, &out).map(|()| 0);
    }
    let journal = Journal::open(&out, identity)?;
    if journal.is_new {
        FOLDERS
            .iter()
            .for_each(|earlier| made::remove(&out.join(earlier)));
    }
    subject.open_store(Some(&journal.name))?;

    let Learned {
        mut outcome,
        mut points,
        ..
    } = learn(&subject, &mut workload, choices)?;
    let (records, mut outcomes) = if outcome.verdict() == Verdict::Passed {
        points.retain(|point| shard.is_none_or(|shard| shard.has_name(&point.to_string())));
        run(
            &subject,
            &workload,
            &points,
            &outcome.record,
            choices.jobs,
            &out,
        )?
    } else {
        outcome.keep_logs(&out.join("learn"))?;
        let record = Record {
            name: format!("{} with no fault", workload.scenario.name),
            again: own_command(),
            ..outcome.record.clone()
        };
        (vec![record], Vec::new())
    };
    outcomes.push(outcome);
    let coverage = if with_coverage {
        subject.coverage(&outcomes)
    } else {
        Ok(Coverage::default())
    };
    let results = Results::new(shard, records);
    print(&results.ktap());
    let status = results.publish(&out, coverage);
    journal.close();
    subject.discard_store();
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

/// Those to sweep, if the workload reaches them.
fn call_sites<'a>(
    subject: &'a Subject,
    choices: &Choices,
    faults: &[Fault],
) -> Result<Vec<&'a CallSite>> {
    let named = Vec::from_iter(choices.requests.iter().filter(|name| name.contains(':')));
    let is_asked_for = choices.faults.contains(&Fault::Call) || !named.is_empty();
    let sites = match subject.watched_sites() {
        Err(why) if !is_asked_for => {
            say(&format!(
                "leaving out the drivers' own calls, and the leak check of memory: {why:#}"
            ));
            return Ok(Vec::new());
        }
        sites => sites?,
    };
    let are_wanted = is_asked_for || (faults.contains(&Fault::Call) && choices.requests.is_empty());
    let is_wanted =
        |site: &&CallSite| are_wanted && (named.is_empty() || named.contains(&&site.to_string()));
    Ok(sites.fallible().into_iter().filter(is_wanted).collect())
}

fn learn(subject: &Subject, workload: &mut Workload, choices: &Choices) -> Result<Learned> {
    say("running the workload with no fault, to learn its requests and calls");
    let max_nth = choices.max_nth.map(NonZeroU32::get);
    let mut faults = choices.faults.clone();
    if faults.is_empty() {
        faults = workload.faults_or(&Fault::USUAL);
    }
    let calls = (
        &call_sites(subject, choices, &faults)?[..],
        max_nth.unwrap_or(USUAL_CALLS),
    );
    let mut learned = workload.learn((subject, &mut Worker::default()), &faults, calls, &|_| ())?;
    if learned.outcome.verdict() != Verdict::Passed {
        return Ok(learned);
    }
    let points = &mut learned.points;
    ensure!(
        !points.is_empty(),
        "the workload has no point for these kinds of fault"
    );
    let is_named = |point: &Point, name: &String| name.eq_ignore_ascii_case(&point.on);
    for name in &choices.requests {
        let made = BTreeSet::from_iter(
            points
                .iter()
                .filter(|one| one.caller().is_none())
                .map(|one| &*one.on),
        );
        ensure!(
            points.iter().any(|point| is_named(point, name)),
            "the workload makes no request {name}; it makes {}",
            Vec::from_iter(made).join(", ")
        );
    }
    points.retain(|point| {
        let is_chosen = choices.requests.iter().any(|name| is_named(point, name));
        point.nth <= max_nth.unwrap_or(u32::MAX) && (choices.requests.is_empty() || is_chosen)
    });
    Ok(learned)
}

/// Returns a record for each finding and then one for all the points, and each point's outcome.
/// `plain` is of the run with no fault.
fn run(
    subject: &Subject,
    workload: &Workload,
    points: &[Point],
    plain: &Record,
    jobs: Option<NonZeroUsize>,
    out: &Path,
) -> Result<(Vec<Record>, Vec<Outcome>)> {
    let trials = Result::<Vec<_>>::from_iter(points.iter().map(|point| workload.at(point)))?;
    let done = trials
        .iter()
        .filter(|trial| subject.stored(trial).is_some())
        .count();
    say(&format!(
        "{} points, {done} of them done before; the logs are in {}",
        points.len(),
        out.display()
    ));
    let per_core = if plain.time == Some(TimeChoice::Skip) {
        1
    } else {
        JOBS_PER_CORE_IN_REAL_TIME
    };
    let jobs = jobs.unwrap_or_else(|| {
        subject
            .runner
            .jobs_for(std::slice::from_ref(&workload.scenario), per_core)
    });

    let (start, cpu_before, count) = (Instant::now(), cpu_used(), AtomicUsize::new(0));
    subject.starts.store(0, Ordering::Relaxed);
    let outcomes = subject.run_all(&trials, jobs, |trial, outcome| {
        count.fetch_add(1, Ordering::Relaxed);
        if !outcome.is_plain()
            && let Err(error) = outcome.keep_logs(&out.join("points").join(trial.name()))
        {
            say(&format!("{error:#}"));
        }
    });
    let (seconds, count) = (start.elapsed().as_secs_f64(), count.into_inner() as f64);
    let cpu = (cpu_used() - cpu_before).as_secs_f64() / count.max(1.0);
    let speed = (count > 0.0).then(|| {
        format!(
            "{:.0} points an hour; guests started: {}; {cpu:.2} s of CPU a point, and {:.1} s for a boot",
            count * 3600.0 / seconds,
            subject.starts.load(Ordering::Relaxed),
            plain.boot_cpu_seconds
        )
    });

    let findings = Vec::from_iter((1..).zip(findings::group(points, &outcomes)));
    if !findings.is_empty() {
        say(&format!("confirming {} findings", findings.len()));
    }
    let confirmed = pool::map(
        &findings,
        jobs,
        |(): &mut (), (number, finding), activity| {
            finding.confirm(subject, workload, *number, out, activity)
        },
        |index, _| format!("finding {}", findings[index].0),
    );
    let mut records = Result::<Vec<_>>::from_iter(confirmed)?;

    let check = |(point, outcome): (&Point, &Outcome)| {
        let mut check = judge::of_point(&point.to_string(), &outcome.record.judgement);
        // The findings have the evidence.
        (check.problems.iter_mut().chain(&mut check.known))
            .for_each(|problem| problem.evidence.truncate(1));
        check
    };
    let checks = Vec::from_iter(points.iter().zip(&outcomes).map(check));
    let tally = Verdict::tally(checks.iter().map(|check| check.outcome.verdict()));
    say(&format!("points: {tally}"));
    speed.iter().for_each(|note| say(note));
    let mut judgement = judge::of_points(checks);
    judgement.notes.extend(speed);
    judgement.caveats.extend(
        subject
            .sites
            .as_ref()
            .err()
            .map(|why| format!("there was no leak check of memory: {why}")),
    );
    records.push(Record {
        name: format!("{}{POINTS}", workload.scenario.name),
        summary: tally,
        guest: plain.guest.clone(),
        drivers: plain.drivers.clone(),
        time: plain.time,
        judgement,
        seconds,
        boot_cpu_seconds: plain.boot_cpu_seconds,
        point_cpu_seconds: cpu,
        folder: out.join("points"),
        again: own_command(),
        ..Record::default()
    });
    Ok((records, outcomes))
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

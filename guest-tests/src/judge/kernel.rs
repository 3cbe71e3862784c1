//! The checks of the kernels' logs.

use std::collections::BTreeMap;

use super::hearing::Hearing;
use super::judgement::{Check, Excuse, Problem, Ruling, Witness};
use super::known::{Defect, KNOWN_DEFECT, Sighting};
use super::signature::Signature;
use crate::evidence::{GuestEvidence, LeakScan};
use crate::kernel_log::{KernelLog, Splat, SplatKind, frame_in};

const SHOWN_LINES: usize = 40;
const SHOWN_SPLATS: usize = 20;
const FLOODED: &str = "the console was flooded, so the rest of the kernel log is lost";

pub struct KernelFindings {
    pub check: Check,
    /// The ids of the known defects that showed.
    pub defects: Vec<String>,
    /// The signature of a panic.
    pub panic: Option<String>,
}

pub fn logs(hearing: &Hearing) -> KernelFindings {
    let mut check = Check::new("the kernel reports no trouble", Ruling::Passed);
    let mut seen = BTreeMap::<&str, (&Defect, usize)>::new();
    let mut gaps = Vec::new();
    for (guest, whose) in hearing.guests() {
        let all = guest.log.splats();
        let gap = gap(guest, &all);
        gaps.extend(gap.iter().map(|why| format!("{whose}{why}")));
        if guest.log.overflowed {
            let signature = Signature::plain(FLOODED.into());
            check.notes.push(FLOODED.into());
            (check.problems).push(Problem::new(
                Witness::Kernel,
                signature,
                vec![FLOODED.into()],
            ));
        }
        let steps = hearing
            .scenario
            .content
            .steps
            .iter()
            .zip(&hearing.evidence.steps);
        let panicking = steps.filter(|(step, _)| step.expect.panic && whose.is_empty());
        let mut panicking = Vec::from_iter(panicking.map(|(_, run)| run.start..=run.finish));
        let mut held = Vec::new();
        for splat in &all {
            let arrived = guest.log.stamps[splat.lines.start].arrived;
            let step = panicking.iter().position(|step| step.contains(&arrived));
            // No driver has run in a guest that did not boot.
            let is_ours = !guest.has_booted || hearing.mishap_by(arrived).is_some();
            // The log may have lost the title of a known warning.
            if is_ours || (splat.kind == SplatKind::Trace && gap.is_some()) {
                let note = format!("{whose}not held against the driver: {}", splat.title);
                check.notes.push(note);
            } else if let Some(step) = step.filter(|_| splat.is_panic()) {
                panicking.remove(step);
                check
                    .notes
                    .push(format!("{whose}as a step expects: {}", splat.title));
            } else {
                let defect =
                    hearing
                        .known
                        .explain(&Sighting::new(splat, guest, &hearing.functions));
                if let Some(defect) = defect {
                    seen.entry(&defect.id).or_insert((defect, 0)).1 += 1;
                }
                held.push((splat, defect));
            }
        }
        add_problems(&mut check, &held, &guest.log, whose);
        check.notes.extend(guest.log.unplaced.iter().cloned());
    }
    for (id, (defect, count)) in &seen {
        check
            .notes
            .push(format!("{KNOWN_DEFECT}{id}, in {count} warnings:"));
        check
            .notes
            .extend(defect.explanation.lines().map(|line| format!("    {line}")));
    }
    gaps.into_iter().for_each(|why| check.could_not_look(why));
    let mut signatures = check.problems.iter().map(|problem| &problem.signature);
    let panic = signatures.find(|signature| signature.kind() == Some(SplatKind::Panic));
    KernelFindings {
        panic: panic.map(Signature::to_string),
        check,
        defects: seen.into_keys().map(str::to_owned).collect(),
    }
}

/// The splats from the same line by the same path are one problem.
fn add_problems(
    check: &mut Check,
    splats: &[(&Splat, Option<&Defect>)],
    log: &KernelLog,
    whose: &str,
) {
    let key = |&(splat, defect): &(&Splat, Option<&Defect>)| {
        let site = splat
            .warn_site
            .as_ref()
            .and_then(|(file, _)| splat.title.split(' ').find(|word| word.starts_with(file)));
        let path = Vec::from_iter(splat.stack.iter().map(|frame| frame.function.clone()));
        (
            splat.words(),
            site.map(str::to_owned),
            path,
            defect.is_some(),
        )
    };
    let mut counts = BTreeMap::<_, u32>::new();
    splats
        .iter()
        .for_each(|splat| *counts.entry(key(splat)).or_default() += 1);
    let signatures = Vec::from_iter(splats.iter().map(|(splat, _)| Signature::of_splat(splat)));
    let mut last_oops = None;
    for (entry @ &(splat, defect), signature) in splats.iter().zip(&signatures) {
        last_oops = splat.is_oops.then_some(signature).or(last_oops);
        let Some(count) = counts.remove(&key(entry)) else {
            continue;
        };
        let known = defect.map_or(String::new(), |defect| {
            format!("{KNOWN_DEFECT}{}: ", defect.id)
        });
        let mut evidence = vec![format!("{whose}{known}{}", splat.title)];
        evidence.extend(trace_of(splat, log));
        if defect.is_none() && check.new_problems().count() < SHOWN_SPLATS {
            check
                .notes
                .extend(evidence.iter().take(SHOWN_LINES).cloned());
            (check.notes)
                .extend((count > 1).then(|| format!("    and {} more like it", count - 1)));
        }
        let oops = last_oops.filter(|_| splat.is_panic_on_oops());
        check.problems.push(Problem {
            count,
            follows: oops
                .or(holder_for(signature, &signatures))
                .map(Signature::to_string),
            excuse: defect.map(|_| Excuse::KnownDefect),
            label: defect.map(|defect| defect.id.clone()),
            resembles: defect.map(|defect| defect.scenario.clone()),
            ..Problem::new(Witness::Kernel, signature.clone(), evidence)
        });
    }
}

fn trace_of(splat: &Splat, log: &KernelLog) -> Vec<String> {
    if splat.is_lockdeps() {
        // Its words stand between its traces.
        let lines = splat.lines.clone().skip(1).map(|line| log.decoded(line));
        let tells =
            |line: &String| line.contains(char::is_alphanumeric) && !line.starts_with(" ? ");
        return lines
            .filter(tells)
            .map(|line| format!("    {line}"))
            .collect();
    }
    let stack = splat.stack.iter().map(|frame| frame.line);
    let frames = stack.chain(splat.history(&log.lines)).map(|line| {
        let line = log.decoded(line);
        frame_in(&line).unwrap_or(&line).to_owned()
    });
    let message = splat.message(log).into_iter().map(str::to_owned);
    message
        .chain(frames)
        .map(|line| format!("    {line}"))
        .collect()
}

/// For a task that waits for a lock, the one that hangs in the drivers and so may have it.
/// Which others come to wait is chance.
fn holder_for<'a>(waiter: &Signature, all: &'a [Signature]) -> Option<&'a Signature> {
    let may_have_it = |holder: &&Signature| {
        holder.is_hung_task()
            && holder.driver_function().is_some()
            && (!holder.is_hung_at_a_lock() || waiter.driver_function().is_none())
    };
    let holders = all
        .iter()
        .filter(|_| waiter.is_hung_at_a_lock())
        .filter(may_have_it);
    holders.min_by_key(|holder| holder.is_hung_at_a_lock())
}

/// Why the log may lack a splat.
fn gap(guest: &GuestEvidence, splats: &[Splat]) -> Option<String> {
    let missing = guest.warn_counts.iter().filter_map(|counted| {
        let boot = guest.log.boot_before(counted.lines)..counted.lines;
        let logged = splats
            .iter()
            .filter(|splat| splat.is_counted() && boot.contains(&splat.lines.start));
        let logged = logged.count() as u64;
        (counted.count > logged).then(|| {
            format!(
                "the kernel counts {} warnings, and its log has {logged}",
                counted.count
            )
        })
    });
    let dropped = guest.log.dropped;
    let dropped =
        (dropped > 0).then(|| format!("the kernel has dropped {dropped} lines of its log"));
    let lagged = guest
        .log
        .lagged
        .then(|| "the end of the kernel log did not reach the console in time".into());
    let reasons: Vec<_> = missing.take(1).chain(dropped).chain(lagged).collect();
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

/// For a kernel with kmemleak. What a scan finds is in the log.
pub fn leak_scans(hearing: &Hearing) -> Option<Check> {
    let mut scans = hearing
        .guests()
        .filter(|(guest, _)| guest.leak_scan != LeakScan::Absent)
        .peekable();
    scans.peek()?;
    let mut check = Check::new("kmemleak has scanned the kernel", Ruling::Passed);
    let mut refusals = Vec::new();
    for (guest, whose) in scans {
        match &guest.leak_scan {
            LeakScan::Absent | LeakScan::Done => {}
            LeakScan::NotReached => check.outcome = Ruling::not_reached(),
            LeakScan::SwitchedOff => {
                check.outcome = Ruling::Skipped("kmemleak is switched off".into())
            }
            LeakScan::Refused(why) => refusals.push(format!("{whose}the scan was refused: {why}")),
        }
    }
    refusals
        .into_iter()
        .for_each(|why| check.could_not_look(why));
    Some(check)
}

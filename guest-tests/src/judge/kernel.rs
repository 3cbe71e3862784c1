//! The checks of the kernels' logs.

use std::collections::BTreeMap;

use super::case::Case;
use super::judgement::{Check, Excuse, Outcome, Problem, Witness};
use super::known::Defect;
use crate::evidence::{GuestEvidence, LeakScan};
use crate::kernel_log::{KernelLog, Splat, find_splats, frame_in};

/// The signature of a known defect is this and its id.
pub const KNOWN_DEFECT: &str = "known defect ";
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

pub fn logs(case: &Case) -> KernelFindings {
    let mut check = Check::new("the kernel reports no trouble", Outcome::Passed);
    let mut seen = BTreeMap::<&str, (&Defect, usize)>::new();
    let (mut panic, mut gaps) = (None, Vec::new());
    for (guest, whose) in case.guests() {
        let all = find_splats(&guest.log.lines);
        gaps.extend(gap(guest, &all).map(|why| format!("{whose}{why}")));
        if guest.log.overflowed {
            check.notes.push(FLOODED.into());
            check.problems.push(Problem::new(
                Witness::Kernel,
                FLOODED.into(),
                vec![FLOODED.into()],
            ));
        }
        let mut new = Vec::new();
        for splat in &all {
            let arrived = guest.log.stamps[splat.lines.start].arrived;
            // No driver has run in a guest that did not boot.
            if !guest.has_booted || case.mishap_by(arrived).is_some() {
                check.notes.push(format!(
                    "{whose}not held against the driver: {}",
                    splat.title
                ));
            } else if let Some(defect) = case.known.explain(splat) {
                seen.entry(&defect.id).or_insert((defect, 0)).1 += 1;
            } else {
                new.push(splat);
            }
        }
        panic = panic.or(new
            .iter()
            .find(|splat| splat.is_panic())
            .map(|splat| splat.signature()));
        add_splats(&mut check, &new, &guest.log, whose);
        check.notes.extend(guest.log.unplaced.iter().cloned());
    }
    for (id, (defect, count)) in &seen {
        let title = format!("known defect {id}, in {count} warnings");
        check.notes.push(format!("{title}:"));
        check
            .notes
            .extend(defect.explanation.lines().map(|line| format!("    {line}")));
        check.problems.push(Problem {
            excuse: Some(Excuse::KnownDefect),
            ..Problem::new(Witness::Kernel, format!("{KNOWN_DEFECT}{id}"), vec![title])
        });
    }
    gaps.into_iter().for_each(|why| check.could_not_look(why));
    KernelFindings {
        check,
        defects: seen.into_keys().map(str::to_owned).collect(),
        panic,
    }
}

/// Those from the same line by the same path are one problem.
fn add_splats(check: &mut Check, splats: &[&Splat], log: &KernelLog, whose: &str) {
    let key = |splat: &Splat| {
        let site = splat
            .warn_site
            .as_ref()
            .and_then(|(file, _)| splat.title.split(' ').find(|word| word.starts_with(file)));
        let path: Vec<_> = splat
            .stack
            .iter()
            .map(|frame| frame.function.clone())
            .collect();
        (splat.signature(), site.map(str::to_owned), path)
    };
    let mut counts = BTreeMap::<_, usize>::new();
    splats
        .iter()
        .for_each(|splat| *counts.entry(key(splat)).or_default() += 1);
    let mut last_oops = None;
    for splat in splats {
        last_oops = splat.is_oops.then(|| splat.signature()).or(last_oops);
        let Some(count) = counts.remove(&key(splat)) else {
            continue;
        };
        let frames = splat.stack.iter().map(|frame| {
            let line = log.decoded(frame.line);
            frame_in(&line).unwrap_or(&line).to_owned()
        });
        let below = splat
            .message(log)
            .into_iter()
            .map(str::to_owned)
            .chain(frames);
        let mut evidence = vec![format!("{whose}{}", splat.title)];
        evidence.extend(below.map(|line| format!("    {line}")));
        if check.problems.len() < SHOWN_SPLATS {
            check
                .notes
                .extend(evidence.iter().take(SHOWN_LINES).cloned());
            check
                .notes
                .extend((count > 1).then(|| format!("    and {} more like it", count - 1)));
        }
        check.problems.push(Problem {
            former_signature: Some(splat.former_signature()),
            follows: last_oops.clone().filter(|_| splat.is_panic_on_oops()),
            ..Problem::new(Witness::Kernel, splat.signature(), evidence)
        });
    }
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
pub fn leak_scans(case: &Case) -> Option<Check> {
    let mut scans = case
        .guests()
        .filter(|(guest, _)| guest.leak_scan != LeakScan::Absent)
        .peekable();
    scans.peek()?;
    let mut check = Check::new("kmemleak has scanned the kernel", Outcome::Passed);
    let mut refusals = Vec::new();
    for (guest, whose) in scans {
        match &guest.leak_scan {
            LeakScan::Absent | LeakScan::Done => {}
            LeakScan::NotReached => check.outcome = Outcome::not_reached(),
            LeakScan::SwitchedOff => {
                check.outcome = Outcome::Skipped("kmemleak is switched off".into())
            }
            LeakScan::Refused(why) => refusals.push(format!("{whose}the scan was refused: {why}")),
        }
    }
    refusals
        .into_iter()
        .for_each(|why| check.could_not_look(why));
    Some(check)
}

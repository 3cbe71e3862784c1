//! The checks that are steps: the boot, the scenario's own, and the audit.

use super::hearing::Hearing;
use super::judgement::{Check, Problem, Ruling, Witness};
use super::signature::Signature;
use crate::evidence::{Diagnosis, End, Failure, Role, StepRun};

const SHOWN_TASKS: usize = 4;
const SHOWN_FRAMES: usize = 12;
const SHOWN_MESSAGES: usize = 6;
const SHOWN_FILES: usize = 4;
const SHOWN_FILE_LINES: usize = 4;
/// A step counts as starved from this share of its time, and this many seconds.
const STARVED_SHARE: f64 = 0.25;
const STARVED_SECONDS: f64 = 1.0;
/// The status of `timeout`.
const OUT_OF_TIME: u8 = 124;
const TIME_WORDS: [&str; 4] = ["timeout", "timed out", "time out", "timedout"];
/// Programs and their options that set a time limit.
const LIMITS: [(&str, &str); 5] = [
    ("ping", "-w"),
    ("ping", "-W"),
    ("arping", "-w"),
    ("read", "-t"),
    ("nc", "-w"),
];

#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub may_fail: bool,
    pub report: bool,
}

/// `panic` is the signature of a kernel panic in this run.
pub fn check(
    hearing: &Hearing,
    name: &str,
    run: &StepRun,
    terms: Terms,
    panic: Option<&str>,
) -> Check {
    let mut check = Check {
        start: run.start,
        ..Check::new(name, Ruling::Passed)
    };
    let mishap = hearing.mishap_by(run.finish).map(|mishap| &mishap.text);
    let why = match (&run.end, mishap) {
        (End::NotReached, _) => {
            return Check {
                outcome: Ruling::not_reached(),
                ..check
            };
        }
        (End::AsExpected | End::Skipped(_), _) => {
            if let End::Skipped(why) = &run.end {
                check.outcome = Ruling::Skipped(why.clone());
            }
            check.is_report = terms.report;
            check
                .notes
                .extend(run.tail.iter().filter(|_| terms.report).cloned());
            return check;
        }
        (End::Untested(why), _) | (_, Some(why)) => {
            check.outcome = Ruling::Error("could not test".into());
            check.notes = [&run.tail[..], std::slice::from_ref(why)].concat();
            return check;
        }
        (end, None) => explain(end),
    };
    let source = &hearing.evidence.source;
    check.notes = run.tail.clone();
    check
        .notes
        .extend(run.failures.iter().map(|failure| describe(source, failure)));
    if terms.may_fail && run.end.is_mere_failure() {
        check.notes.push(format!("{why}, which it may"));
        check.failed_as_allowed = true;
        return check;
    }
    check.notes.push(why.clone());
    let mut how = match (&run.end, culprit(run)) {
        (End::TimedOut(_), _) => "the time ran out".into(),
        (End::Died(_), _) => "the guest died".into(),
        (
            _,
            Some(Failure {
                role: Role::ExitTrap,
                ..
            }),
        ) => "the EXIT trap failed".into(),
        (_, Some(failure)) => format!("`{}` failed", failure.command.text),
        (_, None) => why,
    };
    let signature = Signature::plain(format!("{}: {name}: {how}", hearing.evidence.family));
    let is_hung = matches!(run.end, End::TimedOut(_) | End::NotUnplugged);
    if let Some(diagnosis) = run.diagnosis.as_ref().filter(|_| is_hung) {
        how.extend(
            diagnosis
                .running
                .last()
                .map(|command| format!(" in `{}`", command.text)),
        );
        check.notes.extend(where_it_hangs(source, diagnosis));
    }
    let messages = last_messages(hearing, run);
    let evidence = [
        vec![format!("{name}: {how}")],
        check.notes.clone(),
        messages.clone(),
    ]
    .concat();
    // A command that cannot be run is a mistake of the scenario, whatever its words.
    let is_typo = matches!(run.end, End::Status { got: 126 | 127, .. });
    let facts = [&how].into_iter().chain(&check.notes).filter(|_| !is_typo);
    check.problems.push(Problem {
        facts: facts
            .map(|line| line.replace(&format!("{source}:"), ""))
            .collect(),
        follows: panic
            .filter(|_| matches!(run.end, End::Died(_)))
            .map(str::to_owned),
        ..Problem::new(Witness::Step, signature, evidence)
    });
    check.notes.extend(messages);
    if let Some(diagnosis) = &run.diagnosis {
        check.notes.extend(
            where_it_hangs(source, diagnosis)
                .into_iter()
                .filter(|_| !is_hung),
        );
        check.notes.extend(surroundings(diagnosis));
    }
    if let End::TimedOut(_) = run.end {
        check.outcome = Ruling::TimedOut;
    }
    check
}

fn last_messages(hearing: &Hearing, run: &StepRun) -> Vec<String> {
    let mut lines = Vec::new();
    for (guest, whose) in hearing.guests() {
        let all = Vec::from_iter(guest.log.drivers_messages(run.start..=run.finish));
        let last = &all[all.len().saturating_sub(SHOWN_MESSAGES)..];
        lines.extend((!last.is_empty()).then(|| format!("{whose}the drivers' last messages:")));
        lines.extend(last.iter().map(|line| format!("    {line}")));
    }
    lines
}

fn explain(end: &End) -> String {
    match end {
        End::Status { got, wanted } => format!("the step ended with status {got}, not {wanted}"),
        End::NoReboot(status) => {
            format!("the step ended with status {status} while waiting for the guest to boot again")
        }
        End::NoPanic => "the guest booted again, and its kernel had not panicked".into(),
        End::NotLoaded { module, why } => format!("the module {module} did not load: {why}"),
        End::NotPrinted(text) => format!("the step did not print {text:?}"),
        End::NotLogged(text) => {
            format!("the time ran out while waiting for the kernel to log {text:?}")
        }
        End::Killed => "the step ran out of time".into(),
        End::NotUnplugged => "the hot-plug failed: the time ran out".into(),
        End::TimedOut(what) => format!("the time ran out while waiting for {what}"),
        End::Died(what) => format!("the guest died while waiting for {what}"),
        End::NotReached | End::AsExpected | End::Skipped(_) | End::Untested(_) => String::new(),
    }
}

/// The command that gave the step its status.
fn culprit(run: &StepRun) -> Option<&Failure> {
    let (End::Status { got, .. } | End::NoReboot(got)) = run.end else {
        return None;
    };
    let mut failures = run.failures.iter();
    let fatal = failures
        .clone()
        .find(|failure| matches!(failure.role, Role::Fatal | Role::ExitTrap));
    fatal.or(failures.rfind(|failure| failure.role == Role::Main && failure.status == got))
}

fn describe(
    source: &str,
    Failure {
        role,
        status,
        command,
    }: &Failure,
) -> String {
    match role {
        Role::ExitTrap => format!("{source}: status {status} from a command of the EXIT trap"),
        _ => format!(
            "{source}:{}: status {status} from: {}",
            command.line, command.text
        ),
    }
}

fn where_it_hangs(source: &str, diagnosis: &Diagnosis) -> Vec<String> {
    let running = diagnosis
        .running
        .iter()
        .zip(["running", "running in a subshell"]);
    let mut lines: Vec<_> = running
        .map(|(command, how)| format!("{source}:{}: {how}: {}", command.line, command.text))
        .collect();
    for task in diagnosis.blocked.iter().take(SHOWN_TASKS) {
        lines.push(format!("blocked: {} (task {})", task.name, task.id));
        lines.extend(
            task.frames
                .iter()
                .take(SHOWN_FRAMES)
                .map(|frame| format!("    {frame}")),
        );
    }
    lines
}

fn surroundings(diagnosis: &Diagnosis) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, text) in diagnosis.files.iter().take(SHOWN_FILES) {
        lines.push(format!("{name} ends with:"));
        let last = &text[text.len().saturating_sub(SHOWN_FILE_LINES)..];
        lines.extend(last.iter().map(|line| format!("    {line}")));
    }
    lines.extend(diagnosis.devices.iter().cloned());
    lines.extend(
        (!diagnosis.is_whole).then(|| "the guest did not tell all that it was asked".into()),
    );
    lines.push("diagnosis.txt has the processes, the files and the devices' status".into());
    lines
}

/// Why a step's failure says nothing: a program's own time limit has run out in a guest that
/// the host kept waiting. manatest's own deadlines allow for that already.
pub fn starvation(hearing: &Hearing, run: &StepRun) -> Option<String> {
    let share = run.starved_share();
    let is_starved = share >= STARVED_SHARE && run.starved >= STARVED_SECONDS;
    (is_starved && run.end.is_mere_failure() && has_met_a_time_limit(hearing, run)).then(|| {
        format!(
            "the guest was starved of CPU for {:.0}% of this step, and a program's own time limit ran out; run it on a less busy host",
            100.0 * share.min(1.0)
        )
    })
}

fn has_met_a_time_limit(hearing: &Hearing, run: &StepRun) -> bool {
    let speaks_of_time = |line: &String| {
        let line = line.replace(&hearing.evidence.source, "").to_lowercase();
        TIME_WORDS.iter().any(|word| line.contains(word))
    };
    let sets_a_limit = |failure: &Failure| {
        let words: Vec<_> = failure.command.text.split([' ', '(']).collect();
        let has = |&(program, option): &(&str, &str)| {
            words.contains(&program) && words.iter().any(|word| word.starts_with(option))
        };
        failure.status == OUT_OF_TIME || words.contains(&"timeout") || LIMITS.iter().any(has)
    };
    let mut logged = hearing
        .guests()
        .flat_map(|(guest, _)| guest.log.lines.iter().zip(&guest.log.stamps));
    let files = run.diagnosis.iter().flat_map(|diagnosis| &diagnosis.files);
    hearing.scenario.content.alone
        || matches!(
            run.end,
            End::Status {
                got: OUT_OF_TIME,
                ..
            }
        )
        || run.failures.iter().any(sets_a_limit)
        || run
            .tail
            .iter()
            .chain(files.flat_map(|(_, text)| text.last()))
            .any(speaks_of_time)
        || logged.any(|(line, stamp)| {
            (run.start..=run.finish).contains(&stamp.arrived) && line.contains("Request timed out")
        })
}

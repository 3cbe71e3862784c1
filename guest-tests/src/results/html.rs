//! Results as one page that needs nothing else, and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::record::Record;
use super::summary;
use crate::judge::{Check, Judgement, Problem, Ruling};
use crate::output::printable;
use crate::timeline::{Entry, Lane, Timeline};
use crate::verdict::Verdict;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const SHOWN_ALARMS: usize = 12;
/// The strip's lanes, top down. Splats cross them all.
const LANES: [Lane; 6] = [
    Lane::Step,
    Lane::Request,
    Lane::Event,
    Lane::Fault,
    Lane::Finding,
    Lane::Kernel,
];

pub fn render(records: &[Record], coverage: &[String]) -> String {
    let mut sorted = Vec::from_iter(records.iter().enumerate());
    let has_failed = |record: &Record| record.judgement.verdict == Verdict::Failed;
    sorted.sort_by_key(|(_, it)| {
        (
            !has_failed(it),
            it.judgement.verdict != Verdict::CouldNotTest,
        )
    });
    let (failed, rest) = sorted.split_at(sorted.partition_point(|(_, it)| has_failed(it)));
    let body = html! {
        @for &(index, record) in failed { (section(index, record, true)) }
        @for line in summary::flaky(records).iter().chain(coverage) { p { (line) } }
        @if records.len() > 1 {
            table.verdicts { @for &(index, record) in &sorted { (verdict_row(index, record)) } }
        }
        @for &(index, record) in rest { (section(index, record, records.len() == 1)) }
    };
    page(&format!("manatest: {}", summary::tally(records)), body)
}

pub fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (title) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    // Markup is escaped, but a control byte would make the page no text.
    let page = page.into_string();
    Vec::from_iter(page.split('\n').map(printable)).join("\n")
}

pub fn badge(verdict: Verdict, word: &str) -> Markup {
    let class = match verdict {
        Verdict::Passed => "good",
        Verdict::Failed => "bad",
        Verdict::Skipped | Verdict::CouldNotTest => "neither",
    };
    html! { span.badge.(class) { (word) } }
}

/// A run that has shown a bug is not green, though that was known.
pub fn run_badge(verdict: Verdict, has_problem: bool) -> Markup {
    if verdict == Verdict::Passed && has_problem {
        html! { span.badge.known { "known bug" } }
    } else {
        badge(verdict, &verdict.to_string())
    }
}

fn record_badge(Record { judgement, .. }: &Record) -> Markup {
    let has_problem = !judgement.defects.is_empty() || judgement.problems().next().is_some();
    run_badge(judgement.verdict, has_problem)
}

fn verdict_row(index: usize, record: &Record) -> Markup {
    html! {
        tr {
            td { (record_badge(record)) }
            td { a href={ "#s" (index) } { (record.title()) } }
            td {
                @match record.judgement.causes().first() {
                    Some(cause) => (cause),
                    None => (record.summary),
                }
                @for defect in &record.judgement.defects { " " span.defect { (defect) } }
            }
            td.number { (format!("{:.0} s", record.seconds)) }
        }
    }
}

fn section(index: usize, record: &Record, is_open: bool) -> Markup {
    html! {
        details.scenario open[is_open] {
            summary { (record_badge(record)) " " h2 { (record.title()) } " " span.dim { (record.setting()) } }
            div id={ "s" (index) } {
                p { (record.summary) }
                @for line in record.drivers.lines() { p.dim { (line) } }
                p { code { (record.again) } }
                @let judgement = &record.judgement;
                @for note in judgement.more_causes.iter().chain(&judgement.caveats).chain(&judgement.notes) { p { (note) } }
                @for check in &record.judgement.checks { (check_row(check)) }
                @if !record.timeline.entries.is_empty() { (timeline(index, record)) }
            }
        }
    }
}

fn check_row(check: &Check) -> Markup {
    let (verdict, word, why) = match &check.outcome {
        Ruling::Passed => (Verdict::Passed, "ok", ""),
        Ruling::Failed => (Verdict::Failed, "failed", ""),
        Ruling::TimedOut => (Verdict::Failed, "timed out", ""),
        Ruling::Expected => (Verdict::Skipped, "known", ""),
        Ruling::Skipped(why) => (Verdict::Skipped, "skipped", why.as_str()),
        Ruling::Error(_) => (Verdict::CouldNotTest, "error", ""),
    };
    let line = html! { (badge(verdict, word)) " " (check.name) " " span.dim { (why) } };
    html! {
        @if check.notes.is_empty() {
            div.check { (line) }
        } @else {
            details.check open[verdict == Verdict::Failed] { summary { (line) } pre { (check.notes.join("\n")) } }
        }
    }
}

/// Whether only known defects have a splat with this entry's title.
fn is_known(entry: &Entry, judgement: &Judgement) -> bool {
    let is_its = |problem: &Problem| {
        problem
            .evidence
            .iter()
            .any(|line| line.contains(&entry.text))
    };
    judgement
        .checks
        .iter()
        .flat_map(|check| &check.known)
        .any(is_its)
        && !judgement.problems().any(is_its)
}

fn alarms(rows: &[(String, &Entry)]) -> Markup {
    html! {
        @for (id, entry) in rows.iter().take(SHOWN_ALARMS) {
            p.alarm {
                a href={ "#" (id) } { (format!("{:.3} s", entry.time)) } " " (entry.text)
                @if !entry.context.is_empty() { br; b { (entry.context) } }
            }
        }
    }
}

fn timeline(
    index: usize,
    Record {
        timeline,
        judgement,
        ..
    }: &Record,
) -> Markup {
    let rows = || {
        timeline
            .entries
            .iter()
            .enumerate()
            .map(|(row, entry)| (format!("s{index}-{row}"), entry))
    };
    let (known, news): (Vec<_>, Vec<_>) = rows()
        .filter(|(_, entry)| matches!(entry.lane, Lane::Splat | Lane::Finding))
        .partition(|(_, entry)| is_known(entry, judgement));
    html! {
        h3 { "Timeline" }
        (strip(timeline, rows()))
        (alarms(&news))
        @if !known.is_empty() {
            details { summary { "Warnings of known defects: " (known.len()) } (alarms(&known)) }
        }
        p.filters {
            "Show: "
            @for lane in [Lane::Request, Lane::Event, Lane::Kernel] {
                label { input.(lane.name()) type="checkbox" checked; (lane.name()) " " }
            }
            @if timeline.omitted > 0 { span.dim { (timeline.omitted) " more rows are in the logs." } }
        }
        div.rows {
            @for (id, entry) in rows() { (row(&id, entry, timeline.is_in_reset(entry.time))) }
        }
    }
}

/// The whole run from left to right. Its marks are links to their rows.
fn strip<'a>(timeline: &Timeline, rows: impl Iterator<Item = (String, &'a Entry)>) -> Markup {
    // The boot's row comes first, and would leave half of the strip empty.
    let start = timeline.entries.get(1).map_or(0.0, |entry| entry.time);
    let end = timeline.entries.last().map_or(0.0, |entry| entry.time);
    let percent = |time: f64| (100.0 * (time - start) / (end - start).max(1e-3)).clamp(0.0, 100.0);
    let mut last_drawn = std::collections::BTreeMap::new();
    let visible = rows.filter(|(_, entry)| {
        let place = (percent(entry.time) * 10.0) as u32;
        last_drawn.insert(entry.lane, place) != Some(place) || entry.is_bad
    });
    html! {
        div.strip {
            div.names { @for lane in LANES { div { (lane.name()) } } }
            div.marks {
                @for &(from, to) in &timeline.resets {
                    div.window style=(format!("left:{:.2}%;width:{:.2}%", percent(from), percent(to) - percent(from))) { "reset" }
                }
                @for (id, entry) in visible {
                    @let lane = LANES.iter().position(|&lane| lane == entry.lane).unwrap_or(0);
                    a.(entry.lane.name()).bad[entry.is_bad] href={ "#" (id) } title=(entry.text)
                        style=(format!("left:{:.2}%;--lane:{lane}", percent(entry.time))) {}
                }
            }
            div {}
            div.axis { @for tick in 0..=4 { span { (format!("{:.1} s", start + (end - start) * f64::from(tick) / 4.0)) } } }
        }
    }
}

fn row(id: &str, entry: &Entry, in_reset: bool) -> Markup {
    let line = html! {
        @if !entry.source.is_empty() { span.dim { (entry.source) ": " } }
        (entry.text)
        @if !entry.context.is_empty() { br; b { (entry.context) } }
    };
    html! {
        div.row.(entry.lane.name()).bad[entry.is_bad].reset[in_reset] id=(id) {
            span.number { (format!("{:.3}", entry.time)) }
            span.lane { (entry.lane.name()) }
            @if entry.detail.is_empty() {
                div { (line) }
            } @else {
                details { summary { (line) } pre { (entry.detail) } }
            }
        }
    }
}

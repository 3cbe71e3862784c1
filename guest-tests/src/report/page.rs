//! A report as a page, with the two sides next to each other.

use maud::{Markup, html};

use super::changed::{Reached, UNTOLD};
use super::whole::{Report, SIDES};
use crate::judge::{Item, Kind, Look};
use crate::results::html::{badge, page};
use crate::verdict::Verdict;

pub fn render(report: &Report) -> String {
    let body = html! {
        table.sides {
            tr { @for side in SIDES { th { (side) } } }
            tr { @for (kernel, drivers) in &report.setting.sides {
                td { (kernel) @for line in drivers.lines() { p.dim { (line) } } }
            } }
        }
        @for remark in &report.setting.remarks { p { (remark) } }
        @for text in report.setting.mishap.iter().chain([&report.setting.warnings]).filter(|text| !text.is_empty()) { pre { (text) } }
        @for one in report.breakages() {
            details.scenario open {
                summary { (badge(Verdict::Failed, "new")) " " b { (one.id) } }
                @if let Some(place) = one.place() { p { (place) } }
                pre { (one.evidence.join("\n")) }
            }
        }
        @for why in report.untested() { p.alarm { "untested: " (why) } }
        @for item in report.comparison.items.iter().filter(|item| item.kind != Kind::Unchanged) { (section(report, item)) }
        @match &report.lines {
            Some(Ok([added, removed])) => {
                h3 { "Changed lines" }
                table.sides { tr { td { (lines(removed, "removed")) } td { (lines(added, "added or changed")) } } }
            }
            Some(Err(why)) => p { "Which changed lines ran is not known: " (why) },
            None => {}
        }
        @for item in report.comparison.of(Kind::Unchanged) { (section(report, item)) }
        h3 { "Cases" }
        table.sides {
            tr { th {} @for side in SIDES { th { (side) } } }
            @for pair in &report.pairs {
                tr { td { (pair.name) } td { (verdicts(&pair.runs.base)) } td { (verdicts(&pair.runs.patched)) } }
            }
        }
    };
    page(&format!("manatest: {}", report.headline()), body)
}

fn verdicts(looks: &[Look]) -> Markup {
    html! { @for look in looks { (badge(look.verdict, &look.verdict.to_string())) " " } }
}

fn section(report: &Report, item: &Item) -> Markup {
    let colour = match item.kind {
        Kind::New => Verdict::Failed,
        Kind::Fixed => Verdict::Passed,
        Kind::Unconfirmed | Kind::Unchanged => Verdict::Skipped,
    };
    html! {
        details.scenario open[item.kind != Kind::Unchanged] {
            summary { (badge(colour, &item.kind.to_string())) " " b { (item.id) } }
            p { (report.history(item)) }
            @if let Some(repeat) = report.repeats.get(&item.id) { p { code { (repeat.command) } } }
            table.sides { tr { @for side in [&item.showing.base, &item.showing.patched] {
                td { @match &side.sign {
                    Some(sign) if !sign.evidence.is_empty() => pre { (sign.evidence.join("\n")) },
                    Some(_) => "It shows.",
                    None => span.dim { "It does not show." },
                } }
            } } }
        }
    }
}

fn lines(reached: &Reached, what: &str) -> Markup {
    let kinds = [
        (&reached.missed, Verdict::Failed, "never ran"),
        (&reached.untold, Verdict::Skipped, "unknown"),
        (&reached.ran, Verdict::Passed, "ran"),
    ];
    html! {
        @for (lines, colour, word) in kinds { @for line in lines {
            p { (badge(colour, word)) " " span.dim { (line.file.file_name().unwrap_or_default().display()) ":" (line.number) } " " code { (line.text) } }
        } }
        @if !reached.untold.is_empty() { p.dim { "unknown: " (UNTOLD) } }
        @if reached.declarations > 0 { p.dim { "declarations and macros " (what) ": " (reached.declarations) } }
    }
}

//! A report as a page, with the two sides next to each other.

use maud::{Markup, html};

use super::changed::{Reached, UNTOLD};
use super::whole::{Report, SIDES, title};
use crate::judge::{Item, Kind, Look};
use crate::results::html::{badge, page, run_badge};
use crate::verdict::Verdict;

pub fn render(report: &Report) -> String {
    let body = html! {
        @if let Some(text) = &report.setting.mishap { pre.alarm { (text) } }
        @for one in report.breakages() {
            details.scenario open {
                summary { (badge(Verdict::Failed, "new")) " " b { (one.id) } }
                @if let Some(place) = one.place() { p { (place) } }
                pre { (one.evidence.join("\n")) }
            }
        }
        @for item in report.comparison.items.iter().filter(|item| item.kind <= Kind::Unconfirmed) { (section(report, item)) }
        @for why in report.untested() { p.alarm { "untested: " (why) } }
        @for item in report.comparison.of(Kind::Fixed) { (section(report, item)) }
        @for one in &report.setting.differences {
            details.scenario open {
                summary { (badge(Verdict::Skipped, "changed")) " " b { (one.topic) } " " span.dim { (one.case) } }
                table.sides { tr { @for (side, values) in SIDES.iter().zip([&one.values.base, &one.values.patched]) {
                    td { span.dim { (side) } pre { (values.join("\n")) } }
                } } }
            }
        }
        @match &report.lines {
            Some(Ok([added, removed])) => {
                h3 { "Changed lines" }
                table.sides { tr { td { (lines(removed, "removed")) } td { (lines(added, "added or changed")) } } }
            }
            Some(Err(why)) => p { "Which changed lines ran is not known: " (why) },
            None => {}
        }
        h3 { "What was tested" }
        table.sides {
            tr { @for side in SIDES { th { (side) } } }
            tr { @for (kernel, drivers) in &report.setting.sides {
                td { (kernel) @for line in drivers.lines() { p.dim { (line) } } }
            } }
        }
        ul { @for remark in &report.setting.remarks { li { (remark) } } }
        @if !report.setting.warnings.is_empty() { pre { (report.setting.warnings) } }
        details.scenario {
            summary { "Problems that the base has too: " (report.comparison.of(Kind::Unchanged).count()) }
            @for item in report.comparison.of(Kind::Unchanged) { (section(report, item)) }
        }
        details.scenario {
            summary { "Cases: " (report.pairs.len()) }
            table.sides {
                tr { th {} @for side in SIDES { th { (side) } } }
                @for pair in &report.pairs {
                    tr { td { (pair.name) } td { (verdicts(&pair.runs.base)) } td { (verdicts(&pair.runs.patched)) } }
                }
            }
        }
    };
    page(&format!("manatest: {}", report.headline()), body)
}

fn verdicts(looks: &[Look]) -> Markup {
    html! { @for look in looks { (run_badge(look.verdict, look.has_problem())) " " } }
}

fn section(report: &Report, item: &Item) -> Markup {
    let colour = match item.kind {
        Kind::New => Verdict::Failed,
        Kind::Fixed => Verdict::Passed,
        Kind::Unconfirmed | Kind::Unchanged => Verdict::Skipped,
    };
    html! {
        details.scenario open[item.kind != Kind::Unchanged] {
            summary { (badge(colour, &item.kind.to_string())) " " b { (title(item)) } }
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
            p { (badge(colour, word)) " " span.dim { (line.file.file_name().unwrap_or_default().display()) ":" (line.number) @if let Some(name) = &line.function { " " (name) "()" } } " " code { (line.text) } }
        } }
        @if !reached.untold.is_empty() { p.dim { "unknown: " (UNTOLD) } }
        @if reached.declarations > 0 { p.dim { "declarations and macros " (what) ": " (reached.declarations) } }
    }
}

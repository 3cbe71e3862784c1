//! A report for maintainers' tools: b4, KernelCI's KCIDB, netdev's NIPA and DPDK's CI.

use std::time::SystemTime;

use humantime::format_rfc3339_seconds;
use manasim_subject::Arch;
use manasim_subject::digest;
use serde_json::{Value, json};

use super::mail;
use super::whole::{Report, Setting};
use crate::judge::{Kind, Pair};
use crate::verdict::Verdict;

const TOOL: &str = "manatest";
const MAX_EXCERPT_CHARS: usize = 16384;

/// What `b4.review-series-check-cmd` prints.
pub fn b4(report: &Report) -> Value {
    let status = ["pass", "warn", "fail"][grade(report)];
    json!([{ "tool": TOOL, "status": status, "summary": report.headline(), "details": mail::render(report) }])
}

/// 0 for a plain pass, 2 for a failure, and 1 for all that needs a reader.
fn grade(report: &Report) -> usize {
    let (missed, _) = report.missed_lines();
    let Setting {
        core_files,
        differences,
        unrepeated,
        ..
    } = &report.setting;
    let is_plain = core_files.is_empty() && differences.is_empty() && unrepeated.is_empty();
    match report.verdict() {
        Verdict::Passed if missed == 0 && is_plain => 0,
        Verdict::Failed => 2,
        _ => 1,
    }
}

/// A mail for DPDK's list of test reports. Its CI files that under the patch with this `number` in its Patchwork.
pub fn dpdk(report: &Report, origin: &str, number: Option<u64>) -> String {
    let (status, headline) = (
        ["SUCCESS", "WARNING", "FAILURE"][grade(report)],
        report.headline(),
    );
    let tag = number.map_or(String::new(), |number| format!(" pw{number}"));
    let link = number.map_or(String::new(), |number| {
        format!("https://dpdk.org/patch/{number}\n")
    });
    format!(
        "Subject: |{status}|{tag} {headline}\n\nTest-Label: {origin}\nTest-Status: {status}\n{link}\n_{headline}_\n\n{}",
        mail::render(report)
    )
}

fn news<'a>(report: &'a Report, pair: &'a Pair) -> impl Iterator<Item = String> {
    let items = report.comparison.items.iter();
    let items = items.filter(|item| item.kind != Kind::Unchanged && item.pair == pair.name);
    items.map(|item| {
        report
            .setting
            .private
            .hide(&format!("{}: {}", item.kind, item.id))
    })
}

/// A case passes if it has nothing new.
pub fn kcidb(report: &Report, origin: &str) -> Value {
    let start = format_rfc3339_seconds(report.start).to_string();
    let (kernel, drivers) = report.setting.sides.last().cloned().unwrap_or_default();
    let facts = [
        vec![format!("{:?}", report.start)],
        drivers.lines().collect(),
    ]
    .concat();
    let id = format!("{origin}:{}", digest(&facts));
    let test = |(number, (path, verdict, comment)): (usize, (String, Verdict, String))| {
        let status = match verdict {
            Verdict::Passed => "PASS",
            Verdict::Failed => "FAIL",
            Verdict::Skipped => "SKIP",
            Verdict::CouldNotTest => "ERROR",
        };
        json!({
            "id": format!("{id}-{number}"), "build_id": id, "origin": origin, "path": path,
            "status": status, "comment": comment, "start_time": start,
            "environment": { "comment": concat!("QEMU with manasim ", env!("CARGO_PKG_VERSION")) },
        })
    };
    let case = |pair: &Pair| {
        let plain =
            |part: &str| part.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let parts = pair
            .name
            .split('/')
            .filter(|part| !part.is_empty())
            .map(plain);
        let path = Vec::from_iter([TOOL.into()].into_iter().chain(parts)).join(".");
        (
            path,
            report.comparison.verdict_of(pair),
            Vec::from_iter(news(report, pair)).join("; "),
        )
    };
    let whole = (TOOL.to_owned(), report.verdict(), report.headline());
    let tests = [whole].into_iter().chain(report.pairs.iter().map(case));
    let mut tests: Vec<_> = tests.enumerate().map(test).collect();
    tests[0]["log_excerpt"] =
        String::from_iter(mail::render(report).chars().take(MAX_EXCERPT_CHARS)).into();
    let arch = match report
        .setting
        .arch
        .map(|flavour| flavour.0.arch())
        .unwrap_or_default()
    {
        Arch::X86_64 => "x86_64",
        Arch::Arm64 => "arm64",
    };
    let comment = [vec![kernel], drivers.patches.clone()].concat().join("; ");
    json!({
        "version": { "major": 5, "minor": 3 },
        "checkouts": [{ "id": id, "origin": origin, "comment": comment, "start_time": start }],
        "builds": [{
            "id": id, "checkout_id": id, "origin": origin, "architecture": arch,
            "status": if report.setting.sides.is_empty() { "ERROR" } else { "PASS" },
            "misc": { "modules": drivers.modules },
        }],
        "tests": tests,
    })
}

/// One run of an executor.
pub fn nipa(report: &Report, origin: &str) -> Value {
    let word = |verdict| match verdict {
        Verdict::Passed => "pass",
        Verdict::Failed => "fail",
        Verdict::Skipped | Verdict::CouldNotTest => "skip",
    };
    let case = |pair: &Pair| json!({ "test": pair.name, "result": word(report.comparison.verdict_of(pair)) });
    let splats = report.comparison.of(Kind::New);
    let splats = splats.filter(|item| item.sign.witness() == Some(crate::judge::Witness::Kernel));
    let time = |time| {
        format_rfc3339_seconds(time)
            .to_string()
            .replace('T', " ")
            .replace('Z', "+00:00")
    };
    json!({
        "executor": origin,
        // NIPA gives it to the program that it runs.
        "branch": std::env::var("BRANCH").unwrap_or_default(),
        "start": time(report.start),
        "end": time(SystemTime::now()),
        "results": [{
            "group": TOOL, "test": "check", "result": word(report.verdict()), "link": "",
            "crashes": Vec::from_iter(splats.map(|item| &item.id)),
            "results": Vec::from_iter(report.pairs.iter().map(case)),
        }],
    })
}

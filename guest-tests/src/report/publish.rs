//! Printing a report, and writing its files.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use serde_json::Value;

use super::whole::Report;
use super::{mail, page, tools};
use crate::output::{print, say, write_file};
use crate::verdict::COULD_NOT_TEST;

const PAGE: &str = "check.html";
/// NIPA takes any other status for a failure.
const NIPAS_SKIP: u8 = 4;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Plain text for a mail
    Text,
    /// For b4's series check
    B4,
    /// For KernelCI's KCIDB
    Kcidb,
    /// For netdev's NIPA; no answer then has status 4
    Nipa,
    /// A test report for DPDK's CI
    Dpdk,
}

#[derive(Parser)]
pub struct Output {
    /// The format of standard output; the output folder gets all formats
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Who reports: KCIDB's origin, NIPA's executor and DPDK's Test-Label
    #[arg(long, value_name = "NAME", default_value = "manatest", value_parser = origin)]
    origin: String,
    /// For KCIDB: the full hash of the commit that the kernel was built from, before any patch [default: a checkout's]
    #[arg(long, value_name = "HASH", value_parser = commit)]
    commit: Option<String>,
    /// For DPDK's CI: the patch's number in Patchwork
    #[arg(long, value_name = "ID")]
    patchwork: Option<u64>,
    /// Name each problem that both sides have
    #[arg(long)]
    unchanged: bool,
    /// Give status 1 for changed behaviour too
    #[arg(long)]
    strict: bool,
}

fn commit(hash: &str) -> Result<String> {
    let is_full = hash.len() == 40 && hash.chars().all(|c| c.is_ascii_hexdigit());
    ensure!(
        is_full,
        "expected all 40 digits, as `git rev-parse` prints them"
    );
    Ok(hash.to_ascii_lowercase())
}

fn origin(name: &str) -> Result<String> {
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    ensure!(
        is_plain && !name.is_empty(),
        "it can have only a to z, digits and _"
    );
    Ok(name.to_owned())
}

impl Format {
    fn file(self) -> &'static str {
        match self {
            Self::Text => "check.txt",
            Self::B4 => "b4.json",
            Self::Kcidb => "kcidb.json",
            Self::Nipa => "nipa.json",
            Self::Dpdk => "dpdk.txt",
        }
    }
}

/// For a `check` or a `compare` with these `args` that has ended before it had a report. A tool
/// takes silence for a failure of the patch, so it gets a report with no answer. Returns the status.
pub fn publish_refusal(args: &[OsString], why: &str, status: u8) -> u8 {
    let words = Vec::from_iter(args.iter().map(|arg| arg.to_string_lossy().into_owned()));
    let Some(output) = Output::among(&words).filter(|it| it.format != Format::Text) else {
        return status;
    };
    let mut report = Report::new(Default::default());
    report.setting.private.add_words(words);
    report.setting.mishap = Some(why.to_owned());
    let published = output.publish(report, None);
    if status == COULD_NOT_TEST {
        published
    } else {
        status
    }
}

impl Output {
    /// The rest of the command line may be past parsing.
    fn among(words: &[String]) -> Option<Self> {
        let find = |name: &str| {
            let joined = words
                .iter()
                .find(|word| word.starts_with(&format!("{name}=")));
            let apart = words.windows(2).find(|pair| pair[0] == name);
            (joined.cloned()).or(apart.map(|pair| pair.join("=")))
        };
        let format = find("--format")?;
        let parse = |more: Vec<String>| {
            Self::try_parse_from([String::new(), format.clone()].into_iter().chain(more))
        };
        let more = Vec::from_iter(["--origin", "--patchwork"].into_iter().filter_map(find));
        parse(more).or_else(|_| parse(Vec::new())).ok()
    }

    /// KCIDB knows a revision by two hashes. One that is not known is left out, since any other
    /// value would file the results under code that was not tested.
    fn kcidb(&self, report: &Report) -> Value {
        let mut all = tools::kcidb(report, &self.origin);
        let patchset = report
            .setting
            .sides
            .last()
            .filter(|(kernel, _)| !kernel.is_empty())
            .and_then(|(_, drivers)| drivers.patchset_hash());
        for (key, hash) in [
            (
                "git_commit_hash",
                self.commit.clone().or(report.setting.commit.clone()),
            ),
            ("patchset_hash", patchset),
        ] {
            if let Some(hash) = hash {
                all["checkouts"][0][key] = hash.into();
            }
        }
        all
    }

    fn render(&self, report: &Report, format: Format) -> String {
        let value = match format {
            Format::Text => return mail::render(report),
            Format::Dpdk => return tools::dpdk(report, &self.origin, self.patchwork),
            Format::B4 => tools::b4(report),
            Format::Kcidb => self.kcidb(report),
            Format::Nipa => tools::nipa(report, &self.origin),
        };
        format!("{value:#}\n")
    }

    fn save(&self, report: &Report, out: &Path) -> Result<()> {
        for (name, text) in report.repeats.values().flat_map(|repeat| &repeat.file) {
            write_file(&out.join(name), text)?;
        }
        for &format in Format::value_variants() {
            write_file(&out.join(format.file()), &self.render(report, format))?;
        }
        write_file(&out.join(PAGE), &page::render(report))
    }

    /// Returns the exit status.
    pub fn publish(&self, mut report: Report, out: Option<&Path>) -> u8 {
        (report.lists_unchanged, report.is_strict) = (self.unchanged, self.strict);
        let report = &report;
        print(&self.render(report, self.format));
        if self.format == Format::Kcidb
            && self.commit.is_none()
            && report.setting.commit.is_none()
            && !report.setting.sides.is_empty()
        {
            say("KCIDB shows a checkout only under a commit; name it with --commit");
        }
        let mut verdict = report.verdict();
        if let Some(out) = out {
            match self.save(report, out) {
                Ok(()) => say(&format!(
                    "{}; see {}",
                    report.headline(),
                    out.join(PAGE).display()
                )),
                Err(error) => {
                    say(&format!("{error:#}"));
                    verdict = verdict.with_mishap();
                }
            }
        }
        match verdict.exit_status() {
            COULD_NOT_TEST if self.format == Format::Nipa => NIPAS_SKIP,
            status => status,
        }
    }
}

#[cfg(any(test, feature = "fuzz"))]
pub fn fuzz_formats(report: &Report) {
    mail::render(report);
    page::render(report);
    tools::kcidb(report, "origin");
}

//! Printing a report, and writing its files.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::report::{Repeat, Report};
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
}

#[derive(clap::Args)]
pub struct Output {
    /// What standard output gets; the output folder gets them all
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Who reports: KCIDB's origin and NIPA's executor
    #[arg(long, value_name = "NAME", default_value = "manatest", value_parser = origin)]
    origin: String,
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
        }
    }
}

/// Takes away what an earlier check left, so that it cannot pass for this one's.
pub fn clear(out: &Path) {
    for name in Format::value_variants()
        .iter()
        .map(|format| format.file())
        .chain([PAGE])
    {
        let _ = fs::remove_file(out.join(name));
    }
    let mut scenarios = (1..).map(|number| out.join(Repeat::file_name(number)));
    let _ = scenarios.try_for_each(fs::remove_file);
}

impl Output {
    fn render(&self, report: &Report, format: Format) -> String {
        let value = match format {
            Format::Text => return mail::render(report),
            Format::B4 => tools::b4(report),
            Format::Kcidb => tools::kcidb(report, &self.origin),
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
    pub(super) fn publish(&self, report: &Report, out: Option<&Path>) -> u8 {
        print(&self.render(report, self.format));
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

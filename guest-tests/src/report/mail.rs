//! A report as plain text, fit for a reply on a list.

use super::changed::{ChangedLine, Reached, UNTOLD};
use super::text::{INDENT, Text};
use super::whole::{Report, SIDES, title};
use crate::judge::{Item, Kind};

const SHOWN_TRACE_LINES: usize = 80;
const SHOWN_MISSED_LINES: usize = 40;
const SHOWN_DIFFERENCES: usize = 30;
const SHOWN_VALUES: usize = 8;
const SHOWN_HASH: usize = 16;

struct Mail<'a> {
    report: &'a Report,
    text: Text<'a>,
}

pub fn render(report: &Report) -> String {
    let text = Text::new(&report.setting.private);
    let mut mail = Mail { report, text };
    // It is not broken, for a reader may go by this line alone.
    mail.text.line(&format!("manatest: {}", report.headline()));
    for one in report.breakages() {
        mail.text.gap();
        mail.text.prose("", &format!("new: {}", one.id));
        one.place()
            .iter()
            .for_each(|place| mail.text.prose(INDENT, place));
        mail.text.gap();
        mail.text.trace(one.evidence.iter().take(SHOWN_TRACE_LINES));
    }
    mail.items(Kind::New);
    mail.items(Kind::Unconfirmed);
    for why in report.untested() {
        mail.text.gap();
        mail.text.prose("", &format!("untested: {why}"));
    }
    mail.mishap();
    mail.items(Kind::Fixed);
    mail.differences();
    mail.setting();
    match &report.lines {
        Some(Ok([added, removed])) => {
            mail.lines(added, "Added and changed lines:");
            mail.lines(removed, "Removed lines, on the base:");
        }
        Some(Err(why)) => {
            mail.text.gap();
            mail.text
                .prose("", &format!("Which changed lines ran is not known: {why}."));
        }
        None => {}
    }
    mail.text.gap();
    let mut folded = 0;
    for item in report.comparison.of(Kind::Unchanged) {
        let is_partly_fixed = item.elsewhere.iter().any(|(kind, _)| *kind == Kind::Fixed);
        if report.lists_unchanged || is_partly_fixed {
            mail.heading(item);
        } else {
            folded += 1;
        }
        if is_partly_fixed {
            mail.text.prose(INDENT, &report.history(item));
        }
    }
    if folded > 0 {
        mail.text.prose(
            "",
            &format!("Problems that the base has too: {folded}; --unchanged lists them."),
        );
    }
    mail.text.finish()
}

impl Mail<'_> {
    fn hash(&mut self, name: &str, hash: &str) {
        let start = hash.get(..SHOWN_HASH).unwrap_or(hash);
        (self.text).prose("  ", &format!("{name} has the SHA-256 {start}..."));
    }

    fn setting(&mut self) {
        let report = self.report;
        self.text.gap();
        for (side, (kernel, drivers)) in SIDES.iter().zip(&report.setting.sides) {
            self.text.prose("", &format!("The {side} side is {kernel}"));
            for subject in &drivers.patches {
                self.text.prose("  ", &format!("with {subject}"));
            }
            // Those that were built here are known by their patches.
            let is_users = drivers.patchset_hash().is_none();
            for (name, hash) in drivers.modules.iter().filter(|_| is_users) {
                self.hash(&format!("{name}.ko"), hash);
            }
            for build in &drivers.user_builds {
                self.text.prose("  ", &format!("and {}", build.title));
                for subject in &build.patches {
                    self.text.prose("  ", &format!("with {subject}"));
                }
                self.hash(&build.library, &build.sha256);
            }
            for (name, hash) in &drivers.shared {
                self.hash(&format!("{name} of --share"), hash);
            }
        }
        if !report.pairs.is_empty() {
            let (count, version) = (report.comparison.tested, env!("CARGO_PKG_VERSION"));
            self.text.prose(
                "",
                &format!("Cases tested on the emulated device, manasim {version}: {count}"),
            );
        }
        for remark in &report.setting.remarks {
            self.text.prose("", &format!("Note: {remark}."));
        }
        if !report.setting.warnings.is_empty() {
            self.text.gap();
            self.text.prose("", "The compiler warns:");
            self.text
                .trace(report.setting.warnings.trim_start().lines());
        }
    }

    fn mishap(&mut self) {
        if let Some(text) = &self.report.setting.mishap {
            let mut lines = text.lines();
            self.text.gap();
            self.text.prose(
                "",
                &format!("untested: {}", lines.next().unwrap_or_default()),
            );
            self.text.trace(lines);
        }
    }

    fn items(&mut self, kind: Kind) {
        for item in self.report.comparison.of(kind) {
            self.text.gap();
            self.heading(item);
            self.text.prose(INDENT, &self.report.history(item));
            if kind != Kind::Fixed {
                self.evidence(item);
            } else if let (Some(_), Some(symptom)) = (&item.sign.label, item.sign.evidence.first())
            {
                self.text.prose(INDENT, &format!("On the base: {symptom}"));
            }
        }
    }

    fn differences(&mut self) {
        let all = &self.report.setting.differences;
        for one in all.iter().take(SHOWN_DIFFERENCES) {
            self.text.gap();
            self.text.prose("", &format!("changed: {}", one.topic));
            for (side, values) in SIDES.iter().zip([&one.values.base, &one.values.patched]) {
                let (shown, rest) = values.split_at(SHOWN_VALUES.min(values.len()));
                let more = (!rest.is_empty()).then(|| format!("and {} more", rest.len()));
                for value in shown.iter().chain(&more) {
                    self.text
                        .prose(INDENT, &format!("{:9}{value}", format!("{side}:")));
                }
            }
            let repeat = self.report.repeats.get(&one.topic.to_string());
            let file = repeat.and_then(|it| Some(format!(", which is {}", it.file.as_ref()?.0)));
            self.text.prose(
                INDENT,
                &format!("In {}{}.", one.case, file.unwrap_or_default()),
            );
        }
        if all.len() > SHOWN_DIFFERENCES {
            self.text.gap();
            self.text.prose(
                "",
                &format!("check.html has all {} differences.", all.len()),
            );
        }
    }

    fn heading(&mut self, item: &Item) {
        let heading = format!("{}: {}", item.kind, title(item));
        if item.sign.label.is_some() {
            // It is not broken, for a script looks for the id on this line.
            self.text.line(&heading);
        } else {
            self.text.prose("", &heading);
        }
    }

    fn evidence(&mut self, item: &Item) {
        let sign = &item.sign;
        if sign.witness().is_some() && !sign.evidence.is_empty() {
            self.text.gap();
            self.text
                .trace(sign.evidence.iter().take(SHOWN_TRACE_LINES));
        }
        if let Some(race) = self.report.setting.races.get(&item.pair) {
            self.text.gap();
            self.text.trace(race);
        }
        if let Some(repeat) = self.report.repeats.get(&item.id) {
            self.text.gap();
            self.text.prose(INDENT, "To see it again:");
            self.text.command(&repeat.command);
        }
    }

    fn lines(&mut self, lines: &Reached, title: &str) {
        let Reached {
            ran,
            missed,
            untold,
            declarations,
        } = lines;
        if ran.len() + missed.len() + untold.len() + declarations == 0 {
            return;
        }
        self.text.gap();
        self.text.prose("", title);
        let mut quotes = SHOWN_MISSED_LINES;
        for (words, lines, is_quoted) in [
            ("ran", ran, false),
            ("never ran", missed, true),
            (UNTOLD, untold, false),
        ] {
            for lines in lines.chunk_by(|a, b| (&a.file, &a.function) == (&b.file, &b.function)) {
                let function = lines[0].function.iter().map(|name| format!(" in {name}()"));
                self.text.prose(
                    "  ",
                    &format!("{words}: {}{}", ranges(lines), String::from_iter(function)),
                );
                for line in lines.iter().take(if is_quoted { quotes } else { 0 }) {
                    self.text.prose(INDENT, &line.text);
                    quotes -= 1;
                }
            }
        }
        if *declarations > 0 {
            self.text.prose(
                "  ",
                &format!("declarations and macros, which do not run: {declarations}"),
            );
        }
    }
}

/// Such as "cq.c:3, 7-9", for the lines of one file.
fn ranges(lines: &[ChangedLine]) -> String {
    let range = |run: &[ChangedLine]| match run {
        [first, .., last] => format!("{}-{}", first.number, last.number),
        _ => run[0].number.to_string(),
    };
    let runs = lines.chunk_by(|a, b| a.number + 1 == b.number);
    let name = lines[0].file.file_name().unwrap_or_default().display();
    format!("{name}:{}", Vec::from_iter(runs.map(range)).join(", "))
}

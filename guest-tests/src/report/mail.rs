//! A report as plain text, fit for a reply on a list.

use textwrap::{Options, WordSplitter, WrapAlgorithm};

use super::changed::{ChangedLine, Reached, UNTOLD};
use super::whole::{Report, SIDES, title};
use crate::judge::{Item, Kind};
use crate::output::printable;

const WIDTH: usize = 72;
const INDENT: &str = "    ";
const SHOWN_TRACE_LINES: usize = 80;
const SHOWN_MISSED_LINES: usize = 40;
const SHOWN_DIFFERENCES: usize = 30;
const SHOWN_VALUES: usize = 8;
const SHOWN_HASH: usize = 16;

struct Text<'a> {
    report: &'a Report,
    text: String,
}

pub fn render(report: &Report) -> String {
    let mut mail = Text {
        report,
        // It is not broken, for a reader may go by this line alone.
        text: format!("manatest: {}\n", report.headline()),
    };
    for one in report.breakages() {
        mail.gap();
        mail.prose("", &format!("new: {}", one.id));
        one.place()
            .iter()
            .for_each(|place| mail.prose(INDENT, place));
        mail.gap();
        mail.trace(
            one.evidence
                .iter()
                .map(String::as_str)
                .take(SHOWN_TRACE_LINES),
        );
    }
    mail.items(Kind::New);
    mail.items(Kind::Unconfirmed);
    for why in report.untested() {
        mail.gap();
        mail.prose("", &format!("untested: {why}"));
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
            mail.gap();
            mail.prose("", &format!("Which changed lines ran is not known: {why}."));
        }
        None => {}
    }
    mail.gap();
    let mut folded = 0;
    for item in report.comparison.of(Kind::Unchanged) {
        let is_partly_fixed = item.elsewhere.iter().any(|(kind, _)| *kind == Kind::Fixed);
        if report.lists_unchanged || is_partly_fixed {
            mail.heading(item);
        } else {
            folded += 1;
        }
        if is_partly_fixed {
            mail.prose(INDENT, &report.history(item));
        }
    }
    if folded > 0 {
        mail.prose(
            "",
            &format!("Problems that the base has too: {folded}; --unchanged lists them."),
        );
    }
    mail.text.trim_end().to_owned() + "\n"
}

impl Text<'_> {
    fn gap(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Further lines are indented, so that no text of a guest's or a patch's can begin one.
    fn prose(&mut self, indent: &str, text: &str) {
        let options = Options::new(WIDTH)
            .initial_indent(indent)
            .subsequent_indent(INDENT);
        let options = options
            .word_splitter(WordSplitter::NoHyphenation)
            .wrap_algorithm(WrapAlgorithm::FirstFit);
        self.text += &textwrap::fill(&printable(&self.report.setting.private.hide(text)), options);
        self.text.push('\n');
    }

    fn trace<'a>(&mut self, lines: impl Iterator<Item = &'a str>) {
        for line in lines {
            self.text += format!(
                "{INDENT}{}",
                printable(&self.report.setting.private.hide(line))
            )
            .trim_end();
            self.text.push('\n');
        }
    }

    fn command(&mut self, command: &str) {
        let words = shlex::split(command).unwrap_or_default();
        let mut line = format!("{INDENT} ");
        for word in words {
            let word = printable(&manasim_qemu::shell_words([self
                .report
                .setting
                .private
                .hide(&word)]));
            if line.chars().count() + word.chars().count() + 3 > WIDTH {
                self.text += &format!("{line} \\\n");
                line = format!("{INDENT}   ");
            }
            line += &format!(" {word}");
        }
        self.text += &format!("{line}\n");
    }

    fn setting(&mut self) {
        let report = self.report;
        self.gap();
        for (side, (kernel, drivers)) in SIDES.iter().zip(&report.setting.sides) {
            self.prose("", &format!("The {side} side is {kernel}"));
            for subject in &drivers.patches {
                self.prose("  ", &format!("with {subject}"));
            }
            // Those that were built here are known by their patches.
            let is_users = drivers.patchset_hash().is_none();
            for (name, hash) in drivers.modules.iter().filter(|_| is_users) {
                let start = hash.get(..SHOWN_HASH).unwrap_or(hash);
                self.prose("  ", &format!("{name}.ko has the SHA-256 {start}..."));
            }
        }
        if !report.pairs.is_empty() {
            let (count, version) = (report.comparison.tested, env!("CARGO_PKG_VERSION"));
            self.prose(
                "",
                &format!("Cases tested on the emulated device, manasim {version}: {count}"),
            );
        }
        for remark in &report.setting.remarks {
            self.prose("", &format!("Note: {remark}."));
        }
        if !report.setting.warnings.is_empty() {
            self.gap();
            self.prose("", "The compiler warns:");
            self.trace(report.setting.warnings.trim_start().lines());
        }
    }

    fn mishap(&mut self) {
        if let Some(text) = &self.report.setting.mishap {
            let mut lines = text.lines();
            self.gap();
            self.prose(
                "",
                &format!("untested: {}", lines.next().unwrap_or_default()),
            );
            self.trace(lines);
        }
    }

    fn items(&mut self, kind: Kind) {
        for item in self.report.comparison.of(kind) {
            self.gap();
            self.heading(item);
            self.prose(INDENT, &self.report.history(item));
            if kind != Kind::Fixed {
                self.evidence(item);
            } else if let (Some(_), Some(symptom)) = (&item.sign.label, item.sign.evidence.first())
            {
                self.prose(INDENT, &format!("On the base: {symptom}"));
            }
        }
    }

    fn differences(&mut self) {
        let all = &self.report.setting.differences;
        for one in all.iter().take(SHOWN_DIFFERENCES) {
            self.gap();
            self.prose("", &format!("changed: {}", one.topic));
            for (side, values) in SIDES.iter().zip([&one.values.base, &one.values.patched]) {
                let (shown, rest) = values.split_at(SHOWN_VALUES.min(values.len()));
                let more = (!rest.is_empty()).then(|| format!("and {} more", rest.len()));
                for value in shown.iter().chain(&more) {
                    self.prose(INDENT, &format!("{:9}{value}", format!("{side}:")));
                }
            }
            let repeat = self.report.repeats.get(&one.topic.to_string());
            let file = repeat.and_then(|it| Some(format!(", which is {}", it.file.as_ref()?.0)));
            self.prose(
                INDENT,
                &format!("In {}{}.", one.case, file.unwrap_or_default()),
            );
        }
        if all.len() > SHOWN_DIFFERENCES {
            self.gap();
            self.prose(
                "",
                &format!("check.html has all {} differences.", all.len()),
            );
        }
    }

    fn heading(&mut self, item: &Item) {
        let heading = format!("{}: {}", item.kind, title(item));
        if item.sign.label.is_some() {
            // It is not broken, for a script looks for the id on this line.
            self.text += &format!(
                "{}\n",
                printable(&self.report.setting.private.hide(&heading))
            );
        } else {
            self.prose("", &heading);
        }
    }

    fn evidence(&mut self, item: &Item) {
        let sign = &item.sign;
        if sign.witness().is_some() && !sign.evidence.is_empty() {
            self.gap();
            self.trace(
                sign.evidence
                    .iter()
                    .map(String::as_str)
                    .take(SHOWN_TRACE_LINES),
            );
        }
        if let Some(repeat) = self.report.repeats.get(&item.id) {
            self.gap();
            self.prose(INDENT, "To see it again:");
            self.command(&repeat.command);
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
        self.gap();
        self.prose("", title);
        let mut quotes = SHOWN_MISSED_LINES;
        for (words, lines, is_quoted) in [
            ("ran", ran, false),
            ("never ran", missed, true),
            (UNTOLD, untold, false),
        ] {
            for lines in lines.chunk_by(|a, b| (&a.file, &a.function) == (&b.file, &b.function)) {
                let function = lines[0].function.iter().map(|name| format!(" in {name}()"));
                self.prose(
                    "  ",
                    &format!("{words}: {}{}", ranges(lines), String::from_iter(function)),
                );
                for line in lines.iter().take(if is_quoted { quotes } else { 0 }) {
                    self.prose(INDENT, &line.text);
                    quotes -= 1;
                }
            }
        }
        if *declarations > 0 {
            self.prose(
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

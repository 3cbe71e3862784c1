//! Giving a guest a job, and waiting for its end.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::console::CONSOLE_DEADLINE;
use super::deadline::Deadline;
use super::drivers::Loading;
use super::running::{Guest, Sink, Source, Stop};
use crate::channel::{Exit, FromGuest, Input, Job, Stream, ToGuest, WORK_FOLDER};
use crate::evidence::WarnCount;
use crate::kernel_log::end_marker;

const CALL_DEADLINE: Duration = Duration::from_secs(180);

fn aside(_: Source, bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}

impl Guest {
    pub fn begin(&mut self, label: &str, argv: Vec<OsString>, folder: &Path, input: Input) {
        let number = self.next_job();
        self.tell(&ToGuest::Run(Job {
            argv,
            folder: folder.into(),
            number,
            label: label.to_owned(),
            input,
        }));
    }

    pub(super) fn next_job(&mut self) -> u32 {
        self.job_start = self.log_length();
        self.jobs += 1;
        self.job = self.jobs;
        self.jobs
    }

    /// Waits for the job's end, and for the kernel log to catch up with it.
    pub fn wait_for_exit(&mut self, deadline: Deadline, sink: Sink) -> Result<Exit, Stop> {
        let exit = loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::Exited(exit)) if exit.job == self.jobs => break exit,
                Some(FromGuest::Booted) => return Err(self.explain_boot()),
                _ => {}
            }
        };
        if exit.is_marked {
            self.overdue = self.wait_for_marker(sink)?;
        }
        let warnings = exit
            .warn_count
            .map(|count| count.saturating_sub(self.earlier_warnings));
        if let (Some(count @ 1..), None) = (warnings, &self.overdue) {
            let lines = self.log_length();
            self.evidence.warn_counts.push(WarnCount { count, lines });
        }
        Ok(exit)
    }

    /// Returns the job's end marker if that has not come in time.
    fn wait_for_marker(&mut self, sink: Sink) -> Result<Option<String>, Stop> {
        let (marker, deadline) = (end_marker(self.jobs), self.deadline(CONSOLE_DEADLINE));
        let sink = &mut |_, bytes: &[u8]| sink(Source::Background, bytes);
        match self.wait_for_match(self.job_start, |line| line == marker, deadline, sink) {
            Ok(_) => Ok(None),
            Err(Stop::TimedOut) => Ok(Some(marker)),
            Err(stop) => Err(stop),
        }
    }

    /// Kills the running job and what it has started.
    pub fn kill_job(&self) {
        self.tell(&ToGuest::Kill { job: self.job });
    }

    /// Returns the command's status.
    pub fn run(&mut self, label: &str, argv: &[&str], sink: Sink) -> Result<u8, Stop> {
        let deadline = self.deadline(CALL_DEADLINE);
        self.begin(
            label,
            argv.iter().map(OsString::from).collect(),
            WORK_FOLDER.as_ref(),
            Input::None,
        );
        Ok(self.wait_for_exit(deadline, sink)?.status)
    }

    /// Waits for the boot, and loads the drivers.
    pub fn bring_up(&mut self) -> Result<()> {
        self.wait_for_boot(&mut aside)?;
        ensure!(
            matches!(self.load_drivers(&mut aside)?, Loading::Done),
            "the drivers did not load"
        );
        Ok(())
    }

    /// Runs `script` with `words` as its arguments, and returns what it prints.
    pub fn call(&mut self, script: &str, words: &[&str]) -> Result<String> {
        let (label, mut output) = (words.join(" "), Vec::new());
        let sink = &mut |source, bytes: &[u8]| match source {
            Source::Job(Stream::Stdout) => output.extend(bytes),
            _ => aside(source, bytes),
        };
        let argv = [&["bash", "-c", script, "script"], words].concat();
        let status = self
            .run(&label, &argv, sink)
            .with_context(|| label.clone())?;
        ensure!(status == 0, "{label} failed");
        Ok(String::from_utf8_lossy(&output).into_owned())
    }
}

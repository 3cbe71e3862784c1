//! The jobs that manatest itself gives a guest.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::drivers::Loading;
use super::running::{Guest, Sink, Source, Stop};
use crate::channel::{Input, Stream, WORK_FOLDER};

const CALL_DEADLINE: Duration = Duration::from_secs(180);

fn aside(_: Source, bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}

impl Guest {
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

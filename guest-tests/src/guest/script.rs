//! Driving a guest by the functions of a shell script, where no scenario is wanted.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Guest;
use crate::channel::{Input, Stream, WORK_FOLDER};

const CALL_DEADLINE: Duration = Duration::from_secs(180);

fn aside(_: Stream, bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}

impl Guest {
    /// Waits for the boot, and loads the drivers.
    pub fn bring_up(&mut self) -> Result<()> {
        self.wait_for_boot(&mut aside)?;
        ensure!(
            self.load_drivers(&mut aside)? == 0,
            "the drivers did not load"
        );
        Ok(())
    }

    /// Runs `script` with `words` as its arguments, and returns what it prints.
    pub fn call(&mut self, script: &str, words: &[&str]) -> Result<String> {
        let (label, mut output) = (words.join(" "), Vec::new());
        let argv = ["bash", "-c", script, "script"]
            .into_iter()
            .chain(words.iter().copied());
        self.begin(
            &label,
            argv.map(OsString::from).collect(),
            WORK_FOLDER.as_ref(),
            Input::None,
        );
        let sink = &mut |stream, bytes: &[u8]| match stream {
            Stream::Stdout => output.extend(bytes),
            Stream::Stderr => aside(stream, bytes),
        };
        let status = self
            .wait_for_exit(self.deadline(CALL_DEADLINE), sink)
            .with_context(|| label.clone())?;
        ensure!(status == 0, "{label} failed");
        Ok(String::from_utf8_lossy(&output).into_owned())
    }
}

//! What the steps print, on either stream.

use std::borrow::Cow;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::channel::Stream;

/// How much of a step's output is searched, and how much of a scenario's kept.
const MAX_STEP_OUTPUT: usize = 16 << 20;
const MAX_TRANSCRIPT: usize = 256 << 20;
const SHOWN_LINES: usize = 30;
const SHOWN_COLUMNS: usize = 1000;

pub struct Transcript {
    file: File,
    written: usize,
    of_step: Vec<u8>,
}

impl Transcript {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            file: File::create(path)?,
            written: 0,
            of_step: Vec::new(),
        })
    }

    pub fn log(&mut self, bytes: &[u8]) {
        self.written += bytes.len();
        if self.written <= MAX_TRANSCRIPT {
            // The verdict does not depend on this file.
            let _ = self.file.write_all(bytes);
        }
    }

    pub fn sink(&mut self) -> impl FnMut(Stream, &[u8]) {
        |_, bytes| {
            self.log(bytes);
            if self.of_step.len() > 2 * MAX_STEP_OUTPUT {
                self.of_step.drain(..MAX_STEP_OUTPUT);
            }
            self.of_step.extend(bytes);
        }
    }

    pub fn of_step(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.of_step)
    }

    /// Ends a step, and returns the last lines that it printed.
    pub fn take_tail(&mut self) -> Vec<String> {
        let output = self.of_step();
        let cut = |line: &str| line.chars().take(SHOWN_COLUMNS).collect();
        let mut lines: Vec<_> = output.lines().rev().take(SHOWN_LINES).map(cut).collect();
        lines.reverse();
        self.of_step.clear();
        lines
    }
}

//! What the steps print, on either stream.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use memchr::memmem;
use sha2::{Digest, Sha256};

use crate::guest::Source;

const MAX_TRANSCRIPT: usize = 256 << 20;
const TAIL_SIZE: usize = 256 << 10;
const SHOWN_LINES: usize = 30;
const REPORTED_LINES: usize = 100;
const SHOWN_COLUMNS: usize = 1000;

pub struct Transcript {
    file: File,
    written: usize,
    tail: Vec<u8>,
    /// Of all that a step prints, if that is a report.
    report: Option<Sha256>,
    pub expected: Expected,
}

/// Finds texts, one after the other, in output of any length.
#[derive(Default)]
pub struct Expected {
    missing: VecDeque<String>,
    /// The end of the output so far, in which the next text may have begun.
    rest: Vec<u8>,
}

impl Expected {
    pub fn new(texts: &[String]) -> Self {
        let texts = texts.iter().filter(|text| !text.is_empty());
        Self {
            missing: texts.cloned().collect(),
            rest: Vec::new(),
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.rest.extend(bytes);
        while let Some(text) = self.missing.front() {
            let Some(start) = memmem::find(&self.rest, text.as_bytes()) else {
                break;
            };
            self.rest.drain(..start + text.len());
            self.missing.pop_front();
        }
        let kept = self.missing.front().map_or(0, String::len);
        self.rest.drain(..self.rest.len().saturating_sub(kept));
    }

    pub fn first_missing(&self) -> Option<&String> {
        self.missing.front()
    }
}

impl Transcript {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            file: File::create(path)?,
            written: 0,
            tail: Vec::new(),
            report: None,
            expected: Expected::default(),
        })
    }

    pub fn log(&mut self, bytes: &[u8]) {
        self.written += bytes.len();
        if self.written <= MAX_TRANSCRIPT {
            // The verdict does not depend on this file.
            let _ = self.file.write_all(bytes);
        }
    }

    pub fn sink(&mut self) -> impl FnMut(Source, &[u8]) {
        |source, bytes| {
            self.log(bytes);
            if self.tail.len() > 2 * TAIL_SIZE {
                self.tail.drain(..self.tail.len() - TAIL_SIZE);
            }
            self.tail.extend(bytes);
            self.report.iter_mut().for_each(|hash| hash.update(bytes));
            if source != Source::Background {
                self.expected.add(bytes);
            }
        }
    }

    /// Reports are compared, so no part of this step's output may go unseen.
    pub fn begin_report(&mut self) {
        self.report = Some(Sha256::new_with_prefix(&self.tail));
    }

    /// Ends a step, and returns the last lines that were printed during it.
    pub fn take_tail(&mut self) -> Vec<String> {
        let (tail, report) = (std::mem::take(&mut self.tail), self.report.take());
        let most = report.as_ref().map_or(SHOWN_LINES, |_| REPORTED_LINES);
        let cut = |line: &str| line.chars().take(SHOWN_COLUMNS).collect();
        let text = String::from_utf8_lossy(&tail);
        let mut lines: Vec<String> = text.lines().rev().take(most).map(cut).collect();
        if let Some(hash) = report.filter(|_| !text.lines().rev().eq(&lines)) {
            let hash = hex::encode(&hash.finalize()[..8]);
            lines.push(format!("(not all is shown; the whole has the hash {hash})"));
        }
        lines.reverse();
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_that_is_cut_still_differs_wherever_its_output_does() {
        let report = |first: &str, count| {
            let mut transcript = Transcript::create(Path::new("/dev/null")).unwrap();
            transcript.begin_report();
            for text in [first, &"same\n".repeat(count)] {
                transcript.sink()(Source::Background, text.as_bytes());
            }
            transcript.take_tail()
        };
        assert_eq!(report("old\n", REPORTED_LINES - 1)[0], "old");
        for count in [REPORTED_LINES, TAIL_SIZE] {
            assert_ne!(report("old\n", count), report("new\n", count));
            assert_eq!(report("old\n", count), report("old\n", count));
        }
        let wide = "x".repeat(SHOWN_COLUMNS);
        assert_ne!(report(&wide, 1), report(&format!("{wide}y"), 1));
    }

    #[test]
    fn texts_are_found_in_their_order_however_the_output_is_cut() {
        for size in 1..12 {
            let missing = |texts: &[&str]| {
                let mut search =
                    Expected::new(&Vec::from_iter(texts.iter().map(|&text| text.to_owned())));
                b"one two three"
                    .chunks(size)
                    .for_each(|piece| search.add(piece));
                search.first_missing().cloned()
            };
            assert_eq!(missing(&["one t", "", "three"]), None);
            assert_eq!(missing(&["two", "one"]).unwrap(), "one");
            assert_eq!(missing(&["two", "wo"]).unwrap(), "wo");
        }
    }
}

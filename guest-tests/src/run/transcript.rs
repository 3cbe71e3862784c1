//! What the steps print, on either stream.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use memchr::memmem;

use crate::guest::Source;

const MAX_TRANSCRIPT: usize = 256 << 20;
const TAIL_SIZE: usize = 256 << 10;
const SHOWN_LINES: usize = 30;
const SHOWN_COLUMNS: usize = 1000;

pub struct Transcript {
    file: File,
    written: usize,
    tail: Vec<u8>,
    pub expected: Search,
}

/// Finds texts, one after the other, in output of any length.
#[derive(Default)]
pub struct Search {
    missing: VecDeque<String>,
    /// The end of the output so far, in which the next text may have begun.
    rest: Vec<u8>,
}

impl Search {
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
            expected: Search::default(),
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
            if source != Source::Background {
                self.expected.add(bytes);
            }
        }
    }

    /// Ends a step, and returns the last lines that were printed during it.
    pub fn take_tail(&mut self) -> Vec<String> {
        let tail = std::mem::take(&mut self.tail);
        let cut = |line: &str| line.chars().take(SHOWN_COLUMNS).collect();
        let mut lines: Vec<_> = String::from_utf8_lossy(&tail)
            .lines()
            .rev()
            .take(SHOWN_LINES)
            .map(cut)
            .collect();
        lines.reverse();
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_are_found_in_their_order_however_the_output_is_cut() {
        for size in 1..12 {
            let missing = |texts: &[&str]| {
                let mut search =
                    Search::new(&Vec::from_iter(texts.iter().map(|&text| text.to_owned())));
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

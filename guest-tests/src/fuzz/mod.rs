//! Fuzz targets.

mod edits;
mod files;
mod runs;

use arbitrary::Unstructured;

pub use self::files::{files, module};
pub use self::runs::{console, results};
use crate::commands::explore;

/// Reads the input as a file of a corpus, and as changes to an `exploration.json`.
pub fn corpus(input: &[u8]) {
    explore::fuzz::program(input);
    explore::fuzz::state(|state| edits::edit(state, &mut Unstructured::new(input)));
}

#[test]
fn a_search_goes_on_from_any_corpus_and_state() {
    let sample = explore::fuzz::sample_file();
    manasim::fuzz::on_mutations(&[sample.as_bytes()], 1000, explore::fuzz::program);
    manasim::fuzz::on_noise(500, corpus);
}

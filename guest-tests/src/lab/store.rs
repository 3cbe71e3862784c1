//! Outcomes on the disk, each in a file that is named by all that it depends on.
//!
//! The keys are digests of contents, the program's too. So a copy of the store serves on another
//! machine, and only the program that has written a file reads that.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use manasim_subject::Depot;

use super::outcome::Outcome;

/// In bytes. The subjects that were used longest ago go first.
const LIMIT: u64 = 1 << 30;
/// Of one subject. Each takes some 20 KB.
const MOST_OUTCOMES: usize = 20_000;

/// The part that is one subject's.
pub struct Store {
    folder: PathBuf,
    count: AtomicUsize,
    _held: File,
}

impl Store {
    /// A cache that cannot be written only costs time.
    pub fn open(depot: &Depot, subject: &str) -> Option<Self> {
        let (folder, _held) = depot.hold_outcomes(subject, LIMIT)?;
        let count = fs::read_dir(&folder).ok()?.count().into();
        Some(Self {
            folder,
            count,
            _held,
        })
    }

    /// A file that is damaged counts as none.
    pub fn get(&self, key: &str) -> Option<Outcome> {
        let mut text = Vec::new();
        let file = File::open(self.folder.join(key)).ok()?;
        GzDecoder::new(file).read_to_end(&mut text).ok()?;
        serde_json::from_slice(&text).ok()
    }

    /// A reader finds all of it or nothing, even if the writer is killed.
    pub fn put(&self, key: &str, outcome: &Outcome) -> Result<()> {
        if self.count.fetch_add(1, Ordering::Relaxed) < MOST_OUTCOMES {
            let file = tempfile::NamedTempFile::new_in(&self.folder)?;
            let mut file = GzEncoder::new(file, Compression::fast());
            file.write_all(&serde_json::to_vec(outcome)?)?;
            file.finish()?.persist(self.folder.join(key))?;
        }
        Ok(())
    }

    pub fn discard(self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

#[cfg(test)]
mod tests {
    use manasim_subject::Sources;

    use super::*;

    #[test]
    fn an_outcome_is_found_by_its_keys_alone_and_not_if_it_is_damaged() {
        let cache = tempfile::TempDir::new().unwrap();
        let sources = Sources {
            cache: Some(cache.path().into()),
            ..Sources::default()
        };
        let depot = Depot::new(sources).unwrap();
        let open = |subject: &str| Store::open(&depot, &subject.repeat(16)).unwrap();
        let outcome = Outcome {
            cost: 7,
            ..Outcome::default()
        };
        open("a").put("key", &outcome).unwrap();
        assert_eq!(open("a").get("key").unwrap().cost, 7);
        assert!(open("a").get("other").is_none() && open("b").get("key").is_none());

        let file = open("a").folder.join("key");
        let bytes = fs::read(&file).unwrap();
        fs::write(file, &bytes[..bytes.len() - 4]).unwrap();
        assert!(open("a").get("key").is_none());
    }
}

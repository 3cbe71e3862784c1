//! What a sweep has done so far, so that an interrupted one can go on.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::point::Point;
use super::trial::Tried;
use crate::evidence::Drivers;
use crate::made;
use crate::scenario::TimeChoice;

pub const FILE: &str = "unfinished.jsonl";

/// The first line. Each later one is what has come of a point.
#[derive(Serialize, Deserialize)]
pub struct Header {
    /// A digest of all that the results depend on, this program's version too.
    pub identity: String,
    pub guest: String,
    #[serde(default)]
    pub drivers: Drivers,
    pub boot_cpu_seconds: f64,
    pub points: Vec<Point>,
    #[serde(default)]
    pub time: Option<TimeChoice>,
    /// The workload has passed twice in one guest.
    #[serde(default)]
    pub reuses_guests: bool,
}

pub struct Journal {
    path: PathBuf,
    file: File,
    pub header: Option<Header>,
    pub done: BTreeMap<String, Tried>,
}

impl Journal {
    pub fn open(out: &Path, identity: &str) -> Result<Self> {
        let path = out.join(FILE);
        made::begin_appending(&path)?;
        let file = File::options().append(true).create(true).open(&path);
        let mut file = file.with_context(|| format!("cannot write {}", path.display()))?;
        let mut bytes = fs::read(&path)?;
        // An interruption can cut the last line short.
        bytes.truncate(
            bytes
                .iter()
                .rposition(|&byte| byte == b'\n')
                .map_or(0, |end| end + 1),
        );
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
        let header = lines.next().map(serde_json::from_slice::<Header>);
        ensure!(
            header.as_ref().is_none_or(|header| header
                .as_ref()
                .is_ok_and(|header| header.identity == identity)),
            "{} is from a sweep with another workload, kernel or options; delete it, or choose another --out",
            path.display()
        );
        let checks = lines.flat_map(serde_json::from_slice::<Tried>);
        let done = checks
            .map(|tried| (tried.check.name.clone(), tried))
            .collect();
        file.set_len(bytes.len() as u64)?;
        file.seek(std::io::SeekFrom::End(0))?;
        Ok(Self {
            path,
            file,
            header: header.transpose()?,
            done,
        })
    }

    pub fn append(&self, line: &impl Serialize) -> Result<()> {
        let written =
            (&self.file).write_all(format!("{}\n", serde_json::to_string(line)?).as_bytes());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// The next sweep in this folder starts anew.
    pub fn close(self) {
        made::remove(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::{Check, Outcome};

    #[test]
    fn it_resumes_past_a_torn_line_and_only_the_same_sweep() {
        let out = tempfile::tempdir().unwrap();
        let open = |identity| Journal::open(out.path(), identity);
        let mut journal = open("one").unwrap();
        let header = Header {
            identity: "one".into(),
            guest: String::new(),
            drivers: Drivers::default(),
            boot_cpu_seconds: 0.0,
            points: Vec::new(),
            time: None,
            reuses_guests: false,
        };
        journal.append(&header).unwrap();
        for name in ["a", "b"] {
            journal.append(&Check::new(name, Outcome::Passed)).unwrap();
            journal.file.write_all(br#"{"name": "c"#).unwrap();
            journal = open("one").unwrap();
        }
        assert_eq!(Vec::from_iter(journal.done.keys()), ["a", "b"]);
        assert!(
            open("two")
                .err()
                .unwrap()
                .to_string()
                .contains("another workload")
        );
    }
}

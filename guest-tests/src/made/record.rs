//! The record that an output folder keeps of what we have made in it.
//!
//! A line is added before the change that it tells of, so a kill leaves nothing unaccounted for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{names, released};

pub const FILE: &str = ".manatest-files";
/// How the name of a file begins until it is whole.
const DRAFT: &str = ".manatest-draft-";
const VERSION: u32 = 1;
/// How many outdated lines the file may gather.
const SLACK: usize = 5000;

/// The first line. Each later one is a path and a [`Fact`].
#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    /// An older file may be ours without being listed.
    since: SystemTime,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fact {
    /// The file is ours while it has this digest.
    Sha256(String),
    /// The file is ours, and is still being written.
    Growing,
    /// We have made the folder.
    Folder,
    /// The logs in the folder are ours, and are still being written.
    Logs,
}

impl Fact {
    pub fn of(mut contents: impl io::Read) -> io::Result<Self> {
        let mut hash = Sha256::new();
        io::copy(&mut contents, &mut hash)?;
        Ok(Self::Sha256(format!("{:x}", hash.finalize())))
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        Self::of(File::open(path)?)
    }
}

/// Its methods take absolute paths under `root`.
pub struct Record {
    pub root: PathBuf,
    /// What the command reads. It counts as the user's, whoever has made it.
    pub inputs: Vec<PathBuf>,
    header: Header,
    facts: BTreeMap<PathBuf, Vec<Fact>>,
    /// The folders that have been searched for what is older than the record.
    searched: BTreeSet<PathBuf>,
    /// There is none while the file lacks something that is known here.
    file: Option<File>,
    added_lines: usize,
}

/// A reader finds the old file or the new one, even if the writer is killed.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut draft = tempfile::Builder::new()
        .prefix(DRAFT)
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    Ok(draft.persist(path)?)
}

pub fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

pub fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|it| it.to_str()).unwrap_or("")
}

/// A link to one is none.
pub fn is_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_file())
}

impl Record {
    /// It writes nothing until there is something to note.
    pub fn open(root: PathBuf) -> Result<Self> {
        let mut record = Self {
            inputs: Vec::new(),
            header: Header {
                version: VERSION,
                since: SystemTime::now(),
            },
            facts: BTreeMap::new(),
            searched: BTreeSet::new(),
            file: None,
            added_lines: 0,
            root,
        };
        let path = record.root.join(FILE);
        if path.symlink_metadata().is_ok() {
            let failure = || format!("cannot read {} as a record of manatest's", path.display());
            record.read(&path).with_context(failure)?;
            record.settle();
        }
        Ok(record)
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        ensure!(is_file(path), "it is not a file");
        let bytes = fs::read(path)?;
        let mut lines = bytes.split(|&byte| byte == b'\n');
        self.header = serde_json::from_slice(lines.next().unwrap_or_default())?;
        let version = self.header.version;
        ensure!(
            version == VERSION,
            "this release reads format version {VERSION}, not {version}"
        );
        // A kill can cut the last line short.
        for (path, fact) in lines.flat_map(serde_json::from_slice::<(PathBuf, Fact)>) {
            self.facts
                .entry(self.root.join(path))
                .or_default()
                .push(fact);
        }
        Ok(())
    }

    fn line(&self, path: &Path, fact: &Fact) -> io::Result<String> {
        let path = path.strip_prefix(&self.root).unwrap_or(path);
        Ok(serde_json::to_string(&(path, fact))? + "\n")
    }

    /// Brings the file up to date.
    pub fn save(&mut self) -> io::Result<&mut File> {
        let file = match self.file.take().filter(|_| self.added_lines < SLACK) {
            Some(file) => file,
            None => {
                let mut text = serde_json::to_string(&self.header)? + "\n";
                for (path, facts) in &self.facts {
                    for fact in facts {
                        text += &self.line(path, fact)?;
                    }
                }
                self.added_lines = 0;
                replace(&self.root.join(FILE), text.as_bytes())?
            }
        };
        Ok(self.file.insert(file))
    }

    pub fn has(&self, path: &Path, fact: &Fact) -> bool {
        self.facts
            .get(path)
            .is_some_and(|facts| facts.contains(fact))
    }

    pub fn note(&mut self, path: &Path, fact: Fact) -> io::Result<()> {
        if !self.has(path, &fact) {
            let line = self.line(path, &fact)?;
            self.save()?.write_all(line.as_bytes())?;
            self.added_lines += 1;
            self.facts.entry(path.to_owned()).or_default().push(fact);
        }
        Ok(())
    }

    /// Forgets all else of `path`, once a change to it is made.
    pub fn keep_only(&mut self, path: &Path, fact: Option<Fact>) {
        match fact {
            Some(fact) => self.facts.insert(path.to_owned(), vec![fact]),
            None => self.facts.remove(path),
        };
    }

    /// Whether `path` is a file that we have made, and that nobody has changed since.
    pub fn owns(&mut self, path: &Path) -> bool {
        let (folder, name) = (path.parent().unwrap_or(path), name_of(path));
        if !is_file(path) || self.is_input(path) {
            return false;
        }
        self.adopt_older_files(folder);
        name.starts_with(DRAFT)
            || (names::is_log(name) && self.has(folder, &Fact::Logs))
            || self.has(path, &Fact::Growing)
            || (self.facts.contains_key(path)
                && Fact::of_file(path).is_ok_and(|it| self.has(path, &it)))
    }

    pub fn is_input(&self, path: &Path) -> bool {
        !self.inputs.is_empty()
            && path
                .canonicalize()
                .is_ok_and(|it| self.inputs.contains(&it))
    }

    fn adopt_older_files(&mut self, folder: &Path) {
        if !self.searched.insert(folder.to_owned()) {
            return;
        }
        let is_older = |path: &&PathBuf| {
            let time = path.symlink_metadata().and_then(|it| it.modified());
            is_file(path)
                && !self.facts.contains_key(*path)
                && time.is_ok_and(|it| it <= self.header.since)
        };
        let all = children(folder);
        let names = Vec::from_iter(all.iter().filter(is_older).map(|it| name_of(it).to_owned()));
        for name in released::recognise(folder, folder == self.root, &names) {
            let path = folder.join(name);
            self.keep_only(&path, Fact::of_file(&path).ok());
            self.facts
                .entry(folder.to_owned())
                .or_insert(vec![Fact::Folder]);
            self.file = None;
        }
    }

    /// Takes the digests of what was still being written, and forgets what is gone.
    fn settle(&mut self) {
        let mut finished = Vec::new();
        for (path, facts) in &mut self.facts {
            if facts.contains(&Fact::Logs) {
                let files = children(path).into_iter();
                finished.extend(files.filter(|file| names::is_log(name_of(file))));
            }
            if facts.contains(&Fact::Growing) {
                finished.push(path.clone());
            }
            facts.retain(|fact| !matches!(fact, Fact::Logs | Fact::Growing));
        }
        for path in finished.iter().filter(|path| is_file(path)) {
            self.keep_only(path, Fact::of_file(path).ok());
        }
        self.facts
            .retain(|path, facts| !facts.is_empty() && path.exists());
    }

    /// A folder with nothing of ours keeps no record.
    pub fn close(mut self) -> io::Result<()> {
        if self.file.take().is_none() && self.added_lines == 0 {
            return Ok(());
        }
        self.settle();
        if self.facts.keys().all(|path| *path == self.root) {
            return fs::remove_file(self.root.join(FILE));
        }
        self.save().map(drop)
    }
}

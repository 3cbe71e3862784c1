//! The base's runs, and their cache. Only the program that wrote a file of it reads that.

use std::fs;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use manasim_qemu::{Fingerprint, Host, Kernel, UserspaceChoice, digest};

use super::cases::Case;
use super::rig::{Rig, Run};
use crate::evidence::Drivers;
use crate::guest;
use crate::options::GuestOptions;
use crate::output::say;
use crate::pool;
use crate::verdict::Verdict;

const KEPT_BASES: usize = 8;

pub struct Base {
    /// There is none where a guest depends on the user's files.
    folder: Option<(PathBuf, fs::File)>,
}

impl Base {
    pub fn open(host: &Host, options: &GuestOptions, kernel: &Kernel) -> Result<Self> {
        let has_own_root = matches!(options.userspace, Some(UserspaceChoice::Folder(_)));
        if has_own_root || options.are_exclusive() {
            return Ok(Self { folder: None });
        }
        let mut key = Fingerprint::default();
        guest::add_program_to(&mut key);
        host.qemu(kernel.arch())?.add_to(&mut key);
        kernel.add_to(&mut key)?;
        key.add((
            options.words(),
            host.must_use_kvm(),
            Vec::from_iter(Drivers::of(kernel).lines()),
        ));
        // A cache that cannot be written only costs time.
        let folder = host.hold_base(&key, KEPT_BASES);
        Ok(Self { folder })
    }

    fn file(&self, case: &Case) -> Option<PathBuf> {
        let name = digest(&case.identity());
        Some(self.folder.as_ref()?.0.join(name))
    }

    /// One run of each, made now unless the cache has it.
    pub fn runs(&self, rig: &Rig, cases: &[Case], jobs: NonZeroUsize) -> Vec<Run> {
        let load = |case| serde_json::from_slice(&fs::read(self.file(case)?).ok()?).ok();
        let mut runs: Vec<Option<Run>> = cases.iter().map(load).collect();
        let missing: Vec<_> = (0..cases.len())
            .filter(|&index| runs[index].is_none())
            .collect();
        if !missing.is_empty() {
            say(&format!("cases to run on the base: {}", missing.len()));
        }
        pool::for_each_with(
            &missing,
            jobs,
            |station, &index, activity| rig.at(station, &cases[index], None, activity).0,
            |done, run| {
                let (index, verdict) = (missing[done], run.record.judgement.verdict);
                if let Some(file) = self
                    .file(&cases[index])
                    .filter(|_| verdict != Verdict::CouldNotTest)
                {
                    let _ = save(&file, &run);
                }
                runs[index] = Some(run);
                format!("{} on the base {verdict}", cases[index].name())
            },
        );
        runs.into_iter().flatten().collect()
    }
}

fn save(path: &Path, run: &Run) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&serde_json::to_vec(run)?)?;
    Ok(file.persist(path).map(drop)?)
}

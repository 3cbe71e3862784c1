//! From messages to the patches that are meant, in their order.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use manasim_subject::{Checkout, Patch, Project, RECIPES, Recipe, Revision, is_of_drivers};

use super::mail::{self, Mail};
use super::revisions::{latest_postings, left_out};

pub(super) const MAX_SIZE: u64 = 32 << 20;
pub(super) const MAX_PATCHES: usize = 500;
const STANDARD_INPUT: &str = "-";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The folders of one that have whole mails.
const MAILDIR: [&str; 2] = ["cur", "new"];

/// A file, a folder or a range of commits that the user has named.
#[derive(Clone, Default)]
pub struct PatchFile {
    pub path: PathBuf,
    pub patches: Vec<Patch>,
    pub project: Project,
    /// A sentence for each message that is not applied, and for each that needs other patches.
    pub(super) remarks: Vec<String>,
    /// What its mails say that it goes on.
    pub(super) base_commit: Option<String>,
    /// The last commit of a range.
    pub tip: Option<Revision>,
    /// Of the numbered patches: the series' length, and their numbers.
    pub(super) places: Vec<(u32, u32)>,
}

impl PatchFile {
    pub fn load(path: &str) -> Result<Self> {
        let (path, mut room) = (Path::new(path), MAX_SIZE);
        let maildir = MAILDIR.map(|name| path.join(name));
        let is_maildir = maildir.iter().any(|folder| folder.is_dir());
        let files = if is_maildir {
            files_in(maildir.iter().filter(|folder| folder.is_dir()))?
        } else if path.is_dir() {
            files_in([&path.to_owned()])?
        } else {
            vec![path.to_owned()]
        };
        let (mut mails, mut left_out) = (Vec::new(), Vec::new());
        for (number, file) in files.into_iter().enumerate() {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let is_backup = name.starts_with(['.', '#']) || name.ends_with('~');
            if file != path && (file.is_dir() || is_backup) {
                left_out.push(format!(
                    "{name} is left out: it is a folder, a backup or hidden"
                ));
                continue;
            }
            let bytes = read(&file, &mut room).with_context(|| format!("cannot read {name}"))?;
            let name = if name == STANDARD_INPUT {
                "standard input"
            } else {
                &name
            };
            let mailbox = if is_maildir { 0 } else { number };
            let own = mail::read(name, &bytes)?.into_iter();
            mails.extend(own.map(|mail| Mail { mailbox, ..mail }));
        }
        if is_maildir {
            // The names of its files mean nothing.
            mails.sort_by_key(|mail| mail.date);
        }
        ensure!(
            path.is_dir()
                || mails
                    .iter()
                    .any(|mail| mail.diff.is_some() || !mail.title.is_empty()),
            "it is neither a unified diff nor a mail"
        );
        let mut file = Self::of(mails)?;
        file.remarks.extend(left_out);
        file.path = path.to_owned();
        let has_signs = |recipe: &&Recipe| {
            file.patches
                .iter()
                .any(|it| recipe.prefix_in(&it.diff).is_some())
        };
        let mut projects = Vec::from_iter(RECIPES.iter().filter(has_signs).map(|it| it.project));
        projects.extend(
            file.files()
                .any(|it| is_of_drivers(&it))
                .then_some(Project::Linux),
        );
        if let [one, other, ..] = projects[..] {
            bail!(
                "it has patches of {one} and of {other}; give those of each in a file of their own"
            );
        }
        file.project = projects.pop().unwrap_or_default();
        Ok(file)
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.patches.iter().flat_map(|patch| patch.files(1))
    }

    /// Paths that tell no project are those of a checkout that has them.
    pub fn claim_for(&mut self, checkout: &Checkout) {
        let is_there = self
            .files()
            .any(|file| checkout.folder.join(file).is_file());
        if self.project == Project::Linux && is_there && !self.files().any(|it| is_of_drivers(&it))
        {
            self.project = checkout.project;
        }
    }

    /// Takes so many patches off the end of `files`.
    pub fn drop_last(files: &mut [Self], mut count: usize) {
        for file in files.iter_mut().rev() {
            let kept = file.patches.len().saturating_sub(count);
            count -= file.patches.drain(kept..).count();
        }
    }

    pub(super) fn of(mails: Vec<Mail>) -> Result<Self> {
        let mut remarks = Vec::new();
        let mut leave = |mail: &Mail, why| remarks.push(left_out(mail, why));
        let mut kept: Vec<&Mail> = Vec::new();
        for mail in &mails {
            match (mail.is_reply, mail.place, &mail.diff) {
                // Whoever saves one reply means the diff in it.
                (true, _, Some(_)) if mails.len() == 1 => kept.push(mail),
                (true, ..) => leave(mail, "it is a reply"),
                (_, Some((0, _)), _) => leave(mail, "it is a cover letter"),
                (_, None, None) => leave(mail, "it has no diff"),
                _ if kept
                    .iter()
                    .any(|other| other.subject == mail.subject && other.diff == mail.diff) =>
                {
                    leave(mail, "it is there twice")
                }
                _ => kept.push(mail),
            }
            ensure!(
                kept.len() <= MAX_PATCHES,
                "it has more than {MAX_PATCHES} patches"
            );
        }
        let postings = latest_postings(&mails, &kept, &mut remarks)?;
        for posting in &postings {
            let all = posting.cover.iter().chain(posting.patches.values());
            remarks.extend(all.filter(|mail| !mail.prerequisites.is_empty()).map(|mail| {
                format!(
                    "\"{}\" has prerequisites, which are applied only if you give them before it: {}",
                    mail.subject,
                    mail.prerequisites.join(", ")
                )
            }));
        }
        let meant = postings.iter().flat_map(|posting| posting.patches.values());
        let patch = |mail: &&Mail| {
            let (subject, diff) = (mail.subject.clone(), mail.diff.clone());
            let diff = diff.with_context(|| format!("\"{subject}\" has no diff"))?;
            Ok(Patch { subject, diff })
        };
        let mut all = postings
            .iter()
            .flat_map(|posting| posting.cover.iter().chain(posting.patches.values()));
        Ok(Self {
            path: PathBuf::new(),
            project: Project::default(),
            base_commit: all.find_map(|mail| mail.base_commit.clone()),
            tip: None,
            patches: meant.clone().map(patch).collect::<Result<_>>()?,
            remarks,
            places: meant
                .filter_map(|mail| mail.place)
                .map(|(number, count)| (count, number))
                .collect(),
        })
    }
}

fn files_in<'a>(folders: impl IntoIterator<Item = &'a PathBuf>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(folder)? {
            files.push(entry?.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Unpacks gzip. What it returns is taken from `room`.
fn read(file: &Path, room: &mut u64) -> Result<Vec<u8>> {
    let limit = *room;
    let read_all = |source: &mut dyn Read| {
        let mut bytes = Vec::new();
        source.take(limit + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= limit,
            "patches can have {} MiB in all",
            MAX_SIZE >> 20
        );
        Ok(bytes)
    };
    let mut bytes = if file == Path::new(STANDARD_INPUT) {
        read_all(&mut io::stdin())?
    } else {
        read_all(&mut File::open(file)?)?
    };
    if bytes.starts_with(&GZIP_MAGIC) {
        let unpacked = read_all(&mut MultiGzDecoder::new(&*bytes));
        bytes = unpacked.context("cannot unpack its gzip")?;
    }
    *room -= bytes.len() as u64;
    Ok(bytes)
}

/// Returns a sentence for all that is left out or missing. Fails if there are files, and no patch.
pub fn review(files: &[PatchFile]) -> Result<Vec<String>> {
    let mut remarks: Vec<_> = files.iter().flat_map(|file| file.remarks.clone()).collect();
    ensure!(
        files.is_empty() || files.iter().any(|file| !file.patches.is_empty()),
        "there is no patch in {}{}",
        files[0].path.display(),
        String::from_iter(remarks.iter().map(|remark| format!("; {remark}")))
    );
    let mut series = BTreeMap::<_, BTreeSet<_>>::new();
    for &(count, number) in files.iter().flat_map(|file| &file.places) {
        series.entry(count).or_default().insert(number.to_string());
    }
    series.retain(|&count, numbers| numbers.len() < count as usize);
    remarks.extend(series.into_iter().map(|(count, numbers)| {
        format!(
            "of a series of {count} patches, there is only number {}",
            Vec::from_iter(numbers).join(", ")
        )
    }));
    Ok(remarks)
}

//! From messages to the patches that are meant, in their order.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use manasim_qemu::Patch;

use super::mail::{self, Mail};

const MAX_SIZE: u64 = 32 << 20;
const MAX_PATCHES: usize = 500;
const STANDARD_INPUT: &str = "-";

/// A file or a folder that the user has named.
#[derive(Clone)]
pub struct PatchFile {
    pub path: PathBuf,
    pub patches: Vec<Patch>,
    /// A sentence for each message that is not applied.
    left_out: Vec<String>,
    /// Of the numbered patches: the series' length, and their numbers.
    places: Vec<(u32, u32)>,
}

impl PatchFile {
    pub fn load(path: &str) -> Result<Self> {
        let (path, mut room) = (Path::new(path), MAX_SIZE);
        let mut files = vec![path.to_owned()];
        if path.is_dir() {
            let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
            files = entries.collect::<Result<_>>()?;
            files.sort();
        }
        let (mut mails, mut left_out) = (Vec::new(), Vec::new());
        for file in files {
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
            mails.extend(mail::read(name, &bytes)?);
        }
        ensure!(
            path.is_dir()
                || mails
                    .iter()
                    .any(|mail| mail.diff.is_some() || !mail.title.is_empty()),
            "it is neither a unified diff nor a mail"
        );
        let mut file = Self::of(mails)?;
        file.left_out.extend(left_out);
        file.path = path.to_owned();
        Ok(file)
    }

    pub(super) fn of(mails: Vec<Mail>) -> Result<Self> {
        let mut left_out = Vec::new();
        let mut leave =
            |mail: &Mail, why| left_out.push(format!("\"{}\" is left out: {why}", mail.subject));
        let mut kept: Vec<&Mail> = Vec::new();
        for mail in &mails {
            match (mail.is_reply, mail.place, &mail.diff) {
                // Whoever saves one reply means the diff in it.
                (true, _, Some(_)) if mails.len() == 1 => kept.push(mail),
                (true, ..) => leave(mail, "it is a reply"),
                (_, Some((0, _)), _) => leave(mail, "it is a cover letter"),
                (_, Some(_), None) => anyhow::bail!("\"{}\" has no diff", mail.subject),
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
        let series_of = |mail: &Mail| (mail.version, mail.place.map(|(_, count)| count));
        let is_redone = |old: &Mail| {
            kept.iter()
                .any(|new| new.version > old.version && new.title == old.title)
        };
        let outdated: BTreeSet<_> = kept
            .iter()
            .filter(|mail| is_redone(mail))
            .map(|mail| series_of(mail))
            .collect();
        for mail in kept.extract_if(.., |mail| outdated.contains(&series_of(mail))) {
            leave(mail, "there is a later version");
        }
        // Mails arrive in any order. Series, and patches with no number, keep theirs.
        let first = |mail: &Mail| {
            kept.iter()
                .position(|other| series_of(other) == series_of(mail))
        };
        let mut ordered = BTreeMap::new();
        for (index, &mail) in kept.iter().enumerate() {
            let number = mail.place.filter(|&(_, count)| count > 1);
            let key = number.map_or((Some(index), 0), |(number, _)| (first(mail), number));
            if let Some(twin) = ordered.insert(key, mail) {
                anyhow::bail!(
                    "\"{}\" and \"{}\" have the same number; give each series as a file of its own",
                    twin.subject,
                    mail.subject
                );
            }
        }
        let patch = |mail: &&Mail| Patch {
            subject: mail.subject.clone(),
            diff: mail.diff.clone().unwrap_or_default(),
        };
        Ok(Self {
            path: PathBuf::new(),
            patches: ordered.values().map(patch).collect(),
            left_out,
            places: kept
                .iter()
                .filter_map(|mail| mail.place)
                .map(|(number, count)| (count, number))
                .collect(),
        })
    }
}

fn read(file: &Path, room: &mut u64) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = if file == Path::new(STANDARD_INPUT) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file)?)
    };
    let mut bytes = Vec::new();
    source.take(*room + 1).read_to_end(&mut bytes)?;
    *room = (room.checked_sub(bytes.len() as u64))
        .with_context(|| format!("patches can have {} MiB in all", MAX_SIZE >> 20))?;
    Ok(bytes)
}

/// Returns a sentence for all that is left out or missing. Fails if there are files, and no patch.
pub fn review(files: &[PatchFile]) -> Result<Vec<String>> {
    let mut remarks: Vec<_> = files
        .iter()
        .flat_map(|file| file.left_out.clone())
        .collect();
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

//! Finding the commit of a checkout that mailed patches go on.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use manasim_subject::{Checkout, Revision};

use super::series::PatchFile;

/// Of the branches, and of the commits that change the files.
const MOST_CANDIDATES: &str = "200";

/// Returns it with the reason. It may put merged diffs in place of those of `files`.
pub fn find_base(checkout: &Checkout, files: &mut [&mut PatchFile]) -> Result<(Revision, String)> {
    let named = files.iter().find_map(|file| file.base_commit.clone());
    if let Some(base) = named.as_ref().and_then(|hash| checkout.revision(hash).ok()) {
        return Ok((base, "the base is that of the base-commit: line".into()));
    }
    let why = named.map_or(String::new(), |hash| {
        format!("the checkout lacks the base-commit {hash}, so ")
    });
    let diffs = files
        .iter()
        .flat_map(|file| &file.patches)
        .map(|patch| &*patch.diff);
    if let Some(base) = with_blobs(checkout, &blobs_before(diffs))? {
        return Ok((
            base,
            format!("{why}the base was found by the blob hashes of the index lines"),
        ));
    }
    let head = checkout.revision("HEAD")?;
    let (draft, mut how) = (head.draft()?, "the patches apply to it");
    for patch in files.iter_mut().flat_map(|file| &mut file.patches) {
        let has_it = || {
            format!(
                "HEAD has \"{}\" already; give a range of commits, or --kernel",
                patch.subject
            )
        };
        ensure!(!draft.has(&patch.diff)?, has_it());
        if draft.apply(&patch.diff)? {
            continue;
        }
        // Its paths may only have another prefix, and building tells if it does not apply.
        let Ok(merged) = draft.merge(&patch.diff) else {
            break;
        };
        patch.diff = Some(merged)
            .filter(|diff| !diff.is_empty())
            .with_context(has_it)?;
        how = "the patches went on it by a three-way merge";
    }
    Ok((head, format!("{why}the base is HEAD, and {how}")))
}

/// The start of the hash that each file has before the first patch that changes it. A new file has zeros.
fn blobs_before<'a>(diffs: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, &'a str> {
    let (mut blobs, mut file) = (BTreeMap::new(), None);
    for line in diffs.flat_map(str::lines) {
        if let Some(names) = line.strip_prefix("diff --git ") {
            file = names
                .strip_prefix("a/")
                .and_then(|rest| rest.split(' ').next());
        } else if let Some((hash, _)) = line
            .strip_prefix("index ")
            .and_then(|rest| rest.split_once(".."))
            && let Some(file) = file.take()
        {
            blobs.entry(file).or_insert(hash);
        }
    }
    blobs
}

/// The latest commit that has them: `HEAD`, a branch, or one before a change of those files.
fn with_blobs(checkout: &Checkout, blobs: &BTreeMap<&str, &str>) -> Result<Option<Revision>> {
    let is_new = |hash: &&str| hash.bytes().all(|digit| digit == b'0');
    let is_plain = |file: &&str| !file.starts_with([':', '/']) && !file.contains("..");
    if blobs.values().all(is_new) || !blobs.keys().all(is_plain) {
        return Ok(None);
    }
    let files = Vec::from_iter(blobs.keys().copied());
    let first_fit = |commits: String| {
        for name in commits.split_whitespace() {
            let commit = checkout.revision(name)?;
            let entries = commit.entries(&files)?;
            let fits = |(file, hash): (&&str, &&str)| {
                let entry = entries.iter().find(|entry| entry.path == Path::new(file));
                entry.map_or(is_new(hash), |entry| entry.blob.starts_with(hash))
            };
            if blobs.iter().all(fits) {
                return Ok(Some(commit));
            }
        }
        anyhow::Ok(None)
    };
    let list = [
        "rev-list",
        "--max-count",
        MOST_CANDIDATES,
        "--no-commit-header",
        "--branches",
        "--remotes",
        "HEAD",
    ];
    let tips = checkout.text(&[&list[..], &["--no-walk", "--format=%H"]].concat())?;
    if let Some(base) = first_fit(format!("HEAD {tips}"))? {
        return Ok(Some(base));
    }
    first_fit(checkout.text(&[&list[..], &["--format=%P", "--"], &files].concat())?)
}

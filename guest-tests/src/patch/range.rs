//! The commits of a checkout, and its uncommitted changes, as a series of patches.

use anyhow::{Result, ensure};
use manasim_subject::{Checkout, Patch, Revision};

use super::series::{MAX_PATCHES, MAX_SIZE, PatchFile};

/// Such as `origin/net-next..`. An end that is left out is `HEAD`.
#[derive(Clone)]
pub struct Range(String, String);

impl Range {
    /// A path through `..` is none.
    pub fn parse(text: &str) -> Option<Self> {
        let (from, to) = text.split_once("..")?;
        let to = to.strip_prefix('.').unwrap_or(to);
        let or_head = |end: &str| if end.is_empty() { "HEAD" } else { end }.to_owned();
        let is_path = from.ends_with('/') || to.starts_with('/') || text == "..";
        (!is_path).then(|| Self(or_head(from), or_head(to)))
    }

    /// Returns where it has forked too.
    pub fn load(&self, checkout: &Checkout) -> Result<(Revision, PatchFile)> {
        let (from, tip) = (checkout.revision(&self.0)?, checkout.revision(&self.1)?);
        let fork = checkout
            .text(&["merge-base", &from.commit, &tip.commit])
            .ok();
        ensure!(
            fork.is_some(),
            "{} and {} have no commit in common",
            self.0,
            self.1
        );
        let base = checkout.revision(&fork.unwrap_or_default())?;
        let (span, most) = (
            format!("{}..{}", base.commit, tip.commit),
            format!("-{}", MAX_PATCHES + 1),
        );
        let list = |more: &str| {
            checkout.text(&[
                "rev-list",
                "--reverse",
                "--no-commit-header",
                "--format=%H %s",
                &most,
                more,
                &span,
            ])
        };
        let (mut file, mut commits) = (PatchFile::default(), list("--topo-order")?);
        ensure!(
            commits.lines().count() <= MAX_PATCHES,
            "the range has more than {MAX_PATCHES} commits"
        );
        if !list("--merges")?.is_empty() {
            file.remarks
                .push("the range has a merge, so it counts as one patch".into());
            commits = format!("{} and all before it", tip.commit);
        }
        let (mut parent, mut size) = (base.clone(), 0);
        for line in commits.lines() {
            let (hash, title) = line.split_once(' ').unwrap_or((line, ""));
            let commit = checkout.revision(hash)?;
            let diff = checkout.diff(&["diff-tree", &parent.commit, hash])?;
            size += diff.len() as u64;
            ensure!(
                size <= MAX_SIZE,
                "patches can have {} MiB in all",
                MAX_SIZE >> 20
            );
            let subject = format!("{} {title}", commit.short());
            if diff.is_empty() {
                file.remarks
                    .push(format!("\"{subject}\" is left out: it changes nothing"));
            } else {
                file.patches.push(Patch { subject, diff });
            }
            parent = commit;
        }
        file.project = checkout.project;
        (file.path, file.tip) = (format!("{}..{}", self.0, self.1).into(), Some(tip));
        Ok((base, file))
    }
}

/// Those of the files that git tracks. There is no patch in it if there are none.
pub fn uncommitted(checkout: &Checkout) -> Result<PatchFile> {
    let diff = checkout.diff(&["diff-index", "HEAD"])?;
    let subject = "uncommitted changes".into();
    Ok(PatchFile {
        path: "uncommitted.diff".into(),
        project: checkout.project,
        patches: Vec::from_iter((!diff.is_empty()).then_some(Patch { subject, diff })),
        ..PatchFile::default()
    })
}

//! From what the user has named to a kernel and the patches that go on it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use manasim_subject::{Checkout, KernelChoice};

use crate::options::GuestOptions;
use crate::patch::{self, PatchFile, Range};

#[derive(Clone)]
enum Source {
    File(PatchFile),
    Range(Range),
}

fn source(text: &str) -> Result<Source> {
    match Range::parse(text).filter(|_| !Path::new(text).exists()) {
        Some(range) => Ok(Source::Range(range)),
        None => PatchFile::load(text).map(Source::File),
    }
}

#[derive(clap::Args)]
pub struct Input {
    /// A range of commits, such as origin/net-next..; or diffs, mails, mboxes or folders of them, with - for standard input
    #[arg(value_name = "RANGE_OR_PATCH", value_parser = source)]
    sources: Vec<Source>,
    /// A git checkout of Linux [default: the current folder, if it is in one and no kernel is named]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["kernel", "base"])]
    tree: Option<PathBuf>,
    /// Take the checkout's uncommitted changes as the last patch
    #[arg(long, conflicts_with_all = ["kernel", "base"])]
    uncommitted: bool,
    /// The kernel to compare --kernel with
    #[arg(long, value_name = "VERSION_OR_PATH")]
    pub base: Option<KernelChoice>,
}

impl Input {
    /// Names the kernel in `guest` if it is a checkout's. Returns the patches, and adds to `remarks`.
    pub fn resolve(
        &self,
        guest: &mut GuestOptions,
        remarks: &mut Vec<String>,
    ) -> Result<Vec<PatchFile>> {
        let (mut files, mut ranges) = (Vec::new(), Vec::new());
        for source in &self.sources {
            match source {
                Source::File(file) => files.push(file.clone()),
                Source::Range(range) => ranges.push(range),
            }
        }
        let is_named =
            guest.kernel.is_some() || self.base.is_some() || !guest.drivers.module.is_empty();
        let checkout = Checkout::open(self.tree.as_deref().unwrap_or(".".as_ref()));
        if ranges.is_empty() && !self.uncommitted {
            if self.tree.is_none() && (is_named || checkout.is_err() || !guest.is_for_x86()) {
                return Ok(files);
            }
            let mut all = Vec::from_iter(guest.drivers.patch.iter_mut().chain(&mut files));
            ensure!(
                !all.is_empty(),
                "there is nothing to compare; give a range such as origin/net-next.., a patch, or --uncommitted"
            );
            let (base, how) = patch::find_base(&checkout?, &mut all)?;
            remarks.push(how);
            guest.kernel = Some(KernelChoice::Checkout(base));
            return Ok(files);
        }
        ensure!(
            !is_named && files.is_empty() && guest.drivers.patch.is_empty(),
            "the commits of a checkout go with no other patch, kernel or module"
        );
        let checkout =
            checkout.context("commits need a checkout; run this in one, or give --tree")?;
        let (head, changes) = (checkout.revision("HEAD")?, patch::uncommitted(&checkout)?);
        let mut base = head.clone();
        match ranges[..] {
            [] => {}
            [range] => {
                let file;
                (base, file) = range.load(&checkout)?;
                files.push(file);
            }
            _ => bail!("only one range can be checked at a time"),
        }
        let ends_at_head =
            (files.iter().flat_map(|file| &file.tip)).all(|tip| tip.commit == head.commit);
        if self.uncommitted {
            ensure!(
                ends_at_head,
                "uncommitted changes go only with a range that ends at HEAD"
            );
            ensure!(
                !changes.patches.is_empty(),
                "no file that git tracks has uncommitted changes"
            );
            remarks.push(format!(
                "{} stands for the output of `git diff HEAD`",
                changes.path.display()
            ));
            files.push(changes);
        } else if ends_at_head && !changes.patches.is_empty() {
            remarks.push("uncommitted changes are left out; --uncommitted takes them in".into());
        }
        guest.kernel = Some(KernelChoice::Checkout(base));
        Ok(files)
    }
}

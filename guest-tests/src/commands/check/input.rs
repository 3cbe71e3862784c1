//! From what the user has named to a kernel and the patches that go on it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use manasim_subject::{Checkout, KernelChoice, Project, Revision};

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
    /// A git checkout of Linux, DPDK or rdma-core [default: the current folder, if it is in one and no other source is named]
    #[arg(long, value_name = "DIR")]
    tree: Option<PathBuf>,
    /// Take the checkout's uncommitted changes as the last patch
    #[arg(long)]
    uncommitted: bool,
    /// The kernel to compare --kernel with
    #[arg(long, value_name = "VERSION_OR_PATH")]
    pub base: Option<KernelChoice>,
}

impl Input {
    /// Names the checkout's commit in `guest`, if there is one. Returns the patches, and adds to `remarks`.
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
        let checkout = Checkout::open(self.tree.as_deref().unwrap_or(".".as_ref()));
        if ranges.is_empty() && !self.uncommitted {
            match checkout {
                Ok(checkout) => self.find_base(&checkout, guest, &mut files, remarks)?,
                Err(error) if self.tree.is_some() => return Err(error),
                Err(_) => {}
            }
            return Ok(files);
        }
        let checkout =
            checkout.context("commits need a checkout; run this in one, or give --tree")?;
        let mut others = guest.drivers.patch.iter().chain(&files);
        ensure!(
            !self.names_source(guest, checkout.project)
                && others.all(|file| file.project != checkout.project),
            "the commits of a checkout go with no other patch or source of {}",
            checkout.project
        );
        let (base, own) = self.commits(&checkout, &ranges, remarks)?;
        guest.set_base(base);
        files.extend(own);
        Ok(files)
    }

    /// Whether an option says what the patches of `project` go on.
    fn names_source(&self, guest: &GuestOptions, project: Project) -> bool {
        match project {
            Project::Linux => {
                guest.kernel.is_some() || self.base.is_some() || !guest.drivers.module.is_empty()
            }
            _ => guest.drivers.source(project).is_some(),
        }
    }

    /// For those of the mailed patches that are of the checkout's project.
    fn find_base(
        &self,
        checkout: &Checkout,
        guest: &mut GuestOptions,
        files: &mut [PatchFile],
        remarks: &mut Vec<String>,
    ) -> Result<()> {
        let project = checkout.project;
        let is_named = self.names_source(guest, project);
        ensure!(
            !(is_named && self.tree.is_some()),
            "--tree goes with no other source of {project}"
        );
        if is_named || (self.tree.is_none() && !guest.is_for_x86()) {
            return Ok(());
        }
        let mut all = Vec::from_iter(guest.drivers.patch.iter_mut().chain(files));
        ensure!(
            !all.is_empty(),
            "there is nothing to compare; give a range such as origin/main.., a patch, or --uncommitted"
        );
        all.iter_mut().for_each(|file| file.claim_for(checkout));
        all.retain(|file| file.project == project);
        if all.is_empty() {
            ensure!(
                self.tree.is_none(),
                "no patch is of {project}, which --tree is a checkout of"
            );
            return Ok(());
        }
        let (base, how) = patch::find_base(checkout, &mut all)?;
        remarks.push(how);
        guest.set_base(base);
        Ok(())
    }

    /// With the commit that they go on.
    fn commits(
        &self,
        checkout: &Checkout,
        ranges: &[&Range],
        remarks: &mut Vec<String>,
    ) -> Result<(Revision, Vec<PatchFile>)> {
        let (head, changes) = (checkout.revision("HEAD")?, patch::uncommitted(checkout)?);
        let (mut base, mut files) = (head.clone(), Vec::new());
        match ranges {
            [] => {}
            [range] => {
                let file;
                (base, file) = range.load(checkout)?;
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
        Ok((base, files))
    }
}

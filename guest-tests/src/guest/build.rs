//! A scenario's own programs, which are built once and kept in the cache.
//!
//! A stranger's scenario must not change what another gets. So the build has a guest of its own, which
//! sees nothing that the key leaves out. The host never opens the archive that comes back.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use manasim_qemu::Host;
use manasim_subject::{Changes, Fingerprint, KernelChoice, ScratchFolder};
use sha2::{Digest, Sha256};

use super::plan::Plan;
use super::running::{Guest, Sink, Source, Stop};
use super::supplies::Supplies;
use crate::channel::{Input, Stream, ToGuest, WORK_FOLDER};
use crate::output::printable;

const BUILD: &str = include_str!("build.sh");
const DEADLINE: Duration = Duration::from_secs(1800);
const ARCHIVE: &str = "programs.tar";
const MAX_SIZE: usize = 64 << 20;
const PART_SIZE: usize = 1 << 20;
/// Of the end of a failed build's output, in bytes.
const SHOWN: usize = 2000;

/// An archive of what `plan.build` makes. It is empty if there is nothing to build.
pub fn find_or_build(host: &Host, plan: &Plan, supplies: &Supplies) -> Result<Vec<u8>> {
    let Some(script) = &plan.build else {
        return Ok(Vec::new());
    };
    let clean = Plan {
        kernel: plan.kernel.clone(),
        flavour: plan.flavour,
        changes: Changes {
            user: plan.changes.user.clone(),
            checkers: supplies.machine.kernel.user_checkers(),
            ..Changes::default()
        },
        userspace: plan.userspace.clone(),
        packages: plan.packages.clone(),
        kernel_source: plan.kernel_source.clone(),
        files: plan.files.clone(),
        timeout_factor: plan.timeout_factor,
        time: plan.time,
        panic_on_oops: true,
        ..Plan::default()
    };
    let mut key = Fingerprint::default();
    // The fingerprint alone would let an author look for a text that collides.
    let texts = serde_json::to_vec(&(BUILD, script, &plan.files))?;
    key.add(Sha256::digest(texts).as_slice());
    supplies.add_tools_to(&mut key)?;
    // A kernel of the user's own may have a stranger's patch.
    if !matches!(plan.kernel, KernelChoice::Debian(_)) || supplies.machine.kernel.core.is_some() {
        supplies.machine.kernel.add_to(&mut key)?;
    }
    let folder = host.depot.saved_programs().get(&key, |folder| {
        let archive = build(host, &clean, script).context("guest.build has failed")?;
        Ok(fs::write(folder.join(ARCHIVE), archive)?)
    })?;
    Ok(fs::read(folder.join(ARCHIVE))?)
}

fn build(host: &Host, plan: &Plan, script: &str) -> Result<Vec<u8>> {
    let logs = ScratchFolder::new()?;
    let mut guest = Guest::start(host, plan, logs.path())?;
    guest.wait_for_boot(&mut |_, _| ())?;
    let argv = ["bash", "-c", BUILD, "build", script].map(Into::into);
    guest.begin("build", argv.into(), Path::new(WORK_FOLDER), Input::None);
    let (mut archive, mut messages) = (Vec::new(), Vec::new());
    let exit = guest.wait_for_exit(guest.deadline(DEADLINE), &mut |source, bytes| {
        if source != Source::Job(Stream::Stdout) {
            messages.extend(bytes);
            messages.drain(..messages.len().saturating_sub(SHOWN));
        } else if archive.len() <= MAX_SIZE {
            archive.extend(bytes);
        }
    })?;
    let messages = String::from_utf8_lossy(&messages);
    let lines = String::from_iter(
        messages
            .lines()
            .map(|line| format!("\n{}", printable(line))),
    );
    ensure!(exit.status == 0, "status {}{lines}", exit.status);
    ensure!(
        archive.len() <= MAX_SIZE,
        "it has made more than {} MiB",
        MAX_SIZE >> 20
    );
    Ok(archive)
}

impl Guest {
    /// Puts what has been built into the work folder.
    pub(super) fn unpack_built(&mut self, sink: Sink) -> Result<(), Stop> {
        if self.built.is_empty() {
            return Ok(());
        }
        let argv = ["tar", "--extract", "--file=-"].map(Into::into);
        let folder = Path::new(WORK_FOLDER);
        self.begin("unpack the programs", argv.into(), folder, Input::Pipe);
        // An empty part ends the input.
        for part in self.built.chunks(PART_SIZE).chain([&[][..]]) {
            self.tell(&ToGuest::Input(part.to_vec()));
        }
        match self.wait_for_exit(self.deadline(DEADLINE), sink)?.status {
            0 => Ok(()),
            _ => Err(Stop::Broken(
                "cannot unpack what guest.build has made".into(),
            )),
        }
    }
}

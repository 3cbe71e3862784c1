//! A program that runs on the host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use manasim_plugin::Plugin;

use crate::fingerprint::Fingerprint;
use crate::owned::Process;

pub const PLUGIN_NEED: &str = "a QEMU that takes plugins of version 7, as 11.1 does";
const TRIAL_DEADLINE: Duration = Duration::from_secs(60);

/// A program, and what it takes to start it.
#[derive(Clone, Debug)]
pub struct Tool {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<OsString>,
    pub(crate) env: Vec<(&'static str, PathBuf)>,
    /// Its packages with their versions, or its own word on its version.
    pub origin: String,
}

impl Tool {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).envs(self.env.iter().cloned());
        command
    }

    pub fn add_to(&self, print: &mut Fingerprint) {
        print.add((&self.origin, &self.args));
        print.add_file(&self.program);
    }

    /// For a QEMU.
    pub fn takes_plugin(&self) -> bool {
        static KNOWN: Mutex<BTreeMap<Vec<OsString>, bool>> = Mutex::new(BTreeMap::new());
        let trial = || {
            let mut command = self.command();
            command.args([
                "-nodefaults",
                "-no-user-config",
                "-display",
                "none",
                "-machine",
                "none",
            ]);
            let library =
                Plugin::add_trial_to(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
            let status = Process::spawn(&mut command, &[library.as_fd()])?.wait(TRIAL_DEADLINE)?;
            anyhow::Ok(status.success())
        };
        let name = [&[self.program.clone().into()], &self.args[..]].concat();
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        *known
            .entry(name)
            .or_insert_with(|| trial().unwrap_or(false))
    }

    /// A program of the host's, if it shows `feature` when run with `query`.
    pub(crate) fn installed(program: &Path, query: &[&str], feature: &str) -> Result<Self> {
        let answer = Process::output(Command::new(program).args(query))?;
        ensure!(
            answer.contains(feature),
            "{} does not have {feature}",
            program.display()
        );
        Self::of_version(program, "--version")
    }

    /// A program of the host's that tells its version when given `option`.
    pub(crate) fn of_version(program: &Path, option: &str) -> Result<Self> {
        let version = Process::output(Command::new(program).arg(option))?;
        Ok(Self {
            program: program.to_owned(),
            args: Vec::new(),
            env: Vec::new(),
            origin: format!(
                "{}: {}\n",
                program.display(),
                version.lines().next().unwrap_or_default()
            ),
        })
    }
}

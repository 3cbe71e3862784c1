//! A program that runs on the host.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::fingerprint::Fingerprint;
use crate::owned::Process;

/// A program, and what it takes to start it.
#[derive(Clone, Debug)]
pub struct Tool {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(&'static str, PathBuf)>,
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

    /// A program of the host's, if it shows `feature` when run with `query`.
    pub fn installed(program: &Path, query: &[&str], feature: &str) -> Result<Self> {
        let answer = Process::output(Command::new(program).args(query))?;
        ensure!(
            answer.contains(feature),
            "{} does not have {feature}",
            program.display()
        );
        Self::of_version(program, "--version")
    }

    /// A program of the host's that tells its version when given `option`.
    pub fn of_version(program: &Path, option: &str) -> Result<Self> {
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

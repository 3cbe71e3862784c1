//! What this host has and what would be fetched, found without fetching.

use std::fs::File;
use std::process::Command;

use manasim_subject::{Archive, Process, find_program};

use crate::host::Host;
use crate::share::{FileServer, Sandbox, UNCONFINED};

/// One thing that a run needs, and how it stands.
pub struct Need {
    pub name: &'static str,
    /// An error means that the default guest cannot be run.
    pub state: Result<String, String>,
}

impl Host {
    fn describe_sandbox(&self) -> String {
        let is_here = self
            .depot
            .cache
            .find(manasim_subject::HELPERS_ENTRY)
            .is_some()
            || matches!(self.hosts_virtiofsd(), Ok(Some(_)));
        let server = is_here.then(|| FileServer::confined(self.virtiofsd()?));
        match server.map(|server| server.map(|server| server.sandbox)) {
            None => "not known until there is a virtiofsd".into(),
            Some(Ok(Sandbox::None)) => UNCONFINED.into(),
            Some(Ok(sandbox)) => format!("virtiofsd's {sandbox} keeps a guest to its shares"),
            Some(Err(error)) => format!("{error:#}"),
        }
    }

    pub fn survey(&self) -> Vec<Need> {
        let archive = Archive::locate(&self.depot.sources).map_err(|error| format!("{error:#}"));
        let fetched = |entry: &str, source: &str| match self.depot.cache.find(entry) {
            Some(path) => Ok(format!("cached at {}", path.display())),
            None if archive.is_ok() => Ok(format!("will be fetched from {source}")),
            None => Err("not cached, and cannot be fetched".to_owned()),
        };
        let tool = |own: anyhow::Result<Option<manasim_subject::Tool>>, entry, source| match own {
            Ok(Some(tool)) => Ok(tool.origin.trim().to_owned()),
            Ok(None) => fetched(entry, source),
            Err(error) => Err(format!("{error:#}")),
        };
        let optional = |program, purpose: &str| {
            let version = find_program(program, &[])
                .and_then(|path| Process::output(Command::new(path).arg("--version")).ok());
            Ok(version
                .and_then(|text| Some(text.lines().next()?.to_owned()))
                .unwrap_or(format!("missing; only {purpose} need it")))
        };
        let kvm = match File::options().read(true).write(true).open("/dev/kvm") {
            Ok(_) => "/dev/kvm opens; shell and bench use it if a trial boot works".to_owned(),
            Err(error) => format!("/dev/kvm: {error}; guests run under TCG"),
        };
        let kernel = self
            .depot
            .sources
            .default_kernel
            .clone()
            .unwrap_or_default();
        let mirror = archive
            .as_ref()
            .map_or_else(Clone::clone, |archive| archive.mirror.clone());
        [
            ("cache", Ok(self.depot.cache.root().display().to_string())),
            ("mirror", Ok(mirror)),
            (
                "QEMU",
                tool(
                    self.hosts_qemu(Default::default()),
                    crate::tools::QEMU_ENTRY,
                    "trixie-backports",
                ),
            ),
            (
                "virtiofsd",
                tool(
                    self.hosts_virtiofsd(),
                    manasim_subject::HELPERS_ENTRY,
                    "trixie",
                ),
            ),
            ("sandbox", Ok(self.describe_sandbox())),
            (
                "kernel",
                fetched(&format!("kernel-{kernel}"), "trixie-backports"),
            ),
            (
                "guest",
                fetched(
                    &manasim_subject::userspace_entry(Default::default(), Default::default(), &[]),
                    "trixie",
                ),
            ),
            ("KVM", Ok(kvm)),
            (
                "gcov",
                optional("gcov", "exact counts in the coverage of a build tree"),
            ),
        ]
        .map(|(name, state)| Need { name, state })
        .into()
    }
}

//! Looking for packages in the mirror, and then in snapshots of the archive.

use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use super::apt::{Apt, SuiteIsGone};
use super::archive::Archive;
use super::snapshot::{SnapshotDate, SnapshotServer, apts_server, belongs_with};
use super::{KernelPackage, TRIXIE};
use crate::arch::Arch;
use crate::cache::Locked;
use crate::depot::Depot;
use crate::progress::say;

pub struct Search<'a> {
    pub depot: &'a Depot,
    pub cache: &'a Locked<'a>,
    /// Each set is looked at in turn.
    pub suites: Vec<&'a [&'static str]>,
    pub arch: Arch,
    /// A time at which the archive may have had what is wanted.
    pub seen: Option<SystemTime>,
}

impl<'a> Search<'a> {
    /// For what goes with a kernel.
    pub fn beside(
        depot: &'a Depot,
        cache: &'a Locked<'a>,
        kernel: &'a KernelPackage,
        arch: Arch,
    ) -> Self {
        Self {
            depot,
            cache,
            suites: vec![&kernel.suites],
            arch,
            seen: Some(kernel.fetched),
        }
    }

    /// An apt that has `package`, which is a name with or without `=VERSION`.
    pub fn package(&self, package: &str) -> Result<Apt> {
        let found = self.find(|apt| Ok(apt.has(package)?.then_some(())));
        Ok(found?.0)
    }

    /// The first apt in which `look` finds something.
    pub fn find<T>(&self, mut look: impl FnMut(&Apt) -> Result<Option<T>>) -> Result<(Apt, T)> {
        let mirror = Archive::locate(&self.depot.sources)?;
        if let Some(found) = self.find_in(&mirror, &mut look)? {
            return Ok(found);
        }
        let server = self.server(&mirror)?;
        let dates = match &self.depot.sources.snapshot_date {
            Some(date) => vec![date.clone()],
            None => Vec::from_iter(
                [SnapshotDate::known()]
                    .into_iter()
                    .chain(self.seen.map(SnapshotDate::of)),
            ),
        };
        let mut urls = Vec::from_iter(dates.iter().map(|date| date.at(&server)));
        urls.dedup();
        for url in &urls {
            say(&format!(
                "the mirror does not have it; looking in the snapshot {url}"
            ));
            let found = self.find_in(&mirror.snapshot(url), &mut look);
            if let Some(found) = found.with_context(|| format!("cannot use the snapshot {url}"))? {
                return Ok(found);
            }
        }
        bail!(
            "neither the mirror nor the snapshot {} has it; give another date with --snapshot-date",
            urls.join(" or ")
        )
    }

    fn find_in<T>(
        &self,
        archive: &Archive,
        look: &mut impl FnMut(&Apt) -> Result<Option<T>>,
    ) -> Result<Option<(Apt, T)>> {
        for suites in &self.suites {
            let apt = match Apt::of(archive, self.depot, self.cache, suites, self.arch) {
                // With no trixie, the URL is wrong. Older releases leave the archive for good.
                Err(error) if error.is::<SuiteIsGone>() && !suites.contains(&TRIXIE) => continue,
                apt => apt?,
            };
            if let Some(found) = look(&apt)? {
                return Ok(Some((apt, found)));
            }
        }
        Ok(None)
    }

    fn server(&self, mirror: &Archive) -> Result<String> {
        const LACKS: &str = "the mirror does not have it";
        let sources = &self.depot.sources;
        match &sources.snapshot {
            SnapshotServer::No => bail!("{LACKS}, and --snapshot is no"),
            SnapshotServer::Url(url) => return Ok(url.clone()),
            SnapshotServer::Auto | SnapshotServer::Apt => {}
        }
        let apt = Apt::of(mirror, self.depot, self.cache, &[TRIXIE], Arch::HOST)?;
        let config = mirror.apt_config.clone() + &apt.config()?;
        let Some(server) = apts_server(&config, &apt.release()?, &mirror.mirror) else {
            bail!(
                "{LACKS}, and apt knows no snapshots of it; name their server with --snapshot URL"
            );
        };
        let is_asked_for =
            sources.snapshot == SnapshotServer::Apt || sources.snapshot_date.is_some();
        if !is_asked_for && !belongs_with(&server, &mirror.mirror) {
            bail!("{LACKS}; to look in {server} too, give --snapshot apt");
        }
        Ok(server)
    }
}

//! Where the source of DPDK or rdma-core comes from.

use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::checkout::{Checkout, Revision, Tree};
use crate::debian::{Apt, Unpacked};
use crate::depot::Depot;
use crate::kbuild::{Git, Sandbox};
use crate::progress::say;
use crate::project::Project;
use crate::userspace::Suite;

const DEBIAN: &str = "debian";
/// It prints the package's name and version.
const UNPACK: &str = r#"
mkdir tree
tar --extract --no-same-owner --strip-components=1 --directory=tree --file ./*.orig.tar.?z
rm -rf tree/debian
tar --extract --no-same-owner --directory=tree --file ./*.debian.tar.?z
for name in $(grep -sv '^#' tree/debian/patches/series); do
    patch --silent --no-backup-if-mismatch -p1 -d tree <"tree/debian/patches/$name"
done
echo $(sed -n 's/^\(Source\|Version\): //p' ./*.dsc | head -n 2)
"#;

#[derive(Clone, Debug, Default)]
pub enum UserSource {
    /// The source package of the guest's suite.
    #[default]
    Debian,
    Checkout(Revision),
}

impl UserSource {
    /// Reads `debian`, `DIR` or `DIR@COMMIT`.
    pub fn parse(project: Project, text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case(DEBIAN) {
            return Ok(Self::Debian);
        }
        let named = text.split_once('@').filter(|_| !Path::new(text).exists());
        let (folder, name) = named.unwrap_or((text, "HEAD"));
        let checkout = Checkout::open(folder.as_ref())?.of(project)?;
        // The user would take its results for those of the files that are there.
        ensure!(
            named.is_some()
                || checkout
                    .text(&["diff", "--no-ext-diff", "--name-only", "HEAD"])?
                    .is_empty(),
            "{folder} has uncommitted changes; write {folder}@HEAD to leave them out, and give `git diff HEAD` as --patch to take them in"
        );
        Ok(Self::Checkout(checkout.revision(name)?))
    }
}

impl fmt::Display for UserSource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debian => out.write_str(DEBIAN),
            Self::Checkout(revision) => revision.fmt(out),
        }
    }
}

impl Depot {
    /// With what it is, for a reader.
    pub(super) fn user_source(
        &self,
        (project, source): (Project, &UserSource),
        suite: Suite,
        sandbox: &Sandbox,
    ) -> Result<(Tree, String)> {
        if let UserSource::Checkout(revision) = source {
            return Ok((revision.tree()?, format!("commit {}", revision.citation()?)));
        }
        let (name, git) = (
            format!("source-{}-{suite}.1", project.id()),
            Git::of(sandbox)?,
        );
        let entry = self.cache.get(&name, |cache| {
            say(&format!(
                "fetching the source of {project} from Debian {suite}"
            ));
            let apt = Apt::new(self, cache, &[suite.name()], Arch::HOST)?;
            let (folder, work) = (apt.download_source(project.id())?, cache.staging()?);
            cache.create(&name, |entry| {
                fs::write(
                    entry.join("packages"),
                    sandbox.run(&folder, UNPACK, &[])? + "\n",
                )?;
                let tree = work.path().join("tree");
                fs::rename(folder.join("tree"), &tree)?;
                git.import(&tree)?;
                Ok(fs::rename(tree, entry.join("git"))?)
            })
        });
        let entry = entry.with_context(|| {
            format!(
                "cannot fetch Debian's source of {project}; give a checkout as --{}",
                project.id()
            )
        })?;
        let package = Unpacked::at(&entry).packages()?;
        let what = format!("Debian's source package {}", package.trim());
        Ok((git.imported(&entry.join("git"))?, what))
    }
}

//! Reading Debian's index with no apt: enough to fetch apt itself.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use deb822_fast::{Deb822, Paragraph};
use sha2::{Digest, Sha256};

/// A file of the mirror, with the hash that an index gives it.
pub struct Listed {
    pub path: String,
    sha256: String,
}

impl Listed {
    /// `release` is the signed text of a suite's `InRelease`, and `name` a file below that.
    pub fn in_release(release: &str, suite: &str, name: &str) -> Result<Self> {
        let release: Paragraph = release.parse()?;
        let codename = release.get("Codename").unwrap_or_default();
        ensure!(codename == suite, "the index of {suite} is {codename}'s");
        let mut lines = release.get("SHA256").unwrap_or_default().lines();
        let line = lines.find(|line| line.split_whitespace().nth(2) == Some(name));
        let sha256 = line.and_then(|line| line.split_whitespace().next());
        Ok(Self {
            path: format!("dists/{suite}/{name}"),
            sha256: (sha256.with_context(|| format!("{suite} has no {name}"))?).to_owned(),
        })
    }

    pub fn check(&self, bytes: &[u8]) -> Result<()> {
        ensure!(
            hex::encode(Sha256::digest(bytes)) == self.sha256,
            "the mirror's {} has not the hash that Debian has signed",
            self.path
        );
        Ok(())
    }
}

pub struct Package {
    pub version: String,
    pub file: Listed,
    /// The first of each set of alternatives.
    needs: Vec<String>,
}

pub struct Index(BTreeMap<String, Package>);

impl Index {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let package = |entry: &Paragraph| {
            let field = |name| entry.get(name).map(str::to_owned);
            let lists = ["Pre-Depends", "Depends"].map(|name| entry.get(name));
            let needs = lists.into_iter().flatten().flat_map(|list| list.split(','));
            let needs = needs.filter_map(|need| need.trim().split([' ', ':']).next());
            let package = Package {
                version: field("Version")?,
                file: Listed {
                    path: field("Filename")?,
                    sha256: field("SHA256")?,
                },
                needs: needs.map(str::to_owned).collect(),
            };
            Some((field("Package")?, package))
        };
        let mut packages = BTreeMap::new();
        for entry in Deb822::iter_paragraphs_from_reader(text) {
            packages.extend(package(&entry?));
        }
        Ok(Self(packages))
    }

    pub fn get(&self, name: &str) -> Result<&Package> {
        (self.0.get(name)).with_context(|| format!("the mirror has no package {name}"))
    }

    /// `names`, and all that they need. A stable suite has one version of each.
    pub fn closure<'a>(&'a self, names: &[&'a str]) -> Result<BTreeSet<&'a str>> {
        let (mut waiting, mut all) = (names.to_vec(), BTreeSet::new());
        while let Some(name) = waiting.pop() {
            if all.insert(name) {
                waiting.extend(self.get(name)?.needs.iter().map(String::as_str));
            }
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_brings_what_it_needs_in_a_circle_too() {
        let needs = [
            ("a", "Depends: b (>= 1) | x, c:any\n"),
            ("b", "Pre-Depends: a\n"),
            ("c", ""),
            ("d", "Depends: x\n"),
        ];
        let text = String::from_iter(needs.map(|(name, needs)| {
            format!("Package: {name}\nVersion: 1\n{needs}Filename: f\nSHA256: 0\n\n")
        }));
        let index = Index::parse(text.as_bytes()).unwrap();
        assert_eq!(index.closure(&["a"]).unwrap(), ["a", "b", "c"].into());
        let error = index.closure(&["d"]).unwrap_err();
        assert_eq!(error.to_string(), "the mirror has no package x");
    }

    #[test]
    fn a_file_must_have_the_sha256_of_its_own_suite() {
        let hash = hex::encode(Sha256::digest("text"));
        let release = format!("Codename: s\nMD5Sum:\n 0 4 f\nSHA256:\n 1 4 f.gz\n {hash}  4 f\n");
        let file = Listed::in_release(&release, "s", "f").unwrap();
        assert!(file.check(b"text").is_ok() && file.check(b"test").is_err());
        assert!(Listed::in_release(&release, "other", "f").is_err());
    }
}

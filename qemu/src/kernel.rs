//! Guest kernels: Debian's by version, or the user's own by path.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};

use crate::bzimage::BzImage;
use crate::debian::{Unpacked, fetch_kernel};
use crate::host::Host;

/// A version such as 6.12.107, or its start.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(Vec<u32>);

impl Version {
    pub(crate) fn starts_with(&self, start: &Self) -> bool {
        self.0.starts_with(&start.0)
    }
}

impl FromStr for Version {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<u32>> = text.split('.').map(|part| part.parse().ok()).collect();
        let numbers = numbers.filter(|numbers| numbers.len() <= 3);
        numbers
            .map(Self)
            .ok_or_else(|| anyhow!("{text:?} is not a version such as 7.3 or 6.12.107"))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [] => out.write_str("newest"),
            numbers => out.write_str(
                &numbers
                    .iter()
                    .map(u32::to_string)
                    .collect::<Vec<_>>()
                    .join("."),
            ),
        }
    }
}

#[derive(Clone, Debug)]
pub enum KernelChoice {
    /// The newest whose version starts this way.
    Debian(Version),
    Image(PathBuf),
}

impl Default for KernelChoice {
    fn default() -> Self {
        Self::Debian(Version::default())
    }
}

impl FromStr for KernelChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self::Debian).or_else(|error| {
            ensure!(
                Path::new(text).exists(),
                "{error}, and there is no such file"
            );
            Ok(Self::Image(text.into()))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Kernel {
    /// What QEMU boots.
    pub image: PathBuf,
    /// The bzImage that `image` is, or was taken out of.
    pub compressed_image: PathBuf,
    /// What `uname -r` says.
    pub release: String,
    /// The folder with `modules.dep`.
    pub modules: PathBuf,
    /// Its packages with their versions, or its path.
    pub origin: String,
}

impl Host {
    pub fn kernel(&self, choice: &KernelChoice) -> Result<Kernel> {
        let version = match choice {
            KernelChoice::Debian(version) => version,
            KernelChoice::Image(image) => {
                return own_kernel(image)
                    .with_context(|| format!("cannot use the kernel {}", image.display()));
            }
        };
        // The alias keeps a short version's meaning, so that no index is needed.
        let alias = format!("kernel-{version}");
        let entry = self.cache.get(&alias, |cache| {
            cache.alias(&alias, &fetch_kernel(self, cache, version)?)
        });
        let entry = entry.with_context(|| format!("cannot fetch Debian's {version} kernel"))?;
        let compressed_image = entry.join("vmlinuz");
        let release = BzImage::read(&compressed_image).and_then(|image| image.release());
        Ok(Kernel {
            release: release
                .with_context(|| format!("{} is damaged; delete it", entry.display()))?,
            image: entry.join("vmlinux"),
            compressed_image,
            modules: entry.join("modules"),
            origin: Unpacked::at(&entry).packages()?,
        })
    }
}

fn own_kernel(image: &Path) -> Result<Kernel> {
    let image = image.canonicalize()?;
    ensure!(
        !image.is_dir(),
        "it is a folder. From a build tree, run `make modules_install INSTALL_MOD_PATH=DIR`, \
         copy arch/x86/boot/bzImage to DIR, and give that file"
    );
    let release = BzImage::read(&image)?.release()?;
    let folder = image.parent().unwrap_or(&image);
    let installed = Path::new("lib/modules").join(&release);
    let places = [
        folder.to_owned(),
        folder.join("modules"),
        folder.join(&installed),
        folder.join("..").join(&installed),
        Path::new("/").join(&installed),
    ];
    let modules = places
        .iter()
        .find(|place| place.join("modules.dep").is_file());
    let modules = modules.with_context(|| {
        let places: Vec<_> = places
            .iter()
            .map(|place| place.display().to_string())
            .collect();
        format!("there is no modules.dep in {}", places.join(", "))
    })?;
    Ok(Kernel {
        origin: format!("{}: Linux {release}\n", image.display()),
        modules: modules.clone(),
        compressed_image: image.clone(),
        image,
        release,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_no_kernel_is_named_as_such() {
        let error = own_kernel(&std::env::current_exe().unwrap()).unwrap_err();
        assert_eq!(error.to_string(), "it is not an x86 bzImage");
    }
}

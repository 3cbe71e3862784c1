//! Choosing one of Debian's kernels, and laying it out in the cache.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use super::apt::dpkg_deb;
use super::{Apt, BOOKWORM_BACKPORTS, Search, TRIXIE, TRIXIE_BACKPORTS, Unpacked, unpack};
use crate::arch::Flavour;
use crate::cache::{Locked, digest};
use crate::depot::Depot;
use crate::kernel::{Image, KernelConfig, Version};
use crate::owned::Process;
use crate::progress::say;

/// Changes with the way that an entry is made.
const RECIPE: u32 = 1;

/// The folders of the modules that every boot loads.
const BOOT_MODULES: [&str; 5] = [
    "drivers/infiniband/core",
    "drivers/infiniband/hw/mana",
    "drivers/net/ethernet/microsoft/mana",
    "fs/configfs",
    "fs/overlayfs",
];

/// The entry with exactly this version, which the archive may have dropped since.
pub fn cached_kernel(cache: &Locked, version: &Version, flavour: Flavour) -> Option<String> {
    let start = format!("linux-{version}+");
    let end = format!("-{}.{RECIPE}", flavour.debian_name());
    let entries = fs::read_dir(cache.cache().root()).ok()?.flatten();
    let names = entries.flat_map(|entry| entry.file_name().into_string());
    names
        .filter(|name| name.starts_with(&start) && name.ends_with(&end))
        .max()
}

/// Makes an entry, and returns its name.
pub fn fetch_kernel(
    depot: &Depot,
    cache: &Locked,
    wanted: &Version,
    flavour: Flavour,
) -> Result<String> {
    say(&format!("looking for Debian's {wanted} kernel"));
    let (apt, offer) = find(depot, cache, wanted, flavour)?;
    let name = format!("linux-{}.{RECIPE}", offer.release);
    if cache.cache().find(&name).is_some() {
        return Ok(name);
    }
    let helpers = depot.helpers(cache)?;
    say(&format!("fetching Linux {}", offer.release));
    apt.download_alone(
        &offer
            .packages
            .iter()
            .map(String::as_str)
            .collect::<Vec<_>>(),
    )?;
    cache.create(&name, |entry| lay_out(&helpers, &apt.unpack(entry)?, entry))?;
    Ok(name)
}

/// Makes an entry from the user's packages, and returns its path.
pub fn unpack_kernel(depot: &Depot, packages: &[PathBuf]) -> Result<PathBuf> {
    let mut packages = packages.to_vec();
    // `make bindeb-pkg` makes these too, and they are large.
    let is_spare = |name: &str| {
        ["-dbg_", "linux-headers-", "linux-libc-dev"]
            .iter()
            .any(|part| name.contains(part))
    };
    packages.retain(|file| !is_spare(&file.file_name().unwrap_or_default().to_string_lossy()));
    let stamp = |file: &PathBuf| {
        let metadata = file.metadata()?;
        Ok(format!(
            "{file:?} {} {:?}",
            metadata.len(),
            metadata.modified()?
        ))
    };
    let stamps: Vec<_> = packages.iter().map(stamp).collect::<Result<_>>()?;
    let name = format!("linux-own-{}.{RECIPE}", digest(&stamps));
    depot.cache.get(&name, |cache| {
        let helpers = depot.helpers(cache)?;
        let dpkg_deb = dpkg_deb(depot, cache)?;
        cache.create(&name, |entry| {
            lay_out(&helpers, &unpack(&dpkg_deb, &packages, entry)?, entry)
        })
    })
}

/// Fills an entry with `vmlinuz`, `config`, `modules/` and perhaps `vmlinux`.
fn lay_out(helpers: &Unpacked, packages: &Unpacked, entry: &Path) -> Result<()> {
    const SPLIT: &str =
        "Debian's newer kernels need a folder with linux-binary, linux-modules and linux-base";

    let root = packages.root();
    // Debian has moved both the modules and the image over the years.
    let base = [root.join("usr"), root.clone()]
        .into_iter()
        .find(|base| base.join("lib/modules").is_dir());
    let base = base.with_context(|| format!("the packages hold no modules. {SPLIT}"))?;
    let releases = fs::read_dir(base.join("lib/modules"))?.flatten();
    let releases: Vec<_> = releases
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    let [release] = &releases[..] else {
        bail!("the packages hold several kernels: {}", releases.join(", "))
    };
    let modules = base.join("lib/modules").join(release);
    let keep = |name: &str| {
        let places = [
            modules.join(name),
            modules.join(format!("{name}.unsigned")),
            root.join(format!("boot/{name}-{release}")),
        ];
        let file = places.into_iter().find(|file| file.is_file());
        file.map(|file| fs::copy(file, entry.join(name)))
            .transpose()
    };
    keep("vmlinuz")?.with_context(|| format!("the packages hold no kernel image. {SPLIT}"))?;
    keep("config")?;

    say("  indexing the modules");
    decompress_for_boot(helpers, entry, &modules)?;
    let mut depmod = helpers.tool("usr/sbin/depmod")?.command();
    Process::output(depmod.arg("-b").arg(&base).arg(release))?;
    fs::rename(modules, entry.join("modules"))?;
    Ok(fs::remove_dir_all(root)?)
}

/// An emulated CPU spends a third of a boot decompressing. QEMU can start the
/// very same kernel and modules uncompressed, through the PVH entry point.
fn decompress_for_boot(helpers: &Unpacked, entry: &Path, modules: &Path) -> Result<()> {
    let decompress = |program: &str, option: &str, file: &Path| {
        let mut command = helpers.tool(program)?.command();
        Process::output(command.args(["--decompress", option]).arg(file)).map(drop)
    };
    let image = Image::read(&entry.join("vmlinuz"))?;
    let payload = image.payload().context("the kernel image is cut short")?;
    let has_pvh =
        KernelConfig::find([entry.join("config")]).is_some_and(|config| config.has("PVH"));
    if has_pvh && payload.starts_with(b"\xfd7zXZ") {
        fs::write(entry.join("vmlinux.xz"), payload)?;
        decompress("usr/bin/xz", "--quiet", &entry.join("vmlinux.xz"))?;
    } else if has_pvh && payload.starts_with(b"\x28\xb5\x2f\xfd") {
        fs::write(entry.join("vmlinux.zst"), payload)?;
        decompress("usr/bin/zstd", "--rm", &entry.join("vmlinux.zst"))?;
    }
    let folders = BOOT_MODULES
        .iter()
        .flat_map(|folder| fs::read_dir(modules.join("kernel").join(folder)));
    for module in folders.flatten() {
        let module = module?.path();
        if module
            .extension()
            .is_some_and(|extension| extension == "xz")
        {
            decompress("usr/bin/xz", "--quiet", &module)?;
        }
    }
    Ok(())
}

fn find(depot: &Depot, cache: &Locked, wanted: &Version, flavour: Flavour) -> Result<(Apt, Offer)> {
    let mut known = BTreeSet::new();
    let search = Search {
        depot,
        cache,
        suites: vec![&[TRIXIE, TRIXIE_BACKPORTS], &[BOOKWORM_BACKPORTS]],
        arch: flavour.arch(),
        seen: None,
    };
    let found = search.find(|apt| {
        let offers = offers(&apt.package_names("linux-")?, flavour);
        known.extend(offers.iter().map(|offer| offer.version.clone()));
        Ok(offers
            .into_iter()
            .rfind(|offer| offer.version.starts_with(wanted)))
    });
    let known = Vec::from_iter(known.iter().map(Version::to_string)).join(", ");
    found.map_err(|error| match known.as_str() {
        "" => error,
        _ => anyhow!("{error:#}\nThese kernels were found: {known}"),
    })
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    version: Version,
    release: String,
    packages: Vec<String>,
}

/// The complete generic kernels among these packages, oldest first.
fn offers(names: &[String], flavour: Flavour) -> Vec<Offer> {
    let offer = |name: &String| {
        let (kind, release) = name.strip_prefix("linux-")?.split_once('-')?;
        // Other flavours have a dash in what is left, as in "deb13-cloud".
        let (version, revision) = release
            .strip_suffix(flavour.debian_name())?
            .strip_suffix('-')?
            .split_once('+')?;
        let version = version.parse().ok().filter(|_| !revision.contains('-'))?;
        let part =
            |kind| Some(format!("linux-{kind}-{release}")).filter(|name| names.contains(name));
        let packages = match (kind, part("binary").or_else(|| part("binary-unsigned"))) {
            // Since 6.19, "linux-image" is empty and only names these three.
            ("modules", Some(binary)) => vec![name.clone(), binary, part("base")?],
            ("image", None) => vec![name.clone()],
            _ => return None,
        };
        let release = release.to_owned();
        Some(Offer {
            version,
            release,
            packages,
        })
    };
    let mut offers: Vec<_> = names.iter().filter_map(offer).collect();
    offers.sort();
    offers
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_complete_generic_kernels_are_offered_in_numeric_order() {
        let names = [
            "linux-modules-7.3.8+deb13-amd64",
            "linux-binary-unsigned-7.3.8+deb13-amd64",
            "linux-base-7.3.8+deb13-amd64",
            "linux-image-6.12.107+deb13-amd64",
            "linux-image-6.12.107+deb13-amd64-unsigned",
            "linux-image-6.12.107+deb13-cloud-amd64",
            "linux-image-6.12.95+deb12-amd64",
            "linux-image-amd64",
            "linux-image-7.0.4+deb13-amd64",
            "linux-binary-7.0.4+deb13-amd64",
            "linux-modules-7.3.9+deb13-amd64",
        ];
        let offers = super::offers(&names.map(String::from), super::Flavour::X86_64);
        let versions: Vec<_> = offers
            .iter()
            .map(|offer| offer.version.to_string())
            .collect();
        assert_eq!(versions, ["6.12.95", "6.12.107", "7.3.8"]);
        assert_eq!(offers[2].packages, names[..3]);
    }
}

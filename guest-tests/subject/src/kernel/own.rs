//! The user's own kernel: a build tree, an image or Debian packages.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};

use super::{Image, Kernel, KernelConfig, TREE_IN_GUEST};
use crate::debian::unpack_kernel;
use crate::depot::Depot;
use crate::owned::Process;
use crate::scratch::ScratchFolder;

const IMAGES_IN_TREE: [&str; 2] = ["arch/x86/boot/bzImage", "arch/arm64/boot/Image"];

impl Depot {
    pub(super) fn own_kernel(&self, path: &Path) -> Result<Kernel> {
        let path = path.canonicalize()?;
        let is_package =
            |file: &PathBuf| file.extension().is_some_and(|extension| extension == "deb");
        if let Some(tree) = path
            .ancestors()
            .nth(4)
            .filter(|_| IMAGES_IN_TREE.iter().any(|image| path.ends_with(image)))
        {
            return self.built_kernel(tree, path.clone());
        }
        if is_package(&path) {
            return Kernel::in_cache(&unpack_kernel(self, &[path])?);
        }
        if !path.is_dir() {
            return lone_image(&path);
        }
        // A tree that was built for both has the modules of the later.
        let images = IMAGES_IN_TREE.map(|image| path.join(image)).into_iter();
        let built =
            images.filter_map(|image| Some((image.metadata().ok()?.modified().ok()?, image)));
        if let Some((_, image)) = built.max() {
            return self.built_kernel(&path, image);
        }
        ensure!(
            !path.join("Kbuild").exists() && !path.join(".config").exists(),
            "it has no {}; build it, give the folder of `make O=`, or add @HEAD to have a checkout built",
            IMAGES_IN_TREE.join(" or ")
        );
        let files = fs::read_dir(&path)?.flatten().map(|entry| entry.path());
        let mut packages: Vec<_> = files.filter(is_package).collect();
        ensure!(
            !packages.is_empty(),
            "it is neither a build tree nor a folder of Debian packages"
        );
        packages.sort();
        Kernel::in_cache(&unpack_kernel(self, &packages)?)
    }

    fn built_kernel(&self, tree: &Path, image: PathBuf) -> Result<Kernel> {
        let header = Image::read(&image)?;
        let release = header.release()?;
        let staged = ScratchFolder::new()?;
        let modules = self.index_modules(tree, staged.path(), &release)?;
        Ok(Kernel {
            origin: describe(&image, &release)?,
            compressed_image: image.clone(),
            image,
            release,
            flavour: header.flavour,
            modules,
            tree: Some(tree.to_owned()),
            vmlinux: Some(tree.join("vmlinux")),
            config: KernelConfig::find([tree.join(".config")]),
            package: None,
            replaced: Vec::new(),
            rebuilt: None,
            core: None,
            user_builds: Vec::new(),
            _staged: Some(Arc::new(staged)),
        })
    }

    /// Lays out links as `make modules_install` lays out files. Nothing is copied,
    /// so a guest loads each module as it is in the tree at that moment.
    fn index_modules(&self, tree: &Path, base: &Path, release: &str) -> Result<PathBuf> {
        let modules = base.join("lib/modules").join(release);
        fs::create_dir_all(&modules)?;
        for list in [
            "modules.order",
            "modules.builtin",
            "modules.builtin.modinfo",
        ] {
            fs::write(
                modules.join(list),
                fs::read(tree.join(list)).unwrap_or_default(),
            )?;
        }
        let order = fs::read_to_string(modules.join("modules.order"))?;
        let mut built: Vec<_> = order
            .lines()
            .map(|line| Path::new(line).with_extension("ko"))
            .collect();
        built.retain(|module| module.is_relative() && tree.join(module).is_file());
        let link_into = |target: &Path| {
            built.iter().try_for_each(|module| {
                let link = modules.join("kernel").join(module);
                fs::create_dir_all(link.parent().unwrap_or(&modules))?;
                let _ = fs::remove_file(&link);
                symlink(target.join(module), link)
            })
        };
        link_into(tree)?;
        Process::output(self.depmod()?.command().arg("-b").arg(base).arg(release))?;
        link_into(TREE_IN_GUEST.as_ref())?;
        Ok(modules)
    }
}

fn lone_image(image: &Path) -> Result<Kernel> {
    let header = Image::read(image)?;
    let release = header.release()?;
    let folder = image.parent().unwrap_or(image);
    let installed = Path::new("lib/modules").join(&release);
    let places = [
        folder.to_owned(),
        folder.join("modules"),
        folder.join(&installed),
        folder.join("..").join(&installed),
        Path::new("/").join(&installed),
    ];
    let configs = [&format!("config-{release}"), ".config", "config"];
    let config = KernelConfig::find(configs.map(|name| folder.join(name)));
    let mut staged = None;
    let modules = match places
        .iter()
        .find(|place| place.join("modules.dep").is_file())
    {
        Some(modules) => modules.clone(),
        None if config
            .as_ref()
            .is_some_and(|config| config.has("MICROSOFT_MANA=m")) =>
        {
            let places = places.map(|place| place.display().to_string());
            bail!("there is no modules.dep in {}", places.join(", "))
        }
        // The drivers may be built in.
        None => staged
            .insert(Arc::new(ScratchFolder::new()?))
            .path()
            .to_owned(),
    };
    Ok(Kernel {
        origin: describe(image, &release)?,
        compressed_image: image.to_owned(),
        image: image.to_owned(),
        release,
        flavour: header.flavour,
        modules,
        tree: None,
        vmlinux: Some(folder.join("vmlinux")),
        config,
        package: None,
        replaced: Vec::new(),
        rebuilt: None,
        core: None,
        user_builds: Vec::new(),
        _staged: staged,
    })
}

fn describe(image: &Path, release: &str) -> Result<String> {
    let built = image.metadata()?.modified()?.max(SystemTime::UNIX_EPOCH);
    let built = humantime::format_rfc3339_seconds(built);
    Ok(format!(
        "{}: Linux {release}, built {built}\n",
        image.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::depot::Sources;

    #[test]
    fn what_is_no_kernel_is_named_as_such() {
        let depot = Depot::new(Sources::default()).unwrap();
        let complaint = |path: &Path| depot.own_kernel(path).unwrap_err().to_string();
        assert_eq!(
            complaint(&std::env::current_exe().unwrap()),
            "it is not an x86 bzImage, nor an uncompressed arm64 Image"
        );
        let folder = tempfile::tempdir().unwrap();
        assert!(complaint(folder.path()).contains("neither a build tree"));
        fs::write(folder.path().join("Kbuild"), "").unwrap();
        assert!(complaint(folder.path()).contains("build it"));
    }
}

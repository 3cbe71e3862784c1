//! What a guest is made of, found or fetched.

use std::path::{Path, PathBuf};

use anyhow::Result;
use manasim_qemu::{Access, Emulation, FileServer, Host, Machine, Share};
use manasim_subject::{Fingerprint, Module, Userspace};

use super::plan::Plan;
use super::{bundle, kconfig, time};
use crate::channel;
use crate::evidence::Drivers;
use crate::output::{say, write_file};
use crate::scenario::TimeChoice;

pub struct Supplies {
    pub machine: Machine,
    pub drivers: Drivers,
    pub file_server: FileServer,
    pub shares: Vec<Share>,
    pub own_modules: Vec<Module>,
    pub translator: Option<PathBuf>,
    userspace: Userspace,
    /// Its name has the version and the folders of the kernel's source.
    source_root: Option<PathBuf>,
}

impl Supplies {
    /// Adds all that a guest has read by the time that it is saved, and all that runs it.
    pub fn add_to(&self, print: &mut Fingerprint) -> Result<()> {
        let Machine {
            qemu,
            kernel,
            accel,
            cpus,
            memory,
            skips_time,
        } = &self.machine;
        print.add(format!("{accel} {cpus:?} {memory} {skips_time}"));
        if !skips_time {
            // The guest has the rate of this host's counter, and under KVM its CPU.
            print.add_host_boot();
        }
        self.shares.iter().for_each(|share| print.add(share.tag));
        qemu.add_to(print);
        self.file_server.virtiofsd.add_to(print);
        bundle::add_to(print);
        self.translator.iter().for_each(|file| print.add_file(file));
        kernel.add_to(print)?;
        self.userspace.add_to(print)
    }

    /// Adds all that decides what a compiler in the guest makes of a file.
    pub fn add_tools_to(&self, print: &mut Fingerprint) -> Result<()> {
        print.add(&self.source_root);
        (self.machine.kernel.user_builds.iter()).for_each(|build| print.add(&build.interface));
        self.userspace.add_to(print)
    }

    /// Also writes down their versions.
    pub fn gather(host: &Host, plan: &Plan, out: &Path) -> Result<Self> {
        let kernel = plan.find_kernel(host)?;
        kconfig::check_fit(&kernel, plan)?;
        let (qemu, file_server) = (host.qemu(kernel.arch())?, host.file_server()?);
        let translator = host.translator(kernel.arch())?;
        let userspace = host
            .depot
            .userspace(&plan.userspace, &plan.packages, &kernel)?;
        let own_modules = host
            .depot
            .own_modules(&kernel, &plan.own_modules, &plan.files)?;
        let source = plan.kernel_source.as_ref();
        let source = source
            .map(|need| {
                host.depot
                    .kernel_source(&need.series.to_string(), &need.folders)
            })
            .transpose()?;
        let emulation = match plan.time {
            _ if plan.is_watched => Emulation::Needed,
            TimeChoice::Auto | TimeChoice::Skip => Emulation::Wanted,
            TimeChoice::Real => Emulation::Indifferent,
        };
        let mut machine = host.machine(qemu, kernel, emulation);
        if plan.sleeps {
            // At a wake-up QEMU would load an uncompressed kernel again, over the one that sleeps.
            machine.kernel.image = machine.kernel.compressed_image.clone();
        }
        machine.cpus = plan.cpus.unwrap_or(machine.cpus);
        machine.memory = plan.memory.clone().unwrap_or(machine.memory);
        machine.skips_time = time::skips(host, plan, &machine);
        let drivers = Drivers::of(&machine.kernel, plan.share.as_deref());
        let versions = format!(
            "# manatest\n{}\n\n# kernel\n{}{}\n# in place of its own and of the packages below\n{}\n# userspace\n{}\n# qemu\n{}\n# virtiofsd\n{}",
            env!("CARGO_PKG_VERSION"),
            machine.kernel.origin,
            source.as_ref().map_or("", |source| &source.origin),
            String::from_iter(drivers.lines().map(|line| line + "\n")),
            userspace.origin,
            machine.qemu.origin,
            file_server.virtiofsd.origin,
        );
        write_file(&out.join("versions.txt"), &versions)?;

        let read_only = |tag, path| Share {
            tag,
            path,
            access: Access::Frozen,
        };
        let mut shares = vec![
            read_only(channel::ROOT_TAG, userspace.root.clone()),
            read_only(channel::MODULES_TAG, machine.kernel.modules.clone()),
        ];
        shares.extend(machine.kernel.tree.clone().map(|path| Share {
            tag: channel::BUILD_TAG,
            path,
            access: Access::ReadOnly,
        }));
        let builds = machine.kernel.user_builds.iter();
        shares.extend(builds.map(|it| read_only(it.recipe.project.id(), it.root.clone())));
        let source_root = source.map(|source| source.root);
        shares.extend((source_root.clone()).map(|root| read_only(channel::SOURCE_TAG, root)));
        shares.extend(
            plan.share
                .as_deref()
                .map(|folder| users_share(host, folder)),
        );
        Ok(Self {
            machine,
            drivers,
            file_server,
            shares,
            own_modules,
            translator,
            userspace,
            source_root,
        })
    }
}

fn users_share(host: &Host, folder: &Path) -> Share {
    let cache = host.depot.cache_root().canonicalize();
    let overlaps = cache.is_ok_and(|cache| cache.starts_with(folder) || folder.starts_with(cache));
    if overlaps {
        say(&format!(
            "sharing {} read-only, because it overlaps the cache",
            folder.display()
        ));
    }
    Share {
        tag: channel::SHARE_TAG,
        path: folder.to_owned(),
        access: if overlaps {
            Access::ReadOnly
        } else {
            Access::Writable
        },
    }
}

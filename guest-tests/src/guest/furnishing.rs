//! What a guest gets once it is up: its files, its modules and its shared folders.

use manasim_subject::{Kernel, Module};

use super::plan::Plan;
use crate::channel::{Furnishing, Mount, Replacement, ToGuest};

const PART_SIZE: usize = 1 << 20;

pub fn furnishing(plan: &Plan, kernel: &Kernel) -> Furnishing {
    let replacement = |module: &Module| Replacement {
        name: module.name.clone(),
        place: kernel.module_place(&module.name).unwrap_or_default(),
        depends: module.depends.clone(),
    };
    Furnishing {
        share: plan.share.clone().map(Into::into),
        kernel_source: plan.kernel_source.is_some(),
        boot_files: plan.boot_files,
        ports: plan.device.ports.get(),
        files: plan.files.clone(),
        own_modules: plan.own_modules.clone(),
        replacements: kernel.replaced.iter().map(replacement).collect(),
        user_builds: Vec::from_iter(kernel.user_builds.iter().map(|build| Mount {
            tag: build.recipe.project.id().into(),
            place: build.recipe.place(),
        })),
    }
}

pub fn parts_of(module: &Module) -> impl Iterator<Item = ToGuest> {
    module
        .image
        .chunks(PART_SIZE)
        .map(|bytes| ToGuest::ModulePart {
            name: module.name.clone(),
            bytes: bytes.to_vec(),
        })
}

//! The drivers' modules: loading them, and what they hold.

use std::collections::BTreeSet;

use anyhow::Result;
use manasim_qemu::{Binary, DRIVER_FOLDERS};

use super::running::{Guest, Sink, Stop};

/// How modprobe says that a file is not for this kernel, which says nothing of its code.
const MISFITS: [&str; 3] = ["Exec format error", "Key was rejected", "key not available"];

pub enum Loading {
    Done,
    /// The kernel lacks a module, or one that the drivers depend on does not load.
    Missing,
    /// A driver is there, and the kernel has turned it down.
    Failed {
        module: String,
        why: String,
    },
}

impl Guest {
    /// Loads the plan's drivers.
    pub fn load_drivers(&mut self, sink: Sink) -> Result<Loading, Stop> {
        if self.drivers.is_empty() {
            return Ok(Loading::Done);
        }
        let argv = if self.machine.kernel.has_modules() {
            [&["modprobe", "--all"], &self.drivers[..]].concat()
        } else {
            // They must be built in, then.
            vec!["ls", "-d", "/sys/bus/pci/drivers/mana"]
        };
        let mut output = Vec::new();
        let status = self.run("load the drivers", &argv, &mut |source, bytes| {
            output.extend(bytes);
            sink(source, bytes);
        })?;
        Ok(match status {
            0 => Loading::Done,
            _ => failure_in(&String::from_utf8_lossy(&output)),
        })
    }

    /// Adds the names of both modules' functions to the evidence, or none if one cannot be read.
    pub fn note_driver_functions(&mut self) {
        if !self.evidence.driver_functions.is_empty() {
            return;
        }
        let mut names = BTreeSet::new();
        let read = DRIVER_FOLDERS
            .iter()
            .try_for_each(|(name, _)| -> Result<_> {
                let module = self.machine.kernel.module(name)?;
                for function in Binary::parse(&module.file)?.functions() {
                    // What follows a dot names a part or a variant that the compiler has made.
                    names.extend(function.name.split('.').next().map(str::to_owned));
                }
                Ok(())
            });
        self.evidence.driver_functions = read.map(|()| names).unwrap_or_default();
    }
}

/// modprobe names the module that it was asked for, also when one that this depends on has failed.
/// The RDMA core is asked for too, so its failure shows.
fn failure_in(output: &str) -> Loading {
    let refusals = output
        .lines()
        .filter_map(|line| line.split_once("could not insert '")?.1.split_once("': "));
    let (own, others): (Vec<_>, Vec<_>) =
        refusals.partition(|(module, _)| DRIVER_FOLDERS.iter().any(|(name, _)| name == module));
    match own.first() {
        Some((module, why))
            if others.is_empty() && !MISFITS.iter().any(|misfit| why.contains(misfit)) =>
        {
            Loading::Failed {
                module: (*module).into(),
                why: (*why).into(),
            }
        }
        _ => Loading::Missing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_driver_that_is_there_and_fits_fails_to_load() {
        let refusal =
            |module, why| format!("modprobe: ERROR: could not insert '{module}': {why}\n");
        let blamed = |output: &str| match failure_in(output) {
            Loading::Failed { module, why } => Some(format!("{module}: {why}")),
            _ => None,
        };
        let invalid = |module| refusal(module, "Invalid argument");
        assert_eq!(
            blamed(&(invalid("mana") + &invalid("mana_ib"))).unwrap(),
            "mana: Invalid argument"
        );
        assert!(blamed(&refusal("mana_ib", "Unknown symbol in module")).is_some());
        for output in [
            "modprobe: WARNING: Module mana not found in directory /lib/modules/7".into(),
            refusal("mana", "Exec format error"),
            invalid("mana_ib") + &invalid("ib_uverbs"),
        ] {
            assert_eq!(blamed(&output), None, "{output}");
        }
    }
}

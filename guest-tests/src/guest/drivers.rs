//! The drivers' modules: loading them, and what they hold.

use std::collections::BTreeSet;

use anyhow::Result;
use manasim_subject::Binary;
use nix::errno::Errno;

use super::running::{Guest, Sink, Source, Stop};
use crate::evidence::OperationEnd;
use crate::program::Action;

/// How the kernel says that a file is not for it, which says nothing of its code.
const MISFITS: [Errno; 3] = [Errno::ENOEXEC, Errno::EKEYREJECTED, Errno::ENOKEY];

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
        let actions = if self.machine.kernel.has_modules() {
            let load = |name: &&str| Action::LoadModules(vec![(*name).to_owned()]);
            self.drivers.iter().map(load).collect()
        } else {
            // They must be built in, then.
            vec![Action::Exists("/sys/bus/pci/drivers/mana".into())]
        };
        self.begin_parts("load the drivers");
        let mut failures = Vec::new();
        for action in actions {
            if let OperationEnd::Failed { errno, text } = self.act(action, sink)? {
                sink(Source::Background, format!("{text}\n").as_bytes());
                failures.push((Errno::from_raw(errno.unwrap_or(0)), text));
            }
        }
        self.end_parts(sink)
            .map(|()| loading_after(&failures, &self.setup.drivers))
    }

    /// Adds the names of all their modules' functions to the evidence, or none if one cannot be read.
    pub fn note_driver_functions(&mut self) {
        if !self.evidence.driver_functions.is_empty() {
            return;
        }
        let mut names = BTreeSet::new();
        let read = self
            .machine
            .kernel
            .watched_names()
            .iter()
            .try_for_each(|name| -> Result<_> {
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

fn loading_after(failures: &[(Errno, String)], drivers: &[String]) -> Loading {
    let refusals = failures.iter().filter_map(|(errno, text)| {
        let (module, _) = text.strip_prefix("could not insert '")?.split_once('\'')?;
        Some((module, errno))
    });
    let (own, others): (Vec<_>, Vec<_>) =
        refusals.partition(|(module, _)| drivers.iter().any(|name| name == module));
    match own.first() {
        None if failures.is_empty() => Loading::Done,
        Some(&(module, errno)) if others.is_empty() && !MISFITS.contains(errno) => {
            Loading::Failed {
                module: module.into(),
                why: match errno {
                    Errno::ENOENT => {
                        "Unknown symbol in module, or unknown parameter (see dmesg)".into()
                    }
                    _ => errno.desc().into(),
                },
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
        let refusal = |module, errno| (errno, format!("could not insert '{module}': {errno}"));
        let drivers = ["mana", "mana_ib"].map(String::from);
        let blamed = |failures: &[_]| match loading_after(failures, &drivers) {
            Loading::Failed { module, why } => Some(format!("{module}: {why}")),
            _ => None,
        };
        let invalid = |module| refusal(module, Errno::EINVAL);
        assert_eq!(
            blamed(&[invalid("mana"), invalid("mana_ib")]).unwrap(),
            "mana: Invalid argument"
        );
        assert!(blamed(&[refusal("mana_ib", Errno::ENOENT)]).is_some());
        for failures in [
            vec![(Errno::ENOENT, "there is no module mana".into())],
            vec![refusal("mana", Errno::ENOEXEC)],
            vec![invalid("mana_ib"), invalid("ib_uverbs")],
        ] {
            assert!(
                matches!(loading_after(&failures, &drivers), Loading::Missing),
                "{failures:?}"
            );
        }
    }
}

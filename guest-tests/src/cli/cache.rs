//! `manatest cache`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use clap::Subcommand;
use manasim_subject::Depot;

use crate::out_folder::OutFolder;
use crate::output::{print, printable};

#[derive(Subcommand)]
pub enum CacheCommand {
    /// List the entries with their sizes
    List,
    /// Remove entries. No guest may be using them
    Clean {
        /// As `cache list` names them [default: the logs of runs and sweeps]
        entries: Vec<String>,
        /// Remove everything that manatest has put there
        #[arg(long, conflicts_with = "entries")]
        all: bool,
    },
}

impl CacheCommand {
    pub fn run(self, depot: &Depot) -> Result<()> {
        let mut names = depot.cache_entries();
        match self {
            Self::List => {
                for name in names {
                    let path = depot.cache_root().join(&name);
                    let (size, target) = match path.read_link() {
                        Ok(target) => (String::new(), format!(" -> {}", target.display())),
                        Err(_) => (format!("{} MiB", size_of_tree(&path) >> 20), String::new()),
                    };
                    print(&format!("{size:>10}  {}\n", printable(&(name + &target))));
                }
                Ok(())
            }
            Self::Clean { entries, all } => {
                names.retain(|name| all || ["runs", "sweeps"].contains(&name.as_str()));
                let names = if entries.is_empty() { names } else { entries };
                depot.remove_cache_entries(&names)?;
                for run in names.iter().flat_map(|name| depot.cached_outputs(name)) {
                    OutFolder::discard(&run);
                }
                Ok(())
            }
        }
    }
}

fn size_of_tree(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => path
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| size_of_tree(&entry.path()))
            .sum(),
        // A saved guest's RAM is mostly holes.
        Ok(metadata) => metadata.blocks() * 512,
        Err(_) => 0,
    }
}

//! Man pages and shell completions, for both programs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Command, Subcommand};
use clap_complete::Shell;

/// The commands that make them.
#[derive(Subcommand)]
pub enum Manual {
    /// Print the completions for a shell
    Completions {
        /// The shell that is to read them
        shell: Shell,
    },
    /// Write the man pages
    ManPages {
        /// The folder for them, such as ~/.local/share/man/man1
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

impl Manual {
    /// Makes them from the definition of a command line.
    pub fn run(self, mut program: Command) -> Result<()> {
        match self {
            Self::Completions { shell } => {
                let (name, mut script) = (program.get_name().to_owned(), Vec::new());
                clap_complete::generate(shell, &mut program, name, &mut script);
                crate::cli::print(&String::from_utf8(script)?)
            }
            Self::ManPages { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(program, &folder))
                .with_context(|| format!("cannot write to {}", folder.display())),
        }
    }
}

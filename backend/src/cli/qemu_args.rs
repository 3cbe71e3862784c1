//! `manasim qemu-args`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use manasim_attach as attach;

use super::output::print;

#[derive(Args)]
pub struct QemuArgs {
    /// The socket that `manasim serve` listens on
    #[arg(long, value_name = "PATH")]
    socket_path: PathBuf,
    /// The size of the guest's RAM, which must agree with QEMU's -m
    #[arg(long, value_name = "SIZE", default_value = "2G")]
    memory: attach::MemorySize,
    /// Leave out the RAM options, for a guest whose RAM is shared already
    #[arg(long, conflicts_with = "memory")]
    no_memory: bool,
    /// Tells apart several devices of one guest
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..255))]
    index: u8,
    /// Quote the options for pasting or `eval`, as is done on a terminal.
    /// Otherwise they suit an unquoted $(manasim qemu-args ...)
    #[arg(long)]
    quote: bool,
}

impl QemuArgs {
    pub fn run(self) -> Result<()> {
        let mut args = Vec::new();
        if !self.no_memory {
            args.extend(attach::shared_memory(&self.memory));
        }
        args.extend(attach::device(
            self.index,
            &std::path::absolute(self.socket_path)?,
        )?);
        if self.quote || io::stdout().is_terminal() {
            return print(&attach::shell_words(&args));
        }
        print(&args.join(" "))
    }
}

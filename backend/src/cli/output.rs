//! Standard output.

use std::io::{self, Write};

use anyhow::{Context, Result};

pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        // The reader, `grep -q` perhaps, has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

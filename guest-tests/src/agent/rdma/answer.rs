//! Commands that are written to a file, and are answered at an address within them.

use std::fs::File;
use std::io::Write;

use anyhow::Result;

/// It has room for the largest, that of a command with the most that a driver may add.
pub type Answer = [u32; 336];

/// `command` gets the address for the answer.
pub fn ask(mut file: &File, command: impl FnOnce(u64) -> Vec<u8>) -> Result<Answer> {
    let mut answer = [0; _];
    // qemu-user gives a program that can be anywhere the kernel's own addresses.
    file.write_all(&command(answer.as_mut_ptr().expose_provenance() as u64))?;
    Ok(answer)
}

//! The bytes that traffic carries.

use anyhow::{Result, ensure};

/// The pattern's length is prime, so bytes that have moved by a buffer or a segment differ.
pub fn of_size(size: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(size.div_ceil(251));
    bytes.truncate(size);
    bytes
}

pub fn check(received: &[u8], sent: &[u8]) -> Result<()> {
    ensure!(received == sent, "what has arrived is not what was sent");
    Ok(())
}

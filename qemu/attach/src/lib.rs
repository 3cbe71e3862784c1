//! The QEMU options that attach a vfio-user device.
//!
//! This crate serves `manasim` and `manatest` alone. It has no stable API.

#![doc(hidden)]

mod shell;

use std::fmt;
use std::num::NonZeroU32;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result};

pub use self::shell::shell_words;

/// A size as QEMU writes it, such as `512M`.
#[derive(Clone, Debug)]
pub struct MemorySize {
    text: String,
    mib: u64,
}

impl MemorySize {
    pub fn mib(&self) -> u64 {
        self.mib
    }
}

impl Default for MemorySize {
    fn default() -> Self {
        Self {
            text: "2G".into(),
            mib: 2 << 10,
        }
    }
}

impl FromStr for MemorySize {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = text.strip_suffix(['M', 'G', 'T', 'm', 'g', 't']);
        let count = number.unwrap_or(text).parse::<NonZeroU32>().ok();
        let count = count.context("expected a size such as 512M or 4G")?;
        let shift = match text.chars().next_back() {
            Some('G' | 'g') => 10,
            Some('T' | 't') => 20,
            _ => 0,
        };
        Ok(Self {
            // A bare number means MiB to -m, but bytes to a memory backend.
            text: format!("{text}{}", if number.is_some() { "" } else { "M" }),
            mib: u64::from(count.get()) << shift,
        })
    }
}

impl fmt::Display for MemorySize {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

/// A path as the value of an option of QEMU's.
pub fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

/// Guest RAM that another process can map.
pub fn shared_memory(size: &MemorySize) -> [String; 4] {
    [
        "-object".into(),
        format!("memory-backend-memfd,id=ram,size={size},share=on"),
        "-machine".into(),
        "memory-backend=ram".into(),
    ]
}

/// The device behind a root port of its own, which the driver removes and
/// rescans for some service events. No word needs quoting after `$(...)`.
pub fn device(index: u8, socket: &Path) -> Result<[String; 4]> {
    // The reserve gives the BARs room if the function is plugged in later.
    let port = format!(
        "pcie-root-port,id=mana-port{index},chassis={},pref64-reserve=16M",
        255 - index
    );
    Ok([
        "-device".into(),
        port,
        "-device".into(),
        function(index, socket)?,
    ])
}

/// The function's properties, as JSON.
pub fn function(index: u8, socket: &Path) -> Result<String> {
    function_on(&format!("mana-port{index}"), index, socket)
}

/// The same for a function on another bus than its own root port.
pub fn function_on(bus: &str, index: u8, socket: &Path) -> Result<String> {
    let path = socket
        .to_str()
        .context("QEMU needs a socket path in UTF-8")?;
    let mut quoted = String::new();
    for c in serde_json::to_string(path)?.chars() {
        match c {
            ' ' | '*' | '?' | '[' => quoted += &format!("\\u{:04x}", c as u32),
            _ => quoted.push(c),
        }
    }
    Ok(format!(
        r#"{{"driver":"vfio-user-pci","id":"mana{index}","bus":"{bus}","socket":{{"type":"unix","path":{quoted}}}}}"#
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_awkward_path_stays_one_word_and_the_same_path() {
        let path = "/tmp/a b,\"c\"\n[*?]";
        let [.., json] = device(0, Path::new(path)).unwrap();
        assert!(!json.contains([' ', '\n', '*', '?', '[']), "{json}");
        let parsed: serde_json::Value = serde_json::from_str(&json).unwrap();
        assert_eq!(parsed["socket"]["path"], path);
    }

    #[test]
    fn sizes_mean_what_they_mean_to_qemu() {
        let parse = |text: &str| text.parse::<MemorySize>().ok().map(|size| size.text);
        assert_eq!(parse("4G").as_deref(), Some("4G"));
        assert_eq!(parse("512").as_deref(), Some("512M"));
        assert_eq!(
            [parse("0"), parse("2G,share=off"), parse("")],
            [None, None, None]
        );
    }
}

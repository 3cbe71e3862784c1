//! From a frame of a call trace to a file and a line, with the host's binutils.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Kernel;
use crate::owned::Process;

/// Such as `mana_probe+0x1a/0x90 [mana]`.
#[derive(Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    symbol: &'a str,
    offset: u64,
    size: u64,
    module: Option<&'a str>,
}

impl<'a> Frame<'a> {
    /// Unless it `is_exact` it is a return address, which can lie a line past its call.
    pub fn parse(text: &'a str, is_exact: bool) -> Option<Self> {
        let mut words = text.split(' ');
        let (symbol, numbers) = words.next()?.split_once("+0x")?;
        let (offset, size) = numbers.split_once("/0x")?;
        let module = words.next().and_then(|word| word.strip_prefix('['));
        Some(Self {
            symbol,
            offset: u64::from_str_radix(offset, 16)
                .ok()?
                .saturating_sub((!is_exact).into()),
            size: u64::from_str_radix(size, 16).ok()?,
            module: module.map(|name| name.trim_end_matches([']', ','])),
        })
    }
}

struct Symbol {
    name: String,
    address: u64,
    size: u64,
    section: String,
}

pub struct Symbolizer<'a> {
    kernel: &'a Kernel,
    tables: BTreeMap<PathBuf, Vec<Symbol>>,
}

impl<'a> Symbolizer<'a> {
    /// There is none for a kernel without its `vmlinux`.
    pub fn new(kernel: &'a Kernel) -> Option<Self> {
        let has_lines = kernel
            .config
            .as_ref()
            .is_none_or(|config| config.has("DEBUG_INFO"));
        (has_lines && kernel.vmlinux.as_ref()?.is_file()).then_some(Self {
            kernel,
            tables: BTreeMap::new(),
        })
    }

    /// Where each frame is, innermost inlined function first.
    pub fn locate(&mut self, frames: &[Frame]) -> Vec<Option<String>> {
        // One run for each file, since reading its debug information is what takes time.
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for (index, frame) in frames.iter().enumerate() {
            if let Some((place, address)) = self.address(frame) {
                batches.entry(place).or_default().push((index, address));
            }
        }
        let mut places = vec![None; frames.len()];
        for ((file, section), batch) in batches {
            let mut command = Command::new("addr2line");
            command
                .args(["--addresses", "--inlines", "--exe"])
                .arg(file);
            command.args(section.map(|name| format!("--section={name}")));
            command.args(batch.iter().map(|(_, address)| format!("{address:#x}")));
            let output = format!("\n{}", Process::output(&mut command).unwrap_or_default());
            for ((index, _), answer) in batch.iter().zip(output.split("\n0x").skip(1)) {
                let lines: Vec<_> = answer
                    .lines()
                    .skip(1)
                    .filter_map(|line| self.shorten(line))
                    .collect();
                places[*index] = (!lines.is_empty()).then(|| lines.join(" in "));
            }
        }
        places
    }

    /// A module's addresses count from the start of their section.
    fn address(&mut self, frame: &Frame) -> Option<((PathBuf, Option<String>), u64)> {
        let file = match frame.module {
            Some(module) => self.module_file(module)?,
            None => self.kernel.vmlinux.clone()?,
        };
        let table = self
            .tables
            .entry(file.clone())
            .or_insert_with(|| read_symbols(&file));
        // Static functions can share a name. The kernel's size includes padding.
        let namesakes = table.iter().filter(|symbol| symbol.name == frame.symbol);
        let symbol = namesakes.min_by_key(|symbol| symbol.size.abs_diff(frame.size))?;
        let section = frame.module.map(|_| symbol.section.clone());
        Some(((file, section), symbol.address.checked_add(frame.offset)?))
    }

    fn module_file(&self, name: &str) -> Option<PathBuf> {
        let index = fs::read_to_string(self.kernel.modules.join("modules.dep")).ok()?;
        let mut files = index
            .lines()
            .filter_map(|line| Some(Path::new(line.split_once(':')?.0)));
        let file = files.find(|file| {
            file.file_stem()
                .is_some_and(|stem| stem.to_string_lossy().replace('-', "_") == name)
        })?;
        Some(match &self.kernel.tree {
            Some(tree) => tree.join(file.strip_prefix("kernel").ok()?),
            None => self.kernel.modules.join(file),
        })
    }

    fn shorten(&self, line: &str) -> Option<String> {
        let place = line.split(" (discriminator").next()?;
        place
            .rsplit_once(':')?
            .1
            .parse::<u32>()
            .ok()
            .filter(|&line| line > 0)?;
        Some(
            self.kernel
                .source_name(place.as_ref())
                .display()
                .to_string(),
        )
    }
}

fn read_symbols(file: &Path) -> Vec<Symbol> {
    let mut command = Command::new("nm");
    let table = Process::output(command.args(["--format=sysv", "--defined-only"]).arg(file));
    let symbol = |line: &str| {
        let columns: Vec<_> = line.split('|').map(str::trim).collect();
        let [name, address, _, "FUNC", size, _, section] = columns[..] else {
            return None;
        };
        Some(Symbol {
            name: name.to_owned(),
            address: u64::from_str_radix(address, 16).ok()?,
            size: u64::from_str_radix(size, 16).ok()?,
            section: section.to_owned(),
        })
    };
    table
        .unwrap_or_default()
        .lines()
        .filter_map(symbol)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_names_its_module() {
        let frame = Frame {
            symbol: "f.cold",
            offset: 0x1a,
            size: 0x90,
            module: Some("mana"),
        };
        assert_eq!(
            Frame::parse("f.cold+0x1a/0x90 [mana 12ab]", true),
            Some(frame)
        );
        assert_eq!(Frame::parse("g+0x1/0x2", true).unwrap().module, None);
        assert_eq!(Frame::parse("? g+0x1/0x2", true), None);
    }
}

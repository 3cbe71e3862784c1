//! From a frame of a call trace to a file and a line.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Kernel;
use crate::binary::{Binary, SourceLine};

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

#[derive(Default)]
pub struct Places {
    /// Where each frame is, innermost inlined function first.
    pub found: Vec<Option<String>>,
    /// Why the frames of a module have none.
    pub obstacles: BTreeMap<String, String>,
}

impl Kernel {
    pub fn locate(&self, frames: &[Frame]) -> Places {
        let mut places = Places {
            found: vec![None; frames.len()],
            ..Places::default()
        };
        // Reading a file's debug information is what takes time.
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for (frame, place) in frames.iter().zip(&mut places.found) {
            batches
                .entry(frame.module)
                .or_default()
                .push((frame, place));
        }
        for (module, batch) in batches {
            if let (Err(error), Some(module)) = (self.locate_in(module, batch), module) {
                places
                    .obstacles
                    .insert(module.to_owned(), format!("{error:#}"));
            }
        }
        places
    }

    fn locate_in(
        &self,
        module: Option<&str>,
        batch: Vec<(&Frame, &mut Option<String>)>,
    ) -> Result<()> {
        let bytes: Arc<[u8]> = match module {
            Some(name) => self.module(name)?.file,
            None => fs::read(self.vmlinux.as_ref().context("there is no vmlinux")?)?.into(),
        };
        let binary = Binary::parse(&bytes)?;
        let advice = if self.package.is_some() && self.replaced.is_empty() {
            "--rebuild builds the drivers with it"
        } else {
            "build it with CONFIG_DEBUG_INFO, and do not strip it"
        };
        ensure!(binary.has_lines(), "it has no debug information; {advice}");
        let functions = binary.functions();
        let address = |frame: &Frame| {
            // Static functions can share a name. The kernel's size includes padding.
            let namesakes = functions.iter().filter(|one| one.name == frame.symbol);
            let function =
                namesakes.min_by_key(|one| (one.code.end - one.code.start).abs_diff(frame.size))?;
            function.code.start.checked_add(frame.offset)
        };
        let found = batch
            .into_iter()
            .filter_map(|(frame, place)| Some((address(frame)?, place)));
        let (addresses, places): (Vec<_>, Vec<_>) = found.unzip();
        let describe = |line: &SourceLine| {
            format!("{}:{}", self.source_name(&line.file).display(), line.number)
        };
        for (place, lines) in places.into_iter().zip(binary.locate(&addresses)?) {
            *place = (!lines.is_empty())
                .then(|| Vec::from_iter(lines.iter().map(describe)).join(" in "));
        }
        Ok(())
    }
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

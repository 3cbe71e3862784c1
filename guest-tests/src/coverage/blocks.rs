//! Coverage from the blocks that QEMU has translated.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use manasim_qemu::{
    Arch, Binary, Block, CodeSection, DRIVER_FOLDERS, Function, Kernel, Module, is_of_drivers,
};

use super::tally::Coverage;
use crate::kernel_log::Placement;

/// How the x86 instructions begin that the kernel rewrites as it loads a module: calls, jumps, NOPs,
/// `endbr64`, and those with a lock or a segment prefix.
const REWRITTEN: [&[u8]; 11] = [
    &[0xe8],
    &[0xe9],
    &[0xeb],
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f],
    &[0xf3, 0x0f],
    &[0xf0],
    &[0x2e],
    &[0xff, 0x15],
    &[0xff, 0x25],
];

/// What is needed of a module's file.
struct Map {
    arch: Arch,
    code: Vec<CodeSection>,
    functions: Vec<Function>,
    lines: BTreeMap<(PathBuf, u32), Line>,
}

#[derive(Default)]
struct Line {
    function: String,
    code: Vec<Range<u64>>,
    /// Where its statements begin.
    starts: Vec<u64>,
}

impl Map {
    /// Each is read once, for the many runs of a command.
    fn of(kernel: &Kernel, module: &Module) -> Result<Arc<Self>> {
        static MAPS: Mutex<BTreeMap<String, Arc<Map>>> = Mutex::new(BTreeMap::new());
        let mut maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
        if !maps.contains_key(&module.sha256) {
            maps.insert(module.sha256.clone(), Self::read(kernel, module)?.into());
        }
        Ok(maps[&module.sha256].clone())
    }

    fn read(kernel: &Kernel, module: &Module) -> Result<Self> {
        let binary = Binary::parse(&module.file)?;
        let (table, mut lines) = (binary.line_table()?, BTreeMap::<_, Line>::new());
        let mut names = BTreeMap::new();
        let mut name_of = |file: PathBuf| {
            let name = names
                .entry(file)
                .or_insert_with_key(|file| kernel.source_name(file));
            Some(name.clone()).filter(|name| is_of_drivers(name))
        };
        for (code, places) in table.stretches {
            for place in places {
                if let Some(file) = name_of(place.file) {
                    let line = lines.entry((file, place.number)).or_default();
                    line.function = place.function;
                    line.code.push(code.clone());
                }
            }
        }
        for (address, file, number) in table.statements {
            if let Some(line) = name_of(file).and_then(|file| lines.get_mut(&(file, number))) {
                line.starts.push(address);
            }
        }
        Ok(Self {
            arch: kernel.arch(),
            code: binary.code(),
            functions: binary.functions(),
            lines,
        })
    }

    /// Where a block is in the file, if it is this module's at `placement`.
    fn find(&self, block: &Block, placement: &Placement) -> Option<Range<u64>> {
        let offset = block.address.checked_sub(placement.address)?;
        let section = self
            .code
            .iter()
            .find(|section| section.name == placement.section)?;
        let bytes = section
            .bytes
            .get(offset as usize..)?
            .get(..block.size() as usize)?;
        let start = section.address + offset;
        resembles(self.arch, block, bytes).then_some(start..start + block.size())
    }
}

/// Other code can have been at the same address, before or after the module.
fn resembles(arch: Arch, block: &Block, mut file: &[u8]) -> bool {
    let (mut same, mut other) = (0, 0);
    for instruction in &block.instructions {
        let compared = match arch {
            Arch::X86_64 => compare_x86(instruction, file),
            Arch::Arm64 => compare_arm(instruction, file),
        };
        if let Some(is_same) = compared {
            *(if is_same { &mut same } else { &mut other }) += 1;
        }
        file = &file[instruction.len()..];
    }
    other == 0 || same > other
}

/// Gives nothing for an instruction that the kernel may have rewritten.
fn compare_x86(instruction: &[u8], file: &[u8]) -> Option<bool> {
    let opcode = &instruction[..instruction.len().min(2)];
    // A move of a constant has its relocation from the second byte on.
    let is_same =
        file.starts_with(opcode) || (file.first() == opcode.first() && instruction.len() == 5);
    (!REWRITTEN.iter().any(|start| file.starts_with(start))).then_some(is_same)
}

fn compare_arm(instruction: &[u8], file: &[u8]) -> Option<bool> {
    const NOP: u32 = 0xd503_201f;
    const BRANCH: u32 = 0b00101;
    /// Most of the opcode, and the first register. No relocation reaches them.
    const STEADY: u32 = 0x9f00_001f;
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map(u32::from_le_bytes);
    let (run, built) = (word(instruction)?, word(file)?);
    (built != NOP && built >> 26 & 0x1f != BRANCH).then_some((run ^ built) & STEADY == 0)
}

impl Coverage {
    pub fn add_blocks(
        &mut self,
        kernel: &Kernel,
        placements: &[Placement],
        blocks: &[Block],
    ) -> Result<()> {
        for (driver, folder) in DRIVER_FOLDERS {
            let map = Map::of(kernel, &kernel.module(driver)?)
                .with_context(|| format!("cannot read the debug information of {driver}"))?;
            let is_code = |one: &&Placement| {
                one.module == driver && map.code.iter().any(|code| code.name == one.section)
            };
            let places: Vec<_> = placements.iter().filter(is_code).collect();
            let found = blocks.iter().flat_map(|block| {
                let is_whole = block.ends_in_jump || block.instructions.len() > 1;
                let code = places.iter().filter_map(|place| map.find(block, place));
                code.map(move |code| (code, is_whole))
            });
            let found: Vec<_> = found.collect();
            self.add_module(kernel, (driver, folder), &map, &found);
        }
        Ok(())
    }

    fn add_module(
        &mut self,
        kernel: &Kernel,
        (driver, folder): (&str, &str),
        map: &Map,
        blocks: &[(Range<u64>, bool)],
    ) {
        let run: BTreeSet<_> = blocks.iter().flat_map(|(code, _)| code.clone()).collect();
        let has_run = |code: &Range<u64>| run.range(code.clone()).next().is_some();
        for (block, _) in blocks.iter().filter(|(_, is_whole)| *is_whole) {
            if let Some(Function { name, code }) = map
                .functions
                .iter()
                .find(|one| one.code.contains(&block.start))
            {
                let (offset, size) = (block.start - code.start, block.end - block.start);
                self.blocks
                    .insert(format!("{driver} {name}+{offset:#x} {size}"));
            }
        }
        if map.lines.is_empty() {
            let source = self.source(kernel, &Path::new(folder).join(driver).with_extension("ko"));
            for Function { name, code } in &map.functions {
                // What follows a dot names a part or a variant that the compiler has made.
                source.add_function(
                    name.split('.').next().unwrap_or(name),
                    1,
                    has_run(code).into(),
                );
            }
        }
        for ((file, number), line) in &map.lines {
            // A compiler moves single instructions ahead of the branch that leads to their line.
            let has_begun =
                line.starts.is_empty() || line.starts.iter().any(|start| run.contains(start));
            let count = u64::from(has_begun && line.code.iter().any(has_run));
            let source = self.source(kernel, file);
            source.add_line(*number, count);
            source.add_function(&line.function, *number, count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_a_files_despite_the_kernels_rewriting_and_not_by_its_address_alone() {
        let file = [0xe8, 0, 0, 0, 0, 0x48, 0x89, 0xe5, 0x74, 0x02];
        let block = |instructions: [&[u8]; 3]| Block {
            address: 0,
            instructions: instructions.map(Vec::from).into(),
            ends_in_jump: true,
        };
        assert!(resembles(
            Arch::X86_64,
            &block([&[0x0f, 0x1f, 0x44, 0, 0], &file[5..8], &file[8..]]),
            &file
        ));
        assert!(!resembles(
            Arch::X86_64,
            &block([&file[..5], &[0x48, 0x8b, 0x07], &[0x75, 0x02]]),
            &file
        ));
    }
}

//! Whether two builds of a module differ in more than the line numbers that they record.

use anyhow::{Context, Result};
use object::elf::SHF_ALLOC;
use object::{
    File, Object, ObjectSection, ObjectSymbol, Relocation, RelocationTarget, Section, SectionFlags,
    SectionIndex, SectionKind,
};

use crate::arch::Arch;
use crate::binary::Binary;

/// What the kernel loads of a section.
#[derive(PartialEq)]
pub struct Loaded {
    pub index: SectionIndex,
    pub name: String,
    size: u64,
    pub links: Vec<Link>,
    /// Those of code are compared apart.
    pub data: Vec<u8>,
}

/// A relocation. Only the names of the kernel's symbols matter, not those of the module's own.
#[derive(PartialEq)]
pub struct Link {
    pub at: u64,
    flags: object::RelocationFlags,
    pub kind: object::RelocationKind,
    pub target: Target,
}

#[derive(PartialEq)]
pub enum Target {
    Own(SectionIndex, u64),
    Foreign(String, i64),
}

pub fn is_same_code(one: &[u8], other: &[u8]) -> Result<bool> {
    if loaded(one)? != loaded(other)? {
        return Ok(false);
    }
    let binaries = [Binary::parse(one)?, Binary::parse(other)?];
    let arch = binaries[0].arch();
    for (old, new) in binaries[0].code().iter().zip(binaries[1].code()) {
        // A macro such as `ASSERT_RTNL()` has its own line as an operand.
        for at in (0..old.bytes.len()).filter(|&at| old.bytes[at] != new.bytes[at]) {
            let [old, new] = [(&binaries[0], old), (&binaries[1], &new)].map(|(binary, code)| {
                let lines = binary.locate(&[code.address + at as u64])?.concat();
                let line = lines.first().map(|line| line.number);
                anyhow::Ok(line.and_then(|line| without_operand(arch, &code.bytes, at, line)))
            });
            let (old, new) = (old?, new?);
            if old.is_none() || old != new {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// If the byte `at` is of an operand that is `line`: where that word begins, and its other bits.
pub fn without_operand(arch: Arch, code: &[u8], at: usize, line: u32) -> Option<(usize, u32)> {
    const MOVZ_OPERAND: u32 = 0xffff << 5;
    let word = |start: usize| Some(u32::from_le_bytes(*code.get(start..)?.first_chunk()?));
    match arch {
        Arch::X86_64 => {
            let start = (at.saturating_sub(3)..=at).find(|&start| word(start) == Some(line))?;
            Some((start, 0))
        }
        Arch::Arm64 => {
            let start = at / 4 * 4;
            let word = word(start).filter(|word| (word & MOVZ_OPERAND) >> 5 == line)?;
            Some((start, word & !MOVZ_OPERAND))
        }
    }
}

pub fn loaded(module: &[u8]) -> Result<Vec<Loaded>> {
    let file = File::parse(module)?;
    let is_loaded = |section: &Section| {
        let is_placed = matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(SHF_ALLOC));
        is_placed && section.name() != Ok(".note.gnu.build-id")
    };
    let sections = file.sections().filter(is_loaded);
    sections.map(|section| load(&file, &section)).collect()
}

fn load(file: &File, section: &Section) -> Result<Loaded> {
    let (name, mut data, mut links) = (section.name()?, Vec::new(), Vec::new());
    if name == ".modinfo" {
        let entries = section.data()?.split_inclusive(|&byte| byte == 0);
        data.extend(
            entries
                .filter(|one| !one.starts_with(b"srcversion="))
                .flatten(),
        );
    } else if section.kind() != SectionKind::Text {
        data.extend(section.data()?);
    }
    for (at, relocation) in section.relocations() {
        let target = target_of(file, &relocation)?;
        // A record of a place in the source has its line behind the name of its file.
        let (offset, length) = match name {
            "__bug_table" => (4, 2),
            "__dyndbg" => (16, 2),
            // UBSAN's has a column too.
            _ => (8, 8),
        };
        if names_source_file(file, &target)
            && let Some(rest) = data.get_mut((at as usize).saturating_add(offset)..)
        {
            rest.iter_mut().take(length).for_each(|byte| *byte = 0);
        }
        let (flags, kind) = (relocation.flags(), relocation.kind());
        links.push(Link {
            at,
            flags,
            kind,
            target,
        });
    }
    Ok(Loaded {
        index: section.index(),
        name: name.to_owned(),
        size: section.size(),
        links,
        data,
    })
}

fn target_of(file: &File, relocation: &Relocation) -> Result<Target> {
    let index = match relocation.target() {
        RelocationTarget::Symbol(index) => Some(index),
        _ => None,
    };
    let symbol = file.symbol_by_index(index.context("a relocation has no symbol")?)?;
    let addend = relocation.addend();
    Ok(match symbol.section_index() {
        Some(section) => Target::Own(section, symbol.address().wrapping_add_signed(addend)),
        None => Target::Foreign(symbol.name()?.to_owned(), addend),
    })
}

fn names_source_file(file: &File, target: &Target) -> bool {
    let Target::Own(index, offset) = *target else {
        return false;
    };
    let section = file.section_by_index(index).ok();
    let section = section.filter(|section| section.kind() != SectionKind::Text);
    let text = section.and_then(|section| section.data().ok()?.get(offset as usize..));
    let text = text.and_then(|text| text.split(|&byte| byte == 0).next());
    text.is_some_and(|text| text.ends_with(b".c") || text.ends_with(b".h"))
}

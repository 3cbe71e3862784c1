//! The code of a module or a `vmlinux`, and what its debug information says of it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use addr2line::gimli::{self, DwarfSections, EndianSlice, LittleEndian, SectionId};
use anyhow::{Context, Result};
use object::elf::{R_AARCH64_CALL26, R_AARCH64_JUMP26};
use object::{
    Architecture, File, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags,
    RelocationKind, RelocationTarget, Section, SectionIndex, SectionKind, SymbolKind,
};

use crate::arch::Arch;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// A module's sections all begin at 0, so each is given an address of its own here.
pub struct Binary<'a>(File<'a>);

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub code: Range<u64>,
}

pub struct CodeSection {
    pub name: String,
    pub address: u64,
    pub alignment: u64,
    pub bytes: Vec<u8>,
}

/// An instruction that goes to a function.
pub struct Call {
    pub address: u64,
    pub callee: String,
    /// It is a jump, so the callee returns to the caller's caller.
    pub is_tail: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    /// As the compiler has recorded it.
    pub file: PathBuf,
    pub number: u32,
    pub function: String,
}

#[derive(Default)]
pub struct LineTable {
    /// Each stretch of code with its line, and those of the calls that it was inlined at.
    pub stretches: Vec<(Range<u64>, Vec<SourceLine>)>,
    /// The addresses at which statements begin, with their files and lines.
    pub statements: BTreeSet<(u64, PathBuf, u32)>,
}

/// What follows a dot names a part or a variant that the compiler has made.
pub fn source_name(symbol: &str) -> &str {
    symbol.split('.').next().unwrap_or(symbol)
}

impl<'a> Binary<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Ok(Self(File::parse(bytes).context("it is not an ELF file")?))
    }

    pub fn arch(&self) -> Arch {
        match self.0.architecture() {
            Architecture::Aarch64 => Arch::Arm64,
            _ => Arch::X86_64,
        }
    }

    pub(crate) fn offset_of(&self, index: SectionIndex) -> u64 {
        let is_code = |section: Section| section.kind() == SectionKind::Text;
        let is_moved = self.0.kind() == ObjectKind::Relocatable
            && self.0.section_by_index(index).is_ok_and(is_code);
        if is_moved { (index.0 as u64) << 32 } else { 0 }
    }

    fn address_of(&self, symbol: &object::Symbol) -> u64 {
        let offset = symbol.section_index().map(|index| self.offset_of(index));
        symbol.address().wrapping_add(offset.unwrap_or(0))
    }

    /// A value of a module's `.modinfo`.
    pub fn info(&self, key: &str) -> Option<String> {
        let text = String::from_utf8_lossy(self.0.section_by_name(".modinfo")?.data().ok()?);
        let mut entries = text.split('\0').filter_map(|entry| entry.split_once('='));
        Some(entries.find(|(name, _)| *name == key)?.1.to_owned())
    }

    pub fn has_lines(&self) -> bool {
        self.0.section_by_name(".debug_line").is_some()
    }

    /// Without the padding that stands before each.
    pub fn functions(&self) -> Vec<Function> {
        let symbols = self.0.symbols();
        let defined =
            symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let function = |symbol| {
            let start = self.address_of(&symbol);
            let name = symbol
                .name()
                .ok()
                .filter(|name| !name.starts_with("__pfx_"))?;
            Some(Function {
                name: name.to_owned(),
                code: start..start.checked_add(symbol.size())?,
            })
        };
        defined.filter_map(function).collect()
    }

    pub fn code(&self) -> Vec<CodeSection> {
        let sections = self.0.sections();
        let code = sections.filter(|section| section.kind() == SectionKind::Text);
        let section = |section: Section| {
            Some(CodeSection {
                name: section.name().ok()?.to_owned(),
                address: section
                    .address()
                    .wrapping_add(self.offset_of(section.index())),
                alignment: section.align().max(1),
                bytes: section.data().ok()?.to_vec(),
            })
        };
        code.filter_map(section).collect()
    }

    /// A module's calls of its static functions. Within a section they have no relocation, so
    /// each place is tried: other bytes hardly ever lead just to the start of a function.
    pub fn static_calls(&self) -> Vec<Call> {
        let functions = self.functions().into_iter();
        let starts = BTreeMap::from_iter(functions.map(|one| (one.code.start, one.name)));
        let (arch, mut calls) = (self.arch(), Vec::new());
        for section in (self.0.sections()).filter(|section| section.kind() == SectionKind::Text) {
            let (base, bytes) = (
                self.offset_of(section.index()),
                section.data().unwrap_or_default(),
            );
            let relocations = BTreeMap::from_iter(section.relocations());
            let call = |at: usize| {
                let (distance, is_tail) = decode_call(arch, at, bytes)?;
                let address = base.checked_add(at as u64)?;
                // An operand of x86 follows its opcode, and counts from its own end.
                let (operand, bias) = if arch == Arch::X86_64 { (1, 4) } else { (0, 0) };
                let target = match relocations.get(&(at as u64 + operand)) {
                    Some(relocation) => {
                        let RelocationTarget::Symbol(index) = relocation.target() else {
                            return None;
                        };
                        let symbol = self.0.symbol_by_index(index).ok();
                        let symbol = symbol.filter(|symbol| symbol.is_local())?;
                        (self.address_of(&symbol).wrapping_add(bias))
                            .wrapping_add_signed(relocation.addend())
                    }
                    None => address.wrapping_add_signed(distance),
                };
                Some(Call {
                    address,
                    callee: starts.get(&target)?.clone(),
                    is_tail,
                })
            };
            calls.extend((0..bytes.len()).filter_map(call));
        }
        calls
    }

    /// A module's calls of global functions, as its relocations tell them.
    pub fn calls(&self) -> Vec<Call> {
        let sections = self.0.sections();
        let code = sections.filter(|section| section.kind() == SectionKind::Text);
        let call = |section: &Section, place: u64, relocation: object::Relocation| {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return None;
            };
            let (at, is_tail) = match (self.arch(), relocation.flags()) {
                (
                    Arch::Arm64,
                    RelocationFlags::Elf {
                        r_type: R_AARCH64_CALL26,
                    },
                ) => (place, false),
                (
                    Arch::Arm64,
                    RelocationFlags::Elf {
                        r_type: R_AARCH64_JUMP26,
                    },
                ) => (place, true),
                (Arch::X86_64, _) if relocation.kind() == RelocationKind::PltRelative => {
                    let at = place.checked_sub(1)?;
                    let opcode = *section.data().ok()?.get(at as usize)?;
                    [CALL, JUMP]
                        .contains(&opcode)
                        .then_some((at, opcode == JUMP))?
                }
                _ => return None,
            };
            let symbol = self.0.symbol_by_index(index).ok()?;
            symbol.is_global().then_some(Call {
                address: self.offset_of(section.index()).checked_add(at)?,
                callee: symbol.name().ok()?.to_owned(),
                is_tail,
            })
        };
        let mut calls = Vec::new();
        for section in code {
            calls.extend(
                section
                    .relocations()
                    .filter_map(|(at, one)| call(&section, at, one)),
            );
        }
        calls
    }

    fn debug_section(&self, id: SectionId) -> Result<Cow<'a, [u8]>> {
        let Some(section) = self.0.section_by_name(id.name()) else {
            return Ok(Cow::default());
        };
        let mut bytes = section.uncompressed_data()?;
        // A `vmlinux` keeps its relocations, although they have been applied.
        let is_linked = self.0.kind() != ObjectKind::Relocatable;
        for (at, relocation) in section.relocations().take_while(|_| !is_linked) {
            if let (RelocationKind::Absolute, RelocationTarget::Symbol(index)) =
                (relocation.kind(), relocation.target())
            {
                let target = self.address_of(&self.0.symbol_by_index(index)?);
                let value = target
                    .wrapping_add_signed(relocation.addend())
                    .to_le_bytes();
                let size = usize::from(relocation.size() / 8).min(value.len());
                let rest = bytes.to_mut().get_mut(at as usize..);
                let place = rest.and_then(|rest| rest.get_mut(..size));
                place
                    .context("a relocation lies outside its section")?
                    .copy_from_slice(&value[..size]);
            }
        }
        Ok(bytes)
    }

    fn with_dwarf<T>(&self, read: impl FnOnce(gimli::Dwarf<Reader>) -> Result<T>) -> Result<T> {
        let sections = DwarfSections::load(|id| self.debug_section(id))?;
        read(sections.borrow(|bytes| Reader::new(bytes, LittleEndian)))
    }

    /// The lines of each address, innermost inlined function first.
    pub fn locate(&self, addresses: &[u64]) -> Result<Vec<Vec<SourceLine>>> {
        self.with_dwarf(|dwarf| {
            let context = addr2line::Context::from_dwarf(dwarf)?;
            let lines = addresses.iter().map(|&address| lines_at(&context, address));
            lines.collect()
        })
    }

    pub fn line_table(&self) -> Result<LineTable> {
        self.with_dwarf(|dwarf| {
            let starts = statement_starts(&dwarf)?;
            let context = addr2line::Context::from_dwarf(dwarf)?;
            let mut table = LineTable::default();
            for (start, size, _) in context.find_location_range(0, u64::MAX)? {
                let lines = lines_at(&context, start)?;
                table
                    .stretches
                    .push((start..start.saturating_add(size), lines));
            }
            table.statements = starts;
            Ok(table)
        })
    }
}

/// If a call or a jump could begin `at`: how far it goes from there, and whether it is a jump.
fn decode_call(arch: Arch, at: usize, code: &[u8]) -> Option<(i64, bool)> {
    const ARM_CALL: i32 = 0b100101;
    const ARM_JUMP: i32 = 0b000101;
    let word = |at: usize| Some(i32::from_le_bytes(*code.get(at..)?.first_chunk()?));
    match arch {
        Arch::X86_64 if [CALL, JUMP].contains(&code[at]) => {
            Some((i64::from(word(at + 1)?) + 5, code[at] == JUMP))
        }
        Arch::Arm64 if at.is_multiple_of(4) => {
            let (opcode, words) = (word(at)? >> 26 & 0x3f, word(at)? << 6 >> 6);
            let is_branch = [ARM_CALL, ARM_JUMP].contains(&opcode);
            is_branch.then_some((i64::from(words) * 4, opcode == ARM_JUMP))
        }
        _ => None,
    }
}

fn lines_at(context: &addr2line::Context<Reader>, address: u64) -> Result<Vec<SourceLine>> {
    let (mut frames, mut lines) = (context.find_frames(address).skip_all_loads()?, Vec::new());
    while let Some(frame) = frames.next()? {
        let place = (frame.location).and_then(|place| place.file.zip(place.line));
        if let (Some((file, number @ 1..)), Some(function)) = (place, frame.function) {
            lines.push(SourceLine {
                file: file.into(),
                number,
                function: function.raw_name()?.into_owned(),
            });
        }
    }
    Ok(lines)
}

fn statement_starts(dwarf: &gimli::Dwarf<Reader>) -> Result<BTreeSet<(u64, PathBuf, u32)>> {
    let (mut headers, mut starts) = (dwarf.units(), BTreeSet::new());
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
            continue;
        };
        while let Some((program, row)) = rows.next_row()? {
            let is_start = row.is_stmt() && !row.end_sequence();
            let (true, Some(file), Some(line)) = (is_start, row.file(program), row.line()) else {
                continue;
            };
            let mut path = PathBuf::new();
            path.extend(
                unit.comp_dir
                    .map(|folder| folder.to_string_lossy().into_owned()),
            );
            let folder = file
                .directory(program)
                .filter(|_| file.directory_index() != 0);
            for part in folder.into_iter().chain([file.path_name()]) {
                path.push(&*dwarf.attr_string(&unit, part)?.to_string_lossy());
            }
            starts.insert((row.address(), path, line.get() as u32));
        }
    }
    Ok(starts)
}

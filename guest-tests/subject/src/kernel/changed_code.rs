//! Which functions differ between two builds of a module, wherever they and their data have moved.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use object::{
    File, Object, ObjectSection, ObjectSymbol, RelocationKind, SectionIndex, SectionKind,
    SymbolKind,
};

use super::same_code::{Loaded, Target, loaded, without_operand};
use super::unpadded::{Placed, unpadded};
use crate::arch::Arch;
use crate::binary::{Binary, source_name};

/// A function or an object.
struct Symbol {
    name: String,
    section: SectionIndex,
    bytes: Range<u64>,
    is_code: bool,
}

/// What is at the other end of a relocation.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Referent {
    /// A function or a variable, and how far into it.
    Named(String, i64),
    Text(Vec<u8>),
    /// Its bytes, what it points to, and how far into it.
    Data(Vec<u8>, Vec<(u64, Referent)>, u64),
}

/// A function, or a part of one that the compiler has split off.
struct Part {
    /// As [`Binary`] has it.
    address: u64,
    code: Vec<u8>,
    /// What is compared of that.
    plain: Vec<Placed>,
    /// By their places in `plain`.
    links: Vec<(u64, Referent)>,
    /// The tables that point to it, such as a device's operations.
    entries: BTreeSet<(String, u64)>,
}

struct Build<'a> {
    file: File<'a>,
    binary: Binary<'a>,
    sections: Vec<Loaded>,
    symbols: Vec<Symbol>,
}

/// Compilers number what has no name of its own.
fn without_number(name: &str) -> String {
    name.trim_end_matches(|c: char| c.is_ascii_digit())
        .to_owned()
}

impl<'a> Build<'a> {
    fn read(module: &'a [u8]) -> Result<Self> {
        let file = File::parse(module)?;
        let symbol = |symbol: object::Symbol| {
            let name = symbol
                .name()
                .ok()
                .filter(|name| !name.starts_with("__pfx_"))?;
            Some(Symbol {
                name: name.to_owned(),
                section: symbol.section_index().filter(|_| symbol.size() > 0)?,
                bytes: symbol.address()..symbol.address().checked_add(symbol.size())?,
                is_code: symbol.kind() == SymbolKind::Text,
            })
        };
        Ok(Self {
            symbols: file.symbols().filter_map(symbol).collect(),
            binary: Binary::parse(module)?,
            sections: loaded(module)?,
            file,
        })
    }

    fn section(&self, index: SectionIndex) -> Option<&Loaded> {
        self.sections.iter().find(|section| section.index == index)
    }

    fn symbol_at(&self, section: SectionIndex, offset: u64) -> Option<&Symbol> {
        (self.symbols.iter())
            .find(|symbol| symbol.section == section && symbol.bytes.contains(&offset))
    }

    /// Each with its place in `symbol`. With `is_deep`, data counts by its contents.
    fn links_of(&self, symbol: &Symbol, is_deep: bool) -> Vec<(u64, Referent)> {
        let links = self
            .section(symbol.section)
            .into_iter()
            .flat_map(|section| &section.links);
        let own = links.filter(|link| symbol.bytes.contains(&link.at));
        let referents = own.map(|link| {
            // An operand of x86 counts from its own end.
            let is_operand = symbol.is_code && self.binary.arch() == Arch::X86_64;
            let is_relative =
                [RelocationKind::Relative, RelocationKind::PltRelative].contains(&link.kind);
            let bias = if is_operand && is_relative { 4 } else { 0 };
            let referent = match &link.target {
                Target::Foreign(name, addend) => Referent::Named(name.clone(), *addend),
                Target::Own(section, offset) => {
                    self.referent(*section, offset.wrapping_add(bias), is_deep)
                }
            };
            (link.at - symbol.bytes.start, referent)
        });
        referents.collect()
    }

    fn referent(&self, index: SectionIndex, offset: u64, is_deep: bool) -> Referent {
        let Some(section) = self.section(index) else {
            return Referent::Text(Vec::new());
        };
        let Some(symbol) = self.symbol_at(index, offset) else {
            let text = section
                .data
                .get(offset as usize..)
                .filter(|_| section.name.contains(".str"));
            let text = text.and_then(|text| text.split(|&byte| byte == 0).next());
            return Referent::Text(text.unwrap_or(section.name.as_bytes()).to_vec());
        };
        let within = offset - symbol.bytes.start;
        // A place inside a function moves with its padding.
        let within = if symbol.is_code {
            within.min(1)
        } else {
            within
        };
        match section
            .data
            .get(symbol.bytes.start as usize..symbol.bytes.end as usize)
        {
            Some(data) if is_deep => {
                Referent::Data(data.to_vec(), self.links_of(symbol, false), within)
            }
            _ => Referent::Named(without_number(&symbol.name), within as i64),
        }
    }

    /// By the names that the source has.
    fn functions(&self) -> Result<BTreeMap<String, Vec<Part>>> {
        let mut entries = BTreeMap::<_, BTreeSet<_>>::new();
        let tables = self
            .symbols
            .iter()
            .filter(|one| !one.is_code && !one.name.starts_with("__"));
        for table in tables {
            for (at, referent) in self.links_of(table, false) {
                if let Referent::Named(name, 0) = referent {
                    entries
                        .entry(name)
                        .or_default()
                        .insert((without_number(&table.name), at));
                }
            }
        }
        let (calls, mut functions) = (self.binary.static_calls(), BTreeMap::<_, Vec<_>>::new());
        // An operand of x86 follows its opcode.
        let operand = usize::from(self.binary.arch() == Arch::X86_64);
        for symbol in self.symbols.iter().filter(|symbol| symbol.is_code) {
            let section = self.file.section_by_index(symbol.section)?;
            let code =
                section.data_range(symbol.bytes.start, symbol.bytes.end - symbol.bytes.start)?;
            let Some(code) = code.filter(|_| section.kind() == SectionKind::Text) else {
                continue;
            };
            let mut part = Part {
                address: self.binary.offset_of(symbol.section) + symbol.bytes.start,
                code: code.to_vec(),
                plain: Vec::new(),
                links: self.links_of(symbol, true),
                entries: entries
                    .get(&without_number(&symbol.name))
                    .cloned()
                    .unwrap_or_default(),
            };
            // A call within a section has no relocation, and its distance changes with all between.
            for call in &calls {
                let at = call.address.wrapping_sub(part.address);
                let distance = part.code.get_mut((at as usize).saturating_add(operand)..);
                if let Some(distance) = distance.and_then(|rest| rest.get_mut(..4)) {
                    distance.fill(0);
                    part.links.push((
                        at,
                        Referent::Named(without_number(&call.callee), call.is_tail.into()),
                    ));
                }
            }
            let linked = BTreeSet::from_iter(part.links.iter().map(|(at, _)| *at as usize));
            part.plain = match self.binary.arch() {
                Arch::X86_64 => unpadded(&part.code, |at| linked.contains(&at)),
                Arch::Arm64 => part.code.iter().copied().enumerate().collect(),
            };
            for (at, _) in &mut part.links {
                *at = part
                    .plain
                    .partition_point(|(offset, _)| *offset < *at as usize)
                    as u64;
            }
            functions
                .entry(source_name(&symbol.name).to_owned())
                .or_default()
                .push(part);
        }
        Ok(functions)
    }
}

/// Those that only one build has count too. Line numbers in the code do not.
pub fn changed_functions(one: &[u8], other: &[u8]) -> Result<BTreeSet<String>> {
    let (old, new) = (Build::read(one)?, Build::read(other)?);
    let (old_functions, new_functions) = (old.functions()?, new.functions()?);
    let mut changed =
        BTreeSet::from_iter(old_functions.keys().chain(new_functions.keys()).cloned());
    let mut suspects = Vec::new();
    for (name, parts) in &old_functions {
        let is_alike = |(a, b): (&Part, &Part)| {
            (a.plain.len(), &a.links, &a.entries) == (b.plain.len(), &b.links, &b.entries)
        };
        let others = new_functions
            .get(name)
            .filter(|others| others.len() == parts.len());
        if let Some(others) = others.filter(|others| parts.iter().zip(*others).all(is_alike)) {
            changed.remove(name);
            for (a, b) in parts.iter().zip(others) {
                let differing = a.plain.iter().zip(&b.plain).filter(|(a, b)| a.1 != b.1);
                suspects.extend(differing.map(|(old, new)| (name, [a, b], [old.0, new.0])));
            }
        }
    }
    // A macro such as `ASSERT_RTNL()` has its own line as an operand.
    let operands = |side: usize, binary: &Binary| {
        let addresses = suspects
            .iter()
            .map(|(_, parts, at)| parts[side].address + at[side] as u64);
        let lines = binary.locate(&Vec::from_iter(addresses))?;
        let operands = suspects.iter().zip(lines).map(|((_, parts, at), lines)| {
            let (code, line) = (&parts[side].code, lines.first()?.number);
            without_operand(binary.arch(), code, at[side], line)
                .map(|(start, rest)| (at[side] - start, rest))
        });
        anyhow::Ok(Vec::from_iter(operands))
    };
    let pairs = operands(0, &old.binary)?
        .into_iter()
        .zip(operands(1, &new.binary)?);
    let differing = suspects
        .iter()
        .zip(pairs)
        .filter(|(_, (old, new))| old.is_none() || old != new);
    changed.extend(differing.map(|((name, ..), _)| (*name).clone()));
    Ok(changed)
}

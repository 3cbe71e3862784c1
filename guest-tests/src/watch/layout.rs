//! A module's code as the kernel lays it out, and the instructions in it that a rule can name.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use manasim_device::CallSite;
use manasim_subject::{Arch, Binary, Call, CodeSection, Function, SourceLine, source_name};

use super::fallible::{self, Failure};
use super::machine::{call_size, has_room_for_loop};

/// What compilers add to every function.
const INSTRUMENTS: [&str; 6] = [
    "__fentry__",
    "__x86_",
    "__asan_",
    "__kasan_",
    "__ubsan_",
    "__SCT__",
];
const SAMPLE_SIZE: u64 = 512;
/// A huge page. No compiler asks for more.
const MOST_ALIGNMENT: u64 = 2 << 20;

/// An instruction of a site.
#[derive(Clone)]
pub struct Spot {
    pub site: CallSite,
    /// From the start of its area, as are all offsets here.
    pub offset: u64,
    /// That of the next instruction, if this is a call.
    pub next: u64,
    pub failure: Option<Failure>,
    pub is_tail: bool,
    /// The functions of the source that it is in, if the module tells of those that are inlined.
    pub within: Vec<String>,
}

/// Sections that the kernel puts one behind the other.
#[derive(Default)]
pub struct Area {
    /// It is freed once the module has started.
    pub is_init: bool,
    pub size: u64,
    /// In their order. Each has its offset, and its addresses in the file.
    pub functions: Vec<(u64, Function)>,
    pub spots: Vec<Spot>,
    /// Some of each section, by which the area is known in a guest.
    pub samples: Vec<(u64, Vec<u8>)>,
    /// Room between functions, which nothing runs.
    pub pads: Vec<u64>,
}

#[derive(Default)]
pub struct ModuleCode {
    /// The one that lasts, and the one for its start.
    pub areas: [Area; 2],
    /// The calls of static functions that are no sites, as their callers and their callees.
    pub links: Vec<(String, String)>,
    /// The symbols that it calls, and does not have.
    pub imports: BTreeSet<String>,
}

/// Whether it is a copy of one of the kernel's inline functions, such as `kzalloc()`, that the
/// compiler has left out of line. Each call of it is then a site, as if it were inlined.
fn is_fallible_wrapper(symbol: &str) -> bool {
    let is_whole = !symbol.contains(".part") && !symbol.contains(".cold");
    // A copy may have lost arguments, so only a failure that needs none will do.
    let (_, failure) = fallible::look_up(source_name(symbol));
    is_whole && matches!(failure, Some(Failure::Returns(_)))
}

impl ModuleCode {
    pub fn read(file: &[u8]) -> Result<Self> {
        let binary = Binary::parse(file)?;
        let (functions, mut calls) = (binary.functions(), binary.calls());
        let own = BTreeSet::from_iter(functions.iter().map(|function| &function.name));
        let imports = calls.iter().map(|call| &call.callee);
        let imports = imports
            .filter(|name| !own.contains(name))
            .cloned()
            .collect();
        let mut links = Vec::new();
        for mut call in binary.static_calls() {
            let is_wrapper = is_fallible_wrapper(&call.callee);
            call.callee = source_name(&call.callee).to_owned();
            if is_wrapper {
                calls.push(call);
            } else if let Some(caller) = functions
                .iter()
                .find(|one| one.code.contains(&call.address))
            {
                links.push((source_name(&caller.name).to_owned(), call.callee));
            }
        }
        let lines = binary.locate(&Vec::from_iter(calls.iter().map(|call| call.address)))?;
        let names = |lines: Vec<SourceLine>| lines.into_iter().map(|line| line.function).collect();
        let calls = Vec::from_iter(calls.into_iter().zip(lines.into_iter().map(names)));
        let sections = binary.code();
        let area = |is_init| Area::lay_out(is_init, binary.arch(), &sections, &functions, &calls);
        Ok(Self {
            areas: [area(false)?, area(true)?],
            links,
            imports,
        })
    }
}

impl Area {
    pub(super) fn lay_out(
        is_init: bool,
        arch: Arch,
        sections: &[CodeSection],
        functions: &[Function],
        calls: &[(Call, Vec<String>)],
    ) -> Result<Self> {
        let mut area = Self {
            is_init,
            ..Self::default()
        };
        for section in sections
            .iter()
            .filter(|one| one.name.starts_with(".init") == is_init)
        {
            let length = section.bytes.len() as u64;
            ensure!(
                section.address.checked_add(length).is_some()
                    && section.alignment <= MOST_ALIGNMENT,
                "the section {:?} has an impossible address or alignment",
                section.name
            );
            let start = area.size.next_multiple_of(section.alignment);
            area.size = start + length;
            let whole = section.address..section.address + length;
            let offset = |address: u64| start + (address - section.address);
            let is_own =
                |one: &&Function| whole.contains(&one.code.start) && one.code.end <= whole.end;
            let mut own = Vec::from_iter(functions.iter().filter(is_own));
            own.sort_by_key(|function| function.code.start);
            for &function in &own {
                area.functions
                    .push((offset(function.code.start), function.clone()));
                let entry = is_entry(function, functions).then_some((function.code.start, None));
                let inside = calls.iter().filter(|(call, _)| {
                    function.code.contains(&call.address)
                        && !INSTRUMENTS.iter().any(|name| call.callee.starts_with(name))
                });
                let inside = inside.map(|call| (call.0.address, Some(call)));
                // A module starts before any rule can be aimed at it.
                for (address, call) in entry.into_iter().chain(inside).filter(|_| !is_init) {
                    let callee = call.map(|(call, _)| fallible::look_up(&call.callee));
                    area.spots.push(Spot {
                        site: CallSite {
                            function: source_name(&function.name).to_owned(),
                            callee: callee.map(|(name, _)| name.to_owned()),
                        },
                        offset: offset(address),
                        next: offset(address) + call_size(arch),
                        failure: callee.and_then(|(_, failure)| failure),
                        is_tail: call.is_some_and(|(call, _)| call.is_tail),
                        within: call.map(|(_, within)| within.clone()).unwrap_or_default(),
                    });
                }
            }
            let has_room = |pair: &&[&Function]| {
                let gap = pair[1].code.start.saturating_sub(pair[0].code.end);
                has_room_for_loop(arch, gap)
            };
            let gaps = own.windows(2).filter(has_room);
            area.pads.extend(gaps.map(|pair| offset(pair[0].code.end)));
            let size = |function: &&&Function| function.code.end - function.code.start;
            let largest = own.iter().max_by_key(size);
            if let Some(function) = largest.filter(|one| is_init || size(one) >= SAMPLE_SIZE / 4) {
                let at = (function.code.start - section.address) as usize;
                let bytes = &section.bytes[at..][..size(&function).min(SAMPLE_SIZE) as usize];
                (area.samples).push((offset(function.code.start), bytes.to_vec()));
            }
        }
        Ok(area)
    }
}

/// A cold part is jumped to, and a split-off part follows the function's own beginning.
fn is_entry(function: &Function, all: &[Function]) -> bool {
    let name = source_name(&function.name);
    let is_part = function.name.contains(".part") && all.iter().any(|other| other.name == name);
    !function.name.contains(".cold") && !is_part
}

/// Whether `memory` is `file` once the kernel has filled in addresses and rewritten instructions.
pub fn resembles(memory: &[u8], file: &[u8]) -> bool {
    let known = memory.iter().zip(file).filter(|(_, byte)| **byte != 0);
    5 * known.clone().filter(|(a, b)| a == b).count() >= 4 * known.count()
}

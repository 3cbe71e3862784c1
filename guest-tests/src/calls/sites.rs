//! The places in the two modules that a rule can name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use manasim_device::CallSite;
use manasim_qemu::{Arch, Binary, Call, CodeSection, DRIVER_FOLDERS, Function, Kernel, SourceLine};

use super::fallible::{self, Failure};
use super::machine::{call_size, has_room_for_loop};

/// What compilers add to every function.
const INSTRUMENTS: [&str; 5] = ["__fentry__", "__x86_", "__asan_", "__ubsan_", "__SCT__"];
const SAMPLE_SIZE: u64 = 512;
/// A huge page. No compiler asks for more.
const MOST_ALIGNMENT: u64 = 2 << 20;
const SHOWN_NAMES: usize = 4;

/// An instruction of a site.
#[derive(Clone)]
pub struct Spot {
    pub site: CallSite,
    /// From the start of its module's code in the guest, as are all offsets here.
    pub offset: u64,
    pub failure: Option<Failure>,
    pub is_tail: bool,
    /// Its function's symbol, and where in that the next instruction is.
    end: (String, u64),
    /// The functions of the source that it is in, if the module tells of those that are inlined.
    within: Vec<String>,
}

impl Spot {
    fn may_always_fail(&self) -> bool {
        self.failure.is_some()
            && (self.site.callee.as_deref()).is_some_and(fallible::may_always_fail)
    }

    fn is_in(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        (self.within.iter().chain([&self.site.function])).any(|name| is_wanted(name))
    }
}

#[derive(Default)]
pub struct ModuleCode {
    pub spots: Vec<Spot>,
    /// Some of each section, by which the module is known in a guest.
    pub samples: Vec<(u64, Vec<u8>)>,
    /// Room between functions, which nothing runs.
    pub pads: Vec<u64>,
    /// The calls of static functions that are no sites: the functions that each is in, and its callee.
    links: Vec<(Vec<String>, String)>,
    /// The symbols that it calls, and does not have.
    imports: BTreeSet<String>,
}

/// In the order of [`DRIVER_FOLDERS`].
#[derive(Clone)]
pub struct Sites(pub(super) Vec<Arc<ModuleCode>>);

impl Sites {
    pub fn of(kernel: &Kernel) -> Result<Self> {
        static READ: Mutex<BTreeMap<String, Arc<ModuleCode>>> = Mutex::new(BTreeMap::new());
        let mut read = READ.lock().unwrap_or_else(PoisonError::into_inner);
        let code = |(name, _): &(&str, _)| {
            let module = kernel.module(name)?;
            if !read.contains_key(&module.sha256) {
                read.insert(
                    module.sha256.clone(),
                    ModuleCode::read(&module.file)?.into(),
                );
            }
            Ok(read[&module.sha256].clone())
        };
        let code: Result<_> = DRIVER_FOLDERS.iter().map(code).collect();
        code.map(Self)
            .context("rules on the drivers' code need both as uncompressed modules")
    }

    fn spots(&self) -> impl Iterator<Item = &Spot> + Clone {
        self.0.iter().flat_map(|module| &module.spots)
    }

    pub fn entries(&self) -> BTreeSet<&CallSite> {
        let sites = self.spots().map(|spot| &spot.site);
        sites.filter(|site| site.callee.is_none()).collect()
    }

    /// Whether a rule may fail it, if only with certain arguments.
    pub fn can_fail(&self, site: &CallSite) -> bool {
        (self.spots()).any(|spot| spot.site == *site && spot.failure.is_some())
    }

    /// The kernel's functions that are called, and of which it is not known whether they can fail.
    pub fn unclassed(&self) -> BTreeSet<&str> {
        let own = BTreeSet::from_iter(self.spots().map(|spot| &spot.site.function));
        let imports = self.0.iter().flat_map(|module| &module.imports);
        let unknown = imports.filter(|name| !own.contains(name) && !fallible::is_classed(name));
        unknown.map(|name| fallible::look_up(name).0).collect()
    }

    /// Those that can fail with any arguments, in the functions that are wanted.
    pub fn fallible(&self, is_wanted: impl Fn(&str) -> bool) -> BTreeSet<&CallSite> {
        let is_it = |spot: &&Spot| spot.may_always_fail() && spot.is_in(&is_wanted);
        self.spots().filter(is_it).map(|spot| &spot.site).collect()
    }

    /// The calls that can fail, each with the end of the block that makes it.
    pub fn fallible_ends(&self) -> impl Iterator<Item = ((&str, u64), &CallSite)> {
        let spots = self.spots().filter(|spot| spot.may_always_fail());
        spots.map(|spot| ((&*spot.end.0, spot.end.1), &spot.site))
    }

    /// `functions`, and all that they call by name.
    pub fn with_callees(&self, functions: &BTreeSet<String>) -> BTreeSet<String> {
        let own = (self.spots()).filter(|spot| spot.is_in(|name| functions.contains(name)));
        let callees = own.filter_map(|spot| spot.site.callee.as_deref().map(source_name));
        let links = self.0.iter().flat_map(|module| &module.links);
        let links =
            links.filter(|(callers, _)| callers.iter().any(|name| functions.contains(name)));
        let callees = callees.chain(links.map(|(_, callee)| callee.as_str()));
        (callees.map(str::to_owned).chain(functions.iter().cloned())).collect()
    }

    /// `functions` of the source, and those of the modules into which they are inlined.
    pub fn hosts_of(&self, functions: &BTreeSet<String>) -> BTreeSet<String> {
        let is_host = |spot: &&Spot| spot.within.iter().any(|name| functions.contains(name));
        let hosts = self.spots().filter(is_host).map(|spot| &spot.site.function);
        hosts.chain(functions).cloned().collect()
    }

    /// Says what this build has instead, if it lacks `site`.
    pub fn find(&self, site: &CallSite) -> Result<()> {
        let CallSite { function, callee } = site;
        let mut own = self.spots().filter(|spot| spot.site.function == *function);
        if own.clone().any(|spot| spot.site == *site) {
            return Ok(());
        }
        let gone = format!("the site {site} is gone from this build of the drivers");
        let is_inlined = |spot: &&Spot| {
            spot.site.callee == *callee && spot.within.iter().any(|name| name == function)
        };
        if let Some(spot) = self.spots().find(is_inlined) {
            bail!("{gone}; it is inlined, as {}", spot.site);
        }
        let (what, wanted, names): (_, _, BTreeSet<_>) = match (callee, own.clone().next()) {
            (Some(callee), Some(_)) => {
                let callees = own.by_ref().filter_map(|spot| spot.site.callee.as_deref());
                ("calls", callee, callees.collect())
            }
            _ => {
                let functions = self.spots().map(|spot| &*spot.site.function);
                ("functions", function, functions.collect())
            }
        };
        let mut names = Vec::from_iter(names);
        let nearness = |name: &str| strsim::jaro_winkler(wanted, name);
        names.sort_by(|a, b| nearness(b).total_cmp(&nearness(a)));
        names.truncate(SHOWN_NAMES);
        ensure!(!names.is_empty(), "{gone}; the function makes no calls");
        bail!("{gone}; the nearest {what} are {}", names.join(", "))
    }
}

/// What follows a dot names a part or a variant that the compiler has made.
fn source_name(symbol: &str) -> &str {
    symbol.split('.').next().unwrap_or(symbol)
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
        let locate = |calls: Vec<Call>| {
            let lines = binary.locate(&Vec::from_iter(calls.iter().map(|call| call.address)))?;
            let names = |lines: Vec<SourceLine>| lines.into_iter().map(|line| line.function);
            let within = lines.into_iter().map(|lines| Vec::from_iter(names(lines)));
            anyhow::Ok(Vec::from_iter(calls.into_iter().zip(within)))
        };
        let (functions, mut calls) = (binary.functions(), locate(binary.calls())?);
        let own = BTreeSet::from_iter(functions.iter().map(|function| &function.name));
        let imports = calls.iter().map(|(call, _)| &call.callee);
        let imports = imports
            .filter(|name| !own.contains(name))
            .cloned()
            .collect();
        let mut links = Vec::new();
        for (mut call, mut within) in locate(binary.static_calls())? {
            let is_wrapper = is_fallible_wrapper(&call.callee);
            call.callee = source_name(&call.callee).to_owned();
            if is_wrapper {
                calls.push((call, within));
            } else {
                let caller = functions
                    .iter()
                    .find(|one| one.code.contains(&call.address));
                within.extend(caller.map(|one| source_name(&one.name).to_owned()));
                links.push((within, call.callee));
            }
        }
        let code = Self::lay_out(binary.arch(), &binary.code(), functions, calls)?;
        Ok(Self {
            links,
            imports,
            ..code
        })
    }

    /// The kernel puts the sections that outlast the module's start one behind the other.
    fn lay_out(
        arch: Arch,
        sections: &[CodeSection],
        mut functions: Vec<Function>,
        calls: Vec<(Call, Vec<String>)>,
    ) -> Result<Self> {
        functions.sort_by_key(|function| function.code.start);
        let mut code = Self::default();
        let mut end = 0u64;
        for section in sections.iter().filter(|one| !one.name.starts_with(".init")) {
            let length = section.bytes.len() as u64;
            ensure!(
                section.address.checked_add(length).is_some()
                    && section.alignment <= MOST_ALIGNMENT,
                "the section {:?} has an impossible address or alignment",
                section.name
            );
            let start = end.next_multiple_of(section.alignment);
            end = start + length;
            let whole = section.address..section.address + length;
            let offset = |address: u64| start + (address - section.address);
            let is_own =
                |one: &&Function| whole.contains(&one.code.start) && one.code.end <= whole.end;
            let own = Vec::from_iter(functions.iter().filter(is_own));
            for function in &own {
                let entry = is_entry(function, &functions).then_some((function.code.start, None));
                let inside = calls.iter().filter(|(call, _)| {
                    function.code.contains(&call.address)
                        && !INSTRUMENTS.iter().any(|name| call.callee.starts_with(name))
                });
                let inside = inside.map(|call| (call.0.address, Some(call)));
                for (address, call) in entry.into_iter().chain(inside) {
                    let callee = call.map(|(call, _)| fallible::look_up(&call.callee));
                    code.spots.push(Spot {
                        site: CallSite {
                            function: source_name(&function.name).to_owned(),
                            callee: callee.map(|(name, _)| name.to_owned()),
                        },
                        offset: offset(address),
                        end: (
                            function.name.clone(),
                            address - function.code.start + call_size(arch),
                        ),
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
            code.pads.extend(gaps.map(|pair| offset(pair[0].code.end)));
            let size = |function: &&&Function| function.code.end - function.code.start;
            let largest = own.iter().max_by_key(size);
            if let Some(function) = largest.filter(|one| size(one) >= SAMPLE_SIZE / 4) {
                let at = (function.code.start - section.address) as usize;
                let bytes = &section.bytes[at..][..size(&function).min(SAMPLE_SIZE) as usize];
                (code.samples).push((offset(function.code.start), bytes.to_vec()));
            }
        }
        Ok(code)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn sites() -> Sites {
        let section = |name: &str, index: u64, size| CodeSection {
            name: name.into(),
            address: index << 32,
            alignment: 16,
            bytes: vec![1; size],
        };
        let function = |name: &str, index: u64, start, end| Function {
            name: name.into(),
            code: (index << 32) + start..(index << 32) + end,
        };
        let call = |index: u64, at, callee: &str| {
            let call = Call {
                address: (index << 32) + at,
                callee: callee.into(),
                is_tail: false,
            };
            (call, vec!["helper".to_owned()])
        };
        let code = ModuleCode::lay_out(
            Arch::X86_64,
            &[
                section(".text", 1, 100),
                section(".init.text", 2, 50),
                section(".text.unlikely", 3, 20),
            ],
            vec![
                function("f.isra.0", 1, 0, 40),
                function("g", 1, 64, 100),
                function("init", 2, 0, 50),
                function("f.isra.0.cold", 3, 0, 20),
            ],
            vec![
                call(1, 0, "__fentry__"),
                call(1, 10, "__kmalloc_noprof"),
                call(1, 70, "kfree"),
                call(2, 5, "kmalloc_trace"),
                call(3, 5, "kmalloc_trace"),
            ],
        );
        Sites(vec![code.unwrap().into()])
    }

    #[test]
    fn a_section_that_fits_in_no_memory_is_refused() {
        for (address, alignment) in [(u64::MAX - 8, 16), (0, 1 << 63)] {
            let section = || CodeSection {
                name: ".text".into(),
                address,
                alignment,
                bytes: vec![1; 16],
            };
            let sections = [section(), section(), section()];
            let error = ModuleCode::lay_out(Arch::X86_64, &sections, Vec::new(), Vec::new()).err();
            assert!(error.unwrap().to_string().contains("impossible address"));
        }
    }

    #[test]
    fn a_functions_parts_are_one_site_where_the_kernel_puts_them() {
        let sites = sites();
        let spots = sites
            .spots()
            .map(|spot| format!("{} {}", spot.site, spot.offset));
        assert_eq!(
            Vec::from_iter(spots),
            [
                "f:entry 0",
                "f:kmalloc 10",
                "g:entry 64",
                "g:kfree 70",
                "f:kmalloc 117"
            ]
        );
        assert_eq!(sites.0[0].pads, [40]);
        assert_eq!(sites.fallible(|name| name == "helper").len(), 1);
        let below = sites.with_callees(&["g".to_owned()].into());
        assert_eq!(Vec::from_iter(below), ["g", "kfree"]);
    }

    #[test]
    fn a_site_that_is_gone_is_told_with_what_there_is() {
        for (site, expected) in [
            ("helper:kmalloc", "it is inlined, as f:kmalloc"),
            ("g:kmalloc", "the nearest calls are kfree"),
            ("gg:entry", "the nearest functions are g, f"),
        ] {
            let error = sites().find(&site.parse().unwrap()).unwrap_err();
            assert!(error.to_string().ends_with(expected), "{error}");
        }
    }
}

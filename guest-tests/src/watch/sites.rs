//! The places in the drivers' modules: those that a rule can name, and what is at those that have run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use manasim_device::CallSite;
use manasim_qemu::plugin::{AREAS, Place};
use manasim_subject::{Function, Kernel, Project, UserBuild, source_name};

use super::fallible;
use super::layout::{Area, ModuleCode, Spot};

const SHOWN_NAMES: usize = 4;

/// In the order of [`Kernel::watched_modules`].
#[derive(Clone, Default)]
pub struct Sites {
    modules: Vec<Arc<ModuleCode>>,
    pub(super) names: Vec<String>,
    /// Those of the last modules, which run in user space.
    user_builds: Vec<Arc<UserBuild>>,
}

impl Sites {
    pub fn of(kernel: &Kernel) -> Result<Self> {
        static READ: Mutex<BTreeMap<String, Arc<ModuleCode>>> = Mutex::new(BTreeMap::new());
        let mut read = READ.lock().unwrap_or_else(PoisonError::into_inner);
        let code = |name: &String| {
            let module = kernel.module(name)?;
            if !read.contains_key(&module.sha256) {
                read.insert(
                    module.sha256.clone(),
                    ModuleCode::read(&module.file)?.into(),
                );
            }
            Ok(read[&module.sha256].clone())
        };
        let names = kernel.watched_names();
        ensure!(
            2 * names.len() <= AREAS,
            "the drivers have too many modules to be watched"
        );
        let code: Result<_> = names.iter().map(code).collect();
        let code = code.context("watching the drivers' code needs both as uncompressed modules")?;
        Ok(Self {
            modules: code,
            names,
            user_builds: kernel.user_builds.clone(),
        })
    }

    /// The same with no code in the modules of other projects.
    pub fn only(mut self, projects: &BTreeSet<Project>) -> Self {
        for module in 0..self.modules.len() {
            let project = self.user_build(module).map(|build| build.recipe.project);
            if !projects.contains(&project.unwrap_or(Project::Linux)) {
                self.modules[module] = Arc::default();
            }
        }
        self
    }

    /// There is none for a module of the kernel.
    pub(super) fn user_build(&self, module: usize) -> Option<&UserBuild> {
        let index = (module + self.user_builds.len()).checked_sub(self.modules.len())?;
        self.user_builds.get(index).map(Arc::as_ref)
    }

    /// As the plugin numbers them.
    pub(super) fn areas_of(module: usize) -> [usize; 2] {
        [2 * module, 2 * module + 1]
    }

    /// An index into [`Kernel::watched_modules`].
    pub fn module_at(place: Place) -> usize {
        place.area / 2
    }

    pub(super) fn area(&self, number: usize) -> &Area {
        &self.modules[number / 2].areas[number % 2]
    }

    fn areas(&self) -> impl Iterator<Item = (usize, &Area)> + Clone {
        self.modules
            .iter()
            .flat_map(|module| &module.areas)
            .enumerate()
    }

    pub(super) fn spots(&self) -> impl Iterator<Item = (Place, &Spot)> + Clone {
        self.areas().flat_map(|(area, code)| {
            let place = move |offset| Place { area, offset };
            code.spots
                .iter()
                .map(move |spot| (place(spot.offset), spot))
        })
    }

    fn bare_spots(&self) -> impl Iterator<Item = &Spot> + Clone {
        self.spots().map(|(_, spot)| spot)
    }

    pub(super) fn pads(&self) -> impl Iterator<Item = Place> {
        (self.areas())
            .flat_map(|(area, code)| code.pads.iter().map(move |&offset| Place { area, offset }))
    }

    /// With the offset of `place` in it.
    pub fn function_at(&self, place: Place) -> Option<(&Function, u64)> {
        let functions = &self.areas().nth(place.area)?.1.functions;
        let after = functions.partition_point(|(start, _)| *start <= place.offset);
        let (start, function) = functions.get(after.checked_sub(1)?)?;
        let offset = place.offset - start;
        (offset < function.code.end - function.code.start).then_some((function, offset))
    }

    /// Of the function at `place`, as the source has it.
    pub fn name_at(&self, place: Place) -> Option<&str> {
        Some(source_name(&self.function_at(place)?.0.name))
    }

    /// As a call trace would have it.
    pub fn frame_at(&self, place: Place) -> String {
        let frame = |(function, offset): (&Function, u64)| {
            let size = function.code.end - function.code.start;
            let module = &self.names[Self::module_at(place)];
            format!("{}+{offset:#x}/{size:#x} [{module}]", function.name)
        };
        self.function_at(place).map(frame).unwrap_or_default()
    }

    /// The one that returns to `place`. Its callee is unknown if that has ended with a jump.
    pub(super) fn call_before(&self, place: Place) -> CallSite {
        let mut spots = self.area(place.area).spots.iter();
        let spot = spots.find(|spot| spot.site.callee.is_some() && spot.next == place.offset);
        CallSite {
            function: self.name_at(place).unwrap_or_default().to_owned(),
            callee: spot.and_then(|spot| spot.site.callee.clone()),
        }
    }

    /// By its name in the source.
    pub fn has_function(&self, name: &str) -> bool {
        let mut functions = self.areas().flat_map(|(_, area)| &area.functions);
        functions.any(|(_, function)| source_name(&function.name) == name)
    }

    pub fn all(&self) -> BTreeSet<&CallSite> {
        self.bare_spots().map(|spot| &spot.site).collect()
    }

    /// Those at which a task can be held.
    pub fn entries(&self) -> BTreeSet<&CallSite> {
        let in_kernel =
            |(place, _): &(Place, _)| self.user_build(Self::module_at(*place)).is_none();
        let sites = self.spots().filter(in_kernel).map(|(_, spot)| &spot.site);
        sites.filter(|site| site.callee.is_none()).collect()
    }

    /// Whether a rule may fail it, if only with certain arguments.
    pub fn can_fail(&self, site: &CallSite) -> bool {
        (self.bare_spots()).any(|spot| spot.site == *site && spot.failure.is_some())
    }

    /// The kernel's functions that are called, and of which it is not known whether they can fail.
    pub fn unclassed(&self) -> BTreeSet<&str> {
        let own = BTreeSet::from_iter(self.bare_spots().map(|spot| &spot.site.function));
        let of_kernel = &self.modules[..self.modules.len() - self.user_builds.len()];
        let imports = of_kernel.iter().flat_map(|module| &module.imports);
        let unknown = imports.filter(|name| !own.contains(name) && !fallible::is_classed(name));
        unknown.map(|name| fallible::look_up(name).0).collect()
    }

    /// The calls that can fail with any arguments, each with the place of its last byte.
    pub fn fallible_calls(&self) -> impl Iterator<Item = (Place, &CallSite)> {
        let may_fail = |spot: &Spot| {
            spot.failure.is_some()
                && (spot.site.callee.as_deref()).is_some_and(fallible::may_always_fail)
        };
        let calls = self.spots().filter(move |(_, spot)| may_fail(spot));
        calls.map(|(Place { area, .. }, spot)| {
            (
                Place {
                    area,
                    offset: spot.next - 1,
                },
                &spot.site,
            )
        })
    }

    pub fn fallible(&self) -> BTreeSet<&CallSite> {
        self.fallible_calls().map(|(_, site)| site).collect()
    }

    /// Those that call `function` by its name.
    pub fn callers_of(&self, function: &str) -> BTreeSet<&str> {
        let sites = self.bare_spots().map(|spot| &spot.site);
        let sites = sites.filter_map(|site| Some((&site.function, site.callee.as_ref()?)));
        let links = self.modules.iter().flat_map(|module| &module.links);
        let calls = sites.chain(links.map(|(caller, callee)| (caller, callee)));
        calls
            .filter(|(_, callee)| *callee == function)
            .map(|(caller, _)| caller.as_str())
            .collect()
    }

    /// Says what this build has instead, if it lacks `site`.
    pub fn find(&self, site: &CallSite) -> Result<()> {
        let CallSite { function, callee } = site;
        let mut own = self
            .bare_spots()
            .filter(|spot| spot.site.function == *function);
        if own.clone().any(|spot| spot.site == *site) {
            return Ok(());
        }
        let gone = format!("the site {site} is gone from this build of the drivers");
        let is_inlined = |spot: &&Spot| {
            spot.site.callee == *callee && spot.within.iter().any(|name| name == function)
        };
        if let Some(spot) = self.bare_spots().find(is_inlined) {
            bail!("{gone}; it is inlined, as {}", spot.site);
        }
        let (what, wanted, names): (_, _, BTreeSet<_>) = match (callee, own.clone().next()) {
            (Some(callee), Some(_)) => {
                let callees = own.by_ref().filter_map(|spot| spot.site.callee.as_deref());
                ("calls", callee, callees.collect())
            }
            _ => {
                let functions = self.bare_spots().map(|spot| &*spot.site.function);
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

#[cfg(test)]
mod tests {
    use manasim_subject::{Arch, Call, CodeSection};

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
        let code = Area::lay_out(
            false,
            Arch::X86_64,
            &[
                section(".text", 1, 100),
                section(".init.text", 2, 50),
                section(".text.unlikely", 3, 20),
            ],
            &[
                function("f.isra.0", 1, 0, 40),
                function("g", 1, 64, 100),
                function("init", 2, 0, 50),
                function("f.isra.0.cold", 3, 0, 20),
            ],
            &[
                call(1, 0, "__fentry__"),
                call(1, 10, "__kmalloc_noprof"),
                call(1, 70, "kfree"),
                call(2, 5, "kmalloc_trace"),
                call(3, 5, "kmalloc_trace"),
            ],
        );
        let module = ModuleCode {
            areas: [code.unwrap(), Area::default()],
            links: vec![("f".into(), "g".into())],
            imports: BTreeSet::new(),
        };
        Sites {
            modules: vec![module.into()],
            names: vec!["mana".into()],
            user_builds: Vec::new(),
        }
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
            let error = Area::lay_out(false, Arch::X86_64, &sections, &[], &[]).err();
            assert!(error.unwrap().to_string().contains("impossible address"));
        }
    }

    #[test]
    fn a_functions_parts_are_one_site_where_the_kernel_puts_them() {
        let sites = sites();
        let spots = sites
            .bare_spots()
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
        let place = |offset| Place { area: 0, offset };
        assert_eq!(Vec::from_iter(sites.pads()), [place(40)]);
        assert_eq!(sites.call_before(place(122)).to_string(), "f:kmalloc");
        assert_eq!(sites.function_at(place(70)).unwrap().0.name, "g");
        assert!(sites.function_at(place(50)).is_none());
        assert_eq!(Vec::from_iter(sites.callers_of("g")), ["f"]);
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

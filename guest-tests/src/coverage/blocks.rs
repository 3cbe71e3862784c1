//! The lines and the functions of the blocks that have run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use manasim_qemu::plugin::Blocks;
use manasim_subject::{
    Binary, DriverModule, Function, Kernel, Module, RECIPES, is_of_drivers, source_name,
};

use super::tally::Coverage;
use crate::watch::Sites;

/// What is needed of a module's file.
struct Map {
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
            let is_users = RECIPES.iter().any(|recipe| name.starts_with(recipe.driver));
            (is_users || is_of_drivers(name)).then(|| name.clone())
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
        let functions = binary.functions();
        Ok(Self { functions, lines })
    }
}

impl Coverage {
    pub fn of_blocks(kernel: &Kernel, blocks: &Blocks) -> Result<Self> {
        let (mut coverage, sites) = (Self::default(), Sites::of(kernel)?);
        for (module, DriverModule { name: driver, file }) in
            kernel.watched_modules().iter().enumerate()
        {
            let mut run = BTreeSet::new();
            for block in blocks
                .iter()
                .filter(|one| Sites::module_at(one.start) == module)
            {
                if let Some((Function { name, code }, offset)) = sites.function_at(block.start) {
                    (coverage.blocks).insert(format!("{driver} {name}+{offset:#x} {}", block.size));
                    run.extend(code.start + offset..code.start + offset + block.size);
                }
            }
            let map = Map::of(kernel, &kernel.module(driver)?)
                .with_context(|| format!("cannot read the debug information of {driver}"))?;
            coverage.add_lines(kernel, file, &map, &run);
        }
        Ok(coverage)
    }

    /// `run` has the address of each byte that has run.
    fn add_lines(&mut self, kernel: &Kernel, module: &Path, map: &Map, run: &BTreeSet<u64>) {
        let has_run = |code: &Range<u64>| run.range(code.clone()).next().is_some();
        if map.lines.is_empty() {
            let source = self.source(kernel, module);
            for Function { name, code } in &map.functions {
                source.add_function(source_name(name), 1, has_run(code).into());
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

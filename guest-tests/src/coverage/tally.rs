//! What has run of the two drivers, and its files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use manasim_subject::{DRIVER_FOLDERS, Kernel, RECIPES};
use serde::{Deserialize, Serialize};

use crate::output::write_file;

/// For lcov, and the blocks.
pub const FILES: [&str; 2] = ["coverage.info", "coverage.blocks"];
const BLOCKS_HEADER: &str = "version 1\n";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    sources: BTreeMap<PathBuf, Source>,
    /// Such as `mana mana_probe+0x1a 18`, with the size in bytes.
    pub(super) blocks: BTreeSet<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Source {
    lines: BTreeMap<u32, u64>,
    /// Each with its first line, and how often it was called.
    functions: BTreeMap<String, (u32, u64)>,
}

impl Coverage {
    pub(super) fn source(&mut self, kernel: &Kernel, name: &Path) -> &mut Source {
        let path = kernel.source().unwrap_or_default().join(name);
        self.sources.entry(path).or_default()
    }

    pub fn has_lines(&self) -> bool {
        self.sources.values().any(|source| source.lines_hit() > 0)
    }

    fn find(&self, file: &Path) -> Option<&Source> {
        let mut sources = self.sources.iter();
        sources.find_map(|(path, source)| path.ends_with(file).then_some(source))
    }

    /// Whether a line has run, if the compiler has made code for it.
    pub fn has_run(&self, file: &Path, line: u32) -> Option<bool> {
        Some(*self.find(file)?.lines.get(&line)? > 0)
    }

    /// Each block as its function, with its module before it, and its end. QEMU may cut the same
    /// code into blocks with other starts.
    fn ends(&self) -> BTreeSet<(&str, &str, u64)> {
        fn end_of(block: &str) -> Option<(&str, &str, u64)> {
            let (driver, rest) = block.split_once(' ')?;
            let (function, rest) = rest.split_once("+0x")?;
            let (start, size) = rest.split_once(' ')?;
            let start = u64::from_str_radix(start, 16).ok()?;
            Some((driver, function, start.checked_add(size.parse().ok()?)?))
        }
        self.blocks
            .iter()
            .filter_map(|block| end_of(block))
            .collect()
    }

    pub fn add(&mut self, other: &Self) {
        self.blocks.extend(other.blocks.iter().cloned());
        for (path, other) in &other.sources {
            let source = self.sources.entry(path.clone()).or_default();
            for (&line, &count) in &other.lines {
                source.add_line(line, count);
            }
            for (name, &(line, count)) in &other.functions {
                source.add_function(name, line, count);
            }
        }
    }

    /// What [`Self::save`] has left in these.
    pub fn of_folders(folders: &[PathBuf]) -> Result<Self> {
        let mut coverage = Self::default();
        folders
            .iter()
            .try_for_each(|folder| coverage.add_folder(folder))?;
        Ok(coverage)
    }

    /// Adds what [`Self::save`] has left in `folder`, if anything.
    pub fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let blocks = fs::read_to_string(folder.join(FILES[1])).unwrap_or_default();
        let blocks = blocks.strip_prefix(BLOCKS_HEADER).unwrap_or_default();
        self.blocks.extend(blocks.lines().map(str::to_owned));
        let path = folder.join(FILES[0]);
        if !path.exists() {
            return Ok(());
        }
        let text = fs::read_to_string(&path)?;
        self.add_lcov(&text)
            .with_context(|| format!("{} is damaged", path.display()))
    }

    fn add_lcov(&mut self, text: &str) -> Option<()> {
        for record in text.split_terminator("end_of_record\n") {
            let mut lines = record.lines();
            let source = self
                .sources
                .entry(lines.next()?.strip_prefix("SF:")?.into())
                .or_default();
            for line in lines {
                let (key, values) = line.split_once(':')?;
                match (key, values.split_once(',')) {
                    ("DA", Some((line, count))) => {
                        source.add_line(line.parse().ok()?, count.parse().ok()?)
                    }
                    ("FN", Some((line, name))) => source.add_function(name, line.parse().ok()?, 0),
                    ("FNDA", Some((count, name))) => {
                        source.add_function(name, 0, count.parse().ok()?)
                    }
                    _ => {}
                }
            }
        }
        let modules = self.sources.iter_mut().filter(|(path, _)| is_module(path));
        modules.for_each(|(_, source)| source.lines.clear());
        Some(())
    }

    fn lcov(&self) -> String {
        let mut text = String::new();
        for (path, source) in &self.sources {
            text += &format!("SF:{}\n", path.display());
            let listed = is_module(path).then(|| source.as_list());
            let source = listed.as_ref().unwrap_or(source);
            let functions = source.functions.iter();
            text.extend(
                functions
                    .clone()
                    .map(|(name, (line, _))| format!("FN:{line},{name}\n")),
            );
            text.extend(functions.map(|(name, (_, count))| format!("FNDA:{count},{name}\n")));
            text.extend(
                source
                    .lines
                    .iter()
                    .map(|(line, count)| format!("DA:{line},{count}\n")),
            );
            text += &format!(
                "LF:{}\nLH:{}\nend_of_record\n",
                source.lines.len(),
                source.lines_hit()
            );
        }
        text
    }

    /// Writes nothing if there is nothing.
    pub fn save(&self, folder: &Path) -> Result<()> {
        if !self.blocks.is_empty() {
            let lines = self.blocks.iter().flat_map(|block| [block, "\n"]);
            write_file(
                &folder.join(FILES[1]),
                &(BLOCKS_HEADER.to_owned() + &String::from_iter(lines)),
            )?;
        }
        if !self.sources.is_empty() {
            write_file(&folder.join(FILES[0]), &self.lcov())?;
        }
        Ok(())
    }

    /// A line for each driver of which something is known.
    pub fn totals(&self) -> Vec<String> {
        let user = RECIPES.iter().map(|recipe| (recipe.library, recipe.driver));
        let drivers = Vec::from_iter(DRIVER_FOLDERS.into_iter().chain(user));
        let total = |(driver, folder): &(&str, &str)| {
            let is_its = |path: &Path| path.parent().is_some_and(|parent| parent.ends_with(folder));
            let sources = self.sources.iter().filter(|(path, _)| is_its(path));
            let lines = sources
                .clone()
                .flat_map(|(_, source)| source.lines.values());
            let functions = sources.flat_map(|(_, source)| source.functions.values());
            // Any other module counts with the first driver.
            let owner = |module: &str| {
                drivers
                    .iter()
                    .find(|(name, _)| *name == module)
                    .unwrap_or(&DRIVER_FOLDERS[0])
                    .0
            };
            let blocks = self
                .ends()
                .into_iter()
                .filter(|(own, ..)| owner(own) == *driver);
            let parts = [
                share("lines", lines.copied()),
                share("functions", functions.map(|(_, calls)| *calls)),
                Some(blocks.count())
                    .filter(|&count| count > 0)
                    .map(|count| format!("{count} blocks")),
            ];
            let parts = Vec::from_iter(parts.into_iter().flatten());
            (!parts.is_empty()).then(|| format!("coverage of {driver}: {}", parts.join("; ")))
        };
        drivers.iter().filter_map(total).collect()
    }
}

/// A module with no debug information stands for its own source, and has only functions.
fn is_module(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "ko")
}

fn share(what: &str, counts: impl Iterator<Item = u64>) -> Option<String> {
    let (hit, all) = counts.fold((0, 0), |(hit, all), count| {
        (hit + u32::from(count > 0), all + 1)
    });
    let percent = 100.0 * f64::from(hit) / f64::from(all);
    (all > 0).then(|| format!("{hit} of {all} {what}, {percent:.1}%"))
}

impl Source {
    pub(super) fn add_line(&mut self, line: u32, count: u64) {
        let sum = self.lines.entry(line).or_default();
        *sum = sum.saturating_add(count);
    }

    pub(super) fn add_function(&mut self, name: &str, line: u32, count: u64) {
        let (_, sum) = self.functions.entry(name.to_owned()).or_insert((line, 0));
        *sum = sum.saturating_add(count);
    }

    /// Gives each function a line of its own, since `genhtml` refuses one that has none.
    fn as_list(&self) -> Self {
        let mut list = Self::default();
        for (line, (name, &(_, count))) in (1..).zip(&self.functions) {
            list.add_function(name, line, count);
            list.add_line(line, count);
        }
        list
    }

    fn lines_hit(&self) -> usize {
        self.lines.values().filter(|&&count| count > 0).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_with_no_source_has_a_line_only_in_the_file() {
        let name = "SF:drivers/infiniband/hw/mana/mana_ib.ko\n";
        let (mut old, mut new) = (Coverage::default(), Coverage::default());
        let released =
            format!("{name}FN:1,f\nFN:1,g\nFNDA:0,f\nFNDA:3,g\nLF:0\nLH:0\nend_of_record\n");
        old.add_lcov(&released).unwrap();
        let expected =
            "FN:1,f\nFN:2,g\nFNDA:0,f\nFNDA:3,g\nDA:1,0\nDA:2,3\nLF:2\nLH:1\nend_of_record\n";
        assert_eq!(old.lcov(), format!("{name}{expected}"));
        new.add_lcov(&old.lcov()).unwrap();
        assert_eq!(
            new.totals(),
            ["coverage of mana_ib: 1 of 2 functions, 50.0%"]
        );
    }

    #[test]
    fn a_line_counts_if_any_run_reached_it() {
        let lcov = |calls, [a, b, c]: [u64; 3], hit| {
            format!(
                "SF:/x/drivers/infiniband/hw/mana/cq.c\nFN:1,f\nFNDA:{calls},f\nDA:1,{a}\nDA:2,{b}\nDA:3,{c}\nLF:3\nLH:{hit}\nend_of_record\n"
            )
        };
        let mut coverage = Coverage::default();
        coverage.add_lcov(&lcov(1, [1, 0, 0], 1)).unwrap();
        coverage.add_lcov(&lcov(2, [2, 5, 0], 2)).unwrap();
        assert_eq!(coverage.lcov(), lcov(3, [3, 5, 0], 2));
        assert_eq!(
            coverage.totals(),
            ["coverage of mana_ib: 2 of 3 lines, 66.7%; 1 of 1 functions, 100.0%"]
        );
        assert_eq!(coverage.add_lcov("SF:a\nDA:x,1\n"), None);
    }
}

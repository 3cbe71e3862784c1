//! Which lines of the two drivers have run: from a guest's gcov counters to lcov.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use manasim_qemu::{Kernel, Process, ScratchFolder};
use serde::Deserialize;

use crate::channel::{Counters, DRIVER_FOLDERS};
use crate::output::write_file;

pub const FILE: &str = "coverage.info";

#[derive(Default)]
pub struct Coverage(BTreeMap<PathBuf, Source>);

#[derive(Default)]
struct Source {
    lines: BTreeMap<u32, u64>,
    /// Each with its first line, and how often it was called.
    functions: BTreeMap<String, (u32, u64)>,
}

#[derive(Deserialize)]
struct GcovOutput {
    files: Vec<GcovFile>,
}

#[derive(Deserialize)]
struct GcovFile {
    file: PathBuf,
    lines: Vec<GcovLine>,
    functions: Vec<GcovFunction>,
}

#[derive(Deserialize)]
struct GcovLine {
    line_number: u32,
    /// CPUs race for the counters, so one that gcov derives can be negative.
    count: f64,
}

#[derive(Deserialize)]
struct GcovFunction {
    name: String,
    start_line: u32,
    execution_count: f64,
}

/// Fails, before any boot, for a kernel that would give no counters.
pub fn check_kernel(kernel: &Kernel) -> Result<&Path> {
    let tree = kernel
        .tree
        .as_deref()
        .context("--coverage needs a build tree as --kernel")?;
    let has_gcov = kernel
        .config
        .as_ref()
        .is_none_or(|config| config.has("GCOV_KERNEL"));
    ensure!(
        has_gcov,
        "--coverage needs a kernel with CONFIG_GCOV_KERNEL=y"
    );
    for (_, folder) in DRIVER_FOLDERS {
        let mut files = fs::read_dir(tree.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        ensure!(
            files.any(|file| file
                .path()
                .extension()
                .is_some_and(|extension| extension == "gcno")),
            "--coverage needs the line `GCOV_PROFILE := y` in {folder}/Makefile; add it and build again"
        );
    }
    Ok(tree)
}

impl Coverage {
    pub fn from_counters(kernel: &Kernel, counters: &[Counters]) -> Result<Self> {
        let (tree, scratch) = (check_kernel(kernel)?, ScratchFolder::new()?);
        let mut gcov = Command::new(std::env::var_os("GCOV").unwrap_or_else(|| "gcov".into()));
        gcov.args(["--json-format", "--stdout"]);
        ensure!(
            !counters.is_empty(),
            "the guest has no gcov counters for the drivers"
        );
        for (
            index,
            Counters {
                driver,
                object,
                data,
            },
        ) in counters.iter().enumerate()
        {
            // The guest names the object, and must not be able to name a path.
            let is_plain = object
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_');
            let folder = DRIVER_FOLDERS.get(*driver).filter(|_| is_plain);
            let notes =
                folder.map(|(_, folder)| tree.join(folder).join(object).with_extension("gcno"));
            if let Some(notes) = notes.filter(|notes| notes.is_file()) {
                let copy = scratch.path().join(format!("{index}.gcda"));
                fs::write(&copy, data)?;
                symlink(notes, copy.with_extension("gcno"))?;
                gcov.arg(copy);
            }
        }
        let output = Process::output(&mut gcov)
            .context("gcov must be that of the kernel's GCC; set GCOV to choose it")?;
        let mut coverage = Self::default();
        for object in serde_json::Deserializer::from_str(&output).into_iter::<GcovOutput>() {
            object?
                .files
                .into_iter()
                .for_each(|file| coverage.add_gcov(kernel, file));
        }
        Ok(coverage)
    }

    fn add_gcov(&mut self, kernel: &Kernel, file: GcovFile) {
        let name = kernel.source_name(&file.file);
        if DRIVER_FOLDERS
            .iter()
            .any(|(_, folder)| name.starts_with(folder))
        {
            let source = self
                .0
                .entry(kernel.source().unwrap_or_default().join(name))
                .or_default();
            for line in file.lines {
                source.add_line(line.line_number, line.count as u64);
            }
            for function in file.functions {
                source.add_function(
                    &function.name,
                    function.start_line,
                    function.execution_count as u64,
                );
            }
        }
    }

    /// Adds what [`Self::save`] has left in `folder`, if anything.
    pub fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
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
                .0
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
        Some(())
    }

    fn lcov(&self) -> String {
        let mut text = String::new();
        for (path, source) in &self.0 {
            text += &format!("SF:{}\n", path.display());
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
        if self.0.is_empty() {
            Ok(())
        } else {
            write_file(&folder.join(FILE), &self.lcov())
        }
    }

    /// A line for each driver that has counters.
    pub fn totals(&self) -> Vec<String> {
        let total = |(driver, folder): &(&str, &str)| {
            let sources = self
                .0
                .iter()
                .filter(|(path, _)| path.parent().is_some_and(|parent| parent.ends_with(folder)));
            let (hit, all) = sources.fold((0, 0), |(hit, all), (_, source)| {
                (hit + source.lines_hit(), all + source.lines.len())
            });
            (all > 0).then(|| {
                format!(
                    "coverage of {driver}: {hit} of {all} lines, {:.1}%",
                    100.0 * hit as f64 / all as f64
                )
            })
        };
        DRIVER_FOLDERS.iter().filter_map(total).collect()
    }
}

impl Source {
    fn add_line(&mut self, line: u32, count: u64) {
        let sum = self.lines.entry(line).or_default();
        *sum = sum.saturating_add(count);
    }

    fn add_function(&mut self, name: &str, line: u32, count: u64) {
        let (_, sum) = self.functions.entry(name.to_owned()).or_insert((line, 0));
        *sum = sum.saturating_add(count);
    }

    fn lines_hit(&self) -> usize {
        self.lines.values().filter(|&&count| count > 0).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ["coverage of mana_ib: 2 of 3 lines, 66.7%"]
        );
        assert_eq!(coverage.add_lcov("SF:a\nDA:x,1\n"), None);
    }
}

//! Coverage from the gcov counters of a build tree.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use manasim_subject::{DRIVER_FOLDERS, Kernel, Process, ScratchFolder};
use serde::Deserialize;

use super::tally::Coverage;
use crate::channel::Counters;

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
pub(super) fn check_kernel(kernel: &Kernel) -> Result<&Path> {
    let tree = kernel
        .tree
        .as_deref()
        .context("gcov needs a build tree as --kernel")?;
    let has_gcov = kernel
        .config
        .as_ref()
        .is_none_or(|config| config.has("GCOV_KERNEL"));
    ensure!(has_gcov, "gcov needs a kernel with CONFIG_GCOV_KERNEL=y");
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
            "gcov needs the line `GCOV_PROFILE := y` in {folder}/Makefile; add it and build again"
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
            let source = self.source(kernel, &name);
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
}

//! Whole sweeps, explorations, checks and runs, beside those of another build or beside a boot.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use manasim_qemu::Host;
use manasim_subject::{Kernel, KernelChoice, ScratchFolder};
use serde_json::Value;
use similar::TextDiff;

use super::child::{Benchmark, Child, PLAIN, THIS_PROGRAM, out_in};
use super::report::{Comparison, Series};
use crate::output::say;
use crate::results::Results;

/// Most scenarios and many points reach it.
const CHANGED_FUNCTION: &str = "*mana_create_rxq(";
/// Where this release and the first ones keep outcomes.
const STORES: [&str; 2] = ["store", "checks"];

pub struct Searches<'a> {
    pub host: &'a Host,
    pub kernel: &'a Kernel,
    pub against: Option<&'a Path>,
}

/// With its name and its unit.
type Figure = (&'static str, &'static str, f64);
type Figures = Vec<Figure>;

/// One build, with a cache that has all of the user's but the store.
struct Contender<'a> {
    program: &'a Path,
    cache: ScratchFolder,
    kernel: String,
}

impl Contender<'_> {
    /// Returns the seconds, and the folder with its files. A finding spoils no figure.
    fn run(&self, subcommand: &str, words: &[&str]) -> Result<(f64, ScratchFolder)> {
        say(&format!(
            "{} {subcommand} {}",
            self.program.display(),
            words.join(" ")
        ));
        let out = ScratchFolder::new()?;
        let child = Child {
            program: self.program,
            cache: Some(self.cache.path()),
            may_find: true,
        };
        let words = [&["--kernel", &self.kernel], words].concat();
        Ok((child.run(subcommand, &out, &words)?, out))
    }

    fn sweep(&self, workload: &str) -> Result<f64> {
        let (_, out) = self.run("sweep", &[workload])?;
        let points = Results::load(&out_in(&out))?.records.pop();
        let points = points.filter(|record| record.point_cpu_seconds > 0.0);
        let points = points.with_context(|| format!("the workload {workload} does not pass"))?;
        Ok(points.seconds * 1e3 / points.judgement.checks.len() as f64)
    }

    fn explore(&self) -> Result<Figures> {
        let (_, out) = self.run("explore", &["--for", "3min"])?;
        let state: Value =
            serde_json::from_slice(&fs::read(out_in(&out).join("exploration.json"))?)?;
        let [runs, seconds] =
            ["runs", "seconds"].map(|key| state[key].as_f64().unwrap_or_default());
        let findings = state["findings"].as_array().into_iter().flatten();
        let defects = BTreeSet::from_iter(findings.filter_map(|one| one["known_as"].as_str()));
        Ok(vec![
            ("explore", "ms", seconds * 1e3 / runs),
            ("explore-defects", "known defects", defects.len() as f64),
        ])
    }

    fn check(&self, patches: &[PathBuf; 3]) -> Result<Figures> {
        let mut figures = Vec::new();
        for (name, patch) in ["check-empty", "check-cached", "check-comment"]
            .into_iter()
            .zip(patches)
        {
            let patch = patch.to_string_lossy();
            self.run("exec", &["--rebuild", "--dry-run", "--", "true"])?;
            self.run("exec", &["--patch", &patch, "--dry-run", "--", "true"])?;
            figures.push((name, "s", self.run("check", &[&patch])?.0));
        }
        Ok(figures)
    }
}

impl Searches<'_> {
    pub fn measure(&self, benchmark: Benchmark) -> Result<Vec<Comparison>> {
        let (own, folder) = (
            self.contender(THIS_PROGRAM.as_ref())?,
            ScratchFolder::new()?,
        );
        let figures = |one: &Contender| -> Result<Figures> {
            match benchmark {
                Benchmark::Points => Ok(vec![
                    ("points-link-up", "ms", one.sweep("link-up")?),
                    ("points-probe", "ms", one.sweep("probe")?),
                ]),
                Benchmark::Explore => one.explore(),
                Benchmark::Check => one.check(&self.patches(folder.path())?),
                _ => Ok(vec![("run-all", "s", one.run("run", &["--all"])?.0)]),
            }
        };
        let ours = figures(&own)?;
        let (baseline, theirs) = match self.against {
            Some(program) => ("the other", figures(&self.contender(program)?)?),
            None => {
                let (boot, _) = own.run("exec", &[&PLAIN[..], &["--", "true"]].concat())?;
                let boot = [("", "s", boot), ("", "ms", boot * 1e3)];
                let like =
                    |(_, unit, _): &(_, &str, _)| boot.into_iter().find(|one| one.1 == *unit);
                ("a boot", ours.iter().map_while(like).collect())
            }
        };
        let compare = |((name, unit, own), (.., other)): (Figure, Figure)| {
            Comparison::new(
                name,
                unit,
                Series::new("this build", vec![own]),
                Series::new(baseline, vec![other]),
            )
        };
        Ok(ours.into_iter().zip(theirs).map(compare).collect())
    }

    fn contender<'p>(&self, program: &'p Path) -> Result<Contender<'p>> {
        let cache = ScratchFolder::new()?;
        for entry in fs::read_dir(self.host.depot.cache_root())? {
            let entry = entry?;
            if !STORES.iter().any(|store| entry.file_name() == *store) {
                symlink(entry.path(), cache.path().join(entry.file_name()))?;
            }
        }
        let version = self.kernel.debian_version(&KernelChoice::default());
        Ok(Contender {
            program,
            cache,
            kernel: version
                .context("the kernel is none of Debian's")?
                .to_string(),
        })
    }

    /// Two that add a message to one function, and one that adds a comment there.
    fn patches(&self, folder: &Path) -> Result<[PathBuf; 3]> {
        let source = self.host.depot.drivers_source(self.kernel)?;
        let texts = source
            .iter()
            .map(|(file, bytes)| (file.display(), String::from_utf8_lossy(bytes)));
        let mut places = texts.filter_map(|(file, text)| {
            let start = text.find(CHANGED_FUNCTION)?;
            // The declarations end there.
            Some((start + text[start..].find("\n\n")? + 2, file, text))
        });
        let (at, file, old) = places
            .next()
            .context("the drivers lack the function that is to be changed")?;
        let lines = [
            "pr_info_once(\"first\\n\");",
            "pr_info_once(\"second\\n\");",
            "/* A comment. */",
        ];
        let paths = ["first", "second", "comment"].map(|name| folder.join(name));
        for (line, path) in lines.iter().zip(&paths) {
            let new = format!("{}\t{line}\n{}", &old[..at], &old[at..]);
            let diff = TextDiff::from_lines(&*old, &new);
            fs::write(
                path,
                diff.unified_diff()
                    .header(&format!("a/{file}"), &format!("b/{file}"))
                    .to_string(),
            )?;
        }
        Ok(paths)
    }
}

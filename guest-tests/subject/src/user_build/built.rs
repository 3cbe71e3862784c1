//! A build of DPDK or rdma-core, as the cache has it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::recipe::Recipe;
use crate::binary::Binary;
use crate::cache::sha256;
use crate::drivers::{SourceTree, read_parts};
use crate::module::Module;
use crate::recency::Held;

/// The function in `failure.c`.
const FAILURE: &str = "manatest_failure";
// The parts of an entry. Only the first is the build's to write.
pub(super) const OUT: &str = "out";
pub(super) const SOURCE: &str = "source";

#[derive(Clone, Debug)]
pub struct UserBuild {
    pub recipe: &'static Recipe,
    /// Its project, its version, and what it was built from.
    pub title: String,
    /// Of the patches.
    pub subjects: Vec<String>,
    pub has_checkers: bool,
    /// It is the same for the same source, patches and toolchain on any machine.
    pub key: String,
    /// What a guest has at [`Recipe::place`].
    pub root: PathBuf,
    /// Of the library with the driver.
    pub sha256: String,
    /// A digest of what a program that is built against it depends on.
    pub interface: String,
    /// The driver's objects as one, which is laid out as the library has them.
    pub module: Module,
    /// The same with no sanitizer.
    pub plain: Module,
    /// Where every process has that code, and the function that stands in for a callee that fails.
    pub code_address: u64,
    pub failure_address: u64,
    /// Of the driver.
    pub source: SourceTree,
    /// Its lines that the preprocessor has not dropped, without its own directives.
    pub kept_lines: BTreeSet<(PathBuf, u32)>,
    /// What the compiler has said of it.
    pub warnings: String,
    /// As in [`crate::kernel::Rebuilt`].
    pub left_out: Vec<String>,
    pub unbuilt: Vec<String>,
    pub core_files: BTreeSet<PathBuf>,
    _held: Arc<Held>,
}

/// A patch could have the build leave a link to one of the user's files.
fn made(entry: &Path, name: &str) -> Result<PathBuf> {
    let path = entry.join(OUT).join(name);
    let is_plain = path
        .symlink_metadata()
        .is_ok_and(|it| it.is_file() || it.is_dir());
    ensure!(is_plain, "the build has made no {name}");
    Ok(path)
}

pub(super) fn text_of(entry: &Path, name: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(made(entry, name)?)?).into_owned())
}

/// Of the headers, and of the libraries' names.
fn interface_of(root: &Path) -> Result<String> {
    let mut hash = Sha256::new();
    for file in WalkDir::new(root).sort_by_file_name() {
        let file = file?;
        let name = file.path().strip_prefix(root)?;
        hash.update(name.as_os_str().as_encoded_bytes());
        if file.file_type().is_file() && name.starts_with("include") {
            hash.update(fs::read(file.path())?);
        }
    }
    Ok(format!("{:x}", hash.finalize()))
}

/// Of the driver's code, and of [`FAILURE`].
fn addresses(module: &Module, library: &[u8]) -> Result<(u64, u64)> {
    let (driver, linked) = (
        Binary::parse(&module.file)?,
        Binary::parse(library)?.functions(),
    );
    let sections = Vec::from_iter(driver.code().into_iter().filter(|it| !it.bytes.is_empty()));
    let [text] = &sections[..] else {
        anyhow::bail!("the driver's code lies in more than one section");
    };
    let places = |name: &str| {
        let namesakes = linked.iter().filter(|one| one.name == name);
        Vec::from_iter(namesakes.map(|one| one.code.start))
    };
    let functions = driver.functions().into_iter();
    let starts = functions.filter_map(|function| match places(&function.name)[..] {
        [start] => start.checked_sub(function.code.start.checked_sub(text.address)?),
        _ => None,
    });
    let starts = Vec::from_iter(BTreeSet::from_iter(starts));
    match (&starts[..], &places(FAILURE)[..]) {
        (&[start], &[failure]) => Ok((start, failure)),
        _ => anyhow::bail!("the linker has moved the driver's functions apart"),
    }
}

impl UserBuild {
    /// It tells of no patch yet.
    pub(super) fn read(recipe: &'static Recipe, entry: &Path, held: Held) -> Result<Self> {
        let module = |name| {
            let file = Arc::<[u8]>::from(fs::read(made(entry, name)?)?);
            anyhow::Ok(Module {
                name: recipe.library.into(),
                depends: Vec::new(),
                sha256: sha256(&file),
                image: file.clone(),
                file,
            })
        };
        let (driver, library) = (module("driver.o")?, fs::read(made(entry, "library.so")?)?);
        let (code_address, failure_address) = addresses(&driver, &library)?;
        let (source, root) = (entry.join(SOURCE), made(entry, "root")?);
        let (file, before) = recipe.version;
        let text = fs::read_to_string(source.join(file))?;
        let version = text
            .lines()
            .find_map(|line| line.strip_prefix(before)?.split('"').next());
        Ok(Self {
            recipe,
            title: format!(
                "{} {}",
                recipe.project,
                version.context("it tells no version")?
            ),
            subjects: Vec::new(),
            has_checkers: false,
            key: entry.file_name().unwrap_or_default().display().to_string(),
            interface: interface_of(&root)?,
            root,
            sha256: sha256(&library),
            module: driver,
            plain: module("plain.o")?,
            code_address,
            failure_address,
            source: read_parts(&source, &[recipe.driver], |_| true)?,
            warnings: text_of(entry, "warnings")?,
            kept_lines: BTreeSet::new(),
            left_out: Vec::new(),
            unbuilt: Vec::new(),
            core_files: BTreeSet::new(),
            _held: held.into(),
        })
    }
}

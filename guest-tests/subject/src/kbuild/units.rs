//! What kbuild has recorded of each object in a module.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use crate::kernel::TOP_IN_SANDBOX;

/// A source file that was compiled into a module.
pub struct Unit {
    /// Itself and its headers, as far as they are in the tree that was built.
    pub files: BTreeSet<PathBuf>,
    /// The compiler with its options.
    pub compiler: String,
    /// As the compiler was given it.
    pub source: String,
}

/// From the top of the tree, if it lies in that.
fn in_tree(path: &str) -> Option<PathBuf> {
    let (path, mut plain) = (Path::new(path), PathBuf::new());
    for part in path
        .strip_prefix(TOP_IN_SANDBOX)
        .unwrap_or(path)
        .components()
    {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => drop(plain.pop()),
            Component::CurDir => {}
            _ => return None,
        }
    }
    Some(plain)
}

/// Those of the modules `targets`, which were built in `tree`.
pub fn read_units(tree: &Path, targets: &[String]) -> Result<Vec<Unit>> {
    let read = |name: PathBuf| {
        let text = fs::read_to_string(tree.join(&name));
        text.with_context(|| format!("the build has made no file {}", name.display()))
    };
    let mut units = Vec::new();
    for target in targets {
        let objects = read(Path::new(target).with_extension("mod"))?;
        for object in objects.split_whitespace().filter_map(in_tree) {
            let name = object.file_name().unwrap_or_default().display();
            let record = read(object.with_file_name(format!(".{name}.cmd")))?;
            units.extend(Unit::parse(&record));
        }
    }
    Ok(units)
}

impl Unit {
    fn parse(record: &str) -> Option<Self> {
        let (command, inputs) = record.split_once('\n')?;
        let (compiler, rest) = command.split_once(" := ")?.1.rsplit_once(" -c -o ")?;
        Some(Self {
            files: inputs.split_whitespace().filter_map(in_tree).collect(),
            compiler: compiler.replace("$(pound)", "#").replace("$$", "$"),
            source: rest.split_whitespace().nth(1)?.to_owned(),
        })
    }
}

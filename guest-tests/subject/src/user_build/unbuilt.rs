//! What has become of each file that the patches of DPDK or rdma-core change.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::built::{UserBuild, text_of};
use crate::drivers::is_c;
use crate::kbuild::CoreEdit;

/// The files that tell the build what to do.
fn is_of_build(file: &Path) -> bool {
    let ends = ["build", "txt", "cmake", "map", "in"].map(AsRef::as_ref);
    let is_script = ["buildtools", "buildlib", "config"]
        .iter()
        .any(|it| file.starts_with(it));
    is_script || file.extension().is_some_and(|end| ends.contains(&end))
}

impl UserBuild {
    pub(super) fn sort_changes(&mut self, entry: &Path, edits: &[CoreEdit]) -> Result<()> {
        let (files, lines) = (text_of(entry, "files")?, text_of(entry, "lines")?);
        let read = BTreeSet::from_iter(files.lines().map(Path::new));
        let (project, mut has_effect) = (self.recipe.project, false);
        let mut other_code = Vec::new();
        for CoreEdit { patch, files, .. } in edits {
            for file in files {
                let name = file.display();
                let is_used = read.contains(&**file) || is_of_build(file);
                let is_drivers = is_c(file) && file.starts_with(self.recipe.driver);
                // A file that is gone can have been read only by the base.
                let is_gone = is_drivers && !self.source.contains_key(file);
                has_effect |= is_used;
                if is_drivers && !is_used && !is_gone {
                    let why = format!("{patch} changes {name}, which is not built into the driver");
                    self.unbuilt.push(why);
                } else if is_used && !is_drivers {
                    self.core_files.insert(file.clone());
                } else if !is_drivers {
                    let why = format!(
                        "the change to {name} is left out: MANA needs no such part of {project}"
                    );
                    self.left_out.push(why);
                    other_code.extend(is_c(file).then_some(patch));
                }
            }
        }
        if let (false, Some(patch)) = (has_effect, other_code.first()) {
            let why = format!("{patch} changes only code that is not built for MANA");
            self.unbuilt.push(why);
        }
        let line = |text| {
            let (file, number) = str::rsplit_once(text, ' ')?;
            Some((file.into(), number.parse().ok()?))
        };
        self.kept_lines = lines.lines().filter_map(line).collect();
        Ok(())
    }
}

//! The changes of code that a build has left out.
//!
//! Each sentence names its patch and no line number, so a later patch leaves it as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

use super::apply::{Edit, Patched};
use super::c_lines::{ends_group, logical_lines, open_condition};
use super::kit::Kit;
use super::units::Unit;
use crate::drivers::{SourceTree, write_tree};
use crate::kernel::KernelConfig;
use crate::scratch::ScratchFolder;

const MARK: &str = "manatest_kept_";

/// The place before a logical line of a patched file.
type Place<'a> = (&'a Path, usize);

impl Kit {
    pub fn unbuilt(
        &self,
        patched: &Patched,
        units: &[Unit],
        config: Option<&KernelConfig>,
    ) -> Result<Vec<String>> {
        let mut sentences = Vec::new();
        let mut conditional = Vec::new();
        for edit in &patched.edits {
            let (patch, file) = (&edit.patch, edit.file.display());
            for option in options_that_are_off(edit, config) {
                sentences.push(format!(
                    "{patch} changes {file} for CONFIG_{option}, which the kernel's config does not set"
                ));
            }
            let is_code = |end| {
                ["c", "h", "S", "rs"]
                    .map(Path::new)
                    .contains(&Path::new(end))
            };
            let is_code = edit.file.extension().is_some_and(is_code);
            let Some(text) = patched.source.get(&edit.file).filter(|_| is_code) else {
                continue;
            };
            let lines = logical_lines(text);
            let places = changed_places(edit, &lines);
            if units.iter().any(|unit| unit.files.contains(&edit.file)) {
                for place in places {
                    let condition = open_condition(&lines[..place]);
                    conditional.extend(condition.map(|words| (edit, place, words)));
                }
            } else if !places.is_empty() {
                sentences.push(format!(
                    "{patch} changes {file}, which the kernel's config puts into no module, as with the code for another bus than PCI"
                ));
            }
        }
        let places = conditional.iter().map(|(edit, at, _)| (&*edit.file, *at));
        let kept = self.kept(&patched.source, units, places.collect());
        let kept = kept.context("cannot tell which of the changed lines were compiled")?;
        for (edit, place, condition) in conditional {
            let (patch, file) = (&edit.patch, edit.file.display());
            let sentence = format!(
                "{patch} changes {file} under {condition}, which the preprocessor drops with the kernel's config"
            );
            if !kept.contains(&(&*edit.file, place)) && !sentences.contains(&sentence) {
                sentences.push(sentence);
            }
        }
        Ok(sentences)
    }

    /// Defines a macro at each place, and asks the preprocessor which of them it has met.
    fn kept<'a>(
        &self,
        source: &SourceTree,
        units: &[Unit],
        places: BTreeSet<Place<'a>>,
    ) -> Result<BTreeSet<Place<'a>>> {
        if places.is_empty() {
            return Ok(places);
        }
        let (places, mut marked) = (Vec::from_iter(places), BTreeMap::new());
        for (number, &(file, at)) in places.iter().enumerate().rev() {
            let lines = marked.entry(file);
            let lines = lines.or_insert_with(|| logical_lines(&source[file]));
            lines.insert(at, format!("#define {MARK}{number}"));
        }
        let mut script = "touch /tmp/met\n".to_owned();
        let is_marked = |unit: &&Unit| marked.keys().any(|file| unit.files.contains(*file));
        for Unit {
            compiler, source, ..
        } in units.iter().filter(is_marked)
        {
            // Before Linux 6.13, kbuild runs among the headers, and names the source in full.
            let folder = match source.strip_prefix('/') {
                Some(_) => "/usr/src/linux-headers-$1",
                None => ".",
            };
            script += &format!(
                "(cd {folder}; {compiler} -w -E -dM -o /tmp/macros {source})\n\
                 sed -n 's/^#define {MARK}//p' /tmp/macros | sort -u -o /tmp/met /tmp/met -\n\
                 [ $(wc -l </tmp/met) != {} ] || exit 0\n",
                places.len()
            );
        }
        let scratch = ScratchFolder::new()?;
        write_tree(source, scratch.path())?;
        for (file, lines) in marked {
            fs::write(scratch.path().join(file), lines.join("\n") + "\n")?;
        }
        fs::write(scratch.path().join("script"), script)?;
        let run = r#"sh -e script "$1"; tr '\n' ' ' </tmp/met"#;
        let met = self.sandbox.run(scratch.path(), run, &[&self.release])?;
        let place = |word: &str| places.get(word.parse::<usize>().ok()?).copied();
        Ok(met.split_whitespace().filter_map(place).collect())
    }
}

fn steps<T: Ord + std::hash::Hash>(old: &[T], new: &[T]) -> Vec<DiffOp> {
    capture_diff_slices(Algorithm::Patience, old, new)
}

/// Before which of the file's `last` lines the edit has added or removed code.
fn changed_places(edit: &Edit, last: &[String]) -> BTreeSet<usize> {
    let [before, after] = [&edit.before, &edit.after].map(|text| logical_lines(text));
    let mut places = BTreeSet::new();
    for step in steps(&before, &after) {
        // The lines of a conditional itself are read whether or not it holds.
        let is_code = |line: &String| !ends_group(line);
        if step.tag() != DiffTag::Equal {
            places.extend(step.new_range().filter(|&at| is_code(&after[at])));
            let removes_code = before[step.old_range()].first().is_some_and(is_code);
            places.extend(removes_code.then_some(step.new_range().start));
        }
    }
    let later = steps(&after, last);
    let moved = |at: usize| match later.iter().find(|step| step.old_range().contains(&at)) {
        Some(&DiffOp::Equal {
            old_index,
            new_index,
            ..
        }) => new_index + (at - old_index),
        Some(step) => step.new_range().start,
        None => last.len(),
    };
    places.into_iter().map(moved).collect()
}

/// Of the new lines of a Makefile, such as `ccflags-$(CONFIG_X) += -DX`.
fn options_that_are_off(edit: &Edit, config: Option<&KernelConfig>) -> BTreeSet<String> {
    let is_makefile = edit.file.ends_with("Makefile") || edit.file.ends_with("Kbuild");
    let Some(config) = config.filter(|_| is_makefile) else {
        return BTreeSet::new();
    };
    let [before, after] = [&edit.before, &edit.after].map(|text| String::from_utf8_lossy(text));
    let added = after.lines().filter(|line| !before.contains(line));
    let option = |line: &str| {
        let (_, rest) = line.split('#').next()?.split_once("-$(CONFIG_")?;
        Some(rest.split_once(')')?.0.to_owned())
    };
    (added.filter_map(option).filter(|name| !config.has(name))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_followed_through_later_patches_and_a_comment_is_none() {
        let text = |words: &str| words.replace(' ', "\n").into_bytes();
        for (before, after, last, expected) in [
            (
                "#if a #endif",
                "#if /*b*/ a #endif",
                "#if a #endif",
                &[][..],
            ),
            ("#if a #endif", "#if a b #endif", "x y #if a b #endif", &[4]),
            ("#if a b #endif", "#if a #endif", "#if a #endif", &[2]),
            ("#if a #else b #endif", "#if a #endif", "#if a #endif", &[]),
            ("a #if b #endif", "a", "a", &[1]),
        ] {
            let edit = Edit {
                patch: String::new(),
                file: "f.c".into(),
                before: text(before),
                after: text(after),
            };
            let places = changed_places(&edit, &logical_lines(&text(last)));
            assert_eq!(Vec::from_iter(places), expected, "{after}");
        }
    }
}

//! The lines that a change touches, and whether they have run.

use std::collections::BTreeSet;
use std::path::PathBuf;

use manasim_qemu::{SourceTree, is_c};
use similar::{DiffTag, TextDiff};

use crate::coverage::Coverage;

/// How far a line with code is looked for around added ones.
const NEAR: u32 = 6;

#[derive(Clone)]
pub struct Line {
    pub file: PathBuf,
    pub number: u32,
    pub text: String,
}

#[derive(Default)]
pub struct Changed {
    /// As the patched source numbers them.
    added: Vec<Line>,
    /// Those that nothing has taken the place of, as the base numbers them.
    removed: Vec<Line>,
    /// The base's lines that are changed, or that follow added ones.
    places: Vec<(PathBuf, u32)>,
}

/// How close a run on the base has come to the change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nearness {
    Far,
    Function,
    Line,
}

/// Of some lines.
#[derive(Default)]
pub struct Reached {
    pub ran: Vec<Line>,
    pub missed: Vec<Line>,
    /// Comments, declarations, macros and the like.
    pub without_code: usize,
}

impl Changed {
    pub fn between(base: &SourceTree, patched: &SourceTree) -> Self {
        let mut changed = Self::default();
        let files: BTreeSet<_> = base.keys().chain(patched.keys()).collect();
        for file in files.into_iter().filter(|file| is_c(file)) {
            let [old, new] = [base, patched].map(|tree| {
                String::from_utf8_lossy(tree.get(file).map_or(&[], Vec::as_slice)).into_owned()
            });
            let lines = |text: &str, range: std::ops::Range<usize>| -> Vec<_> {
                let lines = (1..).zip(text.lines()).take(range.end).skip(range.start);
                let lines = lines.filter(|(_, text)| !text.trim().is_empty());
                let line = |(number, text): (_, &str)| Line {
                    file: file.clone(),
                    number,
                    text: text.trim().to_owned(),
                };
                lines.map(line).collect()
            };
            let diff = TextDiff::from_lines(&old, &new);
            for step in diff
                .ops()
                .iter()
                .filter(|step| step.tag() != DiffTag::Equal)
            {
                changed.added.extend(lines(&new, step.new_range()));
                if step.tag() == DiffTag::Delete {
                    changed.removed.extend(lines(&old, step.old_range()));
                }
                let range = step.old_range();
                let numbers = range.start + 1..=range.end.max(range.start + 1);
                changed
                    .places
                    .extend(numbers.map(|number| (file.clone(), number as u32)));
            }
        }
        changed
    }

    /// The lines with code at the changed places, nearest first.
    fn around<'a>(
        place: &'a (PathBuf, u32),
        base: &'a Coverage,
    ) -> impl Iterator<Item = (u32, bool)> {
        let (file, number) = place;
        let lines = (0..NEAR).flat_map(move |step| [number.saturating_sub(step), number + step]);
        lines.filter_map(|line| Some((line, base.has_run(file, line)?)))
    }

    pub fn nearness(&self, base: &Coverage) -> Nearness {
        let of_place = |place| match Self::around(place, base).next() {
            Some((_, true)) => Nearness::Line,
            Some((line, _)) if base.has_entered(&place.0, line) == Some(true) => Nearness::Function,
            _ => Nearness::Far,
        };
        self.places
            .iter()
            .map(of_place)
            .max()
            .unwrap_or(Nearness::Far)
    }

    /// The lines that have run in or next to the changed places.
    pub fn neighbours(&self, base: &Coverage) -> BTreeSet<(&PathBuf, u32)> {
        let mut lines = BTreeSet::new();
        for place in &self.places {
            let run = Self::around(place, base).filter(|(_, has_run)| *has_run);
            lines.extend(run.map(|(line, _)| (&place.0, line)));
        }
        lines
    }

    /// Of the added lines, and of the removed ones.
    pub fn reached(&self, base: &Coverage, patched: &Coverage) -> [Reached; 2] {
        [(&self.added, patched), (&self.removed, base)].map(|(lines, coverage)| {
            let mut reached = Reached::default();
            for line in lines {
                match coverage.has_run(&line.file, line.number) {
                    Some(true) => reached.ran.push(line.clone()),
                    Some(false) => reached.missed.push(line.clone()),
                    None => reached.without_code += 1,
                }
            }
            reached
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coverage(lcov: &str) -> Coverage {
        let (folder, mut coverage) = (tempfile::tempdir().unwrap(), Coverage::default());
        let text = format!("SF:d/f.c\n{}\nend_of_record\n", lcov.replace(' ', "\n"));
        std::fs::write(folder.path().join(crate::coverage::FILES[0]), text).unwrap();
        coverage.add_folder(folder.path()).unwrap();
        coverage
    }

    #[test]
    fn added_lines_are_looked_up_on_the_patched_side_and_removed_ones_on_the_base() {
        let tree =
            |text: &str| SourceTree::from([("d/f.c".into(), text.replace(' ', "\n").into())]);
        let changed = Changed::between(
            &tree("a gone b c end "),
            &tree("a b /*note*/ one two c end "),
        );
        let base = coverage("FN:1,f FNDA:1,f DA:1,1 DA:2,0 DA:3,0 DA:4,0");
        let [added, removed] = changed.reached(&base, &coverage("DA:2,1 DA:4,1 DA:5,0"));
        let texts = |lines: &[Line]| {
            Vec::from_iter(
                lines
                    .iter()
                    .map(|line| format!("{} {}", line.number, line.text)),
            )
        };
        assert_eq!(
            (texts(&added.ran), texts(&added.missed), added.without_code),
            (vec!["4 one".into()], vec!["5 two".into()], 1)
        );
        assert_eq!(texts(&removed.missed), ["2 gone"]);
        assert!(changed.nearness(&base) == Nearness::Function);
        assert!(changed.nearness(&coverage("DA:4,1")) == Nearness::Line);
    }
}

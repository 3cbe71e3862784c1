//! The lines that a change touches, and whether they have run.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use manasim_subject::{SourceTree, is_c};
use serde::{Deserialize, Serialize};
use similar::{DiffTag, TextDiff};

use super::stretch::{LineKind, function_at, is_bare_jump, roles};
use crate::coverage::Coverage;

pub const UNTOLD: &str = "cannot be told, for lack of code of their own";

#[derive(Clone, Serialize, Deserialize)]
pub struct ChangedLine {
    pub file: PathBuf,
    pub number: u32,
    pub text: String,
    /// Of a statement.
    pub function: Option<String>,
    is_statement: bool,
    /// The lines that run when it does, and whose code is their own.
    fellows: Vec<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Changed {
    /// As the patched source numbers them.
    added: Vec<ChangedLine>,
    /// Those that nothing has taken the place of, as the base numbers them.
    removed: Vec<ChangedLine>,
}

/// Of some lines.
#[derive(Default)]
pub struct Reached {
    pub ran: Vec<ChangedLine>,
    pub missed: Vec<ChangedLine>,
    /// Statements that the compiler has merged with others.
    pub untold: Vec<ChangedLine>,
    pub declarations: usize,
}

impl Changed {
    pub fn between(base: &SourceTree, patched: &SourceTree) -> Self {
        let mut changed = Self::default();
        let files: BTreeSet<_> = base.keys().chain(patched.keys()).collect();
        for file in files.into_iter().filter(|file| is_c(file)) {
            let [old, new] = [base, patched].map(|tree| {
                String::from_utf8_lossy(tree.get(file).map_or(&[], Vec::as_slice)).into_owned()
            });
            let (old_roles, new_roles) = (roles(&old), roles(&new));
            let lines = |whole: &str, roles: &[LineKind], range: Range<usize>| -> Vec<_> {
                let lines = (1..)
                    .zip(whole.lines())
                    .zip(roles)
                    .take(range.end)
                    .skip(range.start);
                let line = |((number, text), role): ((_, &str), &LineKind)| {
                    let fellows = (1..).zip(whole.lines()).zip(roles);
                    let fellows =
                        fellows.filter(|((_, text), other)| *other == role && !is_bare_jump(text));
                    let is_statement = *role != LineKind::Declaration;
                    (*role != LineKind::Filler).then(|| ChangedLine {
                        file: file.clone(),
                        number,
                        text: text.trim().to_owned(),
                        function: function_at(whole, number)
                            .filter(|_| is_statement)
                            .map(Into::into),
                        is_statement,
                        fellows: fellows
                            .map(|((number, _), _)| number)
                            .filter(|_| is_statement)
                            .collect(),
                    })
                };
                lines.filter_map(line).collect()
            };
            let diff = TextDiff::from_lines(&old, &new);
            for step in diff
                .ops()
                .iter()
                .filter(|step| step.tag() != DiffTag::Equal)
            {
                changed
                    .added
                    .extend(lines(&new, &new_roles, step.new_range()));
                if step.tag() == DiffTag::Delete {
                    changed
                        .removed
                        .extend(lines(&old, &old_roles, step.old_range()));
                }
            }
        }
        changed
    }

    /// Whether a line of code that it adds or changes has one of these in it.
    pub fn adds_any(&self, texts: &[&str]) -> bool {
        (self.added.iter()).any(|line| texts.iter().any(|text| line.text.contains(text)))
    }

    /// The files with a changed statement that is not among the lines which the preprocessor has kept.
    pub fn dropped(
        &self,
        base: &BTreeSet<(PathBuf, u32)>,
        patched: &BTreeSet<(PathBuf, u32)>,
    ) -> BTreeSet<&Path> {
        let sides = [(&self.added, patched), (&self.removed, base)];
        let dropped = sides.into_iter().flat_map(|(lines, kept)| {
            let code = lines
                .iter()
                .filter(|it| it.is_statement && !it.text.starts_with('#'));
            code.filter(|line| !kept.contains(&(line.file.clone(), line.number)))
        });
        dropped.map(|line| &*line.file).collect()
    }

    /// Of the added lines, and of the removed ones.
    pub fn reached(&self, base: &Coverage, patched: &Coverage) -> [Reached; 2] {
        [(&self.added, patched), (&self.removed, base)].map(|(lines, coverage)| {
            let mut reached = Reached::default();
            for line in lines {
                let has_run = |number| coverage.has_run(&line.file, number);
                let fellows = || {
                    line.fellows
                        .iter()
                        .filter_map(|&number| has_run(number))
                        .min()
                };
                let own =
                    has_run(line.number).filter(|&has_run| !(has_run && is_bare_jump(&line.text)));
                // A compiler may jump into a condition, past a part whose value it knows.
                let leads_on = line.text.ends_with("&&") || line.text.ends_with("||");
                let next = has_run(line.number + 1).filter(|&has_run| has_run && leads_on);
                match next.or(own).or_else(fellows) {
                    Some(true) => reached.ran.push(line.clone()),
                    Some(false) => reached.missed.push(line.clone()),
                    None if !line.is_statement => reached.declarations += 1,
                    None => reached.untold.push(line.clone()),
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
        let tree = |text: &str| {
            let lines = text.replace(' ', "\n\t").replace('>', "\t");
            SourceTree::from([("d/f.c".into(), format!("{{\n\t{lines}\n}}\n").into())])
        };
        let changed = Changed::between(
            &tree("a; gone; b; c;"),
            &tree("a; b; /*note*/ if(x) >return; if(y){ >two; >return; } c;"),
        );
        let base = coverage("FN:1,f FNDA:1,f DA:1,1 DA:3,0 DA:4,0 DA:5,0");
        let [added, removed] =
            changed.reached(&base, &coverage("DA:3,1 DA:6,1 DA:7,1 DA:8,0 DA:9,1"));
        let numbers = |lines: &[ChangedLine]| Vec::from_iter(lines.iter().map(|line| line.number));
        let sorted = [added.ran, added.missed, added.untold, removed.missed];
        assert_eq!(
            sorted.map(|lines| numbers(&lines)),
            [vec![5, 7], vec![8, 9], vec![6], vec![3]]
        );
    }
}

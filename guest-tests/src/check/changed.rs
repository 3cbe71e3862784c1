//! The lines that a change touches, and whether they have run.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use manasim_qemu::{SourceTree, is_c};
use similar::{DiffTag, TextDiff};

use super::outline::{declared_at, function_around, functions, words};
use super::stretch::{Role, is_bare_jump, roles};
use crate::coverage::Coverage;

pub const UNTOLD: &str = "cannot be told, for lack of code of their own";
/// How far a line with code is looked for around added ones.
const NEAR: u32 = 6;

#[derive(Clone)]
pub struct Line {
    pub file: PathBuf,
    pub number: u32,
    pub text: String,
    is_statement: bool,
    /// The lines that run when it does, and whose code is their own.
    fellows: Vec<u32>,
}

#[derive(Default)]
pub struct Changed {
    /// As the patched source numbers them.
    added: Vec<Line>,
    /// Those that nothing has taken the place of, as the base numbers them.
    removed: Vec<Line>,
    /// The base's lines that are changed, or that follow added ones.
    places: Vec<(PathBuf, u32)>,
    /// The names of those that it touches, on either side.
    pub functions: BTreeSet<String>,
    /// The words of those functions, on the base.
    words: BTreeSet<String>,
    /// The base's functions that name a changed macro, constant, structure or variable.
    users: BTreeSet<String>,
}

/// How close a run on the base has come to the change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nearness {
    Far,
    Function,
    Line,
}

/// Code near the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spot<'a> {
    Line(&'a PathBuf, u32),
    Block(&'a str, u64),
}

/// Of some lines.
#[derive(Default)]
pub struct Reached {
    pub ran: Vec<Line>,
    pub missed: Vec<Line>,
    /// Statements that the compiler has merged with others.
    pub untold: Vec<Line>,
    pub declarations: usize,
}

impl Changed {
    pub fn between(base: &SourceTree, patched: &SourceTree) -> Self {
        let (mut changed, mut declared) = (Self::default(), BTreeSet::new());
        let files: BTreeSet<_> = base.keys().chain(patched.keys()).collect();
        for file in files.into_iter().filter(|file| is_c(file)) {
            let [old, new] = [base, patched].map(|tree| {
                String::from_utf8_lossy(tree.get(file).map_or(&[], Vec::as_slice)).into_owned()
            });
            let (old_roles, new_roles) = (roles(&old), roles(&new));
            let lines = |whole: &str, roles: &[Role], range: Range<usize>| -> Vec<_> {
                let lines = (1..)
                    .zip(whole.lines())
                    .zip(roles)
                    .take(range.end)
                    .skip(range.start);
                let line = |((number, text), role): ((_, &str), &Role)| {
                    let fellows = (1..).zip(whole.lines()).zip(roles);
                    let fellows =
                        fellows.filter(|((_, text), other)| *other == role && !is_bare_jump(text));
                    let is_statement = *role != Role::Declaration;
                    (*role != Role::Filler).then(|| Line {
                        file: file.clone(),
                        number,
                        text: text.trim().to_owned(),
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
                let sides = [
                    (&old, &old_roles, step.old_range()),
                    (&new, &new_roles, step.new_range()),
                ];
                for (text, roles, range) in sides {
                    let names = range.clone().filter_map(|line| function_around(text, line));
                    changed.functions.extend(names.map(str::to_owned));
                    let outside = range.filter(|&line| roles.get(line) == Some(&Role::Declaration));
                    let names = outside.filter_map(|line| declared_at(text, line));
                    declared.extend(names.map(str::to_owned));
                }
                let range = step.old_range();
                let numbers = range.start + 1..=range.end.max(range.start + 1);
                changed
                    .places
                    .extend(numbers.map(|number| (file.clone(), number as u32)));
            }
        }
        for (_, text) in base.iter().filter(|(file, _)| is_c(file)) {
            for (name, text) in functions(&String::from_utf8_lossy(text)) {
                if changed.functions.contains(name) {
                    changed.words.extend(words(text).map(str::to_owned));
                } else if words(text).any(|word| declared.contains(word)) {
                    changed.users.insert(name.to_owned());
                }
            }
        }
        changed
    }

    /// Whether a changed function names a request, as `GDMA_CREATE_PD` does `CREATE_PD`. The path of
    /// its failure may be a mere jump, which coverage does not show.
    pub fn sends(&self, request: &str) -> bool {
        self.words.iter().any(|word| word.ends_with(request))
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

    /// Those lines, and the blocks that have run in the changed functions and in the users of
    /// changed declarations. A path such as `return err;` often has a block of its own, but no line.
    pub fn spots<'a>(&'a self, base: &'a Coverage) -> impl Iterator<Item = Spot<'a>> {
        // The compiler names a function's parts and copies with a suffix.
        let is_changed = |name: &str| {
            (name.split('.')).any(|part| self.functions.contains(part) || self.users.contains(part))
        };
        let blocks = base.block_ends().filter(move |(name, _)| is_changed(name));
        let lines = self.neighbours(base).into_iter();
        (lines.map(|(file, line)| Spot::Line(file, line)))
            .chain(blocks.map(|(name, end)| Spot::Block(name, end)))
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
                match own.or_else(fellows) {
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
    fn the_users_of_a_changed_macro_are_near_in_any_file() {
        let tree = |value: &str| {
            let code = "int f()\n{\n\ts(A);\n}\n\nint g()\n{\n\ts(AB);\n}\n";
            let header = format!("#define A {value}\n#define AB 1\n");
            SourceTree::from([
                ("d/f.c".into(), code.into()),
                ("i/h.h".into(), header.into()),
            ])
        };
        let changed = Changed::between(&tree("1"), &tree("2"));
        assert_eq!(Vec::from_iter(changed.users), ["f"]);
    }

    #[test]
    fn the_blocks_of_a_changed_function_and_of_its_cold_part_are_near() {
        let (folder, mut base) = (tempfile::tempdir().unwrap(), Coverage::default());
        let blocks = "version 1\nmana f+0x10 2\nmana f.cold+0x0 4\nmana ff+0x0 4\n";
        std::fs::write(folder.path().join(crate::coverage::FILES[1]), blocks).unwrap();
        base.add_folder(folder.path()).unwrap();
        let changed = Changed {
            functions: ["f".into()].into(),
            ..Changed::default()
        };
        assert_eq!(
            Vec::from_iter(changed.spots(&base)),
            [Spot::Block("f", 18), Spot::Block("f.cold", 4)]
        );
    }

    #[test]
    fn only_the_requests_of_a_changed_function_are_its_own() {
        let tree = |line: &str| {
            let text = format!(
                "int f()\n{{\n\ts(GDMA_A);\n}}\n\nint g()\n{{\n\ts(GDMA_B);\n\t{line}\n}}\n"
            );
            SourceTree::from([("d/f.c".into(), text.into())])
        };
        let changed = Changed::between(&tree("a;"), &tree("b;"));
        assert_eq!(["_A", "_B"].map(|name| changed.sends(name)), [false, true]);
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
        let numbers = |lines: &[Line]| Vec::from_iter(lines.iter().map(|line| line.number));
        let sorted = [added.ran, added.missed, added.untold, removed.missed];
        assert_eq!(
            sorted.map(|lines| numbers(&lines)),
            [vec![5, 7], vec![8, 9], vec![6], vec![3]]
        );
        assert!(changed.nearness(&base) == Nearness::Function);
        assert!(changed.nearness(&coverage("DA:5,1")) == Nearness::Line);
    }
}

//! The functions that a patch renames. A scenario's rules name them as the base does.

use std::collections::{BTreeMap, BTreeSet};

use manasim_subject::{SourceTree, is_c};

use super::outline::{functions, words};
use super::point::Point;
use crate::scenario::Scenario;

/// From the base's name to the patched side's.
#[derive(Clone, Debug, Default)]
pub struct Renames(BTreeMap<String, String>);

fn replace_words<'a>(text: &'a str, new_for: impl Fn(&'a str) -> Option<&'a str>) -> String {
    let is_border = |c: char| !c.is_alphanumeric() && c != '_';
    let replace = |part: &'a str| {
        let word = part.trim_end_matches(is_border);
        [new_for(word).unwrap_or(word), &part[word.len()..]]
    };
    text.split_inclusive(is_border).flat_map(replace).collect()
}

impl Renames {
    /// A function is renamed if the lines that have lost its name are there again with one new name.
    pub fn between(base: &SourceTree, patched: &SourceTree) -> Self {
        let [old, new] = [base, patched].map(|tree| {
            let files = tree.iter().filter(|(file, _)| is_c(file));
            String::from_iter(files.map(|(_, bytes)| String::from_utf8_lossy(bytes)))
        });
        let [old_names, new_names] =
            [&old, &new].map(|text| BTreeSet::from_iter(functions(text).map(|(name, _)| name)));
        let new_lines = BTreeSet::from_iter(new.lines());
        let successor = |&lost: &&str| {
            let uses = Vec::from_iter(
                old.lines()
                    .filter(|line| words(line).any(|word| word == lost)),
            );
            let agreement = |&&name: &&&str| {
                let renamed = |line| replace_words(line, |word| (word == lost).then_some(name));
                uses.iter()
                    .filter(|line| new_lines.contains(&*renamed(line)))
                    .count()
            };
            let best = new_names.difference(&old_names).max_by_key(agreement)?;
            (2 * agreement(&best) >= uses.len()).then(|| (lost.to_owned(), (*best).to_owned()))
        };
        Self(
            old_names
                .difference(&new_names)
                .filter_map(successor)
                .collect(),
        )
    }

    pub fn of_text(&self, text: &str) -> String {
        replace_words(text, |word| self.0.get(word).map(String::as_str))
    }

    pub fn as_on_base(&self, text: &str) -> String {
        replace_words(text, |word| {
            Some(self.0.iter().find(|(_, new)| *new == word)?.0)
        })
    }

    pub fn of_point(&self, point: &Point) -> Point {
        Point {
            on: self.of_text(&point.on),
            ..point.clone()
        }
    }

    /// Gives nothing if it names none of them.
    pub fn apply(&self, scenario: &Scenario) -> Option<Scenario> {
        if self.0.is_empty() || !words(&scenario.text).any(|word| self.0.contains_key(word)) {
            return None;
        }
        let text = self.of_text(&scenario.text);
        let Scenario { text, content, .. } =
            Scenario::parse(&scenario.name, &scenario.source, text.as_bytes()).ok()?;
        Some(Scenario {
            text,
            content,
            ..scenario.clone()
        })
    }
}

#[test]
fn a_rule_follows_its_function_and_not_one_that_only_takes_its_place() {
    let tree = |[first, second]: [&str; 2]| {
        let text = format!(
            "int {first}(int a)\n{{\n}}\nint {second}\n{{\n}}\nint f()\n{{\n\t{first}(1);\n}}\n"
        );
        SourceTree::from([("d/f.c".into(), text.into())])
    };
    let renames = Renames::between(
        &tree(["old", "gone(void)"]),
        &tree(["new", "other(long b)"]),
    );
    let text = "version = 1\n[[step]]\nname = 'it'\nrun = 'x --on old:kmalloc,old_one,gone'";
    let scenario = Scenario::parse("s", "s.toml", text.as_bytes()).unwrap();
    assert_eq!(
        renames.apply(&scenario).unwrap().content.steps[0].run.text,
        "x --on new:kmalloc,old_one,gone"
    );
}

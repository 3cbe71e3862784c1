//! The commands that the manual shows. Tests of the commands themselves run those of the tour.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{Finished, finish, manatest};

pub const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// A command, and lines of its output in which `...` is any text.
pub struct Example {
    command: String,
    shown: Vec<String>,
}

pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Those under a heading of the tour. It writes the files that are shown there to `folder`.
pub fn examples<const N: usize>(heading: &str, folder: &TempDir) -> [Example; N] {
    let tour = fs::read_to_string(format!("{TOP}/docs/tour.md")).unwrap();
    let part = tour.split("\n## ").find(|part| part.starts_with(heading));
    for file in blocks(part.unwrap(), "toml") {
        let name = file.lines().next().unwrap().strip_prefix("# ").unwrap();
        fs::write(folder.path().join(name), file).unwrap();
    }
    let mut examples = Vec::<Example>::new();
    for line in blocks(part.unwrap(), "console").flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => examples.push(Example::new(command)),
            None => examples.last_mut().unwrap().shown.push(line.into()),
        }
    }
    examples.try_into().ok().expect("the tour has changed")
}

fn fits(line: &str, pattern: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once("...") else {
        return line == pattern;
    };
    (line.strip_prefix(start)).is_some_and(|rest| {
        (0..=rest.len()).any(|at| rest.get(at..).is_some_and(|rest| fits(rest, pattern)))
    })
}

impl Example {
    pub fn new(command: &str) -> Self {
        Self {
            command: command.into(),
            shown: Vec::new(),
        }
    }

    pub fn command(&self, folder: &TempDir) -> Command {
        let (ours, mut shell) = (manatest(), Command::new("bash"));
        let programs = Path::new(ours.get_program()).parent().unwrap().display();
        shell.envs(ours.get_envs().flat_map(|(key, value)| Some((key, value?))));
        shell.env("PATH", format!("{programs}:{}", env!("PATH")));
        shell.current_dir(folder).args(["-c", &self.command]);
        shell
    }

    #[track_caller]
    pub fn assert_shown_in(&self, output: &str) {
        for shown in &self.shown {
            let is_there = output.lines().any(|line| fits(line, shown));
            assert!(is_there, "the tour shows {shown:?} for:\n{output}");
        }
    }

    #[track_caller]
    pub fn run(&self, folder: &TempDir, status: i32) -> Finished {
        let finished = finish(&mut self.command(folder)).expect(status, &[]);
        self.assert_shown_in(&format!("{}{}", finished.stdout, finished.stderr));
        finished
    }
}

#[test]
fn the_tours_scenario_shows_a_bug_and_its_fix() {
    let folder = TempDir::new().unwrap();
    let [old, new] = examples("Reproduce a bug", &folder);
    old.run(&folder, 1);
    new.run(&folder, 0);
}

/// For a patch, a tree or a number of the reader's.
fn stand_in(word: &str) -> &str {
    match word {
        "~/dpdk" | "~/rdma-core" => "debian",
        _ if word.ends_with(".patch") || word.ends_with(".mbox") => "patch",
        _ if word.starts_with(['$', '~']) || word.starts_with("../") || word.starts_with(".@") => {
            "7"
        }
        _ => word,
    }
}

/// Many of them would take hours, or need a kernel tree.
#[test]
fn each_command_in_the_manual_has_options_that_exist() {
    let pages = fs::read_dir(format!("{TOP}/docs")).unwrap();
    let pages = pages.map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let (folder, mut count) = (TempDir::new().unwrap(), 0);
    fs::write(folder.path().join("known.toml"), "version = 1\nknown = []").unwrap();
    let patch = "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n";
    fs::write(folder.path().join("patch"), patch).unwrap();
    for path in pages.chain([Path::new(TOP).join("README.md")]) {
        let page = fs::read_to_string(&path).unwrap().replace("\\\n", "");
        for line in blocks(&page, "sh").flat_map(str::lines) {
            let words = shlex::split(line).unwrap_or_default();
            let role = match words.first().map(String::as_str) {
                Some("manatest") => &words[1..],
                Some("manasim") => &words[..],
                _ => continue,
            };
            let is_own = |word: &&String| *word != "--" && !word.starts_with(['>', '|', '&']);
            let own = role.iter().take_while(is_own);
            let mut command = manatest();
            command.args(own.map(|word| stand_in(word))).arg("--help");
            let help = finish(command.current_dir(&folder));
            assert_eq!(help.status, Some(0), "{path:?}: {line}\n{}", help.stderr);
            count += 1;
        }
    }
    assert!(count > 50, "{count}");
}

//! Reading what a step's shell leaves in its job's folder.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use crate::channel::AGENT_FOLDER;
use crate::evidence::{Command, Failure, Role, ShellReport};

const KEPT_FAILURES: usize = 5;
const MAX_CHARS: usize = 1000;

pub fn folder_of(job: u32) -> PathBuf {
    format!("{AGENT_FOLDER}/jobs/{job}").into()
}

fn first_line(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    text.lines()
        .next()
        .unwrap_or_default()
        .chars()
        .take(MAX_CHARS)
        .collect()
}

fn command(record: &str) -> Option<Command> {
    let (line, text) = record.split_once(' ')?;
    Some(Command {
        line: line.parse().ok()?,
        text: text.to_owned(),
    })
}

fn failure(record: &str) -> Option<Failure> {
    let (role, rest) = record.split_once(' ')?;
    let (status, rest) = rest.split_once(' ')?;
    let command = command(rest)?;
    let role = match role {
        "subshell" => Role::Subshell,
        // `exit` itself never counts as a failed command.
        _ if command.text.split(' ').next() == Some("exit") => Role::ExitTrap,
        "fatal" => Role::Fatal,
        _ => Role::Main,
    };
    Some(Failure {
        role,
        status: status.parse().ok()?,
        command,
    })
}

pub fn report(folder: &Path) -> ShellReport {
    let file = File::open(folder.join("failures")).into_iter();
    let records = file
        .flat_map(|file| BufReader::new(file).split(b'\n'))
        .map_while(Result::ok);
    let mut failures = Vec::new();
    for failure in records.filter_map(|record| failure(&first_line(&record))) {
        let is_last = matches!(failure.role, Role::Fatal | Role::ExitTrap);
        failures.drain(..failures.len().saturating_sub(KEPT_FAILURES - 1));
        failures.push(failure);
        if is_last {
            break;
        }
    }
    ShellReport {
        skipped: fs::read(folder.join("skip"))
            .ok()
            .map(|why| first_line(&why)),
        failures,
    }
}

/// For a shell that has ended.
pub fn forget_running(folder: &Path) {
    let _ = fs::remove_file(folder.join("command.0"));
}

/// What the shell has begun last, and a subshell after that.
pub fn running(folder: &Path) -> Vec<Command> {
    let files = ["command.0", "command.1"].map(|name| folder.join(name));
    let [main, subshell] = files
        .each_ref()
        .map(|file| file.metadata().and_then(|file| file.modified()).ok());
    let current = files
        .iter()
        .take(main.map_or(0, |main| 1 + usize::from(subshell >= Some(main))));
    current
        .filter_map(|file| command(&first_line(&fs::read(file).ok()?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{SHELL_FILES, Scenario, assemble};

    /// Runs a step that begins on line 11 with the host's bash. Returns its output, and its job's folder.
    fn run(step: &str, line_end: &str) -> (String, tempfile::TempDir) {
        let text = format!(
            "version = 1\nlibrary = 1\nprelude = '''\nhelper() {{\n  false\n}}\n'''\n[[step]]\nname = 'a'\nrun = '''\n{step}\n'''\n"
        );
        let content = Scenario::parse("n", "f", text.replace('\n', line_end).as_bytes())
            .unwrap()
            .content;
        let folder = tempfile::tempdir().unwrap();
        SHELL_FILES
            .iter()
            .for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", &assemble(&content, &content.steps[0]), "f"]);
        let output = bash
            .envs(["MANATEST_SHELL", "MANATEST_JOB"].map(|name| (name, folder.path())))
            .output()
            .unwrap();
        (String::from_utf8(output.stdout).unwrap(), folder)
    }

    #[test]
    fn the_command_that_ends_a_step_is_named_with_its_line() {
        for line_end in ["\n", "\r\n"] {
            for (step, role, line, text) in [
                (
                    "true\ntest 1 = 2\necho too far",
                    Role::Fatal,
                    12,
                    "test 1 = 2",
                ),
                ("helper", Role::Fatal, 5, "false"),
                ("x=$(false)", Role::Fatal, 11, "x=$(false)"),
                (
                    "true\nhas_ib none",
                    Role::Fatal,
                    12,
                    "test -e \"/sys/class/infiniband/$1/ports\"",
                ),
                ("set +e\nfalse\ntrue", Role::Main, 12, "false"),
                ("trap 'test 1 = 2' EXIT\nfalse", Role::Fatal, 12, "false"),
            ] {
                let (output, folder) = run(step, line_end);
                let last = report(folder.path()).failures.pop().unwrap();
                assert_eq!(
                    (&*output, last.role, last.command.line, &*last.command.text),
                    ("", role, line, text)
                );
            }
        }
    }

    #[test]
    fn a_failing_exit_trap_is_not_blamed_on_the_command_before_it() {
        let failures = report(run("trap false EXIT\ntrue", "\n").1.path()).failures;
        assert_eq!(
            Vec::from_iter(failures.iter().map(|failure| failure.role)),
            [Role::ExitTrap]
        );
    }

    #[test]
    fn only_skip_skips() {
        let skipped = |step| report(run(step, "\n").1.path()).skipped;
        assert_eq!(skipped("skip no luck; false").unwrap(), "no luck");
        assert_eq!(skipped("echo 'manatest: skip: no luck'"), None);
    }

    #[test]
    fn the_running_command_is_known_from_outside() {
        let (_, folder) = run("true\nawait kill -KILL $$", "\n");
        let expected = Command {
            line: 12,
            text: "await kill -KILL $$".into(),
        };
        assert_eq!(running(folder.path()), [expected]);
    }

    #[test]
    fn the_traps_change_nothing_that_a_step_can_see() {
        let step = "true a b\necho $_\n[[ xy =~ x(.) ]]\necho ${BASH_REMATCH[1]}\n\
                    if false | true; then :; else echo $? ${PIPESTATUS[*]}; fi\necho $(echo in)";
        assert_eq!(run(step, "\n").0, "b\ny\n1 1 0\nin\n");
    }
}

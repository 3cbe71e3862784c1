//! A step's shell script, laid out so that bash reports the file's own lines.

use std::process::Command;

use anyhow::{Result, ensure};
use toml::Spanned;

/// Begins the line with which `skip` gives its reason. A status would not do:
/// any command might fail with it.
pub const SKIP_MARKER: &str = "manatest: skip: ";
/// It takes up no line of its own.
const PREAMBLE: &str =
    r#"set -Eeuo pipefail; trap 'echo "$0:$LINENO: status $? from: $BASH_COMMAND" >&2' ERR; "#;

/// Shell text, and the line of the file on which it begins.
pub struct Fragment {
    pub line: usize,
    text: String,
}

impl Fragment {
    pub fn new(file: &str, value: &Spanned<String>) -> Self {
        let (before, literal) = file.split_at(value.span().start);
        // TOML drops a newline that follows the opening quotes.
        let after_quotes = literal
            .strip_prefix("'''")
            .or(literal.strip_prefix(r#"""""#));
        let starts_below = after_quotes.is_some_and(|rest| rest.starts_with(['\r', '\n']));
        Self {
            line: 1 + before.matches('\n').count() + usize::from(starts_below),
            text: value.get_ref().replace("\r\n", "\n"),
        }
    }
}

pub fn assemble<'a>(fragments: impl Iterator<Item = &'a Fragment>) -> String {
    let mut script = format!(r#"{PREAMBLE}skip() {{ echo "{SKIP_MARKER}$*"; exit 0; }}; "#);
    for Fragment { line, text } in fragments {
        let current_line = 1 + script.matches('\n').count();
        script += &"\n".repeat(line.saturating_sub(current_line));
        script += text;
        script += if text.ends_with('\n') { "" } else { "\n" };
    }
    script
}

/// The command that ended a step, from the last of the trap's lines in its `output`.
pub fn failed_command(output: &[String]) -> Option<&str> {
    output
        .iter()
        .rev()
        .find_map(|line| Some(line.split_once(": status ")?.1.split_once(" from: ")?.1))
}

/// Has the host's bash parse a script, which runs none of it. On a host with
/// no bash, the guest's reports the mistake later.
pub fn check_syntax(source: &str, script: &str) -> Result<()> {
    let mut bash = Command::new("bash");
    bash.env_remove("BASH_ENV").env("LC_ALL", "C");
    // A step may turn this on for its later lines.
    if let Ok(output) = bash
        .args(["-O", "extglob", "-n", "-c", script, source])
        .output()
    {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.lines().next().unwrap_or_default();
        ensure!(
            output.status.success(),
            complaint.replacen(": -c: line ", ":", 1)
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::file::parse;

    fn script(run: &str, line_end: &str) -> String {
        let text = format!(
            "version = 1\nprelude = '''\nhelper() {{\n  false\n}}\n'''\n\n\
             [[step]]\nname = 'a'\nrun = '''\ntrue\n{run}\n'''\n"
        );
        let text = text.replace('\n', line_end);
        parse("n", "f", text.as_bytes())
            .unwrap()
            .steps
            .remove(0)
            .script
    }

    fn complaint(script: &str) -> String {
        let output = Command::new("bash")
            .args(["-c", script, "f"])
            .output()
            .unwrap();
        assert!(!output.status.success() && output.stdout.is_empty());
        String::from_utf8(output.stderr).unwrap()
    }

    #[test]
    fn a_failing_command_stops_the_step_and_names_its_line() {
        for line_end in ["\n", "\r\n"] {
            let direct = script("test 1 = 2\necho too far", line_end);
            assert_eq!(complaint(&direct), "f:12: status 1 from: test 1 = 2\n");
            assert_eq!(
                complaint(&script("helper", line_end)),
                "f:4: status 1 from: false\n"
            );
        }
    }

    #[test]
    fn a_syntax_error_names_its_line() {
        let error = check_syntax("f", &script("fi", "\n"))
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("f:12: syntax error"), "{error}");
    }
}

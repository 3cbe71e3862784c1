//! A step's shell script, laid out so that bash reports the file's own lines.

use std::process::Command;

use anyhow::{Result, ensure};

use super::content::{Content, Shell, Step};

/// What scripts read from the folder `$MANATEST_SHELL`.
pub const SHELL_FILES: [(&str, &str); 2] = [
    ("step.sh", include_str!("step.sh")),
    ("library-1.sh", include_str!("../../library/1.sh")),
];
const TRAPS: &str = concat!(
    r#"trap '{ _manatest_failed "$?" "$LINENO" "$_"; } 2>/dev/null' ERR; "#,
    r#"trap '{ _manatest_before "$LINENO" "$_"; } 2>/dev/null' DEBUG; "#,
);

/// For `bash -c`. What it adds takes up no line before the last.
pub fn assemble(content: &Content, step: &Step) -> String {
    let parts = || content.prelude.iter().chain([&step.run]);
    let mut script = r#". "$MANATEST_SHELL/step.sh"; "#.to_owned();
    if let Some(library) = content.library {
        script += &format!(r#". "$MANATEST_SHELL/library-{}.sh"; "#, library.0);
    }
    script += "set -Eeuo pipefail; ";
    // -T takes the DEBUG trap into functions, but a RETURN trap too.
    if !parts().any(|part| part.text.contains("RETURN")) {
        script += "set -T; ";
    }
    script += TRAPS;
    for Shell { line, text, .. } in parts() {
        let current_line = 1 + script.matches('\n').count();
        script += &"\n".repeat(line.saturating_sub(current_line));
        script += text;
        script += if text.ends_with('\n') { "" } else { "\n" };
    }
    // bash puts a failure of the EXIT trap down to the last command, which this is.
    script + "\nexit\n"
}

/// Has the host's bash parse the scripts, which runs none of them. On a host with
/// no bash, the guest's reports the mistake later.
pub fn check_syntax(source: &str, content: &Content) -> Result<()> {
    for step in &content.steps {
        let script = assemble(content, step);
        // The last line would complete a script that ends in `&&`.
        let script = script.trim_end_matches("\nexit\n");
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
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::file::Scenario;

    #[test]
    fn a_syntax_error_names_its_line() {
        let text = "version = 1\n[[step]]\nname = 'a'\nrun = '''\ntrue\nfi\n'''\n";
        let scenario = Scenario::parse("n", "f", text.as_bytes()).unwrap();
        let error = check_syntax("f", &scenario.content)
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("f:6: syntax error"), "{error}");
    }
}

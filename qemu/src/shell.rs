//! Command lines for people to read and paste.

use std::ffi::OsStr;
use std::process::Command;

/// Joins words so that a POSIX shell splits them into the same words again.
pub fn shell_words<S: AsRef<OsStr>>(words: impl IntoIterator<Item = S>) -> String {
    let quote = |word: S| {
        let word = word.as_ref().to_string_lossy();
        // Unlike the `shlex` crate, leave QEMU's commas and equals signs bare.
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_./,=:+@".contains(c);
        match !word.is_empty() && word.chars().all(plain) {
            true => word.into_owned(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        }
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// A command as one would type it.
pub fn command_line(command: &Command) -> String {
    let settings = command
        .get_envs()
        .map(|(name, value)| [name, value.unwrap_or_default()].join("=".as_ref()));
    let mut words: Vec<_> = settings.collect();
    if !words.is_empty() {
        words.insert(0, "env".into());
    }
    words.push(command.get_program().into());
    words.extend(command.get_args().map(Into::into));
    shell_words(words)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_reads_back_the_same_words() {
        let words = [
            "a=b,c",
            "",
            "it's",
            "{\"a\":1,\"b\":2}",
            "$(false) *",
            "two\nlines",
        ];
        let script = format!("printf '<%s>' {}", super::shell_words(words));
        let output = std::process::Command::new("sh")
            .args(["-c", &script])
            .output();
        let expected = words.map(|word| format!("<{word}>")).concat();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), expected);
    }
}

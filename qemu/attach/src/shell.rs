//! Options for people to read and paste.

use std::ffi::OsStr;

/// Joins words so that a POSIX shell splits them into the same words again.
pub fn shell_words<S: AsRef<OsStr>>(words: impl IntoIterator<Item = S>) -> String {
    let quote = |word: S| {
        let word = word.as_ref().to_string_lossy();
        // Unlike the `shlex` crate, leave QEMU's commas and equals signs bare.
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_./,=:+@".contains(c);
        if !word.is_empty() && word.chars().all(plain) {
            word.into_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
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

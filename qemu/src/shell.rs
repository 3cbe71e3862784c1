//! Command lines for people to read and paste.

use std::process::Command;

use manasim_attach::shell_words;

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

//! Keeping the paths of this machine out of what is to be mailed.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Private(BTreeSet<String>);

impl Private {
    pub fn add(&mut self, path: &Path) {
        let forms = [Ok(path.to_owned()), path.canonicalize()]
            .into_iter()
            .flatten();
        // A built-in scenario's name has a slash too.
        let is_local = |form: &std::path::PathBuf| form.is_absolute() || form.exists();
        let forms = forms.filter(|form| form.components().count() > 1 && is_local(form));
        self.0
            .extend(forms.map(|form| form.display().to_string().trim_end_matches('/').to_owned()));
    }

    /// Those among the words of a command.
    pub fn add_words(&mut self, words: Vec<String>) {
        for word in words.iter().filter(|word| word.contains('/')) {
            self.add(word.as_ref());
        }
    }

    pub fn join(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Of each, only the last part stays.
    pub fn hide(&self, text: &str) -> String {
        // A folder sorts before what is in it.
        self.0.iter().rev().fold(text.to_owned(), |text, path| {
            text.replace(path, path.rsplit('/').next().unwrap_or_default())
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_keeps_its_name_and_a_scenario_its_group() {
        let mut private = super::Private::default();
        private.add_words(
            ["/home/me/", "/home/me/mail/a.patch", "eth/link"]
                .map(String::from)
                .into(),
        );
        assert_eq!(
            private.hide("/home/me/mail/a.patch /home/me/x:1 eth/link"),
            "a.patch me/x:1 eth/link"
        );
    }
}

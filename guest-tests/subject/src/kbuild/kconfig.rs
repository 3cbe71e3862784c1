//! Whether a change of a Kconfig file is more than words.

use std::path::Path;

use super::diff::Hunk;

/// A tab and two spaces. Only help texts are indented so far in the kernel's Kconfig files.
const USUAL_HELP_INDENT: usize = 10;

pub fn is_kconfig(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b"Kconfig")
}

pub fn changes_options(hunk: &Hunk) -> bool {
    statements(&hunk.old) != statements(&hunk.new)
}

/// The words of each line that is no help text and no comment.
fn statements<'a>(lines: &[&'a str]) -> Vec<Vec<&'a str>> {
    // A hunk may begin within a help text.
    let (mut help_indent, mut follows_help) = (Some(USUAL_HELP_INDENT), false);
    let mut statements = Vec::new();
    for line in lines.iter().filter(|line| !line.trim().is_empty()) {
        let space = line.chars().take_while(|c| c.is_whitespace());
        let indent = space.fold(0, |at, c| if c == '\t' { at / 8 * 8 + 8 } else { at + 1 });
        if std::mem::take(&mut follows_help) && indent > 0 {
            help_indent = Some(indent);
        }
        help_indent = help_indent.filter(|&least| indent >= least);
        let words = line.split_whitespace();
        let words = Vec::from_iter(words.take_while(|word| !word.starts_with('#')));
        if help_indent.is_none() && !words.is_empty() {
            follows_help = words == ["help"];
            statements.extend((!follows_help).then_some(words));
        }
    }
    statements
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_help_and_comments_change_nothing() {
        let old = "config A\n\tdepends on B\n\thelp\n\t  Words.\n\n\t  More.\n";
        for (from, to, counts) in [
            ("More.", "select C if you like.", false),
            ("config A", "# Why.\nconfig A", false),
            ("on B", "on  B # Why.", false),
            ("on B", "on B && BROKEN", true),
            ("on B", "on B\n\t  select C", true),
            ("More.", "More.\n\tselect C", true),
            ("More.", "More.\n\nconfig D\n\tdef_bool y", true),
        ] {
            let new = old.replace(from, to);
            let [old, new] = [old, &new].map(|text| text.lines().collect());
            assert_eq!(changes_options(&Hunk { old, new }), counts, "{to}");
        }
        let (old, new) = (vec!["\t  Words."], vec!["\t  Others."]);
        assert!(!changes_options(&Hunk { old, new }));
    }
}

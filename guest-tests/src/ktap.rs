//! Results in the Kernel Test Anything Protocol, version 1.

use std::rc::Rc;

pub enum Outcome<'a> {
    Passed,
    Failed,
    TimedOut,
    Skipped(&'a str),
    /// The test could not be carried out.
    Error(&'a str),
}

/// A list of tests that is printed as it goes.
pub struct Ktap {
    indent: String,
    reported: usize,
    print: Rc<dyn Fn(&str)>,
    /// The tests show a defect that has no fix yet.
    pub expects_failure: bool,
}

impl Ktap {
    pub fn begin(tests: usize, print: impl Fn(&str) + 'static) -> Self {
        print(&format!("KTAP version 1\n1..{tests}\n"));
        Self {
            indent: String::new(),
            reported: 0,
            print: Rc::new(print),
            expects_failure: false,
        }
    }

    pub fn subtests(&self, name: &str, tests: usize) -> Self {
        let indent = format!("{}  ", self.indent);
        let name = description(name);
        (self.print)(&format!(
            "{indent}KTAP version 1\n{indent}# Subtest: {name}\n{indent}1..{tests}\n"
        ));
        Self {
            indent,
            reported: 0,
            print: self.print.clone(),
            expects_failure: false,
        }
    }

    pub fn note(&self, text: &str) {
        for line in text.lines() {
            (self.print)(&format!("{}# {}\n", self.indent, printable(line)));
        }
    }

    pub fn result(&mut self, name: &str, outcome: Outcome) {
        self.reported += 1;
        let (word, directive) = match outcome {
            Outcome::Passed => ("ok", String::new()),
            Outcome::Failed | Outcome::TimedOut if self.expects_failure => {
                ("not ok", " # XFAIL".into())
            }
            Outcome::Failed => ("not ok", String::new()),
            Outcome::TimedOut => ("not ok", " # TIMEOUT".into()),
            Outcome::Skipped(why) => ("ok", format!(" # SKIP {}", printable(why))),
            Outcome::Error(why) => ("not ok", format!(" # ERROR {}", printable(why))),
        };
        let (indent, number, name) = (&self.indent, self.reported, description(name));
        (self.print)(&format!("{indent}{word} {number} {name}{directive}\n"));
    }
}

/// Keeps a guest's text from starting a line or steering a terminal.
pub fn printable(text: &str) -> String {
    text.replace('\t', " ")
        .replace(char::is_control, "\u{fffd}")
}

/// A `#` would begin a directive.
fn description(name: &str) -> String {
    printable(name).replace('#', "_")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_can_forge_neither_a_result_nor_a_directive() {
        let name = super::description("a # SKIP\nok 2 b\r\x1b[2J");
        assert_eq!(name, "a _ SKIP\u{fffd}ok 2 b\u{fffd}\u{fffd}[2J");
    }
}

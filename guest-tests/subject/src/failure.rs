//! Telling a source that does not build from a build that could not be tried.

use std::fmt;

/// What a script in the sandbox has printed before it failed.
#[derive(Debug)]
pub(crate) struct Refused(pub String);

impl fmt::Display for Refused {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "\n{}", self.0)
    }
}

/// Why there is no kernel. It can be kept and told again.
#[derive(Clone, Debug)]
pub struct Failure {
    text: String,
    /// The compiler's or the linker's words, if the source is to blame.
    pub complaint: Option<String>,
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        const OF_SOURCE: [&str; 5] = [
            ": error: ",
            ": fatal error: ",
            "ERROR: modpost: ",
            "undefined reference to",
            "No rule to make target",
        ];
        const OF_HOST: [&str; 2] = ["No space left on device", "Killed signal terminated"];
        let has = |text: &str, signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
        let output = error.downcast_ref::<Refused>().map(|it| it.0.clone());
        Self {
            text: format!("{error:#}"),
            complaint: output.filter(|text| has(text, &OF_SOURCE) && !has(text, &OF_HOST)),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(out)
    }
}

impl std::error::Error for Failure {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_compilers_own_complaint_blames_the_source() {
        let blames = |output: &str| {
            let error = anyhow::anyhow!(Refused(output.into())).context("cannot build");
            Failure::from(error).complaint.is_some()
        };
        assert!(blames("a.c:1:2: error: 'b' undeclared"));
        assert!(!blames(
            "a.c:1:2: fatal error: error writing to /tmp/c.s: No space left on device"
        ));
        assert!(!blames("make: gcc: No such file or directory"));
    }
}

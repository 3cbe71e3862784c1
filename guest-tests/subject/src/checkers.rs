//! Which of its own checkers a kernel is built with.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

const CHEAP: &str = include_str!("../../kernel/checkers.config");
const SLOW: &str = include_str!("../../kernel/slow-checkers.config");

/// Each has all of those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Checkers {
    #[default]
    Off,
    /// Those that are cheap enough for every trial.
    On,
    All,
}

impl Checkers {
    pub(crate) fn config(self) -> String {
        [CHEAP, SLOW][..self as usize].concat()
    }

    /// How the release of such a kernel ends.
    pub(crate) fn suffix(self) -> &'static str {
        ["manatest", "checkers", "all-checkers"][self as usize]
    }

    /// By which a kernel that was built elsewhere shows that it has them.
    pub fn options(self) -> &'static [&'static str] {
        &[
            "KASAN",
            "DEBUG_ATOMIC_SLEEP",
            "PROVE_LOCKING",
            "DEBUG_KMEMLEAK",
        ][..2 * self as usize]
    }
}

impl fmt::Display for Checkers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["off", "on", "all"][*self as usize])
    }
}

impl FromStr for Checkers {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut all = [Self::Off, Self::On, Self::All].into_iter();
        let found = all.find(|one| one.to_string().eq_ignore_ascii_case(text));
        found.with_context(|| format!("{text:?} is none of on, off and all"))
    }
}

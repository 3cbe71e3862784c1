//! What runs a guest's CPUs.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, anyhow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accel {
    Kvm,
    Tcg,
}

impl fmt::Display for Accel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Kvm { "kvm" } else { "tcg" })
    }
}

impl FromStr for Accel {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let accel = [Self::Kvm, Self::Tcg]
            .into_iter()
            .find(|accel| accel.to_string() == text);
        accel.ok_or_else(|| anyhow!("expected kvm or tcg"))
    }
}

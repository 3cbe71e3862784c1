//! Wires as the user writes them.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

/// What a wire leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WireSpec {
    /// A TAP device.
    Tap(String),
    /// A stream socket that a peer connects to.
    Listen(PathBuf),
    /// A stream socket that a peer listens on.
    Connect(PathBuf),
    /// A socket that a vhost-user front end connects to.
    VhostUser(PathBuf),
}

impl FromStr for WireSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(
            match text.split_once(':').filter(|(_, place)| !place.is_empty()) {
                Some(("tap", name)) => {
                    ensure!(
                        name.len() < nix::libc::IFNAMSIZ,
                        "an interface's name has at most 15 bytes"
                    );
                    Self::Tap(name.into())
                }
                Some(("listen", path)) => Self::Listen(path.into()),
                Some(("connect", path)) => Self::Connect(path.into()),
                Some(("vhost-user", path)) => Self::VhostUser(path.into()),
                _ => bail!("expected tap:NAME, listen:PATH, connect:PATH or vhost-user:PATH"),
            },
        )
    }
}

impl fmt::Display for WireSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tap(name) => write!(out, "tap:{name}"),
            Self::Listen(path) => write!(out, "listen:{}", path.display()),
            Self::Connect(path) => write!(out, "connect:{}", path.display()),
            Self::VhostUser(path) => write!(out, "vhost-user:{}", path.display()),
        }
    }
}

/// A wire, and where it is plugged in: `PORT=WIRE` or `switch=WIRE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cabling {
    /// The port that it takes off the switch. Without one, it joins the switch.
    pub port: Option<usize>,
    /// What it leads to.
    pub wire: WireSpec,
}

impl FromStr for Cabling {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let usage = "expected a port's number or `switch`, then = and a wire, as in 0=tap:tap0";
        let (place, wire) = text.split_once('=').context(usage)?;
        let port = (place != "switch")
            .then(|| place.parse().ok().context(usage))
            .transpose()?;
        let wire = wire.parse()?;
        Ok(Self { port, wire })
    }
}

impl fmt::Display for Cabling {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(out, "{port}={}", self.wire),
            None => write!(out, "switch={}", self.wire),
        }
    }
}

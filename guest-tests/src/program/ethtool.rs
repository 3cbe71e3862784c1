//! What is asked of a port through `ethtool`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ethtool {
    ShowLink,
    ShowStatistics,
    ShowSteering,
    /// The weight of each queue. With none, the steering is the default.
    Steer(Vec<u16>),
    /// A switch is 0 or 1.
    Set(Group, Vec<(String, u32)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Group {
    Channels,
    Rings,
    Coalescing,
    Features,
    PrivateFlags,
}

/// What a setting is to the kernel.
pub enum Target<'a> {
    /// An attribute of netlink, as is the next.
    Number(u16),
    Switch(u16),
    /// The names of bits in a set.
    Bits(Vec<&'a str>),
}

impl Group {
    const ALL: [Self; 5] = [
        Self::Channels,
        Self::Rings,
        Self::Coalescing,
        Self::Features,
        Self::PrivateFlags,
    ];

    fn option(self) -> &'static str {
        match self {
            Self::Channels => "-L",
            Self::Rings => "-G",
            Self::Coalescing => "-C",
            Self::Features => "-K",
            Self::PrivateFlags => "--set-priv-flags",
        }
    }

    pub fn target(self, name: &str) -> Option<Target<'_>> {
        use Target::{Bits, Number, Switch};
        Some(match (self, name) {
            (Self::Channels, "combined") => Number(9),
            (Self::Rings, "rx") => Number(6),
            (Self::Rings, "tx") => Number(9),
            (Self::Coalescing, "rx-usecs") => Number(2),
            (Self::Coalescing, "rx-frames") => Number(3),
            (Self::Coalescing, "tx-usecs") => Number(6),
            (Self::Coalescing, "tx-frames") => Number(7),
            (Self::Coalescing, "adaptive-rx") => Switch(11),
            (Self::Coalescing, "adaptive-tx") => Switch(12),
            (Self::Coalescing, "rx-cqe-frames") => Number(31),
            (Self::Features, "tx") => Bits(vec!["tx-checksum-ipv4", "tx-checksum-ipv6"]),
            (Self::Features, "sg") => Bits(vec!["tx-scatter-gather"]),
            (Self::Features, "tso") => Bits(vec!["tx-tcp-segmentation", "tx-tcp6-segmentation"]),
            (Self::Features, "rx") => Bits(vec!["rx-checksum"]),
            (Self::Features, "rxhash") => Bits(vec!["rx-hashing"]),
            (Self::Features, "gro") => Bits(vec!["rx-gro"]),
            (Self::PrivateFlags, _) => Bits(vec![name]),
            _ => return None,
        })
    }
}

impl Ethtool {
    /// `words` are those after the port's name.
    pub(super) fn parse(option: &str, words: &[&str]) -> Option<Self> {
        Some(match (option, words) {
            ("-S", []) => Self::ShowStatistics,
            ("-x", []) => Self::ShowSteering,
            ("-X", ["default"]) => Self::Steer(Vec::new()),
            ("-X", ["weight", weights @ ..]) => {
                let weights = weights.iter().map(|weight| weight.parse().ok());
                Self::Steer(weights.collect::<Option<_>>()?)
            }
            (_, [_, ..]) => {
                let group = Group::ALL.into_iter().find(|it| it.option() == option)?;
                let setting = |pair: &[&str]| {
                    let value = match (group.target(pair[0])?, *pair.get(1)?) {
                        (Target::Number(_), number) => number.parse().ok()?,
                        (_, switch) => (switch == "on").into(),
                    };
                    Some((pair[0].to_owned(), value))
                };
                Self::Set(group, words.chunks(2).map(setting).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    pub(super) fn arguments(&self, port: &str) -> String {
        match self {
            Self::ShowLink => port.to_owned(),
            Self::ShowStatistics => format!("-S {port}"),
            Self::ShowSteering => format!("-x {port}"),
            Self::Steer(weights) if weights.is_empty() => format!("-X {port} default"),
            Self::Steer(weights) => {
                let weights = Vec::from_iter(weights.iter().map(u16::to_string));
                format!("-X {port} weight {}", weights.join(" "))
            }
            Self::Set(group, settings) => {
                let words = |(name, value): &(String, u32)| match (group.target(name), value) {
                    (Some(Target::Number(_)), _) => format!(" {name} {value}"),
                    (_, 0) => format!(" {name} off"),
                    _ => format!(" {name} on"),
                };
                let settings = String::from_iter(settings.iter().map(words));
                format!("{} {port}{settings}", group.option())
            }
        }
    }
}

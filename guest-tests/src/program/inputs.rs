//! The unusual inputs that an operation can be given, and what must still work after each.

use std::collections::BTreeSet;

use super::action::{Action, LinkChange};
use super::edges::edges_of;
use super::ethtool::{Ethtool, Group, Target};
use super::line::{Line, Operation};

/// Of IPv4 and UDP.
const HEADERS: u32 = 28;
/// Below the first, the other port's own frames would be too long, and those come by chance.
const MTUS: std::ops::RangeInclusive<u32> = 256..=9000;
/// A stream of smaller frames takes too long.
const LEAST_MTU_OF_STREAM: u32 = 1000;
const MEGABITS: u64 = 1_000_000;

/// Buffers change their layout where a frame and its headroom pass a power of two.
fn mtus() -> BTreeSet<u32> {
    let below = |power: u32| [600, 400, 340, 64, 18, 0].map(|room| power - room);
    let near = [2048, 4096, 8192].into_iter().flat_map(below);
    let ends = [*MTUS.start(), 1501, 4097, MTUS.end() - 1, *MTUS.end()];
    near.chain(ends).chain([MTUS.end() + 1]).collect()
}

fn settings(group: Group, name: &str, usual: u32) -> Vec<u32> {
    let edges = || edges_of(usual.into(), 32).into_iter().map(|it| it as u32);
    match (group.target(name), group) {
        (Some(Target::Number(_)), Group::Rings) => {
            let sizes = [7, 13, 14].map(|bit| 1u32 << bit);
            let near = sizes.into_iter().flat_map(|it| [it - 1, it, it + 1]);
            near.chain([0, 1000, u32::MAX]).collect()
        }
        (Some(Target::Number(_)), Group::Coalescing) => {
            edges().chain([4, 8, 255, 1023, 1024]).collect()
        }
        (Some(Target::Number(_)), _) => edges().collect(),
        _ => vec![1 - usual.min(1), usual],
    }
}

impl Action {
    /// Each differs from it in one value. There are none for most.
    pub fn variants(&self) -> Vec<Self> {
        match self {
            Self::Uverbs(call) => call.variants().into_iter().map(Self::Uverbs).collect(),
            Self::SetLink(port, LinkChange::Mtu(_)) => {
                let set = |mtu| Self::SetLink(port.clone(), LinkChange::Mtu(mtu));
                mtus().into_iter().map(set).collect()
            }
            Self::Shaper(port, _) => {
                let bits = [1, 99, 100, 150, 100_000, 100_100, 1 << 32, 0].map(|it| it * MEGABITS);
                let bits = [1, u64::MAX].into_iter().chain(bits);
                bits.map(|bits| Self::Shaper(port.clone(), bits)).collect()
            }
            Self::Ethtool(port, Ethtool::Steer(_)) => {
                let all: [&[u16]; 5] = [&[1], &[0, 1], &[63, 1], &[0, 0, 1], &[]];
                let steer = |it: &[u16]| Self::Ethtool(port.clone(), Ethtool::Steer(it.into()));
                all.map(steer).into()
            }
            Self::Ethtool(port, Ethtool::Set(group, usual)) => {
                let mut variants = Vec::new();
                for (name, usual) in usual {
                    let set = |value| Ethtool::Set(*group, vec![(name.clone(), value)]);
                    let values = settings(*group, name, *usual).into_iter();
                    variants.extend(values.map(|value| Self::Ethtool(port.clone(), set(value))));
                }
                variants
            }
            _ => Vec::new(),
        }
    }
}

impl Line {
    fn last_action(&self) -> Option<&Action> {
        match self.operations.last()? {
            Operation::Guest(action) => Some(action),
            _ => None,
        }
    }

    /// Each has an unusual input in its last operation. The earlier ones set the scene.
    pub fn variants(&self) -> Vec<Self> {
        let with = |action| {
            let mut operations = self.operations.clone();
            operations.pop();
            operations.push(Operation::Guest(action));
            Self {
                operations,
                is_beside: false,
                if_supported: false,
            }
        };
        let actions = self.last_action().map(Action::variants);
        actions.into_iter().flatten().map(with).collect()
    }

    /// What must work after one of those, whether the driver has taken it or refused it.
    pub fn proof(&self) -> Vec<Self> {
        let actions = match self.last_action() {
            Some(Action::SetLink(port, LinkChange::Mtu(mtu))) => {
                let mtu = (*mtu).clamp(*MTUS.start(), *MTUS.end());
                let other = if port == "eth0" { "eth1" } else { "eth0" };
                let mut actions = vec![
                    Action::MatchMtu(other.into(), port.clone()),
                    Action::Traffic(Some((mtu - HEADERS) as u16)),
                ];
                actions.extend((mtu >= LEAST_MTU_OF_STREAM).then_some(Action::Stream));
                actions
            }
            Some(Action::Ethtool(_, Ethtool::Set(Group::Features | Group::PrivateFlags, _))) => {
                vec![Action::Traffic(None), Action::Stream]
            }
            Some(Action::Ethtool(..) | Action::Shaper(..)) => vec![Action::Traffic(None)],
            _ => Vec::new(),
        };
        let lines = actions.into_iter().map(Operation::Guest);
        lines.map(Self::from).collect()
    }
}

#[test]
fn each_variant_is_a_typed_line_that_keeps_its_scene() {
    for text in [
        "xdp pass; ip link set eth0 mtu 1500",
        "ethtool -G eth0 rx 256 tx 256",
        "ethtool -C eth0 adaptive-rx on rx-usecs 10",
        "ethtool -X eth0 default",
        "shaper eth0 100000000",
        "uverbs create-cq # if supported",
    ] {
        let usual = Line::from(text);
        assert!(usual.variants().len() > 4, "{text}");
        for variant in usual.variants() {
            assert_eq!(Line::from(variant.to_string()), variant);
            assert_eq!(variant.operations.len(), usual.operations.len());
        }
    }
    assert_eq!(Line::from("ip link set eth0 up").variants(), []);
}

//! What a program must be allowed to do, which decides whether its bug is a security bug.

use serde::{Deserialize, Serialize};

use super::action::{Action, LinkChange};
use super::line::{Line, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Privilege {
    None,
    NetRaw,
}

impl Privilege {
    /// There is none if they need an administrator. The agent gives a command of uverbs no more than this.
    pub fn of<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Option<Self> {
        let mut most = None;
        for line in lines {
            let is_link = |it: &&Operation| {
                matches!(it, Operation::Guest(Action::SetLink(_, LinkChange::Down)))
            };
            // A port that is down before a command is a state of the machine too.
            let (last, scene) = line.operations.split_last()?;
            for operation in scene.iter().filter(|it| !is_link(it)).chain([last]) {
                most = most.max(match operation {
                    Operation::Guest(Action::Uverbs(call)) if call.needs_net_raw() => {
                        Some(Self::NetRaw)
                    }
                    Operation::Guest(Action::Uverbs(_)) => Some(Self::None),
                    // Any machine's port is up, and has an address.
                    Operation::Guest(
                        Action::SetLink(_, LinkChange::Up) | Action::Address { .. },
                    ) => None,
                    _ => return None,
                });
            }
        }
        most
    }

    /// `upsets_kernel` tells whether the kernel itself has reported the problem.
    pub fn sentence(self, upsets_kernel: bool) -> &'static str {
        match self {
            Self::None if upsets_kernel => {
                "A program with no privilege can do this. If a released kernel has it, report it in private, as Documentation/process/security-bugs.rst says."
            }
            Self::None => "A program with no privilege can do this.",
            Self::NetRaw => "A program needs only CAP_NET_RAW to do this.",
        }
    }
}

#[test]
fn a_program_needs_the_most_that_any_line_does() {
    let of = |text: &str| Privilege::of(&Vec::from_iter(text.lines().map(Line::from)));
    assert_eq!(
        of("ip link set eth0 up\nuverbs reg-mr"),
        Some(Privilege::None)
    );
    assert_eq!(
        of("uverbs create-raw-qp\nuverbs reg-mr"),
        Some(Privilege::NetRaw)
    );
    assert_eq!(of("uverbs reg-mr\nmanasim ctl reset"), None);
    assert_eq!(of("ip link set eth0 up"), None);
    assert_eq!(
        of("ip link set eth1 down; uverbs reg-mr"),
        Some(Privilege::None)
    );
    assert_eq!(of("uverbs reg-mr\nip link set eth1 down"), None);
}

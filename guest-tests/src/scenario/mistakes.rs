//! What a scenario asks of NICs and ports that its guests will not have.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use manasim::PortCount;

use super::content::Place;
use super::file::Scenario;
use super::needs::PeerKind;

/// `nics` and `ports` are the first guest's, once the command line has had its say.
pub fn find_mistakes(scenario: &Scenario, nics: u8, ports: PortCount) -> Result<()> {
    let (source, content) = (&scenario.source, &scenario.content);
    let peer = content.peer.as_ref();
    if let Some(port) = peer.and_then(|peer| peer.port) {
        let ports = ports.get();
        ensure!(
            port < ports,
            "{source}: peer.port is {port}, but the ports are 0 to {}",
            ports - 1
        );
    }
    let peers_nics = peer
        .is_some_and(|peer| matches!(peer.kind, PeerKind::Mana))
        .into();
    let mut absent = [
        BTreeSet::from_iter(content.unplugged_at_boot()),
        BTreeSet::new(),
    ];
    for step in &content.steps {
        let place = format!("{source}:{}", step.run.line);
        let guest = usize::from(step.on == Place::Peer);
        let (count, absent) = ([nics, peers_nics][guest], &mut absent[guest]);
        for nic in step.unplug.into_iter().chain(step.plug) {
            ensure!(
                nic < count,
                "{place}: there is no NIC {nic}; this guest has {count}, numbered from 0"
            );
            ensure!(
                content.guest.root_ports,
                "{place}: a NIC cannot be plugged or unplugged with root-ports = false"
            );
        }
        if let Some(nic) = step.unplug {
            ensure!(
                absent.insert(nic),
                "{place}: NIC {nic} is unplugged already"
            );
        }
        if let Some(nic) = step.plug {
            ensure!(
                absent.remove(&nic),
                "{place}: NIC {nic} is plugged in already"
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mistake(head: &str, steps: &[&str]) -> String {
        let steps = steps
            .iter()
            .map(|keys| format!("[[step]]\nname = 'a'\nrun = ''\n{keys}\n"));
        let text = format!("version = 1\n{head}\n{}", String::from_iter(steps));
        let scenario = Scenario::parse("n", "f", text.as_bytes()).unwrap();
        let found = find_mistakes(&scenario, 2, scenario.content.device.ports);
        found
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    }

    #[test]
    fn what_cannot_be_carried_out_is_named() {
        let peer = "peer.kind = 'stream'";
        for (head, steps, expected) in [
            ("", &["plug = 2"][..], "f:5: there is no NIC 2"),
            (
                "",
                &["plug = 1", "plug = 1"],
                "f:9: NIC 1 is plugged in already",
            ),
            (
                "",
                &["unplug = 0", "unplug = 0"],
                "f:9: NIC 0 is unplugged already",
            ),
            (
                "guest.root-ports = false",
                &["unplug = 0"],
                "f:5: a NIC cannot be",
            ),
            (peer, &["on = 'peer'\nunplug = 0"], "f:5: there is no NIC 0"),
            (
                "peer = { kind = 'mana', port = 2 }",
                &[""],
                "f: peer.port is 2",
            ),
        ] {
            let found = mistake(head, steps);
            assert!(found.starts_with(expected), "{steps:?} gave {found:?}");
        }
        assert_eq!(
            mistake("", &["plug = 1", "unplug = 1\nplug = 1", "unplug = 0"]),
            ""
        );
    }
}

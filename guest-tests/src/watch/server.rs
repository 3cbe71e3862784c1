//! The thread that serves a guest's stopped CPUs, its agent's rules, and the ends of holds.

use std::os::fd::AsFd;
use std::os::unix::net::{UnixDatagram, UnixStream};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::watcher::Watcher;
use crate::channel::{self, Sender, Watch, Watched};

pub struct Sockets {
    pub agent: UnixStream,
    /// The device tells of the ends of holds here.
    pub releases: UnixDatagram,
}

enum News {
    Stop,
    Release,
    Request,
}

/// Returns when QEMU has ended.
pub fn serve(watcher: &Watcher, mut sockets: Sockets) -> Result<()> {
    let agent = Sender::new(sockets.agent.try_clone()?);
    loop {
        match wait(watcher, &sockets)? {
            News::Stop => watcher.serve_stop()?,
            News::Release => {
                let mut tickets = [0; 256];
                let count = sockets.releases.recv(&mut tickets)?;
                watcher.release(&tickets[..count]);
            }
            News::Request => {
                let watch = channel::receive(&mut sockets.agent)?;
                let outcome: Watched = answer(watcher, watch).map_err(|error| {
                    watcher.note_mishap(&error);
                    format!("{error:#}")
                });
                agent.send(&outcome)?;
            }
        }
    }
}

fn answer(watcher: &Watcher, Watch { rule, map }: Watch) -> Result<Option<u64>> {
    watcher.locate(map)?;
    rule.map_or(Ok(None), |rule| {
        watcher.add_rule(serde_json::from_str(&rule)?)
    })
}

fn wait(watcher: &Watcher, sockets: &Sockets) -> Result<News> {
    let stops = watcher
        .plugin
        .iter()
        .map(|plugin| (plugin.stops(), News::Stop));
    let sources = stops.chain([
        (sockets.releases.as_fd(), News::Release),
        (sockets.agent.as_fd(), News::Request),
    ]);
    let (mut fds, news): (Vec<_>, Vec<_>) = sources
        .map(|(fd, news)| (PollFd::new(fd, PollFlags::POLLIN), news))
        .unzip();
    while poll(&mut fds, PollTimeout::NONE) == Err(nix::errno::Errno::EINTR) {}
    let mut ready = fds
        .iter()
        .zip(news)
        .filter(|(fd, _)| fd.any() == Some(true));
    Ok(ready.next().context("cannot wait")?.1)
}

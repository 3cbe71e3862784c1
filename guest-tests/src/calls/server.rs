//! The thread that stands between a guest's agent, its device and its QEMU's gdb stub.
//!
//! It does nothing until the first rule on the drivers' code, so other runs pay nothing for it.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use manasim::Query;
use manasim_device::{CallSite, FaultRule};
use manasim_qemu::{Gdb, Kernel};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::debugger::Debugger;
use super::sites::Sites;
use crate::channel::{self, KernelMap, Sender, Watch, Watched};
use crate::evidence::{CallEvidence, Mishap, Span};

pub struct Sockets {
    pub agent: UnixStream,
    /// The device tells of the ends of holds here.
    pub releases: UnixDatagram,
    pub control: PathBuf,
    /// There is none if the user's gdb has it.
    pub stub: Option<PathBuf>,
}

/// What the judge must know of the rules' doing.
#[derive(Clone, Default)]
pub struct CallLog(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    mishaps: Vec<Mishap>,
    calls: CallEvidence,
}

impl CallLog {
    fn lock(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take_mishaps(&self) -> Vec<Mishap> {
        std::mem::take(&mut self.lock().mishaps)
    }

    pub fn take_evidence(&self) -> CallEvidence {
        std::mem::take(&mut self.lock().calls)
    }
}

pub struct Server<C> {
    sockets: Sockets,
    kernel: Kernel,
    /// Gives seconds of Unix time.
    clock: C,
    log: CallLog,
    debugger: Option<Debugger>,
}

enum News {
    Stop,
    Release,
    Request,
}

impl<C: Fn() -> f64> Server<C> {
    pub fn new(sockets: Sockets, kernel: Kernel, clock: C, log: CallLog) -> Self {
        Self {
            sockets,
            kernel,
            clock,
            log,
            debugger: None,
        }
    }

    /// Returns when QEMU has ended.
    pub fn serve(mut self) -> Result<()> {
        let agent = Sender::new(self.sockets.agent.try_clone()?);
        loop {
            match self.wait()? {
                News::Stop => drop(self.while_stopped(|_| Ok(()))),
                News::Release => {
                    let mut tickets = [0; 256];
                    let count = self.sockets.releases.recv(&mut tickets)?;
                    let _ = self.while_stopped(|debugger| debugger.release(&tickets[..count]));
                }
                News::Request => {
                    let watch = channel::receive(&mut self.sockets.agent)?;
                    let outcome: Watched = self.watch(watch).map_err(|error| {
                        self.note_mishap(&error);
                        format!("{error:#}")
                    });
                    agent.send(&outcome)?;
                }
            }
        }
    }

    fn wait(&self) -> Result<News> {
        let gdb = self.debugger.as_ref().map(|debugger| &debugger.gdb);
        if gdb.is_some_and(Gdb::has_news) {
            return Ok(News::Stop);
        }
        let stub = gdb.map(|gdb| (gdb.as_fd(), News::Stop));
        let sources = stub.into_iter().chain([
            (self.sockets.releases.as_fd(), News::Release),
            (self.sockets.agent.as_fd(), News::Request),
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

    fn note_mishap(&self, error: &anyhow::Error) {
        let (time, text) = ((self.clock)(), format!("{error:#}"));
        self.log.lock().mishaps.push(Mishap { time, text });
    }

    /// Adds any rule to the device, and watches the sites of all that it has.
    fn watch(&mut self, Watch { rule, map }: Watch) -> Result<Option<u64>> {
        let (sites, control) = (Sites::of(&self.kernel)?, self.sockets.control.clone());
        let mut id = None;
        if let Some(rule) = rule {
            let rule: FaultRule = serde_json::from_str(&rule)?;
            self.check(&rule, &sites)?;
            id = manasim::call(&control, Query::FaultAdd { rule })?["id"].as_u64();
        }
        let mut watched = BTreeSet::new();
        let faults = manasim::status(&control)?.device.faults;
        for fault in faults.iter().filter(|fault| !fault.cleared) {
            self.check(&fault.rule, &sites)?;
            watched.extend(fault.rule.call_site().cloned());
        }
        self.set_breakpoints(sites, watched, &map.map_err(anyhow::Error::msg)?)?;
        Ok(id)
    }

    fn set_breakpoints(
        &mut self,
        sites: Sites,
        watched: BTreeSet<CallSite>,
        map: &KernelMap,
    ) -> Result<()> {
        if self.debugger.is_none() {
            let stub = self.sockets.stub.as_ref();
            let stub = stub.context("rules on the drivers' code do not work under --gdb")?;
            ensure!(
                stub.exists(),
                "rules on the drivers' code do not work under KVM; give --accel tcg"
            );
            let mut gdb = Gdb::connect(stub, self.kernel.arch())?;
            gdb.resume()?;
            self.debugger = Some(Debugger::new(gdb, sites));
        }
        self.while_stopped(|debugger| debugger.watch(watched, map))
    }

    /// Stops the guest unless it has stopped, and serves a CPU that has trapped.
    fn while_stopped(&mut self, work: impl FnOnce(&mut Debugger) -> Result<()>) -> Result<()> {
        let Some(mut debugger) = self.debugger.take() else {
            return Ok(());
        };
        let stopped = debugger.gdb.interrupt();
        // The end of QEMU is told by others.
        let has_trapped = stopped.and_then(|()| debugger.gdb.await_stop())?;
        let ask = |site: &CallSite, ticket| {
            let site = site.clone();
            let outcome = manasim::call(&self.sockets.control, Query::Reach { site, ticket })?;
            Ok(serde_json::from_value(outcome)?)
        };
        let served = has_trapped.then(|| debugger.serve(ask)).transpose();
        let outcome = served.and_then(|_| work(&mut debugger));
        self.note_hold(debugger.is_holding());
        match outcome.and_then(|()| debugger.gdb.resume()) {
            Ok(()) => self.debugger = Some(debugger),
            Err(error) => {
                let is_gone = error
                    .downcast_ref::<std::io::Error>()
                    .is_some_and(|error| error.kind() != std::io::ErrorKind::WouldBlock);
                let error = error.context("a rule on the drivers' code cannot be carried out");
                if !is_gone {
                    self.note_mishap(&error);
                }
                debugger.gdb.detach();
                return Err(error);
            }
        }
        Ok(())
    }

    fn note_hold(&self, is_holding: bool) {
        let (now, holds) = ((self.clock)(), &mut self.log.lock().calls.holds);
        match holds.last_mut().filter(|hold| hold.end.is_none()) {
            Some(hold) if !is_holding => hold.end = Some(now),
            None if is_holding => holds.push(Span {
                start: now,
                end: None,
            }),
            _ => {}
        }
    }

    fn check(&self, rule: &FaultRule, sites: &Sites) -> Result<()> {
        let Some(site) = rule.call_site() else {
            return Ok(());
        };
        match sites.find(site) {
            Err(why) if rule.is_optional() => {
                self.log.lock().calls.gone.insert(why.to_string());
                return Ok(());
            }
            found => found?,
        }
        ensure!(
            !rule.is_failure() || sites.can_fail(site),
            "the callee of {site} is not known to fail; `manatest sites` lists those that do"
        );
        Ok(())
    }
}

//! What a living guest is asked after its steps.

use std::time::Duration;

use super::running::{Guest, Sink, Stop};
use crate::channel::{Counters, DiagnosisPart, FromGuest, ToGuest};
use crate::evidence::{Diagnosis, LeakScan};

const DIAGNOSIS_DEADLINE: Duration = Duration::from_secs(20);
const DEBRIEF_DEADLINE: Duration = Duration::from_secs(60);
const POOLS_DEADLINE: Duration = Duration::from_secs(150);
/// Both drivers have some twenty objects.
const MAX_COUNTERS: usize = 100;

impl Guest {
    /// Gathers as much as the guest tells in time of the job that has gone wrong.
    pub fn diagnose(&mut self, sink: Sink) -> Diagnosis {
        self.tell(&ToGuest::Diagnose { job: self.jobs });
        let (deadline, mut diagnosis) = (self.deadline(DIAGNOSIS_DEADLINE), Diagnosis::default());
        while let Ok(message) = self.next_message(deadline, sink) {
            let Some(FromGuest::Diagnosis(part)) = message else {
                continue;
            };
            match part {
                DiagnosisPart::Running(commands) => diagnosis.running = commands,
                DiagnosisPart::Blocked(tasks) => diagnosis.blocked = tasks,
                DiagnosisPart::Files(files) => diagnosis.files = files,
                DiagnosisPart::Processes(processes) => {
                    return Diagnosis {
                        processes,
                        is_whole: true,
                        ..diagnosis
                    };
                }
            }
        }
        diagnosis
    }

    /// Waits for the page pools of ports that are gone. Those that stall are then in the log.
    pub fn await_pools(&mut self, sink: Sink) -> Result<(), Stop> {
        let (job, deadline) = (self.next_job(), self.deadline(POOLS_DEADLINE));
        self.tell(&ToGuest::AwaitPools { job });
        self.evidence.pools_unseen = loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::PoolsSeen(seen)) => break seen.err(),
                Some(FromGuest::Booted) => return Err(Stop::GuestDied),
                _ => {}
            }
        };
        self.wait_for_exit(deadline, sink).map(drop)
    }

    /// Has kmemleak report to the log, and returns the drivers' gcov counters if wanted.
    pub fn debrief(&mut self, coverage: bool, sink: Sink) -> Result<Vec<Counters>, Stop> {
        let must_scan = self.evidence.leak_scan == LeakScan::NotReached;
        let scan = must_scan || self.machine.kernel.config.is_none();
        if !coverage && !scan {
            return Ok(Vec::new());
        }
        let job = self.next_job();
        self.tell(&ToGuest::Debrief {
            job,
            scan,
            coverage,
        });
        let (deadline, mut counters) = (self.deadline(DEBRIEF_DEADLINE), Vec::new());
        let scanned = loop {
            match self.next_message(deadline, sink)? {
                Some(FromGuest::Counters(more)) if counters.len() < MAX_COUNTERS => {
                    counters.push(more)
                }
                Some(FromGuest::Debriefed(scanned)) => break scanned,
                Some(FromGuest::Booted) => return Err(Stop::GuestDied),
                _ => {}
            }
        };
        self.wait_for_exit(deadline, sink)?;
        match scanned {
            LeakScan::Absent if must_scan => {
                self.evidence.leak_scan = LeakScan::Refused("debugfs has no file kmemleak".into())
            }
            scanned if scan => self.evidence.leak_scan = scanned,
            _ => {}
        }
        Ok(counters)
    }
}

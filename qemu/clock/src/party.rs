//! What the host's scheduler says of the threads that the clock waits for.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use nix::sys::time::{TimeSpec, TimeValLike};
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::{Pid, gettid};

/// The unit of the CPU times in `/proc`, in nanoseconds.
pub(crate) const TICK: i64 = 10_000_000;
/// Those times come in steps, so a thread that has had CPU may spend as much afterwards.
const MOST_CREDIT: i64 = 2 * TICK;

/// A thread that was last seen awake longer ago is left out of a glance.
const MEMORY: i64 = 100_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Qemu,
    /// A running guest may be waiting for it with a timeout.
    Device,
    /// It is looked at only when the others sleep.
    Helper,
}

/// From the least to the most that it means for the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    Asleep,
    Ended,
    /// With how much more time has passed than it has had CPU, since it last slept.
    Awake {
        lag: i64,
    },
}

/// One round of the threads.
#[derive(Clone, Copy)]
pub(crate) struct Look {
    pub now: i64,
    /// The most time that a thread is charged with since it was last seen.
    pub most_charge: i64,
    /// What a thread may be charged with after a sleep, before the clock waits for it.
    pub credit: i64,
    /// The party has had work waiting since then at the earliest.
    pub last_round: i64,
    /// It takes in only main threads, and those that have been at work.
    pub is_glance: bool,
}

struct Thread {
    id: Pid,
    stat: File,
    cpu: i64,
    lag: i64,
    seen: i64,
    seen_awake: i64,
    /// How many its process had.
    siblings: usize,
}

fn read_text<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let size = file.read_at(buffer, 0).ok()?;
    Some(&buffer[..size])
}

impl Thread {
    fn open(process: Pid, id: Pid) -> io::Result<Self> {
        let mut thread = Self {
            id,
            stat: File::open(format!("/proc/{process}/task/{id}/stat"))?,
            cpu: 0,
            lag: 0,
            seen: 0,
            seen_awake: 0,
            siblings: 0,
        };
        thread.read_state();
        Ok(thread)
    }

    fn read_state(&mut self) -> Option<u8> {
        let mut buffer = [0; 1024];
        let text = read_text(&self.stat, &mut buffer)?;
        // The thread's name, of up to 15 bytes, comes before this and can hold anything.
        let name_end = text.iter().take(32).rposition(|&byte| byte == b')')?;
        let mut fields = text[name_end + 1..].split(|&byte| byte == b' ').skip(1);
        let state = *fields.next()?.first()?;
        let mut number = |skipped| {
            str::from_utf8(fields.nth(skipped)?)
                .ok()?
                .parse::<i64>()
                .ok()
        };
        self.cpu = (number(10)? + number(0)?) * TICK;
        self.siblings = number(4)? as usize;
        Some(state)
    }

    fn look(
        &mut self,
        Look {
            now,
            most_charge,
            credit,
            last_round,
            ..
        }: Look,
    ) -> Activity {
        let before = self.cpu;
        let passed = most_charge.min(now - std::mem::replace(&mut self.seen, now));
        match self.read_state() {
            None | Some(b'Z' | b'X') => Activity::Ended,
            Some(b'S') => {
                self.lag = -credit;
                Activity::Asleep
            }
            // It runs or could, waits for a disk, or is stopped.
            Some(_) => {
                self.seen_awake = now;
                let lag = self.lag + passed - (self.cpu - before);
                self.lag = lag.min(now - last_round).max(-MOST_CREDIT);
                Activity::Awake { lag: self.lag }
            }
        }
    }
}

/// A process with all that it starts, or one thread of this process.
pub(crate) struct Party {
    pub role: Role,
    id: Pid,
    cpu_clock: ClockId,
    /// What that last showed.
    own_cpu: i64,
    /// What it showed before the children were last listed. There is no new one unless it has run.
    cpu_at_listing: i64,
    threads: Vec<Thread>,
    /// A lone thread has none.
    list_of_children: Option<File>,
    children: Vec<Party>,
}

impl Party {
    pub fn process(id: Pid, role: Role) -> io::Result<Self> {
        let list = format!("/proc/{id}/task/{id}/children");
        let list = File::open(&list)
            .map_err(|error| io::Error::other(format!("cannot read {list}: {error}")))?;
        Ok(Self {
            role,
            id,
            cpu_clock: clock_getcpuclockid(id)?,
            own_cpu: 0,
            cpu_at_listing: -1,
            threads: Vec::new(),
            list_of_children: Some(list),
            children: Vec::new(),
        })
    }

    pub fn this_thread() -> io::Result<Self> {
        let mut clock = 0;
        // SAFETY: this thread exists, and the call writes one id.
        unsafe { nix::libc::pthread_getcpuclockid(nix::libc::pthread_self(), &raw mut clock) };
        Ok(Self {
            role: Role::Helper,
            id: gettid(),
            cpu_clock: ClockId::from_raw(clock),
            own_cpu: 0,
            cpu_at_listing: -1,
            threads: vec![Thread::open(Pid::this(), gettid())?],
            list_of_children: None,
            children: Vec::new(),
        })
    }

    /// It grows whenever one of the threads has run, however briefly.
    pub fn cpu(&mut self) -> i64 {
        let own = self.cpu_clock.now().unwrap_or(TimeSpec::zero());
        self.own_cpu = own.num_nanoseconds();
        self.own_cpu + self.children.iter_mut().map(Self::cpu).sum::<i64>()
    }

    /// Adds the ids of its processes.
    pub fn list(&self, ids: &mut Vec<Pid>) {
        ids.push(self.id);
        self.children.iter().for_each(|child| child.list(ids));
    }

    pub fn is(&self, id: Pid) -> bool {
        self.id == id
    }

    pub fn look(&mut self, look: Look) -> Activity {
        let mut most = Activity::Asleep;
        self.threads.retain_mut(|thread| {
            if look.is_glance && thread.id != self.id && look.now - thread.seen_awake > MEMORY {
                return true;
            }
            let activity = thread.look(look);
            most = most.max(activity);
            activity != Activity::Ended
        });
        if self.list_of_children.is_none() {
            return most;
        }
        let count = self.threads.len();
        if self
            .threads
            .iter()
            .all(|thread| thread.id != self.id || thread.siblings != count)
        {
            self.find_threads();
            most = most.max(Activity::Ended);
        }
        if most == Activity::Asleep && !look.is_glance && self.find_children() {
            most = Activity::Awake { lag: 0 };
        }
        let children = self.children.iter_mut();
        children.fold(most, |most, child| most.max(child.look(look)))
    }

    fn find_threads(&mut self) {
        let entries = fs::read_dir(format!("/proc/{}/task", self.id));
        for entry in entries.into_iter().flatten().flatten() {
            let id = entry.file_name().to_string_lossy().parse();
            if let Ok(id) = id.map(Pid::from_raw)
                && !self.threads.iter().any(|thread| thread.id == id)
            {
                self.threads.extend(Thread::open(self.id, id));
            }
        }
    }

    /// Returns whether any is new.
    fn find_children(&mut self) -> bool {
        let has_run = std::mem::replace(&mut self.cpu_at_listing, self.own_cpu) != self.own_cpu;
        if !has_run && self.children.is_empty() {
            return false;
        }
        let mut buffer = [0; 1024];
        let list = self.list_of_children.as_ref();
        let text = list.and_then(|list| str::from_utf8(read_text(list, &mut buffer)?).ok());
        let ids = text.unwrap_or_default().split_ascii_whitespace();
        let mut ids: Vec<_> = ids.flat_map(str::parse).map(Pid::from_raw).collect();
        self.children.retain(|child| ids.contains(&child.id));
        ids.retain(|&id| !self.children.iter().any(|child| child.is(id)));
        let new = ids.iter().flat_map(|&id| Self::process(id, self.role));
        self.children.extend(new);
        !ids.is_empty()
    }
}

//! The thread that moves the clock on.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::page::{BUSY, NEVER, Page};
use crate::party::{Activity, Look, Party, Role, TICK};
use crate::seat::{Mapping, Seat, WAKE_SIGNAL, host_time, nanos, variable};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));

/// How far the clock may run between two looks, and so ahead of a thread that gets no CPU. It is
/// less than the 4 ms of a jiffy in Debian's kernels, which is their shortest timeout.
const LEASE: i64 = 3_000_000;
/// What comes from outside during a jump is this late at most.
const LONGEST_JUMP: i64 = 1_000_000_000;
/// Each thread costs a system call, so while a guest works most are looked at only this often.
const WHOLE_LOOK_EVERY: i64 = 30_000_000;
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// A party that has woken for a timer mostly sleeps again at once, and only QEMU rings.
const NAP_AFTER_JUMP: Duration = Duration::from_micros(500);
/// They follow a ring in vain. QEMU may not be asleep yet, or its guest may halt for each of many requests.
const DEAF_NAPS: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(1)];

/// The clock runs for as long as a clone of this lives.
#[derive(Clone)]
pub struct Keeper {
    state: Arc<Mutex<State>>,
    file: Arc<File>,
    own: Seat,
}

/// A seat for a process that is yet to start.
pub struct Ticket {
    pub seat: Seat,
    files: Vec<Arc<File>>,
}

impl Ticket {
    /// What the process must inherit.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.files.iter().map(|file| file.as_fd())
    }
}

struct Sitter {
    seat: Seat,
    process: Option<Pid>,
    /// It may have set a timer of the host's before the last jump.
    is_behind: bool,
}

enum Outcome {
    Stayed,
    Jumped { has_woken: bool },
}

struct State {
    page: Arc<Mapping>,
    /// The first is this process.
    sitters: Vec<Sitter>,
    parties: Vec<Party>,
    alarms: Vec<Box<dyn Fn() + Send>>,
    /// When all threads of QEMU and the devices were last looked at.
    last_whole_look: i64,
}

impl Keeper {
    /// The calling thread is a party, and the owner of [`Self::seat`].
    pub fn start() -> io::Result<Self> {
        let file = File::from(memfd_create("clock", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(size_of::<Page>() as u64)?;
        let page = Arc::new(Mapping::of(&file)?);
        let birth = UNIX_EPOCH.elapsed().unwrap_or_default();
        page.birth.store(nanos(birth), SeqCst);
        page.offset.store(-host_time(), SeqCst);
        let mut state = State {
            page,
            sitters: Vec::new(),
            parties: vec![Party::this_thread()?],
            alarms: Vec::new(),
            last_whole_look: 0,
        };
        let own = state.new_seat()?;
        let state = Arc::new(Mutex::new(state));
        let (weak, page) = (Arc::downgrade(&state), own.page.clone());
        std::thread::Builder::new()
            .name("clock".into())
            .spawn(move || keep(&weak, &page))?;
        let file = file.into();
        Ok(Self { state, file, own })
    }

    pub fn seat(&self) -> &Seat {
        &self.own
    }

    /// Has `alarm` called when the clock has jumped near the deadline at [`Self::seat`].
    pub fn on_jump(&self, alarm: impl Fn() + Send + 'static) {
        lock(&self.state).alarms.push(Box::new(alarm));
    }

    /// Sleeps until the clock has jumped, which shows that every party tells its deadlines and
    /// comes to rest. Gives up after `limit` of the host's time.
    pub fn await_jump(&self, limit: Duration) -> bool {
        let (start, offset) = (Instant::now(), || self.own.page.offset.load(SeqCst));
        self.own.rest_until(Some(self.own.now() + 100 * limit));
        let mut has_jumped = false;
        while !has_jumped && start.elapsed() < limit {
            let before = offset();
            std::thread::sleep(10 * LONGEST_NAP);
            // Nothing but a jump moves the clock ahead of the host's.
            has_jumped = offset() > before;
        }
        self.own.resume();
        has_jumped
    }

    /// For a program that calls [`Seat::inherited`].
    pub fn invite(&self, command: &mut Command) -> io::Result<Ticket> {
        let seat = lock(&self.state).new_seat()?;
        let ticket = format!("{}:{}", self.file.as_raw_fd(), seat.number);
        command.env(variable(), ticket);
        let files = vec![self.file.clone()];
        Ok(Ticket { seat, files })
    }

    pub fn invite_qemu(&self, command: &mut Command) -> io::Result<Ticket> {
        let mut library = File::from(memfd_create("preload", MFdFlags::MFD_CLOEXEC)?);
        library.write_all(LIBRARY)?;
        let mut preloaded = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        preloaded.push(format!(" /proc/self/fd/{}", library.as_raw_fd()));
        command.env("LD_PRELOAD", preloaded);
        let mut ticket = self.invite(command)?;
        ticket.files.push(library.into());
        Ok(ticket)
    }

    /// From now on the clock waits for this process. Once it has ended, the clock jumps no more.
    pub fn admit(&self, process: Pid, role: Role, ticket: Option<&Ticket>) -> io::Result<()> {
        let party = Party::process(process, role)?;
        let mut state = lock(&self.state);
        state.parties.push(party);
        if let Some(ticket) = ticket {
            state.sitters[ticket.seat.number].process = Some(process);
        }
        Ok(())
    }

    /// Likewise for a thread that passes messages between parties.
    pub fn admit_this_thread(&self) -> io::Result<()> {
        let party = Party::this_thread()?;
        lock(&self.state).parties.push(party);
        Ok(())
    }
}

fn keep(state: &Weak<Mutex<State>>, page: &Mapping) {
    let [shortest, longest] = DEAF_NAPS;
    let (mut rings, mut deaf_nap) = (0, shortest);
    while let Some(state) = state.upgrade() {
        let before = std::mem::replace(&mut rings, page.bell.load(SeqCst));
        let has_rung = rings != before;
        let outcome = lock(&state).look(has_rung && deaf_nap == shortest);
        drop(state);
        let nap = match outcome {
            Outcome::Stayed if has_rung => {
                std::thread::sleep(deaf_nap);
                deaf_nap = longest.min(deaf_nap * 3);
                continue;
            }
            Outcome::Stayed => LONGEST_NAP,
            Outcome::Jumped { has_woken: true } => NAP_AFTER_JUMP,
            Outcome::Jumped { has_woken: false } => continue,
        };
        deaf_nap = shortest;
        page.await_bell(rings, nap);
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn new_seat(&mut self) -> io::Result<Seat> {
        let (page, number) = (self.page.clone(), self.sitters.len());
        if number == page.seats.len() {
            return Err(io::Error::other("the clock has no seat left"));
        }
        let seat = Seat { page, number };
        self.sitters.push(Sitter {
            seat: seat.clone(),
            process: None,
            is_behind: false,
        });
        Ok(seat)
    }

    fn cpu(&mut self) -> i64 {
        self.parties.iter_mut().map(Party::cpu).sum()
    }

    /// Of the helpers, or of the others.
    fn activity(&mut self, of_helpers: bool, now: i64, is_glance: bool) -> Activity {
        let parties = self.parties.iter_mut();
        let chosen = parties.filter(|party| (party.role == Role::Helper) == of_helpers);
        chosen.fold(Activity::Asleep, |most, party| {
            let mut sitters = self.sitters.iter();
            let sitter = sitters.find(|sitter| sitter.process.is_some_and(|id| party.is(id)));
            let look = Look {
                now,
                most_charge: LEASE,
                // A CPU that runs shows it only a tick later.
                credit: if party.role == Role::Qemu { TICK } else { 0 },
                last_round: sitter.map_or(0, |sitter| sitter.seat.place().last_round.load(SeqCst)),
                is_glance,
            };
            most.max(party.look(look))
        })
    }

    fn earliest_deadline(&self) -> i64 {
        let deadline = |sitter: &Sitter| sitter.seat.place().deadline.load(SeqCst);
        self.sitters.iter().map(deadline).min().unwrap_or(BUSY)
    }

    /// Also gives the earliest deadline, if all have slept throughout.
    fn survey(&mut self, now: i64, expects_rest: bool) -> (Activity, Option<i64>) {
        if !expects_rest && now - self.last_whole_look < WHOLE_LOOK_EVERY {
            let activity = self.activity(false, now, true);
            if activity != Activity::Asleep {
                return (activity, None);
            }
        }
        self.last_whole_look = now;
        let cpu = self.cpu();
        let activity = match self.activity(false, now, false) {
            Activity::Asleep => self.activity(true, now, false),
            activity => activity,
        };
        // A thread that was seen asleep may have been woken by one that was looked at later. And a
        // deadline that is told later may be that of a QEMU whose CPU has just been given work.
        let deadline = self.earliest_deadline();
        let is_still = activity == Activity::Asleep && self.cpu() == cpu;
        (activity, is_still.then_some(deadline))
    }

    fn look(&mut self, expects_rest: bool) -> Outcome {
        let mut vouched = self.page.now(host_time);
        let (activity, deadline) = self.survey(vouched, expects_rest);
        let target = deadline.filter(|deadline| ![BUSY, NEVER].contains(deadline));

        let host = host_time();
        let mut now = self.page.now(|| host);
        if let Some(target) = target {
            now = target.clamp(now, now + LONGEST_JUMP);
            vouched = now;
            (self.sitters.iter_mut()).for_each(|sitter| sitter.is_behind = true);
        }
        let lag = match activity {
            Activity::Awake { lag } => lag.max(0),
            Activity::Asleep | Activity::Ended => 0,
        };
        // After a hold, the clock goes on from where it stood.
        self.page.offset.store(now - host, SeqCst);
        let horizon = vouched + LEASE - lag;
        self.page.horizon.fetch_max(horizon, SeqCst);
        self.wake_those_due(horizon);
        target.map_or(Outcome::Stayed, |target| Outcome::Jumped {
            has_woken: target <= horizon,
        })
    }

    fn wake_those_due(&mut self, horizon: i64) {
        for sitter in &mut self.sitters {
            if !sitter.is_behind || sitter.seat.place().deadline.load(SeqCst) > horizon {
                continue;
            }
            sitter.is_behind = false;
            let Some(process) = sitter.process else {
                self.alarms.iter().for_each(|alarm| alarm());
                continue;
            };
            // QEMU may be the child of a user's script.
            let mut ids = Vec::new();
            let parties = self.parties.iter().filter(|party| party.is(process));
            parties.for_each(|party| party.list(&mut ids));
            for id in ids {
                let _ = kill(id, WAKE_SIGNAL);
            }
        }
    }
}

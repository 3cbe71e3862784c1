//! The timer of the event loop.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use event_manager::{EventOps, EventSet, Events, MutEventSubscriber};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::clock;
use crate::stop::Stop;

/// Wakes the loop for the device's deadlines, which are finer than epoll's.
#[derive(Clone)]
pub struct Alarm {
    timer: Rc<TimerFd>,
    set_for: Rc<Cell<Option<Duration>>>,
    stop: Stop,
}

impl Alarm {
    pub fn new(stop: Stop) -> Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?.into();
        Ok(Self {
            timer,
            set_for: Rc::default(),
            stop,
        })
    }

    pub fn set(&self, deadline: Duration) -> Result<()> {
        // Waking early costs less than setting the timer for every event.
        if self.set_for.get().is_none_or(|earlier| deadline < earlier) {
            self.set_for.set(Some(deadline));
            // A wait of zero would turn the timer off.
            let wait = deadline
                .saturating_sub(clock::now())
                .max(Duration::from_nanos(1));
            self.timer
                .set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())?;
        }
        Ok(())
    }

    /// The clock has jumped, and the host's timer has not.
    pub fn forget(&self) {
        self.set_for.set(None);
    }
}

impl MutEventSubscriber for Alarm {
    fn init(&mut self, ops: &mut EventOps) {
        self.stop
            .unless_added(ops, Events::new(&self.timer.as_fd(), EventSet::IN));
    }

    fn process(&mut self, _: Events, _: &mut EventOps) {
        let _ = self.timer.wait();
        self.set_for.set(None);
    }
}

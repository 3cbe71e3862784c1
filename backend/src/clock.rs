//! The time of this process: the host's, or the one that `manatest` shares with a guest.

use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::Result;
use manasim_clock::Seat;

static SEAT: OnceLock<Seat> = OnceLock::new();

/// Takes the shared clock if there is one. Call this before the time is read or a file is opened.
pub fn join() -> Result<()> {
    if let Some(seat) = Seat::inherited()? {
        SEAT.get_or_init(|| seat);
    }
    Ok(())
}

/// From some moment of the past.
pub fn now() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    SEAT.get().map_or_else(|| START.elapsed(), Seat::now)
}

pub fn unix_time() -> Duration {
    let hosts = || UNIX_EPOCH.elapsed().unwrap_or_default();
    SEAT.get().map_or_else(hosts, Seat::unix_time)
}

/// For a time that [`now`] has given.
pub fn unix_time_at(time: Duration) -> Duration {
    let hosts = || unix_time().saturating_sub(now().saturating_sub(time));
    SEAT.get().map_or_else(hosts, |seat| seat.birth() + time)
}

/// Tells those who share the clock that nothing is due here until then.
pub fn rest_until(deadline: Option<Duration>) {
    if let Some(seat) = SEAT.get() {
        seat.rest_until(deadline);
    }
}

/// Tells them that the event loop is going round.
pub fn begin_round() {
    if let Some(seat) = SEAT.get() {
        seat.begin_round();
    }
}

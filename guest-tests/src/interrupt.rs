//! Signals that end the program, and the first Ctrl-C of a command that can stop by itself.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::output::say;
use crate::terminal;

static ASKS_FIRST: AtomicBool = AtomicBool::new(false);
static HAS_COME: AtomicBool = AtomicBool::new(false);

pub fn clean_up_on_signals() -> Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    std::thread::spawn(move || {
        for signal in signals.forever() {
            if signal == SIGINT && ASKS_FIRST.swap(false, Ordering::Relaxed) {
                HAS_COME.store(true, Ordering::Relaxed);
                say("stopping after the present runs; another Ctrl-C stops at once");
                continue;
            }
            terminal::restore();
            manasim_subject::abandon_everything();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}

/// The caller looks at [`has_come`] from now on.
pub fn ask_first() {
    ASKS_FIRST.store(true, Ordering::Relaxed);
}

pub fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}

//! Terminals: the user's on the host, and the shell's in the guest.

use std::io::stdin;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

use anyhow::Result;
use nix::libc::{TIOCGWINSZ, TIOCSWINSZ, termios, winsize};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

use crate::channel::Window;

nix::ioctl_read_bad!(get_window, TIOCGWINSZ, winsize);
nix::ioctl_write_ptr_bad!(set_window, TIOCSWINSZ, winsize);

static ORIGINAL_MODE: OnceLock<termios> = OnceLock::new();

/// While this lives, every key goes to the guest, Ctrl-C too.
pub struct RawMode(());

impl RawMode {
    pub fn enter() -> Result<Self> {
        let mut mode = tcgetattr(stdin())?;
        ORIGINAL_MODE.get_or_init(|| mode.clone().into());
        cfmakeraw(&mut mode);
        tcsetattr(stdin(), SetArg::TCSANOW, &mode)?;
        Ok(Self(()))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        restore();
    }
}

pub fn restore() {
    if let Some(&mode) = ORIGINAL_MODE.get() {
        let _ = tcsetattr(stdin(), SetArg::TCSANOW, &mode.into());
    }
}

impl From<Window> for winsize {
    fn from(window: Window) -> Self {
        Self {
            ws_row: window.rows,
            ws_col: window.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        }
    }
}

/// The size of the user's terminal.
pub fn window() -> Window {
    let mut size = Window {
        rows: 24,
        columns: 80,
    }
    .into();
    // SAFETY: the request fills in one `winsize`, or fails and leaves it.
    let _ = unsafe { get_window(stdin().as_raw_fd(), &raw mut size) };
    Window {
        rows: size.ws_row,
        columns: size.ws_col,
    }
}

pub fn resize(terminal: &impl AsRawFd, window: Window) {
    // SAFETY: the request reads one `winsize`.
    let _ = unsafe { set_window(terminal.as_raw_fd(), &window.into()) };
}

//! System calls that qemu-user would not pass on, or would tamper with.
//!
//! Where the agent runs under it, each thread has a tiny native process that makes them.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc;

use super::native_program::{self, BUFFER, BUFFER_SIZE};
use crate::channel::TRANSLATOR;

const PROGRAM: &str = "/.manatest/native";
// The numbers of arm64.
const CLOSE: u64 = 57;
const PIDFD_OPEN: u64 = 434;
const PIDFD_GETFD: u64 = 438;

static IS_TRANSLATED: LazyLock<bool> = LazyLock::new(|| Path::new(TRANSLATOR).exists());

/// With the numbers of arm64.
#[derive(Clone, Copy)]
pub enum Call {
    Ioctl = 29,
    DeleteModule = 106,
    Socket = 198,
    FinitModule = 273,
    Bpf = 280,
}

#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Number(u64),
    File(BorrowedFd<'a>),
}

/// Where `buffer` is during a call, for the addresses in the arguments and in the buffer itself.
pub fn address_of(buffer: &[u8]) -> u64 {
    if *IS_TRANSLATED {
        BUFFER
    } else {
        buffer.as_ptr() as u64
    }
}

/// # Safety
///
/// The call must touch no memory but `buffer`.
pub unsafe fn call(call: Call, arguments: &[Argument], buffer: &mut [u8]) -> Result<u64> {
    if *IS_TRANSLATED {
        return with_process(|process| process.call_with_files(call, arguments, buffer));
    }
    let number = match call {
        Call::Ioctl => libc::SYS_ioctl,
        Call::DeleteModule => libc::SYS_delete_module,
        Call::Socket => libc::SYS_socket,
        Call::FinitModule => libc::SYS_finit_module,
        Call::Bpf => libc::SYS_bpf,
    };
    let [first, second, third] = std::array::from_fn(|at| match arguments.get(at) {
        Some(Argument::Number(number)) => *number,
        Some(Argument::File(file)) => file.as_raw_fd() as u64,
        None => 0,
    });
    // The kernel writes to it through those numbers.
    buffer.as_mut_ptr().expose_provenance();
    // SAFETY: the caller vouches for the memory.
    Ok(Errno::result(unsafe { libc::syscall(number, first, second, third) })? as u64)
}

/// # Safety
///
/// As for [`call`], and it must return a new descriptor.
pub unsafe fn open(which: Call, arguments: &[Argument], buffer: &mut [u8]) -> Result<OwnedFd> {
    // SAFETY: the caller vouches for the memory and for the descriptor.
    unsafe { adopt(call(which, arguments, buffer)?) }
}

/// Takes over a descriptor that a call has made.
///
/// # Safety
///
/// Nothing else may own it.
pub unsafe fn adopt(descriptor: u64) -> Result<OwnedFd> {
    if *IS_TRANSLATED {
        return with_process(|process| process.take(descriptor));
    }
    // SAFETY: the caller vouches for it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

/// The number by which calls of this thread know `file` within `work`, as in a buffer.
pub fn lend<T>(file: BorrowedFd, work: impl FnOnce(u64) -> Result<T>) -> Result<T> {
    if !*IS_TRANSLATED {
        return work(file.as_raw_fd() as u64);
    }
    let copy = with_process(|process| process.give(file))?;
    let result = work(copy);
    with_process(|process| process.call(CLOSE, &[copy], &mut []))?;
    result
}

/// A thread's process is in the network namespace that the thread was in at its first call.
fn with_process<T>(work: impl FnOnce(&mut Process) -> Result<T>) -> Result<T> {
    thread_local!(static PROCESS: RefCell<Option<Process>> = const { RefCell::new(None) });
    PROCESS.with_borrow_mut(|slot| {
        let process = slot.take().map_or_else(Process::start, Ok);
        work(slot.insert(process.context("cannot start a native process")?))
    })
}

struct Process {
    child: Child,
    socket: UnixStream,
    /// Each side's pidfd of the other.
    pidfd: OwnedFd,
    agent: u64,
}

impl Process {
    fn start() -> Result<Self> {
        // No child may be forked while the file is open for writing.
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        if !Path::new(PROGRAM).exists() {
            let mut options = std::fs::File::options();
            let mut file = options.write(true).create(true).mode(0o755).open(PROGRAM)?;
            file.write_all(&native_program::image())?;
        }
        let (socket, its_end) = UnixStream::pair()?;
        let child = Command::new(PROGRAM)
            .stdin(OwnedFd::from(its_end))
            .spawn()?;
        let pidfd = own_descriptor(libc::SYS_pidfd_open, child.id().into(), 0)?;
        let mut process = Self {
            child,
            socket,
            pidfd,
            agent: 0,
        };
        process.agent = process.call(PIDFD_OPEN, &[std::process::id().into()], &mut [])?;
        Ok(process)
    }

    fn call(&mut self, number: u64, arguments: &[u64], buffer: &mut [u8]) -> Result<u64> {
        ensure!(buffer.len() as u64 <= BUFFER_SIZE, Errno::E2BIG);
        let mut words = [buffer.len() as u64, number, 0, 0, 0];
        words[2..][..arguments.len()].copy_from_slice(arguments);
        let mut header = words.map(u64::to_le_bytes);
        (self.socket).write_all(&[header.as_flattened(), buffer].concat())?;
        self.socket.read_exact(header.as_flattened_mut())?;
        self.socket.read_exact(buffer)?;
        match i64::from_le_bytes(header[1]) {
            error @ -4095..0 => Err(Errno::from_raw(-error as i32).into()),
            result => Ok(result as u64),
        }
    }

    fn call_with_files(
        &mut self,
        call: Call,
        arguments: &[Argument],
        buffer: &mut [u8],
    ) -> Result<u64> {
        let (mut numbers, mut copies) = (Vec::new(), Vec::new());
        for argument in arguments {
            numbers.push(match argument {
                Argument::Number(number) => *number,
                Argument::File(file) => self.give(*file).inspect(|&copy| copies.push(copy))?,
            });
        }
        let result = self.call(call as u64, &numbers, buffer);
        for copy in copies {
            self.call(CLOSE, &[copy], &mut [])?;
        }
        result
    }

    fn give(&mut self, file: BorrowedFd) -> Result<u64> {
        self.call(PIDFD_GETFD, &[self.agent, file.as_raw_fd() as u64], &mut [])
    }

    fn take(&mut self, descriptor: u64) -> Result<OwnedFd> {
        let pidfd = self.pidfd.as_raw_fd() as u64;
        let file = own_descriptor(libc::SYS_pidfd_getfd, pidfd, descriptor);
        self.call(CLOSE, &[descriptor], &mut [])?;
        file
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn own_descriptor(call: libc::c_long, first: u64, second: u64) -> Result<OwnedFd> {
    // SAFETY: both calls of pidfd take no memory, and return a new descriptor.
    unsafe {
        let descriptor = Errno::result(libc::syscall(call, first, second, 0))?;
        Ok(OwnedFd::from_raw_fd(descriptor as i32))
    }
}

//! Running `manasim ctl` for the guest's processes, which `guest/hand_over.sh` sends here.

mod filter;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::errno::Errno;
use nix::libc::{CLONE_FS, SYS_pidfd_getfd, SYS_pidfd_open, pid_t, syscall, unshare};
use nix::sys::stat::Mode;

use crate::channel::CTL_QUEUE;

const CONTROL_PATH: &[u8] = b"MANASIM_CONTROL_PATH=";
/// The library's `device_is` sets it. The filter's result replaces the status, if it is a plain one.
const FILTER: &[u8] = b"_MANATEST_FILTER=";
const OUTPUT: RawFd = 7;
const STATUS_PIPE: RawFd = 9;

pub fn start() -> Result<()> {
    nix::unistd::mkfifo(CTL_QUEUE, Mode::S_IRWXU)?;
    // With a writer of its own it never ends.
    let queue = File::options().read(true).write(true).open(CTL_QUEUE)?;
    std::thread::spawn(move || {
        let lines = BufReader::new(queue).lines().map_while(Result::ok);
        for id in lines.flat_map(|line| line.parse()) {
            // It may have been killed meanwhile.
            std::thread::spawn(move || answer(id));
        }
    });
    Ok(())
}

fn words_of(file: &Path) -> io::Result<Vec<OsString>> {
    let bytes = fs::read(file)?;
    let words = bytes
        .strip_suffix(b"\0")
        .unwrap_or_default()
        .split(|&byte| byte == 0);
    Ok(words.map(|word| OsStr::from_bytes(word).into()).collect())
}

fn answer(id: pid_t) -> io::Result<()> {
    let process = PathBuf::from(format!("/proc/{id}"));
    let mut status_pipe = descriptor_of(id, STATUS_PIPE)?;
    let environment = words_of(&process.join("environ"))?;
    let variable = |start: &[u8]| {
        let mut entries = environment.iter();
        entries.find_map(|entry| Some(OsStr::from_bytes(entry.as_bytes().strip_prefix(start)?)))
    };
    // The first word is the shell's name.
    let args = words_of(&process.join("cmdline"))?.into_iter().skip(1);
    // The socket's path may be relative, and this thread alone is to follow it.
    // SAFETY: the call takes a number alone.
    Errno::result(unsafe { unshare(CLONE_FS) })?;
    std::env::set_current_dir(process.join("cwd"))?;
    let path = variable(CONTROL_PATH).map(PathBuf::from);
    let (mut status, text) = manasim::run_ctl(args.collect(), path);
    let result = variable(FILTER)
        .and_then(|filter| filter::apply(filter.to_str()?, &serde_json::from_str(&text).ok()?));
    let text = result.map_or(text, |result| format!("{result}\n"));
    let stream = descriptor_of(id, if status == 0 { OUTPUT } else { 2 });
    let written = stream.and_then(|mut stream| stream.write_all(text.as_bytes()));
    // A reader such as `grep -q` may have seen enough.
    if status == 0 && written.is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        status = 1;
    }
    status_pipe.write_all(format!("{status}\n").as_bytes())
}

/// Unlike a file that is opened in `/proc`, it shares its position with the process.
fn descriptor_of(id: pid_t, number: RawFd) -> io::Result<File> {
    // SAFETY: both calls take numbers alone, and return a new descriptor.
    unsafe {
        let own = |fd| Errno::result(fd).map(|fd| File::from_raw_fd(fd as RawFd));
        let process = own(syscall(SYS_pidfd_open, id, 0))?;
        Ok(own(syscall(
            SYS_pidfd_getfd,
            process.as_raw_fd(),
            number,
            0,
        ))?)
    }
}

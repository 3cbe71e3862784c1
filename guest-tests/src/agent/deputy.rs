//! Running `manasim ctl` for processes of a guest in which it would be slow to start.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use nix::sys::stat::Mode;

use crate::channel::{CTL_QUEUE, TRANSLATOR};

const CONTROL_PATH: &[u8] = b"MANASIM_CONTROL_PATH=";

/// Does nothing in a guest of the host's architecture.
pub fn start() -> Result<()> {
    if !fs::exists(TRANSLATOR)? {
        return Ok(());
    }
    nix::unistd::mkfifo(CTL_QUEUE, Mode::S_IRWXU)?;
    // With a writer of its own it never ends.
    let queue = File::options().read(true).write(true).open(CTL_QUEUE)?;
    std::thread::spawn(move || {
        for process in BufReader::new(queue).lines().map_while(Result::ok) {
            // It may have been killed meanwhile.
            std::thread::spawn(move || answer(&Path::new("/proc").join(process)));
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

fn answer(process: &Path) -> io::Result<()> {
    let environment = words_of(&process.join("environ"))?;
    let path = environment
        .iter()
        .find_map(|entry| entry.as_bytes().strip_prefix(CONTROL_PATH));
    // The first word is the shell's name.
    let args = words_of(&process.join("cmdline"))?.into_iter().skip(1);
    let (status, text) = manasim::run_ctl(
        args.collect(),
        path.map(|path| OsStr::from_bytes(path).into()),
    );
    fs::write(
        process.join("fd/9"),
        format!("{status} {}\n{text}", text.len()),
    )
}

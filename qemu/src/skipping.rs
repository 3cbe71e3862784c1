//! Finding out whether a QEMU can take the clock that skips idle time.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use manasim_clock::{Keeper, Role};
use manasim_subject::{Arch, Fingerprint, Process, Tool, say};

use crate::board;
use crate::host::Host;
use crate::qmp::Qmp;

const TRYOUT_DEADLINE: Duration = Duration::from_secs(60);
const JUMP_DEADLINE: Duration = Duration::from_secs(20);

impl Host {
    /// Says why not, once.
    pub fn can_skip_time(&self, qemu: &Tool, arch: Arch) -> bool {
        let known = self.can_skip_time.lock();
        let tell = |error: &anyhow::Error| {
            say(&format!(
                "using real time, because idle time cannot be skipped here: {error:#}"
            ));
        };
        *known
            .unwrap_or_else(PoisonError::into_inner)
            .entry(arch)
            .or_insert_with(|| self.try_clock(qemu, arch).inspect_err(tell).is_ok())
    }

    /// A tryout that has gone well is kept in the cache.
    fn try_clock(&self, qemu: &Tool, arch: Arch) -> Result<()> {
        let mut name = Fingerprint::default();
        qemu.add_to(&mut name);
        name.add_host_boot();
        let folder = self.depot.cache.root().join("clock-trials");
        let record = folder.join(manasim_subject::digest(&[qemu
            .program
            .display()
            .to_string()]));
        if !fs::read_to_string(&record).is_ok_and(|text| text == name.to_string()) {
            tryout(qemu, arch)?;
            let _ = fs::create_dir_all(folder).and_then(|()| fs::write(record, name.to_string()));
        }
        Ok(())
    }
}

fn tryout(qemu: &Tool, arch: Arch) -> Result<()> {
    let (keeper, mut command) = (Keeper::start()?, qemu.command());
    let (qmp, qemus_end) = UnixStream::pair()?;
    command.args(["-nodefaults", "-no-user-config", "-display", "none", "-S"]);
    command.args([
        "-machine",
        board::name(arch),
        "-accel",
        "tcg",
        "-qmp",
        "chardev:qmp",
    ]);
    command.args([
        "-chardev",
        &format!("socket,id=qmp,fd={}", qemus_end.as_raw_fd()),
    ]);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let ticket = keeper.invite_qemu(&mut command)?;
    let inherited: Vec<_> = ticket.descriptors().chain([qemus_end.as_fd()]).collect();
    let process = Process::spawn(&mut command, &inherited)?;
    drop(qemus_end);
    keeper.admit(process.pid(), Role::Qemu, Some(&ticket))?;
    let mut qmp = Qmp::new(qmp)?;
    let answer = qmp.run_state(Instant::now() + TRYOUT_DEADLINE);
    answer.context("a tryout of QEMU has failed")?;
    ensure!(
        ticket.seat.is_hooked(),
        "this QEMU does not take the clock; it must be linked dynamically, and built with --enable-modules"
    );
    ensure!(
        keeper.await_jump(JUMP_DEADLINE),
        "this QEMU takes the clock, but is never seen to sleep until a timer, so the clock cannot jump"
    );
    Ok(())
}

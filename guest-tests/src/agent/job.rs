//! Running one command in the guest, and sending its output to the host.

use std::fs::{self, File};
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::openpty;
use nix::unistd::Pid;

use super::control::control_path;
use super::{log, shell};
use crate::channel::{
    AGENT_FOLDER, Exit, FromGuest, Furnishing, Input, Job, SHELL_FOLDER, Sender, Stream,
};
use crate::evidence::{LIBRARY_FOLDERS, PROGRAM_FOLDERS};
use crate::kernel_log::{end_marker, start_marker};

/// All that a pipe holds by default.
const PIPE_SIZE: usize = 64 * 1024;

/// The host may end the guest after any job, and a shared folder must not lose data.
static MUST_SYNC: AtomicBool = AtomicBool::new(false);

/// Starts a job, and returns where its input goes and its process group.
pub fn start(
    job: Job,
    host: &Sender,
    furnishing: &Furnishing,
) -> Result<(Option<File>, Option<Pid>)> {
    log_in_kernel(&start_marker(job.number, &job.label))?;
    MUST_SYNC.store(furnishing.share.is_some(), Ordering::Relaxed);
    let (program, args) = job.argv.split_first().context("the job has no command")?;
    let mut command = Command::new(program);
    command.args(args).current_dir(&job.folder).env_clear();
    set_environment(&mut command, furnishing)?;
    if let Input::Step = job.input {
        let folder = shell::folder_of(job.number);
        fs::create_dir_all(&folder)?;
        command.env("MANATEST_JOB", folder);
    }
    command.env("MANATEST_SHELL", SHELL_FOLDER);
    let (input, outputs) = connect(&mut command, job.input)?;
    let child = command.spawn();
    drop(command);
    let group = child
        .as_ref()
        .ok()
        .map(|child| Pid::from_raw(child.id() as i32));

    let host = host.clone();
    let name = program.to_string_lossy().into_owned();
    thread::spawn(move || {
        let finished = match child {
            Ok(child) => follow(child, outputs, job.number, &host),
            Err(error) => {
                let text = format!("manatest: cannot run {name}: {error}\n");
                let status = if error.kind() == ErrorKind::NotFound {
                    127
                } else {
                    126
                };
                host.send(&FromGuest::Output {
                    job: job.number,
                    stream: Stream::Stderr,
                    bytes: text.into(),
                })
                .and_then(|()| finish(job.number, status, &host))
            }
        };
        if let Err(error) = finished {
            eprintln!("manatest's agent has lost a job: {error:#}");
            std::process::exit(1);
        }
    });
    Ok((input, group))
}

/// The programs and libraries of a shared folder come first, and then those that the host has built.
fn set_environment(command: &mut Command, furnishing: &Furnishing) -> Result<()> {
    let share = &furnishing.share;
    let builds = furnishing
        .user_builds
        .iter()
        .map(|build| Path::new(&build.place));
    let roots = Vec::from_iter(share.iter().map(Path::new).chain(builds));
    let shared = |names: &[&str]| -> Vec<PathBuf> {
        let folders = (roots.iter()).flat_map(|root| names.iter().map(|name| root.join(name)));
        folders
            .filter(|folder| folder.is_dir() && env::join_paths([folder]).is_ok())
            .collect()
    };
    let mut programs = vec![Path::new(AGENT_FOLDER).join("bin")];
    programs.extend(shared(&PROGRAM_FOLDERS));
    programs.extend(env::split_paths(
        "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    ));
    command.env("PATH", env::join_paths(programs)?);
    let libraries = shared(&LIBRARY_FOLDERS);
    if !libraries.is_empty() {
        command.env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
    }
    // A scenario's programs are built against the same.
    for (variable, name) in [
        ("CPATH", "include"),
        ("LIBRARY_PATH", "lib"),
        ("PKG_CONFIG_PATH", "lib/pkgconfig"),
    ] {
        let builds = furnishing.user_builds.iter();
        let folders = Vec::from_iter(builds.map(|build| Path::new(&build.place).join(name)));
        if !folders.is_empty() {
            command.env(variable, env::join_paths(folders)?);
        }
    }
    command.envs([
        ("HOME", "/root"),
        ("USER", "root"),
        ("MANATEST_PORTS", &furnishing.ports.to_string()),
        ("MANASIM_CONTROL_PATH", &control_path(0)),
    ]);
    command.envs(share.iter().map(|share| ("MANATEST_SHARE", share)));
    Ok(())
}

struct Output {
    stream: Stream,
    file: File,
}

fn connect(command: &mut Command, input: Input) -> Result<(Option<File>, Vec<Output>)> {
    let file = |fd: OwnedFd| File::from(fd);
    if let Input::Terminal { window, term } = input {
        let pty = openpty(&libc::winsize::from(window), None)?;
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        command.env("TERM", term).stdin(pty.slave.try_clone()?);
        command.stdout(pty.slave.try_clone()?).stderr(pty.slave);
        // SAFETY: `login_tty` makes system calls only, and 0 is the terminal.
        unsafe {
            command.pre_exec(|| Ok(nix::errno::Errno::result(libc::login_tty(0)).map(drop)?))
        };
        let (stream, input) = (Stream::Stdout, file(pty.master.try_clone()?));
        return Ok((
            Some(input),
            vec![Output {
                stream,
                file: file(pty.master),
            }],
        ));
    }
    let [stdin, stdout, stderr] = [io::pipe()?, io::pipe()?, io::pipe()?];
    let piped = matches!(input, Input::Pipe);
    command.stdin(if piped { stdin.0.into() } else { Stdio::null() });
    // In a group of its own, a job's `kill 0` spares the agent.
    command.stdout(stdout.1.try_clone()?).process_group(0);
    // One pipe keeps the order in which a step has printed.
    command.stderr(if matches!(input, Input::Step) {
        stdout.1
    } else {
        stderr.1
    });
    let outputs = [(Stream::Stdout, stdout.0), (Stream::Stderr, stderr.0)];
    let outputs = outputs.map(|(stream, pipe)| Output {
        stream,
        file: file(pipe.into()),
    });
    Ok((piped.then(|| file(stdin.1.into())), outputs.into()))
}

fn follow(mut child: Child, mut outputs: Vec<Output>, number: u32, host: &Sender) -> Result<()> {
    let (exited, hang_up) = io::pipe()?;
    let waiter = thread::spawn(move || child.wait().inspect(|_| drop(hang_up)));
    while !relay(number, &mut outputs, Some(&exited), PollTimeout::NONE, host)? {}
    // Background processes may hold the pipes open, so take only what is there
    // now. A terminal gives it up in pieces.
    for _ in 0..PIPE_SIZE / 4096 {
        if !outputs.is_empty() {
            relay(number, &mut outputs, None, PollTimeout::ZERO, host)?;
        }
    }
    let status = waiter.join().ok().context("cannot wait for it")??;
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    finish(number, status.unwrap_or(1) as u8, host)?;
    while !outputs.is_empty() {
        relay(number, &mut outputs, None, PollTimeout::NONE, host)?;
    }
    Ok(())
}

/// Sends what the outputs have, and drops those that have ended. Returns
/// whether `exited` has been closed.
fn relay(
    job: u32,
    outputs: &mut Vec<Output>,
    exited: Option<&PipeReader>,
    timeout: PollTimeout,
    host: &Sender,
) -> Result<bool> {
    let fds = outputs
        .iter()
        .map(|output| output.file.as_fd())
        .chain(exited.map(AsFd::as_fd));
    let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    poll(&mut fds, timeout)?;
    let ready = fds.iter().filter(|fd| fd.any() == Some(true));
    let ready: Vec<_> = ready.map(|fd| fd.as_fd().as_raw_fd()).collect();

    for mut output in std::mem::take(outputs) {
        if ready.contains(&output.file.as_raw_fd()) {
            let mut bytes = vec![0; PIPE_SIZE];
            let Ok(count @ 1..) = output.file.read(&mut bytes) else {
                continue;
            };
            bytes.truncate(count);
            host.send(&FromGuest::Output {
                job,
                stream: output.stream,
                bytes,
            })?;
        }
        outputs.push(output);
    }
    Ok(exited.is_some_and(|exited| ready.contains(&exited.as_raw_fd())))
}

pub fn finish(job: u32, status: u8, host: &Sender) -> Result<()> {
    host.send(&FromGuest::Exited(exit(job, status)?))
}

pub fn exit(job: u32, status: u8) -> Result<Exit> {
    if MUST_SYNC.load(Ordering::Relaxed) {
        nix::unistd::sync();
    }
    shell::forget_running(&shell::folder_of(job));
    // A warning is logged before it is counted, so all of these precede the marker.
    let warn_count = fs::read_to_string("/sys/kernel/warn_count").ok();
    let is_marked = log::mark_if_grown(&end_marker(job))?;
    Ok(Exit {
        job,
        status,
        is_marked,
        shell: shell::report(&shell::folder_of(job)),
        warn_count: warn_count.and_then(|text| text.trim().parse().ok()),
    })
}

pub fn log_in_kernel(line: &str) -> Result<()> {
    fs::write("/dev/kmsg", format!("<6>{line}\n")).context("cannot write to the kernel log")
}

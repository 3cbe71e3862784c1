//! Processes that must not outlive this program.

use std::ffi::OsString;
use std::fs;
use std::io::{self, BufRead, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{Pid, getpid, getppid};

use crate::scratch;

/// The processes that have not been ended.
fn registry() -> MutexGuard<'static, Vec<Pid>> {
    static REGISTRY: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends every [`Process`] and removes every scratch folder, for a caller
/// that is about to die. Other threads block as soon as they touch either.
pub fn abandon_everything() {
    let registry = registry();
    for &pid in registry.iter().rev() {
        let _ = killpg(pid, Signal::SIGKILL);
        let _ = waitpid(pid, None);
    }
    std::mem::forget(registry);
    scratch::abandon_all();
}

/// What the host's scheduler says of a process. It is zero where that keeps no such figures.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu: Duration,
    /// The longest that one of its threads has had to wait for a core, in all.
    pub starved: Duration,
}

#[derive(PartialEq, Eq)]
pub enum ProcessState {
    Running,
    /// By a signal such as `SIGSTOP`.
    Stopped,
    /// With how, in words.
    Ended(String),
}

/// A child that is killed when this is dropped, and by the kernel when the
/// thread that started it dies.
pub struct Process(Child);

impl Process {
    /// Starts `command` with no input. The child keeps `inherited` open.
    pub fn spawn(command: &mut Command, inherited: &[BorrowedFd]) -> Result<Self> {
        let parent = getpid();
        let inherited: Vec<_> = inherited.iter().map(AsRawFd::as_raw_fd).collect();
        let prepare = move || {
            set_pdeathsig(Signal::SIGKILL)?;
            if getppid() != parent {
                return Err(io::ErrorKind::Interrupted.into());
            }
            for &fd in &inherited {
                // SAFETY: the caller's borrow lasts until the child has started.
                let fd = unsafe { BorrowedFd::borrow_raw(fd) };
                fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            Ok(())
        };
        // SAFETY: `prepare` makes system calls only, and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        // Its own group keeps Ctrl-C away from it, and lets us end its children.
        command.process_group(0).stdin(Stdio::null());

        let mut registry = registry();
        let child = command.spawn();
        let child =
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let process = Self(child);
        registry.push(process.pid());
        Ok(process)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    /// Has one of its threads wait for its turn when it wakes. Any other id is ignored.
    pub fn make_batch(&self, thread: i64) {
        if fs::exists(format!("/proc/{}/task/{thread}", self.pid())).unwrap_or_default() {
            // SAFETY: all zeroes are a valid `sched_param`, which the call only reads.
            unsafe {
                nix::libc::sched_setscheduler(
                    thread as i32,
                    nix::libc::SCHED_BATCH,
                    &std::mem::zeroed(),
                )
            };
        }
    }

    /// Of each of its threads, by their ids.
    pub fn thread_usages(&self) -> impl Iterator<Item = (OsString, Usage)> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid()));
        threads.into_iter().flatten().flatten().map(|thread| {
            let text = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            let times = text.split(' ').flat_map(str::parse);
            let mut times = times.map(Duration::from_nanos);
            let mut next = || times.next().unwrap_or_default();
            (
                thread.file_name(),
                Usage {
                    cpu: next(),
                    starved: next(),
                },
            )
        })
    }

    pub fn usage(&self) -> Usage {
        self.thread_usages()
            .fold(Usage::default(), |all, (_, thread)| Usage {
                cpu: all.cpu + thread.cpu,
                starved: all.starved.max(thread.starved),
            })
    }

    pub fn state(&self) -> ProcessState {
        let flags = WaitPidFlag::WEXITED
            | WaitPidFlag::WSTOPPED
            | WaitPidFlag::WNOHANG
            | WaitPidFlag::WNOWAIT;
        match waitid(Id::Pid(self.pid()), flags) {
            Ok(WaitStatus::StillAlive) => ProcessState::Running,
            Ok(WaitStatus::Stopped(..)) => ProcessState::Stopped,
            Ok(WaitStatus::Exited(_, code)) => ProcessState::Ended(format!("exit status: {code}")),
            Ok(WaitStatus::Signaled(_, signal, _)) => {
                ProcessState::Ended(format!("signal: {signal}"))
            }
            _ => ProcessState::Ended("no status".into()),
        }
    }

    /// Calls `on_exit` from another thread, once it has ended.
    pub fn watch(&self, on_exit: impl FnOnce() + Send + 'static) {
        let (pid, flags) = (self.pid(), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
        std::thread::spawn(move || {
            while waitid(Id::Pid(pid), flags) == Err(Errno::EINTR) {}
            on_exit();
        });
    }

    pub fn take_stdout(&mut self) -> Result<ChildStdout> {
        self.0
            .stdout
            .take()
            .context("its standard output is not a pipe")
    }

    pub fn take_stderr(&mut self) -> Result<ChildStderr> {
        self.0
            .stderr
            .take()
            .context("its standard error is not a pipe")
    }

    /// Kills it unless it has ended, and tells how it ended.
    pub fn end(&mut self) -> io::Result<ExitStatus> {
        let mut registry = registry();
        if let Some(index) = registry.iter().position(|&pid| pid == self.pid()) {
            let _ = killpg(registry.remove(index), Signal::SIGKILL);
        }
        self.0.wait()
    }

    /// Like [`Self::end`], but first gives it `limit` to end by itself. Closed
    /// output does not mean that it has.
    pub fn wait(&mut self, limit: Duration) -> io::Result<ExitStatus> {
        let (sender, exited) = mpsc::channel::<()>();
        self.watch(move || drop(sender));
        let _ = exited.recv_timeout(limit);
        self.end()
    }

    /// Runs `command` to its end, and hands each line of its standard output to
    /// `on_line`. A failure is reported with its standard error.
    pub fn run(
        command: &mut Command,
        limit: Duration,
        mut on_line: impl FnMut(&str),
    ) -> Result<()> {
        let mut process = Self::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()), &[])?;
        let (stdout, mut stderr) = (process.take_stdout()?, process.take_stderr()?);
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = io::BufReader::new(stdout)
                .split(b'\n')
                .map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });
        let complaints = std::thread::spawn(move || {
            let mut text = Vec::new();
            let _ = stderr.read_to_end(&mut text);
            String::from_utf8_lossy(&text).trim().to_owned()
        });

        let name = command.get_program().display();
        let deadline = Instant::now() + limit;
        loop {
            match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => on_line(&String::from_utf8_lossy(&line)),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(_) => return Err(anyhow!("{name} did not finish in {} s", limit.as_secs())),
            }
        }
        let status = process.wait(deadline.saturating_duration_since(Instant::now()))?;
        let complaints = complaints.join().unwrap_or_default();
        ensure!(status.success(), "{name} failed ({status}):\n{complaints}");
        Ok(())
    }

    /// Runs a quick `command`, and returns its standard output.
    pub fn output(command: &mut Command) -> Result<String> {
        let mut output = String::new();
        Self::run(command, Duration::from_secs(600), |line| {
            output.extend([line, "\n"])
        })?;
        Ok(output)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_failure_carries_the_programs_own_words() {
        let error = Process::output(&mut shell("echo no luck >&2; exit 3")).unwrap_err();
        assert_eq!(error.to_string(), "sh failed (exit status: 3):\nno luck");
    }

    #[test]
    fn a_program_that_closes_its_output_early_is_waited_for() {
        let script = "echo one; exec >&- 2>&-; sleep 0.2";
        assert_eq!(Process::output(&mut shell(script)).unwrap(), "one\n");
    }

    #[test]
    fn a_program_that_hangs_meets_its_deadline() {
        let hung = Process::run(&mut shell("sleep 1000"), Duration::ZERO, |_| {});
        assert_eq!(hung.unwrap_err().to_string(), "sh did not finish in 0 s");
    }
}

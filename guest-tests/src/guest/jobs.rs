//! The jobs that manatest itself gives a guest.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use manasim_device::State;

use super::deadline::Deadline;
use super::drivers::Loading;
use super::running::{Guest, Sink, Source, Stop};
use crate::channel::{Input, Stream, WORK_FOLDER};

const CALL_DEADLINE: Duration = Duration::from_secs(180);
/// It also waits for a rescan that a driver has begun.
const RESCAN: &str = "echo 1 >/sys/bus/pci/rescan";
const UNBOUND: &str = "if compgen -G '/sys/bus/pci/drivers/mana/*:*' >/dev/null; then exit 1; fi";
/// Fails if a worker is within some work, as the `+` in its name tells, at each of three looks.
/// A recovery waits on a timer for 10 s, and so has begun by then.
const NO_WORK: &str = r"sleep 12
grep -q -s '^kworker/' /proc/[0-9]*/comm || exit 1
busy=(/proc/[0-9]*/comm)
for look in 1 2 3; do
    sleep 0.7
    busy=($(grep -l -s '^kworker/.*+' ${busy[@]} /dev/null))
done
((${#busy[@]} == 0))";

fn aside(_: Source, bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}

impl Guest {
    /// Shell functions, such as `end_programs`, `await_programs` and `remove_functions`.
    pub const LET_GO: &str = include_str!("let_go.sh");

    /// Returns the command's status.
    pub fn run(&mut self, label: &str, argv: &[&str], sink: Sink) -> Result<u8, Stop> {
        self.run_until(label, argv, self.deadline(CALL_DEADLINE), sink)
    }

    fn run_until(
        &mut self,
        label: &str,
        argv: &[&str],
        deadline: Deadline,
        sink: Sink,
    ) -> Result<u8, Stop> {
        self.begin(
            label,
            argv.iter().map(OsString::from).collect(),
            WORK_FOLDER.as_ref(),
            Input::None,
        );
        Ok(self.wait_for_exit(deadline, sink)?.status)
    }

    /// Waits until the drivers have ended all service work.
    pub fn wait_for_rest(&mut self, deadline: Deadline, sink: Sink) -> Result<(), Stop> {
        loop {
            match self.wait_for_service(deadline, sink) {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(Stop::TimedOut) => return self.accept_silent_end(sink),
                Err(stop) => return Err(stop),
            }
            self.run_until(
                "wait for the driver's rescan",
                &["bash", "-c", RESCAN],
                deadline,
                sink,
            )?;
        }
    }

    /// A patch may cancel the work, which then tells of no end. One that leaves a reset unanswered,
    /// or stays bound to a device that does not run, has abandoned it.
    fn accept_silent_end(&mut self, sink: Sink) -> Result<(), Stop> {
        let state = |control: &PathBuf| manasim::status(control).map(|status| status.device.state);
        let states: Result<Vec<_>, _> = self.controls().iter().map(state).collect();
        let script = match states {
            Ok(states) if states.iter().all(|state| *state == State::Running) => NO_WORK.to_owned(),
            Ok(states) if !states.contains(&State::InService) => format!("{UNBOUND}\n{NO_WORK}"),
            _ => return Err(Stop::TimedOut),
        };
        let look = ["bash", "-c", &script];
        let has_ended = self.run("look for the driver's service work", &look, sink)? == 0
            && self.forget_silent_service();
        has_ended.then_some(()).ok_or(Stop::TimedOut)
    }

    /// Waits for the boot, and loads the drivers.
    pub fn bring_up(&mut self) -> Result<()> {
        self.wait_for_boot(&mut aside)?;
        ensure!(
            matches!(self.load_drivers(&mut aside)?, Loading::Done),
            "the drivers did not load"
        );
        Ok(())
    }

    /// Runs `script` with `words` as its arguments, and returns what it prints.
    pub fn call(&mut self, script: &str, words: &[&str]) -> Result<String> {
        let (label, mut output) = (words.join(" "), Vec::new());
        let sink = &mut |source, bytes: &[u8]| match source {
            Source::Job(Stream::Stdout) => output.extend(bytes),
            _ => aside(source, bytes),
        };
        let argv = [&["bash", "-c", script, "script"], words].concat();
        let status = self
            .run(&label, &argv, sink)
            .with_context(|| label.clone())?;
        ensure!(status == 0, "{label} failed");
        Ok(String::from_utf8_lossy(&output).into_owned())
    }
}

//! A running `manasim serve`.

use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use manasim_subject::{Process, ScratchFolder};

pub const DEADLINE: Duration = Duration::from_secs(60);

pub fn manasim() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_manasim"));
    command.env_remove("MANASIM_CONTROL_PATH");
    command
}

pub fn connect(path: &Path) -> UnixStream {
    let stream = UnixStream::connect(path).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Starts `manasim serve`, and returns all that it writes to its `--ready-fd`.
pub fn spawn_and_wait(serve: &mut Command) -> (Process, Log, String) {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    serve
        .arg(format!("--ready-fd={}", theirs.as_raw_fd()))
        .stderr(Stdio::piped());
    let mut process = Process::spawn(serve, &[theirs.as_fd()]).unwrap();
    drop(theirs);
    let (log, mut said) = (Log::of(&mut process), String::new());
    ours.set_read_timeout(Some(DEADLINE)).unwrap();
    ours.read_to_string(&mut said).unwrap();
    (process, log, said)
}

pub struct Log(Receiver<String>);

impl Log {
    pub fn of(process: &mut Process) -> Self {
        let lines = BufReader::new(process.take_stderr().unwrap()).lines();
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                // The harness shows these if the test fails.
                .inspect(|line| eprintln!("{line}"))
                .try_for_each(|line| sender.send(line))
        });
        Self(receiver)
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.lines_until(text).pop().unwrap()
    }

    /// The last has the text.
    #[track_caller]
    pub fn lines_until(&self, text: &str) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        while !lines.last().is_some_and(|line| line.contains(text)) {
            let line = self.0.recv_timeout(DEADLINE);
            lines.push(line.unwrap_or_else(|_| panic!("the log never said {text:?}")));
        }
        lines
    }

    /// The log ends when the process does.
    pub fn wait_for_end(&self) {
        let end = std::iter::repeat_with(|| self.0.recv_timeout(DEADLINE)).find_map(Result::err);
        assert_eq!(end, Some(mpsc::RecvTimeoutError::Disconnected));
    }
}

pub struct Server {
    pub process: Process,
    pub log: Log,
    pub socket: PathBuf,
    pub control: PathBuf,
    _folder: ScratchFolder,
}

impl Server {
    pub fn start(args: &[&str]) -> Self {
        Self::start_in(ScratchFolder::new().unwrap(), args)
    }

    pub fn start_in(folder: ScratchFolder, args: &[&str]) -> Self {
        let (socket, control) = (folder.path().join("vfio"), folder.path().join("control"));
        let mut command = manasim();
        command
            .arg("serve")
            .args(args)
            .arg("--socket-path")
            .arg(&socket)
            .arg("--control-path")
            .arg(&control);
        let (process, log, said) = spawn_and_wait(&mut command);
        assert_eq!(said, "\n");
        Self {
            process,
            log,
            socket,
            control,
            _folder: folder,
        }
    }

    pub fn ctl(&self, args: &[&str]) -> Output {
        manasim()
            .args(["ctl", "--control-path"])
            .arg(&self.control)
            .args(args)
            .output()
            .unwrap()
    }

    pub fn status(&self) -> serde_json::Value {
        serde_json::from_slice(&self.ctl(&["status", "--json"]).stdout).unwrap()
    }
}

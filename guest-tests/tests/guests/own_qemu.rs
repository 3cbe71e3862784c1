//! `manasim` with a QEMU that the user starts, as the manual describes it.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use manasim_qemu::{Host, Settings};
use manasim_subject::{Process, ScratchFolder};

use crate::{fill_cache, finish, manatest};

struct Lines(Receiver<String>);

impl Lines {
    fn of(stream: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        std::thread::spawn(move || lines.into_iter().try_for_each(|line| sender.send(line)));
        Self(receiver)
    }

    /// Returns the lines up to one with `text`.
    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        let mut seen = String::new();
        while !seen.contains(text) {
            let line = self.0.recv_timeout(Duration::from_secs(120));
            seen += &line.unwrap_or_else(|_| panic!("there is no {text:?} in {seen:?}"));
        }
        seen
    }
}

#[test]
fn one_server_takes_qemu_after_qemu_and_tells_of_unshared_ram() {
    let variable = |name| std::env::var_os(name).map(Into::into);
    let settings = Settings {
        sources: manasim_subject::Sources {
            cache: variable("MANATEST_CACHE"),
            ..Default::default()
        },
        qemu: variable("MANATEST_QEMU"),
        ..Settings::default()
    };
    // This fetches QEMU with whatever else the environment says.
    fill_cache();
    let qemu = Host::new(settings)
        .unwrap()
        .qemu(Default::default())
        .unwrap();
    let folder = ScratchFolder::new().unwrap();
    let socket = folder.path().join("a socket");
    let mut serve = manatest();
    serve
        .args(["manasim", "serve", "--socket-path"])
        .arg(&socket)
        .stderr(Stdio::piped());
    let mut server = Process::spawn(&mut serve, &[]).unwrap();
    let log = Lines::of(server.take_stderr().unwrap());
    log.wait_for("serving");

    let private = "-object memory-backend-memfd,id=m,size=1G,share=off -machine memory-backend=m";
    for (own_args, option, is_shared) in [
        ("-m 1G", "--memory=1G", true),
        ("-m 1G", "--no-memory", false),
        (private, "--no-memory", false),
        ("", "--index=3", true),
    ] {
        let args = finish(
            manatest()
                .args(["manasim", "qemu-args", option, "--socket-path"])
                .arg(&socket),
        );
        let mut command = qemu.command();
        command.args([
            "-machine",
            "q35",
            "-nodefaults",
            "-display",
            "none",
            "-debugcon",
            "stdio",
        ]);
        command
            .args(["-global", "isa-debugcon.iobase=0x402"])
            .stdout(Stdio::piped());
        command
            .args(own_args.split_whitespace())
            .args(args.stdout.split_whitespace());
        let mut vm = Process::spawn(&mut command, &[]).unwrap();
        let firmware = Lines::of(vm.take_stdout().unwrap()).wait_for("No bootable device");
        assert!(firmware.contains("bdf=01:00.0 id=1414:00ba"), "{firmware}");
        drop(vm);
        let said = log.wait_for("client has gone");
        assert_eq!(
            said.contains("share=on"),
            !is_shared,
            "{own_args} {option}: {said}"
        );
    }
}

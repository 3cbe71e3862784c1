//! Starting, stopping, and the socket files.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

use manasim_subject::{Process, ScratchFolder};
use nix::sys::signal::{Signal, kill};

use crate::server::{DEADLINE, Log, Server, connect, manasim, spawn_and_wait, stderr};
use crate::vfio::Client;

#[test]
fn the_sockets_are_private_and_go_with_sigterm() {
    let mut server = Server::start(&[]);
    let _client = Client::new(connect(&server.socket));
    for path in [&server.socket, &server.control] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    kill(server.process.pid(), Signal::SIGTERM).unwrap();
    server.log.wait_for_end();
    assert!(server.process.end().unwrap().success());
    assert!(!server.socket.exists() && !server.control.exists());
}

#[test]
fn every_socket_listens_once_it_is_ready_even_with_no_log() {
    let folder = ScratchFolder::new().unwrap();
    let wires = ["stream", "vhost"].map(|name| folder.path().join(name));
    let server = Server::start_in(
        folder,
        &[
            "--log-level=off",
            &format!("--wire=0=listen:{}", wires[0].display()),
            &format!("--wire=1=vhost-user:{}", wires[1].display()),
        ],
    );
    for path in wires.iter().chain([&server.socket, &server.control]) {
        assert!(UnixStream::connect(path).is_ok(), "{}", path.display());
    }
}

#[test]
fn a_start_that_fails_at_its_last_step_is_never_ready() {
    let folder = ScratchFolder::new().unwrap();
    let mut command = manasim();
    command
        .current_dir(folder.path())
        .args(["serve", "--socket-path=s", "--pcap=no/such"]);
    let (mut process, log, said) = spawn_and_wait(&mut command);
    assert_eq!(said, "");
    log.wait_for("cannot write no/such");
    assert_eq!(process.wait(DEADLINE).unwrap().code(), Some(1));
}

#[test]
fn a_stale_socket_is_replaced() {
    let folder = ScratchFolder::new().unwrap();
    let socket = folder.path().join("vfio");
    let mut killed = Process::spawn(
        manasim()
            .args(["serve", "--socket-path"])
            .arg(&socket)
            .stderr(Stdio::piped()),
        &[],
    )
    .unwrap();
    Log::of(&mut killed).wait_for("serving");
    killed.end().unwrap();
    assert!(socket.exists());
    Client::new(connect(&Server::start_in(folder, &[]).socket));
}

#[test]
fn a_live_socket_and_other_files_are_left_alone() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    let (file, link) = (
        server.socket.with_file_name("file"),
        server.socket.with_file_name("link"),
    );
    fs::write(&file, "precious").unwrap();
    std::os::unix::fs::symlink("nowhere", &link).unwrap();
    for (path, why) in [
        (&server.socket, "another process is listening there"),
        (&file, "is not a socket"),
        (&link, "is not a socket"),
    ] {
        let output = manasim()
            .args(["serve", "--socket-path"])
            .arg(path)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr(&output).contains(why), "{}", stderr(&output));
    }
    assert_eq!(fs::read(file).unwrap(), b"precious");
    assert!(link.is_symlink() && server.socket.exists());
    client.assert_in_step();
}

fn serve_fd(fd: BorrowedFd) -> (Process, Log) {
    let mut command = manasim();
    command
        .args(["serve", &format!("--fd={}", fd.as_raw_fd())])
        .stderr(Stdio::piped());
    let mut process = Process::spawn(&mut command, &[fd]).unwrap();
    let log = Log::of(&mut process);
    (process, log)
}

#[test]
fn an_inherited_listener_serves_one_client_after_another() {
    let folder = ScratchFolder::new().unwrap();
    let path = folder.path().join("vfio");
    let (_process, log) = serve_fd(UnixListener::bind(&path).unwrap().as_fd());
    for _ in 0..3 {
        Client::new(connect(&path)).assert_in_step();
        log.wait_for("client has gone");
    }
}

#[test]
fn an_inherited_connection_is_served_to_its_end() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let (mut process, log) = serve_fd(theirs.as_fd());
    Client::new(ours).assert_in_step();
    log.wait_for_end();
    assert!(process.end().unwrap().success());
}

#[test]
fn wrong_arguments_name_their_cause() {
    for (args, status, why) in [
        (&["serve"][..], 2, "--socket-path"),
        (
            &["serve", "--fd=3", "--socket-path=s"],
            2,
            "cannot be used with",
        ),
        (
            &["serve", "--fd=0"],
            1,
            "--fd 0 is not a Unix stream socket",
        ),
        (
            &["serve", "--fd=900", "--ready-fd=901"],
            1,
            "--ready-fd 901 is not open",
        ),
        (
            &["serve", "--fd=900", "--ready-fd=0"],
            1,
            "not open for writing",
        ),
        (
            &["serve", "--fd=900", "--ready-fd=2"],
            1,
            "is standard error",
        ),
        (&["serve", "--fd=1", "--ready-fd=1"], 1, "must be different"),
        (&["serve", "--fd=900", "--ports=17"], 2, "1 to 16 ports"),
        (
            &["serve", "--fd=900", "--config=/no/such"],
            1,
            "cannot read /no/such",
        ),
        (
            &["serve", "--socket-path=/no/such/s"],
            1,
            "cannot listen on /no/such/s",
        ),
        (&["ctl", "status"], 1, "--control-path"),
    ] {
        let output = manasim().args(args).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{args:?}");
        assert!(
            stderr(&output).contains(why),
            "{args:?}: {}",
            stderr(&output)
        );
    }
}

#[test]
fn the_ports_option_overrides_the_config_file() {
    let folder = ScratchFolder::new().unwrap();
    let config = folder.path().join("config.toml");
    fs::write(
        &config,
        "version = 1\nports = 5\nmac = '02:00:00:00:00:ff'\n",
    )
    .unwrap();
    let server = Server::start_in(
        folder,
        &["--config", config.to_str().unwrap(), "--ports", "2"],
    );
    let status = server.status();
    let macs: Vec<_> = status["ports"]
        .as_array()
        .unwrap()
        .iter()
        .map(|port| &port["mac"])
        .collect();
    assert_eq!(macs, ["02:00:00:00:00:ff", "02:00:00:00:01:00"]);
}

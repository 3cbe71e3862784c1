//! The vfio-user protocol, from a client that can get it wrong.

use std::fs::File;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use nix::libc::{EINVAL, ENOTSUP};
use nix::sys::signal::{Signal, kill};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};
use vmm_sys_util::sock_ctrl_msg::ScmSocket;
use zerocopy::IntoBytes;

use crate::server::{Server, connect};

const VERSION: u16 = 1;
const DMA_MAP: u16 = 2;
const DMA_UNMAP: u16 = 3;
const SET_IRQS: u16 = 8;
const REGION_READ: u16 = 9;
const REGION_WRITE: u16 = 10;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;
const BAR0: u32 = 0;
const CONFIG: u32 = 7;
const RAM_SIZE: u64 = 1 << 20;

pub struct Client {
    stream: UnixStream,
    id: u16,
}

fn access(region: u32, offset: u64, count: usize) -> Vec<u8> {
    [offset.as_bytes(), [region, count as u32].as_bytes()].concat()
}

impl Client {
    /// Negotiates without capabilities, which the protocol allows.
    pub fn new(stream: UnixStream) -> Self {
        let mut client = Self { stream, id: 0 };
        client.call(VERSION, &[0; 4], &[]).unwrap();
        client
    }

    fn message(&mut self, command: u16, flags: u32, payload: &[u8]) -> Vec<u8> {
        self.id = self.id.wrapping_add(1);
        [
            [self.id, command].as_bytes(),
            [16 + payload.len() as u32, flags, 0].as_bytes(),
            payload,
        ]
        .concat()
    }

    fn reply(&mut self) -> Result<Vec<u8>, i32> {
        let mut header = [0u32; 4];
        self.stream.read_exact(header.as_mut_bytes()).unwrap();
        let [id_and_command, size, flags, errno] = header;
        assert_eq!(
            id_and_command as u16, self.id,
            "the reply is to another message"
        );
        let mut payload = vec![0; size as usize - 16];
        self.stream.read_exact(&mut payload).unwrap();
        if flags & ERROR == 0 {
            Ok(payload)
        } else {
            Err(errno as i32)
        }
    }

    fn call(&mut self, command: u16, payload: &[u8], fds: &[RawFd]) -> Result<Vec<u8>, i32> {
        let message = self.message(command, 0, payload);
        self.stream.send_with_fds(&[&message[..]], fds).unwrap();
        self.reply()
    }

    fn post(&mut self, region: u32, offset: u64, data: &[u8]) {
        let message = self.message(
            REGION_WRITE,
            NO_REPLY,
            &[&access(region, offset, data.len()), data].concat(),
        );
        self.stream.write_all(&message).unwrap();
    }

    fn read(&mut self, region: u32, offset: u64, count: usize) -> Result<Vec<u8>, i32> {
        self.call(REGION_READ, &access(region, offset, count), &[])
            .map(|reply| reply[16..].to_vec())
    }

    fn map(&mut self, size: u64, file: Option<&File>) -> Result<Vec<u8>, i32> {
        self.map_at(0, size, file)
    }

    fn map_at(&mut self, address: u64, size: u64, file: Option<&File>) -> Result<Vec<u8>, i32> {
        let fds: Vec<_> = file.iter().map(|file| file.as_raw_fd()).collect();
        self.call(
            DMA_MAP,
            &[[32u32, 3].as_bytes(), [0, address, size].as_bytes()].concat(),
            &fds,
        )
    }

    /// Establishes an HWC with its EQ at address 0, and returns the status.
    fn establish(&mut self) -> u8 {
        self.post(CONFIG, 4, &[6]);
        self.post(
            BAR0,
            0x1000,
            [0, 1 << 16, 0, 2, 3 << 16, 0, 0, 1u32].as_bytes(),
        );
        self.read(BAR0, 0x101c, 4).unwrap()[1]
    }

    pub fn assert_in_step(&mut self) {
        assert_eq!(self.read(CONFIG, 0, 4).unwrap(), [0x14, 0x14, 0xba, 0x00]);
    }

    fn assert_dropped(mut self) {
        assert!(matches!(self.stream.read(&mut [0]), Ok(0)));
    }
}

impl Drop for Client {
    /// Closing is not enough: a child that another test has forked holds a copy of
    /// the socket until its `exec`, and the device would turn the next client away.
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

fn ram() -> File {
    let file = tempfile::tempfile().unwrap();
    file.set_len(RAM_SIZE).unwrap();
    file
}

#[test]
fn a_bootstrap_reaches_memory_and_an_eventfd_that_comes_late() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    let ram = ram();
    client.map(RAM_SIZE, Some(&ram)).unwrap();
    assert_eq!(client.establish(), 0);
    let mut first_eqe_type = [0];
    ram.read_exact_at(&mut first_eqe_type, 12).unwrap();
    assert_eq!(first_eqe_type, [129]);

    let eventfd = EventFd::new(EFD_NONBLOCK).unwrap();
    client
        .call(
            SET_IRQS,
            [20u32, 0x24, 2, 0, 1].as_bytes(),
            &[eventfd.as_raw_fd()],
        )
        .unwrap();
    assert_eq!(eventfd.read().unwrap(), 1);

    assert!(server.ctl(&["reset"]).status.success());
    assert_eq!(server.status()["state"], "in-service");
    client.assert_in_step();
}

#[test]
fn unmapping_everything_ends_dma() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    client.map(RAM_SIZE, Some(&ram())).unwrap();
    client
        .call(DMA_UNMAP, [24u32, 2, 0, 0, 0, 0].as_bytes(), &[])
        .unwrap();
    assert_ne!(client.establish(), 0);
}

#[test]
fn failures_have_an_errno_and_keep_the_stream_in_step() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    assert_eq!(client.call(16, &[0xaa; 40], &[]), Err(ENOTSUP));
    assert_eq!(client.call(DMA_MAP, &[0; 8], &[]), Err(EINVAL));
    assert_eq!(client.call(VERSION, b"\0\0\0\0{", &[]), Err(EINVAL));
    assert_eq!(client.map(2 * RAM_SIZE, Some(&ram())), Err(EINVAL));
    assert_eq!(
        client.call(SET_IRQS, [20u32, 0x24, 2, 64, 1].as_bytes(), &[]),
        Err(EINVAL)
    );
    assert_eq!(client.read(CONFIG, 4095, 2), Err(EINVAL));
    assert_eq!(client.read(BAR0, 0, u32::MAX as usize), Err(EINVAL));
    assert_eq!(client.read(99, 0, 4), Err(EINVAL));
    assert_eq!(client.call(REGION_READ, &[0; 15], &[]), Err(EINVAL));
    for (offset, count, sent) in [(4095, 2, 2), (4, 2, 1), (4, 1, 2)] {
        let write = [access(CONFIG, offset, count), vec![0; sent]].concat();
        assert_eq!(client.call(REGION_WRITE, &write, &[]), Err(EINVAL));
    }
    // A posted write gets no reply even if it fails.
    client.post(99, 0, &[0; 4]);
    client.post(BAR0, u64::MAX, &[0; 4]);
    client.assert_in_step();
    assert_eq!(client.read(BAR0, 0, 1 << 20).unwrap().len(), 1 << 20);
}

#[test]
fn the_client_of_the_vfio_user_crate_writes_and_reads_registers() {
    let server = Server::start(&[]);
    let mut client = vfio_user::Client::new(&server.socket).unwrap();
    client.region_write(CONFIG, 4, &[6]).unwrap();
    let mut bytes = [0; 5];
    client.region_read(CONFIG, 0, &mut bytes).unwrap();
    assert_eq!(bytes, [0x14, 0x14, 0xba, 0x00, 6]);
}

#[test]
fn registers_are_served_without_waking_another_thread() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    let write = [access(CONFIG, 4, 1), vec![6]].concat();
    for _ in 0..1000 {
        assert_eq!(client.call(REGION_WRITE, &write, &[]).unwrap(), write[..16]);
        let read = client.call(REGION_READ, &write[..16], &[]);
        assert_eq!(read.unwrap(), write);
    }

    let pid = server.process.pid().to_string();
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let sleeps: Vec<u64> = threads
        .map(Result::unwrap)
        .filter(|thread| thread.file_name() != *pid)
        .map(|thread| {
            let status = std::fs::read_to_string(thread.path().join("status")).unwrap();
            let (_, rest) = status.split_once("\nvoluntary_ctxt_switches:").unwrap();
            rest.split_whitespace().next().unwrap().parse().unwrap()
        })
        .collect();
    assert!(matches!(sleeps[..], [..100]), "{sleeps:?}");
}

#[test]
fn a_client_with_unread_messages_gets_an_end_of_file_at_sigterm() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    // It never reads the replies, so the server stops reading too.
    client.stream.set_nonblocking(true).unwrap();
    let message = client.message(REGION_READ, 0, &access(CONFIG, 0, 4096));
    while client.stream.write_all(&message).is_ok() {}
    kill(server.process.pid(), Signal::SIGTERM).unwrap();
    server.log.wait_for_end();
    client.stream.set_nonblocking(false).unwrap();
    client.stream.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_message_can_come_in_pieces() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    for byte in client.message(REGION_READ, 0, &access(CONFIG, 0, 2)) {
        client.stream.write_all(&[byte]).unwrap();
        assert_eq!(server.status()["attached"], true);
    }
    assert_eq!(client.reply().unwrap()[16..], [0x14, 0x14]);
}

#[test]
fn an_impossible_size_costs_only_that_connection() {
    let server = Server::start(&[]);
    for size in [0, u32::MAX] {
        let mut client = Client::new(connect(&server.socket));
        client
            .stream
            .write_all([1 << 16, size, 0, 0].as_bytes())
            .unwrap();
        client.assert_dropped();
    }
    Client::new(connect(&server.socket)).assert_in_step();
}

#[test]
fn a_second_client_is_turned_away_and_the_next_finds_a_fresh_device() {
    let server = Server::start(&[]);
    let mut first = Client::new(connect(&server.socket));
    first.map(RAM_SIZE, Some(&ram())).unwrap();
    assert_eq!(first.establish(), 0);
    Client {
        stream: connect(&server.socket),
        id: 0,
    }
    .assert_dropped();
    assert_eq!(server.status()["state"], "running");

    drop(first);
    let mut next = Client::new(connect(&server.socket));
    assert_eq!(server.status()["state"], "idle");
    assert_ne!(next.establish(), 0, "the first client's memory is gone");
}

#[test]
fn unshared_ram_gets_a_message_that_names_the_option() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    client.map(1 << 30, None).unwrap();
    assert!(
        server
            .log
            .wait_for("RAM is not shared")
            .contains("memory-backend-memfd,id=ram,size=SIZE,share=on")
    );
}

#[test]
fn a_client_that_shortens_its_ram_loses_only_that() {
    let server = Server::start(&[]);
    let (mut client, short) = (Client::new(connect(&server.socket)), ram());
    client.map(RAM_SIZE, Some(&short)).unwrap();
    short.set_len(0).unwrap();
    assert_ne!(client.establish(), 0);
    server.log.wait_for("shortened the file");
    drop(client);

    let mut next = Client::new(connect(&server.socket));
    next.map(RAM_SIZE, Some(&ram())).unwrap();
    assert_eq!(next.establish(), 0);
}

#[test]
fn an_iommus_mappings_cost_only_a_descriptor_for_each_file() {
    // More than Linux allows a process of mappings of its own.
    const PAGES: u64 = 70_000;
    let server = Server::start(&[]);
    let (mut client, files) = (Client::new(connect(&server.socket)), [ram(), ram()]);
    for (page, file) in (0..PAGES).zip(files.iter().cycle()) {
        client.map_at(page << 12, 4096, Some(file)).unwrap();
    }
    assert_eq!(client.establish(), 0);
    let status = server.status();
    assert_eq!(status["dma_mappings"], PAGES);
    assert!((5..30).contains(&status["process"]["descriptors"].as_u64().unwrap()));
}

#[test]
fn files_of_memory_are_limited_and_let_go_with_their_mappings() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    let descriptors = || server.status()["process"]["descriptors"].as_u64().unwrap();
    let before = descriptors();
    for page in 0..256 {
        client.map_at(page << 12, 4096, Some(&ram())).unwrap();
    }
    assert_eq!(client.map_at(1 << 30, 4096, Some(&ram())), Err(EINVAL));
    server.log.wait_for("there are 256 files of memory already");

    client
        .call(DMA_UNMAP, [24u32, 2, 0, 0, 0, 0].as_bytes(), &[])
        .unwrap();
    // The connection of the first status may not have been closed yet.
    assert!(descriptors() <= before + 1);
    client.map(RAM_SIZE, Some(&ram())).unwrap();
}

#[test]
fn any_message_that_is_framed_gets_its_reply() {
    let server = Server::start(&[]);
    let (mut client, ram) = (Client::new(connect(&server.socket)), ram());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let word = |_| {
            random
                .choice([0, 0, 1, 2, 4, 7, 20, 32, 0x24, 4096, u32::MAX])
                .unwrap()
        };
        let mut payload: Vec<u32> = (0..9).map(word).collect();
        payload.truncate(random.usize(..16));
        let fds = vec![ram.as_raw_fd(); random.choice([0, 0, 1, 2]).unwrap()];
        let _ = client.call(random.u16(..16), payload.as_bytes(), &fds);
    }
    client.assert_in_step();
}

#[test]
fn a_flood_is_cut_off_in_the_log_and_the_trace() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let server = Server::start(&[
        "--trace",
        trace.path().to_str().unwrap(),
        "--trace-limit",
        "1",
    ]);
    let mut client = Client::new(connect(&server.socket));
    client.post(CONFIG, 4, &[6]);
    // Each is a doorbell of a size that none has.
    (0..20_000).for_each(|count| client.post(BAR0, (1 << 16) + count % 2, &[0]));
    client.assert_in_step();
    assert_eq!(server.status()["refusals"], 20_000);
    assert!(
        server
            .log
            .lines_until("reached the size of --trace-limit")
            .len()
            < 1000
    );
    assert!(trace.as_file().metadata().unwrap().len() < (1 << 20) + 200);
}

#[test]
fn doorbells_are_traced_only_on_request() {
    for (options, expected) in [(&["--trace-queues"][..], 1), (&[], 0)] {
        let trace = tempfile::NamedTempFile::new().unwrap();
        let path = trace.path().to_str().unwrap();
        let server = Server::start(&[&["--trace", path], options].concat());
        let mut client = Client::new(connect(&server.socket));
        client.post(CONFIG, 4, &[6]);
        client.post(BAR0, 1 << 16, &[0; 8]);
        client.assert_in_step();
        server.status();
        let trace = std::fs::read_to_string(path).unwrap();
        assert_eq!(trace.matches(r#""type":"doorbell""#).count(), expected);
    }
}

#[test]
fn a_full_disk_ends_the_trace_and_the_capture_but_not_the_device() {
    let folder = manasim_subject::ScratchFolder::new().unwrap();
    let [trace, capture, wire] =
        ["trace", "capture", "wire"].map(|name| format!("{}/{name}", folder.path().display()));
    let server = Server::start(&[
        "--trace",
        &trace,
        "--pcap",
        &capture,
        &format!("--wire=0=listen:{wire}"),
    ]);
    let mut limit = std::process::Command::new("prlimit");
    assert!(
        limit
            .args(["--fsize=1", &format!("--pid={}", server.process.pid())])
            .status()
            .unwrap()
            .success()
    );

    let mut client = Client::new(connect(&server.socket));
    client.map(RAM_SIZE, Some(&ram())).unwrap();
    assert_eq!(client.establish(), 0);
    server.log.wait_for("the trace ends here: File too large");
    let mut peer = connect(wire.as_ref());
    peer.write_all(&[&60u32.to_be_bytes()[..], &[2; 60]].concat())
        .unwrap();
    server.log.wait_for("the capture ends here");
    assert!(server.ctl(&["reset"]).status.success());
}

#[test]
fn an_idle_device_sleeps_and_is_small() {
    let server = Server::start(&[]);
    let mut client = Client::new(connect(&server.socket));
    client.map(RAM_SIZE, Some(&ram())).unwrap();
    assert_eq!(client.establish(), 0);
    assert!((1..30 << 10).contains(&server.status()["process"]["memory_kib"].as_u64().unwrap()));
    // A device that polls or ticks never has a whole second without CPU time.
    let has_slept = |_| {
        let before = server.process.usage().cpu;
        std::thread::sleep(std::time::Duration::from_secs(1));
        !before.is_zero() && server.process.usage().cpu == before
    };
    assert!((0..60).any(has_slept));
}

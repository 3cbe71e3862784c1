//! The targets for the sockets of wires.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use manasim_device::exercise::fuzz::number;
use nix::poll::{PollFd, PollFlags, poll};
use tempfile::TempDir;
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};
use vmm_sys_util::sock_ctrl_msg::ScmSocket;
use zerocopy::IntoBytes;

use super::rig::{busy_nic, fields, ram_with};
use crate::memory::survive_missing_pages;
use crate::wire::{Cabling, FrameQueue, Network, WireSpec};

const DEADLINE_MS: u16 = 30_000;
const MOST_ACTIONS: usize = 50;

fn cabling(wire: fn(PathBuf) -> WireSpec) -> (TempDir, PathBuf, [Cabling; 1]) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("wire");
    let (port, wire) = (Some(0), wire(path.clone()));
    (folder, path, [Cabling { port, wire }])
}

/// However the bytes are cut, each frame is counted once, up to a length that none can have.
pub fn stream(input: &[u8]) {
    let (_folder, path, wires) = cabling(WireSpec::Listen);
    let nic = busy_nic(&wires);
    let mut peer = UnixStream::connect(path).unwrap();
    nic.lock().serve_wire(0);
    let input = &mut Unstructured::new(input);
    let (mut frames, mut garbage) = (0, 0);
    for _ in 0..MOST_ACTIONS {
        let (Ok(size), Ok(piece)) = (number(input), input.int_in_range(1..=255)) else {
            break;
        };
        let (size, is_possible) = (size as u32, size as u32 <= 69_632);
        let mut bytes = size.to_be_bytes().to_vec();
        if is_possible {
            bytes.extend(input.bytes(input.len().min(60)).unwrap());
            bytes.resize(4 + size as usize, 0);
        }
        let (start, rest) = bytes.split_at(bytes.len().min(piece));
        for piece in [start, rest].into_iter().filter(|piece| !piece.is_empty()) {
            peer.write_all(piece).unwrap();
            let mut nic = nic.lock();
            nic.serve_wire(0);
            nic.run();
        }
        *(if is_possible && size >= 14 {
            &mut frames
        } else {
            &mut garbage
        }) += 1;
        let status = nic.lock().network.status().remove(0);
        let counted = (status.counters.received, status.counters.garbage);
        assert_eq!(
            (counted, status.connected),
            ((frames, garbage), is_possible)
        );
        if !is_possible {
            break;
        }
    }
}

const GET_FEATURES: u32 = 1;
const SET_FEATURES: u32 = 2;
const SET_MEM_TABLE: u32 = 5;
const SET_VRING_NUM: u32 = 8;
const SET_VRING_ADDR: u32 = 9;
const SET_VRING_KICK: u32 = 12;
const SET_VRING_CALL: u32 = 13;
const RAM_SIZE: u64 = 1 << 16;
/// From the start of a queue's page, which has its descriptors.
const AVAILABLE: u64 = 0x100;
const USED: u64 = 0x200;
const TX_RING: u64 = 0x1000;

struct Peer {
    socket: UnixStream,
    ram: File,
    kicks: [EventFd; 2],
    call: EventFd,
}

/// Whatever a peer does with its messages, rings and RAM, the next one's frame gets through.
pub fn vhost_user(input: &[u8]) {
    // Its thread lasts as long as the process. The socket's name is not needed after this.
    static WIRE: LazyLock<Mutex<(Network, File)>> = LazyLock::new(|| {
        survive_missing_pages().unwrap();
        let (_folder, path, wires) = cabling(WireSpec::VhostUser);
        let network = Network::new(1, &wires).unwrap();
        let mut options = File::options();
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, nix::libc::O_PATH);
        Mutex::new((network, options.read(true).open(path).unwrap()))
    });
    let (network, socket) = &mut *WIRE.lock().unwrap();
    let path = format!("/proc/self/fd/{}", socket.as_raw_fd());
    let input = &mut Unstructured::new(input);
    let mut peer = Peer::set_up(&path);
    for _ in 0..MOST_ACTIONS {
        if input.is_empty() || peer.misbehave(input, network).is_err() {
            break;
        }
    }
    peer.leave();

    let mut peer = Peer::set_up(&path);
    network.serve_wire(0, &mut |_, _| ());
    let frame = [0xa5; 61];
    peer.store(0x4000 + 12, &frame);
    peer.store(TX_RING, [0x4000, 0, 12 + frame.len() as u32, 0].as_bytes());
    peer.store(TX_RING + AVAILABLE, [0u16, 1, 0].as_bytes());
    peer.kicks[1].write(1).unwrap();
    let mut has_come = false;
    while !has_come {
        // SAFETY: the network keeps it open.
        let wire = unsafe { BorrowedFd::borrow_raw(network.descriptors()[0]) };
        let ready = poll(&mut [PollFd::new(wire, PollFlags::POLLIN)], DEADLINE_MS);
        assert_ne!(ready, Ok(0), "the next peer is not served");
        network.serve_wire(0, &mut |_, got| has_come |= got == frame);
    }
    peer.leave();
}

impl Peer {
    /// Returns once the wire has both of its queues.
    fn set_up(path: &str) -> Self {
        let event = || EventFd::new(EFD_NONBLOCK).unwrap();
        let mut peer = Self {
            socket: UnixStream::connect(path).unwrap(),
            ram: ram_with(&[0; RAM_SIZE as usize]),
            kicks: [event(), event()],
            call: event(),
        };
        let deadline = Some(Duration::from_millis(DEADLINE_MS.into()));
        peer.socket.set_read_timeout(deadline).unwrap();
        peer.send(SET_FEATURES, (1u64 << 32).as_bytes(), &[]);
        let table = [1, 0, RAM_SIZE, 0, 0];
        peer.send(SET_MEM_TABLE, table.as_bytes(), &[peer.ram.as_raw_fd()]);
        for (queue, page) in [(0u64, 0), (1, TX_RING)] {
            peer.send(SET_VRING_NUM, [queue as u32, 16].as_bytes(), &[]);
            let rings = [queue, page, page + USED, page + AVAILABLE, 0];
            peer.send(SET_VRING_ADDR, rings.as_bytes(), &[]);
            peer.send(SET_VRING_CALL, queue.as_bytes(), &[peer.call.as_raw_fd()]);
            let kick = peer.kicks[queue as usize].as_raw_fd();
            peer.send(SET_VRING_KICK, queue.as_bytes(), &[kick]);
        }
        peer.send(GET_FEATURES, &[], &[]);
        let reply = peer.socket.read_exact(&mut [0; 20]);
        reply.expect("the peer is not served");
        peer
    }

    /// The wire may have hung up.
    fn send(&self, request: u32, payload: &[u8], fds: &[RawFd]) {
        let header = [request, 1, payload.len() as u32];
        let _ = self
            .socket
            .send_with_fds(&[header.as_bytes(), payload], fds);
    }

    fn store(&self, address: u64, bytes: &[u8]) {
        self.ram.write_all_at(bytes, address).unwrap();
    }

    fn misbehave(&mut self, input: &mut Unstructured, network: &mut Network) -> Result<()> {
        let (queue, slot) = (input.choose_index(2)?, input.int_in_range(0..=15)?);
        let page = queue as u64 * TX_RING;
        match input.int_in_range(0..=15)? {
            0..5 => self.store(page + 16 * slot, &fields(input, &[8, 4, 2, 2])?),
            5..9 => {
                self.store(page + AVAILABLE, &fields(input, &[2; 6])?);
                self.kicks[queue].write(1).unwrap();
            }
            9..11 => {
                let mut frames = FrameQueue::default();
                frames.push(0, &vec![1; input.int_in_range(14..=9000)?]);
                network.carry(&frames, &mut |_, _| ());
            }
            11 => network.serve_wire(0, &mut |_, _| ()),
            12 => self.ram.set_len(number(input)? % RAM_SIZE).unwrap(),
            _ => {
                let request = input.int_in_range(0..=45)?;
                let widths: &[usize] = match request {
                    SET_MEM_TABLE | SET_VRING_ADDR => &[4, 4, 8, 8, 8, 8],
                    _ => input.choose(&[&[][..], &[4, 4], &[8]])?,
                };
                let (ram, kick) = (self.ram.as_raw_fd(), self.kicks[queue].as_raw_fd());
                let fds = [&[][..], &[ram], &[kick], &[ram, kick]];
                self.send(request, &fields(input, widths)?, input.choose(&fds)?);
            }
        }
        Ok(())
    }

    fn leave(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = io::copy(&mut self.socket, &mut io::sink());
    }
}

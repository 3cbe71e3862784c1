//! Traffic between the NIC's first two ports.
//!
//! Each socket is bound to its port, so the kernel routes through the device and not through `lo`.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc::linger;
use nix::sys::socket::sockopt::{BindToDevice, Linger, ReceiveTimeout, SendTimeout};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrIn, setsockopt};
use nix::sys::time::TimeVal;

use super::{device, link, paths};
use crate::agent::errors::errno_of;
use crate::agent::payload;
use crate::program::{AddressChange, LinkChange};

/// A port that has just come up may lose the first frames, and ARP asks again after a second.
const PATIENCE: Duration = Duration::from_secs(4);
const RESEND_AFTER: Duration = Duration::from_millis(500);
const USUAL_SIZE: u16 = 56;
const STREAM_SIZE: usize = 200 << 10;

pub const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 2)];

pub fn raise(port: &str, address: Ipv4Addr) -> Result<()> {
    link::change_address(port, AddressChange::Replace, (address.into(), 24), false)?;
    link::set(port, LinkChange::Up)
}

/// Returns a socket on each port, or none if the NIC has only one port.
fn connect_ports(ports: usize, kind: SockType) -> Result<Option<[OwnedFd; 2]>> {
    let functions = device::bound_functions();
    let names = Vec::from_iter(functions.iter().flat_map(|it| device::ports_of(it)));
    ensure!(names.len() >= ports.min(2), Errno::ENODEV);
    let mut sockets = Vec::new();
    for (port, address) in names.iter().zip(ADDRESSES) {
        let mut open = || -> Result<_> {
            paths::write(format!("/proc/sys/net/ipv4/conf/{port}/accept_local"), "1")?;
            raise(port, address)?;
            let end = socket::socket(AddressFamily::Inet, kind, SockFlag::SOCK_CLOEXEC, None)?;
            setsockopt(&end, BindToDevice, &port.into())?;
            socket::bind(
                end.as_raw_fd(),
                &SockaddrIn::from(SocketAddrV4::new(address, 0)),
            )?;
            sockets.push(end);
            Ok(())
        };
        open().context(port.clone())?;
    }
    Ok(sockets.try_into().ok())
}

/// Sends a datagram each way.
pub fn datagrams(ports: usize, size: Option<u16>) -> Result<()> {
    let Some(ends) = connect_ports(ports, SockType::Datagram)? else {
        return Ok(());
    };
    let [near, far] = ends.map(UdpSocket::from);
    let sent = payload::of_size(size.unwrap_or(USUAL_SIZE).into());
    pass(&near, &far, &sent).context("from the first port to the second")?;
    pass(&far, &near, &sent).context("from the second port to the first")
}

fn pass(from: &UdpSocket, to: &UdpSocket, sent: &[u8]) -> Result<()> {
    let (start, mut received) = (Instant::now(), vec![0; sent.len() + 1]);
    // Datagrams that wait for a stalled queue must not block the sender.
    from.set_write_timeout(Some(RESEND_AFTER))?;
    to.set_read_timeout(Some(RESEND_AFTER))?;
    while start.elapsed() < PATIENCE {
        match (from.send_to(sent, to.local_addr()?)).and_then(|_| to.recv(&mut received)) {
            Ok(size) => return payload::check(&received[..size], sent),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(Errno::ETIMEDOUT.into())
}

pub fn stream(ports: usize) -> Result<()> {
    let Some([near, far]) = connect_ports(ports, SockType::Stream)? else {
        return Ok(());
    };
    let limit = TimeVal::new(PATIENCE.as_secs() as _, 0);
    // Neither end outlives the action, with pages of the driver's in its queues.
    let at_once = linger {
        l_onoff: 1,
        l_linger: 0,
    };
    for end in [&near, &far] {
        setsockopt(end, SendTimeout, &limit)?;
        setsockopt(end, ReceiveTimeout, &limit)?;
        setsockopt(end, Linger, &at_once)?;
    }
    socket::listen(&far, Backlog::new(1)?)?;
    transfer(near.into(), &far.into()).map_err(|error| match errno_of(&error) {
        Some(Errno::EAGAIN | Errno::EINPROGRESS) => Errno::ETIMEDOUT.into(),
        _ => error,
    })
}

fn transfer(mut sender: TcpStream, listener: &TcpListener) -> Result<()> {
    let address = SockaddrIn::from(SocketAddrV4::new(
        ADDRESSES[1],
        listener.local_addr()?.port(),
    ));
    socket::connect(sender.as_raw_fd(), &address)?;
    let (mut receiver, _) = listener.accept()?;
    sender.set_nonblocking(true)?;
    let (sent, mut received) = (payload::of_size(STREAM_SIZE), vec![0; STREAM_SIZE]);
    let (mut written, mut read, start) = (0, 0, Instant::now());
    while read < STREAM_SIZE {
        ensure!(start.elapsed() < 2 * PATIENCE, Errno::ETIMEDOUT);
        written += match sender.write(&sent[written..]) {
            // With nothing under way, the read would wait in vain.
            Err(error) if error.kind() == ErrorKind::WouldBlock && read == written => {
                std::thread::sleep(Duration::from_millis(10));
                continue;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            other => other?,
        };
        let size = receiver.read(&mut received[read..])?;
        ensure!(size > 0, "the stream has ended early");
        read += size;
    }
    payload::check(&received, &sent)
}

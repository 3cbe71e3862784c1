//! A port's state, addresses, XDP program and shaper.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};
use nix::errno::Errno;
use nix::libc;
use nix::net::if_::if_nametoindex;

use crate::agent::native::{self, Argument, Call};
use crate::agent::netlink::{Family, Socket, attribute, nest, number, text};
use crate::program::{AddressChange, LinkChange, XdpVerdict};

const IFLA_XDP_FD: u16 = 1;
const IFLA_XDP_FLAGS: u16 = 3;
const XDP_FLAGS_DRV_MODE: u32 = 4;

pub fn set(port: &str, change: LinkChange) -> Result<()> {
    let up = libc::IFF_UP as u32;
    match change {
        LinkChange::Up => ask(libc::RTM_SETLINK, port, [up, up], &[]),
        LinkChange::Down => ask(libc::RTM_SETLINK, port, [0, up], &[]),
        LinkChange::Mtu(mtu) => ask(
            libc::RTM_SETLINK,
            port,
            [0, 0],
            &number(libc::IFLA_MTU, mtu),
        ),
        LinkChange::XdpOff => set_xdp(port, -1),
    }
}

pub fn match_mtu(port: &str, other: &str) -> Result<()> {
    let mtu = std::fs::read_to_string(format!("/sys/class/net/{other}/mtu"))?;
    set(port, LinkChange::Mtu(mtu.trim().parse()?))
}

pub fn show(port: &str) -> Result<()> {
    ask(libc::RTM_GETLINK, port, [0, 0], &[])
}

fn ask(kind: u16, port: &str, [flags, changed]: [u32; 2], attributes: &[u8]) -> Result<()> {
    let ifinfomsg = [0, 0, flags, changed].map(u32::to_ne_bytes);
    let name = text(libc::IFLA_IFNAME, port);
    let request = [ifinfomsg.as_flattened(), &name, attributes].concat();
    Socket::route()?.ask(kind, 0, &request).map(drop)
}

fn set_xdp(port: &str, program: i32) -> Result<()> {
    let program = number(IFLA_XDP_FD, program.cast_unsigned());
    let mode = number(IFLA_XDP_FLAGS, XDP_FLAGS_DRV_MODE);
    let xdp = nest(libc::IFLA_XDP, &[program, mode]);
    ask(libc::RTM_SETLINK, port, [0, 0], &xdp)
}

pub fn attach_xdp(port: &str, verdict: XdpVerdict) -> Result<()> {
    static PROGRAMS: Mutex<BTreeMap<u8, OwnedFd>> = Mutex::new(BTreeMap::new());
    let verdict = verdict as u8;
    let mut programs = PROGRAMS.lock().unwrap_or_else(PoisonError::into_inner);
    let program = programs
        .remove(&verdict)
        .map_or_else(|| load_xdp(verdict), Ok)?;
    let program = programs.entry(verdict).or_insert(program).as_raw_fd();
    drop(programs);
    set_xdp(port, program)
}

/// The program only returns `verdict`.
fn load_xdp(verdict: u8) -> Result<OwnedFd> {
    const BPF_PROG_LOAD: u64 = 5;
    const BPF_PROG_TYPE_XDP: u64 = 6;
    let code = [0xb7 | u64::from(verdict) << 32, 0x95];
    let mut buffer = [0; 48];
    let base = native::address_of(&buffer);
    // A `bpf_attr` as far as the licence, and then what it points to.
    let words = [
        BPF_PROG_TYPE_XDP | 2 << 32,
        base + 24,
        base + 40,
        code[0],
        code[1],
        0,
    ];
    buffer.copy_from_slice(words.map(u64::to_ne_bytes).as_flattened());
    let arguments = [BPF_PROG_LOAD, base, 24].map(Argument::Number);
    // SAFETY: all addresses are within the buffer, and the call returns a new descriptor.
    unsafe { native::open(Call::Bpf, &arguments, &mut buffer) }.context("cannot load the program")
}

pub fn change_address(
    port: &str,
    change: AddressChange,
    (address, prefix): (IpAddr, u8),
    nodad: bool,
) -> Result<()> {
    let (kind, flags) = match change {
        AddressChange::Add => (libc::RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL),
        AddressChange::Replace => (libc::RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE),
        AddressChange::Delete => (libc::RTM_DELADDR, 0),
    };
    let (family, bytes) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let options = if nodad { libc::IFA_F_NODAD } else { 0 };
    let ifaddrmsg = [
        [family as u8, prefix, options as u8, 0],
        if_nametoindex(port)?.to_ne_bytes(),
    ];
    let ends = [libc::IFA_LOCAL, libc::IFA_ADDRESS].map(|kind| attribute(kind, &bytes));
    let request = [ifaddrmsg.as_flattened(), &ends.concat()].concat();
    Socket::route()?.ask(kind, flags, &request).map(drop)
}

pub fn flush_addresses(port: &str) -> Result<()> {
    let (socket, index) = (Socket::route()?, if_nametoindex(port)?.to_ne_bytes());
    let all = socket.ask(libc::RTM_GETADDR, NLM_F_DUMP, &[0; 8])?;
    for address in all.iter().filter(|it| it.get(4..8) == Some(&index)) {
        match socket.ask(libc::RTM_DELADDR, 0, address) {
            // A secondary address goes with its primary.
            Err(error) if error.downcast_ref() == Some(&Errno::EADDRNOTAVAIL) => {}
            other => drop(other?),
        }
    }
    Ok(())
}

/// A limit of 0 deletes the shaper.
pub fn shape(port: &str, bits: u64) -> Result<()> {
    const SET: u8 = 2;
    const DELETE: u8 = 3;
    const HANDLE: u16 = 1;
    const HANDLE_SCOPE: u16 = 1;
    const SCOPE_NETDEV: u32 = 1;
    const BW_MAX: u16 = 4;
    const IFINDEX: u16 = 8;
    let mut request = vec![
        number(IFINDEX, if_nametoindex(port)?),
        nest(HANDLE, &[number(HANDLE_SCOPE, SCOPE_NETDEV)]),
    ];
    request.extend((bits > 0).then(|| attribute(BW_MAX, &bits.to_ne_bytes())));
    let command = if bits > 0 { SET } else { DELETE };
    Family::open("net-shaper")?.ask(command, &request).map(drop)
}

//! A TAP device of the host.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use nix::libc::{IFF_NO_PI, IFF_TAP, O_NONBLOCK, TUNSETIFF, ifreq};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::interface::{FRAME_SIZES, Inbound, Wire};

const FRAMES_PER_TURN: usize = 64;

nix::ioctl_write_ptr_bad!(attach, TUNSETIFF, ifreq);

pub struct Tap {
    /// Until someone deletes the interface.
    device: Option<File>,
    /// The event loop watches this, so that the device can go without it.
    events: Epoll,
    buffer: Vec<u8>,
}

impl Tap {
    pub fn open(name: &str) -> Result<Self> {
        let mut options = File::options();
        let device = options
            .read(true)
            .write(true)
            .custom_flags(O_NONBLOCK)
            .open("/dev/net/tun");
        let device = device.context("cannot open /dev/net/tun")?;
        // SAFETY: all zeros is a valid `ifreq`.
        let mut request: ifreq = unsafe { std::mem::zeroed() };
        request
            .ifr_name
            .iter_mut()
            .zip(name.bytes())
            .for_each(|(slot, byte)| *slot = byte as _);
        request.ifr_ifru.ifru_flags = (IFF_TAP | IFF_NO_PI) as _;
        // SAFETY: the request reads and writes one `ifreq`.
        unsafe { attach(device.as_raw_fd(), &raw mut request) }.with_context(|| {
            format!("without CAP_NET_ADMIN, first run `ip tuntap add {name} mode tap user $USER`")
        })?;
        let events = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        events.add(&device, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self {
            device: Some(device),
            events,
            buffer: vec![0; *FRAME_SIZES.end()],
        })
    }
}

impl AsRawFd for Tap {
    fn as_raw_fd(&self) -> RawFd {
        self.events.0.as_raw_fd()
    }
}

impl Wire for Tap {
    fn send(&mut self, frame: &[u8]) -> bool {
        self.device
            .as_mut()
            .is_some_and(|device| device.write(frame).is_ok())
    }

    fn receive(&mut self, inbound: &mut Inbound) {
        for _ in 0..FRAMES_PER_TURN {
            match self
                .device
                .as_mut()
                .map(|device| device.read(&mut self.buffer))
            {
                Some(Ok(size)) => inbound.add(&self.buffer[..size]),
                Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                    log::warn!("the TAP device is gone: {error}");
                    self.device = None;
                }
                _ => break,
            }
        }
    }

    fn is_connected(&self) -> bool {
        self.device.is_some()
    }
}

//! The device's control socket, as the guest sees it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use super::port::Port;

pub fn control_path(nic: u8) -> String {
    format!("/run/manasim{nic}.ctl")
}

/// Shares one serial port, which leads to the real socket, among any clients.
pub struct Proxy {
    listener: UnixListener,
    port: Mutex<BufReader<Port>>,
}

impl Proxy {
    pub fn new(nic: u8, port: Port) -> Result<Self> {
        Ok(Self {
            listener: UnixListener::bind(control_path(nic))?,
            port: Mutex::new(BufReader::new(port)),
        })
    }

    pub fn serve(&self) {
        std::thread::scope(|scope| {
            for client in self.listener.incoming().flatten() {
                scope.spawn(move || self.relay(&client));
            }
        });
    }

    /// Each line that is not blank gets exactly one line in reply.
    fn relay(&self, mut client: &UnixStream) -> io::Result<()> {
        for request in BufReader::new(client).split(b'\n') {
            let request = request?;
            if request.trim_ascii().is_empty() {
                continue;
            }
            let mut reply = Vec::new();
            let mut port = self.port.lock().unwrap_or_else(PoisonError::into_inner);
            port.get_mut().write_all(&[&request[..], b"\n"].concat())?;
            port.read_until(b'\n', &mut reply)?;
            drop(port);
            client.write_all(&reply)?;
        }
        Ok(())
    }
}

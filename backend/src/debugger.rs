//! The debugger that carries out rules on the driver's own code. `manatest` has one.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use manasim_device::Ticket;

pub const NO_DEBUGGER: &str =
    "a rule on the driver's own code needs the first NIC of a guest that manatest has started";

pub struct Debugger {
    socket: UnixDatagram,
    path: PathBuf,
}

impl Debugger {
    pub fn at(path: PathBuf) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, path })
    }

    pub fn release(&self, tickets: &[Ticket]) {
        if let Err(error) = self.socket.send_to(tickets, &self.path) {
            log::warn!("cannot tell the debugger to let a task go on: {error}");
        }
    }
}

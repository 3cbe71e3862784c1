//! A CPU that waits in the plugin.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use crate::shared::{
    MOST_BYTES, ORDER_GO_ON, ORDER_JUMP, ORDER_READ, ORDER_SET, ORDER_WRITE, REGISTERS, Register,
    STOP_SIZE,
};

/// It runs on when this is dropped.
pub struct StoppedCpu<'a> {
    socket: &'a UnixStream,
    /// Of the instruction that it is about to run.
    pub address: u64,
    registers: [u64; REGISTERS],
    target: Option<u64>,
}

impl<'a> StoppedCpu<'a> {
    pub(crate) fn receive(mut socket: &'a UnixStream) -> io::Result<Self> {
        let mut words = [[0; 8]; STOP_SIZE / 8];
        socket.read_exact(words.as_flattened_mut())?;
        let [address, registers @ ..] = words.map(u64::from_le_bytes);
        Ok(Self {
            socket,
            address,
            registers,
            target: None,
        })
    }

    fn order(&mut self, words: [u64; 3]) -> io::Result<()> {
        self.socket
            .write_all(words.map(u64::to_le_bytes).as_flattened())
    }

    /// As it was at the stop.
    pub fn register(&self, register: Register) -> u64 {
        self.registers[register as usize]
    }

    pub fn set_register(&mut self, register: Register, value: u64) -> io::Result<()> {
        self.order([ORDER_SET, register as u64, value])
    }

    /// Gives nothing if the address is not mapped. It reads at most 1 KiB.
    pub fn read(&mut self, address: u64, size: usize) -> io::Result<Option<Vec<u8>>> {
        let mut answer = vec![0; 1 + size.min(MOST_BYTES)];
        self.order([ORDER_READ, address, answer.len() as u64 - 1])?;
        self.socket.read_exact(&mut answer)?;
        Ok((answer.remove(0) != 0).then_some(answer))
    }

    /// It writes to code too. Returns whether the address is mapped.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> io::Result<bool> {
        let mut answer = [0];
        self.order([ORDER_WRITE, address, bytes.len() as u64])?;
        self.socket.write_all(bytes)?;
        self.socket.read_exact(&mut answer)?;
        Ok(answer != [0])
    }

    /// Has it go on from there.
    pub fn jump(&mut self, address: u64) {
        self.target = Some(address);
    }
}

impl Drop for StoppedCpu<'_> {
    fn drop(&mut self) {
        let kind = self.target.map_or(ORDER_GO_ON, |_| ORDER_JUMP);
        // The end of QEMU is told by others.
        let _ = self.order([kind, self.target.unwrap_or(0), 0]);
    }
}

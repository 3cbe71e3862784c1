//! A client of QEMU's gdb stub.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::arch::Arch;

/// For what QEMU does at once. Whoever stops it with a signal gets as long from `manatest`.
const ANSWER_DEADLINE: Duration = Duration::from_secs(90);
const INTERRUPT: u8 = 3;
const TRAP: &str = "T05";

#[derive(Clone, Copy)]
pub enum Register {
    Result,
    FirstArgument,
    ThirdArgument,
    /// It leads to the return address: x86's stack pointer, or arm64's link register.
    WayBack,
    ProgramCounter,
    Flags,
}

impl Register {
    /// gdb's.
    fn number(self, arch: Arch) -> u8 {
        let (x86, arm) = match self {
            Self::Result => (0, 0),
            Self::FirstArgument => (5, 0),
            Self::ThirdArgument => (3, 2),
            Self::WayBack => (7, 30),
            Self::ProgramCounter => (16, 32),
            Self::Flags => (17, 33),
        };
        if arch == Arch::X86_64 { x86 } else { arm }
    }
}

/// The guest stands still from [`Gdb::connect`] or [`Gdb::await_stop`] until [`Gdb::resume`].
pub struct Gdb {
    stream: BufReader<UnixStream>,
    pub arch: Arch,
    /// The CPU that has stopped the guest.
    cpu: String,
}

impl AsFd for Gdb {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}

impl Gdb {
    pub fn connect(socket: &Path, arch: Arch) -> Result<Self> {
        let stream = UnixStream::connect(socket).context("cannot reach QEMU's gdb stub")?;
        stream.set_read_timeout(Some(ANSWER_DEADLINE))?;
        let mut gdb = Self {
            stream: BufReader::new(stream),
            arch,
            cpu: String::new(),
        };
        gdb.ask("?")?;
        // QEMU gives single registers only to a client that has asked for their description.
        gdb.ask("qXfer:features:read:target.xml:0,1")?;
        Ok(gdb)
    }

    fn send(&mut self, command: &str) -> Result<()> {
        let sum = command.bytes().fold(0, u8::wrapping_add);
        let packet = format!("${command}#{sum:02x}");
        self.stream.get_mut().write_all(packet.as_bytes())?;
        // It is taken now, so that only a stop makes the socket readable.
        let mut acknowledgement = [0];
        self.stream.read_exact(&mut acknowledgement)?;
        ensure!(acknowledgement == *b"+", "QEMU has not taken {command}");
        Ok(())
    }

    /// QEMU needs no acknowledgement, and would take one that came late for an interruption.
    fn receive(&mut self) -> Result<String> {
        let mut packet = Vec::new();
        self.stream.skip_until(b'$')?;
        self.stream.read_until(b'#', &mut packet)?;
        self.stream.read_exact(&mut [0; 2])?;
        packet.pop();
        Ok(String::from_utf8_lossy(&packet).into_owned())
    }

    fn ask(&mut self, command: &str) -> Result<String> {
        self.send(command)?;
        self.receive()
    }

    fn order(&mut self, command: &str) -> Result<()> {
        let reply = self.ask(command)?;
        ensure!(reply == "OK", "QEMU answers {command} with {reply:?}");
        Ok(())
    }

    /// Whether a stop has been read already, which the socket then does not show.
    pub fn has_news(&self) -> bool {
        !self.stream.buffer().is_empty()
    }

    /// [`Self::await_stop`] must follow.
    pub fn interrupt(&mut self) -> Result<()> {
        Ok(self.stream.get_mut().write_all(&[INTERRUPT])?)
    }

    /// Returns whether a CPU has trapped. Its registers are then the ones that are meant.
    pub fn await_stop(&mut self) -> Result<bool> {
        let reply = self.receive()?;
        let Some((_, cpu)) = reply.trim_end_matches(';').split_once("thread:") else {
            bail!("QEMU has ended");
        };
        self.cpu = cpu.to_owned();
        self.order(&format!("Hg{cpu}"))?;
        Ok(reply.starts_with(TRAP))
    }

    pub fn resume(&mut self) -> Result<()> {
        self.send("c")
    }

    /// Has the CPU that trapped carry out one instruction, with no interrupt and no other CPU.
    pub fn step(&mut self) -> Result<()> {
        self.send(&format!("vCont;s:{}", self.cpu))?;
        self.await_stop().map(drop)
    }

    pub fn add_breakpoint(&mut self, address: u64) -> Result<()> {
        self.order(&format!("Z0,{address:x},1"))
    }

    pub fn remove_breakpoint(&mut self, address: u64) -> Result<()> {
        self.ask(&format!("z0,{address:x},1")).map(drop)
    }

    pub fn register(&mut self, register: Register) -> Result<u64> {
        let reply = self.ask(&format!("p{:x}", register.number(self.arch)))?;
        let mut bytes = hex::decode(&reply).context("QEMU has no such register")?;
        bytes.resize(8, 0);
        Ok(u64::from_le_bytes(bytes[..].try_into()?))
    }

    pub fn set_register(&mut self, register: Register, value: u64) -> Result<()> {
        let value = hex::encode(value.to_le_bytes());
        self.order(&format!("P{:x}={value}", register.number(self.arch)))
    }

    /// Up to 1 KiB. Gives nothing where nothing is mapped.
    pub fn read(&mut self, address: u64, size: usize) -> Result<Option<Vec<u8>>> {
        let reply = self.ask(&format!("m{address:x},{size:x}"))?;
        Ok(hex::decode(reply).ok().filter(|bytes| bytes.len() == size))
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let (size, text) = (bytes.len(), hex::encode(bytes));
        self.order(&format!("M{address:x},{size:x}:{text}"))
    }

    /// Removes all breakpoints, and lets the guest go on.
    pub fn detach(mut self) {
        let _ = self.ask("D");
    }
}

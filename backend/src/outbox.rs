//! Output for a client that may be slow to take it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;

use event_manager::{EventOps, EventSet, Events};

/// Bytes on their way to a socket that does not block.
#[derive(Default)]
pub struct Outbox {
    bytes: VecDeque<u8>,
    watching_output: bool,
}

impl Outbox {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self, mut stream: impl Write) -> io::Result<()> {
        while !self.bytes.is_empty() {
            match stream.write(self.bytes.as_slices().0) {
                Ok(written) => drop(self.bytes.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Waits for room to write while there is output, and for input otherwise.
    /// So a client that reads no replies gets no more requests served.
    pub fn watch(&mut self, stream: &UnixStream, ops: &EventOps) -> io::Result<()> {
        if self.watching_output == self.is_empty() {
            self.watching_output = !self.is_empty();
            let interest = if self.watching_output {
                EventSet::OUT
            } else {
                EventSet::IN
            };
            ops.modify(Events::new(stream, interest))
                .map_err(io::Error::other)?;
        }
        Ok(())
    }
}

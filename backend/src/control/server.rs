//! The server's side of the control protocol.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use event_manager::{EventOps, EventSet, Events, MutEventSubscriber};
use serde_json::{Map, Value, json};

use super::commands::execute;
use super::{Failure, Outcome, Reply, VERSION};
use crate::nic::SharedNic;
use crate::outbox::Outbox;
use crate::serve::Stop;
use crate::socket::Listener;

const MAX_CLIENTS: usize = 64;
const MAX_LINE: usize = 64 * 1024;

pub struct ControlServer {
    listener: Listener,
    clients: HashMap<RawFd, Client>,
    nic: SharedNic,
    stop: Stop,
}

impl ControlServer {
    pub fn new(listener: Listener, nic: SharedNic, stop: Stop) -> Self {
        Self {
            listener,
            clients: HashMap::new(),
            nic,
            stop,
        }
    }

    fn admit(&mut self, stream: UnixStream, ops: &mut EventOps) {
        let mut client = Client {
            stream,
            line: Vec::new(),
            outbox: Outbox::default(),
            at_end: false,
        };
        if self.clients.len() == MAX_CLIENTS {
            let message = format!("there are {MAX_CLIENTS} control clients already");
            client.reply(None, Err(Failure::new("too-many-clients", message)));
            let _ = client.outbox.flush(&client.stream);
        } else if ops.add(Events::new(&client.stream, EventSet::IN)).is_ok() {
            self.clients.insert(client.stream.as_raw_fd(), client);
        }
    }
}

impl MutEventSubscriber for ControlServer {
    fn init(&mut self, ops: &mut EventOps) {
        self.stop
            .unless_added(ops, Events::new(&self.listener, EventSet::IN));
    }

    fn process(&mut self, events: Events, ops: &mut EventOps) {
        if let Some(client) = self.clients.get_mut(&events.fd()) {
            if !client.serve(&self.nic, ops).unwrap_or(false) {
                let _ = ops.remove(events);
                self.clients.remove(&events.fd());
            }
        } else if let Some(stream) = self.listener.accept() {
            self.admit(stream, ops);
        }
    }
}

struct Client {
    stream: UnixStream,
    /// The line so far. Of one that is too long, only the start is kept.
    line: Vec<u8>,
    outbox: Outbox,
    at_end: bool,
}

impl Client {
    /// Returns whether there is more to do for this client.
    fn serve(&mut self, nic: &SharedNic, ops: &EventOps) -> io::Result<bool> {
        if self.outbox.is_empty() {
            let mut buffer = [0; 4096];
            match self.stream.read(&mut buffer) {
                // The last line needs no newline.
                Ok(0) => {
                    self.at_end = true;
                    self.take(b"\n", nic);
                }
                Ok(count) => self.take(&buffer[..count], nic),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        self.outbox.flush(&self.stream)?;
        self.outbox.watch(&self.stream, ops)?;
        Ok(!(self.at_end && self.outbox.is_empty()))
    }

    fn take(&mut self, bytes: &[u8], nic: &SharedNic) {
        for &byte in bytes {
            if byte == b'\n' {
                let line = std::mem::take(&mut self.line);
                self.answer(&line, nic);
            } else if self.line.len() <= MAX_LINE {
                self.line.push(byte);
            }
        }
    }

    fn answer(&mut self, line: &[u8], nic: &SharedNic) {
        if line.len() > MAX_LINE {
            let message = format!("a request may have at most {MAX_LINE} bytes");
            return self.reply(None, Err(Failure::new("bad-request", message)));
        }
        match serde_json::from_slice::<Map<String, Value>>(line) {
            Ok(mut request) => {
                let id = request.remove("id");
                self.reply(id, execute(request, &mut nic.lock()));
            }
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error) => {
                let message = format!("the line is not a JSON object: {error}");
                self.reply(None, Err(Failure::new("bad-request", message)));
            }
        }
    }

    fn reply(&mut self, id: Option<Value>, outcome: Result<Value, Failure>) {
        let reply = Reply {
            version: VERSION,
            id,
            outcome: outcome.map_or_else(Outcome::Error, Outcome::Result),
        };
        self.outbox.push(format!("{}\n", json!(reply)).as_bytes());
    }
}

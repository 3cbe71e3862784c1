//! The server's side of the control protocol.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use event_manager::{EventOps, EventSet, Events, MutEventSubscriber};
use nix::sys::socket::{MsgFlags, recv};

use super::conversation::Conversation;
use super::protocol::Failure;
use crate::nic::SharedNic;
use crate::socket::Listener;
use crate::stop::Stop;

const MAX_CLIENTS: usize = 64;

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
            talk: Conversation::default(),
            at_end: false,
        };
        if self.clients.len() == MAX_CLIENTS {
            let message = format!("there are {MAX_CLIENTS} control clients already");
            client
                .talk
                .reply(None, Err(Failure::new("too-many-clients", message)));
            let _ = client.talk.outbox.flush(&client.stream);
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
    talk: Conversation,
    at_end: bool,
}

impl Client {
    /// Answers one request at most, so that clients take turns, and none while
    /// a reply is waiting. Returns whether there is more to do for this client.
    fn serve(&mut self, nic: &SharedNic, ops: &EventOps) -> io::Result<bool> {
        if self.talk.outbox.is_empty() {
            let mut buffer = [0; 4096];
            match self.read_to_newline(&mut buffer) {
                // The last line needs no newline.
                Ok(0) => {
                    self.at_end = true;
                    self.talk.take(b"\n", nic);
                }
                Ok(count) => self.talk.take(&buffer[..count], nic),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        if self.talk.outbox.flush(&self.stream).is_err() {
            // It has left without its replies. What else it has sent still counts.
            self.talk.outbox.clear();
        }
        self.talk.outbox.watch(&self.stream, ops)?;
        Ok(!(self.at_end && self.talk.outbox.is_empty()))
    }

    /// Later lines stay in the socket, where they bring the client its next turn.
    fn read_to_newline(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let waiting = recv(self.stream.as_raw_fd(), buffer, MsgFlags::MSG_PEEK)?;
        let newline = buffer[..waiting].iter().position(|&byte| byte == b'\n');
        let count = newline.map_or(waiting, |index| index + 1);
        self.stream.read_exact(&mut buffer[..count])?;
        Ok(count)
    }
}

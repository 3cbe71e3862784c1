//! The vfio-user server.
//!
//! The `vfio_user` crate decodes requests and encodes replies, but it trusts
//! its client and blocks on its socket. So a client talks to a [`Connection`]
//! in the event loop, which frames and checks each message before the crate
//! sees it, and corrects the crate's replies. It serves accesses to registers
//! itself, which spares them the way to the crate's thread and back.

mod connection;
mod decoder;
mod function;
mod inbox;
mod message;

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use event_manager::{EventOps, EventSet, Events, MutEventSubscriber};

use self::connection::Connection;
use crate::nic::SharedNic;
use crate::socket::{Listener, Source};
use crate::stop::Stop;

/// Serves one client at a time.
pub struct VfioServer {
    listener: Option<Listener>,
    /// An inherited connection, until the event loop starts.
    first_client: Option<UnixStream>,
    client: Option<Connection>,
    nic: SharedNic,
    stop: Stop,
}

impl VfioServer {
    pub fn new(source: Source, nic: SharedNic, stop: Stop) -> Self {
        let (listener, first_client) = match source {
            Source::Listening(listener) => (Some(listener), None),
            Source::Connected(stream) => (None, Some(stream)),
        };
        Self {
            listener,
            first_client,
            client: None,
            nic,
            stop,
        }
    }

    fn attach(&mut self, stream: UnixStream, ops: &mut EventOps) -> Result<()> {
        let client = Connection::new(stream, self.nic.clone())?;
        ops.add(Events::new(&client, EventSet::IN))?;
        self.client = Some(client);
        self.nic.lock().attached = true;
        log::info!("a vfio-user client has connected");
        Ok(())
    }

    fn detach(&mut self, outcome: Result<()>, ops: &mut EventOps) {
        if let Some(client) = self.client.take() {
            let _ = ops.remove(Events::empty(&client));
        }
        self.nic.lock().detach();
        match outcome {
            // No other client can come.
            _ if self.listener.is_none() => self.stop.with(outcome),
            Ok(()) => log::info!("the vfio-user client has gone; waiting for the next"),
            Err(error) => log::warn!("dropped the vfio-user client: {error:#}"),
        }
    }

    fn admit(&mut self, stream: UnixStream, ops: &mut EventOps) {
        // A restarted QEMU can be here before its predecessor's end is read.
        if self.client.as_ref().is_some_and(Connection::has_hung_up) {
            self.detach(Ok(()), ops);
        }
        if self.client.is_some() {
            log::warn!("turned away a second vfio-user client: the device is in use");
        } else if let Err(error) = self.attach(stream, ops) {
            self.detach(Err(error), ops);
        }
    }
}

impl MutEventSubscriber for VfioServer {
    fn init(&mut self, ops: &mut EventOps) {
        if let Some(listener) = &self.listener {
            self.stop
                .unless_added(ops, Events::new(listener, EventSet::IN));
        }
        if let Some(stream) = self.first_client.take() {
            self.admit(stream, ops);
        }
    }

    fn process(&mut self, events: Events, ops: &mut EventOps) {
        if let Some(client) = self
            .client
            .as_mut()
            .filter(|c| c.as_raw_fd() == events.fd())
        {
            match client.serve(ops) {
                Ok(true) => {}
                ended => self.detach(ended.map(drop), ops),
            }
        } else if let Some(stream) = self.listener.as_ref().and_then(Listener::accept) {
            self.admit(stream, ops);
        }
    }
}

//! A vhost-user backend for a virtio-net device at the far end of the cable.
//!
//! It offers no offloads, so the peer sees exactly the frames on the wire.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use anyhow::{Result, anyhow};
use vhost::vhost_user::{VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost_user_backend::{VhostUserBackendMut, VhostUserDaemon, VringRwLock, VringT};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_net::{virtio_net_hdr, virtio_net_hdr_v1};
use virtio_queue::QueueT;
use vm_memory::{GuestAddressSpace, GuestMemoryAtomic, GuestMemoryMmap};
use vmm_sys_util::epoll::EventSet;
use vmm_sys_util::event::{
    EventConsumer, EventFlag, EventNotifier, new_event_consumer_and_notifier,
};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::interface::{BACKLOG, FRAME_SIZES, Inbound, Wire};
use super::vhost_relay::relay;
use crate::memory::unless_missing;
use crate::socket::{Listener, private_folder};

// The queues as the peer's driver names them. The crate takes the next number.
const RX_QUEUE: u16 = 0;
const TX_QUEUE: u16 = 1;
const FRAMES_WAITING: u16 = 3;
const MAX_QUEUE_SIZE: usize = 1024;
const FEATURES: u64 = 1 << VIRTIO_F_VERSION_1 | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits();

/// What the event loop and the crate's threads pass to each other.
struct Mailbox {
    state: Mutex<State>,
    wake_loop: EventFd,
    wake_worker: EventFd,
}

#[derive(Default)]
struct State {
    connected: bool,
    from_peer: Inbound,
    /// Frames that wait for the peer's buffers, end to end, and their sizes.
    to_peer: VecDeque<u8>,
    sizes: VecDeque<usize>,
}

impl Mailbox {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct VhostUser {
    mailbox: Arc<Mailbox>,
    has_queued: bool,
    _socket: Listener,
}

impl VhostUser {
    pub fn listen(path: &Path) -> Result<Self> {
        let socket = Listener::bind(path)?;
        let listener = socket.blocking_clone()?;
        let mailbox = Arc::new(Mailbox {
            state: Mutex::default(),
            wake_loop: EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC)?,
            wake_worker: EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC)?,
        });
        let shared = Arc::clone(&mailbox);
        std::thread::Builder::new()
            .name("vhost-user".into())
            .spawn(move || {
                let error =
                    std::iter::repeat_with(|| serve_peer(&listener, &shared)).find_map(Result::err);
                log::error!("the vhost-user wire has failed for good: {error:?}");
            })?;
        Ok(Self {
            mailbox,
            has_queued: false,
            _socket: socket,
        })
    }
}

fn serve_peer(listener: &UnixListener, mailbox: &Arc<Mailbox>) -> Result<()> {
    let peer = match listener.accept() {
        Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => return Ok(()),
        accepted => accepted?.0,
    };
    let memory = GuestMemoryAtomic::new(GuestMemoryMmap::new());
    let backend = Backend {
        mailbox: Arc::clone(mailbox),
        memory: memory.clone(),
        header_size: size_of::<virtio_net_hdr_v1>(),
        buffer: Vec::new(),
    };
    let failed = |error| anyhow!("{error}");
    let mut daemon =
        VhostUserDaemon::new("vhost-user".into(), Arc::new(RwLock::new(backend)), memory)
            .map_err(failed)?;
    for worker in daemon.get_epoll_handlers() {
        worker.register_listener(
            mailbox.wake_worker.as_raw_fd(),
            EventSet::IN,
            FRAMES_WAITING.into(),
        )?;
    }
    // The crate takes no socket that is connected already.
    let folder = private_folder()?;
    let path = folder.path().join("socket");
    let private = UnixListener::bind(&path)?;
    let to_daemon = UnixStream::connect(&path)?;
    daemon.start(&mut private.into()).map_err(failed)?;
    drop(folder);
    log::info!("a vhost-user wire has found its peer");
    mailbox.state().connected = true;
    relay(&peer, &to_daemon, FEATURES)?;
    let why = daemon
        .wait()
        .map_or_else(|error| error.to_string(), |()| "it has hung up".into());
    log::info!("a vhost-user wire has lost its peer: {why}");

    let state = &mut *mailbox.state();
    state.connected = false;
    state.from_peer.undelivered += state.sizes.drain(..).count() as u64;
    state.to_peer.clear();
    Ok(mailbox.wake_loop.write(1)?)
}

impl AsRawFd for VhostUser {
    fn as_raw_fd(&self) -> RawFd {
        self.mailbox.wake_loop.as_raw_fd()
    }
}

impl Wire for VhostUser {
    fn send(&mut self, frame: &[u8]) -> bool {
        let mut state = self.mailbox.state();
        let has_room = state.connected && state.to_peer.len() < BACKLOG;
        if has_room {
            state.to_peer.extend(frame);
            state.sizes.push_back(frame.len());
            self.has_queued = true;
        }
        has_room
    }

    fn flush(&mut self) {
        if std::mem::take(&mut self.has_queued) {
            let _ = self.mailbox.wake_worker.write(1);
        }
    }

    fn receive(&mut self, inbound: &mut Inbound) {
        let _ = self.mailbox.wake_loop.read();
        std::mem::swap(inbound, &mut self.mailbox.state().from_peer);
    }

    fn is_connected(&self) -> bool {
        self.mailbox.state().connected
    }
}

struct Backend {
    mailbox: Arc<Mailbox>,
    memory: GuestMemoryAtomic<GuestMemoryMmap>,
    header_size: usize,
    buffer: Vec<u8>,
}

impl Backend {
    /// Takes one frame from the peer. Returns whether there was one.
    fn take_frame(&mut self, vring: &VringRwLock) -> Result<bool> {
        let memory = self.memory.memory();
        let Some(chain) = vring
            .get_mut()
            .get_queue_mut()
            .pop_descriptor_chain(memory.clone())
        else {
            return Ok(false);
        };
        let head = chain.head_index();
        self.buffer.clear();
        if let Ok(reader) = chain.reader(&memory) {
            // One byte too many marks a frame as too long.
            let most = self.header_size + FRAME_SIZES.end() + 1;
            reader.take(most as u64).read_to_end(&mut self.buffer)?;
        }
        let inbound = &mut self.mailbox.state().from_peer;
        if inbound.frames.size() < BACKLOG {
            inbound.add(self.buffer.get(self.header_size..).unwrap_or_default());
        } else {
            inbound.overrun += 1;
        }
        vring.add_used(head, 0)?;
        Ok(true)
    }

    /// Gives one frame to the peer. Returns whether there was one, and a buffer.
    fn give_frame(&mut self, vring: &VringRwLock) -> Result<bool> {
        let memory = self.memory.memory();
        let state = &mut *self.mailbox.state();
        let Some(&size) = state.sizes.front().filter(|_| vring.get_ref().is_enabled()) else {
            return Ok(false);
        };
        let Some(chain) = vring
            .get_mut()
            .get_queue_mut()
            .pop_descriptor_chain(memory.clone())
        else {
            return Ok(false);
        };
        // The header is all zeros, but for a `num_buffers` of 1 where it has one.
        self.buffer.clear();
        self.buffer.resize(size_of::<virtio_net_hdr>(), 0);
        self.buffer.extend(1u16.to_le_bytes());
        self.buffer.resize(self.header_size + size, 0);
        state
            .to_peer
            .read_exact(&mut self.buffer[self.header_size..])?;
        state.sizes.pop_front();

        let head = chain.head_index();
        let stored = chain
            .writer(&memory)
            .is_ok_and(|mut writer| writer.write_all(&self.buffer).is_ok());
        state.from_peer.undelivered += u64::from(!stored);
        vring.add_used(head, if stored { self.buffer.len() as u32 } else { 0 })?;
        Ok(true)
    }

    fn serve(
        &mut self,
        vring: &VringRwLock,
        step: fn(&mut Self, &VringRwLock) -> Result<bool>,
    ) -> Result<()> {
        // A peer that goes on adding buffers also goes on kicking.
        let mut served = 0;
        while served < MAX_QUEUE_SIZE && vring.get_ref().get_queue().ready() && step(self, vring)? {
            served += 1;
        }
        if served > 0 {
            vring.signal_used_queue()?;
            self.mailbox.wake_loop.write(1)?;
        }
        Ok(())
    }
}

impl VhostUserBackendMut for Backend {
    type Bitmap = ();
    type Vring = VringRwLock;

    fn num_queues(&self) -> usize {
        2
    }

    fn max_queue_size(&self) -> usize {
        MAX_QUEUE_SIZE
    }

    fn features(&self) -> u64 {
        FEATURES
    }

    fn acked_features(&mut self, features: u64) {
        self.header_size = match features & 1 << VIRTIO_F_VERSION_1 {
            0 => size_of::<virtio_net_hdr>(),
            _ => size_of::<virtio_net_hdr_v1>(),
        };
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::empty()
    }

    /// It is not offered.
    fn set_event_idx(&mut self, _: bool) {}

    fn update_memory(&mut self, memory: GuestMemoryAtomic<GuestMemoryMmap>) -> io::Result<()> {
        self.memory = memory;
        Ok(())
    }

    fn exit_event(&self, _: usize) -> Option<(EventConsumer, EventNotifier)> {
        new_event_consumer_and_notifier(EventFlag::NONBLOCK | EventFlag::CLOEXEC).ok()
    }

    fn handle_event(
        &mut self,
        event: u16,
        _: EventSet,
        vrings: &[VringRwLock],
        _: usize,
    ) -> io::Result<()> {
        let served = unless_missing(|| match event {
            TX_QUEUE => self.serve(&vrings[usize::from(TX_QUEUE)], Self::take_frame),
            _ => {
                let _ = self.mailbox.wake_worker.read();
                self.serve(&vrings[usize::from(RX_QUEUE)], Self::give_frame)
            }
        });
        let served = served.unwrap_or_else(|| {
            self.memory
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .replace(GuestMemoryMmap::new());
            Err(anyhow!("the file of its RAM is too short"))
        });
        // An error here would end the worker, and leave the peer unserved.
        if let Err(error) = served {
            log::warn!("a vhost-user peer has a broken ring: {error}");
            self.mailbox.state().from_peer.garbage += 1;
            self.mailbox.wake_loop.write(1)?;
        }
        Ok(())
    }
}

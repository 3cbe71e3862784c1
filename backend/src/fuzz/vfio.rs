//! The target for the vfio-user socket.

use std::io::Read;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use arbitrary::{Result, Unstructured};
use event_manager::{EventManager, SubscriberOps};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};
use vmm_sys_util::sock_ctrl_msg::ScmSocket;
use zerocopy::IntoBytes;

use super::rig::{busy_nic, fields, ram_with};
use crate::nic::SharedNic;
use crate::socket::Source;
use crate::stop::Stop;
use crate::vfio::VfioServer;

const MOST_MESSAGES: u16 = 100;
const REGION_READ: u16 = 9;
const REGION_WRITE: u16 = 10;
const NO_REPLY: u32 = 1 << 4;
const CONFIG: u32 = 7;

struct Client {
    stream: UnixStream,
    server: EventManager<VfioServer>,
    nic: SharedNic,
    stop: Stop,
}

/// Each message that wants a reply gets its own, whatever its fields and descriptors are.
/// Bytes that are no message may cost the connection.
pub fn vfio(input: &[u8]) {
    let (stream, theirs) = UnixStream::pair().unwrap();
    for end in [&stream, &theirs] {
        end.set_nonblocking(true).unwrap();
    }
    let (nic, stop) = (busy_nic(&[]), Stop::default());
    let mut server = EventManager::new().unwrap();
    let source = Source::Connected(theirs);
    server.add_subscriber(VfioServer::new(source, nic.clone(), stop.clone()));
    let mut client = Client {
        stream,
        server,
        nic,
        stop,
    };
    let (ram, irq) = (ram_with(&[0; 1 << 16]), EventFd::new(EFD_NONBLOCK).unwrap());
    let fds = [ram.as_raw_fd(), irq.as_raw_fd()];
    let input = &mut Unstructured::new(input);
    let last = input.bytes(input.len().min(40)).unwrap();
    for id in 0..MOST_MESSAGES {
        if input.is_empty() || client.send_any(id, input, fds).is_err() {
            break;
        }
    }
    let vendor = client.call(0, REGION_READ, 0, [0, 0, CONFIG, 2].as_bytes(), &[]);
    assert_eq!(vendor.len(), 18, "{vendor:?}");
    client.exchange(last, &fds);
}

impl Client {
    fn send_any(&mut self, id: u16, input: &mut Unstructured, fds: [RawFd; 2]) -> Result<()> {
        let command = input.int_in_range(0..=15)?;
        let widths: &[usize] = match command {
            1 => &[2, 2],
            2 | 5 => &[4, 4, 8, 8, 8],
            3 => &[4, 4, 8, 8],
            REGION_READ | REGION_WRITE => &[8, 4, 4],
            _ => &[4; 5],
        };
        let mut payload = fields(input, widths)?;
        if let (REGION_WRITE, Some(&count)) = (command, payload.get(12)) {
            payload.extend(input.bytes(count.into())?);
        }
        let flags = *input.choose(&[0, 0, 0, 0, NO_REPLY, NO_REPLY, 1, 1 << 5])?;
        let count = *input.choose(&[0, 0, 1, 1, 2, 16])?;
        let fds: Result<Vec<_>> = (0..count).map(|_| input.choose(&fds).copied()).collect();
        self.call(id, command, flags, &payload, &fds?);
        Ok(())
    }

    fn call(&mut self, id: u16, command: u16, flags: u32, body: &[u8], fds: &[RawFd]) -> Vec<u8> {
        let (names, rest) = ([id, command], [16 + body.len() as u32, flags, 0]);
        let reply = self.exchange(&[names.as_bytes(), rest.as_bytes(), body].concat(), fds);
        assert!(self.stop.take().is_none(), "the client has been dropped");
        if flags & NO_REPLY != 0 {
            assert!(reply.is_empty(), "{reply:?}");
            return reply;
        }
        let size = reply.len() as u32;
        assert_eq!(reply[..8], [names.as_bytes(), size.as_bytes()].concat());
        reply[16..].to_vec()
    }

    fn exchange(&mut self, message: &[u8], fds: &[RawFd]) -> Vec<u8> {
        self.stream.send_with_fds(&[message], fds).unwrap();
        let mut reply = Vec::new();
        while self.server.run_with_timeout(0).unwrap() > 0 {
            self.nic.lock().run();
            // It ends with an error once it has read all that there is.
            let _ = self.stream.read_to_end(&mut reply);
        }
        reply
    }
}

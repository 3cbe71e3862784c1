//! The device's control socket, as the guest sees it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use manasim_device::FaultRule;
use serde::Deserialize;
use serde_json::{Value, json};

use super::calls;
use super::port::Port;

pub fn control_path(nic: u8) -> String {
    format!("/run/manasim{nic}.ctl")
}

/// Shares one serial port, which leads to the real socket, among any clients.
pub struct Proxy {
    nic: u8,
    listener: UnixListener,
    port: Mutex<BufReader<Port>>,
}

impl Proxy {
    pub fn new(nic: u8, port: Port) -> Result<Self> {
        Ok(Self {
            nic,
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
            if let Some(reply) = (self.nic == 0).then(|| add_call_rule(&request)).flatten() {
                client.write_all(format!("{reply}\n").as_bytes())?;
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

/// Answers `request` if it adds a rule on the drivers' code, which needs the host's debugger.
fn add_call_rule(request: &[u8]) -> Option<Value> {
    #[derive(Deserialize)]
    struct Addition {
        version: u64,
        id: Option<Value>,
        command: String,
        rule: FaultRule,
    }

    let request: Addition = serde_json::from_slice(request).ok()?;
    (request.rule.call_site())
        .filter(|_| request.version == 1 && request.command == "fault-add")?;
    let mut reply = match calls::watch(Some(json!(request.rule).to_string())) {
        Ok(id) => json!({ "version": 1, "result": { "id": id } }),
        Err(error) => {
            let error = json!({ "code": "inapplicable", "message": format!("{error:#}") });
            json!({ "version": 1, "error": error })
        }
    };
    if let Some(id) = request.id {
        reply["id"] = id;
    }
    Some(reply)
}

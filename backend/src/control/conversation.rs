//! One client's lines, and the replies to them.

use serde_json::{Map, Value, json};

use super::commands::execute;
use super::protocol::{Failure, Outcome, Reply, VERSION};
use crate::nic::SharedNic;
use crate::outbox::Outbox;

const MAX_LINE: usize = 64 * 1024;

#[derive(Default)]
pub struct Conversation {
    /// The line so far. Of one that is too long, only the start is kept.
    line: Vec<u8>,
    pub outbox: Outbox,
}

impl Conversation {
    pub fn take(&mut self, bytes: &[u8], nic: &SharedNic) {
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

    pub(super) fn reply(&mut self, id: Option<Value>, outcome: Result<Value, Failure>) {
        let reply = Reply {
            version: VERSION,
            id,
            outcome: outcome.map_or_else(Outcome::Error, Outcome::Result),
        };
        self.outbox.push(format!("{}\n", json!(reply)).as_bytes());
    }
}

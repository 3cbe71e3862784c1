//! The few QMP commands that are needed.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
pub enum QmpError {
    #[error("QEMU has ended")]
    Ended,
    #[error("QEMU does not answer")]
    Silent,
    /// QEMU has taken the command, and what it should bring about has not come.
    #[error("the time ran out")]
    TimedOut,
    #[error("QEMU refused {command}: {why}")]
    Refused { command: String, why: String },
}

/// Who has told QEMU to end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shutdown {
    ByGuest,
    /// With QEMU's word for it, such as `host-signal`.
    ByHost(String),
}

pub enum RunState {
    Suspended,
    Off,
    Other,
}

pub struct Qmp {
    stream: BufReader<UnixStream>,
    /// A message can arrive in pieces, on both sides of a deadline.
    line: Vec<u8>,
    commands: u64,
    shutdown: Option<Shutdown>,
}

impl Qmp {
    pub fn new(mut stream: UnixStream) -> io::Result<Self> {
        // QEMU tells of no event before this.
        writeln!(stream, "{}", json!({ "execute": "qmp_capabilities" }))?;
        Ok(Self {
            stream: BufReader::new(stream),
            line: Vec::new(),
            commands: 0,
            shutdown: None,
        })
    }

    /// Runs a command, and waits for its reply and for `event` if one is named.
    pub fn execute(
        &mut self,
        command: &str,
        arguments: Value,
        event: Option<&dyn Fn(&Value) -> bool>,
        deadline: Instant,
    ) -> Result<(), QmpError> {
        self.call(command, arguments, event, deadline).map(drop)
    }

    pub fn run_state(&mut self, deadline: Instant) -> Result<RunState, QmpError> {
        let reply = self.call("query-status", json!({}), None, deadline)?;
        Ok(match reply["status"].as_str() {
            Some("suspended") => RunState::Suspended,
            Some("shutdown") => RunState::Off,
            _ => RunState::Other,
        })
    }

    /// The threads that run the guest's CPUs, as QEMU numbers them.
    pub fn cpu_threads(&mut self, deadline: Instant) -> Result<Vec<i64>, QmpError> {
        let reply = self.call("query-cpus-fast", json!({}), None, deadline)?;
        let cpus = reply.as_array().into_iter().flatten();
        Ok(cpus.filter_map(|cpu| cpu["thread-id"].as_i64()).collect())
    }

    /// The machine has been switched on again.
    pub fn forget_shutdown(&mut self) {
        self.shutdown.take_if(|by| *by == Shutdown::ByGuest);
    }

    fn call(
        &mut self,
        command: &str,
        arguments: Value,
        event: Option<&dyn Fn(&Value) -> bool>,
        deadline: Instant,
    ) -> Result<Value, QmpError> {
        let mut reply = Value::Null;
        self.commands += 1;
        let request = json!({ "execute": command, "arguments": arguments, "id": self.commands });
        writeln!(self.stream.get_mut(), "{request}").or(Err(QmpError::Ended))?;
        let (mut replied, mut happened) = (false, event.is_none());
        while !(replied && happened) {
            let message = match self.next(deadline) {
                Err(QmpError::Silent) if replied => Err(QmpError::TimedOut),
                message => message,
            }?;
            if message["id"] == self.commands {
                if let Some(why) = message["error"]["desc"].as_str() {
                    return Err(QmpError::Refused {
                        command: command.to_owned(),
                        why: why.to_owned(),
                    });
                }
                replied = true;
                reply = message["return"].clone();
            }
            happened |= event.is_some_and(|wanted| wanted(&message));
        }
        Ok(reply)
    }

    /// Reads all that a QEMU which has ended has left to say.
    pub fn shutdown(&mut self, deadline: Instant) -> Option<Shutdown> {
        while self.next(deadline).is_ok() {}
        self.shutdown.clone()
    }

    pub fn has_seen_shutdown(&self) -> bool {
        self.shutdown.is_some()
    }

    fn next(&mut self, deadline: Instant) -> Result<Value, QmpError> {
        let left = deadline.checked_duration_since(Instant::now());
        let timeout = Some(left.ok_or(QmpError::Silent)?);
        let limited = self.stream.get_ref().set_read_timeout(timeout);
        match limited.and_then(|()| self.stream.read_until(b'\n', &mut self.line)) {
            Ok(1..) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(QmpError::Silent),
            _ => return Err(QmpError::Ended),
        }
        // Only its end can cut a message short.
        let message = serde_json::from_slice(&std::mem::take(&mut self.line));
        let message: Value = message.or(Err(QmpError::Ended))?;
        if message["event"] == "SHUTDOWN" {
            let reason = message["data"]["reason"].as_str().unwrap_or_default();
            self.shutdown
                .get_or_insert(if message["data"]["guest"] == true {
                    Shutdown::ByGuest
                } else {
                    Shutdown::ByHost(reason.to_owned())
                });
        }
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The other end must stay open for a command to be written.
    fn qemu_that_says(lines: &[Value]) -> (Qmp, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        lines
            .iter()
            .for_each(|line| writeln!(theirs, "{line}").unwrap());
        (Qmp::new(ours).unwrap(), theirs)
    }

    #[test]
    fn a_refusal_is_told_from_a_guest_that_does_not_cooperate() {
        let outcome = |lines: &[Value]| {
            let deadline = Instant::now() + Duration::from_millis(500);
            let (mut qmp, _qemu) = qemu_that_says(lines);
            qmp.execute("it", json!({}), Some(&|_| false), deadline)
                .unwrap_err()
        };
        let refusal = json!({ "id": 1, "error": { "desc": "no" } });
        assert_eq!(outcome(&[refusal]).to_string(), "QEMU refused it: no");
        assert!(matches!(
            outcome(&[json!({ "id": 1, "return": {} })]),
            QmpError::TimedOut
        ));
        assert!(matches!(
            outcome(&[json!({ "return": {} })]),
            QmpError::Silent
        ));
    }

    #[test]
    fn a_signal_is_told_from_a_guest_that_reboots() {
        for (guest, expected) in [
            (true, Shutdown::ByGuest),
            (false, Shutdown::ByHost("why".into())),
        ] {
            let event = json!({ "event": "SHUTDOWN", "data": { "guest": guest, "reason": "why" } });
            let (mut qmp, qemu) = qemu_that_says(&[event]);
            qemu.shutdown(std::net::Shutdown::Both).unwrap();
            assert_eq!(
                qmp.shutdown(Instant::now() + Duration::from_secs(60)),
                Some(expected)
            );
        }
    }
}

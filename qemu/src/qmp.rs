//! The few QMP commands that are needed.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
#[error("QEMU has ended")]
pub struct QemuEnded;

pub struct Qmp {
    stream: BufReader<UnixStream>,
    negotiated: bool,
}

impl Qmp {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream: BufReader::new(stream),
            negotiated: false,
        }
    }

    /// Runs a command, and waits for its reply and for `event` if one is named.
    pub fn execute(
        &mut self,
        command: &str,
        arguments: Value,
        event: Option<&dyn Fn(&Value) -> bool>,
        deadline: Instant,
    ) -> Result<()> {
        if !std::mem::replace(&mut self.negotiated, true) {
            self.execute("qmp_capabilities", json!({}), None, deadline)?;
        }
        writeln!(
            self.stream.get_mut(),
            "{}",
            json!({ "execute": command, "arguments": arguments })
        )?;
        let (mut replied, mut happened) = (false, event.is_none());
        while !(replied && happened) {
            let message = self.next(deadline)?;
            if let Some(why) = message["error"]["desc"].as_str() {
                bail!("QEMU refused {command}: {why}");
            }
            replied |= message.get("return").is_some();
            happened |= event.is_some_and(|wanted| wanted(&message));
        }
        Ok(())
    }

    fn next(&mut self, deadline: Instant) -> Result<Value> {
        let left = deadline.checked_duration_since(Instant::now());
        self.stream
            .get_ref()
            .set_read_timeout(Some(left.context("the time ran out")?))?;
        let mut line = String::new();
        ensure!(
            self.stream
                .read_line(&mut line)
                .context("the time ran out")?
                > 0,
            QemuEnded
        );
        Ok(serde_json::from_str(&line)?)
    }
}

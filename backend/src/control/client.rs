//! The client's side of the control protocol.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde_json::Value;

use super::protocol::{Outcome, Query, Reply, StatusResult, VERSION};

const DEADLINE: Duration = Duration::from_secs(30);

/// Asks the server at `path` for its status.
pub fn status(path: &Path) -> Result<StatusResult> {
    Ok(serde_json::from_value(call(path, Query::Status {})?)?)
}

/// Sends one command, to which it adds the version, and returns its result.
pub fn call(path: &Path, command: impl Serialize) -> Result<Value> {
    let reply = exchange(path, command).with_context(|| {
        format!(
            "cannot talk to `manasim serve --control-path {}`",
            path.display()
        )
    })?;
    match reply.outcome {
        Outcome::Result(result) => Ok(result),
        Outcome::Error(failure) => Err(anyhow!(failure.message)),
    }
}

fn exchange(path: &Path, command: impl Serialize) -> Result<Reply> {
    let mut request = serde_json::to_value(command)?;
    request["version"] = VERSION.into();
    let mut stream = UnixStream::connect(path)?;
    stream.set_read_timeout(Some(DEADLINE))?;
    stream.write_all(format!("{request}\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream)
        .read_line(&mut line)
        .context("no answer came")?;
    ensure!(
        !line.is_empty(),
        "it closed the connection; is that the control socket?"
    );
    serde_json::from_str(&line).context("its answer is not in the control protocol")
}

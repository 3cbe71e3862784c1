//! The targets that read text: the control protocol and config files.

use manasim_device::{Config, Device};

use super::rig::busy_nic;
use crate::config_file;
use crate::control::{Conversation, StatusResult, describe};

/// Each line on the control socket of a busy device gets one line of JSON.
pub fn control(input: &[u8]) {
    let nic = busy_nic(&[]);
    let (mut talk, mut replies) = (Conversation::default(), Vec::new());
    for part in [input, b"\n", b"{\"version\":1,\"command\":\"status\"}\n"] {
        talk.take(part, &nic);
    }
    talk.outbox.flush(&mut replies).unwrap();
    let replies = String::from_utf8(replies).unwrap();
    let mut replies: Vec<serde_json::Value> = replies
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let status: StatusResult =
        serde_json::from_value(replies.pop().unwrap()["result"].take()).unwrap();
    describe(&status);
    let requests = input
        .split(|&byte| byte == b'\n')
        .filter(|line| !line.trim_ascii().is_empty());
    assert_eq!(replies.len(), requests.count());
}

/// A config file is refused with its line, or makes a device and can be written and read back.
pub fn config(input: &[u8]) {
    match config_file::parse("file", input) {
        Ok(config) => check_config(config),
        Err(error) => assert!(error.to_string().starts_with("file:"), "{error}"),
    }
}

/// What holds for every config that was read.
pub fn check_config(config: Config) {
    let text = config_file::to_config_file(&config).unwrap();
    assert_eq!(config_file::parse("file", text.as_bytes()).unwrap(), config);
    Device::new(config.for_device(255)).status();
}

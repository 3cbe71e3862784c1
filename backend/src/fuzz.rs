//! Fuzz targets. They are no part of the API.

use std::io::Write;

use manasim_device::exercise::fuzz::busy_device;
use manasim_device::{Config, Device};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::config_file;
use crate::control::{Conversation, StatusResult, describe};
use crate::memory::{Permissions, Source};
use crate::nic::SharedNic;
use crate::wire::Network;

/// Each line on the control socket of a busy device gets one line of JSON.
pub fn control(input: &[u8]) {
    let nic = SharedNic::new(Config::default(), Network::new(2, &[]).unwrap());
    let (device, memory) = busy_device();
    let mut file = std::fs::File::from(memfd_create("ram", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(&memory).unwrap();
    let source = Source {
        file: &file,
        offset: 0,
        is_shared: &|_, _| true,
    };
    let permissions = Permissions {
        read: true,
        write: true,
    };
    nic.lock()
        .bus
        .memory
        .map(0, memory.len() as u64, permissions, Some(source))
        .unwrap();
    nic.lock().device = device;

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

/// Calls `target` with seeded mutations of `samples`: the quick form of a fuzzer.
pub fn on_mutations(samples: &[&[u8]], rounds: u64, target: fn(&[u8])) {
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut input = random.choice(samples).unwrap().to_vec();
        for _ in 0..random.u8(..4) {
            let other = random.choice(samples).unwrap();
            let piece = other
                .iter()
                .skip(random.usize(..other.len()))
                .take(random.usize(..30))
                .copied();
            let noise = (random.u8(..4) == 0).then(|| random.u8(..));
            let start = random.usize(..=input.len());
            input.splice(
                start..input.len().min(start + random.usize(..10)),
                piece.chain(noise),
            );
        }
        let outcome = std::panic::catch_unwind(|| target(&input));
        assert!(outcome.is_ok(), "seed {seed}: {}", input.escape_ascii());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_line_gets_one_reply() {
        on_mutations(
            &[include_bytes!("../../fuzz/seeds/control/lines.jsonl")],
            500,
            control,
        );
    }

    #[test]
    fn any_config_file_is_read_or_refused_with_its_line() {
        on_mutations(
            &[include_bytes!("../../fuzz/seeds/files/config.toml")],
            5000,
            config,
        );
    }
}

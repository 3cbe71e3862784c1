//! A pcapng file of what the ports send and receive.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};

use crate::clock;

/// The most that a block has besides its frame, and that the header of a file or a port has.
const OVERHEAD: u64 = 64;

/// The values are those of pcapng's `epb_flags`.
#[derive(Clone, Copy)]
pub enum Direction {
    Inbound = 1,
    Outbound = 2,
}

/// Each port is an interface of the file.
pub struct Capture {
    writer: PcapNgWriter<BufWriter<File>>,
    /// How many more bytes the file may have.
    room: u64,
}

impl Capture {
    pub fn create(path: &Path, ports: usize, limit: u64) -> Result<Self> {
        let create = || {
            let mut writer = PcapNgWriter::new(BufWriter::new(File::create(path)?))?;
            for port in 0..ports {
                let mut interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0);
                interface.options.push(InterfaceDescriptionOption::IfName(
                    format!("port{port}").into(),
                ));
                writer.write_pcapng_block(interface)?;
            }
            writer.get_mut().flush()?;
            let room = limit.saturating_sub(OVERHEAD * (1 + ports as u64));
            anyhow::Ok(Self { writer, room })
        };
        create().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Returns whether the capture can go on.
    pub fn record(&mut self, port: usize, direction: Direction, frame: &[u8]) -> bool {
        if self.room < frame.len() as u64 + OVERHEAD {
            return self.flush()
                && succeeded(Err::<(), _>("it has reached the size of --pcap-limit"));
        }
        let written = self.writer.write_pcapng_block(EnhancedPacketBlock {
            interface_id: port as u32,
            timestamp: clock::unix_time(),
            original_len: frame.len() as u32,
            data: frame.into(),
            options: vec![EnhancedPacketOption::Flags(direction as u32)],
        });
        succeeded(written.map(|size| self.room -= size as u64))
    }

    /// Keeps the file readable at any moment. Returns whether it can go on.
    pub fn flush(&mut self) -> bool {
        succeeded(self.writer.get_mut().flush())
    }
}

fn succeeded<T>(written: Result<T, impl Display>) -> bool {
    written
        .inspect_err(|error| log::error!("the capture ends here: {error}"))
        .is_ok()
}

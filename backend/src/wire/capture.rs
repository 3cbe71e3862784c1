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

/// The values are those of pcapng's `epb_flags`.
#[derive(Clone, Copy)]
pub enum Direction {
    Inbound = 1,
    Outbound = 2,
}

/// Each port is an interface of the file.
pub struct Capture(PcapNgWriter<BufWriter<File>>);

impl Capture {
    pub fn create(path: &Path, ports: usize) -> Result<Self> {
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
            anyhow::Ok(Self(writer))
        };
        create().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Returns whether the capture can go on.
    pub fn record(&mut self, port: usize, direction: Direction, frame: &[u8]) -> bool {
        succeeded(self.0.write_pcapng_block(EnhancedPacketBlock {
            interface_id: port as u32,
            timestamp: clock::unix_time(),
            original_len: frame.len() as u32,
            data: frame.into(),
            options: vec![EnhancedPacketOption::Flags(direction as u32)],
        }))
    }

    /// Keeps the file readable at any moment. Returns whether it can go on.
    pub fn flush(&mut self) -> bool {
        succeeded(self.0.get_mut().flush())
    }
}

fn succeeded<T>(written: Result<T, impl Display>) -> bool {
    written
        .inspect_err(|error| log::error!("the capture ends here: {error}"))
        .is_ok()
}

//! What is left of a guest.

use std::path::PathBuf;

use manasim_qemu::{Frame, Kernel, Symbolizer};

use super::KernelLog;
use crate::verdict::frame_in;

const MAX_DECODED_FRAMES: usize = 1000;

pub struct Remains {
    pub log: KernelLog,
    /// The last status of each NIC, and its trace file.
    pub devices: Vec<anyhow::Result<manasim::Status>>,
    pub traces: Vec<PathBuf>,
    pub(super) kernel: Kernel,
    pub(super) out: PathBuf,
}

impl Remains {
    /// Looks up the call traces from line `first` on in the kernel's debug information.
    pub fn decode_from(&mut self, first: usize) {
        let Some(mut symbolizer) = Symbolizer::new(&self.kernel) else {
            return;
        };
        let lines = self.log.lines.iter().enumerate().skip(first);
        let frames = lines.filter_map(|(index, line)| {
            Some((
                index,
                Frame::parse(frame_in(line)?, line.starts_with("RIP"))?,
            ))
        });
        let (lines, frames): (Vec<_>, Vec<_>) = frames.take(MAX_DECODED_FRAMES).unzip();
        let places = lines.into_iter().zip(symbolizer.locate(&frames));
        self.log.places = places
            .filter_map(|(line, place)| Some((line, place?)))
            .collect();

        let stamps = self.log.stamps.iter().enumerate();
        let text: String = stamps
            .map(|(line, stamp)| format!("[{:12.6}] {}\n", stamp.logged, self.log.decoded(line)))
            .collect();
        // The verdict does not depend on this file.
        let _ = std::fs::write(self.out.join("kernel-decoded.log"), text);
    }
}

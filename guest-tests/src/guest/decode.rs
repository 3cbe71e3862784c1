//! Looking call traces up in the kernel's debug information.

use std::path::Path;

use manasim_subject::{Frame, Kernel};

use crate::kernel_log::{KernelLog, frame_in};

const MAX_DECODED_FRAMES: usize = 1000;

/// Finds the places of the frames from line `first` on, and writes the log with them to `out`.
pub fn decode_frames(log: &mut KernelLog, first: usize, kernel: &Kernel, out: &Path) {
    let lines = log.lines.iter().enumerate().skip(first);
    let frames = lines.filter_map(|(index, line)| {
        Some((
            index,
            Frame::parse(
                frame_in(line)?,
                line.starts_with("RIP") || line.ends_with(" (P)"),
            )?,
        ))
    });
    let (lines, frames): (Vec<_>, Vec<_>) = frames.take(MAX_DECODED_FRAMES).unzip();
    let mut places = kernel.locate(&frames);
    log.places = (lines.into_iter().zip(places.found))
        .filter_map(|(line, place)| Some((line, place?)))
        .collect();
    let why = |driver: &String| {
        let why = places.obstacles.remove(driver)?;
        Some(format!("the frames in {driver} have no lines: {why}"))
    };
    log.unplaced = kernel.driver_names().iter().filter_map(why).collect();
    if log.places.is_empty() {
        return;
    }

    let stamps = log.stamps.iter().enumerate();
    let text: String = stamps
        .map(|(line, stamp)| format!("[{:12.6}] {}\n", stamp.logged, log.decoded(line)))
        .collect();
    // The verdict does not depend on this file.
    let _ = std::fs::write(out.join("kernel-decoded.log"), text);
}

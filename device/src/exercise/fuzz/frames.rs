//! Actions on the wire.

use arbitrary::{Result, Unstructured};

use super::input::{damage, number};
use super::rig::Rig;
use crate::roce::frame::reseal;
use crate::test_driver::frames::{V4, V6, icmp, pattern, tcp, udp};

/// All headers of a frame lie within so many bytes.
const HEADERS: usize = 100;

pub fn any_frame(input: &mut Unstructured) -> Result<Vec<u8>> {
    let (ends, payload) = (
        *input.choose(&[V4, V6])?,
        pattern(number(input)? as usize % 10_000),
    );
    let mut frame = match input.int_in_range(0..=3)? {
        0 => tcp(ends, &payload),
        1 => udp(ends, &payload),
        2 => icmp(V4),
        _ => Vec::new(),
    };
    // Such as a VLAN tag, IP options or an extension header.
    if input.ratio(1, 4)? {
        let (place, size) = (
            input.int_in_range(0..=frame.len().min(HEADERS))?,
            input.int_in_range(0..=24)?,
        );
        frame.splice(
            place..place,
            input.bytes(size.min(input.len()))?.iter().copied(),
        );
    }
    damage_headers(input, &mut frame).map(|()| frame)
}

fn damage_headers(input: &mut Unstructured, frame: &mut Vec<u8>) -> Result<()> {
    let size = frame.len().min(HEADERS);
    damage(input, &mut frame[..size])?;
    if input.ratio(1, 16)? {
        frame.resize(number(input)? as usize % 0x2_0000, 0);
    }
    Ok(())
}

impl Rig {
    pub fn arrive(&mut self, input: &mut Unstructured) -> Result<()> {
        let (frame, port) = (any_frame(input)?, *input.choose(&[0, 0, 0, 1, 99])?);
        let driver = self.driver();
        for _ in 0..input.int_in_range(1..=9)? {
            driver.device.receive(&mut driver.machine, port, &frame);
        }
        driver.settle();
        Ok(())
    }

    /// Loses, repeats or alters one of a side's RoCE frames. Its ICRC mostly vouches for it.
    pub fn carry_damaged(&mut self, input: &mut Unstructured) -> Result<()> {
        let side = input.choose_index(2)?;
        let frames = &mut self.nodes[side].driver.machine.frames;
        let Ok(index) = input.choose_index(frames.len()) else {
            return Ok(());
        };
        let (_, mut frame) = if input.arbitrary()? {
            frames.remove(index)
        } else {
            frames[index].clone()
        };
        damage_headers(input, &mut frame)?;
        if input.ratio(15, 16)? {
            reseal(&mut frame);
        }
        for _ in 0..input.int_in_range(0..=2)? {
            self.nodes[1 - side].receive(&frame);
        }
        self.nodes[1 - side].driver.settle();
        Ok(())
    }
}

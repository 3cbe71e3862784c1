//! Actions on registers, doorbells and the memory of rings.

use arbitrary::{Result, Unstructured};
use zerocopy::{FromZeros, IntoBytes};

use super::input::{damage, number};
use super::rig::Rig;
use crate::Region;
use crate::bar::SHM_OFFSET;
use crate::protocol::PAGE_SIZE;
use crate::protocol::bootstrap::{SmcHeader, SmcMessage};
use crate::protocol::queue::{DoorbellRegister, WQE_BU_SIZE};

impl Rig {
    pub fn access(&mut self, input: &mut Unstructured) -> Result<()> {
        let region = *input.choose(&[Region::Config, Region::Bar0, Region::Bar2])?;
        let offset = number(input)?.wrapping_add(*input.choose(&[0, SHM_OFFSET])?);
        let mut data = number(input)?.to_le_bytes();
        let data = &mut data[..input.int_in_range(0..=8)?];
        self.is_unguarded = true;
        if input.arbitrary()? {
            self.driver().device.write(region, offset, data)
        } else {
            self.driver().device.read(region, offset, data)
        }
        self.driver().settle();
        Ok(())
    }

    /// A doorbell of any kind for any ring, near where its pointer is.
    pub fn ring(&mut self, input: &mut Unstructured) -> Result<()> {
        use DoorbellRegister as R;
        let register = *input.choose(&[
            R::SQ,
            R::RQ,
            R::RQ_CLIENT,
            R::CQ,
            R::EQ,
            R::DIM,
            R::SHORT_SQ,
            R::SHORT_RQ,
            R::SHORT_CQ,
            R::SHORT_EQ,
        ])?;
        let ring = self.any_ring(input)?;
        let distance = (number(input)? as u32).wrapping_mul(*input.choose(&[WQE_BU_SIZE, 1])?);
        let mut value = [ring.id, ring.count.wrapping_add(distance)];
        damage(input, value.as_mut_bytes())?;
        let size = *input.choose(&[8, 4])?;
        self.driver()
            .write_doorbell(register, &value.as_bytes()[..size]);
        Ok(())
    }

    /// Writes into a ring, from where the driver would write next.
    pub fn scribble(&mut self, input: &mut Unstructured) -> Result<()> {
        let ring = self.any_ring(input)?;
        self.is_unguarded = true;
        let memory = self
            .driver()
            .machine
            .at(ring.address, ring.size as usize)
            .unwrap();
        let bytes: &[u8] = input.arbitrary()?;
        let places = memory.iter_mut().skip((ring.count % ring.size) as usize);
        places.zip(bytes).for_each(|(place, byte)| *place = *byte);
        Ok(())
    }

    /// A message on the shared memory, with an HWC's rings at any pages.
    pub fn bootstrap(&mut self, input: &mut Unstructured) -> Result<()> {
        let mut message = SmcMessage::new_zeroed();
        for frame in &mut message.frames_low {
            frame.copy_from_slice(&(self.any_ring(input)?.address / PAGE_SIZE).as_bytes()[..6]);
        }
        message.header = SmcHeader::new().with_msg_type(input.int_in_range(0..=5)?);
        damage(input, message.as_mut_bytes())?;
        self.is_unguarded = true;
        self.driver()
            .device
            .write(Region::Bar0, SHM_OFFSET, message.as_bytes());
        self.driver().settle();
        Ok(())
    }
}

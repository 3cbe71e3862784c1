//! Series of doorbells and completions that single random actions would hardly ever make.

use arbitrary::{Result, Unstructured};
use zerocopy::IntoBytes;

use super::rig::Rig;
use crate::protocol::message::{DeviceType, Opcode};
use crate::protocol::queue::{Cqe, DoorbellRegister, WqeFlags};
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::{Ring, sge};

impl Rig {
    /// Arms the port's CQ with new and repeated tails, and sends in between. That loses arms,
    /// throttles the EQ, and with eight laps of sends stalls the CQ.
    pub fn arm_and_send(&mut self, input: &mut Unstructured) -> Result<()> {
        let (driver, port) = (&mut self.nodes[0].driver, &mut self.port);
        let frame = [sge(driver.store(&pattern(60)), port.key, 60)];
        let oob = port.oob();
        for _ in 0..input.int_in_range(1..=6)? {
            driver.arm_cq(port.tx.cq);
            let is_flood = input.arbitrary::<u8>()? == u8::MAX;
            let sends = if is_flood {
                8 * port.tx.cq.entries::<Cqe>() + 1
            } else {
                1
            };
            for _ in 0..sends {
                let (flags, short) = (WqeFlags::new(), &oob.as_bytes()[..8]);
                port.tx.wq.put(&mut driver.machine, flags, short, &frame);
                driver.ring_wq(DoorbellRegister::SQ, port.tx.wq);
            }
            driver.machine.frames.clear();
            if !input.arbitrary()? {
                port.tx.cq.count = port.tx.cq.count.wrapping_add(sends);
            }
            if input.arbitrary()? {
                driver.arm_eq(port.eq);
            }
        }
        Ok(())
    }

    /// Arms the RDMA CQ some of its lengths ahead.
    pub fn arm_far_ahead(&mut self, input: &mut Unstructured) -> Result<()> {
        let cq = self.nodes[0].cq;
        let count = cq
            .count
            .wrapping_add(input.int_in_range(0..=7)? * cq.entries::<Cqe>());
        self.driver().arm_cq(Ring { count, ..cq });
        Ok(())
    }

    /// Sends a request that names another CQ than the HWC's.
    pub fn misname_queue(&mut self, input: &mut Unstructured) -> Result<()> {
        let (driver, other) = (self.driver(), input.arbitrary::<u8>()?);
        driver.cq.id ^= u32::from(other);
        driver.post_request(Opcode::LIST_DEVICES, DeviceType::NONE, &[], 0);
        driver.cq.id ^= u32::from(other);
        Ok(())
    }
}

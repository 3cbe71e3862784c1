//! Actions that post WQEs with anything in them.

use arbitrary::{Result, Unstructured};
use zerocopy::{FromZeros, IntoBytes};

use super::frames::any_frame;
use super::input::{damage, number};
use super::rig::Rig;
use crate::protocol::eth::TxOob;
use crate::protocol::queue::{DoorbellRegister, Sge, WQE_BU_SIZE, WqeFlags};
use crate::protocol::rnic::GSI_QPN;
use crate::protocol::rnic_queue::{AddressOptions, AddressVector, SendControl, UdSendOob};
use crate::test_driver::hwc::{Driver, Ring, sge};
use crate::test_driver::rnic::{gid, mac};
use crate::test_driver::verbs::Node;

/// Damages the WQE that begins at `start`, and rings for it.
fn ring_damaged(
    input: &mut Unstructured,
    driver: &mut Driver,
    register: DoorbellRegister,
    ring: Ring,
    start: u32,
) -> Result<()> {
    let memory = driver.machine.at(ring.address, ring.size as usize).unwrap();
    let wqe = &mut memory[(start % ring.size) as usize..];
    let size = wqe.len().min(2 * WQE_BU_SIZE as usize);
    damage(input, &mut wqe[..size])?;
    driver.ring_wq(register, ring);
    Ok(())
}

impl Rig {
    pub fn send_frame(&mut self, input: &mut Unstructured) -> Result<()> {
        let (frame, driver, ring) = (
            any_frame(input)?,
            &mut self.nodes[0].driver,
            &mut self.port.tx.wq,
        );
        let (head, rest) = frame.split_at(number(input)? as usize % (frame.len() + 1));
        let sges = [head, rest].map(|part| sge(driver.store(part), self.port.key, part.len()));
        let flags = WqeFlags::new()
            .with_client_oob_in_sgl(input.arbitrary()?)
            .with_client_data_unit(number(input)? as u16 % 0x4000);
        let mut oob = TxOob::new_zeroed();
        // The offloads are chosen in the first byte of each half.
        (oob.as_mut_bytes()[0], oob.as_mut_bytes()[8]) = input.arbitrary()?;
        let start = ring.count;
        ring.put(
            &mut driver.machine,
            flags,
            &oob.as_bytes()[..*input.choose(&[8, 24])?],
            &sges,
        );
        ring_damaged(input, driver, DoorbellRegister::SQ, *ring, start)
    }

    pub fn post_damaged_work(&mut self, input: &mut Unstructured) -> Result<()> {
        let start = self.nodes[0].sq.count;
        self.stage_work(input, 0)?;
        let Node { driver, sq, .. } = &mut self.nodes[0];
        ring_damaged(input, driver, DoorbellRegister::SQ, *sq, start)
    }

    pub fn post_damaged_receive(&mut self, input: &mut Unstructured) -> Result<()> {
        let mut parts = self.parts(input, 0)?;
        let Node {
            driver,
            rq,
            read_rq,
            rnic,
            ..
        } = &mut self.nodes[0];
        let ring = match input.int_in_range(0..=3)? {
            0 => rq,
            1 => read_rq,
            2 => &mut rnic.gsi_rq,
            _ => {
                parts
                    .iter_mut()
                    .for_each(|part| part.mem_key = self.port.key);
                self.is_unguarded = true;
                &mut self.port.rx[0].wq
            }
        };
        let start = ring.count;
        ring.put(&mut driver.machine, WqeFlags::new(), &[0; 8], &parts);
        ring_damaged(input, driver, DoorbellRegister::RQ, *ring, start)
    }

    /// From either GSI queue pair to the other, or to itself.
    pub fn send_datagram(&mut self, input: &mut Unstructured) -> Result<()> {
        let (from, to) = (input.choose_index(2)?, input.choose_index(2)?);
        let (payload, room) = (self.part(input, from)?, self.part(input, to)?);
        let Node { driver, rnic, .. } = &mut self.nodes[to];
        rnic.gsi_rq
            .put(&mut driver.machine, WqeFlags::new(), &[0; 8], &[room]);
        driver.ring_wq(DoorbellRegister::RQ, rnic.gsi_rq);

        let is_ipv6 = self.nodes[from].address.is_ipv6();
        let [src_ip, dest_ip] = [from, to].map(|side| {
            let (_, mut ip) = gid(self.nodes[side].address);
            ip.rotate_left(if is_ipv6 { 0 } else { 4 });
            ip
        });
        let mut vector = AddressVector {
            src_ip,
            dest_ip,
            dest_mac: mac(&self.nodes[to].driver),
            options: AddressOptions::new()
                .with_hop_limit(64)
                .with_is_ipv6(is_ipv6),
            ..FromZeros::new_zeroed()
        };
        damage(input, vector.as_mut_bytes())?;
        let place = Sge {
            size: size_of::<AddressVector>() as u32,
            ..self.buffers[from]
        };
        self.nodes[from]
            .bytes(place)
            .copy_from_slice(vector.as_bytes());
        let oob = UdSendOob {
            control: SendControl::new()
                .with_wqe_type(input.int_in_range(0..=1)?)
                .with_signaled(true),
            remote_qpn: GSI_QPN.0,
            remote_qkey: *input.choose(&[0, 0x8001_0000])?,
            ..FromZeros::new_zeroed()
        };
        let Node { driver, rnic, .. } = &mut self.nodes[from];
        let start = rnic.gsi_sq.count;
        rnic.gsi_sq.put(
            &mut driver.machine,
            WqeFlags::new().with_client_oob_in_sgl(true),
            oob.as_bytes(),
            &[place, payload],
        );
        ring_damaged(input, driver, DoorbellRegister::SQ, rnic.gsi_sq, start)
    }
}

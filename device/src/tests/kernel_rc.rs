//! What Linux uses after 7.3: WQEs of a fixed size, the MMQ, and a GSI queue pair for each port.

use zerocopy::{FromZeros, IntoBytes};

use super::configured;
use crate::protocol::MemKey;
use crate::protocol::RegionHandle;
use crate::protocol::gdma::*;
use crate::protocol::message::{Opcode, StatusCode};
use crate::protocol::queue::*;
use crate::protocol::rnic::*;
use crate::protocol::rnic_queue::*;
use crate::test_driver::frames::pattern;
use crate::test_driver::hwc::{PAGE, sge};
use crate::test_driver::rnic::{ALL_ACCESS, Rnic};
use crate::test_driver::verbs::{Completion, Node, address, exchange, join};

const OK: VendorError = VendorError::OK;
/// Where a registered MR begins. It ends in its second page.
const IOVA: u64 = 0x7000_0f00;
const LENGTH: usize = 0x300;

fn connected() -> [Node; 2] {
    let mut nodes = [1, 2].map(|index| Node::new(index, address(index), QpType::RC));
    for node in &mut nodes {
        node.rnic.wqe_size_in_bu = Some(4);
        node.change_queue_pair();
    }
    join(&mut nodes);
    nodes
}

fn fmr_request(rnic: &Rnic, pages: u64) -> CreateMrReq {
    CreateMrReq {
        pd_handle: rnic.pd,
        mr_type: MrType::FMR,
        dma_region_handle: RegionHandle(pages << 32),
        ..FromZeros::new_zeroed()
    }
}

/// An MR for fast registration, and what registers it over two pages in reverse order.
struct Fmr {
    whole: Sge,
    pages: Sge,
    description: Sge,
}

impl Fmr {
    fn new(node: &mut Node, room: u64) -> Self {
        let request = fmr_request(&node.rnic, room);
        let created: CreateMrResp = node.driver.request(Opcode::CREATE_MR, &request);
        let (pages, description) = (node.buffer(2 * PAGE), node.buffer(128));
        let entry = FmrMstEntry {
            access_right: (ALL_ACCESS | ACCESS_INVALIDATE) as u8,
            addr_type: MrType::GVA.0 as u8,
            start_va: IOVA,
            length: LENGTH as u64,
            ..FromZeros::new_zeroed()
        };
        let ptes = [pages.address + PAGE as u64, pages.address].map(|page| page | PTE_VALID);
        node.bytes(description)[..16].copy_from_slice(ptes.as_bytes());
        node.bytes(description)[64..].copy_from_slice(entry.as_bytes());
        Self {
            whole: sge(IOVA, MemKey(created.lkey.0 ^ 0x55), LENGTH),
            pages,
            description,
        }
    }

    fn contents(&self, node: &mut Node) -> Vec<u8> {
        let bytes = node.bytes(self.pages);
        [&bytes[2 * PAGE - 0x100..], &bytes[..LENGTH - 0x100]].concat()
    }

    fn manage(&self, node: &mut Node, kind: WqeType, fsn: u32, is_fenced: bool) {
        let oob = SendOob {
            control: control(kind, fsn),
            address_hi: self.whole.mem_key.0,
            ..FromZeros::new_zeroed()
        };
        let psn = node.psn_after(node.end_psns.len());
        let oob = [oob.as_bytes(), [0, psn, 0, 0].as_bytes()].concat();
        let flags = WqeFlags::new().with_fence(is_fenced);
        (node.mmq).put(&mut node.driver.machine, flags, &oob, &[self.description]);
        node.driver.ring_wq(DoorbellRegister::SQ, node.mmq);
    }
}

fn control(kind: WqeType, number: u32) -> SendControl {
    (SendControl::new().with_wqe_type(kind.0))
        .with_signaled(true)
        .with_psn(number)
}

/// The WQE is filled up with SGEs that no MR covers. It waits for the MMQ's WQEs before `fsn`.
fn send(node: &mut Node, kind: WqeType, local: Sge, remote: Sge, fsn: Option<u32>) {
    let psn = node.psn_after(node.end_psns.len());
    node.end_psns.push(psn + local.size.div_ceil(256));
    let oob = SendOob {
        control: control(kind, psn).with_fence(fsn.is_some()),
        ssn: 0,
        address_hi: remote.mem_key.0 * u32::from(kind == WqeType::RC_SEND_INV),
        address_low: remote.address as u32,
        rkey: remote.mem_key.0,
        dma_len: local.size,
    };
    let oob = [oob.as_bytes(), [0, fsn.unwrap_or(0), 0, 0].as_bytes()].concat();
    let format = WqeFormat::new().with_generation1(true).with_num_pad_sge(4);
    let flags = (WqeFlags::new().with_client_data_unit(256)).with_fence(fsn.is_some());
    let stale = sge(8, MemKey(8), 8);
    let sges = [local, stale, stale, stale, stale];
    (node.sq).put_as(&mut node.driver.machine, format, flags, &oob, &sges);
    node.ring_sq();
}

fn filled(node: &mut Node) -> Sge {
    let buffer = node.buffer(LENGTH);
    node.bytes(buffer).copy_from_slice(&pattern(LENGTH));
    buffer
}

#[test]
fn a_peer_writes_to_a_registered_mr_until_its_send_invalidates_it() {
    let [mut a, mut b] = connected();
    let (source, inbox, fmr) = (filled(&mut a), b.buffer(LENGTH), Fmr::new(&mut b, 2));
    fmr.manage(&mut b, WqeType::REG_MR, 1, false);
    b.post_receive(&[inbox]);
    for kind in [WqeType::WRITE, WqeType::RC_SEND_INV, WqeType::WRITE] {
        send(&mut a, kind, source, fmr.whole, None);
    }
    exchange(&mut a, &mut b);
    assert_eq!(fmr.contents(&mut b), pattern(LENGTH));
    let received = Completion::Received {
        kind: RdmaCqeType::RC_SEND_INV,
        length: LENGTH as u32,
        immediate: fmr.whole.mem_key.0,
    };
    assert_eq!(b.completions(), [Completion::Managed(1, OK), received]);
    let code = VendorError::RX_REMOTE_ACCESS_NAK;
    assert_eq!(
        a.completions().last(),
        Some(&Completion::SendFailed { sent: 2, code })
    );
}

#[test]
fn fences_order_the_two_queues_each_way() {
    let [mut a, mut b] = connected();
    let (fmr, target) = (Fmr::new(&mut a, 2), filled(&mut b));
    send(&mut a, WqeType::WRITE, fmr.whole, target, Some(2));
    assert_eq!((a.driver.machine.frames.len(), a.poll()), (0, None));
    fmr.manage(&mut a, WqeType::REG_MR, 1, false);
    fmr.manage(&mut a, WqeType::LOCAL_INV, 2, true);
    assert_eq!(a.completions(), [Completion::Managed(1, OK)]);
    exchange(&mut a, &mut b);
    assert_eq!(
        a.completions(),
        [Completion::Sent(1), Completion::Managed(2, OK)]
    );
    assert_eq!(b.bytes(target), [0; LENGTH]);

    fmr.manage(&mut a, WqeType::REG_MR, 3, false);
    assert_eq!(a.completions(), [Completion::Managed(3, OK)]);
}

#[test]
fn a_bad_registration_fails_on_the_mmq_alone() {
    use VendorError as E;
    type Spoil = fn(&mut Node, &mut Fmr);
    let cases: [(u64, Spoil, E); 6] = [
        (1, |_, _| (), E::TX_RDMA_ATB_CMD_PT_OVF),
        (
            2,
            |_, fmr| fmr.whole.mem_key.0 += 0x1000,
            E::TX_RDMA_ATB_CMD_TAG_MISMATCH_ERROR,
        ),
        (
            2,
            |_, fmr| fmr.whole = fmr.pages,
            E::TX_RDMA_ATB_CMD_ILLEGAL_CMD,
        ),
        (
            2,
            |node, fmr| node.bytes(fmr.description)[8] = 0,
            E::TX_RDMA_ATB_CMD_ILLEGAL_CMD,
        ),
        (
            2,
            |_, fmr| fmr.description.size = 63,
            E::TX_RDMA_ATB_CMD_ILLEGAL_CMD,
        ),
        (
            2,
            |_, fmr| fmr.description.size = 4097,
            E::TX_RDMA_ATB_CMD_PT_OVF,
        ),
    ];
    for (room, spoil, code) in cases {
        let [mut a, _] = connected();
        let mut fmr = Fmr::new(&mut a, room);
        spoil(&mut a, &mut fmr);
        send(&mut a, WqeType::WRITE, fmr.whole, fmr.whole, Some(2));
        fmr.manage(&mut a, WqeType::REG_MR, 1, false);
        assert_eq!(a.completions(), [Completion::Managed(1, code)]);
    }
}

#[test]
fn no_description_panics_the_device() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut outcomes = [0; 2];
    for _ in 0..300 {
        let [mut a, mut b] = connected();
        let (fmr, target) = (Fmr::new(&mut a, 2), filled(&mut b));
        let (start, byte) = (
            random.usize(..96),
            random.choice([0, 1, 0x13, 0xff]).unwrap(),
        );
        a.bytes(fmr.description)[start..][..random.usize(1..=16)].fill(byte);
        fmr.manage(&mut a, WqeType::REG_MR, 1, false);
        outcomes[usize::from(a.poll() == Some(Completion::Managed(1, OK)))] += 1;
        send(&mut a, WqeType::WRITE, fmr.whole, target, Some(2));
        exchange(&mut a, &mut b);
    }
    assert!(outcomes.iter().all(|&count| count > 30), "{outcomes:?}");
}

#[test]
fn a_wqe_of_another_size_fails() {
    let [mut a, _] = connected();
    a.post(WqeType::WRITE, &[], Sge::new_zeroed());
    let code = VendorError::TX_RDMA_MALFORMED_WQE_SIZE;
    assert_eq!(a.completions(), [Completion::SendFailed { sent: 0, code }]);
}

#[test]
fn each_port_has_one_gsi_queue_pair_and_an_old_device_has_neither_that_nor_fmrs() {
    for (profile, is_new) in [("current", true), ("old", false)] {
        let settings = format!("profile = '{profile}'\ncapabilities.rdma-error-cqes = true");
        let driver = &mut configured(&settings);
        let rnic = Rnic::open(driver);
        let is_done = |status| status == StatusCode::SUCCESS;
        let status = driver.status_of(Opcode::CREATE_MR, &fmr_request(&rnic, 1));
        assert_eq!(is_done(status), is_new);

        let (adapter, qp_handle) = (rnic.adapter, rnic.gsi.qp_handle);
        driver.request::<()>(Opcode::DESTROY_UD_QP, &DestroyQpReq { adapter, qp_handle });
        let made = [0, 1, 1, 2].map(|port| {
            let (mut request, _) = rnic.ud_request(driver, QpType::GSI);
            request.mac = [port, 0x41, 0x4e, 0x41, 0x4d, 0x02];
            request.flags = UD_QP_FLAG_CREATE_IN_INIT;
            is_done(driver.status_of(Opcode::CREATE_UD_QP, &request))
        });
        assert_eq!(made, [is_new, is_new, false, false]);
        let pairs = driver.device.status().rdma.unwrap().queue_pairs;
        assert!(pairs.iter().all(|pair| pair.state == "INIT"));
    }
}

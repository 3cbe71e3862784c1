//! The HWC, queues, regions and keys.

use zerocopy::{FromZeros, IntoBytes};

use crate::gdma::limits::MAX_REGION_PAGES;
use crate::protocol::eth::{CQ_NO_EQ, CqeType};
use crate::protocol::gdma::*;
use crate::protocol::message::{DeviceType, Opcode, StatusCode};
use crate::protocol::queue::*;
use crate::protocol::*;
use crate::test_driver::frames::{V4, pattern, udp};
use crate::test_driver::hwc::{Driver, PAGE, region_request, sge};
use crate::test_driver::port::{Port, VECTOR, wq_request};

fn create_mr(
    driver: &mut Driver,
    pd_handle: PdHandle,
    region: &[u8],
    access_flags: u32,
) -> CreateMrResp {
    let region: CreateDmaRegionResp = driver.request(Opcode::CREATE_DMA_REGION, region);
    let request = CreateMrReq {
        pd_handle,
        mr_type: MrType::GVA,
        dma_region_handle: region.dma_region_handle,
        virtual_address: VIRTUAL,
        access_flags,
        ..FromZeros::new_zeroed()
    };
    driver.request(Opcode::CREATE_MR, &request)
}

const VIRTUAL: u64 = 0x7f00_0000_0000;

/// A port that works in a user's PD, as it does under DPDK.
fn raw_port(driver: &mut Driver) -> (Port, PdHandle) {
    let port = Port::open(driver, 0);
    let pd: CreatePdResp = driver.request(Opcode::CREATE_PD, &CreatePdReq::new_zeroed());
    port.bind_pd(driver, pd.pd_id);
    (port, pd.pd_handle)
}

#[test]
fn the_hwc_goes_on_past_eight_laps_of_every_ring() {
    let mut driver = Driver::new();
    let requests = 9 * PAGE / size_of::<Eqe>();
    for _ in 0..requests {
        let list: ListDevicesResp = driver.request(Opcode::LIST_DEVICES, &());
        assert_eq!(
            (list.num_of_devs, list.devs[2].kind),
            (3, DeviceType::MANA_IB)
        );
    }
    assert_eq!(driver.machine.interrupts, vec![0; 1 + requests]);
}

#[test]
fn requests_that_cannot_be_served_get_their_own_errors() {
    let mut driver = Driver::new();
    assert_eq!(
        driver.status_of(Opcode(0x1234), &()),
        StatusCode::CMD_UNSUPPORTED
    );
    assert_eq!(
        driver.status_of(Opcode::ALLOCATE_RESOURCE_RANGE, &[27u32, 2, 0, 0]),
        StatusCode::CMD_UNSUPPORTED
    );
    assert_eq!(
        driver.status_of(Opcode::DESTROY_PD, &0u32),
        StatusCode::INVALID_PARAMETER
    );
    assert_eq!(
        driver.status_of(Opcode::DESTROY_PD, &0u64),
        StatusCode::INVALID_HANDLE
    );
    assert_eq!(
        driver.status_of(Opcode::QUERY_VPORT_CONFIG, &0u32),
        StatusCode::INVALID_DEVICE_STATE
    );
    assert_eq!(driver.device.status().refusals, 5);
}

#[test]
fn arming_is_one_shot_and_fires_at_once_behind_the_producer() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    let frame = udp(V4, b"x");
    let raised = |driver: &Driver| {
        driver
            .machine
            .interrupts
            .iter()
            .filter(|&&v| v == VECTOR)
            .count()
    };

    let unread = port.tx.cq;
    port.send(&mut driver, port.oob(), &frame).unwrap();
    assert_eq!(raised(&driver), 0, "an Ethernet CQ starts unarmed");
    driver.arm_cq(unread);
    assert_eq!(raised(&driver), 1);

    driver.arm_cq(port.tx.cq);
    port.send(&mut driver, port.oob(), &frame).unwrap();
    port.send(&mut driver, port.oob(), &frame).unwrap();
    assert_eq!(raised(&driver), 1, "the EQ has not been armed again");
    let event: Eqe = port.eq.take(&mut driver.machine).unwrap();
    assert_eq!(
        (event.kind, event.details[0]),
        (EqeType::COMPLETION, port.tx.cq.id)
    );
    driver.arm_eq(port.eq);
    assert_eq!(raised(&driver), 2);
    assert!(port.eq.take::<Eqe>(&mut driver.machine).is_some());
    assert!(
        port.eq.take::<Eqe>(&mut driver.machine).is_none(),
        "one event for two completions"
    );
}

#[test]
fn wqes_straddle_the_rings_end_and_a_polled_cq_needs_no_doorbell() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    let frame = pattern(100);
    let address = driver.store(&frame);
    // Five SGEs make 96 bytes, which do not divide the ring.
    let sges: Vec<_> = (0..5)
        .map(|part| sge(address + 20 * part, port.key, 20))
        .collect();
    for _ in 0..2000 {
        assert_eq!(
            port.post(&mut driver, WqeFlags::new(), port.oob(), &sges),
            Some(CqeType::TX_OKAY)
        );
        assert_eq!(driver.machine.frames.pop().unwrap().1, frame);
    }
}

#[test]
fn a_doorbell_that_is_wrong_is_counted_and_harms_nothing() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    let doorbell = WqDoorbell::new().with_id(port.tx.wq.id);
    driver.ring(
        DoorbellRegister::SQ,
        doorbell.with_tail_ptr(2 * PAGE as u32).into(),
    );
    driver.ring(DoorbellRegister::SQ, doorbell.with_id(999).into());
    let page = std::mem::replace(&mut driver.doorbell_page, DoorbellPage(900));
    driver.ring(DoorbellRegister::SQ, doorbell.into());
    driver.doorbell_page = page;
    assert_eq!(driver.device.status().refusals, 3);
    assert_eq!(
        port.send(&mut driver, port.oob(), &pattern(60)),
        Some(CqeType::TX_OKAY)
    );
}

#[test]
fn regions_of_every_page_size_translate_across_their_pages() {
    for page_type in (0..=10).chain([18, 19]) {
        let mut driver = Driver::new();
        let (mut port, pd) = raw_port(&mut driver);
        driver.machine.memory.resize(8 << 20, 0);
        let page_size = PAGE_SIZE << page_type;
        let frame = pattern(60);
        // The second page lies below the first, and both are bus address 0 if
        // they are too large for the test's memory.
        let (pages, offset) = match page_size {
            ..=0x40_0000 => ([(8 << 20) - page_size, 0], page_size - 30),
            _ => ([0, 0], 7 << 20),
        };
        let head = if pages[0] == 0 { 60 } else { 30 };
        driver
            .machine
            .at(pages[0] + offset, head)
            .unwrap()
            .copy_from_slice(&frame[..head]);
        driver
            .machine
            .at(0, 60 - head)
            .unwrap()
            .copy_from_slice(&frame[head..]);

        let region = region_request(60, offset as u32, page_type, 2, &pages);
        let mr = create_mr(&mut driver, pd, &region, ACCESS_LOCAL_READ);
        let sent = port.post(
            &mut driver,
            WqeFlags::new(),
            port.oob(),
            &[sge(VIRTUAL, mr.lkey, 60)],
        );
        assert_eq!(sent, Some(CqeType::TX_OKAY), "page type {page_type}");
        assert_eq!(driver.machine.frames, [(0, frame)]);
    }
}

#[test]
fn a_region_can_come_in_parts() {
    let mut driver = Driver::new();
    let first = region_request(3 * PAGE_SIZE, 0, 0, 3, &[0]);
    let (status, reply): (_, CreateDmaRegionResp) =
        driver.try_request(Opcode::CREATE_DMA_REGION, DeviceType::NONE, &first[..]);
    assert_eq!(status, StatusCode::MORE_ENTRIES);
    let more = DmaRegionAddPagesReq {
        dma_region_handle: reply.dma_region_handle,
        page_addr_list_len: 1,
        reserved: 0,
    };
    let more = [more.as_bytes(), PAGE_SIZE.as_bytes()].concat();
    for expected in [
        StatusCode::MORE_ENTRIES,
        StatusCode::SUCCESS,
        StatusCode::INVALID_PARAMETER,
    ] {
        assert_eq!(
            driver.status_of(Opcode::DMA_REGION_ADD_PAGES, &more[..]),
            expected
        );
    }
}

#[test]
fn impossible_regions_are_refused() {
    let mut driver = Driver::new();
    for (request, field) in [
        (region_request(1, 0, 11, 1, &[0]), "gdma_page_type"),
        (region_request(1, 4096, 0, 2, &[0, 0]), "offset_in_page"),
        (region_request(4096, 1, 0, 1, &[0]), "length"),
        (region_request(1, 0, 1, 1, &[4096]), "page address"),
        (region_request(1, 0, 0, u32::MAX, &[0]), "that many pages"),
    ] {
        assert_ne!(
            driver.status_of(Opcode::CREATE_DMA_REGION, &request[..]),
            StatusCode::SUCCESS
        );
        assert!(
            driver.last_refusal().contains(field),
            "{}",
            driver.last_refusal()
        );
    }
    assert_eq!(driver.device.status().objects.dma_regions, 0);
}

#[test]
fn the_pages_of_a_destroyed_region_can_be_had_again() {
    let mut driver = Driver::new();
    let all = region_request(1, 0, 0, MAX_REGION_PAGES as u32, &[]);
    let mut create = || {
        driver.try_request::<RegionHandle>(Opcode::CREATE_DMA_REGION, DeviceType::NONE, &all[..])
    };
    let (_, handle) = create();
    assert_eq!(create().0, StatusCode::INSUFFICIENT_RESOURCES);
    driver.request::<()>(Opcode::DESTROY_DMA_REGION, &handle);
    assert_eq!(
        driver.status_of(Opcode::CREATE_DMA_REGION, &all[..]),
        StatusCode::MORE_ENTRIES
    );
}

#[test]
fn a_queue_takes_over_its_regions_only_if_it_is_created() {
    let mut driver = Driver::new();
    let port = Port::open(&mut driver, 0);
    let (good, _) = wq_request(&mut driver, port.vport, QueueType::RQ, CQ_NO_EQ);
    let mut bad = good;
    bad.cq_size += PAGE as u32;
    assert_eq!(
        driver.status_of(Opcode::CREATE_WQ_OBJ, &bad),
        StatusCode::INVALID_PARAMETER
    );
    assert_eq!(driver.device.status().objects.dma_regions, 2);
    driver.request::<()>(Opcode::CREATE_WQ_OBJ, &good);
    assert_eq!(
        driver.status_of(Opcode::DESTROY_DMA_REGION, &good.wq_gdma_region),
        StatusCode::INVALID_HANDLE
    );
}

#[test]
fn keys_guard_their_pd_range_and_rights() {
    let mut driver = Driver::new();
    let (mut port, pd) = raw_port(&mut driver);
    let buffer = driver.store(&pattern(PAGE));
    let region = region_request(100, 0, 0, 1, &[buffer]);
    let mr = create_mr(&mut driver, pd, &region, ACCESS_LOCAL_READ);
    for (sge, why) in [
        (sge(buffer, port.key, 60), "another PD"),
        (sge(VIRTUAL, MemKey(mr.lkey.0 ^ 1), 60), "no MR"),
        (sge(VIRTUAL - 1, mr.lkey, 60), "does not cover"),
        (sge(VIRTUAL + 41, mr.lkey, 60), "does not cover"),
    ] {
        let sent = port.post(&mut driver, WqeFlags::new(), port.oob(), &[sge]);
        assert_eq!(sent, Some(CqeType::TX_HDR_PROCESSING_ERROR));
        assert!(
            driver.last_refusal().contains(why),
            "{}",
            driver.last_refusal()
        );
    }
    assert!(driver.machine.frames.is_empty());

    port.rx[0].wq.put(
        &mut driver.machine,
        WqeFlags::new(),
        &[0; 8],
        &[sge(VIRTUAL, mr.lkey, 100)],
    );
    driver.ring_wq(DoorbellRegister::RQ, port.rx[0].wq);
    let (_, completion) = port.arrive(&mut driver, &[0xff; 60]).unwrap();
    assert_eq!(completion.cqe_hdr.cqe_type(), CqeType::RX_TRUNCATED.0);
    assert_eq!(driver.machine.at(buffer, PAGE).unwrap(), pattern(PAGE));

    assert_eq!(
        driver.status_of(Opcode::DESTROY_PD, &pd),
        StatusCode::DEVICE_BUSY
    );
    driver.request::<()>(Opcode::DESTROY_MR, &mr.mr_handle);
    driver.request::<()>(Opcode::DESTROY_PD, &pd);
}

#[test]
fn a_freed_doorbell_page_is_not_the_next_to_be_given() {
    let mut driver = Driver::new();
    let one_page = [RESOURCE_DOORBELL_PAGE, 1, 1, 0];
    let first: u32 = driver.request(Opcode::ALLOCATE_RESOURCE_RANGE, &one_page);
    let mut free = |page| {
        driver.status_of(
            Opcode::DESTROY_RESOURCE_RANGE,
            &[RESOURCE_DOORBELL_PAGE, 1, page],
        )
    };
    assert_eq!(free(first), StatusCode::SUCCESS);
    assert_eq!(free(first), StatusCode::INVALID_HANDLE);
    assert_eq!(free(0), StatusCode::INVALID_PARAMETER, "it is the HWC's");
    assert_ne!(
        driver.request::<u32>(Opcode::ALLOCATE_RESOURCE_RANGE, &one_page),
        first
    );
}

#[test]
fn a_doorbell_page_begins_a_page_of_the_guest() {
    let mut driver = Driver::new();
    let mut allocate = |alignment: u32| -> u32 {
        let request = [RESOURCE_DOORBELL_PAGE, 1, alignment, 0];
        driver.request(Opcode::ALLOCATE_RESOURCE_RANGE, &request)
    };
    let pages = [4, 4, 1, 16].map(&mut allocate);
    assert_eq!(pages, [4, 8, 9, 16]);
}

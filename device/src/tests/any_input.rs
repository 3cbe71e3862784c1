//! Whatever a driver does, the device neither panics nor is ruined for the next.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use zerocopy::IntoBytes;

use super::frames::{V4, V6, pattern, tcp, udp};
use super::port::Port;
use crate::Region;
use crate::pci::reg;
use crate::protocol::eth::CqeType;
use crate::protocol::message::{DeviceType, Opcode};
use crate::protocol::queue::{DoorbellRegister, WqeFlags};
use crate::test_driver::hwc::{Driver, PAGE, sge};
use crate::test_driver::rnic::Rnic;

#[derive(Clone, Debug)]
enum Action {
    /// Its words are drawn from the live handles and from small numbers.
    Request(u32, u16, Vec<(Index, u32)>),
    Send(u32, u64, Vec<u8>),
    Receive(Vec<u8>),
    Doorbell(u16, u8, u32),
    Write(Region, u64, Vec<u8>),
    Reset,
}

fn frame() -> impl Strategy<Value = Vec<u8>> {
    let payload = pattern(200);
    let valid = select(vec![
        tcp(V4, &payload),
        tcp(V6, &payload),
        udp(V4, &payload),
        udp(V6, &payload),
    ]);
    (valid, vec((12..70usize, any::<u8>()), 0..4), 0..400usize).prop_map(
        |(mut frame, changes, length)| {
            changes
                .into_iter()
                .for_each(|(offset, byte)| frame[offset] = byte);
            frame.truncate(length);
            frame
        },
    )
}

fn action() -> impl Strategy<Value = Action> {
    let opcode = prop_oneof![0..34u32, 0x20001..0x2000du32, 0x30001..0x3000eu32];
    let number = prop_oneof![0..5u32, Just(4096), any::<u32>()];
    let registers = select(vec![0u16, 0x400, 0x800, 0x820, 0xff8]);
    let regions = select(vec![Region::Config, Region::Bar0, Region::Bar2]);
    let offset = prop_oneof![0..0x1030u64, any::<u64>()];
    prop_oneof![
        8 => (opcode, 0..4u16, vec((any::<Index>(), number.clone()), 0..24)).prop_map(|(a, b, c)| Action::Request(a, b, c)),
        4 => (any::<u32>(), 0..1u64 << 56, frame()).prop_map(|(a, b, c)| Action::Send(a, b, c)),
        4 => frame().prop_map(Action::Receive),
        2 => (registers, 0..16u8, number).prop_map(|(a, b, c)| Action::Doorbell(a, b, c)),
        1 => (regions, offset, vec(any::<u8>(), 0..9)).prop_map(|(a, b, c)| Action::Write(a, b, c)),
        1 => Just(Action::Reset),
    ]
}

fn act(driver: &mut Driver, port: &mut Port, handles: &[u64], action: Action) {
    match action {
        Action::Request(opcode, adapter, words) => {
            let word = |&(index, number): &(Index, u32)| match *index.get(handles) {
                0 => u64::from(number) | u64::from(number % 3) << 32,
                handle => handle,
            };
            let body: Vec<u64> = words.iter().map(word).collect();
            driver.post_request(Opcode(opcode), DeviceType(adapter), body.as_bytes(), 64);
            // A reply that is not taken leaves the next request waiting.
            let buffer = sge(driver.allocate(PAGE), driver.hwc_key, PAGE);
            driver
                .rq
                .put(&mut driver.machine, WqeFlags::new(), &[0; 8], &[buffer]);
            driver.ring_wq(DoorbellRegister::RQ, driver.rq);
        }
        Action::Send(flags, oob, frame) => {
            let buffer = sge(driver.store(&frame), port.key, frame.len());
            port.tx
                .wq
                .put(&mut driver.machine, flags.into(), oob.as_bytes(), &[buffer]);
            driver.ring_wq(DoorbellRegister::SQ, port.tx.wq);
        }
        Action::Receive(frame) => {
            port.give_buffer(driver, frame.len() % 2, 256);
            driver.device.receive(&mut driver.machine, 0, &frame);
        }
        Action::Doorbell(register, id, pointer) => {
            driver.ring(
                DoorbellRegister(register),
                u64::from(id) | u64::from(pointer) << 32,
            );
        }
        Action::Write(region, offset, data) => {
            driver.device.write(region, offset, &data);
            driver.device.read(region, offset, &mut [0; 8]);
        }
        Action::Reset => drop(
            driver
                .device
                .order(&mut driver.machine, crate::ServiceEvent::Reset),
        ),
    }
    driver.settle();
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_wild_driver_leaves_a_working_device(actions in vec(action(), 1..40)) {
        let mut driver = Driver::new();
        let mut port = Port::open(&mut driver, 0);
        let adapter = Rnic::open(&mut driver).adapter;
        let region = driver.region_ring(PAGE as u32).1;
        let handles = [0, 0, 0, 0, port.vport.0, port.tx.handle.0, port.rx[0].handle.0, adapter.0, region.0];
        for action in actions {
            act(&mut driver, &mut port, &handles, action);
        }

        driver.device.reset_function();
        driver.set_command(reg::COMMAND_MEMORY | reg::COMMAND_MASTER);
        driver.establish();
        let mut port = Port::open(&mut driver, 0);
        prop_assert_eq!(port.send(&mut driver, port.oob(), &pattern(60)), Some(CqeType::TX_OKAY));
    }
}

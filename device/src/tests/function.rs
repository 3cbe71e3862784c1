//! The PCI function.

use zerocopy::{FromBytes, IntoBytes};

use crate::pci::reg;
use crate::protocol::message::{DeviceType, Opcode};
use crate::test_driver::frames::{V4, udp};
use crate::test_driver::hwc::Driver;
use crate::test_driver::port::Port;
use crate::{Config, Region, ServiceError, State};

fn read<T: FromBytes + IntoBytes>(driver: &mut Driver, region: Region, offset: usize) -> T {
    let mut value = T::new_zeroed();
    driver
        .device
        .read(region, offset as u64, value.as_mut_bytes());
    value
}

#[test]
fn firmware_can_size_the_bars_but_not_change_the_identity() {
    let mut driver = Driver::power_on(Config::default());
    driver.device.write(Region::Config, 0, &[0xff; 0x40]);
    assert_eq!(read::<u32>(&mut driver, Region::Config, 0), 0x00ba_1414);
    for (register, region) in [
        (reg::BASE_ADDRESS_0, Region::Bar0),
        (reg::BASE_ADDRESS_2, Region::Bar2),
    ] {
        assert_eq!(
            read::<u64>(&mut driver, Region::Config, register),
            region.size().wrapping_neg() | 0xc
        );
    }
}

#[test]
fn registers_read_as_all_ones_unless_memory_is_enabled() {
    let mut driver = Driver::power_on(Config::default());
    assert_eq!(read::<u32>(&mut driver, Region::Bar0, 0x10), 4096);
    driver.set_command(0);
    assert_eq!(read::<u32>(&mut driver, Region::Bar0, 0x10), u32::MAX);
}

#[test]
fn without_bus_mastering_work_waits_and_frames_are_dropped() {
    let mut driver = Driver::new();
    let mut port = Port::open(&mut driver, 0);
    port.give_buffer(&mut driver, 0, 2048);
    port.give_buffer(&mut driver, 1, 2048);
    driver.set_command(reg::COMMAND_MEMORY);
    let before = (driver.machine.accesses, driver.machine.interrupts.len());

    driver.post_request(Opcode::LIST_DEVICES, DeviceType::NONE, &[], 0);
    assert!(port.arrive(&mut driver, &udp(V4, b"lost")).is_none());
    assert_eq!(
        driver
            .device
            .order(&mut driver.machine, crate::ServiceEvent::Reset),
        Err(ServiceError::NotBusMaster)
    );
    assert_eq!(
        (driver.machine.accesses, driver.machine.interrupts.len()),
        before
    );

    driver.set_command(reg::COMMAND_MEMORY | reg::COMMAND_MASTER);
    driver.settle();
    assert!(driver.take_reply().is_some());
}

#[test]
fn without_bus_mastering_no_hwc_is_established() {
    let mut driver = Driver::power_on(Config::default());
    driver.set_command(reg::COMMAND_MEMORY);
    assert_ne!(driver.try_establish(), 0);
    assert_eq!(driver.machine.accesses, 0);
}

#[test]
fn an_flr_clears_the_objects_and_the_configuration() {
    let mut driver = Driver::new();
    Port::open(&mut driver, 0);
    driver.device.write(
        Region::Config,
        reg::EXP_DEVCTL as u64,
        reg::EXP_DEVCTL_BCR_FLR.as_bytes(),
    );
    let status = driver.device.status();
    assert_eq!(
        (status.state, status.objects),
        (State::Idle, Default::default())
    );
    assert_eq!(read::<u16>(&mut driver, Region::Config, reg::COMMAND), 0);

    driver.set_command(reg::COMMAND_MEMORY | reg::COMMAND_MASTER);
    driver.establish();
    Port::open(&mut driver, 0);
}

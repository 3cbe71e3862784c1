//! Fuzz targets. Each reads its input as a series of actions on two devices
//! that have their HWCs, an open port and connected queue pairs.

mod doorbells;
mod frames;
mod input;
mod registers;
mod requests;
mod rig;
mod wqes;

use arbitrary::{Result, Unstructured};

pub use self::input::number;
use self::rig::Rig;
use crate::Device;

type Action = fn(&mut Rig, &mut Unstructured) -> Result<()>;

const MAX_ACTIONS: usize = 100;

/// What keeps the devices busy in every target.
const ORDINARY: &[Action] = &[
    Rig::carry,
    Rig::wait,
    Rig::post_work,
    Rig::post_receive,
    Rig::give_buffer,
];

/// Register accesses and doorbells, over any contents of memory.
pub fn registers(input: &[u8]) {
    run(
        input,
        &[
            Rig::access,
            Rig::ring,
            Rig::arm_and_send,
            Rig::arm_far_ahead,
            Rig::misname_queue,
            Rig::scribble,
            Rig::bootstrap,
            Rig::order,
            Rig::add_rule,
            Rig::send_frame,
        ],
    );
}

/// Requests on the HWC, with fault rules and service events between them.
pub fn requests(input: &[u8]) {
    run(
        input,
        &[
            Rig::request,
            Rig::request,
            Rig::request,
            Rig::request,
            Rig::order,
            Rig::add_rule,
            Rig::send_frame,
            Rig::arrive,
        ],
    );
}

/// The WQEs of Ethernet, of connected queue pairs and of datagrams.
pub fn wqes(input: &[u8]) {
    run(
        input,
        &[
            Rig::send_frame,
            Rig::post_damaged_work,
            Rig::post_damaged_receive,
            Rig::send_datagram,
            Rig::ring,
            Rig::order,
            Rig::arrive,
        ],
    );
}

/// Ethernet and RoCE frames from the wire.
pub fn frames(input: &[u8]) {
    run(
        input,
        &[
            Rig::arrive,
            Rig::carry_damaged,
            Rig::carry_damaged,
            Rig::send_datagram,
            Rig::steer,
        ],
    );
}

/// A device in full use and its guest's memory, for the targets of the device's owner.
pub fn busy_device() -> (Device, Vec<u8>) {
    let [node, _] = Rig::new(&mut Unstructured::new(&[]))
        .expect("no input means the defaults")
        .nodes;
    (node.driver.device, node.driver.machine.memory)
}

fn run(input: &[u8], own: &[Action]) {
    let input = &mut Unstructured::new(input);
    let Ok(mut rig) = Rig::new(input) else { return };
    let actions = [own, ORDINARY].concat();
    for _ in 0..MAX_ACTIONS {
        if input.is_empty()
            || input
                .choose(&actions)
                .and_then(|act| act(&mut rig, input))
                .is_err()
        {
            break;
        }
    }
    rig.check();
}

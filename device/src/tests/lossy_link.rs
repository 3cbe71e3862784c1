//! Two transports on a link that loses, repeats, corrupts and reorders frames,
//! on simulated time.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::protocol::queue::{DoorbellRegister, Sge};
use crate::protocol::rnic::QpType;
use crate::protocol::rnic_queue::{RdmaCqeType, VendorError, WqeType};
use crate::test_driver::verbs::{Completion, IMMEDIATE, Node};

const LATENCY: Duration = Duration::from_micros(50);

/// The chances, in percent, of what may happen to a frame.
#[derive(Clone, Copy, Debug)]
struct Weather {
    lose: u32,
    corrupt: u32,
    repeat: u32,
    delay: u32,
    seed: u64,
}

struct Link {
    weather: Weather,
    random: fastrand::Rng,
    /// By time of arrival and serial number, each with the node that it is for.
    frames: BTreeMap<(Duration, u64), (usize, Vec<u8>)>,
    serial: u64,
}

impl Link {
    fn happens(&mut self, percent: u32) -> bool {
        self.random.u32(..100) < percent
    }

    fn send(&mut self, now: Duration, to: usize, mut frame: Vec<u8>) {
        if self.happens(self.weather.corrupt) {
            let at = frame.len() - 1 - self.random.usize(..16);
            frame[at] ^= 1 << self.random.u32(..3);
        }
        for _ in 0..1 + u32::from(self.happens(self.weather.repeat)) {
            let stretch = if self.happens(self.weather.delay) {
                self.random.u32(2..20)
            } else {
                1
            };
            if !self.happens(self.weather.lose) {
                self.serial += 1;
                self.frames
                    .insert((now + LATENCY * stretch, self.serial), (to, frame.clone()));
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Work {
    kind: WqeType,
    size: usize,
    fence: bool,
}

/// A work with its buffers at the node that posts it and at the other.
struct Posted {
    work: Work,
    local: Sge,
    remote: Sge,
    data: Vec<u8>,
}

impl Posted {
    fn receive(&self) -> Option<Completion> {
        let (kind, immediate) = match self.work.kind {
            WqeType::RC_SEND => (RdmaCqeType::RC_SEND, 0),
            WqeType::RC_SEND_IMM => (RdmaCqeType::RC_SEND_IMM, IMMEDIATE),
            WqeType::WRITE_IMM => (RdmaCqeType::RC_WRITE_IMM, IMMEDIATE),
            _ => return None,
        };
        Some(Completion::Received {
            kind,
            length: self.work.size as u32,
            immediate,
        })
    }
}

fn thirds(whole: Sge) -> [Sge; 3] {
    let cuts = [0, whole.size / 3, whole.size / 2, whole.size];
    [0, 1, 2].map(|index| Sge {
        address: whole.address + u64::from(cuts[index]),
        size: cuts[index + 1] - cuts[index],
        ..whole
    })
}

fn post(node: &mut Node, peer: &mut Node, work: Work, random: &mut fastrand::Rng) -> Posted {
    let (local, remote) = (node.buffer(work.size), peer.buffer(work.size));
    let data: Vec<u8> = (0..work.size).map(|_| random.u8(1..)).collect();
    match work.kind {
        WqeType::READ => peer.bytes(remote).copy_from_slice(&data),
        _ => node.bytes(local).copy_from_slice(&data),
    }
    node.stage(work.kind, &thirds(local), remote, work.fence);
    node.driver.ring_wq(DoorbellRegister::SQ, node.sq);
    Posted {
        work,
        local,
        remote,
        data,
    }
}

fn connect(kind: QpType, is_ipv4: bool, psn: u32) -> [Node; 2] {
    let address = |index: u8| -> IpAddr {
        if is_ipv4 {
            Ipv4Addr::new(192, 0, 2, index).into()
        } else {
            Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, index.into()).into()
        }
    };
    let [mut a, mut b] = [1, 2].map(|index| Node::new(index, address(index), kind));
    (a.attributes.sq_psn, b.attributes.sq_psn) = (psn, psn ^ 0x15);
    a.connect(&b);
    b.connect(&a);
    [a, b]
}

/// Moves time to the next thing that happens. Returns whether there is one.
fn step(nodes: &mut [Node; 2], link: &mut Link, now: &mut Duration) -> bool {
    for (index, node) in nodes.iter_mut().enumerate() {
        node.take_frames()
            .into_iter()
            .for_each(|frame| link.send(*now, 1 - index, frame));
    }
    let deadlines = nodes
        .iter()
        .filter_map(|node| node.driver.device.next_deadline());
    let Some(next) = deadlines
        .chain(link.frames.keys().next().map(|key| key.0))
        .min()
    else {
        return false;
    };
    *now = next;
    nodes
        .iter_mut()
        .for_each(|node| node.driver.device.set_time(next));
    while let Some(due) = link.frames.first_entry().filter(|due| due.key().0 <= next) {
        let (to, frame) = due.remove();
        nodes[to].receive(&frame);
    }
    nodes.iter_mut().for_each(|node| node.driver.settle());
    true
}

fn link(weather: Weather) -> Link {
    Link {
        weather,
        random: fastrand::Rng::with_seed(weather.seed),
        frames: BTreeMap::new(),
        serial: 0,
    }
}

/// Both nodes post `works`, and receives come late. Returns whether all completed.
fn run_reliably(works: &[Work], weather: Weather, is_ipv4: bool, psn: u32) -> bool {
    let (mut nodes, mut link) = (connect(QpType::RC, is_ipv4, psn), link(weather));
    let [a, b] = &mut nodes;
    let posted: [Vec<_>; 2] = [
        works
            .iter()
            .map(|&work| post(a, b, work, &mut link.random))
            .collect(),
        works
            .iter()
            .rev()
            .map(|&work| post(b, a, work, &mut link.random))
            .collect(),
    ];
    let for_receives = |index: usize| {
        posted[1 - index]
            .iter()
            .filter(|posted| posted.receive().is_some())
    };
    let (mut to_post, mut to_come) = ([0, 1].map(for_receives), [0, 1].map(for_receives));
    let (mut now, mut sent, mut failed) = (Duration::ZERO, [0; 2], [false; 2]);
    while step(&mut nodes, &mut link, &mut now) {
        assert!(
            now < Duration::from_secs(3600),
            "the transport never comes to rest"
        );
        for (index, other) in [(0, 1), (1, 0)] {
            if link.happens(20)
                && let Some(next) = to_post[index].next()
            {
                nodes[index].post_receive(&thirds(next.remote));
            }
            for completion in nodes[index].completions() {
                let done = match completion {
                    Completion::Sent(done) => done,
                    Completion::SendFailed { sent, code } => {
                        assert_eq!(code, VendorError::TX_RETRY_LIMIT_EXCEEDED);
                        assert!(!std::mem::replace(&mut failed[index], true));
                        sent
                    }
                    Completion::ReceiveFailed(code) => {
                        assert!(failed[index] && code == VendorError::RX_NOT_EMPTY_ON_DISABLE);
                        continue;
                    }
                    received => {
                        let expected = to_come[index].next().expect("no message comes twice");
                        assert_eq!(Some(received), expected.receive());
                        assert!(nodes[index].bytes(expected.remote) == expected.data);
                        continue;
                    }
                };
                // The data is in place by the time of its completion, and then never written again.
                for work in &posted[index][sent[index]..done] {
                    assert!(
                        nodes[index].bytes(work.local) == work.data
                            && nodes[other].bytes(work.remote) == work.data
                    );
                    nodes[index].bytes(work.local).fill(0);
                }
                sent[index] = done;
            }
        }
    }
    for index in [0, 1] {
        assert!(
            failed[index] || sent[index] == works.len(),
            "a send neither completed nor failed"
        );
        assert_eq!(nodes[index].driver.device.status().refusals, 0);
        for work in &posted[index][..sent[index]] {
            assert!(nodes[index].bytes(work.local).iter().all(|&byte| byte == 0));
        }
    }
    failed == [false; 2] && to_come.iter_mut().all(|rest| rest.next().is_none())
}

fn works(kinds: &'static [WqeType]) -> impl Strategy<Value = Vec<Work>> {
    let size = prop_oneof![Just(0), 255..258usize, 0..3000usize, 0..60_000usize];
    let work = (select(kinds), size, any::<bool>()).prop_map(|(kind, size, fence)| Work {
        kind,
        size,
        fence,
    });
    vec(work, 1..16)
}

const EVERY_KIND: &[WqeType] = &[
    WqeType::RC_SEND,
    WqeType::RC_SEND_IMM,
    WqeType::WRITE,
    WqeType::WRITE_IMM,
    WqeType::READ,
    WqeType::READ,
];

fn weather(worst: u32) -> impl Strategy<Value = Weather> {
    (0..=worst, 0..2u32, 0..30u32, 0..=worst, any::<u64>()).prop_map(
        |(lose, corrupt, repeat, delay, seed)| Weather {
            lose,
            corrupt,
            repeat,
            delay,
            seed,
        },
    )
}

fn psn() -> impl Strategy<Value = u32> {
    prop_oneof![0..1u32 << 24, 0xff_ff00..1u32 << 24]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn in_mild_weather_everything_arrives_once_and_in_order(
        works in works(EVERY_KIND), weather in weather(5), is_ipv4: bool, psn in psn(),
    ) {
        prop_assert!(run_reliably(&works, weather, is_ipv4, psn));
    }

    #[test]
    fn in_any_weather_it_arrives_so_or_retries_run_out(
        works in works(EVERY_KIND), weather in weather(70), psn in psn(),
    ) {
        run_reliably(&works, weather, true, psn);
    }

    #[test]
    fn an_unreliable_message_arrives_whole_or_not_at_all(
        works in works(&[WqeType::RC_SEND]), weather in weather(3), psn in psn(),
    ) {
        let (mut nodes, mut link) = (connect(QpType::UC, true, psn), link(weather));
        let [a, b] = &mut nodes;
        let posted: Vec<_> = works.iter().map(|&work| post(a, b, work, &mut link.random)).collect();
        let buffers: Vec<_> = works.iter().map(|_| b.buffer(60_000)).collect();
        buffers.iter().for_each(|&buffer| b.post_receive(&[buffer]));
        let mut now = Duration::ZERO;
        while step(&mut nodes, &mut link, &mut now) {}

        let [a, b] = &mut nodes;
        prop_assert_eq!(a.completions().pop(), Some(Completion::Sent(works.len())));
        let completions = b.completions();
        if weather.lose + weather.corrupt + weather.delay + weather.repeat == 0 {
            prop_assert_eq!(completions.len(), works.len());
        }
        for (completion, buffer) in completions.into_iter().zip(buffers) {
            let Completion::Received { length, .. } = completion else { panic!("{completion:?}") };
            let data = &b.bytes(buffer)[..length as usize];
            prop_assert!(posted.iter().any(|posted| posted.data == data));
        }
    }
}

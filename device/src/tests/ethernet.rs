//! Sending, receiving and steering.

use etherparse::{NetSlice, SlicedPacket, TransportSlice};

use crate::protocol::eth::*;
use crate::protocol::message::{Opcode, StatusCode};
use crate::protocol::queue::WqeFlags;
use crate::test_driver::frames::*;
use crate::test_driver::hwc::{Driver, PAGE, sge};
use crate::test_driver::port::Port;

fn port() -> (Driver, Port) {
    let mut driver = Driver::new();
    let port = Port::open(&mut driver, 1);
    (driver, port)
}

#[test]
fn seeded_checksums_are_completed() {
    let (mut driver, mut port) = port();
    for ends in [V4, V6] {
        for (expected, is_tcp) in [
            (tcp(ends, &pattern(333)), true),
            (udp(ends, &pattern(333)), false),
        ] {
            let mut frame = expected.clone();
            seed(&mut frame, false);
            let mut oob = port.oob();
            oob.short = oob
                .short
                .with_comp_tcp_csum(is_tcp)
                .with_comp_udp_csum(!is_tcp);
            assert_eq!(port.send(&mut driver, oob, &frame), Some(CqeType::TX_OKAY));
            assert_eq!(driver.machine.frames.pop(), Some((1, expected)));
        }
    }
}

#[test]
fn tso_cuts_even_a_send_above_64_kib_into_valid_segments() {
    const MSS: usize = 1400;
    for ends in [V4, V6] {
        let (mut driver, mut port) = port();
        let payload = pattern(100_001);
        let mut header = tcp(ends, &[]);
        seed(&mut header, true);
        let sges = [&header, &payload].map(|part| sge(driver.store(part), port.key, part.len()));
        let flags = WqeFlags::new()
            .with_client_oob_in_sgl(true)
            .with_client_data_unit(MSS as u16);
        assert_eq!(
            port.post(&mut driver, flags, port.oob(), &sges),
            Some(CqeType::TX_OKAY)
        );

        let count = payload.len().div_ceil(MSS);
        assert_eq!(driver.machine.frames.len(), count);
        for (index, ((_, frame), part)) in driver
            .machine
            .frames
            .iter()
            .zip(payload.chunks(MSS))
            .enumerate()
        {
            let packet = SlicedPacket::from_ethernet(frame).unwrap();
            let Some(TransportSlice::Tcp(tcp)) = packet.transport else {
                panic!("not TCP")
            };
            let checksum = match packet.net.unwrap() {
                NetSlice::Ipv4(ip) => {
                    let ip = ip.header().to_header();
                    assert_eq!(
                        (ip.header_checksum, ip.identification),
                        (ip.calc_header_checksum(), index as u16)
                    );
                    tcp.calc_checksum_ipv4(ip.source, ip.destination)
                }
                NetSlice::Ipv6(ip) => {
                    assert_eq!(usize::from(ip.header().payload_length()), tcp.slice().len());
                    tcp.calc_checksum_ipv6(ip.header().source(), ip.header().destination())
                }
                NetSlice::Arp(_) => panic!("not IP"),
            };
            assert_eq!((tcp.payload(), tcp.checksum()), (part, checksum.unwrap()));
            assert_eq!(
                tcp.sequence_number(),
                SEQUENCE.wrapping_add((index * MSS) as u32)
            );
            let is_last = index + 1 == count;
            assert_eq!(
                (tcp.cwr(), tcp.psh(), tcp.fin()),
                (index == 0, is_last, is_last)
            );
        }
    }
}

#[test]
fn a_send_that_fails_gets_a_cqe_even_if_suppressed() {
    let (mut driver, mut port) = port();
    let mut quiet = port.oob();
    quiet.short.set_suppress_txcqe_gen(true);
    assert_eq!(port.send(&mut driver, quiet, &pattern(9014)), None);
    assert_eq!(
        port.send(&mut driver, quiet, &pattern(9015)),
        Some(CqeType::TX_MTU_DROP)
    );
    let mut oob = quiet;
    oob.short.set_comp_tcp_csum(true);
    assert_eq!(
        port.send(&mut driver, oob, &udp(V4, b"x")),
        Some(CqeType::TX_INVALID_OOB)
    );
    oob.short.set_short_vp_offset(0);
    assert_eq!(
        port.send(&mut driver, oob, &tcp(V4, b"x")),
        Some(CqeType::TX_VPORT_IDX_OUT_OF_RANGE)
    );
    assert_eq!(driver.machine.frames.len(), 1);

    let stats: QueryGfStatResp = driver.request(Opcode::QUERY_GF_STAT, &u64::MAX);
    assert_eq!((stats.hc_tx.bytes, stats.hc_tx.ucast_pkts), (9014, 1));
    assert_eq!(
        [
            stats.tx_err_mtu_violation,
            stats.tx_err_inval_oob,
            stats.tx_err_inval_vport_offset_pkt
        ],
        [1; 3]
    );
}

#[test]
fn a_vlan_tag_is_inserted_and_stripped() {
    let (mut driver, mut port) = port();
    let frame = pattern(60);
    let mut oob = port.oob();
    oob.short.set_pkt_fmt(LONG_PKT_FMT);
    oob.long = TxLongOob::new()
        .with_inject_vlan_pri_tag(true)
        .with_pcp(5)
        .with_vlan_id(0x123);
    port.send(&mut driver, oob, &frame).unwrap();
    let (_, tagged) = driver.machine.frames.pop().unwrap();
    assert_eq!(
        tagged,
        [&frame[..12], &[0x81, 0x00, 0xa1, 0x23], &frame[12..]].concat()
    );

    let buffer = port.give_buffer(&mut driver, 0, frame.len());
    let (_, completion) = port.arrive(&mut driver, &tagged).unwrap();
    assert_eq!(
        (
            completion.flags.vlantag_present(),
            completion.flags.vlan_id()
        ),
        (true, 0x123)
    );
    assert_eq!(completion.ppi.map(|packet| packet.pkt_len), [60, 0, 0, 0]);
    assert_eq!(driver.machine.at(buffer, frame.len()).unwrap(), frame);
}

#[test]
fn received_checksums_are_judged() {
    let (mut driver, mut port) = port();
    let mut judge = |frame: &[u8]| {
        let flags = port.receive(&mut driver, frame).1.flags;
        let verdict = |good, bad| (good || bad).then_some(good && !bad);
        [
            verdict(flags.iphdr_csum_succeed(), flags.iphdr_csum_fail()),
            verdict(flags.tcp_csum_succeed(), flags.tcp_csum_fail()),
            verdict(flags.udp_csum_succeed(), flags.udp_csum_fail()),
        ]
    };
    let spoil = |mut frame: Vec<u8>, from_end: usize| {
        *frame.iter_mut().nth_back(from_end).unwrap() ^= 1;
        frame
    };
    let (good, bad) = (Some(true), Some(false));
    for (ends, ip) in [(V4, good), (V6, None)] {
        assert_eq!(judge(&tcp(ends, b"odd")), [ip, good, None]);
        assert_eq!(judge(&udp(ends, b"odd")), [ip, None, good]);
        assert_eq!(judge(&spoil(tcp(ends, b"odd"), 0)), [ip, bad, None]);
        assert_eq!(judge(&spoil(udp(ends, b"odd"), 0)), [ip, None, bad]);
    }
    let padded = [udp(V4, b""), vec![0x55; 18]].concat();
    assert_eq!(judge(&padded), [good, None, good]);
    let ttl = 19;
    assert_eq!(judge(&spoil(udp(V4, b""), ttl)), [bad, None, good]);
    assert_eq!(judge(&tcp(V4, &pattern(99))[..80]), [good, None, None]);
    assert_eq!(judge(&pattern(60)), [None; 3]);
}

/// From Microsoft's "Verifying the RSS Hash Calculation".
#[test]
fn rss_gives_the_published_hashes_and_follows_the_table() {
    let (mut driver, mut port) = port();
    for (ends, of_addresses, with_ports) in [
        (
            ["66.9.149.187:2794", "161.142.100.80:1766"],
            0x323e8fc2,
            0x51ccc178,
        ),
        (
            ["199.92.111.2:14230", "65.69.140.83:4739"],
            0xd718262a,
            0xc626b0ea,
        ),
        (
            ["24.19.198.95:12898", "12.22.207.184:38024"],
            0xd2d0a5de,
            0x5c2b394a,
        ),
        (
            ["38.27.205.30:48228", "209.142.163.6:2217"],
            0x82989176,
            0xafc7327f,
        ),
        (
            ["153.39.163.191:44251", "202.188.127.2:1303"],
            0x5d1809c5,
            0x10e828a2,
        ),
        (
            ["[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766"],
            0x2cc18cd5,
            0x40207d3d,
        ),
        (
            ["[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739"],
            0x0f0c461c,
            0xdde51bbf,
        ),
        (
            [
                "[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251",
                "[fe80::200:f8ff:fe21:67cf]:38024",
            ],
            0x4b61e985,
            0x02d1feef,
        ),
    ] {
        for (frame, hash) in [
            (icmp(ends), of_addresses),
            (tcp(ends, b""), with_ports),
            (udp(ends, b""), with_ports),
        ] {
            let (queue, completion) = port.receive(&mut driver, &frame);
            assert_eq!(
                (completion.ppi[0].pkt_hash, queue),
                (hash, hash as usize % 2),
                "{ends:?}"
            );
        }
    }
}

#[test]
fn steering_changes_only_what_is_flagged_and_nothing_if_refused() {
    let (mut driver, mut port) = port();
    let frame = tcp(["66.9.149.187:2794", "161.142.100.80:1766"], b"");
    let swapped = [port.rx[1].handle, port.rx[0].handle];
    let table_only = port.steering(&swapped, |request| {
        (request.update_hashkey, request.hashkey) = (0, [0; HASH_KEY_SIZE]);
        request.rx_enable = TriState::UNKNOWN;
    });
    driver.request::<()>(Opcode::CONFIG_VPORT_RX, &table_only[..]);
    let to_an_sq = port.steering(&[port.tx.handle], |request| {
        request.rx_enable = TriState::FALSE
    });
    assert_eq!(
        driver.status_of(Opcode::CONFIG_VPORT_RX, &to_an_sq[..]),
        StatusCode::INVALID_PARAMETER
    );
    let (queue, completion) = port.receive(&mut driver, &frame);
    assert_eq!((queue, completion.ppi[0].pkt_hash), (1, 0x51ccc178));

    let no_rss = port.steering(&swapped, |request| request.rss_enable = TriState::FALSE);
    driver.request::<()>(Opcode::CONFIG_VPORT_RX, &no_rss[..]);
    let (queue, completion) = port.receive(&mut driver, &frame);
    assert_eq!((queue, completion.flags.hashtype()), (0, 0));
}

#[test]
fn frames_without_room_are_dropped_or_truncated_and_a_fence_takes_no_buffer() {
    let (mut driver, mut port) = port();
    let kind = |received: Option<(usize, RxCompOob)>| {
        received.map(|(_, oob)| CqeType(oob.cqe_hdr.cqe_type()))
    };
    assert_eq!(kind(port.arrive(&mut driver, &pattern(60))), None);
    port.give_buffer(&mut driver, 0, 59);
    port.give_buffer(&mut driver, 0, PAGE);
    assert_eq!(
        kind(port.arrive(&mut driver, &pattern(60))),
        Some(CqeType::RX_TRUNCATED)
    );
    driver.request::<()>(Opcode::FENCE_RQ, &port.rx[0].handle);
    assert_eq!(
        kind(port.take_received(&mut driver)),
        Some(CqeType::RX_OBJECT_FENCE)
    );
    assert_eq!(
        kind(port.arrive(&mut driver, &pattern(60))),
        Some(CqeType::RX_OKAY)
    );

    let counters = &driver.device.status().ports[1].counters;
    assert_eq!(
        (
            counters.rx_no_buffer,
            counters.rx_errors,
            counters.rx.total().frames
        ),
        (1, 1, 1)
    );
}

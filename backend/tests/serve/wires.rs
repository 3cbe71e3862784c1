//! Wires and their peers, joined by the switch.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use manasim_subject::ScratchFolder;
use serde_json::Value;

use crate::server::{Server, connect, manasim, stderr};

/// A broadcast of `size` bytes, with its length in front.
fn framed(size: usize) -> Vec<u8> {
    let mut frame = [[0xff; 6], [2, 0, 0, 0, 0, 1]].concat();
    frame.resize(size, size as u8);
    [&(size as u32).to_be_bytes()[..], &frame].concat()
}

fn assert_passes(from: &mut UnixStream, to: &mut UnixStream, size: usize) {
    let (sent, mut received) = (framed(size), vec![0; 4 + size]);
    from.write_all(&sent).unwrap();
    to.read_exact(&mut received).unwrap();
    assert_eq!(received, sent);
}

fn start(kinds: &[&str], more: &[&str]) -> (Server, Vec<PathBuf>) {
    let folder = ScratchFolder::new().unwrap();
    let paths: Vec<_> = (0..kinds.len())
        .map(|index| folder.path().join(index.to_string()))
        .collect();
    let wires = kinds
        .iter()
        .zip(&paths)
        .map(|(kind, path)| format!("--wire={kind}:{}", path.display()));
    let wires: Vec<_> = wires.collect();
    let args: Vec<_> = wires
        .iter()
        .map(String::as_str)
        .chain(more.iter().copied())
        .collect();
    (Server::start_in(folder, &args), paths)
}

fn plug_in(server: &Server, path: &std::path::Path) -> UnixStream {
    let stream = connect(path);
    server.log.wait_for("has found its peer");
    stream
}

fn wire(server: &Server, index: usize) -> Value {
    server.status()["wires"][index].take()
}

#[test]
fn garbage_is_counted_and_its_sender_may_come_back() {
    let (server, paths) = start(&["switch=listen", "switch=listen"], &[]);
    let (mut a, mut b) = (plug_in(&server, &paths[0]), plug_in(&server, &paths[1]));
    a.write_all(&[framed(0), framed(13)].concat()).unwrap();
    assert_passes(&mut a, &mut b, 9000);
    a.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    server.log.wait_for("it announced a frame of");
    assert_eq!(wire(&server, 0)["garbage"], 3);
    assert_passes(&mut plug_in(&server, &paths[0]), &mut b, 60);
}

#[test]
fn a_peer_that_reads_nothing_costs_counted_drops_and_stalls_nobody() {
    const FRAMES: u64 = 1000;
    let (server, paths) = start(&["switch=listen"; 3], &[]);
    let [mut a, mut b, deaf] = [0, 1, 2].map(|index| plug_in(&server, &paths[index]));
    for _ in 0..FRAMES {
        assert_passes(&mut a, &mut b, 9000);
    }
    let count = |name| wire(&server, 2)[name].as_u64().unwrap();
    let while_slow = count("dropped");
    assert!(while_slow > 0);
    drop(deaf);
    server.log.wait_for("has lost its peer");
    assert!(count("dropped") > while_slow, "its backlog is lost too");
    assert_eq!(count("sent") + count("dropped"), FRAMES);
}

#[test]
fn a_connecting_wire_finds_its_peer_again_and_again() {
    let (server, paths) = start(&["switch=listen", "switch=connect"], &[]);
    let mut a = plug_in(&server, &paths[0]);
    let listener = UnixListener::bind(&paths[1]).unwrap();
    for _ in 0..3 {
        server.log.wait_for("has found its peer");
        assert_passes(&mut listener.accept().unwrap().0, &mut a, 60);
    }
}

#[test]
fn a_ports_wire_is_off_the_switch_and_the_capture_shows_where_frames_go() {
    let folder = ScratchFolder::new().unwrap();
    let pcap = folder.path().join("pcap");
    let (server, paths) = start(
        &["1=listen", "switch=listen", "switch=listen"],
        &["--pcap", pcap.to_str().unwrap()],
    );
    let [mut own, mut a, mut b] = [0, 1, 2].map(|index| plug_in(&server, &paths[index]));
    own.write_all(&framed(61)).unwrap();
    assert_passes(&mut a, &mut b, 62);
    assert_eq!(
        (&wire(&server, 0)["received"], &wire(&server, 0)["sent"]),
        (&1.into(), &0.into())
    );

    let mut reader =
        pcap_file::pcapng::PcapNgReader::new(std::fs::File::open(pcap).unwrap()).unwrap();
    let mut seen = Vec::new();
    while let Some(block) = reader.next_block() {
        seen.extend(
            block
                .unwrap()
                .0
                .into_enhanced_packet()
                .map(|packet| (packet.interface_id, packet.data.len())),
        );
    }
    seen.sort();
    assert_eq!(seen, [(0, 62), (1, 61)]);
}

#[test]
fn a_capture_ends_whole_at_its_limit_and_frames_go_on() {
    let folder = ScratchFolder::new().unwrap();
    let pcap = folder.path().join("pcap");
    let more = ["--pcap", pcap.to_str().unwrap(), "--pcap-limit=1"];
    let (server, paths) = start(&["switch=listen", "switch=listen"], &more);
    let [mut a, mut b] = [0, 1].map(|index| plug_in(&server, &paths[index]));
    (0..200).for_each(|_| assert_passes(&mut a, &mut b, 9001));
    server
        .log
        .wait_for("it has reached the size of --pcap-limit");

    let bytes = std::fs::read(pcap).unwrap();
    assert!((1_030_000..=1 << 20).contains(&bytes.len()));
    let mut reader = pcap_file::pcapng::PcapNgReader::new(&bytes[..]).unwrap();
    while let Some(block) = reader.next_block() {
        block.unwrap();
    }
}

#[test]
fn a_vhost_user_wire_outlives_a_peer_that_sends_garbage() {
    let (server, paths) = start(&["0=vhost-user"], &[]);
    plug_in(&server, &paths[0]).write_all(&[0xee; 64]).unwrap();
    server.log.wait_for("has lost its peer");
    let mut peer = plug_in(&server, &paths[0]);
    let get_features = [1u32, 1, 0].map(u32::to_le_bytes).concat();
    peer.write_all(&get_features).unwrap();
    let mut reply = [0; 20];
    peer.read_exact(&mut reply).unwrap();
    assert_eq!(
        reply[12..],
        (1u64 << 32 | 1 << 30).to_le_bytes(),
        "no offload is offered"
    );
}

/// As QEMU does.
#[test]
fn a_vhost_user_peer_may_enable_a_ring_before_it_sets_the_features() {
    let (server, paths) = start(&["0=vhost-user"], &[]);
    let mut peer = plug_in(&server, &paths[0]);
    let (enable_ring, get_features) = ([18, 1, 8, 0, 1], [1u32, 1, 0]);
    for word in enable_ring.into_iter().chain(get_features) {
        peer.write_all(&word.to_le_bytes()).unwrap();
    }
    peer.read_exact(&mut [0; 20]).unwrap();
}

#[test]
fn a_vhost_user_peer_that_shortens_its_ram_loses_only_that() {
    use vhost::vhost_user::VhostUserFrontend;
    use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
    const TX_QUEUE: usize = 1;
    const SIZE: u64 = 1 << 20;

    let (server, paths) = start(&["0=vhost-user"], &[]);
    let mut peer = vhost::vhost_user::Frontend::from_stream(plug_in(&server, &paths[0]), 2);
    let (ram, kick) = (
        tempfile::tempfile().unwrap(),
        vmm_sys_util::eventfd::EventFd::new(0).unwrap(),
    );
    ram.set_len(SIZE).unwrap();
    let region = VhostUserMemoryRegionInfo {
        memory_size: SIZE,
        mmap_handle: std::os::fd::AsRawFd::as_raw_fd(&ram),
        ..Default::default()
    };
    let rings = VringConfigData {
        queue_max_size: 16,
        queue_size: 16,
        avail_ring_addr: 0x1000,
        used_ring_addr: 0x2000,
        ..Default::default()
    };
    peer.set_features(peer.get_features().unwrap()).unwrap();
    peer.set_mem_table(&[region]).unwrap();
    peer.set_vring_num(TX_QUEUE, rings.queue_size).unwrap();
    peer.set_vring_addr(TX_QUEUE, &rings).unwrap();
    peer.set_vring_kick(TX_QUEUE, &kick).unwrap();
    // As cloud-hypervisor does it.
    peer.set_vring_enable(TX_QUEUE, true).unwrap();
    // Its reply shows that all of that is done.
    peer.get_features().unwrap();
    ram.set_len(0).unwrap();
    kick.write(1).unwrap();
    server.log.wait_for("the file of its RAM is too short");
    assert_eq!(wire(&server, 0)["connected"], true);
}

#[test]
fn impossible_cabling_is_refused() {
    let folder = ScratchFolder::new().unwrap();
    for (wires, why) in [
        (&["2=listen:a"][..], "the ports are numbered 0 to 1"),
        (&["0=listen:a", "0=listen:b"], "has a wire already"),
        (&["0=fibre:a"], "expected tap:NAME"),
        (&["listen:a"], "as in 0=tap:tap0"),
    ] {
        let mut command = manasim();
        command
            .current_dir(folder.path())
            .args(["serve", "--socket-path=s"]);
        let output = command
            .args(wires.iter().flat_map(|wire| ["--wire", wire]))
            .output()
            .unwrap();
        assert!(
            !output.status.success() && stderr(&output).contains(why),
            "{}",
            stderr(&output)
        );
    }
}

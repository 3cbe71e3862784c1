//! `manatest exec` and `manatest shell`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Stdio;

use tempfile::TempDir;

use crate::{Finished, fill_cache, finish, manatest, read};

fn exec(options: &[&str], script: &str) -> Finished {
    finish(
        manatest()
            .arg("exec")
            .args(options)
            .args(["--", "bash", "-ec", script]),
    )
}

#[test]
fn streams_arguments_and_status_pass_through_untouched() {
    let bytes: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(&bytes).unwrap();
    let script = r#"cat; printf '<%s>' "$@" >/dev/stderr; sleep 1000 & exit 42"#;
    let mut command = manatest();
    command.args([
        "exec", "--", "bash", "-c", script, "bash", "a b", "", "$(x)'",
    ]);
    let output = command.stdin(input.reopen().unwrap()).output().unwrap();
    assert!(output.stdout == bytes);
    Finished::from(output).expect(42, &["<a b><><$(x)'>"]);
}

#[test]
fn the_default_guest_is_as_documented() {
    let script = r#"
        type bash modprobe ip ethtool ping tcpdump iperf3 python3 ibv_devinfo rping ib_write_bw dpdk-testpmd >&2
        test -d /sys/module/mana_ib -a -d /sys/module/ib_uverbs -a -d /sys/module/rdma_ucm
        grep -q hugetlbfs /proc/mounts
        ls /sys/bus/pci/devices/0000:01:00.0/net /sys/class/infiniband | xargs
        ip -brief address | awk '{ print $1, $2, $3 }'
        ip route"#;
    let expected = "/sys/bus/pci/devices/0000:01:00.0/net: eth0 eth1 /sys/class/infiniband: mana_0 manae_0\n\
                    lo UNKNOWN 127.0.0.1/8\neth0 DOWN \neth1 DOWN \n";
    assert_eq!(exec(&[], script).expect(0, &[]).stdout, expected);
}

#[test]
fn an_emulated_cpu_starts_between_the_boots_patches_and_the_driver_with_the_same_delay_loop() {
    let script = "dmesg | grep -m3 -oE 'sched_clock: Marking|Booting Node|max queues [0-9]+'; nproc
        grep bogomips /proc/cpuinfo | uniq | wc -l";
    assert_eq!(
        exec(&["--accel", "tcg"], script).expect(0, &[]).stdout,
        "sched_clock: Marking\nBooting Node\nmax queues 2\n2\n1\n"
    );
    for option in ["--accel=kvm", "--append=quiet maxcpus=2"] {
        let dry = exec(&["--dry-run", option], "true").expect(0, &["-append"]);
        assert!(!dry.stdout.contains("maxcpus=1"), "{option}");
    }
}

#[test]
fn a_guest_can_write_to_its_share_but_not_to_the_cache() {
    let (share, out) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    fs::write(share.path().join("in"), "from the host").unwrap();
    let script = r#"
        test ! -e /sys/module/mana
        cp in out
        echo changed >/etc/passwd
        mkdir /tmp/image
        mount -t virtiofs root /tmp/image
        for file in /tmp/image/etc/passwd "/lib/modules/$(uname -r)/modules.dep"; do
            (: >>"$file") 2>&1 | grep 'Read-only file system'
        done"#;
    let (share_path, out_path) = (share.path().to_str().unwrap(), out.path().to_str().unwrap());
    exec(
        &["--no-modprobe", "--share", share_path, "--out", out_path],
        script,
    )
    .expect(0, &[]);
    assert_eq!(read(share.path(), "out"), "from the host");
    assert!(read(out.path(), "kernel.log").contains("Linux version"));
}

#[test]
fn a_guest_that_dies_or_hangs_gives_1() {
    let finished =
        exec(&["--no-modprobe"], "echo c >/proc/sysrq-trigger").expect(1, &["Kernel panic"]);
    assert_eq!(finished.stdout, "");
    exec(&["--no-modprobe", "--timeout", "1s"], "sleep 1000").expect(1, &["the time ran out"]);
}

#[test]
fn the_shell_has_a_terminal() {
    let size = nix::pty::Winsize {
        ws_row: 33,
        ws_col: 111,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let pty = nix::pty::openpty(&size, None).unwrap();
    let mut command = manatest();
    command
        .args(["shell", "--ports", "3"])
        .stdin(pty.slave)
        .stdout(Stdio::piped());
    let mut shell = command.spawn().unwrap();
    let mut keyboard = File::from(pty.master);
    keyboard
        .write_all(b"stty size; echo /sys/class/net/eth*; exit 7\n")
        .unwrap();
    let mut screen = String::new();
    shell
        .stdout
        .take()
        .unwrap()
        .read_to_string(&mut screen)
        .unwrap();
    assert_eq!(shell.wait().unwrap().code(), Some(7), "{screen}");
    assert!(
        screen.contains("33 111\r\n") && screen.contains("/eth2\r\n"),
        "{screen}"
    );
}

#[test]
fn a_tap_wire_reaches_the_host_and_the_capture_shows_it() {
    // There is no network in the namespace.
    fill_cache();
    let out = TempDir::new().unwrap();
    let host = r#"
        ip tuntap add tap0 mode tap
        ip address add 192.0.2.2/24 dev tap0
        ip link set tap0 up
        exec "$0" exec --wire 1=tap:tap0 --pcap --out "$1" --share "$1" -- bash -ec "$2""#;
    let guest = "
        ip address add 192.0.2.1/24 dev eth1
        ip link set eth1 up
        ping -c 1 -w 30 192.0.2.2
        tcpdump -nr - <device.pcapng";
    let mut command = std::process::Command::new("unshare");
    command.args([
        "--map-root-user",
        "--net",
        "sh",
        "-ec",
        host,
        env!("CARGO_BIN_EXE_manatest"),
    ]);
    command.env("MANATEST_DEFAULT_KERNEL", crate::KERNEL);
    finish(command.arg(out.path()).arg(guest))
        .expect(0, &["192.0.2.2 > 192.0.2.1: ICMP echo reply"]);
}

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::{Keeper, Role};

/// The host's clock does not get there within the deadline.
const FAR: Duration = Duration::from_secs(100);
const DEADLINE: Duration = Duration::from_secs(60);
/// For a hundred looks, of which none may jump.
const WHILE: Duration = Duration::from_millis(200);

struct Rig {
    keeper: Keeper,
    jumps: Receiver<()>,
    party: Child,
    /// What the script has printed.
    pid: Pid,
}

impl Rig {
    fn new(script: &str, role: Role) -> Self {
        let (keeper, (sender, jumps)) = (Keeper::start().unwrap(), mpsc::channel());
        keeper.on_jump(move || sender.send(()).unwrap_or_default());
        let mut shell = Command::new("sh");
        shell.args(["-c", script]);
        shell.stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut party, mut line) = (shell.spawn().unwrap(), String::new());
        let mut output = BufReader::new(party.stdout.as_mut().unwrap());
        output.read_line(&mut line).unwrap();
        let id = Pid::from_raw(party.id() as i32);
        keeper.admit(id, role, None).unwrap();
        Self {
            keeper,
            jumps,
            party,
            pid: Pid::from_raw(line.trim().parse().unwrap()),
        }
    }

    fn jumps_far_within(&self, limit: Duration) -> bool {
        self.keeper.seat().rest_until(Some(FAR));
        let has_jumped = self.jumps.recv_timeout(limit).is_ok();
        assert_eq!(has_jumped, self.keeper.seat().now() >= FAR - WHILE);
        has_jumped
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = self.party.kill();
        let _ = self.party.wait();
    }
}

#[test]
fn a_party_that_never_tells_a_deadline_is_seen_to_allow_no_jump() {
    let rig = Rig::new("echo $$; read -r line", Role::Device);
    let other = rig.keeper.invite(&mut Command::new("")).unwrap().seat;
    assert!(!rig.keeper.await_jump(WHILE));
    other.rest_until(None);
    assert!(rig.keeper.await_jump(DEADLINE));
}

#[test]
fn it_jumps_to_the_earliest_deadline_once_all_have_told_theirs() {
    let rig = Rig::new("echo $$; read -r line", Role::Device);
    let other = rig.keeper.invite(&mut Command::new("")).unwrap().seat;
    assert!(!rig.jumps_far_within(WHILE));
    other.rest_until(Some(2 * FAR));
    assert!(rig.jumps_far_within(DEADLINE));
    assert!(other.now() < FAR + DEADLINE);
}

#[test]
fn a_stopped_party_holds_the_clock() {
    for role in [Role::Qemu, Role::Device, Role::Helper] {
        let rig = Rig::new("echo $$; read -r line", role);
        kill(rig.pid, Signal::SIGSTOP).unwrap();
        waitpid(rig.pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
        let before = rig.keeper.seat().now();
        assert!(!rig.jumps_far_within(WHILE));
        assert!(rig.keeper.seat().now() - before < WHILE / 4);
        kill(rig.pid, Signal::SIGCONT).unwrap();
        assert!(rig.jumps_far_within(DEADLINE));
    }
}

#[test]
fn a_partys_child_that_works_is_waited_for() {
    let script = "sh -c 'echo $$; while :; do :; done' & wait; read -r line";
    let rig = Rig::new(script, Role::Helper);
    let has_jumped = rig.jumps_far_within(WHILE);
    kill(rig.pid, Signal::SIGKILL).unwrap();
    assert!(!has_jumped && rig.jumps_far_within(DEADLINE));
}

#[test]
fn a_party_that_has_died_is_not_taken_for_idle() {
    assert!(!Rig::new("echo $$", Role::Device).jumps_far_within(WHILE));
}

#[test]
fn the_time_never_goes_back() {
    let rig = Rig::new("echo $$; read -r line", Role::Device);
    let (seat, reader) = (rig.keeper.seat(), rig.keeper.seat().clone());
    let reader = std::thread::spawn(move || {
        let times = std::iter::repeat_with(|| reader.now());
        times.take_while(|&time| time < 10 * FAR).is_sorted()
    });
    for round in 1..=10 {
        seat.rest_until(Some(round * FAR));
        while seat.now() < round * FAR - WHILE {
            rig.jumps.recv_timeout(DEADLINE).unwrap();
        }
    }
    assert!(reader.join().unwrap());
}

/// As QEMU's main loop does for a CPU, one thread hands work to another and has no deadline then.
#[test]
fn work_that_is_handed_on_is_not_jumped_over() {
    const PERIOD: Duration = Duration::from_micros(700);
    let keeper = Keeper::start().unwrap();
    let (seat, (orders, work)) = (keeper.seat().clone(), mpsc::channel());
    let (results, done) = mpsc::channel();
    let worker = keeper.clone();
    std::thread::spawn(move || {
        worker.admit_this_thread().unwrap();
        results.send(Duration::ZERO).unwrap();
        for start in work {
            (0..2000).for_each(|_| _ = worker.seat().now());
            results.send(worker.seat().now() - start).unwrap();
        }
    });
    done.recv().unwrap();
    for _ in 0..3000 {
        seat.rest_until(Some(seat.now() + PERIOD));
        std::thread::sleep(PERIOD);
        orders.send(seat.now()).unwrap();
        seat.rest_until(Some(seat.now() + FAR));
        let took = done.recv().unwrap();
        assert!(took < WHILE, "the clock has moved by {took:?}");
    }
}

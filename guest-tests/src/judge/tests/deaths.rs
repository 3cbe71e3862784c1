//! Each way in which a guest, or something beside it, can die.

use super::{KERNEL, saved};
use crate::evidence::{End, Mishap};
use crate::judge::Ruling;
use crate::verdict::Verdict::{CouldNotTest, Failed};

#[test]
fn what_manatest_has_started_is_named_and_not_blamed_on_the_driver() {
    for (name, cause) in [
        ("virtiofsd-killed", "the guest's virtiofsd has died"),
        ("qemu-ended", "the guest's QEMU was ended from outside"),
        ("peer-killed", "the peer's QEMU has failed"),
        ("agent-killed", "manatest's agent in the guest has ended"),
    ] {
        let judgement = saved(name).judged().expect(CouldNotTest, &[cause]);
        assert_eq!(judgement.problems().count(), 0, "{name}");
    }
}

#[test]
fn an_init_that_a_signal_kills_is_the_kernels_trouble() {
    let mut run = saved("agent-killed");
    for line in &mut run.guest().log.lines {
        *line = line.replace("exitcode=0x00000100", "exitcode=0x0000000b");
    }
    run.judged().expect(Failed, &["guest died", "kill init"]);
}

#[test]
fn what_was_seen_before_a_mishap_still_fails() {
    let causes = [
        "the guest's device has died",
        "at ib_mad_port_close",
        "at rdma_restrack_clean",
        "finding: DMA region",
    ];
    saved("device-killed").judged().expect(Failed, &causes);

    let mut run = saved("typo");
    let late = run.evidence.audit.run.finish + 1.0;
    run.evidence.mishaps.push(mishap_at(late));
    let causes = ["`ipp link` failed", "never fired", "no room"];
    run.judged().expect(Failed, &causes);
}

#[test]
fn what_follows_a_mishap_is_not_held_against_the_driver() {
    let mut run = saved("oops");
    let early = run.evidence.steps[0].start;
    run.evidence.mishaps.push(mishap_at(early));
    let judgement = run.judged().expect(CouldNotTest, &["no room"]);
    let notes = ["not held against the driver: BUG: kernel NULL"];
    judgement.check(KERNEL).expect_notes(&notes);
}

#[test]
fn a_mishap_after_the_last_step_is_no_pass() {
    let mut run = saved("known-warning");
    run.evidence.mishaps.push(mishap_at(f64::MAX));
    run.judged().expect(CouldNotTest, &["no room"]);
}

#[test]
fn a_guest_that_dies_without_a_word_fails() {
    let judgement = saved("restart").judged();
    judgement.expect(Failed, &["it goes on: the guest died"]);
}

#[test]
fn a_panic_in_the_boot_is_not_the_drivers() {
    let mut run = saved("oops");
    run.guest().has_booted = false;
    run.evidence.boot.end = End::Untested("the guest did not boot".into());
    run.evidence.steps[0].end = End::NotReached;
    run.judged().expect(CouldNotTest, &["did not boot"]);
}

#[test]
fn a_hang_names_its_command_its_stack_and_its_surroundings() {
    let causes = ["the time ran out in `ip link set eth0 up`"];
    let judgement = saved("hang").judged().expect(Failed, &causes);
    let step = &judgement.checks[1];
    assert_eq!(step.outcome, Ruling::TimedOut);
    step.expect_notes(&[
        "blocked: ip ",
        "mana_hwc_send_request+0x",
        "server.log ends with:\n    the last words",
        "NIC 0: Running",
    ]);
    assert_eq!(
        judgement.signatures(),
        ["hang: the port comes up: the time ran out"]
    );
}

fn mishap_at(time: f64) -> Mishap {
    let text = "no room".into();
    Mishap { time, text }
}

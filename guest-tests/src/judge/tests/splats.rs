//! Each kind of report that a kernel makes of its own trouble.

use super::{KERNEL, saved};
use crate::verdict::Verdict::{CouldNotTest, Failed};

#[test]
fn each_kind_fails_under_its_own_signature() {
    for (name, expected) in [
        (
            "checkers",
            &[
                "WARNING: lkdtm_WARNING_MESSAGE < lkdtm_do_action < direct_entry < full_proxy_write",
                "BUG: KASAN: slab-use-after-free in lkdtm_READ_AFTER_FREE: ",
                "UBSAN: array-index-out-of-bounds in: ",
                "hung task: lkdtm_HUNG_TASK < ",
            ][..],
        ),
        (
            "lockdep",
            &[
                "WARNING: lock held when returning to user space!",
                "BUG: sleeping function called from invalid context",
            ],
        ),
        (
            "kmemleak",
            &[
                "WARNING: ib_dealloc_pd < mana_ib_remove < remove_adev",
                "WARNING: rdma_restrack_clean < ",
                "kmemleak: unreferenced object: _kzalloc_noprof < mana_ib_probe",
            ],
        ),
        (
            "soft-lockup",
            &[
                "watchdog: BUG: soft lockup - stuck for: lkdtm_SOFTLOCKUP < ",
                "rcu: INFO: rcu_sched self-detected stall on CPU: lkdtm_SOFTLOCKUP < ",
                "Kernel panic - not syncing: RCU Stall",
            ],
        ),
        (
            "kernel-bug",
            &[
                "kernel BUG at: lkdtm_BUG < ",
                "Kernel panic - not syncing: Fatal exception",
            ],
        ),
        (
            "oops",
            &[
                "BUG: KASAN: null-ptr-deref in lkdtm_EXCEPTION: ",
                "BUG: kernel NULL pointer dereference: lkdtm_EXCEPTION < ",
                "Kernel panic - not syncing: Fatal exception",
            ],
        ),
    ] {
        let judgement = saved(name).judged();
        let check = judgement.check(KERNEL);
        let found: Vec<_> = check
            .new_problems()
            .map(|problem| problem.signature.as_str())
            .collect();
        let agree = found.iter().zip(expected).all(|(a, b)| a.starts_with(b));
        assert!(agree && found.len() == expected.len(), "{found:#?}");
        assert_eq!(judgement.verdict, Failed);
        // The kernel's count agrees with what is found in its log.
        assert!(
            !check
                .notes
                .iter()
                .any(|note| note.contains("the kernel counts"))
        );
    }
}

#[test]
fn a_splat_is_shown_with_its_message_and_its_frames() {
    for (name, text) in [
        (
            "device-killed",
            "\n    Destroy of kernel PD shouldn't fail\n    ib_mad_port_close+0x13d/0x170 [ib_core]\n",
        ),
        ("checkers", "\n    Warning message trigger count"),
        ("checkers", "\n    index 8 is out of range"),
        (
            "kernel-bug",
            "\n    lkdtm: Performing direct entry BUG\n    lkdtm_BUG+0x4/0x6\n",
        ),
    ] {
        saved(name).judged().check(KERNEL).expect_notes(&[text]);
    }
}

#[test]
fn a_lockup_in_a_guest_that_hardly_ran_is_the_hosts() {
    let mut run = saved("soft-lockup");
    let step = &mut run.evidence.steps[0];
    step.starved = 0.9 * (step.finish - step.start);
    run.judged()
        .expect(CouldNotTest, &["the host has starved the guest"]);
}

#[test]
fn a_leak_of_a_known_defect_is_new_where_there_was_no_reset() {
    assert!(saved("kmemleak").judged().defects.is_empty());
}

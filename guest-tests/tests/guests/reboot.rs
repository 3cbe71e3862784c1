//! What a guest keeps when it boots again.

use crate::{one_step, run_file};

/// Kernels that boot from their compressed image, as one that can sleep does, move at each boot.
#[test]
#[ignore = "it boots twice, and makes a disk"]
fn a_rule_on_the_drivers_code_outlasts_a_reboot_that_moves_the_kernel() {
    let more = "expect.reboot = true
        [[step]]
        name = 'the call fails'
        run = 'if ip link set eth0 up; then exit 1; fi'
        expect.kernel-log = ['failed to allocate queues: -12']
        [guest]
        sleeps = true";
    let arm = "manasim ctl fault add --on mana_create_rxq:kvmalloc --do fail
        echo b >/proc/sysrq-trigger";
    run_file(&one_step(arm, more), &[]).0.expect(0, &[]);
}

//! The endurance trials, in small.

use crate::{finish, manatest};

fn endure(args: &str, texts: &[&str]) {
    finish(manatest().arg("endure").args(args.split(' '))).expect(0, texts);
}

#[test]
fn the_model_endures_resets() {
    endure("model --count 2000", &["passed: 2000 resets"]);
}

#[test]
#[ignore = "it takes minutes under TCG"]
fn a_guest_endures_resets() {
    endure("resets --count 2 --jobs 1", &["reset 2\n", "descriptors"]);
}

#[test]
fn one_device_outlives_its_qemus() {
    endure("qemu --count 4", &["passed: after each of 4 kills"]);
}

#[test]
#[ignore = "it takes minutes under TCG"]
fn a_device_outlives_its_peers() {
    endure("peer --count 2", &["passed: after each of 2 kills"]);
}

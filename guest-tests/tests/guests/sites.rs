//! Which of the drivers' calls can be failed.

use std::fs;

use tempfile::TempDir;

use crate::in_folder;

const UNCLASSED: &str = "it is not known whether";

fn assert_all_classed(args: &str) {
    let sites = in_folder(&TempDir::new().unwrap(), args).expect(0, &[":kmalloc\n"]);
    assert!(
        !sites.stderr.contains(UNCLASSED),
        "{args}: {}",
        sites.stderr
    );
    assert!(!sites.stdout.contains("netif_set_real_num"), "{args}");
}

#[test]
fn every_call_of_the_default_kernels_drivers_is_classed() {
    assert_all_classed("sites");
}

#[test]
#[ignore = "it fetches six kernels"]
fn every_call_of_other_kernels_drivers_is_classed() {
    for kernel in [
        "6.12",
        "6.16",
        "6.18",
        "7.2",
        "6.12 --arch arm64",
        "7.3 --arch arm64",
    ] {
        assert_all_classed(&format!("sites --kernel {kernel}"));
    }
}

#[test]
fn a_patchs_call_is_a_site_behind_a_wrapper_too_or_is_named() {
    let folder = TempDir::new().unwrap();
    let file = "drivers/net/ethernet/microsoft/mana/shm_channel.c";
    let code = "
#include <linux/cpu.h>
#include <linux/slab.h>
static noinline void *_kzalloc(size_t size) { return kmalloc(size, GFP_KERNEL | __GFP_ZERO); }
bool mine(const char *name, size_t size);
bool mine(const char *name, size_t size) { return _kzalloc(size) && kstrdup(name, GFP_KERNEL) && get_cpu_device(0); }";
    in_folder(&folder, "source linux").expect(0, &[]);
    let old = fs::read_to_string(folder.path().join("linux").join(file)).unwrap();
    let new = format!("{old}{code}\n");
    let diff = similar::TextDiff::from_lines(&old, &new);
    let diff = diff.unified_diff().header(file, file).to_string();
    fs::write(folder.path().join("p"), diff).unwrap();
    let unclassed = format!("{UNCLASSED} get_cpu_device()");
    in_folder(&folder, "sites --patch p")
        .expect(0, &["\nmine:kmalloc\n", "\nmine:kstrdup\n", &unclassed]);
}

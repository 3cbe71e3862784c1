//! Builds the library that is preloaded into QEMU, so that the program can carry it.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    for source in ["preload", "src/page.rs"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["preload/lib.rs", "--edition=2024", "--crate-type=cdylib"]);
    rustc.args(["--cfg=preloaded", "-Cpanic=abort", "-Clto", "-O"]);
    // A musl target cannot make a shared library otherwise.
    rustc.args(["-Ctarget-feature=-crt-static", "-Cstrip=symbols"]);
    rustc.arg("--target").arg(variable("TARGET"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join("preload.so"));
    let status = rustc.status().expect("rustc runs");
    assert!(status.success(), "the preloaded library does not build");
}

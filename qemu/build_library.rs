//! Has rustc make a shared library without `std`, so that the program can carry it into QEMU.

use std::env;
use std::path::Path;
use std::process::Command;

/// From `FOLDER/lib.rs` to `FOLDER.so` in cargo's output folder. `shared` is the one file that it
/// has in common with its crate.
pub fn build(folder: &str, shared: &str) {
    for source in [folder, shared] {
        println!("cargo::rerun-if-changed={source}");
    }
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(Path::new(folder).join("lib.rs"));
    rustc.args(["--edition=2024", "--crate-type=cdylib"]);
    rustc.args(["--cfg=carried", "-Cpanic=abort", "-Clto", "-O"]);
    // A musl target cannot make a shared library otherwise.
    rustc.args(["-Ctarget-feature=-crt-static", "-Cstrip=symbols"]);
    rustc.arg("--target").arg(variable("TARGET"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let library = Path::new(&variable("OUT_DIR")).join(folder);
    rustc.arg("-o").arg(library.with_extension("so"));
    let status = rustc.status().expect("rustc runs");
    assert!(status.success(), "the library in {folder} does not build");
}

//! Builds the library that is preloaded into QEMU.

#[path = "../build_library.rs"]
mod build_library;

fn main() {
    build_library::build("preload", "src/page.rs");
}

//! Builds the library that QEMU loads as its plugin.

#[path = "../build_library.rs"]
mod build_library;

fn main() {
    build_library::build("library", "src/shared.rs");
}

//! Builds the files under `scenarios/` into the program.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn collect(folder: &Path, files: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).expect("the scenarios are readable") {
        let path = entry.expect("the scenarios are readable").path();
        if path.is_dir() {
            collect(&path, files);
        } else if path
            .extension()
            .is_some_and(|extension| extension == "toml")
        {
            files.push(path);
        }
    }
}

fn main() {
    println!("cargo::rerun-if-changed=scenarios");
    let mut files = Vec::new();
    collect(Path::new("scenarios"), &mut files);
    files.sort_by_key(|file| (file.components().count(), file.clone()));

    let mut table = String::new();
    for file in files {
        let name = file
            .strip_prefix("scenarios")
            .expect("it is from there")
            .with_extension("");
        let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/", {file:?})"#);
        writeln!(table, "({name:?}, include_str!({path})),").expect("a string takes anything");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("scenarios.rs"), format!("&[{table}]")).expect("OUT_DIR is writable");
}

//! Builds the scenarios and workloads into the program, each with the programs that it includes.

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

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Turns the line `include = ["a.py", ...]` into a `[files]` table at the end, so that the
/// text runs by itself and its lines keep their numbers.
fn expand(file: &Path) -> String {
    let text = read(file);
    let Some(line) = text.lines().find(|line| line.starts_with("include = [")) else {
        return text;
    };
    let mut whole =
        text.replacen(line, "# Its programs are under [files], at the end.", 1) + "\n[files]\n";
    for name in line.split('"').skip(1).step_by(2) {
        let program = read(&Path::new("programs").join(name));
        assert!(!program.contains("'''"), "{name} would end its TOML string");
        writeln!(whole, "{name:?} = '''\n{program}'''").expect("a string takes anything");
    }
    whole
}

fn table(folder: &str) -> String {
    let mut files = Vec::new();
    collect(Path::new(folder), &mut files);
    files.sort_by_key(|file| (file.components().count(), file.clone()));
    let mut table = String::new();
    for file in files {
        let name = file
            .strip_prefix(folder)
            .expect("it is from there")
            .with_extension("");
        writeln!(table, "({name:?}, {:?}),", expand(&file)).expect("a string takes anything");
    }
    format!("&[{table}]")
}

fn main() {
    const RESETS: &str = "src/commands/endure/resets.toml";
    for source in ["scenarios", "workloads", "programs", RESETS] {
        println!("cargo::rerun-if-changed={source}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (name, text) in [
        ("scenarios.rs", table("scenarios")),
        ("workloads.rs", table("workloads")),
        ("resets.toml", expand(Path::new(RESETS))),
    ] {
        fs::write(out.join(name), text).expect("OUT_DIR is writable");
    }
}

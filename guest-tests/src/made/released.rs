//! Recognising our files in a folder that has no record: an earlier release wrote it, or a copy
//! has lost its hidden files. A name alone proves nothing.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::names::{OF_CHECK, OF_RUN, RESULTS, is_log, is_new_scenario, is_numbered};

/// Those of `names`, which are files of `folder`, that manatest has written.
/// `is_top` says that it is the output folder itself.
pub fn recognise<'a>(folder: &Path, is_top: bool, names: &'a [String]) -> Vec<&'a String> {
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let says = |name: &str, start: &str, word: &str| {
        let mut head = Vec::new();
        let read = |file: File| file.take(1024).read_to_end(&mut head);
        let is_read = has(name) && File::open(folder.join(name)).and_then(read).is_ok();
        let head = String::from_utf8_lossy(&head);
        is_read && head.starts_with(start) && head.contains(word)
    };
    let is_in = |name: &str| folder.file_name().is_some_and(|own| own == name);
    let has_begun = says("versions.txt", "# manatest\n", "");
    let of_guest = has_begun && has("device.toml");
    let of_run = of_guest && has("steps.log");
    let of_results = says("results.json", "{", "\"records\"");
    let of_search = says("exploration.json", "{", "\"identity\"");
    let of_check = says("check.html", "<!DOCTYPE", "") && has("kcidb.json") && has("nipa.json");
    let is_ours = |name: &&String| match name.as_str() {
        "exploration.json" | "curve.csv" => of_search,
        "coverage.blocks" => says(name, "version 1\n", ""),
        "coverage.info" => {
            says(name, "SF:", "") && (has("coverage.blocks") || says(name, "", "mana"))
        }
        "endure-resets.toml" => says(name, "version = 1", "MOST_GROWTH="),
        "unfinished.jsonl" => {
            says(name, "{\"identity\"", "")
                || folder.join(name).metadata().is_ok_and(|it| it.len() == 0)
        }
        // A run that has ended before its first step leaves no transcript.
        "scenario.toml" if has_begun && !is_top => true,
        "versions.txt" => has_begun,
        name if OF_RUN.contains(&name) => of_run,
        name if RESULTS.contains(&name) => of_results,
        name if is_log(name) => of_guest,
        name if OF_CHECK.contains(&name) || is_new_scenario(name) => of_check,
        name if is_numbered(name, "", ".toml") => says(name, "# Found by a sweep", ""),
        name if is_in("corpus") => {
            says(name, "", "Made by manatest explore") && ends_in_hex(name, 16)
        }
        name => says(name, "# Found by manatest explore", "") && ends_in_hex(name, 4),
    };
    names.iter().filter(is_ours).collect()
}

/// As the names of an exploration's scenarios do.
fn ends_in_hex(name: &str, digits: usize) -> bool {
    let stem = name.strip_suffix(".toml").unwrap_or_default();
    stem.bytes().rev().take_while(u8::is_ascii_hexdigit).count() >= digits
}

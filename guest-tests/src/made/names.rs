//! The names that manatest gives to files in the folders that it fills.

/// What processes write as they go, beside each device's own.
const LOGS: &[&str] = &[
    "console.log",
    "diagnosis.txt",
    "kernel-decoded.log",
    "kernel.log",
    "qemu-command.txt",
    "qemu.log",
    "steps.log",
    "versions.txt",
    DUMP,
];
pub const DUMP: &str = "vmcore";
pub const OF_RUN: &[&str] = &["scenario.toml", "evidence.json"];
pub const RESULTS: &[&str] = &["results.json", "results.ktap", "junit.xml", "report.html"];
pub const SHARD_FILE: &str = "shard.json";
pub const OF_CHECK: &[&str] = &[
    SHARD_FILE,
    "check.txt",
    "check.html",
    "b4.json",
    "kcidb.json",
    "nipa.json",
    "dpdk.txt",
];
const COVERAGE: &[&str] = &["coverage.info", "coverage.blocks"];

/// Whether `name` is `start`, a number or none, and `end`.
pub fn is_numbered(name: &str, start: &str, end: &str) -> bool {
    let number = name.strip_prefix(start).and_then(|it| it.strip_suffix(end));
    number.is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The folders in which a sweep or an exploration names each entry.
pub const OF_SEARCH: &[&str] = &["findings", "guests", "points", "unconfirmed", "variants"];

/// Whether an entry of one of those could have this name: a number, a point or a finding.
pub fn is_of_search(name: &str) -> bool {
    let end = name.rsplit('-').next().unwrap_or(name);
    let is_digest = end != name && end.len() == 4 && end.bytes().all(|it| it.is_ascii_hexdigit());
    name == "first" || is_digest || is_numbered(end, "", "") || is_numbered(name, "", ".toml")
}

/// That of a new problem or of a difference, which `check` and `compare` write.
pub fn is_new_scenario(name: &str) -> bool {
    is_numbered(name, "new-", ".toml") || is_numbered(name, "changed-", ".toml")
}

/// Those of a guest and its devices, whose configs count too.
pub fn is_log(name: &str) -> bool {
    let ends = [".log", ".jsonl", ".pcapng", ".toml"];
    LOGS.contains(&name) || ends.iter().any(|end| is_numbered(name, "device", end))
}

/// Whether a command may come to write a file of this name in a folder whose contents it chooses as it goes.
pub fn is_usual(name: &str) -> bool {
    let is_listed = [OF_RUN, RESULTS, COVERAGE]
        .iter()
        .any(|it| it.contains(&name));
    is_listed || is_log(name) || is_numbered(name, "", ".toml")
}

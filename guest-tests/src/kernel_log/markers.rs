//! The lines that the agent logs around each job.

const START: &str = "manatest: begin ";
const END: &str = "manatest: end ";
/// A line of the kernel log has room for a little under 1,000 bytes.
const MAX_LABEL_CHARS: usize = 200;

pub fn start_marker(job: u32, label: &str) -> String {
    let label = label
        .chars()
        .filter(|c| !c.is_control())
        .take(MAX_LABEL_CHARS);
    format!("{START}{job}: {}", String::from_iter(label))
}

/// Once the host has seen this, it has seen all that the kernel logged during the job.
pub fn end_marker(job: u32) -> String {
    format!("{END}{job}.")
}

pub fn is_marker(line: &str) -> bool {
    line.starts_with(START) || line.starts_with(END)
}

/// The label of the job that begins with this line.
pub fn label_in(line: &str) -> Option<&str> {
    Some(line.strip_prefix(START)?.split_once(": ")?.1)
}

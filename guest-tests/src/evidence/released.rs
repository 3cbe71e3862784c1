//! What the first release's `evidence.json` lacks.

use super::guest::Span;
use crate::kernel_log::KernelLog;

const RESET_BEGINS: &str = "MANA reset cycle start";
const RESET_ENDS: [&str; 3] = [
    "MANA reset cycle completed",
    "MANA reset cycle failed",
    "MANA service: resume failed",
];

/// That file has no trace of the device, so the messages of the drivers of its time must tell.
pub fn resets_told_by(log: &KernelLog) -> Vec<Span> {
    let mut spans = Vec::<(&str, Span)>::new();
    for (line, stamp) in log.lines.iter().zip(&log.stamps) {
        let Some((function, message)) = line.split_once(": ") else {
            continue;
        };
        let address = function.rsplit(' ').next().unwrap_or_default();
        if message.starts_with(RESET_BEGINS) {
            let (start, end) = (stamp.arrived, None);
            spans.push((address, Span { start, end }));
        } else if RESET_ENDS.iter().any(|end| message.starts_with(end)) {
            for (_, span) in spans.iter_mut().filter(|(other, _)| *other == address) {
                span.end.get_or_insert(stamp.arrived);
            }
        }
    }
    spans.into_iter().map(|(_, span)| span).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::evidence::Evidence;

    #[test]
    fn released_evidence_gets_its_resets() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/evidence/known-warning");
        let guest = Evidence::load(&folder).unwrap().guests.remove(0);
        let mut lines = guest.log.lines.iter();
        let warning = lines.position(|line| line.starts_with("WARNING")).unwrap();
        let [reset] = guest.resets[..] else {
            panic!("there is one reset");
        };
        assert!(reset.contains(guest.log.stamps[warning].arrived));
        assert!(!reset.contains(guest.log.stamps.last().unwrap().arrived));
    }
}

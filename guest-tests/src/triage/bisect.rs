//! Finding, among a trial's unusual inputs, those that go wrong by themselves.

use anyhow::Result;

use crate::lab::Trial;

/// The places of up to `most` of them, given that `batch` as a whole goes wrong. There are none if
/// that takes several together.
pub fn offenders(
    batch: &Trial,
    most: usize,
    mut goes_wrong: impl FnMut(&Trial) -> bool,
) -> Result<Vec<usize>> {
    let all = Vec::from_iter(0..batch.inputs().len());
    let (mut found, mut waiting) = (Vec::new(), vec![&all[..]]);
    while let Some(part) = waiting.pop().filter(|_| found.len() < most) {
        if part.len() < all.len() && !goes_wrong(&batch.with_inputs(part)?) {
            continue;
        }
        match part.split_at(part.len() / 2) {
            ([], single) => found.extend(single),
            (first, second) => waiting.extend([second, first]),
        }
    }
    Ok(found)
}

#[test]
fn each_offender_is_found_and_gets_a_trial_with_its_own_steps() {
    use crate::scenario::Scenario;

    let step = |number| format!("[[step]]\nname = 'it'\ndo = ['sleep {number}']\n");
    let text = format!("version = 1\n{}", String::from_iter((0..12).map(step)));
    let scenario = Scenario::parse("some/all", "all.toml", text.as_bytes()).unwrap();
    let batch = Trial {
        inputs: (1..11).map(|step| step..step + 1).collect(),
        faulty: 1..12,
        focus: 1..12,
        ..scenario.into()
    };
    let has = |part: &Trial, text: &str| part.inputs().any(|line| line.to_string() == text);
    let either = |part: &Trial| has(part, "sleep 3") || has(part, "sleep 10");
    assert_eq!(offenders(&batch, 5, either).unwrap(), [2, 9]);
    assert_eq!(offenders(&batch, 1, either).unwrap(), [2]);
    let both = |part: &Trial| has(part, "sleep 3") && has(part, "sleep 10");
    assert_eq!(offenders(&batch, 5, both).unwrap(), [0; 0]);

    let single = batch.with_inputs(&[9]).unwrap();
    assert_eq!(single.name(), "some/input-sleep-10");
    assert_eq!(
        (single.scenario.content.steps.len(), single.focus),
        (3, 1..3)
    );
}

//! Whatever the evidence and the policy, a problem that nothing excuses is no pass.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use super::{Saved, folder, lenient, saved, with_baseline_of};
use crate::evidence::{DeviceReport, End, LeakScan, Mishap, WarnCount};
use crate::judge::Policy;
use crate::verdict::Verdict;

static ALL: LazyLock<Vec<Saved>> = LazyLock::new(|| {
    let entries = folder().read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    let load = |name: &std::ffi::OsString| saved(name.to_str().unwrap());
    names.iter().map(load).collect()
});

const SPLATS: &[&str] = &[
    "WARNING: new.c:1 at novel+0x1/0x2, CPU#0: x/1",
    "BUG: KASAN: double-free in novel+0x1/0x2",
    "INFO: task novel:1 blocked for more than 120 seconds.",
    "watchdog: BUG: soft lockup - CPU#0 stuck for 26s! [novel:1]",
    "kmemleak: unreferenced object 0x1 (size 8):",
    "Kernel panic - not syncing: novel",
    "novel words\nCall Trace:",
    "page_pool_release_retry() stalled pool shutdown: id 9",
];

#[derive(Clone, Debug)]
enum Addition {
    Splat(&'static str),
    Finding,
    Step(End),
    Mishap,
    DroppedLines,
    UnloggedWarning,
    RefusedScan,
}

fn additions() -> impl Strategy<Value = Addition> {
    let ends = vec![
        End::Status { got: 9, wanted: 0 },
        End::NotPrinted("novel".into()),
        End::TimedOut("novel".into()),
        End::Untested("novel".into()),
    ];
    prop_oneof![
        4 => prop::sample::select(SPLATS).prop_map(Addition::Splat),
        3 => prop::sample::select(ends).prop_map(Addition::Step),
        2 => Just(Addition::Finding),
        1 => Just(Addition::Mishap),
        1 => Just(Addition::DroppedLines),
        1 => Just(Addition::UnloggedWarning),
        1 => Just(Addition::RefusedScan),
    ]
}

fn add(run: &mut Saved, addition: Addition, place: Index) {
    match addition {
        Addition::Splat(title) => {
            // Within another report, it would take that one's frames.
            let lines = run.guest().log.lines.iter().zip(1..);
            let markers = lines.filter(|(line, _)| line.starts_with("manatest: "));
            let places: Vec<_> = markers.map(|(_, next)| next).collect();
            let text = format!("{title}\n novel+0x1/0x2\n </TASK>");
            run.log(*place.get(&places), &text);
        }
        Addition::Finding => {
            let finding =
                json!({ "kind": "stale", "object": "novel", "text": "novel", "count": 1 });
            let finding = serde_json::from_value(finding).unwrap();
            match &mut run.guest().devices[0] {
                DeviceReport::Status(status) => status.findings.push(finding),
                DeviceReport::Silent { findings, .. } => findings.push(finding),
            }
        }
        Addition::Step(end) => {
            let evidence = &mut run.evidence;
            let mut runs = vec![&mut evidence.boot, &mut evidence.audit.run];
            runs.extend(&mut evidence.steps);
            runs.retain(|run| run.end == End::AsExpected);
            place.get_mut(&mut runs).end = end;
        }
        Addition::Mishap => run.evidence.mishaps.push(Mishap {
            time: *place.get(&[0.0, run.evidence.steps[0].finish, f64::MAX]),
            text: "novel".into(),
        }),
        Addition::DroppedLines => run.guest().log.dropped += 1,
        Addition::UnloggedWarning => {
            let lines = run.guest().log.lines.len();
            let counted = WarnCount { count: 99, lines };
            run.guest().warn_counts.push(counted);
        }
        Addition::RefusedScan => run.guest().leak_scan = LeakScan::Refused("novel".into()),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn an_unexcused_problem_is_never_a_pass(
        [which, place, problem]: [Index; 3],
        addition in additions(),
        [strict, has_baseline, has_bug]: [bool; 3],
    ) {
        let mut run = which.get(&ALL).clone();
        let mut policy = Policy { strict, ..lenient() };
        // Excuse as much as can be of what was there before.
        let before = run.under(&policy);
        let problems: Vec<_> = before.problems().collect();
        if has_bug && run.scenario.content.bug.is_none() && !problems.is_empty() {
            let text = toml::Value::from(problem.get(&problems).facts[0].as_str());
            run = run.with_bug(&format!("symptom = [{text}]"));
        }
        if has_baseline {
            policy = with_baseline_of(&run.scenario.name, &before, policy);
        }
        add(&mut run, addition, place);
        prop_assert!(run.under(&policy).verdict >= Verdict::CouldNotTest, "{}", run.scenario.name);
    }
}

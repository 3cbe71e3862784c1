//! Making a program as short and as likely as it can be, while its problem stays.

use anyhow::Result;

use super::program::{NAP, Need, Program, rule_of};
use crate::program::{Effect, Line, Operation, Rule};

/// The request for a reset, from a device that goes on working.
const FALSE_RESET: &str = "post-event --set kind=HWC_RESET_REQUEST";

/// What could stand in the place of `line`, and is simpler or likelier.
fn plainer(line: &Line) -> Vec<Line> {
    let mut others = Vec::new();
    if let Some(rule) = rule_of(line) {
        if Need::of(&line.operations[0]) == Need::Service {
            others.push(format!("manasim ctl {}", rule.effect).into());
        }
        let is_false_reset = rule.effect.to_string() == FALSE_RESET;
        let effect = if is_false_reset {
            Effect::plain("reset")
        } else {
            rule.effect.clone()
        };
        let rules = [
            Rule {
                effect,
                ..rule.clone()
            },
            Rule {
                times: None,
                ..rule.clone()
            },
            Rule {
                nth: 1,
                ..rule.clone()
            },
        ];
        others.extend(rules.map(|rule| Operation::AddRule(rule).into()));
    } else if line.operations == [Operation::AwaitHold] {
        others.push(NAP.into());
    } else {
        others.extend(line.operations.iter().map(|operation| Line {
            operations: vec![operation.clone()],
            ..line.clone()
        }));
        others.push(Line {
            is_beside: false,
            ..line.clone()
        });
    }
    others.retain(|other| other != line);
    others
}

/// Leaves out each line that it can, and makes the others plainer, until nothing more can go.
/// If a program shows the problem, `shown_by` returns it without the rules that did not fire.
pub fn minimise(
    program: &Program,
    mut shown_by: impl FnMut(&Program) -> Result<Option<Program>>,
) -> Result<Program> {
    let (mut best, mut tried) = (program.clone(), Vec::new());
    loop {
        let start = best.clone();
        for at in (0..best.0.len()).rev() {
            let Some(own) = best.0.get(at) else { continue };
            for line in [None].into_iter().chain(plainer(own).into_iter().map(Some)) {
                let mut other = best.clone();
                other.0.splice(at..=at, line);
                if tried.contains(&other) {
                    continue;
                }
                tried.push(other.clone());
                if let Some(shorter) = shown_by(&other)? {
                    best = shorter;
                    break;
                }
            }
        }
        if best == start {
            return Ok(best);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_is_needed_and_as_plain_as_can_be() {
        let lines = [
            "ip link set eth0 up",
            "manasim ctl fault add --on CREATE_PD --nth 3 --times 8 --do post-event --set kind=HWC_RESET_REQUEST",
            "(ip link set eth0 mtu 1000; ip link set eth0 down) &",
            "sleep 6",
        ];
        let shows = |program: &Program| {
            let text = String::from_iter(program.0.iter().map(Line::to_string)).to_lowercase();
            Ok((text.contains("reset") && text.contains("down")).then(|| program.clone()))
        };
        let least = minimise(&Program(lines.map(Line::from).into()), shows).unwrap();
        assert_eq!(
            least.0,
            ["manasim ctl reset", "ip link set eth0 down"].map(Line::from)
        );
    }
}

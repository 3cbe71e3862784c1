//! What a driver has done in a run, apart from its problems, and how two sides differ in that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::blame::{Side, Sides};
use crate::kernel_log::with_numbers_as_n;

/// The value of an operation that has not failed.
pub const SUCCESS: &str = "success";
/// One message more or less is chance. So many more, and so many times as many, are not.
const FLOOD: (u64, u64) = (10, 4);
/// The same for the milliseconds of a step, which a busy host stretches.
const DELAY: (u64, u64) = (1000, 3);
/// And for doorbells, of which a poll has a few however many packets it finds.
const TOIL: (u64, u64) = (64, 3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    /// What has come of this operation.
    Operation(String),
    /// The lines of the step with this name.
    Report(String),
    /// The milliseconds of the step with this name.
    Time(String),
    /// How often the drivers have logged this.
    Message(String),
    /// How many frames the device has dropped for this mistake of the driver's.
    Drops(String),
    /// What this message of theirs names.
    Errno(String),
    Field {
        request: String,
        field: String,
    },
    /// How often this request was sent.
    Count(String),
    /// How often the device has got this kind of doorbell or WQE, for the same traffic.
    Work(String),
}

impl Topic {
    /// Topics with the same one are told once. A slow function slows every step that calls it,
    /// and one test of a value decides on many inputs.
    pub fn identity(&self) -> Self {
        match self {
            Self::Time(_) => Self::Time(String::new()),
            Self::Operation(text) => Self::Operation(with_numbers_as_n(text).replace("=-", "=")),
            other => other.clone(),
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operation(text) => write!(out, "the result of `{text}`"),
            Self::Report(step) => write!(out, "the output of \"{step}\""),
            Self::Time(step) => write!(out, "the time that \"{step}\" takes"),
            Self::Message(text) => write!(out, "how often \"{text}\" is logged"),
            Self::Drops(why) => write!(out, "how many frames the device drops as {why}"),
            Self::Errno(text) => write!(out, "the errno in \"{text}\""),
            Self::Field { request, field } => write!(out, "{field} in {request}"),
            Self::Count(request) => write!(out, "how often {request} is sent"),
            Self::Work(shape) => write!(out, "how often {shape} comes for the same traffic"),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    #[serde(with = "as_pairs")]
    values: BTreeMap<Topic, BTreeSet<String>>,
    #[serde(with = "as_pairs")]
    amounts: BTreeMap<Topic, u64>,
    /// A request or a message with no amount has not come. Otherwise that is not known.
    pub has_all_counts: bool,
}

/// JSON has only texts as keys.
mod as_pairs {
    use super::{BTreeMap, Deserialize, Serialize, Topic};

    pub fn serialize<S: serde::Serializer>(
        map: &BTreeMap<Topic, impl Serialize>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        out.collect_seq(map)
    }

    pub fn deserialize<'a, D: serde::Deserializer<'a>, T: Deserialize<'a>>(
        from: D,
    ) -> Result<BTreeMap<Topic, T>, D::Error> {
        Vec::deserialize(from).map(BTreeMap::from_iter)
    }
}

impl Facts {
    pub fn add_values(&mut self, topic: Topic, values: impl IntoIterator<Item = String>) {
        self.values.entry(topic).or_default().extend(values);
    }

    pub fn add_amount(&mut self, topic: Topic, amount: u64) {
        *self.amounts.entry(topic).or_default() += amount;
    }

    pub fn join(&mut self, other: &Self) {
        self.values.extend(other.values.clone());
        self.amounts.extend(other.amounts.clone());
        self.has_all_counts |= other.has_all_counts;
    }

    /// Those of a run that can be compared in nothing else.
    pub fn only(&self, topic: Topic) -> Self {
        Self {
            amounts: BTreeMap::from_iter(self.amount(&topic).map(|amount| (topic, amount))),
            ..Self::default()
        }
    }

    fn amount(&self, topic: &Topic) -> Option<u64> {
        let is_counted = self.has_all_counts && !matches!(topic, Topic::Time(_));
        self.amounts.get(topic).copied().or(is_counted.then_some(0))
    }
}

/// Something that is no failure, and that is one way in each run of the base and another in each with the change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    pub topic: Topic,
    pub case: String,
    /// What only that side has.
    pub values: Sides<Vec<String>>,
}

/// Whatever varies between the runs of a side is left out.
pub fn differences(case: &str, runs: &Sides<Vec<&Facts>>) -> Vec<Difference> {
    let (Some(base), Some(patched)) = (runs.base.first(), runs.patched.first()) else {
        return Vec::new();
    };
    let amounts = BTreeSet::from_iter(base.amounts.keys().chain(patched.amounts.keys()));
    let amounts = amounts
        .into_iter()
        .map(|topic| (topic, of_amounts(topic, runs)));
    let values = base
        .values
        .keys()
        .map(|topic| (topic, of_values(topic, runs)));
    let difference = |(topic, values): (&Topic, Option<_>)| {
        Some(Difference {
            values: values?,
            topic: topic.clone(),
            case: case.to_owned(),
        })
    };
    let mut all = Vec::from_iter(values.chain(amounts).filter_map(difference));
    let is_result = |one: &Difference| matches!(one.topic, Topic::Operation(_));
    // Where only one side gets through an operation, the rest follows. The other's messages say why.
    let mut results = all.iter().filter(|one| is_result(one));
    let succeeding = results.find_map(|one| {
        let mut sides = [Side::Base, Side::Patched].into_iter();
        sides.find(|&side| *one.values.get(side) == [SUCCESS])
    });
    if let Some(side) = succeeding {
        let says_why = |one: &Difference| {
            matches!(one.topic, Topic::Message(_)) && *one.values.get(side) == ["0"]
        };
        all.retain(|one| is_result(one) || says_why(one));
    }
    all
}

fn of_values(topic: &Topic, runs: &Sides<Vec<&Facts>>) -> Option<Sides<Vec<String>>> {
    let [base, patched] = [&runs.base, &runs.patched]
        .map(|runs| Option::<Vec<_>>::from_iter(runs.iter().map(|run| run.values.get(topic))));
    let (base, patched) = (base?, patched?);
    let only = |own: &[&BTreeSet<String>], others: &[&BTreeSet<String>]| {
        let is_own = |value: &&String| {
            own.iter().all(|run| run.contains(*value))
                && !others.iter().any(|run| run.contains(*value))
        };
        Vec::from_iter(own[0].iter().filter(is_own).cloned())
    };
    let sides = Sides {
        base: only(&base, &patched),
        patched: only(&patched, &base),
    };
    (sides != Sides::default()).then_some(sides)
}

fn of_amounts(topic: &Topic, runs: &Sides<Vec<&Facts>>) -> Option<Sides<Vec<String>>> {
    let [base, patched] = [&runs.base, &runs.patched].map(|runs| {
        let amounts = Option::<BTreeSet<_>>::from_iter(runs.iter().map(|run| run.amount(topic)))?;
        Some((*amounts.first()?, *amounts.last()?))
    });
    let (base, patched) = (base?, patched?);
    let (low, high) = (base.min(patched), base.max(patched));
    let is_beyond = |(more, times)| high.0 >= more + times * low.1;
    let differs = match topic {
        Topic::Time(_) => is_beyond(DELAY),
        Topic::Work(_) => is_beyond(TOIL),
        Topic::Message(_) | Topic::Drops(_) => (low.1 == 0 && high.0 > 0) || is_beyond(FLOOD),
        _ => low.0 == low.1 && high.0 == high.1 && low != high,
    };
    let text = |(least, most): (u64, u64)| match topic {
        Topic::Time(_) => vec![format!("{:.1} s", least as f64 / 1e3)],
        _ if least == most => vec![least.to_string()],
        _ => vec![format!("{least} to {most}")],
    };
    differs.then(|| Sides {
        base: text(base),
        patched: text(patched),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(base: &[Facts], patched: &[Facts]) -> String {
        let runs = Sides {
            base: base.iter().collect(),
            patched: patched.iter().collect(),
        };
        let told = differences("", &runs).into_iter().map(|one| {
            format!(
                "{} > {}",
                one.values.base.join(" "),
                one.values.patched.join(" ")
            )
        });
        told.collect()
    }

    #[test]
    fn a_value_counts_if_one_side_always_has_it_and_the_other_never() {
        let run = |words: &str| {
            let mut facts = Facts::default();
            facts.add_values(Topic::Report("it".into()), words.split(' ').map(Into::into));
            facts
        };
        assert_eq!(
            told(&["a b 1", "a b 2"].map(run), &["a c 3", "a c 4"].map(run)),
            "b > c"
        );
        assert_eq!(told(&["a", "b"].map(run), &["b", "b"].map(run)), "");
        assert_eq!(told(&[run("a")], &[Facts::default()]), "");
    }

    #[test]
    fn of_what_follows_from_a_refusal_only_its_message_is_told() {
        let run = |result: &str, message: &str, requests| {
            let mut facts = Facts {
                has_all_counts: true,
                ..Facts::default()
            };
            facts.add_values(Topic::Operation("it".into()), [result.into()]);
            facts.add_amount(Topic::Message(message.into()), 1);
            facts.add_amount(Topic::Count("CREATE_PD".into()), requests);
            [facts]
        };
        let (done, refused) = (run(SUCCESS, "up", 2), run("EINVAL", "too small", 1));
        assert_eq!(told(&done, &refused), "success > EINVAL0 > 1");
        assert_eq!(told(&refused, &done), "EINVAL > success1 > 0");
    }

    #[test]
    fn each_kind_of_amount_has_its_own_noise() {
        let [count, message, time, work] =
            [Topic::Count, Topic::Message, Topic::Time, Topic::Work].map(|it| it("x".into()));
        for (topic, base, patched, expected) in [
            (&count, [2, 2], [3, 3], "2 > 3"),
            (&count, [2, 2], [0, 0], "2 > 0"),
            (&count, [2, 2], [3, 4], ""),
            (&message, [0, 0], [1, 2], "0 > 1 to 2"),
            (&message, [1, 1], [3, 3], ""),
            (&message, [1, 2], [50, 50], "1 to 2 > 50"),
            (&work, [0, 30], [60, 200], ""),
            (&work, [0, 30], [200, 200], "0 to 30 > 200"),
            (&time, [100, 300], [900, 1500], ""),
            (&time, [100, 300], [25_100, 25_300], "0.1 s > 25.1 s"),
            (&time, [9000, 9000], [0, 0], ""),
        ] {
            let run = |amount| {
                let mut facts = Facts {
                    has_all_counts: true,
                    ..Facts::default()
                };
                if amount > 0 {
                    facts.add_amount(topic.clone(), amount);
                }
                serde_json::from_str(&serde_json::to_string(&facts).unwrap()).unwrap()
            };
            assert_eq!(told(&base.map(run), &patched.map(run)), expected, "{topic}");
        }
    }
}

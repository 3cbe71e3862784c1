//! Other legal devices and other machines, on which a workload must work as well.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::program::Line;
use crate::scenario::{Content, Step};

static SETUPS: LazyLock<Table> = LazyLock::new(|| {
    include_str!("setups.toml")
        .parse()
        .expect("a test reads them")
});

pub fn names() -> impl Iterator<Item = &'static str> {
    SETUPS.keys().map(String::as_str)
}

/// Gives `content` the settings of that setup. Returns what `work` becomes there.
pub fn apply(name: &str, content: &mut Content, mut work: Vec<Step>) -> Result<Vec<Step>> {
    let setup = SETUPS.get(name).context("the setup is not known")?;
    lay_over(&mut content.device, setup.get("device"))?;
    lay_over(&mut content.guest, setup.get("guest"))?;
    let left_out = setup
        .get("leave-out")
        .cloned()
        .map(Value::try_into::<Vec<Line>>);
    for other in left_out.transpose()?.unwrap_or_default() {
        for step in &mut work {
            step.lines
                .retain(|line| line.operations != other.operations);
        }
    }
    // Shell knows its place in a text, so it can only be read from one.
    let mut own = setup.as_table().cloned().unwrap_or_default();
    own.retain(|key, _| key == "step");
    Ok([toml::from_str::<Content>(&own.to_string())?.steps, work].concat())
}

fn lay_over<T: Default + Serialize + DeserializeOwned>(
    own: &mut T,
    other: Option<&Value>,
) -> Result<()> {
    let (mut table, usual) = (Table::try_from(&own)?, Table::try_from(T::default())?);
    // A default, such as the newest kernel, need not have a text that can be read.
    table.retain(|key, value| usual.get(key) != Some(value));
    if let Some(other) = other {
        *own = merged(table.into(), other).try_into()?;
    }
    Ok(())
}

fn merged(own: Value, other: &Value) -> Value {
    match (own, other) {
        (Value::Table(mut own), Value::Table(other)) => {
            for (key, value) in other {
                let value = own
                    .remove(key)
                    .map_or(value.clone(), |it| merged(it, value));
                own.insert(key.clone(), value);
            }
            own.into()
        }
        (Value::Array(own), Value::Array(other)) => [&own[..], other].concat().into(),
        _ => other.clone(),
    }
}

#[test]
fn each_setup_changes_a_workload() {
    let text = |content: &Content| toml::to_string(content).unwrap();
    for name in names() {
        let mut content = Content::default();
        content.steps = apply(name, &mut content, Vec::new()).unwrap();
        assert_ne!(text(&content), text(&Content::default()), "{name}");
    }
}

//! What happens in the device, as records for a trace.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::ledger::Finding;
use crate::protocol::Field;

/// An owner that does not take its records loses those beyond this many.
const MAX_RECORDS: usize = 1 << 16;
/// A longer field is left out.
const MAX_FIELD_SIZE: usize = 64;

/// One line of a trace. It is made to be serialized.
#[derive(Debug, Serialize)]
pub struct TraceRecord {
    /// In seconds.
    time: f64,
    #[serde(flatten)]
    entry: Entry,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Entry {
    Request {
        number: u64,
        name: String,
        fields: Fields,
    },
    Reply {
        number: u64,
        name: String,
        status: u32,
        fields: Fields,
    },
    SharedMemory {
        name: String,
        status: u8,
    },
    Event {
        eq: u32,
        kind: u8,
        name: String,
        detail: u32,
    },
    Service {
        name: &'static str,
    },
    Refusal {
        text: String,
    },
    Fault {
        id: u64,
        rule: String,
    },
    Finding(Finding),
    Doubt(Finding),
}

pub type Fields = BTreeMap<&'static str, Value>;

/// Many readers of JSON cannot hold 64 bits, so such a number is a text.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Value {
    Number(u64),
    Text(String),
}

pub fn decode(fields: impl Iterator<Item = Field>, message: &[u8]) -> Fields {
    let value = |field: Field| match field.bytes().len() {
        ..=4 => field.get(message).map(Value::Number),
        8 => field
            .get(message)
            .map(|number| Value::Text(format!("{number:#x}"))),
        size if size <= MAX_FIELD_SIZE => {
            let bytes = message.get(field.bytes())?.iter();
            Some(Value::Text(
                bytes.map(|byte| format!("{byte:02x}")).collect(),
            ))
        }
        _ => None,
    };
    fields
        .filter_map(|field| Some((field.name, value(field)?)))
        .collect()
}

#[derive(Default)]
pub struct Journal {
    pub now: Duration,
    /// `None` unless the owner wants a trace.
    pub records: Option<Vec<TraceRecord>>,
}

impl Journal {
    pub fn record(&mut self, entry: impl FnOnce() -> Entry) {
        if let Some(records) = self
            .records
            .as_mut()
            .filter(|records| records.len() < MAX_RECORDS)
        {
            records.push(TraceRecord {
                time: self.now.as_secs_f64(),
                entry: entry(),
            });
        }
    }
}

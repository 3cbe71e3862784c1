//! What happens in the device, as records for a trace.

use std::collections::BTreeMap;
use std::time::Duration;

use arrayvec::ArrayVec;
use serde::Serialize;

use crate::ledger::Finding;
use crate::limit::Limit;
use crate::protocol::Field;

/// An owner that does not take its records loses those beyond this many.
const MAX_RECORDS: usize = 1 << 16;
/// A longer field is left out, unless it is an array of numbers.
const MAX_FIELD_SIZE: usize = 64;

/// Between two requests. A driver may well have more, and those are left out.
const MAX_SHAPES: usize = 64;
const SHAPE_FIELDS: usize = 8;
/// Fewer tell nothing of the work for a packet.
const LEAST_REPEATS: u64 = 8;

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
    /// The driver has reached a place that a rule names.
    Call {
        name: String,
    },
    Refusal {
        text: String,
    },
    Fault {
        id: u64,
        rule: String,
        effect: Effect,
    },
    Doorbell {
        page: u32,
        register: u16,
        name: String,
        fields: Fields,
    },
    Completion {
        cq: u32,
        name: &'static str,
        is_sq: bool,
        fields: Fields,
        data: Value,
    },
    /// A WQE or a doorbell of a kind that has not come since the last request.
    Shape {
        name: &'static str,
        fields: Fields,
    },
    /// How often a shape has come since the last request, if that is often.
    Repeats {
        name: &'static str,
        count: u64,
    },
    /// So many records found no room.
    Gap {
        records: u64,
    },
    Finding(Finding),
    Doubt(Finding),
    Limit(Limit),
}

pub type Fields = BTreeMap<&'static str, Value>;

/// Many readers of JSON cannot hold 64 bits, so such a number is a text.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Value {
    Number(u64),
    Text(String),
    /// Without the zeros at its end.
    List(Vec<Value>),
}

impl Value {
    pub fn of(field: Field, message: &[u8]) -> Option<Self> {
        match field.bytes().len() {
            ..=4 => field.get(message).map(Self::Number),
            8 => field
                .get(message)
                .map(|number| Self::Text(format!("{number:#x}"))),
            size if size <= MAX_FIELD_SIZE => message.get(field.bytes()).map(Self::bytes),
            _ => {
                let elements = (0..field.count).map_while(|index| field.element(index));
                let mut elements = Vec::from_iter(elements);
                let is_list = !elements.is_empty();
                while elements
                    .pop_if(|last| last.get(message).unwrap_or(0) == 0)
                    .is_some()
                {}
                let values = elements.into_iter().filter_map(|it| Self::of(it, message));
                is_list.then(|| Self::List(values.collect()))
            }
        }
    }

    pub fn bytes(bytes: &[u8]) -> Self {
        Self::Text(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

pub fn decode(fields: impl Iterator<Item = Field>, message: &[u8]) -> Fields {
    fields
        .filter_map(|field| Some((field.name, Value::of(field, message)?)))
        .collect()
}

/// What a rule has done.
#[derive(Debug, Default, Serialize)]
pub struct Effect {
    #[serde(rename = "do")]
    pub action: &'static str,
    /// The narrowest trigger of the thing that it met.
    pub on: &'static str,
    /// That thing, as the rule saw it.
    pub fields: Fields,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u32>,
    /// In seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<f64>,
    /// The one that was flipped, from the start of the frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bit: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<BTreeMap<&'static str, Change>>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    from: Option<Value>,
    to: Option<Value>,
}

impl Effect {
    pub fn note_change(&mut self, name: &'static str, from: Option<Value>, to: Option<Value>) {
        let changed = self.changed.get_or_insert_default();
        changed.entry(name).or_insert(Change { from, to: None }).to = to;
    }
}

/// Holds until the owner takes the records.
#[derive(Clone, Copy)]
pub struct RecordId(usize);

#[derive(Default)]
pub struct Journal {
    pub now: Duration,
    /// Doorbells and completions are wanted too.
    pub has_queues: bool,
    /// `None` unless the owner wants a trace.
    records: Option<Vec<TraceRecord>>,
    lost: u64,
    shapes: ArrayVec<Shape, MAX_SHAPES>,
}

struct Shape {
    name: &'static str,
    values: [u32; SHAPE_FIELDS],
    count: u64,
}

impl Journal {
    pub fn record(&mut self, entry: impl FnOnce() -> Entry) {
        match &mut self.records {
            Some(records) if records.len() < MAX_RECORDS => records.push(TraceRecord {
                time: self.now.as_secs_f64(),
                entry: entry(),
            }),
            Some(_) => self.lost += 1,
            None => {}
        }
    }

    pub fn record_of_queue(&mut self, entry: impl FnOnce() -> Entry) {
        if self.has_queues {
            self.record(entry);
        }
    }

    /// `fields` gives what does not depend on positions, addresses or the payload.
    pub fn record_shape<const N: usize>(
        &mut self,
        name: &'static str,
        fields: impl FnOnce() -> [(&'static str, u32); N],
    ) {
        if self.records.is_none() {
            return;
        }
        let fields = fields();
        let values = std::array::from_fn(|at| fields.get(at).map_or(0, |(_, value)| *value));
        let is_it = |shape: &&mut Shape| shape.values == values && shape.name == name;
        let count = 1;
        if let Some(shape) = self.shapes.iter_mut().find(is_it) {
            shape.count += 1;
        } else if self
            .shapes
            .try_push(Shape {
                name,
                values,
                count,
            })
            .is_ok()
        {
            let fields = fields.map(|(name, value)| (name, Value::Number(value.into())));
            let fields = fields.into();
            self.record(|| Entry::Shape { name, fields });
        }
    }

    /// A request may change what the driver posts, so all is told anew.
    pub fn forget_shapes(&mut self) {
        while let Some(Shape { name, count, .. }) = self.shapes.pop() {
            if count >= LEAST_REPEATS {
                self.record(|| Entry::Repeats { name, count });
            }
        }
    }

    pub fn next_id(&self) -> RecordId {
        RecordId(self.records.as_ref().map_or(0, Vec::len))
    }

    pub fn effect(&mut self, id: RecordId) -> Option<&mut Effect> {
        match &mut self.records.as_mut()?.get_mut(id.0)?.entry {
            Entry::Fault { effect, .. } => Some(effect),
            _ => None,
        }
    }

    /// The first call starts the trace.
    pub fn take(&mut self) -> Vec<TraceRecord> {
        let mut records = self.records.replace(Vec::new()).unwrap_or_default();
        if self.lost > 0 {
            records.push(TraceRecord {
                time: self.now.as_secs_f64(),
                entry: Entry::Gap {
                    records: std::mem::take(&mut self.lost),
                },
            });
        }
        records
    }
}

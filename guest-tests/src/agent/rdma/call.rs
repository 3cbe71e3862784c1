//! Carrying out one command of uverbs by its layout, with no more privilege than it needs.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::OnceLock;

use anyhow::{Context as _, Result};
use nix::errno::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use super::answer::ask;
use super::context::{Context, await_gid};
use super::mapping::Mapping;
use super::methods::{self, Attribute};
use crate::agent::errors::errno_of;
use crate::agent::native;
use crate::program::uverbs::{Call, Change, Field, Usual, Value, Way};

/// No edge of a length lies between this and the limit of locked memory, so none reaches other mappings.
const MEMORY_SIZE: usize = 5 << 20;
const EXTENDED: u32 = 1 << 31;

/// Its context is closed afterwards, which destroys all that it has made.
pub fn perform(call: &Call) -> Result<()> {
    let all = capabilities(None)?;
    let mut effective = CapabilitySet::empty();
    effective.set(CapabilitySet::NET_RAW, call.needs_net_raw());
    set_capabilities(None, CapabilitySets { effective, ..all })?;
    let done = Context::open_on(call.device()).and_then(|context| {
        let top = Some(call.clone());
        Session {
            top,
            ..Session::new(context)
        }
        .send(call, 1)
    });
    set_capabilities(None, all)?;
    done.map(drop).map_err(|error| match errno_of(&error) {
        Some(errno) if is_lack(call, errno) => error.context(Errno::EOPNOTSUPP),
        _ => error,
    })
}

/// Whether that is how an older driver tells that it lacks the command.
fn is_lack(call: &Call, errno: Errno) -> bool {
    let is_usual = call.changes.is_empty();
    match errno {
        Errno::EPROTONOSUPPORT => true,
        Errno::ENODEV => call.device() != "mana_0",
        Errno::EINVAL => is_usual && ["create-uc-qp", "create-ah"].contains(&call.command().name),
        _ => false,
    }
}

/// It stays, since a device may write to it until the context has been closed.
fn memory() -> Result<u64> {
    static MEMORY: OnceLock<nix::Result<Mapping>> = OnceLock::new();
    let mapping = MEMORY.get_or_init(|| Mapping::memory(MEMORY_SIZE));
    Ok(mapping.as_ref().map_err(|errno| *errno)?.address)
}

pub struct Session {
    pub context: Context,
    /// The call that may change those of its objects.
    top: Option<Call>,
    /// The handles, by their commands and their numbers.
    objects: BTreeMap<(String, u8), u32>,
}

impl Session {
    pub fn new(context: Context) -> Self {
        let objects = BTreeMap::new();
        Self {
            context,
            top: None,
            objects,
        }
    }

    /// The handle of what this command makes. It is sent only the first time.
    pub fn usual(&mut self, name: &str) -> Result<u32> {
        self.object(name, 1).map(|handle| handle as u32)
    }

    fn object(&mut self, name: &str, number: u8) -> Result<u64> {
        let key = (name.to_owned(), number);
        if !self.objects.contains_key(&key) {
            let call = (self.top.as_ref()).map_or_else(|| Call::usual(name), |it| it.maker(name));
            let call = call.context("the command is not known")?;
            // An object that is to be made of itself gets a handle that is none.
            self.objects.insert(key.clone(), u32::MAX);
            let handle = self.send(&call, number).context(key.0.clone())?;
            self.objects.insert(key.clone(), handle);
        }
        Ok(self.objects[&key].into())
    }

    /// `number` is that of the object which `call` makes.
    fn value(&mut self, call: &Call, field: &Field, number: u8) -> Result<u64> {
        Ok(match (call.value_of(field), field.usual) {
            (Some(Value::Number(value)), _) => value.cast_unsigned(),
            (Some(Value::Object(name, number)), _) => self.object(name, *number)?,
            (Some(Value::Memory(offset)), _) => memory()? + u64::from(*offset),
            (None, Usual::Number(value) | Usual::Flags(value)) => value.cast_unsigned(),
            (None, Usual::Object(name, 0)) => self.object(name, number)?,
            (None, Usual::Object(name, number)) => self.object(name, number)?,
            (None, Usual::Memory) => memory()?,
            (None, Usual::QpType) => call.donor().driver.qp_type.into(),
            (None, Usual::GidIndex) => await_gid()?.into(),
            (None, Usual::DmaBuf | Usual::NewHandle | Usual::Key) => 0,
        })
    }

    fn values<'f>(
        &mut self,
        call: &Call,
        fields: impl Iterator<Item = &'f Field>,
        number: u8,
    ) -> Result<Vec<(&'f Field, u64)>> {
        let with_value = |field| Ok((field, self.value(call, field, number)?));
        fields.map(with_value).collect()
    }

    /// Returns the handle of its object.
    fn send(&mut self, call: &Call, number: u8) -> Result<u32> {
        let (command, driver) = (call.command(), &call.donor().driver);
        if let Some(earlier) = driver.after {
            self.object(earlier, 1)?;
        }
        let values = self.values(call, command.core_fields(), number)?;
        let mut own = bytes_of(&self.values(call, driver.fields.iter(), number)?);
        let mut own_answer = driver.answer_size;
        for change in &call.changes {
            match change {
                Change::DriverSize(size) => own.resize((*size).into(), 0),
                Change::DriverAnswerSize(size) => own_answer = *size,
                _ => {}
            }
        }
        let (core, file) = (bytes_of(&values), &self.context.file);
        let answer = match command.way {
            Way::Method(method) => return self.invoke(method, &values),
            Way::Write(verb) => ask(file, |address| {
                let words = (16 + core.len() + own.len()) as u16 / 4;
                let answer_words = (command.answer_size + own_answer) / 4;
                fields![verb, words, answer_words, address, core[..], own[..]]
            }),
            Way::Extended(verb) => ask(file, |address| {
                let words = [core.len() as u16 / 8, command.answer_size / 8];
                let own_words = [own.len() as u16 / 8, own_answer / 8];
                let address = if words[1] + own_words[1] > 0 {
                    address
                } else {
                    0
                };
                fields![
                    verb | EXTENDED,
                    words,
                    address,
                    own_words,
                    0u32,
                    core[..],
                    own[..]
                ]
            }),
        }?;
        let mut given =
            (values.iter()).filter(|(field, _)| matches!(field.usual, Usual::Object(..)));
        Ok(match command.handle_at {
            Some(word) => answer[word],
            None => given.next().map_or(0, |(_, handle)| *handle as u32),
        })
    }

    fn invoke(&self, method: [u16; 2], values: &[(&Field, u64)]) -> Result<u32> {
        let invoke = |dma_buf: u64| {
            let attribute = |&(field, value): &(&Field, u64)| match (field.usual, field.size) {
                (Usual::Object(..) | Usual::NewHandle, _) => Attribute::Handle(value as u32),
                (Usual::Key, _) => Attribute::Key,
                (Usual::DmaBuf, _) => Attribute::Short(dma_buf as u32),
                (_, 4) => Attribute::Short(value as u32),
                _ => Attribute::Long(value),
            };
            let attributes = Vec::from_iter(values.iter().map(attribute));
            methods::invoke(&self.context, method, &attributes)
        };
        if values.iter().all(|(field, _)| field.usual != Usual::DmaBuf) {
            return invoke(0);
        }
        anyhow::ensure!(methods::has_dma_bufs(), Errno::EOPNOTSUPP);
        native::lend(methods::make_dma_buf()?.as_fd(), invoke)
    }
}

fn bytes_of(values: &[(&Field, u64)]) -> Vec<u8> {
    let bytes = |&(field, value): &(&Field, u64)| {
        let all = value.to_le_bytes().into_iter().chain(std::iter::repeat(0));
        all.take(field.size)
    };
    values.iter().flat_map(bytes).collect()
}

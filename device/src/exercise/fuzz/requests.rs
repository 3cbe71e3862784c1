//! Actions on the HWC: requests, service events and fault rules.

use arbitrary::{Result, Unstructured};
use zerocopy::{FromBytes, IntoBytes};

use super::input::{damage, number};
use super::rig::Rig;
use crate::ServiceEvent;
use crate::fault::actions;
use crate::fault::site::Site;
use crate::fault::text::{Given, Number, RuleText};
use crate::protocol::catalog::{CATALOG, Entry};
use crate::protocol::message::{DeviceType, Opcode, ReplyHeader, RequestHeader, StatusCode};
use crate::protocol::object::Object;
use crate::protocol::{Field, Name, RegionHandle};
use crate::test_driver::hwc::{PAGE, Sent, region_request};

const REPLY_SIZE: usize = 1024;
const HEADER_SIZE: usize = size_of::<RequestHeader>();

impl Rig {
    /// Starts from a request that has worked, or from zeros and live handles, and changes some fields.
    pub fn request(&mut self, input: &mut Unstructured) -> Result<()> {
        let entry = input.choose(CATALOG)?;
        let fields: Vec<_> = entry.request_fields().collect();
        let examples: Vec<_> = self
            .examples
            .iter()
            .filter(|sent| sent.opcode == entry.opcode)
            .collect();
        let example = input.choose(&examples).map(|&sent| sent.clone()).ok();
        let size = fields
            .iter()
            .map(|field| field.bytes().end.next_multiple_of(8))
            .max()
            .unwrap_or(HEADER_SIZE);
        let mut message = vec![0; HEADER_SIZE];
        message.extend(example.iter().flat_map(|sent| &sent.body));
        message.resize(message.len().max(size), 0);
        for field in &fields {
            // A region can be used only once.
            if field
                .object
                .is_some_and(|kind| example.is_none() || kind == RegionHandle::KIND)
            {
                field.set(&mut message, self.name_for(input, field)?);
            }
        }
        for _ in 0..input.int_in_range(0..=4)? {
            if let Ok(field) = input.choose(&fields) {
                let is_name = field.object.is_some() && input.ratio(3, 4)?;
                field.set(
                    &mut message,
                    if is_name {
                        self.name_for(input, field)?
                    } else {
                        number(input)?
                    },
                );
            }
        }
        let mut request = Sent {
            opcode: entry.opcode,
            adapter: example.map_or(entry.opcode.served_by(), |sent| sent.adapter),
            body: message.split_off(HEADER_SIZE),
        };
        match input.int_in_range(0..=15)? {
            11 => self.driver().version = Some(number(input)? as u16),
            12 => damage(input, &mut request.body)?,
            13 => request
                .body
                .resize(number(input)? as usize % (PAGE - HEADER_SIZE), 0),
            14 => request.adapter = DeviceType(number(input)? as u16),
            15 => request.opcode = Opcode(number(input)? as u32),
            _ => {}
        }
        // It may have made an MR or a ring of any pages.
        self.is_unguarded = true;
        self.ask(request);
        Ok(())
    }

    /// Learns from a request that succeeds.
    fn ask(&mut self, request: Sent) {
        let reply = self.driver().ask_blindly(&request, REPLY_SIZE);
        let (header, _) = ReplyHeader::read_from_prefix(&reply).unwrap();
        let has_worked = header.response.msg_size > 0
            && matches!(
                header.status,
                StatusCode::SUCCESS | StatusCode::MORE_ENTRIES
            );
        if let Some(entry) = Entry::of(request.opcode).filter(|_| has_worked) {
            self.names.extend(
                entry
                    .reply_fields()
                    .filter_map(|field| Some(Object(field.object?, field.get(&reply)?))),
            );
            self.examples.push(request);
        }
    }

    fn name_for(&mut self, input: &mut Unstructured, field: &Field) -> Result<u64> {
        if field.object == Some(RegionHandle::KIND) && input.ratio(7, 8)? {
            let count = *input.choose(&[4, 1, 3, 2])?;
            let start = self.driver().allocate(count * PAGE);
            let pages: Vec<u64> = (start..).step_by(PAGE).take(count).collect();
            let body = region_request((count * PAGE) as u64, 0, 0, count as u32, &pages);
            self.ask(Sent {
                opcode: Opcode::CREATE_DMA_REGION,
                adapter: DeviceType::NONE,
                body,
            });
            return Ok(self.names.last().map_or(0, |name| name.1));
        }
        let names: Vec<_> = self
            .names
            .iter()
            .rev()
            .filter(|name| Some(name.0) == field.object)
            .collect();
        input
            .choose(&names)
            .map(|name| name.1)
            .or_else(|_| number(input))
    }

    /// Changes RSS and coalescing, so that frames take other ways.
    pub fn steer(&mut self, input: &mut Unstructured) -> Result<()> {
        let table =
            vec![self.port.rx[input.choose_index(2)?].handle; 1 << input.int_in_range(0..=6)?];
        let (coalescing, mut damaged) = (input.arbitrary()?, Ok(()));
        let body = self.port.steering(&table, |request| {
            request.cqe_coalescing_enable = coalescing;
            damaged = damage(input, request.as_mut_bytes());
        });
        self.ask(Sent {
            opcode: Opcode::CONFIG_VPORT_RX,
            adapter: DeviceType::MANA,
            body,
        });
        damaged
    }

    pub fn order(&mut self, input: &mut Unstructured) -> Result<()> {
        let value = number(input)? as u32;
        let event = match *input.choose(&ServiceEvent::EXAMPLES)? {
            ServiceEvent::HwcTimeout { .. } => ServiceEvent::HwcTimeout { ms: value },
            ServiceEvent::QpFatal { .. } => ServiceEvent::QpFatal {
                qpn: (value > 0).then_some(value),
            },
            ServiceEvent::PostEvent { .. } => ServiceEvent::PostEvent {
                kind: input.arbitrary()?,
                detail: value,
            },
            ServiceEvent::NextId { .. } => ServiceEvent::NextId {
                kind: input.choose(&crate::IdKind::ALL)?.1,
                id: value,
            },
            plain => plain,
        };
        let driver = self.driver();
        let _ = driver.device.order(&mut driver.machine, event);
        driver.settle();
        Ok(())
    }

    pub fn add_rule(&mut self, input: &mut Unstructured) -> Result<()> {
        let (on, site) = *input.choose(&Site::all(CATALOG.iter()).collect::<Vec<_>>())?;
        let entry = site.opcode().and_then(Entry::of);
        let action = *input.choose(&actions().map(|(name, _)| name).collect::<Vec<_>>())?;
        let has_condition = input.ratio(1, 4)?;
        let mut some_field = |fields: Vec<Field>| match input.choose(&fields) {
            Ok(field) => Ok([(
                field.name.into(),
                Given::Whole(Number::Text((number(input)? & field.mask()).to_string())),
            )]
            .into()),
            Err(_) => Ok(Default::default()),
        };
        let rule = RuleText {
            on: on.into(),
            action: action.into(),
            set: some_field(if action == "override" {
                site.fields_to_set(entry)
            } else {
                Vec::new()
            })?,
            conditions: some_field(if has_condition {
                site.fields_to_match(entry)
            } else {
                Vec::new()
            })?,
            delay: (action == "delay").then(|| "1ms".into()),
            times: (site != Site::Now).then_some(Number::Integer(input.int_in_range(1..=200)?)),
            after_reset: input.ratio(1, 8)?,
            ..RuleText::default()
        };
        // A changed reply can lead the driver to give any memory away.
        self.is_unguarded = true;
        match rule.try_into() {
            Ok(rule) => drop(self.driver().device.add_fault(rule)),
            Err(_) if has_condition => self.driver().device.clear_faults(),
            Err(_) => {}
        }
        Ok(())
    }
}

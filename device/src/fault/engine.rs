//! The rules that the device holds, and when they fire.

use std::collections::VecDeque;
use std::time::Duration;

use zerocopy::IntoBytes;

use super::additions::Additions;
use super::calls::{CallOutcome, CallSite, Holds, Ticket};
use super::effects::Effects;
use super::frames::{Course, Frames};
use super::rule::{Action, FaultRule};
use super::site::{Direction, FrameFacts, Site};
use super::values::Setting;
use crate::journal::{Effect, Entry, Journal, decode};
use crate::protocol::Field;
use crate::roce::frame::Arrival;
use crate::service::ServiceEvent;
use crate::status::FaultStatus;

/// The most rules, counting those that were cleared before they fired.
pub const MAX_RULES: usize = 256;
const MAX_ORDERS: usize = 1024;

/// The device has no room for another rule.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the device holds {MAX_RULES} fault rules already")]
#[non_exhaustive]
pub struct TooManyRules;

struct Active {
    id: u64,
    rule: FaultRule,
    /// When it begins to count. `None` while it waits for a reset.
    from: Option<Duration>,
    random: fastrand::Rng,
    seen: u64,
    fired: u64,
    /// Of those, the service events that could not be carried out.
    missed: u64,
    is_cleared: bool,
}

impl Active {
    fn is_live(&self) -> bool {
        !self.is_cleared && self.fired < self.rule.times
    }

    fn fires(&mut self, now: Duration, facts: &[u8]) -> bool {
        let is_met = |setting: &Setting| setting.bits.get(facts) == Some(setting.value);
        let is_elsewhere = |site: &CallSite| site.to_string().as_bytes() != facts;
        if self.from.is_none_or(|from| now < from)
            || !self.rule.conditions.iter().all(is_met)
            || self.rule.call_site().is_some_and(is_elsewhere)
        {
            return false;
        }
        self.seen += 1;
        self.seen >= self.rule.nth && self.random.f64() < self.rule.chance
    }
}

#[derive(Default)]
pub struct Faults {
    rules: Vec<Active>,
    /// The bits of the seams that have rules, so that the others cost next to nothing.
    seams: u16,
    last_id: u64,
    /// Service events that wait for the end of the step that fired them, with their rules.
    orders: VecDeque<(u64, ServiceEvent)>,
    pub additions: Additions,
    pub frames: Frames,
    pub holds: Holds,
    /// Every TX completion is held.
    pub tx_stalled: bool,
}

impl Faults {
    pub fn add(&mut self, now: Duration, rule: FaultRule) -> Result<u64, TooManyRules> {
        if self.rules.len() == MAX_RULES {
            let cleared = self.rules.iter().position(|active| active.is_cleared);
            self.rules.remove(cleared.ok_or(TooManyRules)?);
        }
        let rule = rule.under(&self.additions).unwrap_or(rule);
        self.last_id += 1;
        self.seams |= rule.site.seam();
        log::info!("fault {} is {rule}", self.last_id);
        self.rules.push(Active {
            id: self.last_id,
            from: (!rule.waits_for_reset()).then(|| now.saturating_add(rule.after)),
            random: fastrand::Rng::with_seed(rule.seed),
            rule,
            seen: 0,
            fired: 0,
            missed: 0,
            is_cleared: false,
        });
        Ok(self.last_id)
    }

    /// A rule that never fired stays on record, because that spoils a test.
    pub fn clear(&mut self) {
        self.seams = 0;
        self.holds.clear();
        self.rules
            .retain(|active| active.fired == active.missed && !active.rule.is_optional());
        self.rules
            .iter_mut()
            .for_each(|active| active.is_cleared = true);
    }

    pub fn status(&self) -> Vec<FaultStatus> {
        let describe = |active: &Active| FaultStatus {
            id: active.id,
            rule: active.rule.clone(),
            seen: active.seen,
            fired: active.fired - active.missed,
            cleared: active.is_cleared,
        };
        self.rules.iter().map(describe).collect()
    }

    pub fn note_reset(&mut self, now: Duration) {
        for active in &mut self.rules {
            active
                .from
                .get_or_insert(now.saturating_add(active.rule.after));
        }
    }

    pub fn watches(&self, site: Site) -> bool {
        self.seams & site.seam() != 0
            && self
                .rules
                .iter()
                .any(|active| active.rule.site.covers(site) && active.is_live())
    }

    /// Shows the rules something that is about to happen at `site`.
    #[inline]
    pub fn meet(&mut self, journal: &mut Journal, site: Site, facts: &[u8]) -> Effects {
        if self.seams & site.seam() == 0 {
            return Effects::default();
        }
        self.meet_if(journal, site, facts, |_| true)
    }

    /// The same, but an override sees it only if one of its fields `is_wanted`.
    pub fn meet_if(
        &mut self,
        journal: &mut Journal,
        site: Site,
        facts: &[u8],
        is_wanted: impl Fn(&Field) -> bool,
    ) -> Effects {
        let mut effects = Effects::default();
        for active in &mut self.rules {
            let is_idle = match &active.rule.action {
                Action::Override(settings) => {
                    !settings.iter().any(|setting| is_wanted(&setting.field))
                }
                _ => false,
            };
            if !active.rule.site.covers(site)
                || !active.is_live()
                || is_idle
                || !active.fires(journal.now, facts)
            {
                continue;
            }
            active.fired += 1;
            // It may count every frame, which would fill the log and the trace. A call has a record of its own.
            if active.rule.action == Action::Count && (active.fired > 1 || site == Site::Call) {
                continue;
            }
            let record = journal.next_id();
            journal.record(|| Entry::Fault {
                id: active.id,
                rule: active.rule.to_string(),
                effect: describe(&active.rule.action, site, &self.additions, facts),
            });
            log::info!("fault {} fires: {}", active.id, active.rule);
            match &active.rule.action {
                Action::Fail(status) => effects.fail = Some(*status),
                Action::Drop => effects.drop = true,
                Action::Delay(time) => effects.delay = effects.delay.saturating_add(*time),
                Action::Repeat => effects.repeats += 1,
                Action::Override(settings) => effects
                    .overrides
                    .extend(settings.iter().map(|&setting| (setting, record))),
                Action::Hold => effects.hold = true,
                Action::Corrupt => effects.corrupt = Some((active.random.u64(..), record)),
                Action::Count => {}
                Action::Reorder => effects.reorder = true,
                Action::Order(_) if self.orders.len() == MAX_ORDERS => active.missed += 1,
                Action::Order(event) => self.orders.push_back((active.id, *event)),
            }
        }
        effects
    }

    pub fn meet_call(
        &mut self,
        journal: &mut Journal,
        site: &CallSite,
        ticket: Ticket,
    ) -> CallOutcome {
        let name = site.to_string();
        journal.record(|| Entry::Call { name: name.clone() });
        let effects = self.meet(journal, Site::Call, name.as_bytes());
        let is_held = effects.hold || !effects.delay.is_zero();
        if is_held {
            let end = journal.now.saturating_add(effects.delay);
            self.holds.add(ticket, (!effects.hold).then_some(end));
        }
        let watches = |active: &Active| active.is_live() && active.rule.call_site() == Some(site);
        CallOutcome {
            fails: effects.fail.is_some(),
            is_held,
            is_watched: self.rules.iter().any(watches),
        }
    }

    /// Returns whether the frame goes on as it is. Any other form of it comes
    /// out of [`Frames::pop_due`].
    pub fn lets_pass(&mut self, journal: &mut Journal, course: Course, frame: &[u8]) -> bool {
        let (direction, port) = match course {
            Course::Out(port, _) => (Direction::Out, port),
            Course::In(port) => (Direction::In, port),
        };
        let site = Site::Frame(Some(direction));
        if !self.watches(site) {
            self.frames.overtake(journal.now, course);
            return true;
        }
        let facts = FrameFacts {
            port: port as u32,
            length: frame.len() as u32,
            is_roce: Arrival::recognise(frame).is_some().into(),
        };
        let effects = self.meet(journal, site, facts.as_bytes());
        self.frames.divert(journal, course, frame, &effects)
    }

    pub fn has_orders(&self) -> bool {
        !self.orders.is_empty()
    }

    /// Each with the id of its rule.
    pub fn take_orders(&mut self) -> VecDeque<(u64, ServiceEvent)> {
        std::mem::take(&mut self.orders)
    }

    pub fn note_miss(&mut self, id: u64) {
        self.rules
            .iter_mut()
            .filter(|active| active.id == id)
            .for_each(|active| active.missed += 1);
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let timed = self
            .rules
            .iter()
            .take_while(|_| self.seams & Site::Now.seam() != 0);
        timed
            .filter(|active| active.rule.site == Site::Now && active.is_live())
            .filter_map(|active| active.from)
            .chain(self.frames.earliest())
            .min()
    }
}

/// What an override or a corruption changes is added once that is known.
fn describe(action: &Action, site: Site, additions: &Additions, facts: &[u8]) -> Effect {
    let entry = site.opcode().and_then(|opcode| additions.entry(opcode));
    let mut effect = Effect {
        action: action.name(),
        on: entry.map_or_else(|| site.name(), |entry| entry.name),
        fields: decode(site.fields_to_match(entry).into_iter(), facts),
        ..Effect::default()
    };
    match action {
        // The status of a message in shared memory has one byte.
        Action::Fail(status) if matches!(site, Site::SharedMemory(_)) => {
            effect.status = Some(status.0 & 0xff)
        }
        Action::Fail(status) if site != Site::Call => effect.status = Some(status.0),
        Action::Delay(time) => effect.delay = Some(time.as_secs_f64()),
        Action::Override(_) => effect.changed = Some(Default::default()),
        _ => {}
    }
    effect
}

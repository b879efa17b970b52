//! The notices that are owed.
//!
//! An event is not a record of its own: it is read from the record of the case, call or readback, so no crash can come
//! between the two. A `notifiers` record says who listens from there on, and a `notice` record what became of one.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Error, Ledger, Turn,
    journal::Urgency,
    record::{Call, CallState, Case, CaseState, Change, ReadBack, Record, Verification},
    state::State,
};
use crate::{
    action::Id,
    config::notify::{Event, Filter},
};

/// Nothing in it can approve a call, and it has no arguments or headers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    #[serde(flatten)]
    pub name: NoticeName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<Id>,
    pub upstream: Arc<str>,
    /// The agent's text, as parts of `detail` may be.
    pub summary: String,
    pub rules: Vec<Arc<str>>,
    pub detail: String,
}

/// Tells one notice from every other, and is the same after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NoticeName {
    pub event: Event,
    /// A case, or a call.
    pub about: Id,
    pub at: Timestamp,
}

/// The `notice` record.
#[derive(Serialize, Deserialize)]
pub struct Noticed {
    pub notifier: Arc<str>,
    #[serde(flatten)]
    pub fate: Fate,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Fate {
    Delivered { notices: Vec<NoticeName>, unlisted: u64 },
    Abandoned { notices: Vec<NoticeName>, unlisted: u64, cause: String },
}

/// The `notifiers` record, which replaces all that earlier records said about notices.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outboxes {
    pub notifiers: BTreeMap<Arc<str>, Outbox>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outbox {
    #[serde(flatten)]
    filter: Filter,
    owed: Owed,
    /// Events that came while it was full. The next summary counts them.
    unlisted: u64,
}

impl Ledger {
    /// From here on, events are owed to these notifiers. One that stays keeps what it is owed and still wants.
    pub fn adopt_notifiers(&self, filters: BTreeMap<Arc<str>, Filter>) -> Result<(), Error> {
        self.defer(filters, |turn, filters| turn.replace_notifiers(filters.clone()))
    }

    /// What a notifier is owed, in no order, and how many more events there were.
    pub fn owed_notices(&self, notifier: &str) -> (Vec<Arc<Notice>>, u64) {
        let state = self.state.lock();
        let outbox = state.outboxes.notifiers.get(notifier);
        outbox.map(|outbox| (outbox.owed.0.values().cloned().collect(), outbox.unlisted)).unwrap_or_default()
    }

    /// Ready once it is durable.
    pub async fn note_notice(&self, notifier: &Arc<str>, fate: Fate) -> Result<(), Error> {
        let record = Record::Notice(Noticed { notifier: notifier.clone(), fate });
        let noted = self.insist(record, |turn, record| turn.commit(&mut turn.state.lock(), record, None, Urgency::Now));
        self.durable(noted.await?.1).await
    }
}

impl Turn<'_> {
    fn replace_notifiers(&self, filters: BTreeMap<Arc<str>, Filter>) -> Result<(), Error> {
        let mut state = self.state.lock();
        let old = &state.outboxes.notifiers;
        if old.iter().map(|(name, outbox)| (name, &outbox.filter)).eq(&filters) {
            return Ok(());
        }
        let outbox = |(name, filter): (Arc<str>, Filter)| {
            let Outbox { mut owed, unlisted, .. } = old.get(&name).cloned().unwrap_or_default();
            owed.0.retain(|_, notice| !Event::BROADCAST.contains(&notice.name.event) || notice.passes(&filter));
            (name, Outbox { filter, owed, unlisted })
        };
        let outboxes = Outboxes { notifiers: filters.into_iter().map(outbox).collect() };
        self.commit(&mut state, &Record::Notifiers(outboxes), None, Urgency::Now).map(drop)
    }

    /// Before a segment goes: without it, a start could not tell from later records who was owed what.
    pub(super) fn carry_notices(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        if state.outboxes.notifiers.is_empty() {
            return Ok(());
        }
        let record = Record::Notifiers(state.outboxes.clone());
        self.commit(&mut state, &record, None, Urgency::Now).map(drop)
    }
}

impl Notice {
    pub fn of_case(event: Event, case: &Case, detail: String) -> Self {
        Self {
            name: NoticeName { event, about: case.id, at: case.since },
            case: Some(case.id),
            upstream: case.upstream.clone(),
            summary: case.summary.clone(),
            rules: case.report.rules.clone(),
            detail,
        }
    }

    fn passes(&self, filter: &Filter) -> bool {
        let has = |names: &[String], name: &str| names.is_empty() || names.iter().any(|it| it == name);
        (filter.events.is_empty() || filter.events.contains(&self.name.event))
            && has(&filter.upstreams, &self.upstream)
            // A crash can leave a call whose rules are not on record. It is better told to all than to none.
            && (self.rules.is_empty() || self.rules.iter().any(|rule| has(&filter.rules, rule)))
    }
}

impl State {
    /// Comes before the rest of the record is applied, while the case is still as it was.
    pub(super) fn apply_notices(&mut self, record: &Record<'_>) {
        let outboxes = &mut self.outboxes;
        match record {
            Record::Notifiers(all) => outboxes.clone_from(all),
            _ if outboxes.notifiers.is_empty() => {}
            Record::Notice(Noticed { notifier, fate }) => {
                outboxes.notifiers.get_mut(notifier).into_iter().for_each(|outbox| outbox.settle(fate));
            }
            Record::Call(Change { call, case, carried: false, .. })
            | Record::Case(Change { call, case, carried: false, .. }) => match (case, call) {
                (Some(case), _) => {
                    let before = self.cases.get(&case.id).map(|open| &*open.case);
                    outboxes.follow_case(before, case, call.as_deref());
                }
                (None, Some(call)) if call.case.is_none() && call.lost.is_some() => outboxes.follow_call(call),
                _ => {}
            },
            Record::Readback(readback) if readback.result == Verification::Mismatch => {
                outboxes.broadcast(mismatch(readback));
            }
            Record::Pin(pin) if !pin.carried => outboxes.follow_tool(pin),
            _ => {}
        }
    }
}

impl Outboxes {
    fn follow_case(&mut self, before: Option<&Case>, case: &Case, call: Option<&Call>) {
        if !matches!(case.state, CaseState::Collecting | CaseState::Escalated) {
            self.withdraw(case.id, Event::Recommendation);
        }
        let (ended, begun) = (before.and_then(event_of), event_of(case));
        if ended == begun {
            return;
        }
        ended.into_iter().for_each(|event| self.withdraw(case.id, event));
        let Some(event) = begun else { return };
        let detail = match (event, call.map(|call| &call.state)) {
            (Event::Escalated | Event::Recommendation, _) => case.report.missing.join("; "),
            (_, Some(CallState::Unknown { cause })) => cause.clone(),
            _ => String::new(),
        };
        let notice = Notice::of_case(event, case, detail);
        if event != Event::Recommendation {
            return self.broadcast(notice);
        }
        let owners = self.notifiers.iter_mut().filter(|(name, _)| owners_notifiers(case).contains(name));
        owners.for_each(|(_, outbox)| outbox.add(&Arc::new(notice.clone())));
    }

    /// A call with no key and no guard has no case, even when its outcome is lost.
    fn follow_call(&mut self, call: &Call) {
        let CallState::Unknown { cause } = &call.state else { return self.withdraw(call.id, Event::UnknownOutcome) };
        self.broadcast(Notice {
            name: NoticeName { event: Event::UnknownOutcome, about: call.id, at: call.since },
            case: None,
            upstream: call.upstream.clone(),
            summary: call.summary.clone(),
            rules: call.rules.clone(),
            detail: cause.clone(),
        });
    }

    fn follow_tool(&mut self, pin: &super::record::Pin) {
        pin.accepted.iter().for_each(|signed| self.withdraw(signed.acceptance.change, Event::ToolChanged));
        let (Some(about), Some(latest)) = (pin.change, pin.changed.last()) else { return };
        self.broadcast(Notice {
            name: NoticeName { event: Event::ToolChanged, about, at: latest.first_seen },
            case: None,
            upstream: pin.upstream.clone(),
            summary: pin.tool.clone(),
            rules: Vec::new(),
            detail: "Calls to it wait until an approver has answered the change.".into(),
        });
    }

    fn broadcast(&mut self, notice: Notice) {
        let notice = Arc::new(notice);
        self.notifiers.values_mut().filter(|outbox| notice.passes(&outbox.filter)).for_each(|it| it.add(&notice));
    }

    fn withdraw(&mut self, about: Id, event: Event) {
        self.notifiers.values_mut().for_each(|outbox| drop(outbox.owed.0.remove(&(about, event))));
    }
}

impl Outbox {
    /// A receiver that is down must not cost memory without end.
    const MAX: usize = 10_000;

    fn add(&mut self, notice: &Arc<Notice>) {
        if self.owed.0.len() < Self::MAX {
            self.owed.0.insert((notice.name.about, notice.name.event), notice.clone());
        } else {
            self.unlisted += 1;
        }
    }

    fn settle(&mut self, fate: &Fate) {
        let (Fate::Delivered { notices, unlisted } | Fate::Abandoned { notices, unlisted, .. }) = fate;
        self.unlisted = self.unlisted.saturating_sub(*unlisted);
        for name in notices {
            // The same may have happened again while this one was on its way.
            if self.owed.0.get(&(name.about, name.event)).is_some_and(|owed| owed.name == *name) {
                self.owed.0.remove(&(name.about, name.event));
            }
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Arc<Notice>>", into = "Vec<Arc<Notice>>")]
struct Owed(BTreeMap<(Id, Event), Arc<Notice>>);

impl From<Vec<Arc<Notice>>> for Owed {
    fn from(notices: Vec<Arc<Notice>>) -> Self {
        Self(notices.into_iter().map(|notice| ((notice.name.about, notice.name.event), notice)).collect())
    }
}

impl From<Owed> for Vec<Arc<Notice>> {
    fn from(owed: Owed) -> Self {
        owed.0.into_values().collect()
    }
}

/// What a person should know of while a case stands like this.
fn event_of(case: &Case) -> Option<Event> {
    match case.state {
        CaseState::Escalated if !owners_notifiers(case).is_empty() => Some(Event::Recommendation),
        CaseState::Escalated => Some(Event::Escalated),
        CaseState::Unknown => Some(Event::UnknownOutcome),
        CaseState::Released if case.is_waiting() => Some(Event::UnclaimedRelease),
        _ => None,
    }
}

/// Where a case that waits only for an owner is announced, in place of everywhere.
fn owners_notifiers(case: &Case) -> &[Arc<str>] {
    case.report.authority.as_ref().filter(|_| case.report.awaits_owner()).map_or(&[], |warrant| &warrant.notify)
}

fn mismatch(readback: &ReadBack) -> Notice {
    let findings = || readback.findings.iter().filter(|finding| finding.result == Verification::Mismatch);
    Notice {
        name: NoticeName { event: Event::ReadbackMismatch, about: readback.call, at: readback.read_at },
        case: readback.case,
        upstream: readback.upstream.clone(),
        summary: readback.summary.clone(),
        rules: findings().map(|finding| finding.rule.clone()).collect(),
        detail: findings().map(ToString::to_string).collect::<Vec<_>>().join("; "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_outbox_counts_what_it_cannot_hold() {
        let mut outbox = Outbox::default();
        for _ in 0..Outbox::MAX + 3 {
            let name = NoticeName { event: Event::UnknownOutcome, about: Id::random(), at: Timestamp::UNIX_EPOCH };
            let (summary, rules, detail) = Default::default();
            outbox.add(&Arc::new(Notice { name, case: None, upstream: "api".into(), summary, rules, detail }));
        }
        assert_eq!((outbox.owed.0.len(), outbox.unlisted), (Outbox::MAX, 3));
        let notices = outbox.owed.0.values().map(|notice| notice.name).collect();
        outbox.settle(&Fate::Delivered { notices, unlisted: 2 });
        assert_eq!((outbox.owed.0.len(), outbox.unlisted), (0, 1));
    }
}

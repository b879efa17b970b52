//! Everything that the ledger knows about one call, read at one instant.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    Error, Ledger, Position, Time, Written,
    record::{Call, CallState, Case, Change, Readings, within},
    state::{Entry, Interim, State, read},
};
use crate::{
    action::Id,
    decision::{Facts, Heard, Pinning},
    evidence::Dossier,
    policy::Ruling,
    protocol::{Answer, Leg},
};

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub caller: &'a str,
    pub upstream: &'a str,
    pub ruling: &'a Ruling,
    pub key: Option<&'a str>,
    pub leg: Option<Leg>,
}

pub struct Seen {
    /// The earlier call that the key is bound to.
    pub keyed: Option<Earlier>,
    /// The latest guarded call with this digest.
    pub same_digest: Option<Earlier>,
    /// The latest guarded call with each of its intents.
    pub same_intent: Vec<Earlier>,
    /// Calls with one of its intents whose answer was lost, unless a repeat was warned of them.
    pub lost: Vec<Earlier>,
    /// The interim result that it may continue.
    pub interim: Option<Interim>,
    /// The open case with this digest.
    pub case: Option<Arc<Case>>,
    pub facts: Facts,
    /// For the gate to fill in; a new case or call records them.
    pub readings: Readings,
    pub now: Timestamp,
    /// The same, with what is known of the clock.
    pub time: Time,
    /// Where the journal ended.
    pub end: Position,
    pub(super) spent_through: Option<Timestamp>,
    marks: Marks,
}

#[derive(Clone, Debug)]
pub struct Earlier {
    pub call: Call,
    pub written: Written,
    /// It is being sent, or its answer is on its way to its caller.
    active: bool,
    carried: bool,
}

impl Ledger {
    pub fn look_up(&self, query: Query<'_>) -> Result<Seen, Error> {
        let seen = self.see(query);
        self.after_look_up.get().inspect(|others| others());
        seen
    }

    /// For a simulation on one thread: `others` runs where another thread could overtake a decision, with no lock held.
    pub fn after_each_look_up(&self, others: fn()) {
        self.after_look_up.get_or_init(|| others);
    }

    fn see(&self, query: Query<'_>) -> Result<Seen, Error> {
        let state = self.state.lock();
        let (marks, time) = (Marks::of(&state, query)?, self.time());
        let now = time.now;
        let earlier = |position: Option<Position>| -> Result<Option<Earlier>, Error> {
            let Some(position) = position else { return Ok(None) };
            let Change { call, carried, .. } = read(self.journal.reader(), position)?;
            Ok(call.map(|call| Earlier {
                active: state.active.contains_key(&call.id),
                call: call.into_owned(),
                written: self.written(position),
                carried,
            }))
        };
        let sent = |position| earlier(position).map(|it| it.filter(|it| it.call.state != CallState::NotRun));
        let all = |positions: &[Position]| -> Result<Vec<_>, Error> {
            positions.iter().filter_map(|position| sent(Some(*position)).transpose()).collect()
        };
        let mut lost = Vec::new();
        for earlier in all(&marks.lost)? {
            if earlier.call.was_lost_recently(&time) && state.find(&Entry::Warned(earlier.call.id))?.is_none() {
                lost.push(earlier);
            }
        }
        let same_digest = earlier(marks.same_digest)?;
        let spent_through = same_digest.as_ref().and_then(|earlier| earlier.call.spent_through);
        // A rule that has come to hold the call since its first leg must still be met.
        let usable = |interim: &&Interim| interim.held || query.ruling.treatment.holds().is_empty();
        let interim =
            marks.interims.iter().filter(usable).rfind(|it| within(it.given_at, Interim::LIFETIME, now)).copied();
        let case = marks.case.and_then(|(id, _)| state.cases.get(&id)).map(|open| open.case.clone());
        let waiting = case.as_ref().filter(|case| case.is_waiting());
        let rejections = query.ruling.intents.iter().filter_map(|intent| state.rejections.get(intent));
        let rejection = rejections.map(|(order, _)| order).max_by_key(|order| order.expires_at());
        let stale_through = time.doubted_through();
        let dossier = |subjects| Dossier { spent_through, stale_through, ..state.filing.dossier(subjects) };
        let approvals = waiting.iter().flat_map(|case| &case.approvals);
        let outdated =
            waiting.and_then(|case| case.tool.as_ref()).is_some_and(|it| state.pins.outdate(query.upstream, it));
        let facts = Facts {
            pinning: Pinning { change: None, outdated },
            grants: self.grants_in(&state, query.ruling),
            dossiers: query.ruling.treatment.demands().map(|demand| dossier(&demand.subjects)).collect(),
            approvals: approvals.filter(|it| !time.doubts(it.signed.order.signed_at)).cloned().collect(),
            collection: waiting.map(|case| case.collection.clone()).unwrap_or_default(),
            opened: waiting.map(|case| case.opened_at),
            rejection: rejection.cloned(),
            rejection_ends: rejection.map(|it| time.leaps.put_off(it.order.signed_at, it.expires_at())),
            spent: state.budgets.facts_despite_leaps(query.ruling, &time),
            heard: heard(&state, query.ruling, waiting),
            continues: false,
        };
        Ok(Seen {
            keyed: sent(marks.keyed)?,
            same_digest: same_digest.filter(|earlier| earlier.call.state != CallState::NotRun),
            same_intent: all(&marks.same_intent)?,
            lost,
            interim,
            case,
            facts,
            readings: Readings::default(),
            now,
            time,
            end: self.journal.end(),
            spent_through,
            marks,
        })
    }

    /// An earlier call's stored answer, if it has one still.
    pub fn answer(&self, call: &Call) -> Result<Option<Answer>, Error> {
        let unseal = |sealed: Vec<u8>| {
            let damaged = || Error::Unreadable(format!("the stored answer of call {} does not decrypt", call.id));
            self.identity.unseal(call.id, &sealed).ok_or_else(damaged)
        };
        self.attachment(call.answer)?.map(unseal).transpose()
    }
}

impl Earlier {
    /// Whether it was in flight at any time since the journal ended at `end`.
    pub fn overlaps(&self, end: Position) -> bool {
        self.active || (self.written.position >= end && !self.carried)
    }
}

impl Seen {
    /// Fails with a conflict unless the state is still as it was seen.
    pub(super) fn confirm(&self, state: &State, query: Query<'_>) -> Result<(), Error> {
        if Marks::of(state, query)? == self.marks { Ok(()) } else { Err(Error::Conflict) }
    }
}

/// What the call's own case has heard. Another header makes another case, but sheds no doubt that the agent stated.
fn heard(state: &State, ruling: &Ruling, own: Option<&Arc<Case>>) -> Heard {
    let mut heard = own.map(|case| case.report.heard()).unwrap_or_default();
    let intent = ruling.intents.first().filter(|_| own.is_none() && !ruling.questions.is_empty());
    if let Some(open) = intent.and_then(|intent| state.cases.get(state.held_intents.get(intent)?)) {
        heard.add(&[], open.case.report.heard().confidence);
    }
    heard
}

/// Changes whenever anything that a decision on this query reads does.
#[derive(PartialEq)]
struct Marks {
    keyed: Option<Position>,
    same_digest: Option<Position>,
    same_intent: Vec<Position>,
    lost: Vec<Position>,
    interims: Vec<Interim>,
    case: Option<(Id, Position)>,
    rejections: Vec<Position>,
    filing: Option<u64>,
    pins: u64,
    grants: Option<u64>,
}

impl Marks {
    fn of(state: &State, query: Query<'_>) -> Result<Self, Error> {
        let Query { caller, upstream, ruling, key, .. } = query;
        let (digest, leg) = (ruling.digest, query.leg.map(|leg| leg.digest));
        let by_intent = |entry: fn(_) -> Entry<'static>| -> Result<Vec<_>, Error> {
            ruling.intents.iter().filter_map(|intent| state.find(&entry(*intent)).transpose()).collect()
        };
        let mut lost = by_intent(Entry::LostIntent)?;
        lost.extend(ruling.intents.iter().filter_map(|intent| state.abandoned.get(intent)).flat_map(BTreeMap::values));
        Ok(Self {
            keyed: key.map(|key| state.find(&Entry::Key { caller, upstream, key, leg })).transpose()?.flatten(),
            same_digest: state.find(&Entry::GuardedDigest { digest, leg })?,
            same_intent: by_intent(Entry::GuardedIntent)?,
            lost,
            interims: query.leg.and_then(|leg| state.interims.get(&(digest, leg.state))).cloned().unwrap_or_default(),
            case: state.held.get(&digest).and_then(|id| Some((*id, state.cases.get(id)?.record))),
            rejections: ruling.intents.iter().filter_map(|intent| Some(state.rejections.get(intent)?.1)).collect(),
            filing: ruling.treatment.demands().next().map(|_| state.filing.revision),
            pins: state.pins.revision,
            grants: ruling.authority.as_ref().map(|_| state.grants.revision),
        })
    }
}

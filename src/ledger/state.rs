//! What the records so far add up to.
//!
//! Calls are many, so only their positions are kept, in the index. Open cases and receipts are few, and every
//! decision reads them whole, so they stay in memory.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    path::Path,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    Error,
    budgets::Budgets,
    cache::is_reread,
    filing::Filing,
    grants::Register,
    index::{Index, Name},
    journal::{self, Position, Reader},
    pauses::Pauses,
    record::{ACTION, Call, CallState, Case, Change, Record, Stored},
};
use crate::{
    action::{Caller, Digest, Id},
    authority::{SignedOrder, Verb},
};

/// Its folder in `data_dir`.
pub(super) const INDEX: &str = "index";

pub(super) struct State {
    pub index: Index,
    /// False once a record was applied only in part.
    pub whole: bool,
    /// The records that a start from the cache applies again, in order.
    pub reread: Vec<Position>,
    /// Calls that are being sent, or whose answer is on its way to the caller.
    pub active: HashMap<Id, Active>,
    /// By intent, those that are still being sent although their caller has left. They may yet turn out not to have
    /// run, so they do not take a lost answer's place in the index.
    pub abandoned: HashMap<Digest, BTreeMap<Id, Position>>,
    /// The latest record of each call that is owed a readback.
    pub unverified: HashMap<Id, Position>,
    pub cases: HashMap<Id, OpenCase>,
    /// The open case of each held action.
    pub held: HashMap<Digest, Id>,
    /// The latest of those for each intent.
    pub held_intents: HashMap<Digest, Id>,
    pub open_per_caller: HashMap<Caller, usize>,
    pub recently_closed: VecDeque<Id>,
    /// By intent.
    pub rejections: HashMap<Digest, (SignedOrder, Position)>,
    /// The interim results that may still be continued, by digest and `requestState`.
    pub interims: HashMap<(Digest, Digest), Vec<Interim>>,
    pub filing: Filing,
    pub pins: super::pins::Pins,
    pub grants: Register,
    pub budgets: Budgets,
    pub pauses: Pauses,
    pub console: super::console::Console,
    pub outboxes: super::record::Outboxes,
    /// Dropping a sender wakes its waiters.
    pub watchers: HashMap<Id, watch::Sender<()>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Active {
    pub record: Position,
    pub owner: Option<Id>,
    /// While it is being sent, when this attempt was claimed.
    pub attempt: Option<Timestamp>,
}

pub(super) struct OpenCase {
    pub case: Arc<Case>,
    /// Its latest record, which holds its call too if it has one.
    pub record: Position,
    /// When it should next be judged without a caller.
    pub due: Timestamp,
}

/// The right to continue one interim result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interim {
    pub call: Id,
    pub guarded: bool,
    pub held: bool,
    pub given_at: Timestamp,
}

/// What the index is asked for. Each leads to the latest record about it.
pub(super) enum Entry<'a> {
    Key {
        caller: &'a str,
        upstream: &'a str,
        key: &'a str,
        leg: Option<Digest>,
    },
    GuardedDigest {
        digest: Digest,
        leg: Option<Digest>,
    },
    GuardedIntent(Digest),
    LostIntent(Digest),
    /// A call whose answer has ever been lost.
    LostCall(Id),
    /// The lost call whose place under this intent another has taken.
    Displaced {
        by: Id,
        intent: Digest,
    },
    Warned(Id),
    ClosedCase(Id),
    Readback(Id),
}

impl State {
    const RECENTLY_CLOSED: usize = 200;

    pub fn create(data_dir: &Path) -> Result<Self, Error> {
        Ok(Self::new(Index::create(&data_dir.join(INDEX))?))
    }

    pub fn new(index: Index) -> Self {
        Self {
            index,
            whole: true,
            reread: Vec::new(),
            active: HashMap::new(),
            abandoned: HashMap::new(),
            unverified: HashMap::new(),
            cases: HashMap::new(),
            held: HashMap::new(),
            held_intents: HashMap::new(),
            open_per_caller: HashMap::new(),
            recently_closed: VecDeque::new(),
            rejections: HashMap::new(),
            interims: HashMap::new(),
            filing: Filing::default(),
            pins: Default::default(),
            grants: Register::default(),
            budgets: Budgets::default(),
            pauses: Pauses::default(),
            console: Default::default(),
            outboxes: Default::default(),
            watchers: HashMap::new(),
        }
    }

    pub fn find(&self, entry: &Entry<'_>) -> Result<Option<Position>, Error> {
        Ok(self.index.get(&entry.name())?)
    }

    pub fn call_at(&self, entry: &Entry<'_>, reader: &Reader) -> Result<Option<(Call, Position)>, Error> {
        let Some(position) = self.find(entry)? else { return Ok(None) };
        Ok(read(reader, position)?.call.map(|call| (call.into_owned(), position)))
    }

    /// Applies a record that was read from the journal.
    pub fn replay(&mut self, entry: &journal::Entry<'_>, reader: &Reader) -> Result<(), String> {
        let Some(record) = Record::stateful(entry).map_err(|error| error.to_string())? else { return Ok(()) };
        self.apply(&record, entry.placed.record, reader).map_err(|error| error.to_string())
    }

    /// Becomes `rebuilt`, and wakes all who wait. Gives the old state, which is slow to drop.
    pub fn replace(&mut self, mut rebuilt: Self) -> Self {
        self.pins.held.store(rebuilt.pins.held.load(Ordering::Acquire), Ordering::Release);
        (rebuilt.pins.held, rebuilt.console.changes) = (self.pins.held.clone(), self.console.changes.clone());
        self.console.changes.send_replace(());
        std::mem::replace(self, rebuilt)
    }

    pub fn apply(&mut self, record: &Record<'_>, position: Position, reader: &Reader) -> Result<(), Error> {
        let whole = std::mem::take(&mut self.whole);
        self.reread.extend(is_reread(record).then_some(position));
        self.apply_notices(record);
        self.console.apply(record, position.segment);
        self.grants.apply(record);
        match record {
            Record::Call(change) | Record::Case(change) => {
                if let Some(call) = &change.call {
                    self.apply_call(call, change.carried, position, reader)?;
                }
                if let Some(case) = &change.case {
                    self.apply_case(case, position);
                }
            }
            Record::Delivered(delivered) => self.retire(delivered.call),
            Record::Warned(warned) => self.index.put(Entry::Warned(warned.call).name(), position),
            Record::Readback(readback) => {
                self.unverified.remove(&readback.call);
                self.index.put(Entry::Readback(readback.call).name(), position);
            }
            Record::Pin(pin) => self.apply_pin(pin, position),
            Record::Receipts(filed) => {
                let subjects = self.filing.file(filed);
                self.stir(|case| {
                    case.ruling.treatment.demands().flat_map(|d| &d.subjects).any(|s| subjects.contains(&**s))
                });
            }
            Record::Grants(_) => self.stir(|case| case.ruling.authority.is_some()),
            Record::Revocation(revocation) => {
                self.filing.revoke(revocation);
                self.stir(|case| case.ruling.treatment.demands().next().is_some());
            }
            Record::Spending(spending) => self.budgets.restore(spending, position.segment),
            Record::Pause(paused) => self.pauses.begin(&paused.pause, position.segment),
            Record::Resume(resumed) => self.pauses.end(resumed.pause),
            Record::Decision(_)
            | Record::Passkey(_)
            | Record::Slip(_)
            | Record::Configuration { .. }
            | Record::Notifiers(_)
            | Record::Notice(_) => {}
        }
        self.whole = whole;
        Ok(())
    }

    /// Forgets the positions in earlier segments.
    pub fn expire(&mut self, first_live_segment: u32) {
        self.index.expire(first_live_segment);
        self.reread.retain(|position| position.segment >= first_live_segment);
    }

    pub fn retire(&mut self, call: Id) {
        self.active.remove(&call);
        self.watchers.remove(&call);
    }

    /// Has the chosen cases judged again, by their callers at once and otherwise at the next review.
    pub fn stir(&mut self, chosen: impl Fn(&Case) -> bool) {
        for (id, open) in self.cases.iter_mut().filter(|(_, open)| chosen(&open.case)) {
            open.due = Timestamp::MIN;
            self.watchers.remove(id);
        }
    }

    fn apply_call(&mut self, call: &Call, carried: bool, position: Position, reader: &Reader) -> Result<(), Error> {
        // While a call is active and its caller waits, no later call can take its entries. Otherwise one may have.
        let may_be_overtaken = carried || call.lost.is_some();
        for entry in entries(call) {
            let rival = if may_be_overtaken { self.rival(&entry, call, reader)? } else { None };
            let outranks = |rival: &Call| call.state != CallState::NotRun && rival.sent_at <= call.sent_at;
            let latest = rival.as_ref().is_none_or(|(rival, _)| outranks(rival));
            match entry {
                Entry::LostIntent(intent) if !carried => self.apply_loss(intent, (call, position), rival, reader)?,
                entry if latest => self.index.put(entry.name(), position),
                _ => {}
            }
        }
        if call.lost.is_some() {
            self.index.put(Entry::LostCall(call.id).name(), position);
        }
        if carried {
            return Ok(());
        }
        self.apply_abandonment(call, position);
        self.apply_expectations(call, position);
        self.apply_interims(call);
        self.apply_spends(call, position.segment);
        let active = |attempt| Active { record: position, owner: call.owner, attempt };
        match call.state {
            CallState::Dispatching => drop(self.active.insert(call.id, active(Some(call.since)))),
            CallState::Ran { .. } if call.lost != Some(true) => drop(self.active.insert(call.id, active(None))),
            _ => self.retire(call.id),
        }
        Ok(())
    }

    /// Another call that holds this entry and may have run, with its record.
    fn rival(&self, entry: &Entry<'_>, call: &Call, reader: &Reader) -> Result<Option<(Call, Position)>, Error> {
        Ok(self.call_at(entry, reader)?.filter(|(holder, _)| holder.id != call.id && holder.state != CallState::NotRun))
    }

    fn apply_abandonment(&mut self, call: &Call, position: Position) {
        for intent in call.intents.iter().filter(|_| call.lost == Some(true)) {
            let calls = self.abandoned.entry(*intent).or_default();
            if call.state == CallState::Dispatching {
                calls.insert(call.id, position);
            } else {
                calls.remove(&call.id);
            }
            if calls.is_empty() {
                self.abandoned.remove(intent);
            }
        }
    }

    fn apply_interims(&mut self, call: &Call) {
        let interim = |id| Interim { call: id, guarded: call.guarded, held: call.held, given_at: call.since };
        let (state, interim) = match (&call.state, call.continues) {
            (CallState::Dispatching, Some(leg)) => {
                let interims = self.interims.entry((call.digest, leg.state)).or_default();
                return interims.retain(|interim| interim.call != leg.of);
            }
            (CallState::NotRun, Some(leg)) => (leg.state, interim(leg.of)),
            (CallState::Ran { interim: Some(state), .. }, _) => (*state, interim(call.id)),
            _ => return,
        };
        let interims = self.interims.entry((call.digest, state)).or_default();
        if interims.iter().all(|known| known.call != interim.call) {
            interims.push(interim);
        }
    }

    fn apply_case(&mut self, case: &Case, position: Position) {
        let (id, digest, intent) = (case.id, case.ruling.digest, case.ruling.intents.first());
        self.watchers.remove(&id);
        let was_open = self.cases.remove(&id).is_some();
        let open = self.open_per_caller.entry(case.caller.clone()).or_default();
        *open = (*open + usize::from(case.state.is_open())).saturating_sub(was_open.into());
        if case.state.is_open() {
            // A case that was opened only for an unknown outcome has its call's id, and nobody joins it.
            if case.call != Some(id) {
                self.held.insert(digest, id);
                self.held_intents.extend(intent.map(|intent| (*intent, id)));
            }
            let mut case = case.clone();
            Stored::anchor(&mut case.action, ACTION, position);
            self.cases.insert(id, OpenCase { case: Arc::new(case), record: position, due: Timestamp::MIN });
            return;
        }
        for (map, key) in [(&mut self.held, Some(&digest)), (&mut self.held_intents, intent)] {
            key.filter(|key| map.get(key) == Some(&id)).and_then(|key| map.remove(key));
        }
        self.index.put(Entry::ClosedCase(id).name(), position);
        self.recently_closed.retain(|closed| *closed != id);
        self.recently_closed.push_front(id);
        self.recently_closed.truncate(Self::RECENTLY_CLOSED);
        if let Some(order) = case.order.as_ref().filter(|signed| signed.order.verb == Verb::Reject) {
            self.rejections.extend(case.ruling.intents.iter().map(|intent| (*intent, (order.clone(), position))));
            self.stir(|other| other.ruling.intents.iter().any(|intent| case.ruling.intents.contains(intent)));
        }
    }
}

impl Interim {
    pub const LIFETIME: Duration = Duration::from_secs(3600);
}

impl Entry<'_> {
    pub fn name(&self) -> Name {
        let with_leg = |parts: &[&[u8]], leg: &Option<Digest>| {
            Digest::of_parts(parts.iter().copied().chain(leg.as_ref().map(|leg| &leg.as_bytes()[..])))
        };
        let name = |kind: u8, uniform: &[u8]| {
            let mut name = [kind; 16];
            name[..15].iter_mut().zip(uniform).for_each(|(slot, byte)| *slot = *byte);
            name
        };
        match self {
            Self::Key { caller, upstream, key, leg } => {
                name(0, with_leg(&[caller, upstream, key].map(|part| part.as_bytes()), leg).as_bytes())
            }
            Self::GuardedDigest { digest, leg: None } => name(1, digest.as_bytes()),
            Self::GuardedDigest { digest, leg } => name(1, with_leg(&[digest.as_bytes()], leg).as_bytes()),
            Self::GuardedIntent(intent) => name(2, intent.as_bytes()),
            Self::LostIntent(intent) => name(3, intent.as_bytes()),
            Self::LostCall(call) => name(17, call.as_bytes()),
            Self::Displaced { by, intent } => {
                name(18, Digest::of_parts([&by.as_bytes()[..], intent.as_bytes()]).as_bytes())
            }
            Self::Warned(call) => name(4, call.as_bytes()),
            Self::ClosedCase(case) => name(5, case.as_bytes()),
            Self::Readback(call) => name(16, call.as_bytes()),
        }
    }
}

/// The entries under which a call is found.
pub(super) fn entries(call: &Call) -> impl Iterator<Item = Entry<'_>> {
    let (caller, upstream, leg) = (&*call.caller, &*call.upstream, call.continues.map(|it| it.leg));
    let keys = call.keys.iter().skip(call.key_added.into()).map(move |key| Entry::Key { caller, upstream, key, leg });
    let intents = |wanted: bool| call.intents.iter().copied().filter(move |_| wanted);
    keys.chain(call.guarded.then_some(Entry::GuardedDigest { digest: call.digest, leg }))
        .chain(intents(call.guarded).map(Entry::GuardedIntent))
        .chain(intents(call.lost.is_some()).map(Entry::LostIntent))
}

/// The call or case record at `position`; an empty one if retention has dropped it.
pub(super) fn read(reader: &Reader, position: Position) -> Result<Change<'static>, Error> {
    let Some(bytes) = reader.read(position)? else { return Ok(Change::default()) };
    let mut change: Change<'_> =
        serde_json::from_slice(&bytes).map_err(|cause| Error::Unreadable(cause.to_string()))?;
    if let Some(call) = &mut change.call {
        call.to_mut().anchor(position);
    }
    if let Some(case) = &mut change.case {
        Stored::anchor(&mut case.to_mut().action, ACTION, position);
    }
    Ok(change)
}

//! The state in a form that is quick to take under its lock: what is large stays in the journal, and is read again.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    action::{Caller, Digest, Id},
    authority::SignedOrder,
    ledger::{
        Error,
        budgets::Budgets,
        grants::Register,
        index::{Index, Snapshot},
        journal::{self, Position, Reader},
        record::{Outboxes, Record},
        state::{Active, Entry, Interim, OpenCase, State, read},
    },
};

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    reread: Vec<Position>,
    /// The latest record of each open case.
    cases: Vec<Position>,
    active: HashMap<Id, Active>,
    abandoned: HashMap<Digest, BTreeMap<Id, Position>>,
    unverified: HashMap<Id, Position>,
    held: HashMap<Digest, Id>,
    held_intents: HashMap<Digest, Id>,
    open_per_caller: HashMap<Caller, usize>,
    recently_closed: VecDeque<Id>,
    rejections: HashMap<Digest, (SignedOrder, Position)>,
    #[serde(with = "pairs")]
    interims: HashMap<(Digest, Digest), Vec<Interim>>,
    grants: Register,
    budgets: Budgets,
    outboxes: Outboxes,
}

impl Saved {
    pub fn of(state: &State) -> Option<(Self, Snapshot)> {
        // Without `..`, so that a new field does not compile until it has been given a place here.
        let State {
            index,
            whole,
            reread,
            cases,
            active,
            abandoned,
            unverified,
            held,
            held_intents,
            open_per_caller,
            recently_closed,
            rejections,
            interims,
            grants,
            budgets,
            outboxes,
            // The records in `reread` alone make these four.
            filing: _,
            pins: _,
            pauses: _,
            console: _,
            watchers: _,
        } = state;
        let saved = Self {
            reread: reread.clone(),
            cases: cases.values().map(|open| open.record).collect(),
            active: active.clone(),
            abandoned: abandoned.clone(),
            unverified: unverified.clone(),
            held: held.clone(),
            held_intents: held_intents.clone(),
            open_per_caller: open_per_caller.clone(),
            recently_closed: recently_closed.clone(),
            rejections: rejections.clone(),
            interims: interims.clone(),
            grants: grants.clone(),
            budgets: budgets.clone(),
            outboxes: outboxes.clone(),
        };
        whole.then(|| (saved, index.snapshot()))
    }

    pub fn restore(self, index: Index, reader: &Reader) -> Result<State, Error> {
        let mut state = State::new(index);
        for position in self.reread {
            // Retention carries forward what is live in a segment before it drops it.
            let Some(bytes) = reader.read(position)? else { continue };
            let text = str::from_utf8(&bytes).map_err(|cause| Error::Unreadable(cause.to_string()))?;
            let record = Record::parse(journal::kind_of(text).unwrap_or_default(), text);
            let record = record.map_err(|cause| Error::Unreadable(cause.to_string()))?;
            record.map(|record| state.apply(&record, position, reader)).transpose()?;
        }
        for record in self.cases {
            let case = read(reader, record)?.case.ok_or_else(|| Error::Unusable("an open case has moved".into()))?;
            state.cases.insert(case.id, OpenCase { case: Arc::new(case.into_owned()), record, due: Timestamp::MIN });
        }
        for id in self.recently_closed {
            state.recently_closed.extend(state.find(&Entry::ClosedCase(id))?.map(|_| id));
        }
        Ok(State {
            active: self.active,
            abandoned: self.abandoned,
            unverified: self.unverified,
            held: self.held,
            held_intents: self.held_intents,
            open_per_caller: self.open_per_caller,
            rejections: self.rejections,
            interims: self.interims,
            grants: self.grants,
            budgets: self.budgets,
            outboxes: self.outboxes,
            ..state
        })
    }
}

/// Whether a start from the cache applies this record again: all that make the filing, pins, pauses and console.
pub fn is_reread(record: &Record<'_>) -> bool {
    match record {
        Record::Receipts(_) | Record::Revocation(_) | Record::Pin(_) => true,
        Record::Pause(_) | Record::Resume(_) | Record::Passkey(_) | Record::Slip(_) => true,
        Record::Call(_) | Record::Case(_) | Record::Delivered(_) | Record::Warned(_) | Record::Readback(_) => false,
        Record::Notifiers(_) | Record::Notice(_) | Record::Grants(_) | Record::Spending(_) => false,
        Record::Decision(_) | Record::Configuration { .. } => false,
    }
}

/// A map as a list of pairs, for keys that JSON cannot have.
pub mod pairs {
    use std::{collections::HashMap, hash::Hash};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(map: &HashMap<impl Serialize, impl Serialize>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, D, K, V>(from: D) -> Result<HashMap<K, V>, D::Error>
    where
        D: Deserializer<'de>,
        K: Deserialize<'de> + Eq + Hash,
        V: Deserialize<'de>,
    {
        Vec::<(K, V)>::deserialize(from).map(HashMap::from_iter)
    }
}

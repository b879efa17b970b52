//! What the console keeps in the ledger, and what it asks of it.

use std::{borrow::Cow, collections::BTreeMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    Error, Ledger, Turn, Written,
    journal::Urgency,
    record::{Call, Record, is_false},
    state::{Entry, read},
};
use crate::{
    action::{Digest, Id},
    evidence::Envelope,
};

/// The `passkey` record: the whole state of one passkey.
#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolled {
    /// That of its public key.
    pub id: Digest,
    /// Who signed the enrolment. Only the signature is believed, each time that it is used.
    pub approver: String,
    pub enrolment: Envelope,
    pub counter: u32,
    /// It stays on file, so that a copy of its enrolment cannot bring it back.
    #[serde(default, skip_serializing_if = "is_false")]
    pub removed: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub carried: bool,
}

/// The `slip` record: a link, session or challenge that the console signed is spent. It does not hold the signature.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slip {
    pub expires_at: Timestamp,
    pub id: Id,
}

#[derive(Default)]
pub(super) struct Console {
    /// With the segment of each one's record.
    passkeys: BTreeMap<Digest, (Enrolled, u32)>,
    /// The same for the spent slips, soonest to expire first.
    spent: BTreeMap<Slip, u32>,
    pub changes: watch::Sender<()>,
}

impl Ledger {
    pub fn passkeys(&self) -> Vec<Enrolled> {
        self.state.lock().console.passkeys.values().map(|(passkey, _)| passkey.clone()).collect()
    }

    /// Whether it has neither expired nor been spent.
    pub fn is_good(&self, slip: Slip) -> bool {
        self.state.lock().console.is_good(slip, self.now())
    }

    /// The receiver's `changed` ends whenever a case, a receipt or a pause does.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.state.lock().console.changes.subscribe()
    }

    /// The call that was sent for a case, open or closed.
    pub fn sent_for(&self, case: Id) -> Result<Option<Call>, Error> {
        let closed = self.state.lock().find(&Entry::ClosedCase(case))?;
        let Some(position) = closed else { return self.call_of(case) };
        Ok(read(self.journal.reader(), position)?.call.map(Cow::into_owned))
    }
}

impl Turn<'_> {
    /// Records what `change` makes of a passkey, in one step with reading it.
    pub fn change_passkey<E: From<Error>>(
        &self,
        id: Digest,
        change: impl FnOnce(Option<&Enrolled>) -> Result<Enrolled, E>,
    ) -> Result<Written, E> {
        let mut state = self.state.lock();
        let changed = change(state.console.passkeys.get(&id).map(|(passkey, _)| passkey))?;
        Ok(self.commit(&mut state, &Record::Passkey(Enrolled { carried: false, ..changed }), None, Urgency::Now)?)
    }

    /// `None` if it is no longer good.
    pub fn spend_slip(&self, slip: Slip) -> Result<Option<Written>, Error> {
        let mut state = self.state.lock();
        let is_good = state.console.is_good(slip, self.now());
        is_good.then(|| self.commit(&mut state, &Record::Slip(slip), None, Urgency::Now)).transpose()
    }

    pub(super) fn carry_console(&self, segment: u32) -> Result<(), Error> {
        let mut state = self.state.lock();
        for (passkey, _) in state.console.passkeys.clone().into_values().filter(|(_, written)| *written <= segment) {
            self.commit(&mut state, &Record::Passkey(Enrolled { carried: true, ..passkey }), None, Urgency::Now)?;
        }
        for (slip, _) in state.console.spent.clone().into_iter().filter(|(_, written)| *written <= segment) {
            self.commit(&mut state, &Record::Slip(slip), None, Urgency::Now)?;
        }
        Ok(())
    }
}

impl Console {
    pub fn apply(&mut self, record: &Record<'_>, segment: u32) {
        match record {
            Record::Passkey(passkey) => drop(self.passkeys.insert(passkey.id, (passkey.clone(), segment))),
            Record::Slip(slip) => {
                self.spent.insert(*slip, segment);
                return;
            }
            Record::Call(change) | Record::Case(change) if change.case.is_some() => {}
            Record::Readback(_) | Record::Receipts(_) | Record::Revocation(_) => {}
            Record::Pause(_) | Record::Resume(_) | Record::Pin(_) => {}
            _ => return,
        }
        self.changes.send_replace(());
    }

    /// `past` must be a time that the ledger's clock cannot go back before.
    pub fn forget(&mut self, past: Timestamp) {
        while self.spent.first_key_value().is_some_and(|(slip, _)| slip.expires_at <= past) {
            self.spent.pop_first();
        }
    }

    fn is_good(&self, slip: Slip, now: Timestamp) -> bool {
        now < slip.expires_at && !self.spent.contains_key(&slip)
    }
}

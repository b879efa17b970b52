//! What the console keeps in the ledger, and what it asks of it.

use std::{borrow::Cow, collections::BTreeMap};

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

#[derive(Default)]
pub(super) struct Console {
    /// With the segment of each one's record.
    passkeys: BTreeMap<Digest, (Enrolled, u32)>,
    pub changes: watch::Sender<()>,
}

impl Ledger {
    pub fn passkeys(&self) -> Vec<Enrolled> {
        self.state.lock().console.passkeys.values().map(|(passkey, _)| passkey.clone()).collect()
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

    pub(super) fn carry_passkeys(&self, segment: u32) -> Result<(), Error> {
        let mut state = self.state.lock();
        for (passkey, _) in state.console.passkeys.clone().into_values().filter(|(_, written)| *written <= segment) {
            self.commit(&mut state, &Record::Passkey(Enrolled { carried: true, ..passkey }), None, Urgency::Now)?;
        }
        Ok(())
    }
}

impl Console {
    pub fn apply(&mut self, record: &Record<'_>, segment: u32) {
        match record {
            Record::Passkey(passkey) => drop(self.passkeys.insert(passkey.id, (passkey.clone(), segment))),
            Record::Call(change) | Record::Case(change) if change.case.is_some() => {}
            Record::Readback(_) | Record::Receipts(_) | Record::Revocation(_) => {}
            Record::Pause(_) | Record::Resume(_) | Record::Pin(_) => {}
            _ => return,
        }
        self.changes.send_replace(());
    }
}

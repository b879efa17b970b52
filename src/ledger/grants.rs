//! The grants that came ahead of their calls, the revocations of grants, and the tickets that are spent.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Error, Ledger, Turn, Written, attach_text,
    journal::Urgency,
    receipts::to_json,
    record::{Call, CallState, Record, SIGNED},
    state::State,
};
use crate::{
    action::{Caller, Digest, Id},
    authority::{GrantId, SignedGrant, SignedWithdrawal, Use, Withdrawer},
    decision::{GrantFacts, Nonce},
    evidence::Envelope,
    policy::Ruling,
};

/// The `grants` record. It only adds to what is on file.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Granted {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Arc<SignedGrant>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revocations: Vec<SignedWithdrawal>,
    /// Carried forward from the records of their calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spent: Vec<Spent>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spent {
    #[serde(flatten)]
    pub ticket: Nonce,
    pub call: Id,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Register {
    mandates: HashMap<Caller, Vec<Arc<SignedGrant>>>,
    tickets: HashMap<Digest, Vec<Arc<SignedGrant>>>,
    revoked: Arc<HashMap<GrantId, Vec<SignedWithdrawal>>>,
    #[serde(with = "super::cache::pairs")]
    revocations_by: HashMap<Withdrawer, usize>,
    spent: HashMap<Digest, Spent>,
    /// Grows with every change.
    pub revision: u64,
}

impl Ledger {
    /// For a decision that claims nothing.
    pub fn grant_facts(&self, ruling: &Ruling) -> GrantFacts {
        ruling.authority.as_ref().map(|_| self.grants_in(&self.state.lock(), ruling)).unwrap_or_default()
    }

    /// What a ticket for this gate names.
    pub fn audience(&self) -> Digest {
        self.identity.key_id()
    }

    pub(super) fn grants_in(&self, state: &State, ruling: &Ruling) -> GrantFacts {
        if ruling.authority.is_none() {
            return GrantFacts::default();
        }
        let clock_set_back = self.time().stands();
        GrantFacts { gate: Some(self.audience()), clock_set_back, ..state.grants.facts(ruling) }
    }
}

impl Turn<'_> {
    /// Files mandates, tickets and revocations in one step. The inner error says which limit stands in the way.
    pub fn file_grants(&self, mut granted: Granted, signed: &[Envelope]) -> Result<Result<Written, String>, Error> {
        let (signed, mut state) = (to_json(&signed)?, self.state.lock());
        let register = &state.grants;
        granted.grants.retain(|grant| !register.shelves(grant).flatten().any(|known| known.id == grant.id));
        granted.revocations.retain(|withdrawal| !register.has(withdrawal));
        if let Some(why) = register.objection(&granted, self.now()) {
            return Ok(Err(why));
        }
        if !granted.grants.is_empty() || !granted.revocations.is_empty() {
            self.commit(&mut state, &Record::Grants(granted), Some(attach_text(SIGNED, &signed)), Urgency::Now)?;
        }
        Ok(Ok(self.written(self.journal.end())))
    }

    /// Before a segment goes: writes again what is still live.
    pub(super) fn carry_grants(&self) -> Result<(), Error> {
        const PER_RECORD: usize = 100;
        let (mut state, now) = (self.state.lock(), self.now());
        let register = &state.grants;
        if register.revision == 0 {
            return Ok(());
        }
        let posted = register.mandates.values().chain(register.tickets.values()).flatten();
        let grants: HashMap<_, _> =
            posted.filter(|it| now < it.grant.expires_at).map(|it| (it.id, it.clone())).collect();
        let grants = Vec::from_iter(grants.into_values());
        let revocations: Vec<_> = register.revoked.values().flatten().cloned().collect();
        let spent: Vec<_> = register.spent.values().filter(|it| now < it.ticket.expires_at).copied().collect();
        let records = (grants.chunks(PER_RECORD).map(|it| Granted { grants: it.into(), ..Granted::default() }))
            .chain(revocations.chunks(PER_RECORD).map(|it| Granted { revocations: it.into(), ..Granted::default() }))
            .chain(spent.chunks(PER_RECORD).map(|it| Granted { spent: it.into(), ..Granted::default() }));
        let mut records: Vec<_> = records.collect();
        // Even an empty record holds the time, so that no clock can revive a ticket whose nonce is forgotten here.
        records.extend(records.is_empty().then(Granted::default).filter(|_| !register.spent.is_empty()));
        for granted in records {
            self.commit(&mut state, &Record::Grants(granted), None, Urgency::Now)?;
        }
        Ok(())
    }
}

impl Register {
    const MAX_POSTED: usize = 1000;
    const MAX_REVOCATIONS: usize = 100_000;

    pub fn apply(&mut self, record: &Record<'_>) {
        match record {
            Record::Grants(granted) => self.add(granted),
            Record::Call(change) => change.call.iter().for_each(|call| self.follow(call)),
            _ => {}
        }
    }

    pub fn facts(&self, ruling: &Ruling) -> GrantFacts {
        let Some(authority) = &ruling.authority else { return GrantFacts::default() };
        let mandates = authority.requesters.iter().chain([&authority.executor]).filter_map(|it| self.mandates.get(it));
        let posted: Vec<_> = mandates.chain(self.tickets.get(&ruling.digest)).flatten().cloned().collect();
        let tickets = posted.iter().chain(&authority.shown.others).filter(|it| it.grant.purpose == Use::Ticket);
        let spent = tickets.map(|ticket| ticket.nonce()).filter(|nonce| self.spent.contains_key(nonce)).collect();
        GrantFacts { posted, spent, revoked: self.revoked.clone(), ..GrantFacts::default() }
    }

    fn add(&mut self, granted: &Granted) {
        self.revision += 1;
        for signed in &granted.grants {
            let add = |shelf: &mut Vec<Arc<SignedGrant>>| {
                if shelf.iter().all(|known| known.id != signed.id) {
                    shelf.push(signed.clone());
                }
            };
            match signed.grant.purpose {
                Use::Ticket => {
                    signed.grant.scope.digests.iter().for_each(|it| add(self.tickets.entry(*it).or_default()))
                }
                _ => signed.grant.to.iter().for_each(|it| add(self.mandates.entry(it.clone()).or_default())),
            }
        }
        for withdrawal in &granted.revocations {
            if !self.has(withdrawal) {
                *self.revocations_by.entry(withdrawal.by.clone()).or_default() += 1;
                Arc::make_mut(&mut self.revoked)
                    .entry(withdrawal.revocation.grant)
                    .or_default()
                    .push(withdrawal.clone());
            }
        }
        self.spent.extend(granted.spent.iter().map(|spent| (spent.ticket.nonce, *spent)));
    }

    /// The nonce stays with the first call that spent it, unless that very call is known not to have run.
    fn follow(&mut self, call: &Call) {
        let Some(ticket) = call.ticket else { return };
        match (self.spent.get(&ticket.nonce).map(|spent| spent.call), call.state == CallState::NotRun) {
            (None, false) => self.spent.insert(ticket.nonce, Spent { ticket, call: call.id }),
            (Some(spender), true) if spender == call.id => self.spent.remove(&ticket.nonce),
            _ => return,
        };
        self.revision += 1;
    }

    pub fn forget(&mut self, now: Timestamp) {
        let keep = |shelf: &mut Vec<Arc<SignedGrant>>| {
            shelf.retain(|it| now < it.grant.expires_at);
            !shelf.is_empty()
        };
        self.mandates.retain(|_, shelf| keep(shelf));
        self.tickets.retain(|_, shelf| keep(shelf));
        self.spent.retain(|_, spent| now < spent.ticket.expires_at);
    }

    fn has(&self, withdrawal: &SignedWithdrawal) -> bool {
        self.revoked.get(&withdrawal.revocation.grant).into_iter().flatten().any(|known| known.by == withdrawal.by)
    }

    fn shelves<'a>(&'a self, signed: &'a SignedGrant) -> impl Iterator<Item = &'a Vec<Arc<SignedGrant>>> {
        let (grant, ticket) = (&signed.grant, signed.grant.purpose == Use::Ticket);
        let tickets = grant.scope.digests.iter().filter(move |_| ticket).filter_map(|it| self.tickets.get(it));
        tickets.chain(grant.to.iter().filter(move |_| !ticket).filter_map(|it| self.mandates.get(it)))
    }

    fn objection(&self, granted: &Granted, now: Timestamp) -> Option<String> {
        let live = |shelf: &Vec<Arc<SignedGrant>>| shelf.iter().filter(|it| now < it.grant.expires_at).count();
        if granted.grants.iter().flat_map(|grant| self.shelves(grant)).any(|shelf| live(shelf) >= Self::MAX_POSTED) {
            return Some(format!("{} unexpired grants are on file for that caller or call already", Self::MAX_POSTED));
        }
        // A person can always revoke. An agent with a key must not be able to fill the gate's memory.
        let callers = granted.revocations.iter().map(|it| &it.by).filter(|by| matches!(by, Withdrawer::Caller(_)));
        let mut full = callers.filter(|by| self.revocations_by.get(by) >= Some(&Self::MAX_REVOCATIONS));
        full.next().map(|by| format!("{by} has revoked {} grants: ask an owner or approver", Self::MAX_REVOCATIONS))
    }
}

//! The facts as they stood at each moment of a journal that is read from its start. Nothing is written.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::{
    budgets::Budgets,
    filing::Filing,
    grants::Register,
    record::{Case, Filed, Record, Spend},
};
use crate::{
    action::Digest,
    authority::{SignedOrder, Verb},
    decision::Facts,
    evidence::{Dossier, Issuers, Receipt, outlived},
    policy::Ruling,
};

#[derive(Default)]
pub struct History {
    filing: Filing,
    grants: Register,
    budgets: Budgets,
    /// By intent.
    rejections: HashMap<Digest, SignedOrder>,
    /// By the digest of the action that spent them.
    spent: HashMap<Digest, Timestamp>,
    /// How many receipts the last sweep kept.
    swept: usize,
}

impl History {
    pub fn apply(&mut self, record: &Record<'_>) {
        self.grants.apply(record);
        match record {
            Record::Receipts(filed) => drop(self.filing.file(filed)),
            Record::Revocation(revocation) => self.filing.revoke(revocation),
            Record::Call(change) | Record::Case(change) => {
                if let Some(call) = change.call.as_deref().filter(|call| call.guarded) {
                    self.spent.remove(&call.digest);
                    self.spent.extend(call.spent_through.map(|through| (call.digest, through)));
                }
            }
            _ => {}
        }
    }

    /// Takes in a case's rejection, if it has one. `intents` are those that the rules being tried give its action.
    pub fn reject(&mut self, case: &Case, intents: &[Digest]) {
        if let Some(order) = rejection(case) {
            self.rejections.retain(|_, earlier| case.since < earlier.expires_at());
            self.rejections.extend(intents.iter().chain(&case.ruling.intents).map(|intent| (*intent, order.clone())));
        }
    }

    /// Files a receipt about one subject, and now and then forgets those that went stale before `horizon`.
    pub fn file(&mut self, receipt: Receipt, horizon: Timestamp, issuers: &Issuers) {
        self.filing.file(&Filed { receipts: vec![Arc::new(receipt)], ..Filed::default() });
        if self.filing.receipts.len() > 2 * self.swept + 1024 {
            let dossiers = self.filing.subjects.keys().map(|it| self.filing.dossier(std::slice::from_ref(it)));
            let forgotten = dossiers.flat_map(|dossier| outlived(&dossier, horizon, issuers)).collect();
            self.filing.file(&Filed { forgotten, ..Filed::default() });
            self.swept = self.filing.receipts.len();
        }
    }

    /// Charges a call that the rules being tried would have sent.
    pub fn spend(&mut self, ruling: &Ruling, at: Timestamp) {
        ruling.charges.iter().for_each(|charge| self.budgets.spend(&ruling.caller, &Spend::of(charge, at), 0));
    }

    /// What a decision on `ruling` would read now, in `case` if the call has one.
    pub fn facts(&self, ruling: &Ruling, case: Option<&Case>, now: Timestamp) -> Facts {
        let spent_through = self.spent.get(&ruling.digest).copied();
        let dossier = |subjects| Dossier { spent_through, ..self.filing.dossier(subjects) };
        let rejections = ruling.intents.iter().filter_map(|intent| self.rejections.get(intent));
        Facts {
            grants: self.grants.facts(ruling),
            dossiers: ruling.treatment.demands().map(|demand| dossier(&demand.subjects)).collect(),
            approvals: case.map(|case| case.approvals.clone()).unwrap_or_default(),
            collection: case.map(|case| case.collection.clone()).unwrap_or_default(),
            opened: case.map(|case| case.opened_at),
            rejection: rejections.max_by_key(|order| order.expires_at()).cloned(),
            spent: self.budgets.facts(ruling, now),
            ..Facts::default()
        }
    }
}

fn rejection(case: &Case) -> Option<&SignedOrder> {
    case.order.as_ref().filter(|signed| signed.order.verb == Verb::Reject)
}

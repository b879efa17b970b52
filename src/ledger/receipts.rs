//! Filing receipts and revocations.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    Error, Ledger, Turn, Written, attach_text,
    journal::Urgency,
    record::{Filed, Overflow, Record, SIGNED},
};
use crate::{
    action::{Digest, excerpt},
    authority::SignedRevocation,
    evidence::{Dossier, Envelope, Receipt, Verdict},
};

impl Ledger {
    pub fn dossier(&self, subjects: &[String]) -> Dossier {
        self.state.lock().filing.dossier(subjects)
    }

    pub fn receipt(&self, id: Digest) -> Option<Arc<Receipt>> {
        self.state.lock().filing.receipts.get(&id).cloned()
    }

    /// Whether this refused receipt makes its issuer count as failing.
    pub fn overflowed_by(&self, id: Digest) -> bool {
        self.state.lock().filing.subjects.values().flat_map(|subject| &subject.overflows).any(|it| it.receipt == id)
    }
}

impl Turn<'_> {
    /// Files verified receipts in one step, with at most `limit` for each subject and issuer. Returns, in order, why
    /// each was refused, if it was, and the position that must be durable before anyone is told.
    pub fn file(&self, posted: &[(Receipt, &Envelope)], limit: usize) -> Result<(Vec<Option<String>>, Written), Error> {
        let mut state = self.state.lock();
        let filing = &state.filing;
        let (mut filed, mut envelopes, mut refusals) = (Filed::default(), Vec::new(), Vec::new());
        let (mut counts, mut new, mut marked) = (HashMap::new(), HashSet::new(), HashSet::new());
        for (receipt, envelope) in posted {
            let issuer = receipt.issuer.as_str();
            if filing.receipts.contains_key(&receipt.id) || new.contains(&receipt.id) {
                refusals.push(None);
                continue;
            }
            let on_file = |subject: &str| {
                let receipts = filing.subjects.get(subject).into_iter().flat_map(|subject| &subject.receipts);
                receipts.filter(|known| known.issuer == issuer).count()
            };
            let mut subjects = receipt.subjects.iter().map(String::as_str);
            let full = subjects.find(|&it| *counts.entry((it, issuer)).or_insert_with(|| on_file(it)) >= limit);
            let Some(full) = full else {
                receipt.subjects.iter().for_each(|subject| *counts.entry((subject, issuer)).or_default() += 1);
                new.insert(receipt.id);
                filed.receipts.push(Arc::new(receipt.clone()));
                envelopes.push(envelope);
                refusals.push(None);
                continue;
            };
            let mut why =
                format!("`{issuer}` has {limit} receipts about {} already, which is the limit", excerpt(full));
            if receipt.verdict == Verdict::Fail && receipt.derived_from.is_none() {
                why += "; since this one is a fail, the issuer now counts as failing there";
                for subject in &receipt.subjects {
                    let known =
                        filing.subjects.get(subject).is_some_and(|it| filing.overflowed(it).any(|i| i == issuer));
                    if !known && marked.insert((subject, issuer)) {
                        why += &format!(", until an approver revokes {}", receipt.id);
                        filed.overflows.push(Overflow {
                            subject: subject.clone(),
                            issuer: issuer.into(),
                            receipt: receipt.id,
                        });
                    }
                }
            }
            refusals.push(Some(why));
        }
        if !filed.receipts.is_empty() || !filed.overflows.is_empty() {
            let signed = to_json(&envelopes)?;
            self.commit(&mut state, &Record::Receipts(filed), Some(attach_text(SIGNED, &signed)), Urgency::Now)?;
        }
        Ok((refusals, self.written(self.journal.end())))
    }

    pub fn revoke(&self, signed: SignedRevocation, envelope: &Envelope) -> Result<Written, Error> {
        let mut state = self.state.lock();
        if state.filing.revocations_of(signed.revocation.receipt).all(|known| known.by != signed.by) {
            let envelope = to_json(envelope)?;
            self.commit(&mut state, &Record::Revocation(signed), Some(attach_text(SIGNED, &envelope)), Urgency::Now)?;
        }
        Ok(self.written(self.journal.end()))
    }
}

pub(super) fn to_json(value: &impl serde::Serialize) -> Result<String, Error> {
    serde_json::to_string(value).map_err(|cause| Error::Unreadable(cause.to_string()))
}

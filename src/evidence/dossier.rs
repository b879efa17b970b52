//! What is on file about a subject, and what may be forgotten.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Doubts, Issuers, Receipt, Verdict};
use crate::action::Digest;

#[derive(Debug, Clone, Default)]
pub struct Dossier {
    pub receipts: Vec<Arc<Receipt>>,
    /// Issuers that count as failing, because a `fail` of theirs was refused past the limit per subject.
    pub overflowed: Vec<String>,
    pub revoked: HashSet<Digest>,
    /// Passes that name the action's digest and were observed at or before this were spent by a dispatch.
    pub spent_through: Option<Timestamp>,
    /// Passes observed at or before this are stale, since the clock has been set back and their age is not known.
    pub stale_through: Option<Timestamp>,
    pub doubts: Doubts,
}

/// The receipts in one subject's dossier that no later assessment needs, if every pass observed before `horizon` is
/// stale. A bad memory is forgotten too. A `fail` stays if the key that replaced it is no longer configured.
pub fn outlived(dossier: &Dossier, horizon: Timestamp, issuers: &Issuers) -> Vec<Digest> {
    let mut forget = Vec::new();
    let mut all_series: HashMap<_, Vec<&Receipt>> = HashMap::new();
    for receipt in dossier.receipts.iter().filter(|receipt| receipt.observed_at < horizon) {
        let is_pass = receipt.verdict == Verdict::Pass;
        if receipt.undated && is_pass {
            // Only the record of its first arrival keeps it from being fresh when it is posted again.
        } else if receipt.derived_from.is_some()
            || dossier.revoked.contains(&receipt.id)
            || is_pass && !(receipt.is_rerun() && issuers.behind(receipt).is_some())
        {
            forget.push(receipt.id);
        } else {
            all_series.entry(receipt.series()).or_default().push(receipt);
        }
    }
    for series in all_series.into_values() {
        let (mut passes, fails): (Vec<_>, Vec<_>) = series.into_iter().partition(|each| each.verdict == Verdict::Pass);
        passes.sort_unstable_by_key(|pass| (pass.observed_at, pass.id));
        passes.dedup_by_key(|pass| pass.id);
        let mut keep_last = false;
        for fail in fails {
            let later = &passes[passes.partition_point(|pass| pass.observed_at <= fail.observed_at)..];
            if later.iter().any(|pass| fail.subjects.iter().all(|subject| pass.is_about(subject))) {
                forget.push(fail.id);
            } else {
                // It may still stand for another subject, so it stays, and with it the pass that replaces it here.
                keep_last |= !later.is_empty();
            }
        }
        forget.extend(passes.iter().rev().skip(keep_last.into()).map(|pass| pass.id));
    }
    forget.sort_unstable();
    forget.dedup();
    forget
}

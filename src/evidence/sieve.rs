//! Which receipts stand.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::{CLOCK_SKEW, Context, Dossier, Receipt, Standing, Thresholds, Verdict, Voice, receipt::Series};
use crate::action::Digest;

/// Judges each receipt by itself and by the other runs of its check.
pub struct Sieve<'a> {
    subjects: &'a [String],
    dossier: &'a Dossier,
    thresholds: &'a Thresholds,
    context: &'a Context<'a>,
    digest: String,
    /// When each series last gave each verdict about a subject; under `None`, about all the subjects at once.
    latest: HashMap<(Series<'a>, Verdict, Option<&'a str>), Timestamp>,
    /// The first receipt in which an issuer used each nonce.
    nonces: HashMap<(&'a str, &'a str), Digest>,
}

impl<'a> Sieve<'a> {
    pub fn new(
        subjects: &'a [String],
        receipts: &[&'a Arc<Receipt>],
        dossier: &'a Dossier,
        thresholds: &'a Thresholds,
        context: &'a Context<'a>,
    ) -> Self {
        let digest = context.digest.to_string();
        let nonces = receipts.iter().rev().filter_map(|receipt| Some((nonce(receipt)?, receipt.id))).collect();
        let mut sieve = Self { subjects, dossier, thresholds, context, digest, latest: HashMap::new(), nonces };
        let mut latest = HashMap::with_capacity(2 * receipts.len());
        for receipt in receipts.iter().filter(|receipt| sieve.void(receipt).is_none()) {
            let each = sieve.named(receipt).filter(|_| receipt.verdict == Verdict::Fail || receipt.is_rerun());
            // A doubted pass hides no fail. It still replaces earlier passes, so that a doubt brings no vote back.
            let each = each.filter(|_| dossier.doubts.about(receipt).is_none());
            let all = (!receipt.undated && sieve.names_all(receipt)).then_some(None);
            for subject in each.map(Some).chain(all) {
                // Oldest first, so the last one written is the latest.
                latest.insert((receipt.series(), receipt.verdict, subject), receipt.observed_at);
            }
        }
        sieve.latest = latest;
        sieve
    }

    /// A receipt that stands is marked as a root, until the roots are picked.
    pub fn voice(&self, receipt: &Arc<Receipt>) -> Voice {
        let issuer = self.context.issuers.get(&receipt.issuer);
        let domain = issuer.map_or(&receipt.domain, |issuer| &issuer.domain);
        let standing = self
            .bad_memory(receipt)
            .or_else(|| self.void(receipt))
            .or_else(|| self.dossier.doubts.about(receipt))
            .unwrap_or_else(|| match receipt.verdict {
                Verdict::Fail if self.named(receipt).all(|subject| self.fail_replaced(receipt, subject)) => {
                    Standing::Replaced
                }
                Verdict::Fail => Standing::Root,
                Verdict::Pass if !self.names_all(receipt) => Standing::OtherSubject,
                Verdict::Pass if self.pass_replaced(receipt) => Standing::Replaced,
                Verdict::Pass if !issuer.is_some_and(|issuer| issuer.may_issue(&receipt.kind)) => {
                    Standing::KindNotAllowed
                }
                Verdict::Pass if self.context.caller_domains.contains(&domain.as_str()) => Standing::OwnDomain,
                Verdict::Pass if self.spent(receipt) => Standing::Spent,
                Verdict::Pass if self.stale_at(receipt).is_some_and(|at| at <= self.context.now) => Standing::Stale,
                Verdict::Pass => Standing::Root,
            });
        Voice { receipt: Arc::clone(receipt), domain: domain.clone(), standing }
    }

    /// Why a receipt is treated as if it had never come: it neither counts nor replaces another.
    fn void(&self, receipt: &Receipt) -> Option<Standing> {
        if self.named(receipt).next().is_none() {
            Some(Standing::OtherSubject)
        } else if receipt.derived_from.is_some() {
            Some(Standing::Echo)
        } else if self.dossier.revoked.contains(&receipt.id) {
            Some(Standing::Revoked)
        } else if receipt.verdict == Verdict::Fail {
            None
        } else if self.context.issuers.behind(receipt).is_none() {
            // The key may have been removed because it was stolen, so what it signed must not hide a fail.
            Some(Standing::UnknownIssuer)
        } else if self
            .context
            .issuers
            .observer(&receipt.issuer)
            .is_some_and(|it| it.bound && !receipt.is_about(&self.digest))
        {
            Some(Standing::OtherAction)
        } else {
            (receipt.observed_at.duration_since(self.context.now) > CLOCK_SKEW).then_some(Standing::Future)
        }
    }

    fn bad_memory(&self, receipt: &Receipt) -> Option<Standing> {
        let memory = receipt.memory.as_ref().filter(|_| receipt.verdict == Verdict::Pass)?;
        let revoked = self.dossier.revoked.contains(&receipt.id);
        let heard = matches!(self.void(receipt), None | Some(Standing::Revoked))
            && self.context.issuers.behind(receipt).is_some();
        if !heard || !self.names_all(receipt) || self.pass_replaced(receipt) {
            return None;
        }
        let replayed = nonce(receipt).is_some_and(|nonce| self.nonces.get(&nonce) != Some(&receipt.id))
            || self.dossier.spent_through.is_some_and(|through| receipt.observed_at <= through);
        memory.fault(self.context.digest, self.context.now, revoked, replayed).map(Standing::Memory)
    }

    fn fail_replaced(&self, fail: &Receipt, subject: &str) -> bool {
        [Verdict::Pass, Verdict::Fail]
            .into_iter()
            .any(|verdict| self.last(fail, verdict, Some(subject)).is_some_and(|at| at > fail.observed_at))
    }

    fn pass_replaced(&self, pass: &Receipt) -> bool {
        let mut fails = self.named(pass).filter_map(|subject| self.last(pass, Verdict::Fail, Some(subject)));
        fails.any(|at| at >= pass.observed_at)
            || self.last(pass, Verdict::Pass, None).is_some_and(|at| at > pass.observed_at)
    }

    fn last(&self, receipt: &Receipt, verdict: Verdict, subject: Option<&str>) -> Option<Timestamp> {
        self.latest.get(&(receipt.series(), verdict, subject)).copied()
    }

    fn spent(&self, pass: &Receipt) -> bool {
        let before = |through| pass.undated || pass.observed_at <= through;
        self.dossier.spent_through.is_some_and(before) && pass.is_about(&self.digest)
    }

    fn stale_at(&self, pass: &Receipt) -> Option<Timestamp> {
        if self.dossier.stale_through.is_some_and(|through| pass.observed_at <= through) {
            return Some(Timestamp::MIN);
        }
        pass.observed_at.checked_add(self.context.issuers.freshness(&pass.kind).lifetime(self.thresholds.max_age)).ok()
    }

    pub fn changes_at(&self, voice: &Voice) -> Option<Timestamp> {
        let receipt = &voice.receipt;
        let by_age = match (receipt.verdict, voice.standing) {
            (Verdict::Pass, Standing::Future) => receipt.observed_at.checked_sub(CLOCK_SKEW).ok(),
            (Verdict::Pass, Standing::Root) => {
                self.stale_at(receipt).into_iter().chain(self.context.weight(receipt).1).min()
            }
            _ => None,
        };
        let expiry = receipt.memory.as_ref().and_then(|memory| memory.expires_at).filter(|&at| at > self.context.now);
        by_age.into_iter().chain(expiry).min()
    }

    fn named(&self, receipt: &Receipt) -> impl Iterator<Item = &'a str> {
        self.subjects.iter().map(String::as_str).filter(|subject| receipt.is_about(subject))
    }

    fn names_all(&self, receipt: &Receipt) -> bool {
        self.subjects.iter().all(|subject| receipt.is_about(subject))
    }
}

fn nonce(receipt: &Receipt) -> Option<(&str, &str)> {
    let memory = receipt.memory.as_ref().filter(|_| receipt.derived_from.is_none())?;
    Some((&receipt.issuer, memory.nonce.as_deref()?))
}

//! Filing what a call did as a receipt, for the rules with `receipt`.

use super::{Gate, Loaded};
use crate::{
    action::Action,
    config::checks::of_rules,
    ledger::{
        Written,
        record::{Attested, Call, ReadBack},
    },
    policy::Ruling,
};

impl Loaded {
    /// What the call will be evidence of. It is fixed at the claim, so that no later rule gives it another meaning.
    pub(super) fn attested(&self, action: &Action, ruling: &Ruling) -> Vec<Attested> {
        let attested = of_rules(&self.config.checks.receipts, &ruling.rules).filter_map(|(rule, receipt)| {
            let failed = |cause: &String| tracing::warn!(rule = &**rule, cause, "a call will give no receipt");
            let subjects = receipt.subject.subjects(action, None).inspect_err(failed).ok()?;
            Some(Attested { rule: rule.clone(), definition: receipt.definition, kind: receipt.kind.clone(), subjects })
        });
        attested.collect()
    }
}

impl Gate {
    /// For a call that has ended, and whose readback has too. Returns the position of the last receipt.
    pub(super) async fn attest(&self, call: &Call, readback: Option<&ReadBack>) -> Option<Written> {
        let (verdict, loaded, mut filed) = (call.verdict(readback)?, self.loaded(), None);
        for Attested { rule, definition, kind, subjects } in &call.attests {
            let receipt = loaded.config.checks.receipts.get(rule).filter(|receipt| receipt.definition == *definition);
            let testimony = call.testimony((kind.clone(), subjects.clone()), verdict, call.ended_at());
            let observed = match receipt {
                Some(receipt) => self.observe(&loaded, &receipt.issuer, testimony).await,
                None => Err("the rule has changed since the call was sent".into()),
            };
            match observed {
                Ok((id, position)) => {
                    tracing::info!(rule = &**rule, call = %call.id, receipt = %id, %verdict, "filed a call's receipt");
                    filed = Some(position);
                }
                Err(cause) => tracing::warn!(rule = &**rule, call = %call.id, cause, "a call gave no receipt"),
            }
        }
        filed
    }
}

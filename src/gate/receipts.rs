//! Taking in receipts and revocations. The signature is the authentication.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Declined, Gate};
use crate::{
    action::Digest,
    authority::{Revoker, SignedRevocation},
    evidence::{Envelope, Receipt, parse_post},
    ledger::{Error, Written},
};

/// What became of one receipt in a post.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Posted {
    Id(Digest),
    Error(String),
}

impl Gate {
    /// Files the valid receipts of one post together, and tells of each in order once they are on disk.
    pub async fn post_receipts(self: &Arc<Self>, body: Bytes) -> Result<Vec<Posted>, Error> {
        const FEW: usize = 8 << 10;
        let in_bulk = if body.len() > FEW { Some(self.verifying_in_bulk.acquire().await) } else { None };
        let (gate, turn) = (self.clone(), self.verifying.clone().acquire_owned().await);
        drop(in_bulk);
        let filing = tokio::task::spawn_blocking(move || (gate.file(&body), drop(turn)).0);
        let (posted, written) = filing.await.unwrap_or_else(|failure| std::panic::resume_unwind(Box::new(failure)))?;
        if let Some(written) = written {
            self.ledger.durable(written).await?;
        }
        for posted in &posted {
            let result = if let Posted::Id(_) = posted { "accepted" } else { "refused" };
            self.metrics.receipts.with_label_values(&[result]).inc();
        }
        Ok(posted)
    }

    pub async fn revoke(&self, envelope: &Envelope) -> Result<SignedRevocation, Declined> {
        let trust = &self.loaded().config.trust;
        let signed = SignedRevocation::verify(envelope, &trust.issuers, &trust.approvers);
        let signed = signed.map_err(|why| Declined::Unsigned(why.to_string()))?;
        let id = signed.revocation.receipt;
        match self.ledger.receipt(id) {
            Some(receipt) if !signed.covers(&receipt) => {
                let why =
                    format!("the receipt is from `{}`; only that issuer or an approver can revoke it", receipt.issuer);
                return Err(Declined::Inapplicable(why));
            }
            None if !(matches!(signed.by, Revoker::Approver(_)) && self.ledger.overflowed_by(id)) => {
                return Err(Declined::NotFound(format!("receipt {id} on file")));
            }
            _ => {}
        }
        let written = self.ledger.turn().await?.revoke(signed.clone(), envelope)?;
        self.ledger.durable(written).await?;
        tracing::info!(receipt = %id, by = %signed.by, "revoked a receipt");
        Ok(signed)
    }

    /// The blocking part of a post. Nobody may be told of it until what it has written is durable.
    pub fn file(&self, body: &[u8]) -> Result<(Vec<Posted>, Option<Written>), Error> {
        let (config, now) = (&self.loaded().config, self.ledger.now());
        let envelopes = parse_post(body).unwrap_or_else(|why| vec![Err(why)]);
        let (mut verified, mut posted) = (Vec::new(), Vec::new());
        for envelope in &envelopes {
            let receipt = envelope.as_ref().map_err(ToString::to_string).and_then(|envelope| {
                Ok((
                    Receipt::verify(envelope, &config.trust.issuers).map_err(|why| why.to_string())?.arrived(now),
                    envelope,
                ))
            });
            posted.push(
                receipt.as_ref().map_or_else(|why| Posted::Error(why.clone()), |(receipt, _)| Posted::Id(receipt.id)),
            );
            verified.extend(receipt);
        }
        // Forgeries must not cost a shared ledger a turn.
        if verified.is_empty() {
            return Ok((posted, None));
        }
        let (refusals, written) = self.ledger.blocking_turn()?.file(&verified, config.limits.receipts)?;
        for (slot, refusal) in posted.iter_mut().filter(|posted| matches!(posted, Posted::Id(_))).zip(refusals) {
            if let Some(why) = refusal {
                *slot = Posted::Error(why);
            }
        }
        Ok((posted, Some(written)))
    }
}

//! What the gate sees for itself: probes, and the receipts that it signs for them.

use bytes::Bytes;
use tokio::time::timeout;

use super::{Gate, Loaded, dispatch::OUTAGE_PATIENCE};
use crate::{
    action::{Digest, Draft},
    collect::{self, ProbeError},
    config::Probe,
    evidence::{Receipt, Testimony},
    ledger::Written,
    policy::Response,
};

impl Loaded {
    pub async fn probe(&self, probe: &Probe, call: &Draft, input: Option<Bytes>) -> Result<Response, ProbeError> {
        collect::probe(probe, call, input, &self.routes).await
    }
}

impl Gate {
    /// Signs and files what a configured observer saw, and wakes the cases that it bears on. Returns the receipt's id,
    /// and the position that must be durable before anyone is told of it.
    pub async fn observe(
        &self,
        loaded: &Loaded,
        observer: &str,
        testimony: Testimony,
    ) -> Result<(Digest, Written), String> {
        let config = &loaded.config;
        let signed = Receipt::observed(observer, testimony, &config.trust.issuers, &self.ledger.identity().key());
        let (receipt, envelope) = signed.map_err(|why| why.to_string())?;
        let id = receipt.id;
        let filing =
            self.ledger.insist((receipt, envelope, config.limits.receipts), |turn, (receipt, envelope, limit)| {
                turn.file(&[(receipt.clone(), envelope)], *limit)
            });
        let filed = timeout(OUTAGE_PATIENCE, filing).await.map_err(|_| "it is filed once the ledger is back")?;
        let (_, (mut refusals, position)) =
            filed.map_err(|error| Box::<crate::protocol::Refusal>::from(error).cause)?;
        refusals.pop().flatten().map_or(Ok((id, position)), Err)
    }
}

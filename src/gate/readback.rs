//! Reading the world after an effect, in the background, to see that it is there.

use std::{collections::HashSet, sync::Arc};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Gate, Loaded, state::holds};
use crate::{
    action::{Action, Id},
    collect::ProbeError,
    ledger::{
        Error, Ledger,
        record::{Call, Expectation, Finding, Verification},
    },
};

pub(super) struct Readbacks {
    /// A burst of effects must not become a burst of reads.
    turns: Semaphore,
    /// The calls that were owed one when the gate started.
    left_over: Mutex<Vec<Call>>,
    /// Those that it has taken over already.
    inherited: Mutex<HashSet<Id>>,
}

/// What one call's readback needs.
pub(super) struct Reader {
    loaded: Arc<Loaded>,
    /// `None` if the journal does not have it.
    action: Option<Action>,
    /// The action came from the journal, so its credentials are hashes.
    thawed: bool,
}

impl Readbacks {
    /// Among replicas, what is left over is the steward's.
    pub fn new(ledger: &Ledger) -> Result<Self, Error> {
        let left_over = if ledger.replica_id().is_none() { ledger.unverified()? } else { Vec::new() };
        Ok(Self { turns: Semaphore::new(32), left_over: left_over.into(), inherited: Mutex::default() })
    }
}

impl Gate {
    /// Those that were owed at the start, or once `inherited`, those of replicas that have gone.
    pub(super) fn resume_readbacks(self: &Arc<Self>, inherited: bool) {
        let orphans = inherited.then(|| self.ledger.unverified()).transpose();
        let orphans = orphans.inspect_err(|error| tracing::error!(%error, "cannot take over readbacks")).ok().flatten();
        let owed = orphans.unwrap_or_else(|| std::mem::take(&mut *self.readbacks.left_over.lock()));
        let begun = std::mem::replace(&mut *self.readbacks.inherited.lock(), owed.iter().map(|call| call.id).collect());
        for call in owed.into_iter().filter(|call| !begun.contains(&call.id)) {
            let action = self.ledger.action(call.action).ok().flatten().as_deref().and_then(Action::thaw);
            let action = action.filter(|action| action.digest() == call.digest);
            Box::new(Reader { loaded: self.loaded(), action, thawed: true }).start(self, &call);
        }
    }
}

impl Reader {
    /// `None` unless the call is owed a readback.
    pub fn of(loaded: &Arc<Loaded>, action: &Action, call: &Call) -> Option<Box<Self>> {
        let reader = || Box::new(Self { loaded: loaded.clone(), action: Some(action.likeness()), thawed: false });
        call.wants_readback().then(reader)
    }

    /// For a call that has ended. If the gate stops first, the readback is still owed at the next start.
    pub fn start(self: Box<Self>, gate: &Arc<Gate>, call: &Call) {
        if !call.wants_readback() {
            return;
        }
        let (gate, id, expects) = (gate.clone(), call.id, call.expects.clone());
        tokio::spawn(async move {
            let reading = join_all(expects.iter().map(|expectation| self.find(&gate, expectation)));
            let Some(findings) = gate.stopping.run_until_cancelled(reading).await else { return };
            let (record, call) = match gate.ledger.read_back(id, findings).await {
                Ok(Some(read_back)) => read_back,
                Ok(None) => return,
                Err(error) => return tracing::error!(%error, call = %id, "cannot record a readback"),
            };
            gate.attest(&call, Some(&record)).await;
            let (upstream, call, settled) = (&*record.upstream, &record.summary, record.settled);
            for Finding { rule, result, cause, .. } in &record.findings {
                gate.metrics.readbacks.with_label_values(&[upstream, rule, &result.to_string()]).inc();
                if *result == Verification::Verified {
                    tracing::info!(upstream, call, %id, rule = &**rule, settled, "a readback verified a call");
                } else {
                    tracing::warn!(upstream, call, %id, rule = &**rule, %result, cause, "a readback did not verify a call");
                }
            }
        });
    }

    async fn find(&self, gate: &Gate, expectation: &Expectation) -> Finding {
        let finding = |result, tries, cause: Option<String>| {
            let rule = expectation.rule.clone();
            Finding { rule, result, tries, changed: false, cause }
        };
        let unasked = |cause: &str| finding(Verification::Inconclusive, 0, Some(cause.into()));
        let Some(readback) = self.loaded.config.checks.readbacks.get(&expectation.rule) else {
            return unasked("the rule no longer has a readback");
        };
        let Some(action) = &self.action else { return unasked("the gate restarted, and the call is not on file") };
        if self.thawed && (readback.probe.needs_caller(action) || readback.expect.reads_masked(action)) {
            return unasked("the gate restarted, and the read needs a credential of the caller's, which is not stored");
        }
        let mut tries = 0;
        loop {
            tries += 1;
            let turn = gate.readbacks.turns.acquire().await;
            let held = holds(&self.loaded, readback, action).await;
            drop(turn);
            let last = tries >= readback.tries || matches!(held, Err(ProbeError::Unfit(_)));
            match held {
                Ok(true) => {
                    let changed = expectation.before == Some(false) && expectation.definition == readback.definition();
                    return Finding { changed, ..finding(Verification::Verified, tries, None) };
                }
                Ok(false) if last => {
                    return finding(Verification::Mismatch, tries, Some(format!("`{}` is false", readback.expect)));
                }
                Err(error) if last => return finding(Verification::Inconclusive, tries, Some(error.to_string())),
                _ => tokio::time::sleep(readback.interval).await,
            }
        }
    }
}

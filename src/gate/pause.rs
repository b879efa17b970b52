//! Pausing and resuming. Stopping is easy, so that anyone at hand can; going on takes more than the admin token, which
//! an agent that reads `data_dir` has.

use super::{Declined, Gate, Loaded};
use crate::{
    action::{Caller, Id, excerpt},
    authority::{Pause, PauseScope, Resumption},
    config::suggest,
    evidence::Envelope,
    ledger::record::Resumed,
    protocol::{Code, Refusal},
};

impl Gate {
    pub fn pauses(&self) -> Vec<Pause> {
        self.ledger.pauses()
    }

    /// In force at once, and on disk when this returns.
    pub async fn pause(&self, scope: PauseScope, reason: Option<String>) -> Result<Pause, Declined> {
        let loaded = self.loaded();
        let callers = loaded.config.trust.callers.names().chain(loaded.github.as_ref().map(|_| Caller::GITHUB));
        check_name("caller", scope.caller.as_deref(), callers)?;
        check_name(
            "upstream",
            scope.upstream.as_deref(),
            loaded.routes.keys().map(|name| &**name).chain(crate::protocol::hook::AGENTS),
        )?;
        let pause = Pause::new(scope, reason, self.ledger.now());
        let pause = pause.map_err(|why| Declined::Inapplicable(why.to_string()))?;
        let position = self.ledger.turn().await?.pause(pause.clone())?;
        tracing::warn!(pause = %pause.id, "paused {}", pause.scope);
        self.ledger.durable(position).await?;
        Ok(pause)
    }

    pub async fn resume(&self, id: Id, envelope: Option<&Envelope>) -> Result<Pause, Declined> {
        let approver = resumer(&self.loaded(), &self.pause_in_force(id)?, envelope).map_err(Declined::Unsigned)?;
        self.resume_as(id, approver, envelope).await
    }

    /// The same where `proof` has been checked.
    pub async fn resume_as(
        &self,
        id: Id,
        approver: Option<String>,
        proof: Option<&impl serde::Serialize>,
    ) -> Result<Pause, Declined> {
        let (pause, loaded) = (self.pause_in_force(id)?, self.loaded());
        if let (Some(approver), Some(caller)) = (&approver, pause.scope.caller.as_deref())
            && loaded.config.trust.callers.is_party(approver, &caller.into())
        {
            let why = format!("`{approver}` is the paused caller, or stands behind it: someone else must resume");
            return Err(Declined::Unsigned(why));
        }
        let resumed = Resumed { pause: id, approver: approver.clone() };
        let position = self.ledger.turn().await?.resume(resumed, proof)?.ok_or_else(|| missing(id))?;
        tracing::info!(pause = %id, approver, "resumed {}", pause.scope);
        self.ledger.durable(position).await?;
        Ok(pause)
    }

    fn pause_in_force(&self, id: Id) -> Result<Pause, Declined> {
        self.pauses().into_iter().find(|pause| pause.id == id).ok_or_else(|| missing(id))
    }

    /// Shadow mode claims nothing, but an operator who pauses it expects effects to stop all the same.
    pub(super) fn check_pauses(&self, caller: &Caller, upstream: &str) -> Result<(), Box<Refusal>> {
        if !self.ledger.is_current() {
            return Err(Refusal::new(
                Code::Unavailable,
                "Holdpoint cannot reach its ledger, to see whether it is paused.",
            ));
        }
        self.pauses().iter().find(|pause| pause.scope.covers(caller, upstream)).map_or(Ok(()), |it| Err(paused(it)))
    }

    pub(super) fn gauge_pauses(&self) {
        self.metrics.paused.reset();
        self.metrics.paused.with_label_values(&["", ""]);
        for Pause { scope, .. } in self.pauses() {
            self.metrics
                .paused
                .with_label_values(&[scope.caller, scope.upstream].map(Option::unwrap_or_default))
                .set(1);
        }
    }
}

pub(super) fn paused(pause: &Pause) -> Box<Refusal> {
    Refusal::new(Code::Paused, format!("An operator has paused {pause}."))
}

fn missing(id: Id) -> Declined {
    Declined::NotFound(format!("pause {id} in force"))
}

/// The approver who resumes, where there are approvers.
fn resumer(loaded: &Loaded, pause: &Pause, envelope: Option<&Envelope>) -> Result<Option<String>, String> {
    let trust = &loaded.config.trust;
    let Some(envelope) = envelope else {
        if !trust.approvers.is_empty() {
            return Err("there is none, and resuming takes an approver's key: give --key".into());
        }
        let no_proof =
            "with no approvers, resuming takes write access to data_dir: run `holdpoint resume` beside the gate";
        return if loaded.config.data_dir.join(pause.proof_file()).is_file() { Ok(None) } else { Err(no_proof.into()) };
    };
    let (resumption, approver) = Resumption::verify(envelope, &trust.approvers).map_err(|why| why.to_string())?;
    if resumption.pause != pause.id {
        return Err(format!("it is for pause {}", resumption.pause));
    }
    Ok(Some(approver))
}

/// A pause on a misspelt name would stop nothing, and look as if it did.
fn check_name<'a>(
    what: &str,
    name: Option<&str>,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), Declined> {
    match name.filter(|name| known.clone().all(|known| known != *name)) {
        Some(name) => Err(Declined::NotFound(format!("{what} {}: {}", excerpt(name), suggest(name, known)))),
        None => Ok(()),
    }
}

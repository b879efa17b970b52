//! A call that its agent runs by itself. The gate sends nothing: it permits the call, or does not.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Response, StatusCode};

use super::{
    Gate, Loaded,
    call::{Answered, is_read, spends_nothing},
    effect::Effect,
    notes::Note,
    precedent::Precedent,
    warning::warn,
};
use crate::{
    action::{Action, Caller},
    config::Mode,
    decision::{Facts, Permit, Verdict, decide},
    ledger::{Claim, Seen, record::CallState},
    policy::Ruling,
    protocol::{Credentials, Dialect, Manner, Refusal, hook},
    upstream::Body,
};

impl Gate {
    /// Answers 204 if the agent may run the call. A held one waits no longer than `patience`.
    pub async fn hook(
        self: &Arc<Self>,
        agent: &'static str,
        credentials: Credentials,
        question: Bytes,
        patience: Duration,
    ) -> Response<Body> {
        let (arrived, loaded) = (Instant::now(), self.loaded());
        let who = match self.authenticate(&loaded, credentials).await {
            Ok(who) => who,
            Err(mut refusal) => {
                refusal.cause += " `holdpoint hook` takes it from --token-file or $HOLDPOINT_TOKEN.";
                return self.refuse(agent, &Dialect::Http, &refusal);
            }
        };
        let (gate, rules, caller) = (self.clone(), loaded.clone(), who.caller().clone());
        // Parsing a script can take long enough to keep other connections waiting.
        let judged = tokio::task::spawn_blocking(move || gate.judge_hook(&rules, caller, agent, &question)).await;
        let judged = judged.unwrap_or_else(|failure| std::panic::resume_unwind(Box::new(failure)));
        let reads = judged.as_ref().is_ok_and(|(_, manner, ruling)| is_read(ruling, manner));
        let unpaused = || if reads { Ok(()) } else { self.check_pauses(who.caller(), agent) };
        let enforced = judged.iter().filter(|_| loaded.config.mode != Mode::Shadow);
        let concerns = enforced.flat_map(|(.., ruling)| ruling.concerns.clone()).collect();
        let answered = match judged {
            _ if loaded.config.mode == Mode::Shadow => unpaused().map(|()| yes()),
            Err(refusal) => Err(refusal),
            Ok((action, _, ruling))
                if spends_nothing(&ruling)
                    && ruling.authority.is_none()
                    && let Some(facts) = self.clear_read(&loaded, &action, &ruling).await
                    && unpaused().is_ok() =>
            {
                self.allow(&loaded, &action, &ruling, &facts, arrived)
            }
            Ok((action, manner, ruling)) => {
                Box::pin(Effect::new(self, loaded, action, manner, ruling, arrived).within(patience).run(Some(who)))
                    .await
            }
        };
        let answered = answered.map(|yes| warn(yes, &Dialect::Http, concerns, 0));
        answered.unwrap_or_else(|refusal| self.refuse(agent, &Dialect::Http, &refusal))
    }

    /// Says yes once the claim, which spends the approvals, is on disk. The ledger counts the call as run.
    pub(super) async fn grant(&self, _spent: Permit, claim: Claim) -> Answered {
        self.ledger.hand_over(claim).await?;
        Ok(yes())
    }

    fn judge_hook(
        self: &Arc<Self>,
        loaded: &Loaded,
        caller: Caller,
        agent: &str,
        question: &[u8],
    ) -> Result<(Action, Manner, Ruling), Box<Refusal>> {
        let config = &loaded.config;
        let unreadable = |why| self.cannot_read(agent, &caller, why, config.mode);
        let call = hook::read(caller.clone(), agent.into(), question, config.limits.request).map_err(unreadable)?;
        let action = Action::freeze(call.draft, &config.privacy, self.ledger.identity().secret());
        let ruling = config.enforced.rule(&action);
        if let Some(policy) = &config.shadow {
            self.rehearse(
                policy,
                &action,
                &Default::default(),
                ruling.as_ref().ok().filter(|_| config.mode != Mode::Shadow),
            );
        }
        let ruling = ruling.map_err(|why| self.cannot_judge(&action, why))?;
        Ok((action, call.manner, ruling))
    }

    /// Nothing is spent and no retry depends on it, so it is journaled in the background, like a read.
    fn allow(&self, loaded: &Loaded, action: &Action, ruling: &Ruling, facts: &Facts, arrived: Instant) -> Answered {
        let now = self.ledger.now();
        let report = decide(ruling, facts, &loaded.config.trust, now).into_report();
        let note = Note { mode: Mode::Enforce, answered: None, about: None };
        self.try_note(&action.upstream, Ok(action), note, Some(&report), now)?;
        self.count(&action.upstream, &report, Mode::Enforce);
        self.metrics.added_latency.observe(arrived.elapsed().as_secs_f64());
        if report.decision == Verdict::Proceed { Ok(yes()) } else { Err(Refusal::decided(&report)) }
    }
}

/// A permission is never given again from the record: a repeat is judged anew, unless `once` forbids it.
pub(super) fn precedent(seen: &Seen) -> Precedent<'_> {
    let row = |earlier: &'_ crate::ledger::Earlier| {
        !matches!(earlier.call.state, CallState::Ran { .. }) || earlier.call.is_within_once(&seen.time)
    };
    match seen.same_intent.iter().find(|earlier| row(earlier)) {
        None => Precedent::None,
        Some(earlier) if matches!(earlier.call.state, CallState::Ran { .. }) => Precedent::Duplicate(earlier),
        // Being granted at this moment, which is waited for, or cut off by a crash.
        Some(earlier) => Precedent::Unknown(earlier),
    }
}

fn yes() -> Response<Body> {
    let mut response = Response::new(Bytes::new().into());
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

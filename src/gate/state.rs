//! Reading the world just before a case opens or a call is sent.
//!
//! A case is bound to one state for life. Drift ends the case, so the case id that an approver signs stands for the
//! state that they saw, and no approval can carry over to another.

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, try_join_all};

use super::{Gate, Loaded};
use crate::{
    action::{Action, Digest, json::Canonical},
    collect::ProbeError,
    config::{
        Probe,
        checks::{Checks, Readback, State, of_rules},
        probe::Way,
    },
    decision::Report,
    ledger::{
        Error, Query, Seen, Turn,
        record::{Case, Expectation, Prior, Readings},
    },
    policy::{Expression, Reason, Response},
    protocol::{Code, Refusal},
    upstream::Echoes,
};

/// What the readings are for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Hold,
    Dispatch,
}

impl Occasion {
    /// Whether there is anything to read.
    pub fn needs_readings(self, checks: &Checks, query: Query<'_>) -> bool {
        let expects = self == Self::Dispatch && of_rules(&checks.readbacks, &query.ruling.rules).next().is_some();
        expects || states(checks, query).next().is_some()
    }
}

impl Gate {
    /// A state that cannot be read is a refusal. A readback that cannot be read only loses its power to settle.
    pub(super) async fn take_readings(
        &self,
        loaded: &Loaded,
        action: &Action,
        query: Query<'_>,
        occasion: Occasion,
    ) -> Result<Readings, Box<Refusal>> {
        let checks = &loaded.config.checks;
        let readbacks = of_rules(&checks.readbacks, &query.ruling.rules).filter(|_| occasion == Occasion::Dispatch);
        let may_need_settling = query.key.is_some() || query.ruling.guards();
        let expect = |(rule, readback)| expectation(loaded, action, rule, readback, may_need_settling);
        let expects = join_all(readbacks.map(expect)).await;
        // Last, so that nothing slow comes between this read and the dispatch.
        let prior = states(checks, query).map(|(rule, state)| self.read_state(loaded, action, rule, state));
        Ok(Readings { prior: try_join_all(prior).await?, expects, ..Readings::default() })
    }

    /// If the state is no longer what `case` is bound to, ends the case and gives its caller's answer.
    pub(super) fn void_on_drift(
        &self,
        turn: &Turn<'_>,
        case: &Case,
        query: Query<'_>,
        seen: &Seen,
    ) -> Result<Option<Box<Refusal>>, Error> {
        let Some(moved) = seen.readings.prior.iter().find(|now| !now.is_among(&case.prior)) else { return Ok(None) };
        let (rule, held) = (&moved.rule, case.opened_at);
        let text = format!(
            "The state that rule `{rule}` checks has changed since the call was held at {held:.0}, so any approval \
             of it is void."
        );
        let report = Report {
            rule: Some(rule.clone()),
            rules: query.ruling.rules.clone(),
            reasons: vec![Reason::by(rule, text.clone())],
            ..Report::refusal(String::new())
        };
        turn.void_case(case, query, seen, &report, moved)?;
        self.count(query.upstream, &report, crate::config::Mode::Enforce);
        self.metrics.state_stops.with_label_values(&[rule, "changed"]).inc();
        tracing::warn!(case = %case.id, rule = &**rule, "the state has changed under a held call");
        let mut refusal = Refusal::new(Code::StateChanged, text).about(case.ruling.digest, Some(case.id));
        refusal.rule = report.rule;
        Ok(Some(refusal))
    }

    async fn read_state(
        &self,
        loaded: &Loaded,
        action: &Action,
        rule: &Arc<str>,
        state: &State,
    ) -> Result<Prior, Box<Refusal>> {
        /// How much of a value is kept for approvers.
        const SHOWN: usize = 8 << 10;
        let (privacy, secret) = (&loaded.config.privacy, self.ledger.identity().secret());
        let read = ask(loaded, &state.probe, state.value.as_ref(), action).await.and_then(|response| {
            let Some(value) = &state.value else {
                return Ok(privacy.mask(response.json.as_ref().ok_or(&*response.bytes), secret));
            };
            let failed = |cause| ProbeError::Failed(format!("its `value` failed ({cause})"));
            let value = value.value(action, Some(&response)).map_err(failed)?.to_string();
            let json = Canonical::parse(value.as_bytes(), 256);
            Ok(privacy.mask(json.as_ref().map_err(|_| value.as_bytes()), secret))
        });
        let text = read.map_err(|error| {
            self.metrics.state_stops.with_label_values(&[rule, "unreadable"]).inc();
            tracing::warn!(rule = &**rule, %error, "cannot read the state before a call");
            let code = if let ProbeError::Unfit(_) = error { Code::Blocked } else { Code::Unavailable };
            let mut refusal = Refusal::new(code, format!("Rule `{rule}` must read the state first, but {error}."));
            refusal.rule = Some(rule.clone());
            refusal
        })?;
        let veiled = match &state.value {
            Some(value) if value.reads_credential(action) => Some(format!("\"{}\"", action.keyed_hash(&text))),
            _ => Echoes::blank_text(&state.probe.credentials(action), &text),
        };
        // A change in what is hidden is still drift, but the digest must not help to guess it.
        let digest = if veiled.is_some() { secret.hash(text.as_bytes()).to_vec() } else { text.as_bytes().into() };
        let text = veiled.unwrap_or(text);
        let shown = [&text[..text.floor_char_boundary(SHOWN)], if text.len() > SHOWN { "…" } else { "" }].concat();
        let (digest, read_at) = (Digest::of(&digest), self.ledger.now());
        Ok(Prior { rule: rule.clone(), digest, read_at, value: Some(shown) })
    }
}

/// Reads once, and says whether the expectation holds.
pub(super) async fn holds(loaded: &Loaded, readback: &Readback, action: &Action) -> Result<bool, ProbeError> {
    let response = ask(loaded, &readback.probe, Some(&readback.expect), action).await?;
    readback.expect.holds(action, &response).map_err(|why| ProbeError::Failed(format!("its `expect` failed ({why})")))
}

/// A continuation is not checked again: its first leg was, and may itself have changed the state.
fn states<'a>(checks: &'a Checks, query: Query<'a>) -> impl Iterator<Item = (&'a Arc<str>, &'a State)> {
    of_rules(&checks.states, &query.ruling.rules).filter(move |_| query.leg.is_none())
}

async fn expectation(
    loaded: &Loaded,
    action: &Action,
    rule: &Arc<str>,
    readback: &Readback,
    may_need_settling: bool,
) -> Expectation {
    /// The caller waits for this read, which nothing but an unknown outcome needs.
    const PATIENCE: Duration = Duration::from_secs(1);
    let mut before = None;
    if readback.settle && may_need_settling {
        before = tokio::time::timeout(PATIENCE, holds(loaded, readback, action)).await.ok().and_then(Result::ok);
    }
    Expectation { rule: rule.clone(), definition: readback.definition(), before }
}

/// An error page is not a state: two of them would look like no change. "Not there" is one only to an expression that
/// looks at the status.
async fn ask(
    loaded: &Loaded,
    probe: &Probe,
    reader: Option<&Expression>,
    action: &Action,
) -> Result<Response, ProbeError> {
    let response = loaded.probe(probe, action, None).await?;
    let fault = match (&probe.way, response.status) {
        _ if response.is_tool_error() => "its tool answered with an error".into(),
        (Way::Command(_), 0) | (Way::Http(_) | Way::Tool(..), 200..300) => return Ok(response),
        (Way::Command(_), 1) | (Way::Http(_), 404 | 410)
            if reader.is_some_and(|it| it.reads_response_field("status")) =>
        {
            return Ok(response);
        }
        (_, status) => format!("its read ended with status {status}"),
    };
    Err(ProbeError::Failed(fault))
}

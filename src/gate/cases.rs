//! Cases without a caller: where they stand now, and approvers' orders on them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Gate;
use crate::{
    action::{Caller, Digest, Id},
    authority::{Approvers, Order, SignedOrder, Verb},
    decision::{Report, decide},
    evidence::Envelope,
    ledger::{
        Error, Query, Seen, Turn,
        record::{CallState, Case, CaseState, Prior, ReadBack},
    },
    policy::Ruling,
};

/// A case as operators see it.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct CaseView {
    pub id: Id,
    pub state: CaseState,
    #[schemars(with = "String")]
    pub caller: Caller,
    pub upstream: Arc<str>,
    pub summary: String,
    pub digest: Digest,
    #[schemars(with = "String")]
    pub opened_at: Timestamp,
    /// When it reached this state.
    #[schemars(with = "String")]
    pub since: Timestamp,
    #[serde(flatten)]
    #[schemars(with = "serde_json::Value")]
    pub report: Report,
    /// What an approval must name under `despite`. Lists leave it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dissent: Vec<Digest>,
    /// The rejection or resolution that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<SignedOrder>,
    /// How its call stands, while the case is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallState>,
    /// The state that it is bound to. Lists leave it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<serde_json::Value>")]
    pub prior: Vec<Prior>,
    /// The other state that ended it. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub drift: Option<Prior>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub readback: Option<ReadBack>,
    /// The frozen action, as the very text whose hash is the digest. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
}

impl CaseView {
    /// An order on the case as it is shown here. The gate refuses it if there is more to see by the time it comes.
    pub fn draft(&self, verb: Verb, reason: Option<String>, now: Timestamp) -> Order {
        let order = Order { reason, ..Order::new(verb, self.id, self.digest, now) };
        match verb {
            Verb::Approve => Order { despite: self.report.dissent(), ..order },
            Verb::Reject => order,
            Verb::ResolveRan | Verb::ResolveNotRun => Order { since: Some(self.since), ..order },
        }
    }
}

/// Why an order or a revocation was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Declined {
    #[error("the signature was not accepted: {0}")]
    Unsigned(String),
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Inapplicable(String),
    #[error(transparent)]
    Ledger(#[from] Error),
}

impl Gate {
    /// The open cases, oldest first; with `closed`, then those that ended lately.
    pub async fn cases(&self, closed: bool) -> Result<Vec<CaseView>, Error> {
        self.review_due().await;
        let mut cases = self.ledger.open_cases();
        cases.sort_by_key(|case| case.opened_at);
        for id in self.ledger.recently_closed().into_iter().filter(|_| closed) {
            cases.extend(self.ledger.case(id)?);
        }
        cases.iter().map(|case| self.with_readback(case, case.report.clone().without_voices())).collect()
    }

    /// One case in full, judged afresh.
    pub async fn case(&self, id: Id) -> Result<Option<CaseView>, Error> {
        let reviewed = self.review(&self.ledger.turn().await?, id, None)?;
        reviewed.map(|(case, report)| self.in_full(&case, report)).transpose()
    }

    /// Where a case stands, once it has moved on or `wait` has passed. A case that is not held answers at once.
    /// `None` unless it is this caller's.
    pub async fn await_case(&self, id: Id, caller: &Caller, wait: Duration) -> Result<Option<CaseView>, Error> {
        let look = |turn: Turn<'_>| -> Result<_, Error> {
            if turn.case(id)?.is_none_or(|case| case.caller != *caller) {
                return Ok(None);
            }
            let changes = turn.watch(id);
            Ok(self.review(&turn, id, None)?.map(|reviewed| (reviewed, changes)))
        };
        let mut deadline = std::pin::pin!(tokio::time::sleep(wait));
        let mut first = None;
        loop {
            let Some(((case, report), mut changes)) = look(self.ledger.turn().await?)? else { return Ok(None) };
            let held = matches!(case.state, CaseState::Collecting | CaseState::Escalated);
            let changed = held
                && *first.get_or_insert(case.state) == case.state
                && tokio::select! {
                    _ = changes.changed() => true,
                    () = &mut deadline => false,
                    () = self.stopping.cancelled() => false,
                };
            if !changed {
                let call = self.ledger.call_of(id)?.map(|call| call.state);
                return Ok(Some(CaseView { call, ..view(&case, report.without_voices()) }));
            }
        }
    }

    /// Carries out a signed approval, rejection or resolution, and returns the case as it then stands.
    pub async fn order(&self, envelope: &Envelope) -> Result<CaseView, Declined> {
        let (trust, now) = (&self.loaded().config.trust, self.ledger.now());
        let signers = trust.approvers.iter().chain(trust.grantors.as_approvers().iter()).cloned().collect();
        let signed = SignedOrder::verify(envelope, &Approvers::new(signers), now);
        self.carry_out(signed.map_err(|why| Declined::Unsigned(why.to_string()))?, envelope).await
    }

    /// The same for an order whose `proof` has been checked.
    pub async fn carry_out(&self, signed: SignedOrder, proof: &impl Serialize) -> Result<CaseView, Declined> {
        let id = signed.order.case;
        let missing = || Declined::NotFound(format!("case {id}"));
        let (position, (case, report)) = loop {
            let turn = self.ledger.turn().await?;
            let (case, report) = self.review(&turn, id, None)?.ok_or_else(missing)?;
            self.check_order(&case, &report, &signed)?;
            match turn.order(&case, report, signed.clone(), proof) {
                Err(Error::Conflict) => {}
                ordered => break (ordered?, self.review(&turn, id, None)?.ok_or_else(missing)?),
            }
        };
        tracing::info!(case = %id, approver = signed.approver, verb = %signed.order.verb, "carried out an order");
        self.ledger.durable(position).await?;
        Ok(self.in_full(&case, report)?)
    }

    pub(super) async fn review_due(&self) {
        for cases in self.ledger.due_cases().chunks(CASES_PER_TURN) {
            let review = |turn| cases.iter().try_for_each(|case| self.review(&turn, *case, None).map(drop));
            if let Err(error) = self.ledger.turn().await.and_then(review) {
                return tracing::debug!(%error, "cannot judge a case again");
            }
        }
    }

    /// Decides a waiting case afresh, under `ruling` if the rules have changed, and records a change of state.
    pub(super) fn review(
        &self,
        turn: &Turn<'_>,
        id: Id,
        ruling: Option<&Ruling>,
    ) -> Result<Option<(Arc<Case>, Report)>, Error> {
        loop {
            let Some(case) = self.ledger.case(id)? else { return Ok(None) };
            if !case.is_waiting() {
                return Ok(Some((case.clone(), case.report.clone())));
            }
            let ruling = ruling.unwrap_or(&case.ruling);
            let query = Query { caller: &case.caller, upstream: &case.upstream, ruling, key: None, leg: None };
            let seen = self.ledger.look_up(query)?;
            let report = decide(ruling, &seen.facts, &self.loaded().config.trust, seen.now).into_report();
            match update_case(turn, &case, query, &seen, &report) {
                Ok(_) if self.ledger.case(id)?.is_some_and(|now| Arc::ptr_eq(&now, &case)) => {
                    return Ok(Some((case.clone(), report)));
                }
                Ok(_) | Err(Error::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn in_full(&self, case: &Case, report: Report) -> Result<CaseView, Error> {
        let (call, action) = (self.ledger.call_of(case.id)?.map(|call| call.state), self.ledger.action_of(case)?);
        let unseal = |prior| self.ledger.unseal_state(case.id, prior);
        let (prior, drift) = (case.prior.iter().map(unseal).collect(), case.drift.as_ref().map(unseal));
        Ok(CaseView { call, action, prior, drift, dissent: report.dissent(), ..self.with_readback(case, report)? })
    }

    fn with_readback(&self, case: &Case, report: Report) -> Result<CaseView, Error> {
        let readback = case.call.map(|call| self.ledger.readback_of(call)).transpose()?.flatten();
        Ok(CaseView { readback, ..view(case, report) })
    }

    /// A group that the case asks for, if the signer is in none of those.
    fn lacking_group<'a>(&self, case: &'a Case, signed: &SignedOrder) -> Option<&'a str> {
        let loaded = self.loaded();
        let approver = loaded.config.trust.approvers.with_key(signed.key)?;
        case.ruling.groups().next()?.filter(|_| !case.ruling.groups().any(|group| approver.is_in(group)))
    }

    fn check_order(&self, case: &Case, report: &Report, signed: &SignedOrder) -> Result<(), Declined> {
        let (order, state) = (&signed.order, case.state);
        let shares_key = self.loaded().config.trust.approvers.is_team(signed.key);
        let is_signers = |it: &SignedOrder| it.key == signed.key && (!shares_key || it.approver == signed.approver);
        let why = match order.verb {
            _ if order.digest != case.ruling.digest => "the order names another digest than the case has".into(),
            verb if verb != Verb::Reject
                && self.loaded().config.trust.callers.is_party(&signed.approver, &case.caller) =>
            {
                format!(
                    "`{}` is this call's own caller, or stands behind it: someone else must decide",
                    signed.approver
                )
            }
            _ if let Some(why) = self.owners_objection(case, report, signed) => why,
            Verb::Approve | Verb::Reject if state == CaseState::Released && !case.is_waiting() => {
                "its call is being sent already".into()
            }
            Verb::Approve | Verb::Reject if !case.is_waiting() => format!("the case is {state}, and no longer waits"),
            Verb::Approve if let Some(group) = self.lacking_group(case, signed).filter(|_| !report.awaits_owner()) => {
                format!("`{}` is not in the group `{group}`, whose approval this call needs", signed.approver)
            }
            Verb::Approve if self.ledger.time().doubts(order.signed_at) => {
                let until = self.ledger.now();
                format!("the gate's clock has been set back: sign it again once that clock is past {until:.0}")
            }
            Verb::Approve if state == CaseState::Collecting => {
                "the case is still collecting evidence, which must come before an approval".into()
            }
            Verb::Approve
                if case
                    .approvals
                    .iter()
                    .any(|it| is_signers(&it.signed) && it.signed.order.signed_at >= order.signed_at) =>
            {
                "this approval has been counted already".into()
            }
            Verb::Approve if !order.answers(&report.dissent()) => {
                "the case has a failing receipt, an overrun budget or an objection that its signer did not see: look again"
                    .into()
            }
            Verb::Approve | Verb::Reject => return Ok(()),
            _ if state != CaseState::Unknown => format!("the case is {state}; only an unknown outcome can be resolved"),
            _ if !order.resolves(case.since) || case.order.as_ref().is_some_and(|last| last.order.signed_at >= order.signed_at) => {
                "this order was signed for an earlier attempt".into()
            }
            _ if self.ledger.call_of(case.id)?.is_some_and(|call| !call.is_unknown()) => {
                "its call is being sent again under its key, which will settle it".into()
            }
            _ => return Ok(()),
        };
        Err(Declined::Inapplicable(why))
    }
}

/// Other replicas wait for as long as a turn lasts.
pub(super) const CASES_PER_TURN: usize = 64;

pub(super) fn update_case(
    turn: &Turn<'_>,
    case: &Case,
    query: Query<'_>,
    seen: &Seen,
    report: &Report,
) -> Result<CaseState, Error> {
    let state = turn.update_case(case, query, seen, report)?;
    if state != case.state {
        tracing::info!(case = %case.id, upstream = &*case.upstream, state = state.as_str(), "a case moved on");
    }
    Ok(state)
}

fn view(case: &Case, report: Report) -> CaseView {
    CaseView {
        id: case.id,
        state: case.state,
        caller: case.caller.clone(),
        upstream: case.upstream.clone(),
        summary: case.summary.clone(),
        digest: case.ruling.digest,
        opened_at: case.opened_at,
        since: case.since,
        report,
        dissent: Vec::new(),
        order: case.order.clone(),
        call: None,
        prior: Vec::new(),
        drift: None,
        readback: None,
        action: None,
    }
}

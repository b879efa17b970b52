//! An effect that no earlier call stands in the way of: decided, and then held or claimed.

use super::{Effect, Step};
use crate::{
    action::differences,
    decision::{Decision, Report, Verdict, Withheld, decide},
    gate::{cases::update_case, precedent::Precedent, state::Occasion},
    ledger::{Earlier, Error, Purpose, Seen, Turn, record::CaseState},
    protocol::{Code, Refusal},
};

impl Effect<'_> {
    pub(super) fn decide(&mut self, turn: &Turn<'_>, seen: &Seen) -> Result<Step, Error> {
        // Any other call may be repeated freely, so nothing is gained by passing it off as a continuation.
        let at_most_once = self.manner.key.is_some()
            || self.ruling.guards()
            || !self.ruling.charges.is_empty()
            || !self.ruling.questions.is_empty()
            || self.ruling.authority.is_some();
        if self.manner.leg.is_some() && seen.interim.is_none() && at_most_once {
            let cause = "It carries `requestState` or `inputResponses`, but answers no `input_required` result that is \
                         still open. Start the call afresh, without them.";
            let report = Report::refusal(cause.into());
            self.count(&report);
            return Ok(self.refusal(Refusal::decided(&report), None, Some(report)));
        }
        let config = &self.loaded.config;
        let decision = decide(&self.ruling, &seen.facts, &config.trust, seen.now);
        if self.opinions.is_none() && decision.report().lacks_a_score() {
            return Ok(Step::Consult(seen.facts.heard.clone()));
        }
        if decision.report().tool_changed {
            return self.stop_for_tool(turn, seen, decision.into_report());
        }
        let withheld = decision.report().withheld();
        // A call that shows the wrong grant, or only observes, must not end a case that rests on other grants.
        let passing_by = self.case.is_none() && decision.verdict() == Verdict::Block && withheld.is_some();
        let waiting = seen.case.as_deref().filter(|case| case.is_waiting() && self.manner.leg.is_none() && !passing_by);
        if let Some(case) =
            waiting.filter(|case| decision.verdict() != Verdict::Proceed || seen.now >= case.expires_at())
        {
            // Callers that wait on one case may show different grants, or be on replicas whose rules differ just now. It
            // goes by the last to join.
            let overtaken = self.case == Some(case.id)
                && (case.ruling.shown() != self.ruling.shown() || (case.ruling != self.ruling && !self.reloaded));
            self.reloaded = false;
            if (!overtaken || seen.now >= case.expires_at())
                && update_case(turn, case, self.query(), seen, decision.report())? == CaseState::Expired
            {
                return Ok(Step::Again);
            }
            self.case = Some(case.id);
        } else if decision.verdict() == Verdict::Proceed {
            return self.claim(turn, seen, decision, None);
        } else if let Some(ended) = self.ended_case()? {
            self.count(&ended);
            return Ok(self.refusal(Refusal::decided(&ended), self.case, Some(ended)));
        } else if decision.verdict() != Verdict::Block
            || (self.ruling.is_worth_a_case() && seen.facts.rejection.is_none())
        {
            if decision.verdict() != Verdict::Block && self.must_read(Occasion::Hold) {
                return Ok(Step::Read(Occasion::Hold));
            }
            self.hint = self.similar_case()?;
            let case = turn.open_case(&self.action, self.query(), seen, decision.report(), config.limits.open_cases)?;
            let (upstream, decision) = (&*self.action.upstream, decision.verdict().as_str());
            tracing::info!(%case, upstream, call = self.action.summary(), decision, "opened a case");
            self.case = Some(case);
        }
        let report = decision.into_report();
        self.count(&report);
        let refusal = self.decided(&report);
        Ok(match self.case.filter(|_| report.decision != Verdict::Block && withheld != Some(Withheld::Recommended)) {
            Some(on) => {
                self.gate.collect(on, &self.action, &report);
                let patience = report.changes_at.map(|at| at.duration_since(seen.now).try_into().unwrap_or_default());
                Step::Wait { on, patience, refusal, report: Some(Box::new(report)) }
            }
            None => Step::Refuse(refusal, Some(Box::new(report))),
        })
    }

    pub(super) fn claim(
        &mut self,
        turn: &Turn<'_>,
        seen: &Seen,
        decision: Decision,
        resends: Option<&Earlier>,
    ) -> Result<Step, Error> {
        let refuse = |code, cause| Ok(self.refusal(Refusal::new(code, cause), self.case, None));
        let route = self.loaded.route(&self.action.upstream).cloned();
        if route.is_none() && !self.action.is_hook() {
            return refuse(Code::UnknownUpstream, "Its upstream has been removed from the configuration.");
        }
        if self.gate.stopping.is_cancelled() {
            return refuse(Code::Unavailable, "Holdpoint is shutting down.");
        }
        if decision.report().owners_to_warn().is_some_and(|owners| self.warned.as_ref() != Some(owners)) {
            return Ok(Step::Warn(Box::new(decision.into_report())));
        }
        if let Some(step) = self.check_state(turn, seen, resends)? {
            return Ok(step);
        }
        let purpose = resends
            .map_or(Purpose::Send { add_key: route.as_ref().is_some_and(|it| it.upstream.honours_keys) }, |it| {
                Purpose::Resend(&it.call)
            });
        let claim = turn.claim(&self.action, self.query(), seen, &decision, purpose)?;
        self.count(decision.report());
        Ok(Step::Send(Box::new((route, decision, claim))))
    }

    /// What comes in place of the claim, unless the state has just been read and is as it was.
    fn check_state(&self, turn: &Turn<'_>, seen: &Seen, resends: Option<&Earlier>) -> Result<Option<Step>, Error> {
        if self.must_read(Occasion::Dispatch) {
            return Ok(Some(Step::Read(Occasion::Dispatch)));
        }
        let now = &seen.readings.prior;
        Ok(match (resends, seen.case.as_deref().filter(|case| case.is_waiting())) {
            (Some(earlier), _) if seen.readings.tool.is_some() && earlier.call.tool != seen.readings.tool => {
                Some(self.defer_to(turn, Precedent::Unknown(earlier))?)
            }
            _ if now.is_empty() => None,
            (Some(earlier), _) if now.iter().all(|now| now.is_among(&earlier.call.prior)) => None,
            // Nobody can tell whether the first attempt changed it or something else did.
            (Some(earlier), _) => Some(self.defer_to(turn, Precedent::Unknown(earlier))?),
            (None, Some(case)) => {
                self.gate.void_on_drift(turn, case, self.query(), seen)?.map(|it| Step::Refuse(it, None))
            }
            // Another caller of the same case may have found the drift first.
            (None, None) => self.ended_case()?.map(|it| self.refusal(Refusal::decided(&it), self.case, Some(it))),
        })
    }

    /// The decision that blocked the case which this caller was waiting on, if one has.
    pub(super) fn ended_case(&self) -> Result<Option<Report>, Error> {
        let case = self.case.map(|id| self.gate.ledger.case(id)).transpose()?.flatten();
        Ok(case.filter(|case| case.state == CaseState::Blocked).map(|case| case.report.clone()))
    }

    /// Tells an agent why its retry did not join the case that it has open.
    fn similar_case(&self) -> Result<Option<String>, Error> {
        let Some(other) = self.gate.ledger.case_with_intent(self.action.intent()) else { return Ok(None) };
        let parts = differences(&self.gate.ledger.action_of(&other)?.unwrap_or_default(), self.action.text());
        let (id, parts) = (other.id, parts.join(", "));
        Ok(Some(format!(" It differs from the open case {id} only in {parts}, so it has a case of its own.")))
    }
}

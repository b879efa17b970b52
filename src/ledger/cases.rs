//! A case's life in the ledger: opened, judged again, ordered on, and closed.

use std::{borrow::Cow, sync::Arc};

use jiff::Timestamp;

use super::{
    Error, Ledger, Query, Seen, Turn, Written, attach, attach_text,
    journal::{Attachment, Urgency},
    receipts::to_json,
    record::{Call, CallState, Case, CaseState, Change, Prior, Record, SIGNED, Stored},
    state::{Entry, OpenCase, State, read},
};
use crate::{
    action::{Action, Digest, Id},
    authority::{SignedOrder, Verb},
    decision::{Approval, Collection, Report, Verdict},
    policy::Ruling,
};

impl Ledger {
    pub fn case(&self, id: Id) -> Result<Option<Arc<Case>>, Error> {
        let state = self.state.lock();
        if let Some(open) = state.cases.get(&id) {
            return Ok(Some(open.case.clone()));
        }
        let Some(position) = state.find(&Entry::ClosedCase(id))? else { return Ok(None) };
        drop(state);
        Ok(read(self.journal.reader(), position)?.case.map(|case| Arc::new(case.into_owned())))
    }

    /// The call that was sent for an open case.
    pub fn call_of(&self, case: Id) -> Result<Option<Call>, Error> {
        let Some(position) = self.state.lock().cases.get(&case).map(|open| open.record) else { return Ok(None) };
        Ok(read(self.journal.reader(), position)?.call.map(Cow::into_owned))
    }

    pub fn open_cases(&self) -> Vec<Arc<Case>> {
        self.state.lock().cases_in_order(|_| true).map(|open| open.case.clone()).collect()
    }

    /// Newest first.
    pub fn recently_closed(&self) -> Vec<Id> {
        self.state.lock().recently_closed.iter().copied().collect()
    }

    /// The latest open case with this intent.
    pub fn case_with_intent(&self, intent: Digest) -> Option<Arc<Case>> {
        let state = self.state.lock();
        Some(state.cases.get(state.held_intents.get(&intent)?)?.case.clone())
    }

    /// The waiting cases that may have changed since they were last judged.
    pub fn due_cases(&self) -> Vec<Id> {
        let (state, now) = (self.state.lock(), self.now());
        state.cases_in_order(|open| open.due <= now && open.case.is_waiting()).map(|open| open.case.id).collect()
    }

    /// Has every case judged again, as after a change of rules or keys.
    pub fn stir_cases(&self) {
        self.state.lock().stir(|_| true);
    }

    /// Binds a new case to the state and the definition that were just read.
    pub(super) fn bind(&self, case: Case, seen: &Seen) -> Case {
        Case {
            prior: seen.readings.prior.iter().map(|prior| self.seal_state(case.id, prior)).collect(),
            tool: seen.readings.tool.clone(),
            ..case
        }
    }
}

impl Turn<'_> {
    /// Opens a case for a call that was not cleared; one that is blocked already ends at once.
    pub fn open_case(
        &self,
        action: &Action,
        query: Query<'_>,
        seen: &Seen,
        report: &Report,
        limit: usize,
    ) -> Result<Id, Error> {
        let attachment = attach(action, report.decision != Verdict::Block);
        let case = Case::open(action, query.ruling, report, Stored::here(attachment.as_ref()), seen.now);
        let case = self.bind(case, seen);
        let mut state = self.state.lock();
        seen.confirm(&state, query)?;
        if case.state.is_open() && state.open_per_caller.get(query.caller).is_some_and(|open| *open >= limit) {
            return Err(Error::TooManyCases(limit));
        }
        let id = case.id;
        self.write_case(&mut state, case, attachment).map(|_| id)
    }

    /// Brings a waiting case up to date with a fresh decision. Nothing is written if nothing has changed.
    pub fn update_case(&self, case: &Case, query: Query<'_>, seen: &Seen, report: &Report) -> Result<CaseState, Error> {
        let reached = if seen.now < case.expires_at() { report.decision.into() } else { CaseState::Expired };
        let mut state = self.state.lock();
        seen.confirm(&state, query)?;
        state.cases.get(&case.id).filter(|open| std::ptr::eq(&*open.case, case)).ok_or(Error::Conflict)?;
        let news = report.missing != case.report.missing || report.inhibitor != case.report.inhibitor;
        if reached != case.state || *query.ruling != case.ruling || news {
            let since = if reached == case.state { case.since } else { seen.now };
            let updated =
                Case { state: reached, since, ruling: query.ruling.clone(), report: report.clone(), ..case.clone() };
            self.write_case(&mut state, updated, None)?;
        }
        if let Some(open) = state.cases.get_mut(&case.id) {
            open.due = report.changes_at.unwrap_or(Timestamp::MAX).min(case.expires_at());
        }
        Ok(reached)
    }

    /// Changes what a case's collectors have done, unless it no longer waits. Nothing is written if nothing changes.
    pub fn change_collection(&self, id: Id, change: impl FnOnce(&mut Collection)) -> Result<Option<Written>, Error> {
        let mut state = self.state.lock();
        let Some(open) = state.cases.get(&id).filter(|open| open.case.is_waiting()) else { return Ok(None) };
        let mut collection = open.case.collection.clone();
        change(&mut collection);
        if collection == open.case.collection {
            return Ok(Some(self.written(open.record)));
        }
        let changed = Case { collection, ..Case::clone(&open.case) };
        self.write_case(&mut state, changed, None).map(Some)
    }

    /// Blocks a waiting case, and so voids its approvals, because `found` is not the state that it is bound to.
    pub fn void_case(
        &self,
        case: &Case,
        query: Query<'_>,
        seen: &Seen,
        report: &Report,
        found: &Prior,
    ) -> Result<(), Error> {
        let (report, drift) = (report.clone(), Some(self.seal_state(case.id, found)));
        let ended = Case { state: CaseState::Blocked, since: seen.now, report, drift, ..case.clone() };
        let mut state = self.state.lock();
        seen.confirm(&state, query)?;
        self.write_case(&mut state, ended, None).map(drop)
    }

    /// Carries out an approver's order on `case` as it was just read; `report` is the decision that stood then.
    pub fn order(
        &self,
        case: &Arc<Case>,
        report: Report,
        order: SignedOrder,
        proof: &impl serde::Serialize,
    ) -> Result<Written, Error> {
        let signed = to_json(proof)?;
        let mut state = self.state.lock();
        state.cases.get(&case.id).filter(|open| Arc::ptr_eq(&open.case, case)).ok_or(Error::Conflict)?;
        let mut case = Case::clone(case);
        match order.order.verb {
            Verb::Approve => {
                case.approvals.retain(|approval| approval.signed.approver != order.approver);
                case.approvals.push(Approval { signed: order, despite: report.dissent() });
            }
            Verb::Reject => {
                (case.state, case.since) = (CaseState::Blocked, self.now());
                (case.report, case.order) = (report.rejected_by(&order), Some(order));
            }
            Verb::ResolveRan | Verb::ResolveNotRun => return self.resolve(&mut state, case, order, &signed),
        }
        self.write_case(&mut state, case, Some(attach_text(SIGNED, &signed)))
    }

    fn write_case(&self, state: &mut State, case: Case, attachment: Option<Attachment<'_>>) -> Result<Written, Error> {
        let change = Change { case: Some(Cow::Owned(case)), ..Change::default() };
        self.commit(state, &Record::Case(change), attachment, Urgency::Now)
    }
}

impl Case {
    pub(super) fn open(
        action: &Action,
        ruling: &Ruling,
        report: &Report,
        stored: Option<Stored>,
        now: Timestamp,
    ) -> Self {
        Self {
            id: Id::random(),
            state: report.decision.into(),
            caller: action.caller.clone(),
            upstream: action.upstream.clone(),
            summary: action.summary(),
            opened_at: now,
            since: now,
            ruling: ruling.clone(),
            report: report.clone(),
            approvals: Vec::new(),
            collection: Collection::default(),
            prior: Vec::new(),
            tool: None,
            drift: None,
            order: None,
            call: None,
            action: stored,
        }
    }

    /// A case for a call that had none, so that a person can resolve it.
    pub(super) fn for_unknown(call: &Call, ruling: Ruling, report: Report) -> Self {
        Self {
            id: call.id,
            state: CaseState::Unknown,
            caller: call.caller.clone(),
            upstream: call.upstream.clone(),
            summary: call.summary.clone(),
            opened_at: call.since,
            since: call.since,
            ruling: Ruling { treatment: crate::policy::Treatment::Allow, ..ruling },
            report,
            approvals: Vec::new(),
            collection: Collection::default(),
            prior: Vec::new(),
            tool: None,
            drift: None,
            order: None,
            call: Some(call.id),
            action: call.action,
        }
    }

    /// Takes the state that its call's end gives it.
    pub(super) fn follow(&mut self, call: &Call) {
        self.since = call.since;
        if let CallState::Ran { status: Some(_), .. } = call.state {
            // Whatever a person said of an earlier attempt, the upstream's answer is what ends it.
            self.order = None;
        }
        self.state = match call.state {
            CallState::Unknown { .. } => CaseState::Unknown,
            // It waits again, with its approvals unspent.
            CallState::NotRun if self.id != call.id => {
                self.call = None;
                CaseState::Released
            }
            _ => CaseState::Done,
        };
    }
}

impl From<Verdict> for CaseState {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Proceed => Self::Released,
            Verdict::Escalate => Self::Escalated,
            Verdict::RequestEvidence => Self::Collecting,
            Verdict::Block => Self::Blocked,
        }
    }
}

impl State {
    /// In the journal's order, so that the same events always lead to the same records.
    pub(super) fn cases_in_order(&self, chosen: impl Fn(&OpenCase) -> bool) -> std::vec::IntoIter<&OpenCase> {
        let mut cases: Vec<_> = self.cases.values().filter(|open| chosen(open)).collect();
        cases.sort_unstable_by_key(|open| open.record);
        cases.into_iter()
    }
}

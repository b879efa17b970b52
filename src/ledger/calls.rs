//! Claiming an effect, and what people and repeats later say of it.

use std::{borrow::Cow, time::Duration};

use super::{
    Earlier, Error, Query, Seen, Turn, Written, attach, attach_text,
    journal::Urgency,
    record::{ANSWER, Call, CallState, Case, CaseState, Change, Continuation, Mention, Record, Stored},
    state::{Entry, State, read},
};
use crate::{
    action::{Action, Id},
    authority::{SignedOrder, Verb},
    decision::{Decision, Report},
    policy::Ruling,
    protocol::IDEMPOTENCY_KEY,
};

/// The ledger's word that this call, and no other, may be sent. It cannot be cloned, and sending takes it.
pub struct Claim {
    /// Boxed, like all that is large in a claim or a delivery: each future that they pass through has room for them.
    pub(super) call: Box<Call>,
    written: Written,
    /// For the case that an unknown outcome opens.
    pub(super) grounds: Box<(Ruling, Report)>,
    /// An earlier attempt may have run, whatever becomes of this one.
    pub(super) resent: bool,
}

pub enum Purpose<'a> {
    /// A new action; with `add_key`, it goes out with a key even if its caller gave none.
    Send { add_key: bool },
    /// Another attempt at an unknown call, under the same key, to an upstream that honours keys.
    Resend(&'a Call),
}

impl Turn<'_> {
    /// In one step: checks that nothing which the decision read has changed, binds the key, spends approvals,
    /// receipts and budgets, and writes `dispatching`. Nothing may be sent until [`Claim::written`] is durable.
    pub fn claim(
        &self,
        action: &Action,
        query: Query<'_>,
        seen: &Seen,
        decision: &Decision,
        purpose: Purpose<'_>,
    ) -> Result<Claim, Error> {
        let (ruling, report, now) = (query.ruling, decision.report(), seen.now);
        let held = !ruling.treatment.holds().is_empty() && query.leg.is_none();
        let (resent, mut attachment) = (matches!(purpose, Purpose::Resend(_)), None);
        let (mut call, mut case);
        match purpose {
            Purpose::Resend(earlier) => {
                call = Call { state: CallState::Dispatching, since: now, lost: Some(false), ..earlier.clone() };
                if let Some(key) = query.key.filter(|key| call.keys.iter().all(|bound| bound != key)) {
                    call.keys.push(key.into());
                }
                case = None;
            }
            Purpose::Send { add_key } => {
                case = seen.case.as_deref().filter(|case| case.is_waiting() && query.leg.is_none()).cloned();
                attachment = attach(action, held || !seen.readings.expects.is_empty()).filter(|_| case.is_none());
                let stored = case.as_ref().map_or(Stored::here(attachment.as_ref()), |case| case.action);
                case = case.or_else(|| held.then(|| self.bind(Case::open(action, ruling, report, stored, now), seen)));
                call = new_call(action, query, seen, report, add_key);
                // A call that a budget held is sent at most once, like any that was held.
                call.guarded |= case.is_some();
                (call.action, call.case) = (stored, case.as_ref().map(|case| case.id));
            }
        }
        call.owner = self.replica_id();
        if let Some(case) = &mut case {
            (case.state, case.since, case.call) = (CaseState::Released, now, Some(call.id));
            (case.ruling, case.report) = (ruling.clone(), report.clone());
        }
        let mut state = self.state.lock();
        state.pauses.admit(action)?;
        seen.confirm(&state, query)?;
        if !resent {
            call.spends = self.spends(&state, ruling, seen)?;
        }
        let case = case.or_else(|| state.case_of(&call));
        let change = Change {
            call: Some(Cow::Borrowed(&call)),
            report: (case.is_none() || resent).then_some(Cow::Borrowed(report)),
            case: case.map(Cow::Owned),
            carried: false,
        };
        let written = self.commit(&mut state, &Record::Call(change), attachment, Urgency::Now)?;
        drop(state);
        call.anchor(written.position);
        Ok(Claim { call: Box::new(call), written, grounds: Box::new((ruling.clone(), report.clone())), resent })
    }

    /// Records that a repeat of these calls has had its one warning.
    pub fn warn(&self, calls: impl Iterator<Item = Id>) -> Result<(), Error> {
        let mut state = self.state.lock();
        for call in calls {
            if state.find(&Entry::Warned(call))?.is_none() {
                self.commit(&mut state, &Record::Warned(Mention { call }), None, Urgency::Background)?;
            }
        }
        Ok(())
    }

    /// Ends an unknown case, and its call, as a person says it went.
    pub(super) fn resolve(
        &self,
        state: &mut State,
        mut case: Case,
        order: SignedOrder,
        signed: &str,
    ) -> Result<Written, Error> {
        let record = state.cases.get(&case.id).map(|open| read(self.journal.reader(), open.record)).transpose()?;
        let call = record.and_then(|change| change.call).filter(|call| call.is_unknown());
        let mut call = call.ok_or(Error::Conflict)?.into_owned();
        let ran = order.order.verb == Verb::ResolveRan;
        call.end_as(if ran { CallState::Ran { status: None, interim: None } } else { CallState::NotRun }, self.now());
        case.follow(&call);
        case.order = Some(order);
        let change = Change { call: Some(Cow::Owned(call)), case: Some(Cow::Owned(case)), ..Change::default() };
        self.commit(state, &Record::Call(change), Some(attach_text(super::record::SIGNED, signed)), Urgency::Now)
    }

    pub(super) fn write_call(
        &self,
        state: &mut State,
        call: &mut Call,
        case: Option<Case>,
        sealed: Option<&str>,
        urgency: Urgency,
    ) -> Result<Written, Error> {
        let attachment = sealed.map(|sealed| attach_text(ANSWER, sealed));
        call.answer = Stored::here(attachment.as_ref()).or(call.answer);
        let change = Change { call: Some(Cow::Borrowed(call)), case: case.map(Cow::Owned), ..Change::default() };
        let written = self.commit(state, &Record::Call(change), attachment, urgency)?;
        call.anchor(written.position);
        Ok(written)
    }
}

impl Claim {
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn written(&self) -> Written {
        self.written
    }
}

impl State {
    pub(super) fn case_of(&self, call: &Call) -> Option<Case> {
        Some(Case::clone(&self.cases.get(&call.case?)?.case))
    }
}

impl Call {
    pub(super) fn end_as(&mut self, state: CallState, now: jiff::Timestamp) {
        match state {
            CallState::Ran { status: Some(..500), .. } | CallState::Dispatching => {}
            CallState::Ran { .. } | CallState::Unknown { .. } => self.lost = Some(true),
            CallState::NotRun => self.spent_through = self.spent_before,
        }
        if matches!(state, CallState::Ran { .. }) {
            self.spends.clear();
        }
        (self.state, self.since) = (state, now);
    }
}

fn new_call(action: &Action, query: Query<'_>, seen: &Seen, report: &Report, add_key: bool) -> Call {
    let (id, ruling) = (Id::random(), query.ruling);
    let key_added = add_key && query.key.is_none();
    let header = action.request.headers().get(IDEMPOTENCY_KEY).and_then(|value| value.to_str().ok());
    let spends = report.evidence.iter().map(|weighed| weighed.assessment.spends_through(seen.now)).max();
    let interim = query.leg.zip(seen.interim);
    let warrant = report.authority.as_deref();
    // The index tells the later of two guarded calls by `sent_at`, and the clock stands still once it has been set back.
    let forerunners = seen.same_intent.iter().chain(&seen.same_digest);
    let just_after = |earlier: &Earlier| earlier.call.sent_at.checked_add(Duration::from_nanos(1)).ok();
    Call {
        id,
        state: CallState::Dispatching,
        caller: action.caller.clone(),
        upstream: action.upstream.clone(),
        summary: action.summary(),
        digest: action.digest(),
        intents: ruling.intents.clone(),
        keys: query.key.map(Into::into).or(key_added.then(|| format!("holdpoint-{id}"))).into_iter().collect(),
        quoted_key: header.filter(|header| Some(*header) != query.key).map(Into::into),
        key_added,
        guarded: ruling.guards()
            || warrant.is_some_and(|it| !it.released_by.is_empty())
            || interim.is_some_and(|(_, interim)| interim.guarded),
        held: !ruling.treatment.holds().is_empty() || interim.is_some_and(|(_, interim)| interim.held),
        once: ruling.once,
        case: None,
        continues: interim.map(|(leg, interim)| Continuation { of: interim.call, state: leg.state, leg: leg.digest }),
        requesters: action.requesters().to_vec(),
        grants: warrant.map(|warrant| warrant.grants.clone()).unwrap_or_default(),
        ticket: warrant.and_then(|warrant| warrant.ticket),
        prior: seen.readings.prior.iter().map(super::record::Prior::without_value).collect(),
        expects: seen.readings.expects.clone(),
        policy: seen.readings.policy,
        tool: seen.readings.tool.clone(),
        attests: seen.readings.attests.clone(),
        succeeded: false,
        answered_at: None,
        rules: Vec::new(),
        spends: Vec::new(),
        owner: None,
        sent_at: forerunners.filter_map(just_after).fold(seen.now, Ord::max),
        since: seen.now,
        lost: None,
        spent_through: spends.max(seen.spent_through),
        spent_before: seen.spent_through,
        action: None,
        answer: None,
    }
}

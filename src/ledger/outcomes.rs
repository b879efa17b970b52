//! How a claimed effect ends: finished, and its answer delivered or lost.

use std::borrow::Cow;

use http::StatusCode;
use jiff::Timestamp;

use super::{
    Claim, Error, Ledger, Position, Turn, Written,
    journal::{self, Urgency},
    record::{Call, CallState, Case, Mention, Record},
    state::{Entry, State, read},
};
use crate::{
    action::Id,
    decision::Report,
    policy::{Ruling, Treatment},
    protocol::{Answer, Outcome},
};

/// A finished call whose answer has yet to reach its caller.
pub struct Delivery {
    call: Box<Call>,
    written: Written,
    /// An answer that is stored only if it gets lost.
    unsaved: Option<Answer>,
}

impl Ledger {
    /// Ready once the call may be sent.
    pub async fn secure(&self, claim: &Claim) -> Result<(), Error> {
        self.durable(claim.written()).await?;
        let (Some(replica), call) = (&self.replica, &claim.call) else { return Ok(()) };
        // Past its lease, others may have found the call unknown, and a person may have let it be sent again. A lease is
        // renewed only after catching up, so with one in hand the state shows whether that has happened.
        let owns = replica.has_lease() && self.state.lock().is_sending(call.id, (call.owner, call.since));
        if owns { Ok(()) } else { Err(Error::Lost) }
    }

    /// Notes that the caller has left a call that is still being sent.
    pub fn abandon(&self, claim: &mut Claim) -> Result<(), Error> {
        claim.call.lost = Some(true);
        self.defer(claim.call.clone(), |turn, call| {
            let mut state = turn.state.lock();
            if !state.is_sending(call.id, (call.owner, call.since)) {
                return Ok(());
            }
            let case = state.case_of(call);
            turn.write_call(&mut state, call, case, None, Urgency::Now).map(drop)
        })
    }

    /// Waits for as long as a shared ledger is away.
    pub async fn finish(&self, claim: Claim, outcome: Outcome) -> Result<Delivery, Error> {
        let (ending, written) = self.insist(self.ending(claim, outcome), |turn, it| turn.conclude(it)).await?;
        Ok(ending.delivery(written))
    }

    /// Ends a call that the gate has not sent after all.
    pub fn release(&self, claim: Claim) -> Result<(), Error> {
        self.defer(self.ending(claim, Outcome::NotRun), |turn, ending| turn.conclude(ending).map(drop))
    }

    /// Ends a call that its agent runs by itself, as run and answered. Ready once that is durable.
    pub async fn hand_over(&self, claim: Claim) -> Result<(), Error> {
        let status = StatusCode::NO_CONTENT;
        let outcome = Outcome::Ran { status, answer: None, interim: None, errored: false, succeeded: false };
        let handed = self.insist(self.ending(claim, outcome), |turn, ending| {
            let written = turn.conclude(ending)?;
            turn.deliver(&ending.call).map(|()| written)
        });
        self.durable(handed.await?.1).await
    }

    /// Records whether the answer reached its caller.
    pub fn close_delivery(&self, Delivery { call, unsaved, .. }: Delivery, delivered: bool) -> Result<(), Error> {
        if call.lost == Some(true) || !matches!(call.state, CallState::Ran { .. }) {
            return Ok(());
        }
        if delivered {
            return self.defer(call, |turn, call| turn.deliver(call));
        }
        let sealed = unsaved.and_then(|answer| self.identity.seal(call.id, &answer));
        self.defer((call, sealed), |turn, (call, sealed)| turn.lose_answer(Call::clone(call), sealed.as_deref()))
    }

    fn ending(&self, Claim { call, grounds, resent, .. }: Claim, outcome: Outcome) -> Ending {
        let outcome = match outcome {
            // 409 is how such an upstream says that the first attempt is still running.
            Outcome::NotRun | Outcome::Ran { status: StatusCode::CONFLICT, .. } if resent => {
                Outcome::Unknown("an earlier attempt got no answer, and the upstream turned this one away".into())
            }
            outcome => outcome,
        };
        Ending::new(self, call, outcome, Some(grounds))
    }
}

impl Turn<'_> {
    /// Settles an unknown call whose answer has turned up after all. `None` if it is no longer unknown.
    pub fn settle(&self, unknown: &Delivery, outcome: Outcome) -> Result<Option<Delivery>, Error> {
        let mut ending =
            Ending::new(self, Box::new(Call { lost: Some(false), ..unknown.call().clone() }), outcome, None);
        let mut state = self.state.lock();
        if state.latest_of_unknown(ending.call.case, &ending.call)? != Some(unknown.written.position) {
            return Ok(None);
        }
        self.end(&mut state, &mut ending).map(|written| Some(ending.delivery(written)))
    }

    /// Ends whatever was under way and has lost its owner.
    pub(super) fn settle_interrupted(&self) -> Result<(), Error> {
        let state = self.state.lock();
        let mut orphans: Vec<_> =
            state.active.values().filter(|it| !self.is_alive(it.owner)).map(|it| it.record).collect();
        drop(state);
        orphans.sort_unstable();
        for position in orphans {
            let change = read(self.journal.reader(), position)?;
            let Some(call) = change.call.map(Cow::into_owned) else { continue };
            if call.state == CallState::Dispatching {
                let report = change.report.map_or_else(|| Report::refusal(INTERRUPTED.into()), Cow::into_owned);
                let grounds = Some(Box::new((call.ruling(&report), report)));
                self.conclude(&mut Ending::new(self, call.into(), Outcome::Unknown(INTERRUPTED.into()), grounds))?;
            } else {
                self.lose_answer(call, None)?;
            }
        }
        Ok(())
    }

    /// Conflicts if the attempt is no longer the call's: its claim was lost, or its lease ran out.
    fn conclude(&self, ending: &mut Ending) -> Result<Written, Error> {
        let (mut state, call) = (self.state.lock(), &mut ending.call);
        if !state.is_sending(call.id, (call.owner, ending.claimed_at)) {
            // The upstream's answer still settles the call, if nobody has done anything about it since.
            let case = call.case.or(call.is_stored().then_some(call.id));
            let on_file = state.latest_of_unknown(case, call)?.map(|it| read(self.journal.reader(), it)).transpose()?;
            let unknown = on_file.and_then(|change| change.call).is_some_and(|it| it.id == call.id && it.is_unknown());
            if !unknown || !matches!(call.state, CallState::Ran { .. }) {
                return Err(Error::Conflict);
            }
            (call.case, call.lost) = (case, call.lost.or(Some(false)));
        }
        self.end(&mut state, ending)
    }

    fn end(&self, state: &mut State, Ending { call, sealed, grounds, .. }: &mut Ending) -> Result<Written, Error> {
        let mut case = state.case_of(call);
        if let (None, Some((ruling, report))) =
            (&case, grounds.as_deref().filter(|_| call.is_unknown() && call.is_stored()))
        {
            call.case = Some(call.id);
            case = Some(Case::for_unknown(call, ruling.clone(), report.clone()));
        }
        case.iter_mut().for_each(|case| case.follow(call));
        let urgency = if call.keeps_answer() { Urgency::Now } else { Urgency::Background };
        // An outcome is never refused for want of room, which a background record can be.
        let mut write = |urgency| self.write_call(state, call, case.clone(), sealed.as_deref(), urgency);
        match write(urgency) {
            Err(Error::Journal(journal::Error::Backlog)) => write(Urgency::Now),
            written => written,
        }
    }

    fn deliver(&self, call: &Call) -> Result<(), Error> {
        let mut state = self.state.lock();
        // If the record cannot be written, the answer only counts as lost after a restart.
        state.retire(call.id);
        self.commit(&mut state, &Record::Delivered(Mention { call: call.id }), None, Urgency::Background).map(drop)
    }

    fn lose_answer(&self, mut call: Call, sealed: Option<&str>) -> Result<(), Error> {
        let mut state = self.state.lock();
        if !state.active.contains_key(&call.id) {
            return Ok(());
        }
        (call.lost, call.answered_at, call.since) = (Some(true), Some(call.since), self.now());
        self.write_call(&mut state, &mut call, None, sealed, Urgency::Now).map(drop)
    }
}

impl Delivery {
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// The outcome's record.
    pub fn written(&self) -> Written {
        self.written
    }
}

const INTERRUPTED: &str = "Holdpoint stopped while it was being sent";

/// A call as its outcome leaves it, with all that can be done before the ledger is locked.
struct Ending {
    call: Box<Call>,
    claimed_at: Timestamp,
    sealed: Option<String>,
    unsaved: Option<Answer>,
    /// For the case that an unknown outcome opens.
    grounds: Option<Box<(Ruling, Report)>>,
}

impl Ending {
    fn new(ledger: &Ledger, mut call: Box<Call>, outcome: Outcome, grounds: Option<Box<(Ruling, Report)>>) -> Self {
        let (ended, mut unsaved) = match outcome {
            Outcome::Ran { status, answer, interim, succeeded, .. } => {
                // An upstream's own replay tells of some earlier call, unless this one is being sent again.
                let replayed = answer.as_ref().is_some_and(|answer| answer.headers.contains_key("idempotent-replayed"));
                call.succeeded = succeeded && (!replayed || call.lost == Some(false));
                (CallState::Ran { status: Some(status.as_u16()), interim }, answer)
            }
            Outcome::NotRun => (CallState::NotRun, None),
            Outcome::Unknown(cause) => (CallState::Unknown { cause }, None),
        };
        let claimed_at = call.since;
        call.end_as(ended, ledger.now());
        if let Some((_, report)) = grounds.as_deref().filter(|_| call.is_unknown()) {
            call.rules.clone_from(&report.rules);
        }
        let sealed = unsaved.take_if(|_| call.keeps_answer()).and_then(|answer| ledger.identity.seal(call.id, &answer));
        Self { call, claimed_at, sealed, unsaved, grounds }
    }

    fn delivery(self, written: Written) -> Delivery {
        Delivery { call: self.call, written, unsaved: self.unsaved }
    }
}

impl State {
    /// Whether the attempt that this owner claimed at this time is the one being sent.
    fn is_sending(&self, call: Id, (owner, claimed_at): (Option<Id>, Timestamp)) -> bool {
        self.active.get(&call).is_some_and(|active| (active.owner, active.attempt) == (owner, Some(claimed_at)))
    }

    fn latest_of_unknown(&self, case: Option<Id>, call: &Call) -> Result<Option<Position>, Error> {
        match (case, call.intents.first()) {
            (Some(case), _) => Ok(self.cases.get(&case).map(|open| open.record)),
            (None, intent) => Ok(intent.map(|intent| self.find(&Entry::LostIntent(*intent))).transpose()?.flatten()),
        }
    }
}

impl Call {
    fn keeps_answer(&self) -> bool {
        self.is_stored() || self.lost == Some(true)
    }

    /// As much of its ruling as a call's own record tells.
    fn ruling(&self, report: &Report) -> Ruling {
        Ruling {
            digest: self.digest,
            caller: self.caller.clone(),
            treatment: Treatment::Allow,
            rules: report.rules.clone(),
            reasons: Vec::new(),
            concerns: report.concerns.clone(),
            read_only: false,
            once: self.once,
            authority: None,
            intents: self.intents.clone(),
            charges: Vec::new(),
            questions: Vec::new(),
        }
    }
}

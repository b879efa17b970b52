//! A call that is not a plain read: looked up, decided, held while its caller waits, and claimed.

mod pinned;

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{sync::watch, time::Instant};

use super::{
    Authenticated, Gate, Loaded,
    call::{Answered, Note, no_permit},
    cases::update_case,
    dispatch::Flight,
    pause::paused,
    precedent::{self, Precedent, precedent},
    readback::Reader,
    sessions::Line,
    state::Occasion,
    traces,
    witness::Witness,
};
use crate::{
    action::{Action, Id, differences},
    config::Mode,
    decision::{Decision, Heard, Opinion, Report, Verdict, Withheld, decide},
    ledger::{
        Claim, Earlier, Error, Position, Purpose, Query, Seen, Turn,
        record::{CallState, CaseState, Readings, within},
    },
    policy::Ruling,
    protocol::{Code, Manner, Refusal},
    upstream::{Body, Route, stdio},
};

pub(super) struct Effect<'a> {
    gate: &'a Arc<Gate>,
    loaded: Arc<Loaded>,
    action: Box<Action>,
    manner: Manner,
    ruling: Ruling,
    arrived: Instant,
    /// The longest that its caller can wait, whatever `wait` says.
    patience: Duration,
    /// Where the journal ended when it was first looked up.
    first_seen: Option<Position>,
    /// Each verdict is counted once, however often it is reached while the caller waits.
    counted: Option<Verdict>,
    /// The case that it has joined, and a hint about another one.
    case: Option<Id>,
    hint: Option<String>,
    /// Its rules have changed since it last looked at its case.
    reloaded: bool,
    /// Whether its action had a waiting case when it was last looked up.
    cased: bool,
    /// What was read for the very next step.
    readings: Option<(Occasion, Readings)>,
    /// Once the inhibitor has been asked under these rules.
    opinions: Option<Vec<Opinion>>,
    /// The owners who have been told that it is about to be sent.
    warned: Option<Vec<String>>,
}

enum Step {
    /// A hook has no route: its agent runs the call.
    Send(Box<(Option<Arc<Route>>, Decision, Claim)>),
    Replay(Box<Earlier>),
    Refuse(Box<Refusal>, Option<Report>),
    /// Until this call or case changes, or at most `patience`. The refusal is the answer if the caller cannot wait.
    Wait {
        on: Id,
        patience: Option<Duration>,
        refusal: Box<Refusal>,
        report: Option<Report>,
    },
    Read(Occasion),
    /// Ask the inhibitor whatever this leaves open.
    Consult(Heard),
    /// Tell the owners, before an `emergency_act`.
    Warn(Box<Report>),
    Again,
}

impl<'a> Effect<'a> {
    /// Boxed, since a future keeps two copies of what it is given.
    pub fn new(
        gate: &'a Arc<Gate>,
        loaded: Arc<Loaded>,
        action: impl Into<Box<Action>>,
        manner: Manner,
        ruling: Ruling,
        arrived: std::time::Instant,
    ) -> Box<Self> {
        let (action, arrived) = (action.into(), arrived.into());
        Box::new(Self {
            gate,
            loaded,
            action,
            manner,
            ruling,
            arrived,
            patience: Duration::MAX,
            first_seen: None,
            counted: None,
            case: None,
            hint: None,
            reloaded: false,
            cased: false,
            readings: None,
            opinions: None,
            warned: None,
        })
    }

    pub fn within(mut self: Box<Self>, patience: Duration) -> Box<Self> {
        self.patience = patience;
        self
    }

    /// Dropping this future, as a hang-up does, leaves the case open and sends nothing. `who` is `None` for a call of
    /// the gate's own.
    pub async fn run(mut self: Box<Self>, mut who: Option<Authenticated>) -> Answered {
        let gate = self.gate;
        let line = gate.sessions.open(&self.action, &self.manner.dialect);
        let mut watching: Option<(Id, watch::Receiver<()>)> = None;
        let (refusal, report) = loop {
            self.follow_reload()?;
            if let Some(who) = &mut who
                && let Err(refusal) = gate.confirm(&self.loaded, who).await
            {
                break (refusal.about(self.action.digest(), self.case), None);
            }
            let step = match gate.ledger.turn().await.and_then(|turn| self.step(&turn)) {
                Err(Error::Conflict) => continue,
                Err(Error::Paused(pause)) => break (paused(&pause).about(self.action.digest(), self.case), None),
                step => step?,
            };
            self.readings = None;
            match step {
                Step::Again => {}
                Step::Consult(heard) => {
                    let asking = async { Ok(gate.consult(&self.loaded, &self.action, &self.ruling, &heard).await) };
                    match Box::pin(self.unless_cancelled(line.as_ref(), asking)).await {
                        Ok(opinions) => self.opinions = Some(opinions),
                        Err(refusal) => break (refusal.about(self.action.digest(), self.case), None),
                    }
                }
                Step::Read(occasion) => match Box::pin(self.read(occasion, line.as_ref())).await {
                    Ok(readings) => self.readings = Some((occasion, readings)),
                    Err(refusal) => break (refusal.about(self.action.digest(), self.case), None),
                },
                Step::Warn(report) => match Box::pin(gate.warn_owners(&self.action, &report, self.case)).await {
                    Ok(()) => self.warned = report.owners_to_warn().cloned(),
                    Err(refusal) => break (refusal.about(self.action.digest(), self.case), None),
                },
                Step::Send(cleared) => return self.send(cleared, line, watching.is_none()).await,
                Step::Replay(earlier) => return Box::pin(self.replay(&earlier)).await,
                Step::Refuse(refusal, report) => break (refusal, report),
                Step::Wait { refusal, report, .. } if self.arrived.elapsed() >= self.loaded.config.wait => {
                    break (refusal, report);
                }
                Step::Wait { on, patience, refusal, report } => match &mut watching {
                    Some((watched, changes)) if *watched == on && changes.has_changed().is_ok() => {
                        let _span = traces::hold(&refusal);
                        if !self.wait(changes, patience, line.as_ref()).await {
                            break (refusal, report);
                        }
                    }
                    // Looking again after subscribing leaves no gap in which a change could be missed.
                    _ => watching = Some((on, gate.ledger.watch(on))),
                },
            }
        };
        if refusal.case.is_some() {
            gate.ledger.flushed().await?;
        }
        let report = report.map(Report::without_voices);
        gate.note(&self.action, Note::of(&refusal), report.as_ref());
        Err(refusal)
    }

    fn step(&mut self, turn: &Turn<'_>) -> Result<Step, Error> {
        let mut seen = turn.look_up(self.query())?;
        let arrived = *self.first_seen.get_or_insert(seen.end);
        seen.facts.continues = seen.interim.is_some();
        seen.facts.heard.add(self.opinions.as_deref().unwrap_or_default(), self.action.confidence());
        seen.readings = self.readings.as_ref().map(|(_, readings)| readings.clone()).unwrap_or_default();
        seen.readings.policy = Some(self.loaded.config.digest);
        seen.readings.attests = self.loaded.attested(&self.action, &self.ruling);
        self.see_tool(&mut seen);
        let found =
            if self.action.is_hook() { super::hook::precedent(&seen) } else { precedent(self.query(), &seen, arrived) };
        let earlier = match found {
            Precedent::None => return self.decide(turn, &seen),
            Precedent::Unknown(earlier) => earlier.clone(),
            Precedent::Suspect(lost) if self.manner.key.is_none() && self.can_resend(lost[0], &seen) => lost[0].clone(),
            precedent => return self.defer_to(turn, precedent),
        };
        if self.can_resend(&earlier, &seen) {
            // Its holds were met when it first went out; a rule that denies it now still stops it.
            seen.facts.continues = true;
            let decision = decide(&self.ruling, &seen.facts, &self.loaded.config.trust, seen.now);
            if decision.verdict() == Verdict::Proceed {
                return self.claim(turn, &seen, decision, Some(&earlier));
            }
        }
        self.defer_to(turn, Precedent::Unknown(&earlier))
    }

    fn decide(&mut self, turn: &Turn<'_>, seen: &Seen) -> Result<Step, Error> {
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
        let mut refusal = Refusal::decided(&report).about(self.action.digest(), self.case);
        refusal.cause.extend(self.hint.as_deref());
        Ok(match self.case.filter(|_| report.decision != Verdict::Block && withheld != Some(Withheld::Recommended)) {
            Some(on) => {
                self.gate.collect(on, &self.action, &report);
                let patience = report.changes_at.map(|at| at.duration_since(seen.now).try_into().unwrap_or_default());
                Step::Wait { on, patience, refusal, report: Some(report) }
            }
            None => Step::Refuse(refusal, Some(report)),
        })
    }

    fn claim(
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

    fn must_read(&self, occasion: Occasion) -> bool {
        self.readings.as_ref().is_none_or(|(read, _)| *read != occasion)
            && (occasion.needs_readings(&self.loaded.config.checks, self.query()) || self.looks_at_tool(occasion))
    }

    async fn read(&self, occasion: Occasion, line: Option<&Line>) -> Result<Readings, Box<Refusal>> {
        self.unless_cancelled(line, self.take_readings(occasion)).await
    }

    async fn unless_cancelled<T>(
        &self,
        line: Option<&Line>,
        work: impl Future<Output = Result<T, Box<Refusal>>>,
    ) -> Result<T, Box<Refusal>> {
        tokio::select! {
            biased;
            () = Line::cancelled(line) => Err(Refusal::new(Code::Unavailable, "The call was cancelled.")),
            () = self.gate.stopping.cancelled() => Err(Refusal::new(Code::Unavailable, "Holdpoint is shutting down.")),
            done = work => done,
        }
    }

    fn defer_to(&self, turn: &Turn<'_>, precedent: Precedent<'_>) -> Result<Step, Error> {
        let duplicate = |earlier: &Earlier, advice| {
            let answer = if earlier.call.digest == self.action.digest() { turn.answer(&earlier.call)? } else { None };
            Ok::<_, Error>(precedent::duplicate(earlier, answer.as_ref(), advice))
        };
        let (refusal, earlier) = match precedent {
            Precedent::None => return Ok(Step::Again),
            Precedent::KeyMismatch(earlier) => {
                let theirs = turn.action(earlier.call.action)?.unwrap_or_default();
                (precedent::key_mismatch(&differences(&theirs, self.action.text())), earlier)
            }
            Precedent::Unknown(earlier) | Precedent::Repeats(earlier) => match &earlier.call.state {
                CallState::Unknown { cause } => (precedent::unknown(cause, earlier.call.case.is_some()), earlier),
                CallState::Dispatching => {
                    let refusal = Refusal::new(Code::InFlight, "An identical call is still running.");
                    let refusal = refusal.about(self.action.digest(), earlier.call.case);
                    return Ok(Step::Wait { on: earlier.call.id, patience: None, refusal, report: None });
                }
                _ => return Ok(Step::Replay(Box::new(earlier.clone()))),
            },
            Precedent::Duplicate(earlier) => (duplicate(earlier, "Holdpoint does not let it run twice.")?, earlier),
            Precedent::Suspect(lost) => {
                turn.warn(lost.iter().map(|earlier| earlier.call.id))?;
                let advice = "Its caller never learned how it went. Check whether it took effect; if you still want \
                              another, send this call again and it will count as new.";
                (duplicate(lost[0], advice)?, lost[0])
            }
        };
        Ok(self.refusal(refusal, earlier.call.case, None))
    }

    async fn send(
        self: Box<Self>,
        cleared: Box<(Option<Arc<Route>>, Decision, Claim)>,
        line: Option<Line>,
        unheld: bool,
    ) -> Answered {
        let (route, decision, claim) = *cleared;
        let witness = Witness::of(self.gate, &self.loaded, &self.action, &self.ruling.rules, &self.manner.dialect);
        let reader = Reader::of(&self.loaded, &self.action, claim.call());
        let permit = decision.permit(self.action).ok_or_else(no_permit)?;
        let Some(route) = route else { return Box::pin(self.gate.grant(permit, claim)).await };
        let keep = self.loaded.config.limits.stored_answer;
        let flight = Flight { gate: self.gate.clone(), route, dialect: self.manner.dialect, keep, witness, reader };
        flight.dispatch(permit, claim, line, unheld.then_some(self.arrived)).await
    }

    async fn replay(&self, earlier: &Earlier) -> Answered {
        let (gate, upstream) = (self.gate, &*self.action.upstream);
        gate.ledger.durable(earlier.written).await?;
        let Some(answer) = gate.ledger.answer(&earlier.call)? else {
            let refusal = precedent::duplicate(earlier, None, "Its answer is not stored, so it cannot be given again.");
            let refusal = refusal.about(self.action.digest(), earlier.call.case);
            gate.note(&self.action, Note::of(&refusal), None);
            return Err(refusal);
        };
        traces::replay();
        gate.metrics.replays.with_label_values(&[upstream]).inc();
        let note = Note { mode: Mode::Enforce, answered: Some("replay"), about: Some(earlier.call.id) };
        gate.note(&self.action, note, None);
        Ok(self.manner.dialect.replay(answer).map(Body::from))
    }

    /// False once the caller should wait no longer.
    async fn wait(&self, changes: &mut watch::Receiver<()>, patience: Option<Duration>, line: Option<&Line>) -> bool {
        let left = self.loaded.config.wait.min(self.patience).saturating_sub(self.arrived.elapsed());
        let client = self.action.request.extensions().get::<Arc<stdio::Client>>();
        tokio::select! {
            biased;
            () = Line::cancelled(line) => false,
            Some(()) = OptionFuture::from(client.map(|client| client.leaving.cancelled())) => false,
            () = self.gate.stopping.cancelled() => false,
            _ = changes.changed() => true,
            () = tokio::time::sleep(patience.unwrap_or(left).min(left)) => patience.is_some_and(|patience| patience < left),
        }
    }

    /// The decision is taken under the rules of this moment.
    fn follow_reload(&mut self) -> Result<(), Box<Refusal>> {
        let current = self.gate.loaded.load();
        if !Arc::ptr_eq(&current, &self.loaded) {
            (self.loaded, self.readings, self.opinions) = (Arc::clone(&current), None, None);
            self.reloaded = true;
            let ruling = self.loaded.config.enforced.rule_showing(&self.action, self.ruling.shown());
            self.ruling = ruling.map_err(|why| self.gate.cannot_judge(&self.action, why))?;
        }
        Ok(())
    }

    /// Whether the upstream would recognise another attempt at this unknown call.
    fn can_resend(&self, earlier: &Earlier, seen: &Seen) -> bool {
        /// Stripe, for one, may forget a key after a day.
        const KEYS_LAST: Duration = Duration::from_secs(23 * 3600);
        let call = &earlier.call;
        self.loaded.route(&call.upstream).is_some_and(|route| route.upstream.honours_keys)
            && call.is_unknown()
            && call.digest == self.action.digest()
            && call.continues.map(|it| it.leg) == self.manner.leg.map(|leg| leg.digest)
            && !call.keys.is_empty()
            && within(call.sent_at, KEYS_LAST, seen.now)
    }

    /// The decision that blocked the case which this caller was waiting on, if one has.
    fn ended_case(&self) -> Result<Option<Report>, Error> {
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

    fn refusal(&self, refusal: Box<Refusal>, case: Option<Id>, report: Option<Report>) -> Step {
        Step::Refuse(refusal.about(self.action.digest(), case), report)
    }

    fn count(&mut self, report: &Report) {
        if self.counted.replace(report.decision) != Some(report.decision) {
            self.gate.count(&self.action.upstream, report, Mode::Enforce);
        }
    }

    fn query(&self) -> Query<'_> {
        let (caller, upstream) = (&*self.action.caller, &*self.action.upstream);
        Query { caller, upstream, ruling: &self.ruling, key: self.manner.key.as_deref(), leg: self.manner.leg }
    }
}

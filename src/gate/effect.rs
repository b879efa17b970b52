//! A call that is not a plain read: looked up, decided, held while its caller waits, and claimed.

mod deciding;
mod pinned;
mod repeats;

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{sync::watch, time::Instant};

use super::{
    Authenticated, Gate, Loaded,
    call::{Answered, no_permit},
    dispatch::Flight,
    notes::Note,
    pause::paused,
    precedent::{Precedent, precedent},
    readback::Reader,
    sessions::Line,
    state::Occasion,
    traces,
    witness::Witness,
};
use crate::{
    action::{Action, Id},
    config::Mode,
    decision::{Decision, Heard, Opinion, Report, Verdict, decide},
    ledger::{Claim, Earlier, Error, Position, Query, Turn, record::Readings},
    policy::Ruling,
    protocol::{Answer, Code, Manner, Refusal},
    upstream::{Route, stdio},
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
    /// The waiting case that its action had when it was last looked up.
    cased: Option<Id>,
    /// What was read for the very next step.
    readings: Option<Box<(Occasion, Readings)>>,
    /// Once the inhibitor has been asked under these rules.
    opinions: Option<Vec<Opinion>>,
    /// The owners who have been told that it is about to be sent.
    warned: Option<Vec<String>>,
}

enum Step {
    /// A hook has no route: its agent runs the call.
    Send(Box<(Option<Arc<Route>>, Decision, Claim)>),
    Replay(Box<(Earlier, Option<Answer>)>),
    Refuse(Box<Refusal>, Option<Box<Report>>),
    /// Until this call or case changes, or at most `patience`. The refusal is the answer if the caller cannot wait.
    Wait {
        on: Id,
        patience: Option<Duration>,
        refusal: Box<Refusal>,
        report: Option<Box<Report>>,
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
            cased: None,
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
                    Ok(readings) => self.readings = Some(Box::new((occasion, readings))),
                    Err(refusal) => break (refusal.about(self.action.digest(), self.case), None),
                },
                Step::Warn(report) => match Box::pin(gate.warn_owners(&self.action, &report, self.case)).await {
                    Ok(()) => self.warned = report.owners_to_warn().cloned(),
                    Err(refusal) => break (refusal.about(self.action.digest(), self.case), None),
                },
                Step::Send(cleared) => return self.send(cleared, line, watching.is_none()).await,
                Step::Replay(earlier) => return Box::pin(self.replay(*earlier)).await,
                Step::Refuse(refusal, report) => break (refusal, report),
                Step::Wait { refusal, report, .. } if self.arrived.elapsed() >= self.loaded.config.wait => {
                    break (refusal, report);
                }
                Step::Wait { on, patience, refusal, report } => match &mut watching {
                    Some((watched, changes)) if *watched == on && changes.has_changed().is_ok() => {
                        let _span = traces::hold(&refusal);
                        // Thousands may wait, so each keeps no spare capacity, and no refusal that its report can give.
                        self.ruling = self.ruling.clone();
                        let kept = report.map(|report| Box::new(Report::clone(&report))).ok_or(refusal);
                        if !self.wait(changes, patience, line.as_ref()).await {
                            break kept.map_or_else(|refusal| (refusal, None), |it| (self.decided(&it), Some(it)));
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
        let report = report.map(|report| report.without_voices());
        gate.note(&self.action, Note::of(&refusal), report.as_ref());
        Err(refusal)
    }

    fn step(&mut self, turn: &Turn<'_>) -> Result<Step, Error> {
        let mut seen = turn.look_up(self.query())?;
        let arrived = *self.first_seen.get_or_insert(seen.end);
        seen.facts.continues = seen.interim.is_some();
        seen.facts.heard.add(self.opinions.as_deref().unwrap_or_default(), self.action.confidence());
        seen.readings = self.readings.as_deref().map(|(_, readings)| readings.clone()).unwrap_or_default();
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

    fn must_read(&self, occasion: Occasion) -> bool {
        self.readings.as_deref().is_none_or(|(read, _)| *read != occasion)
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

    fn refusal(&self, refusal: Box<Refusal>, case: Option<Id>, report: Option<Report>) -> Step {
        Step::Refuse(refusal.about(self.action.digest(), case), report.map(Box::new))
    }

    fn decided(&self, report: &Report) -> Box<Refusal> {
        let mut refusal = Refusal::decided(report).about(self.action.digest(), self.case);
        refusal.cause.extend(self.hint.as_deref());
        refusal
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

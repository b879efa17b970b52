//! A request's way through the gate: judged, and then passed, refused or taken on as an effect.

use std::{future::ready, sync::Arc, time::Instant};

use futures_util::future::{BoxFuture, Either};
use http::{Request, Response};

use super::{
    Authenticated, Gate, Loaded,
    effect::Effect,
    judging::{Intake, Judged, is_quick},
    notes::Note,
    precedent, traces,
    warning::warn,
    witness::Witness,
};
use crate::{
    action::{Action, Caller, Unreadable},
    config::Mode,
    decision::{Facts, Permit, Report, Verdict, decide},
    ledger::{self, journal},
    policy::{Reason, Ruling, Treatment},
    protocol::{Code, Dialect, Manner, Refusal},
    telemetry::spans,
    upstream::{Body, Route, Traffic},
};

pub(super) type Answered = Result<Response<Body>, Box<Refusal>>;

impl Gate {
    /// Answers a request whose URI is relative to `route`.
    pub fn handle(
        self: &Arc<Self>,
        loaded: Arc<Loaded>,
        route: &Route,
        who: Authenticated,
        request: Request<Intake>,
    ) -> impl Future<Output = Response<Body>> {
        let request = Box::new(request);
        if spans::is_on() {
            let answer = |request| self.respond(loaded, route, who, request);
            return Either::Left(Box::pin(traces::traced(&route.upstream, request, answer)));
        }
        Either::Right(self.respond(loaded, route, who, request))
    }

    /// What this keeps across its last wait, each held caller keeps. So the steps before are functions of their own.
    async fn respond(
        self: &Arc<Self>,
        loaded: Arc<Loaded>,
        route: &Route,
        who: Authenticated,
        request: Box<Request<Intake>>,
    ) -> Response<Body> {
        // Waits are measured from here, on the runtime's clock.
        let arrived = tokio::time::Instant::now().into_std();
        let (upstream, limit) = (&route.upstream.name, loaded.config.limits.stored_answer);
        let owner = match self.enter_session(&loaded, &route.upstream, who.caller(), request.headers()) {
            Ok(owner) => owner,
            Err(refusal) => return self.refuse(upstream, &route.upstream.protocol.dialect(), &refusal),
        };
        let judged = if is_quick(&request) {
            self.judge(&loaded, &route.upstream, who.caller().clone(), request)
        } else {
            Box::pin(self.judge_aside(&loaded, route, who.caller().clone(), request)).await
        };
        let (dialect, concerns, answering) = self.set_out(loaded, route, who, judged, arrived);
        let response = match answering.await {
            Ok(response) => warn(response, &dialect, concerns, limit),
            Err(refusal) => self.refuse(upstream, &dialect, &refusal),
        };
        self.note_session(upstream, owner, response.headers());
        response
    }

    /// How to talk to the caller, what to warn it of, and the rest of the request's way.
    fn set_out<'a>(
        self: &'a Arc<Self>,
        loaded: Arc<Loaded>,
        route: &'a Route,
        who: Authenticated,
        judged: Judged,
        arrived: Instant,
    ) -> (Dialect, Vec<Reason>, Answering<'a>) {
        let shadow = loaded.config.mode == Mode::Shadow;
        let (action, manner, ruling) = match judged {
            Judged::Call(action, manner, ruling) => (action, manner, ruling),
            Judged::Plumbing(request, plumbing, dialect) => {
                let spoken = dialect.clone();
                let plumb = async move { self.plumb(route, (who.caller(), &spoken), request, plumbing).await };
                return (dialect, Vec::new(), Box::pin(plumb));
            }
            Judged::Unreadable(request, why, dialect) => {
                if shadow {
                    self.compare_shadow(&route.upstream.name, &Report::refusal(why.to_string()), Verdict::Proceed);
                }
                let refusal = self.cannot_read(&route.upstream.name, who.caller(), why, loaded.config.mode);
                let answer = async move {
                    if shadow {
                        self.forward(route, Some(who.caller()), request).await
                    } else {
                        discard(request, refusal)
                    }
                };
                return (dialect, Vec::new(), Box::pin(answer));
            }
        };
        traces::action(&action);
        let dialect = manner.dialect.clone();
        if let Some(policy) = &loaded.config.shadow {
            let shown = ruling.as_ref().map(|ruling| ruling.shown().clone()).unwrap_or_default();
            self.rehearse(policy, &action, &shown, ruling.as_ref().ok().filter(|_| !shadow));
        }
        let concerns = ruling.iter().filter(|_| !shadow).flat_map(|ruling| ruling.concerns.clone()).collect();
        let answering: Answering = match ruling {
            _ if shadow => Box::pin(async move {
                let pausable = (!ruling.is_ok_and(|ruling| is_read(&ruling, &manner))).then(|| who.caller());
                self.forward(route, pausable, action.into_request().map(Body::from)).await
            }),
            Err(why) => Box::pin(ready(Err(self.cannot_judge(&action, why)))),
            Ok(ruling) if is_read(&ruling, &manner) && !ruling.questions.is_empty() => Box::pin(async move {
                let facts = self.clear_read(&loaded, &action, &ruling).await;
                self.go_on(loaded, route, who, (action, manner, ruling), facts, arrived).await
            }),
            Ok(ruling) => {
                let facts = if is_read(&ruling, &manner) { self.clear_unasked(&loaded, &ruling) } else { None };
                self.go_on(loaded, route, who, (action, manner, ruling), facts, arrived)
            }
        };
        (dialect, concerns, answering)
    }

    /// As a read if there are facts on which it may pass, and otherwise as an effect.
    fn go_on<'a>(
        self: &'a Arc<Self>,
        loaded: Arc<Loaded>,
        route: &'a Route,
        who: Authenticated,
        (action, manner, ruling): (Box<Action>, Manner, Ruling),
        facts: Option<Facts>,
        arrived: Instant,
    ) -> Answering<'a> {
        match &facts {
            Some(facts) if self.tool_change(&loaded, &action).is_none() => {
                let witness = Witness::of(self, &loaded, &action, &ruling.rules, &manner.dialect);
                let cleared = self.clear(&loaded, action, (&ruling, facts), arrived);
                match (cleared.map(|permit| permit.into_request().map(Body::from)), witness) {
                    (Err(refusal), _) => Box::pin(ready(Err(refusal))),
                    (Ok(request), Some(witness)) => Box::pin(witness.read(request)),
                    (Ok(request), None) => Box::pin(exchange(route, request, Traffic::Read)),
                }
            }
            _ => Box::pin(Effect::new(self, loaded, action, manner, ruling, arrived).run(Some(who))),
        }
    }

    /// The one place where a refusal becomes a response.
    pub fn refuse(&self, upstream: &str, dialect: &Dialect, refusal: &Refusal) -> Response<Body> {
        let (code, case) = (refusal.code.name(), refusal.case.map(tracing::field::display));
        self.metrics.refusals.with_label_values(&[upstream, code]).inc();
        tracing::info!(upstream, code, rule = refusal.rule.as_deref(), case, "refused a call");
        traces::refusal(refusal);
        dialect.refuse(refusal).map(Body::from)
    }

    /// Decides on a read, and journals it.
    fn clear(
        &self,
        loaded: &Loaded,
        action: Box<Action>,
        (ruling, facts): (&Ruling, &Facts),
        arrived: Instant,
    ) -> Result<Permit, Box<Refusal>> {
        let now = self.ledger.now();
        let decision = decide(ruling, facts, &loaded.config.trust, now);
        let note = Note { mode: Mode::Enforce, answered: None, about: None };
        // A journal that has stopped for good stops effects only; one that is merely behind can be waited for.
        if let Err(error @ ledger::Error::Journal(journal::Error::Backlog)) =
            self.try_note(&action.upstream, Ok(&action), note, Some(decision.report()), now)
        {
            return Err(error.into());
        }
        self.count(&action.upstream, decision.report(), Mode::Enforce);
        let permit = decision.permit(action).ok_or_else(no_permit)?;
        self.metrics.added_latency.observe(arrived.elapsed().as_secs_f64());
        Ok(permit)
    }

    /// Shadow mode keeps no record of an effect, but it still finishes the send and never claims that it did not run.
    /// `pausable` is the caller, unless the rules make the call a read.
    async fn forward(self: &Arc<Self>, route: &Route, pausable: Option<&Caller>, request: Request<Body>) -> Answered {
        if request.method().is_safe() {
            return pass(route, request).await;
        }
        pausable.map_or(Ok(()), |caller| self.check_pauses(caller, &route.upstream.name))?;
        let _sending = self.sending.token();
        let response = exchange(route, request, Traffic::Effect).await?;
        Ok(response.map(|body| self.see_through(body)))
    }

    pub(super) fn cannot_read(&self, upstream: &str, caller: &Caller, why: Unreadable, mode: Mode) -> Box<Refusal> {
        let (report, refusal) = (Report::refusal(why.to_string()), Box::<Refusal>::from(why));
        self.count(upstream, &report, mode);
        let note = Note { mode, ..Note::of(&refusal) };
        let _counted = self.try_note(upstream, Err(caller), note, Some(&report), self.ledger.now());
        refusal
    }

    pub(super) fn cannot_judge(&self, action: &Action, why: Unreadable) -> Box<Refusal> {
        let report = Report::refusal(why.to_string());
        let refusal = Box::<Refusal>::from(why).about(action.digest(), None);
        self.count(&action.upstream, &report, Mode::Enforce);
        self.note(action, Note::of(&refusal), Some(&report));
        refusal
    }
}

impl From<ledger::Error> for Box<Refusal> {
    fn from(error: ledger::Error) -> Self {
        if let ledger::Error::TooManyCases(_) = error {
            return Refusal::new(Code::Unavailable, format!("The call cannot be held: {error}."));
        }
        // The cause names files, which are not the agent's business.
        tracing::error!(%error, "the ledger failed");
        Refusal::new(Code::Unavailable, "Holdpoint cannot use its ledger; its log says why.")
    }
}

/// Sends a request that is not an effect, and streams its answer back.
pub(super) async fn pass(route: &Route, request: Request<Body>) -> Answered {
    exchange(route, request, Traffic::Read).await
}

async fn exchange(route: &Route, request: Request<Body>, traffic: Traffic) -> Answered {
    let (name, timeout) = (&route.upstream.name, route.upstream.timeout);
    let span = traces::dispatch();
    let sent = tokio::time::timeout(timeout, route.send(request, traffic)).await;
    traces::passed(span, sent.as_ref().ok());
    let (unsent, failure) = match sent {
        Ok(Ok(response)) => return Ok(response),
        Ok(Err(failure)) => (failure.unsent, failure.cause),
        Err(_) => (false, format!("nothing came for {}", humantime::format_duration(timeout))),
    };
    if !unsent && matches!(traffic, Traffic::Effect) {
        return Err(precedent::unknown(&failure, false));
    }
    Err(Refusal::new(Code::UpstreamUnreachable, format!("The upstream `{name}` gave no answer: {failure}.")))
}

pub(super) fn no_permit() -> Box<Refusal> {
    Refusal::new(Code::Blocked, "The decision does not cover this call.")
}

type Answering<'a> = BoxFuture<'a, Answered>;

pub(super) fn is_read(ruling: &Ruling, manner: &Manner) -> bool {
    spends_nothing(ruling) && (manner.safe || ruling.read_only)
}

pub(super) fn spends_nothing(ruling: &Ruling) -> bool {
    ruling.treatment == Treatment::Allow && !ruling.guards() && ruling.charges.is_empty()
}

fn discard(request: Request<Body>, refusal: Box<Refusal>) -> Answered {
    let (head, body) = request.into_parts();
    body.discard(&head.headers);
    Err(refusal)
}

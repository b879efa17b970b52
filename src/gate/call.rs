//! A request's way through the gate: read, freeze, rule, and then pass, refuse or go on as an effect.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use http::{Request, Response};

use super::{
    Authenticated, Gate, Loaded, effect::Effect, notes::Note, precedent, traces, warning::warn, witness::Witness,
};
use crate::{
    action::{Action, Caller, Unreadable},
    config::{Limits, Mode},
    decision::{Facts, Permit, Report, Verdict, decide},
    ledger::{self, journal},
    policy::{Ruling, Treatment},
    protocol::{Bounds, Code, Dialect, Manner, Plumbing, Presented, Reading, Refusal},
    telemetry::spans,
    upstream::{Body, Route, Traffic},
};

/// A request body, read up to the limit.
pub enum Intake {
    Whole(Bytes),
    TooLarge {
        start: Bytes,
        rest: Body,
    },
    /// Other bodies left it no room.
    Crowded {
        start: Bytes,
        rest: Body,
    },
}

impl Intake {
    fn whole(self, limits: &Limits) -> Result<Bytes, (Body, Unreadable)> {
        match self {
            Self::Whole(body) => Ok(body),
            Self::TooLarge { start, rest } => Err((Body::chain(start, rest), Bounds::too_large(limits.request.body))),
            Self::Crowded { start, rest } => Err((Body::chain(start, rest), Unreadable::Crowded)),
        }
    }
}

pub(super) type Answered = Result<Response<Body>, Box<Refusal>>;

impl Gate {
    /// Answers a request whose URI is relative to `route`.
    pub async fn handle(
        self: &Arc<Self>,
        loaded: Arc<Loaded>,
        route: &Route,
        who: Authenticated,
        request: Request<Intake>,
    ) -> Response<Body> {
        if spans::is_on() {
            let answer = |request| self.respond(loaded, route, who, request);
            return Box::pin(traces::traced(&route.upstream, request, answer)).await;
        }
        self.respond(loaded, route, who, request).await
    }

    async fn respond(
        self: &Arc<Self>,
        loaded: Arc<Loaded>,
        route: &Route,
        who: Authenticated,
        request: Request<Intake>,
    ) -> Response<Body> {
        // Waits are measured from here, on the runtime's clock.
        let arrived = tokio::time::Instant::now().into_std();
        let (upstream, shadow) = (&route.upstream.name, loaded.config.mode == Mode::Shadow);
        let owner = match self.enter_session(&loaded, &route.upstream, who.caller(), request.headers()) {
            Ok(owner) => owner,
            Err(refusal) => return self.refuse(upstream, &route.upstream.protocol.dialect(), &refusal),
        };
        let (dialect, answered) = match self.judge(&loaded, route, who.caller().clone(), request).await {
            Judged::Plumbing(request, plumbing, dialect) => {
                let answered = Box::pin(self.plumb(route, (who.caller(), &dialect), request, plumbing)).await;
                (dialect, answered)
            }
            Judged::Unreadable(request, why, dialect) => {
                let report = Report::refusal(why.to_string());
                let refusal: Box<Refusal> = why.into();
                let mode = loaded.config.mode;
                self.count(upstream, &report, mode);
                if shadow {
                    self.compare_shadow(upstream, &report, Verdict::Proceed);
                }
                let note = Note { mode, answered: Some(refusal.code.name()), about: None };
                let _counted = self.try_note(upstream, Err(who.caller()), note, Some(&report), self.ledger.now());
                (
                    dialect,
                    if shadow {
                        Box::pin(self.forward(route, Some(who.caller()), request)).await
                    } else {
                        discard(request, refusal)
                    },
                )
            }
            Judged::Call(action, manner, ruling) => {
                traces::action(&action);
                let dialect = manner.dialect.clone();
                if let Some(policy) = &loaded.config.shadow {
                    let shown = ruling.as_ref().map(|ruling| ruling.shown().clone()).unwrap_or_default();
                    self.rehearse(policy, &action, &shown, ruling.as_ref().ok().filter(|_| !shadow));
                }
                let concerns = ruling.iter().filter(|_| !shadow).flat_map(|ruling| ruling.concerns.clone()).collect();
                let limit = loaded.config.limits.stored_answer;
                let answered = match ruling {
                    _ if shadow => {
                        let pausable = (!ruling.is_ok_and(|ruling| is_read(&ruling, &manner))).then(|| who.caller());
                        Box::pin(self.forward(route, pausable, action.into_request().map(Body::from))).await
                    }
                    Err(why) => Err(self.cannot_judge(&action, why)),
                    Ok(ruling)
                        if is_read(&ruling, &manner)
                            && let Some(facts) = self.clear_read(&loaded, &action, &ruling).await
                            && self.tool_change(&loaded, &action).is_none() =>
                    {
                        let witness = Witness::of(self, &loaded, &action, &ruling.rules, &dialect);
                        let cleared = self.clear(&loaded, action, (&ruling, facts), arrived);
                        // Boxed, so that a held caller does not carry room for it.
                        Box::pin(read(route, cleared, witness)).await
                    }
                    Ok(ruling) => {
                        Box::pin(Effect::new(self, loaded, action, manner, ruling, arrived).run(Some(who))).await
                    }
                };
                let answered = answered.map(|response| warn(response, &dialect, concerns, limit));
                (dialect, answered)
            }
        };
        let response = answered.unwrap_or_else(|refusal| self.refuse(upstream, &dialect, &refusal));
        self.note_session(upstream, owner, response.headers());
        response
    }

    /// The one place where a refusal becomes a response.
    pub fn refuse(&self, upstream: &str, dialect: &Dialect, refusal: &Refusal) -> Response<Body> {
        let (code, case) = (refusal.code.name(), refusal.case.map(tracing::field::display));
        self.metrics.refusals.with_label_values(&[upstream, code]).inc();
        tracing::info!(upstream, code, rule = refusal.rule.as_deref(), case, "refused a call");
        traces::refusal(refusal);
        dialect.refuse(refusal).map(Body::from)
    }

    async fn judge(
        self: &Arc<Self>,
        loaded: &Arc<Loaded>,
        route: &Route,
        caller: Caller,
        request: Request<Intake>,
    ) -> Judged {
        /// Reading more than this would keep the worker's other connections waiting.
        const QUICK: usize = 256 << 10;
        let (mut head, intake) = request.into_parts();
        let (upstream, protocol) = (route.upstream.name.clone(), route.upstream.protocol);
        let request = match intake.whole(&loaded.config.limits) {
            Ok(body) => Request::from_parts(head, body),
            Err((body, why)) => {
                Presented::take(&mut head.headers);
                return Judged::Unreadable(Request::from_parts(head, body), why, protocol.dialect());
            }
        };
        let quick = request.body().len() <= QUICK && !request.headers().contains_key(http::header::CONTENT_ENCODING);
        let judge = move |gate: &Self, loaded @ Loaded { config, .. }: &Loaded| match protocol.read(
            caller,
            upstream,
            request,
            config.limits.request,
        ) {
            Reading::Plumbing(request, plumbing, dialect) => Judged::Plumbing(request, plumbing, dialect),
            Reading::Unreadable(request, why, dialect) => Judged::Unreadable(request.map(Body::from), why, dialect),
            Reading::Call(call) => {
                let shown = match call.presented.show(|text| loaded.verify(text)) {
                    Ok(shown) => shown,
                    Err(why) => {
                        return Judged::Unreadable(call.draft.request.map(Body::from), why, call.manner.dialect);
                    }
                };
                let action = Action::freeze(call.draft, &config.privacy, gate.ledger.identity().secret());
                let action = Box::new(action.on_behalf_of(shown.requesters()));
                let ruling = config.enforced.rule_showing(&action, &shown);
                Judged::Call(action, call.manner, ruling)
            }
        };
        if quick {
            return judge(self, loaded);
        }
        let (gate, loaded, turn) = (self.clone(), loaded.clone(), Box::pin(self.judging.clone().acquire_owned()).await);
        let judged = tokio::task::spawn_blocking(move || (judge(&gate, &loaded), drop(turn)).0).await;
        judged.unwrap_or_else(|failure| std::panic::resume_unwind(Box::new(failure)))
    }

    /// Decides on a read, and journals it.
    fn clear(
        &self,
        loaded: &Loaded,
        action: Box<Action>,
        (ruling, facts): (&Ruling, Facts),
        arrived: Instant,
    ) -> Result<Permit, Box<Refusal>> {
        let now = self.ledger.now();
        let decision = decide(ruling, &facts, &loaded.config.trust, now);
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

async fn read(route: &Route, cleared: Result<Permit, Box<Refusal>>, witness: Option<Box<Witness>>) -> Answered {
    let request = cleared?.into_request().map(Body::from);
    match witness {
        Some(witness) => Box::pin(witness.read(request)).await,
        None => exchange(route, request, Traffic::Read).await,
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

enum Judged {
    Call(Box<Action>, Manner, Result<Ruling, Unreadable>),
    Plumbing(Request<Bytes>, Plumbing, Dialect),
    Unreadable(Request<Body>, Unreadable, Dialect),
}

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

//! The one path by which an effect reaches a tool. It runs in a task of its own, so it outlives its caller.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header, response::Parts};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body as _, Frame};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Gate,
    call::Answered,
    delivery::{Caller, Courier, Piece},
    precedent,
    readback::Reader,
    room::{AnswerRoom, Share},
    sessions::{Line, Resumed},
    traces,
    witness::Witness,
};
use crate::{
    decision::Permit,
    ledger::{Claim, Delivery, Error, record::CallState},
    protocol::{Code, Dialect, Follower, IDEMPOTENCY_KEY, Outcome, Refusal},
    telemetry::spans::Span,
    upstream::{Body, Route, Traffic, describe},
};

pub(super) struct Flight {
    pub gate: Arc<Gate>,
    pub route: Arc<Route>,
    pub dialect: Dialect,
    /// The largest answer that is stored.
    pub keep: usize,
    pub witness: Option<Box<Witness>>,
    pub reader: Option<Box<Reader>>,
}

impl Flight {
    /// `arrived` is when the call came, unless it has been waiting.
    pub async fn dispatch(
        self,
        permit: Permit,
        claim: Claim,
        line: Option<Line>,
        arrived: Option<Instant>,
    ) -> Answered {
        let (reply, answer) = oneshot::channel();
        let sending = self.gate.sending.clone();
        let attempt =
            Attempt { flight: self, claim, caller: Caller::Waiting(reply), line, cancelled: false, cutoff: None };
        // A spawn would copy a bare future a dozen times.
        sending.spawn(Box::pin(attempt.run(permit, arrived, traces::dispatch())));
        let (answered, courier) = answer.await.map_err(|_| precedent::unknown("Holdpoint failed meanwhile", false))?;
        courier.into_iter().for_each(Courier::arrive);
        answered
    }

    /// A shared ledger may be away. The caller is kept waiting only for a while, but the outcome is kept for its retry.
    async fn finish(
        &self,
        claim: Claim,
        outcome: Outcome,
        caller: &mut Caller,
        unrecorded: impl Fn() -> Box<Refusal>,
    ) -> Result<Delivery, Error> {
        let give_up = async {
            sleep(OUTAGE_PATIENCE).await;
            Box::pin(refuse(std::mem::replace(caller, Caller::Gone), &self.dialect, unrecorded())).await;
            self.gate.stopping.cancelled().await;
        };
        tokio::select! {
            biased;
            finished = self.gate.ledger.finish(claim, outcome) => finished,
            () = give_up => Err(Error::Lost),
        }
    }

    /// Acts on the outcome, and waits for the disk if the call's answer is stored. If `caller` leaves meanwhile, the
    /// wait ends, so that the answer counts as lost before a repeat can come.
    async fn record(&mut self, finished: Result<Delivery, Error>, caller: &mut Caller) -> Result<Delivery, Error> {
        let delivery = finished?;
        let call = delivery.call();
        if let CallState::Unknown { cause } = &call.state {
            self.gate.metrics.unknown_outcomes.with_label_values(&[&*call.upstream]).inc();
            let case = call.case.map(tracing::field::display);
            tracing::warn!(upstream = &*call.upstream, call = call.summary, case, cause, "an outcome is unknown");
        }
        self.reader.take().into_iter().for_each(|reader| reader.start(&self.gate, call));
        let attests = !call.attests.is_empty() && !call.wants_readback();
        let receipt = if attests { Box::pin(self.gate.attest(call, None)).await } else { None };
        if let Some(written) = receipt.or(call.is_stored().then(|| delivery.written())) {
            tokio::select! {
                biased;
                durable = self.gate.ledger.durable(written) => durable?,
                () = caller.hangs_up() => {}
            }
        }
        Ok(delivery)
    }

    async fn witness(&mut self, outcome: &Outcome) {
        if let Some(witness) = &mut self.witness {
            Box::pin(witness.see(outcome)).await;
        }
    }

    /// The client will ask for the rest of the stream, and the answer may pass by then.
    async fn await_resumption(mut self, unknown: Delivery, mut line: Line) {
        let Ok(Some(resumed)) = timeout(self.route.upstream.timeout, Line::next(Some(&mut line), true)).await else {
            return;
        };
        let outcome = Outcome::resumed(resumed.response);
        self.witness(&outcome).await;
        let settled = self.gate.ledger.turn().await.and_then(|turn| turn.settle(&unknown, outcome)).transpose();
        if let Some(settled) = settled {
            match self.record(settled, &mut Caller::Gone).await {
                Ok(delivery) => Courier::new(self.gate.clone(), delivery).arrive(),
                Err(error) => tracing::error!(%error, "cannot record an answer that came on a resumed stream"),
            }
        }
    }
}

/// How long an answer waits for a shared ledger that is away.
pub(super) const OUTAGE_PATIENCE: Duration = Duration::from_secs(20);
/// How long an answer may take to arrive whole before it is passed on in pieces.
const LINGER: Duration = Duration::from_millis(20);
/// How long a server has to answer a call that was cancelled. Some never do.
const AFTER_CANCEL: Duration = Duration::from_secs(5);

struct Attempt {
    flight: Flight,
    claim: Claim,
    caller: Caller,
    line: Option<Line>,
    cancelled: bool,
    /// When to stop listening, now that nobody is waiting.
    cutoff: Option<Instant>,
}

/// How an attempt ended, with whatever the caller has not been given yet.
struct Ending {
    outcome: Outcome,
    head: Option<Parts>,
    /// `None` if the response did not arrive whole.
    rest: Option<Body>,
    /// Why nothing was sent.
    unsent: Option<String>,
    resumable: bool,
    resumed: Option<Resumed>,
}

impl Attempt {
    async fn run(mut self, permit: Permit, arrived: Option<Instant>, span: Span) {
        let (gate, route) = (self.flight.gate.clone(), self.flight.route.clone());
        if let Err(error) = self.secure(&gate).await {
            // A journal that has stopped for good cannot say so, and the next start finds the call unknown.
            let _unrecorded = gate.ledger.release(self.claim);
            return reply(self.caller, Err(error.into()), None);
        }
        let request = self.prepare(permit);
        arrived.inspect(|arrived| gate.metrics.added_latency.observe(arrived.elapsed().as_secs_f64()));
        let sent = self.attend(pin!(route.send(request, Traffic::Effect))).await;
        let mut share = Share::default();
        let ending = match sent {
            Ok(Ok(response)) => self.follow(response, &mut share).await,
            Ok(Err(failure)) if failure.unsent => Ending { unsent: Some(failure.cause), ..Outcome::NotRun.into() },
            Ok(Err(failure)) => Outcome::Unknown(failure.cause).into(),
            Err(ending) => *ending,
        };
        if self.conclude(ending, span).await && share.is_held() {
            // Nobody has waited for the disk, and the journal has a copy of the answer until then.
            let _reported = gate.ledger.flushed().await;
        }
    }

    /// A slow disk is just when callers give up and retry, so a hang-up does not wait for it to be recorded.
    async fn secure(&mut self, gate: &Gate) -> Result<(), Error> {
        tokio::select! {
            biased;
            () = self.caller.hangs_up() => {}
            secured = gate.ledger.secure(&self.claim) => return secured,
        }
        let grace = self.flight.route.upstream.timeout;
        self.go_on_alone(grace);
        let secured = gate.ledger.secure(&self.claim).await;
        self.cutoff = Instant::now().checked_add(grace);
        secured
    }

    fn prepare(&self, permit: Permit) -> Request<Body> {
        let (mut request, call) = (permit.into_request().map(Body::from), self.claim.call());
        let headers = request.headers_mut();
        if let Dialect::Mcp(_) = self.flight.dialect {
            // The answer has to be read on its way through.
            headers.remove(header::ACCEPT_ENCODING);
        }
        self.flight.witness.iter().for_each(|witness| witness.prepare(headers));
        let key = call.quoted_key.as_ref().or(call.keys.first()).filter(|_| self.flight.route.upstream.honours_keys);
        if let Some(key) = key.and_then(|key| HeaderValue::try_from(key).ok()) {
            headers.insert(IDEMPOTENCY_KEY, key);
        }
        request
    }

    /// Passes the response on as it comes, all but the piece that completes it.
    async fn follow(&mut self, response: Response<Body>, share: &mut Share) -> Ending {
        let (head, mut body) = response.into_parts();
        let mut follower = self.flight.dialect.follow(&head, body.size_hint().exact(), self.flight.keep);
        let (mut head, mut held) = (Some(head), Vec::new());
        let mut linger = Instant::now() + LINGER;
        let rest = loop {
            if body.is_end_stream() {
                break Ok(Body::from(share.house(joined(held))));
            }
            if share.lacks(follower.weight().0) {
                match Box::pin(self.make_room(share, &mut follower)).await {
                    Ok(waited) => linger += waited,
                    Err(ending) => return Ending { head, ..*ending },
                }
            }
            let lingering = head.is_some();
            let next = async {
                if lingering { timeout_at(linger, body.frame()).await.ok() } else { Some(body.frame().await) }
            };
            match self.attend(next).await.map(|next| next.map(|frame| frame.map(|it| it.map(Frame::into_data)))) {
                Err(ending) => return Ending { head, ..*ending },
                Ok(None) => {}
                Ok(Some(None)) => break Ok(Body::from(share.house(joined(held)))),
                Ok(Some(Some(Err(error)))) => break Err(describe(&*error)),
                Ok(Some(Some(Ok(Err(trailers))))) => {
                    let trailers = std::future::ready(trailers.into_trailers().ok().map(Ok));
                    break Ok(Body::stream(share.house(joined(held)), Empty::new().with_trailers(trailers)));
                }
                Ok(Some(Some(Ok(Ok(chunk))))) => {
                    // A stream with a stated length ends for the caller with its last byte, answer or not.
                    let complete = follower.feed(&chunk) || body.is_end_stream();
                    held.push(chunk);
                    if complete {
                        break Ok(Body::chain(share.house(joined(held)), body));
                    }
                    if lingering && !follower.is_stream() && follower.keeps() {
                        continue;
                    }
                }
            }
            let piece = joined(std::mem::take(&mut held));
            if let Err(ending) = self.pass_on(head.take(), if lingering { share.house(piece) } else { piece }).await {
                return *ending;
            }
        };
        let resumable = follower.is_resumable();
        let outcome = match follower.finish(rest.as_ref().err().cloned()) {
            // A server that stops a tool half-way answers with an error.
            Outcome::Ran { errored: true, .. } if self.cancelled => Outcome::Unknown(CANCELLED.into()),
            outcome => outcome,
        };
        Ending { head, rest: rest.ok(), resumable, ..outcome.into() }
    }

    /// Gives how long it took, which is no delay of the upstream's. An answer that gets no room streams through.
    async fn make_room(&mut self, share: &mut Share, follower: &mut Follower) -> Result<Duration, Box<Ending>> {
        let (room, began) = (self.flight.gate.loaded().answers.clone(), Instant::now());
        // Any other answer is kept only in case its caller leaves, which is no reason to hold it up.
        let needed = self.claim.call().is_stored()
            || self.flight.witness.is_some()
            || self.flight.reader.is_some()
            || matches!(self.flight.dialect, Dialect::Mcp(_));
        let patience = if needed { AnswerRoom::PATIENCE } else { Duration::ZERO };
        if !self.attend_with(room.widen(share, follower.weight(), patience), false).await? {
            follower.let_go();
        }
        self.cutoff = self.cutoff.map(|cutoff| cutoff.checked_add(began.elapsed()).unwrap_or(cutoff));
        Ok(began.elapsed())
    }

    async fn pass_on(&mut self, head: Option<Parts>, bytes: Bytes) -> Result<(), Box<Ending>> {
        match (head, &self.caller) {
            (Some(head), _) => self.caller.start_stream(head, bytes),
            (None, Caller::Streaming { pieces, .. }) => {
                let (pieces, gate) = (pieces.clone(), self.flight.gate.clone());
                if !self.attend(gate.hand_over(&pieces, Frame::data(bytes))).await? {
                    self.caller = Caller::Gone;
                    self.go_on_alone(self.flight.route.upstream.timeout);
                }
            }
            (None, _) => {}
        }
        Ok(())
    }

    fn attend<T>(&mut self, work: impl Future<Output = T>) -> impl Future<Output = Result<T, Box<Ending>>> {
        self.attend_with(work, true)
    }

    /// Waits for `work`, and meanwhile for the caller to leave, for an answer by another way, or if `timed` for too long.
    async fn attend_with<T>(&mut self, work: impl Future<Output = T>, timed: bool) -> Result<T, Box<Ending>> {
        let (mut work, silence) = (pin!(work), self.flight.route.upstream.timeout);
        loop {
            let limit = self.cutoff.map_or(silence, |cutoff| silence.min(cutoff - Instant::now()));
            let grace = tokio::select! {
                biased;
                () = self.caller.hangs_up() => silence,
                event = Line::next(self.line.as_mut(), self.cancelled) => match event {
                    Some(resumed) => {
                        let outcome = Outcome::resumed(resumed.response.clone());
                        return Err(Box::new(Ending { resumed: Some(resumed), ..outcome.into() }));
                    }
                    None => {
                        self.cancelled = true;
                        // Without a session, the cancellation may have been another client's.
                        if self.flight.dialect.has_session() { AFTER_CANCEL } else { silence }
                    }
                },
                done = &mut work, if !timed || !limit.is_zero() => return Ok(done),
                () = sleep(limit), if timed => {
                    let late = format!("no answer came within {}", humantime::format_duration(silence));
                    return Err(Box::new(Outcome::Unknown(if self.cancelled { CANCELLED.into() } else { late }).into()));
                }
            };
            self.go_on_alone(grace);
        }
    }

    /// Nobody waits for the answer now, so it is listened for no longer than `grace`.
    fn go_on_alone(&mut self, grace: Duration) {
        if self.cutoff.is_none()
            && let Err(error) = self.flight.gate.ledger.abandon(&mut self.claim)
        {
            tracing::error!(%error, "cannot record that a caller has left");
        }
        self.cutoff = self.cutoff.into_iter().chain(Instant::now().checked_add(grace)).min();
    }

    /// True if there is an answer, and its caller has left.
    async fn conclude(self, ending: Ending, span: Span) -> bool {
        let Self { mut flight, claim, mut caller, line, .. } = self;
        let Ending { outcome, head, rest, unsent, resumable, resumed } = ending;
        let digest = claim.call().digest;
        flight.witness(&outcome).await;
        let unrecorded = || precedent::unknown("Holdpoint could not record it", false).about(digest, None);
        let finished = flight.finish(claim, outcome, &mut caller, unrecorded).await;
        // On a resumed stream the answer passes once this returns, whatever became of the first connection.
        let mut nobody = Caller::Gone;
        let recorded = flight.record(finished, if resumed.is_some() { &mut nobody } else { &mut caller }).await;
        traces::concluded(span, recorded.as_ref().ok().map(Delivery::call));
        drop(resumed);
        let delivery = match recorded {
            Ok(delivery) => delivery,
            Err(error) => {
                tracing::error!(%error, "cannot record an outcome");
                refuse(caller, &flight.dialect, unrecorded()).await;
                return false;
            }
        };
        let call = delivery.call();
        let refusal = match (&call.state, unsent) {
            (CallState::Unknown { cause }, _) => Some(precedent::unknown(cause, call.case.is_some())),
            (_, Some(cause)) => {
                let cause = format!("The upstream `{}` cannot be reached: {cause}.", call.upstream);
                Some(Refusal::new(Code::UpstreamUnreachable, cause))
            }
            _ => None,
        };
        let refusal = refusal.map(|refusal| refusal.about(digest, call.case));
        // Where no retry depends on it, an upstream's own 502 or 504 passes like any other answer.
        let passes =
            rest.is_some() && head.as_ref().is_some_and(|head| head.status.is_server_error()) && !call.is_stored();
        let mut courier = None;
        match (refusal, line.filter(|_| resumable && call.is_unknown())) {
            (_, Some(line)) => drop(tokio::spawn(flight.await_resumption(delivery, line))),
            (Some(refusal), None) if !passes => {
                refuse(caller, &flight.dialect, refusal).await;
                return false;
            }
            _ => courier = Some(Courier::new(flight.gate.clone(), delivery)),
        }
        let left = matches!(caller, Caller::Gone);
        match (caller, head, rest) {
            (Caller::Streaming { pieces, .. }, _, Some(rest)) => {
                // A caller that has stopped reading must not keep the gate from stopping.
                tokio::spawn(async move { pieces.send(Piece::Last(rest, courier.map(Box::new))).await.is_ok() });
            }
            (caller, Some(head), Some(rest)) => reply(caller, Ok(Response::from_parts(head, rest)), courier),
            _ => {}
        }
        left
    }
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, head: None, rest: None, unsent: None, resumable: false, resumed: None }
    }
}

const CANCELLED: &str = "it was cancelled while it ran";

fn reply(caller: Caller, answered: Answered, courier: Option<Courier>) {
    if let Caller::Waiting(reply) = caller {
        let _gone = reply.send((answered, courier));
    }
}

/// Once a stream has begun, only MCP can still be told in words; any other stream is broken off.
async fn refuse(caller: Caller, dialect: &Dialect, refusal: Box<Refusal>) {
    match (caller, dialect.refuse_in_stream(&refusal)) {
        (Caller::Streaming { pieces, events: true }, Some(event)) => {
            let _gone = timeout(AFTER_CANCEL, pieces.send(Piece::Last(event.into(), None))).await;
        }
        (caller, _) => reply(caller, Err(refusal), None),
    }
}

fn joined(mut chunks: Vec<Bytes>) -> Bytes {
    if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() }
}

//! Turning the answer to a call that the gate itself carried into a receipt.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body as _, Frame};
use jiff::Timestamp;
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{
    Gate, Loaded,
    call::{Answered, no_permit, pass},
    delivery::{Piece, stream},
    room::{AnswerRoom, Share},
};
use crate::{
    action::Action,
    config::checks::{self, of_rules},
    evidence::{Testimony, Verdict},
    ledger::Written,
    policy::{Expression, Response},
    protocol::{Dialect, Follower, Outcome, wire},
    upstream::{Body, Route},
};

/// Watches one call for the rules that witness it.
pub(super) struct Witness {
    gate: Arc<Gate>,
    loaded: Arc<Loaded>,
    action: Action,
    rules: Vec<Arc<str>>,
    dialect: Dialect,
    /// A pass is dated from here, so that a slow one cannot replace a fail that came while it ran.
    since: Timestamp,
}

impl Witness {
    /// `None` unless one of `rules` has a `witness`.
    pub fn of(
        gate: &Arc<Gate>,
        loaded: &Arc<Loaded>,
        action: &Action,
        rules: &[Arc<str>],
        dialect: &Dialect,
    ) -> Option<Box<Self>> {
        of_rules(&loaded.config.checks.witnesses, rules).next()?;
        let (action, rules, dialect, since) = (action.likeness(), rules.into(), dialect.clone(), gate.ledger.now());
        Some(Box::new(Self { gate: gate.clone(), loaded: loaded.clone(), action, rules, dialect, since }))
    }

    /// Leaves the upstream only those of the caller's codings that the gate can read.
    pub fn prepare(&self, headers: &mut HeaderMap) {
        wire::keep_codings(headers, if let Dialect::Http = self.dialect { &["gzip", "deflate"] } else { &[] });
    }

    /// Files a receipt for each rule, and waits for the disk. Whatever may have run and shows no pass is a fail.
    pub async fn see(&mut self, outcome: &Outcome) {
        let response = match outcome {
            Outcome::NotRun | Outcome::Ran { interim: Some(_), .. } => return,
            Outcome::Ran { answer: Some(answer), .. } if answer.headers.contains_key("idempotent-replayed") => return,
            Outcome::Ran { status, answer, .. } => {
                let body = answer.as_ref().and_then(|answer| answer.plain(self.loaded.config.limits.stored_answer));
                let read = if let Dialect::Http = self.dialect { Response::new } else { Response::mcp };
                body.map(|body| read(status.as_u16(), body)).ok_or("its answer is too large or cannot be decoded")
            }
            Outcome::Unknown(_) => Err("its outcome is unknown"),
        };
        let mut filed = None;
        for (rule, witness) in of_rules(&self.loaded.config.checks.witnesses, &self.rules) {
            let result = match self.testify(rule, witness, response.as_ref().map_err(|why| *why)).await {
                Ok((verdict, position)) => {
                    filed = Some(position);
                    verdict.to_string()
                }
                Err(cause) => {
                    tracing::warn!(rule = &**rule, cause, "a witnessed call gave no receipt");
                    "error".into()
                }
            };
            self.gate.metrics.witnessed.with_label_values(&[rule, result.as_str()]).inc();
        }
        // An answer that turns up on a resumed stream replaces the fail for its absence.
        self.since = self.gate.ledger.now().checked_add(std::time::Duration::from_nanos(1)).unwrap_or(self.since);
        if let Some(position) = filed
            && let Err(error) = self.gate.ledger.durable(position).await
        {
            tracing::error!(%error, "cannot record a witnessed call");
        }
    }

    /// Sends a read, in a task of its own so that its answer is seen even if its caller leaves.
    pub async fn read(mut self: Box<Self>, mut request: Request<Body>) -> Answered {
        let route = self.loaded.route(&self.action.upstream).cloned().ok_or_else(no_permit)?;
        let ((reply, answer), headless) = (oneshot::channel(), request.method() == Method::HEAD);
        self.prepare(request.headers_mut());
        tokio::spawn(async move {
            let partial = [StatusCode::PARTIAL_CONTENT, StatusCode::NOT_MODIFIED];
            let (head, body) = match pass(&route, request).await {
                Ok(response) if !headless && !partial.contains(&response.status()) => response.into_parts(),
                other => return drop(reply.send(other)),
            };
            let keep = self.loaded.config.limits.stored_answer;
            let follower = self.dialect.follow(&head, body.size_hint().exact(), keep);
            if body.is_end_stream() {
                self.see(&follower.finish(None)).await;
                return drop(reply.send(Ok(http::Response::from_parts(head, body))));
            }
            let (pieces, streamed) = stream(Bytes::new());
            drop(reply.send(Ok(http::Response::from_parts(head, streamed))));
            let mut share = Share::default();
            let (outcome, rest) = tokio::select! {
                ended = relay(&route, body, follower, &pieces, (&self.loaded.answers, &mut share)) => ended,
                () = async { pieces.closed().await; sleep(route.upstream.timeout).await } => {
                    (Outcome::Unknown("its caller left".into()), None)
                }
            };
            self.see(&outcome).await;
            drop((outcome, share));
            if let Some(rest) = rest {
                let _gone = pieces.send(Piece::Last(rest, None)).await;
            }
        });
        answer.await.map_err(|_| no_permit())?
    }

    async fn testify(
        &self,
        rule: &str,
        witness: &checks::Witness,
        response: Result<&Response, &str>,
    ) -> Result<(Verdict, Written), String> {
        let subjects = self.subjects(&witness.subject, response.ok())?;
        // A run that cannot be told from the others fails, so that an odd argument hides nothing.
        let name = |check: &Expression| check.shown(&self.action, |call| Ok(vec![text_of(&check.value(call, None)?)]));
        let check = witness.check.as_ref().map(|check| name(check).map(|name| check_name(name.concat()))).transpose();
        let passed = check.clone().and_then(|_| {
            let response = response.and_then(|response| self.success(response))?;
            witness.pass.holds(&self.action, response)
        });
        if let Err(cause) = &passed {
            tracing::info!(rule, cause, "a witnessed call counts as a fail");
        }
        let (verdict, observed_at) =
            if passed == Ok(true) { (Verdict::Pass, self.since) } else { (Verdict::Fail, self.gate.ledger.now()) };
        let testimony = Testimony {
            subjects,
            kind: witness.kind.clone(),
            check: check.ok().flatten(),
            verdict,
            // However many rules witness one call, it is one observation.
            source: format!("call {}", self.action.intent()),
            observed_at,
            derived_from: None,
        };
        self.gate.observe(&self.loaded, rule, testimony).await.map(|(_, position)| (verdict, position))
    }

    /// The answer may hold credentials, as the call may.
    fn subjects(&self, subject: &Expression, response: Option<&Response>) -> Result<Vec<String>, String> {
        let subjects = subject.subjects(&self.action, response)?;
        let Some(response) = response.filter(|_| subject.reads_response()) else { return Ok(subjects) };
        let masked = response.masked(&self.loaded.config.privacy, self.gate.ledger.identity().secret());
        let safe = subject.subjects(&self.action, Some(&masked)).unwrap_or_default();
        Ok(subjects.iter().map(|subject| self.action.veil(subject, Some(&safe))).collect())
    }

    /// No condition can make a pass of an error, of part of an answer, or of an MCP task's handle.
    fn success<'a>(&self, response: &'a Response) -> Result<&'a Response, &'static str> {
        let result = response.result.as_ref().map(|result| result.view());
        let has = |name| result.is_some_and(|result| result.get(name).is_some());
        let whole = match self.dialect {
            Dialect::Http => self.action.method != "HEAD",
            Dialect::Mcp(_) if self.action.tool().is_some() => has("content") || has("structuredContent"),
            Dialect::Mcp(_) => result.is_some(),
        };
        let fine = (200..300).contains(&response.status) && response.status != 206 && !response.is_tool_error();
        (whole && fine).then_some(response).ok_or("its answer is an error, or is not the whole result")
    }
}

/// Passes a body on as it comes, and returns the piece that completes it, unless it broke off.
async fn relay(
    route: &Route,
    mut body: Body,
    mut follower: Follower,
    pieces: &mpsc::Sender<Piece>,
    (room, share): (&AnswerRoom, &mut Share),
) -> (Outcome, Option<Body>) {
    let rest = loop {
        // Letting it through unread would be a way to hide a fail.
        if share.lacks(follower.weight().0) && !room.widen(share, follower.weight(), AnswerRoom::PATIENCE).await {
            break None;
        }
        let frame = match timeout(route.upstream.timeout, body.frame()).await {
            Ok(None) => break Some(Body::default()),
            Ok(Some(Ok(frame))) => frame,
            Ok(Some(Err(_))) | Err(_) => break None,
        };
        match frame.into_data() {
            Ok(chunk) if follower.feed(&chunk) || body.is_end_stream() => break Some(Body::stream(chunk, body)),
            Ok(chunk) => {
                // A caller who stops reading must not put off the verdict for ever.
                if timeout(route.upstream.timeout, pieces.send(Piece::Frame(Frame::data(chunk)))).await.is_err() {
                    break None;
                }
            }
            Err(trailers) => {
                let trailers = std::future::ready(trailers.into_trailers().ok().map(Ok));
                break Some(Body::stream(Bytes::new(), Empty::new().with_trailers(trailers)));
            }
        }
    };
    (follower.finish(rest.is_none().then(|| "its answer broke off".into())), rest)
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// A value that a receipt could not hold as it is goes by its digest.
fn check_name(text: String) -> String {
    let fits = !text.trim().is_empty() && text.len() <= 256 && !text.contains(char::is_control);
    if fits { text } else { crate::action::Digest::of(text.as_bytes()).to_string() }
}

//! What spans say of a call. Never its path, query, arguments, headers or answer: the digest leads to the journal.

use std::collections::HashMap;

use http::{Request, Response, StatusCode};
use serde::Deserialize;

use super::Intake;
use crate::{
    action::{Action, Id, visible},
    config::Upstream,
    decision::Report,
    ledger::record::{Call, CallState},
    protocol::{Protocol, Refusal},
    telemetry::spans::{self, KeyValue, Span},
    upstream::{Body, Failure},
};

/// Runs `answer` in the span of a call, in its caller's trace.
pub(super) async fn traced<F: Future<Output = Response<Body>>>(
    upstream: &Upstream,
    request: Box<Request<Intake>>,
    answer: impl FnOnce(Box<Request<Intake>>) -> F,
) -> Response<Body> {
    let parent = parent(upstream, &request);
    let call = async {
        spans::describe_call(|| [KeyValue::new("holdpoint.upstream", upstream.name.clone())]);
        let response = answer(request).await;
        spans::describe_call(|| [status(response.status())]);
        response
    };
    spans::within_call(format!("call {}", upstream.name), &parent, call).await
}

pub(super) fn action(action: &Action) {
    spans::describe_call(|| {
        let short = |text: &str| visible(&text[..text.floor_char_boundary(128)]);
        let tool = action.tool().map(|tool| KeyValue::new("gen_ai.tool.name", short(tool)));
        let method = KeyValue::new("holdpoint.method", short(&action.method));
        [method, KeyValue::new("holdpoint.digest", action.digest().to_string())].into_iter().chain(tool)
    });
}

pub(super) fn refusal(refusal: &Refusal) {
    spans::describe_call(|| refusal.case.map(case).into_iter().chain([answered(refusal.code.name())]));
}

pub(super) fn replay() {
    spans::describe_call(|| [answered("replay")]);
}

pub(super) fn decision(report: &Report, mode: &'static str) {
    Span::since_last("decision").set(|| {
        let rule = report.rule.clone().map(|rule| KeyValue::new("holdpoint.rule", rule));
        let verdict = KeyValue::new("holdpoint.decision", report.decision.as_str());
        [verdict, KeyValue::new("holdpoint.mode", mode)].into_iter().chain(rule)
    });
}

/// `refusal` is the answer if the wait runs out.
pub(super) fn hold(refusal: &Refusal) -> Span {
    let mut span = Span::start("hold");
    span.set(|| refusal.case.map(case).into_iter().chain([KeyValue::new("holdpoint.awaits", refusal.code.name())]));
    span
}

pub(super) fn dispatch() -> Span {
    Span::client("dispatch")
}

/// Ends the dispatch of a request that is passed on without a claim. `None` if it timed out.
pub(super) fn passed(mut span: Span, sent: Option<&Result<Response<Body>, Failure>>) {
    match sent {
        Some(Ok(response)) => span.set(|| [status(response.status())]),
        Some(Err(_)) => span.fail("no_answer"),
        None => span.fail("timeout"),
    }
}

/// Ends the dispatch of an effect. `None` if its outcome could not be recorded.
pub(super) fn concluded(mut span: Span, call: Option<&Call>) {
    let Some(call) = call else { return span.fail("unknown") };
    span.set(|| call.case.map(case).into_iter().chain([KeyValue::new("holdpoint.call", call.id.to_string())]));
    match call.state {
        CallState::Ran { status: code, .. } => span.set(|| code.and_then(|code| code.try_into().ok()).map(status)),
        CallState::NotRun => span.fail("not_run"),
        CallState::Dispatching | CallState::Unknown { .. } => span.fail("unknown"),
    }
}

/// MCP carries a message's trace in `_meta`, since one HTTP request or pipe may serve many.
fn parent(upstream: &Upstream, request: &Request<Intake>) -> HashMap<String, String> {
    #[derive(Deserialize)]
    struct Message {
        params: Params,
    }
    #[derive(Deserialize)]
    struct Params {
        _meta: Fields,
    }
    #[derive(Deserialize)]
    struct Fields {
        traceparent: String,
        tracestate: Option<String>,
    }
    /// Reading more than this would keep the worker's other connections waiting.
    const QUICK: usize = 256 << 10;
    let message = match request.body() {
        Intake::Whole(body) if upstream.protocol == Protocol::Mcp && body.len() <= QUICK => {
            serde_json::from_slice::<Message>(body).ok()
        }
        _ => None,
    };
    let header = |name| Some(request.headers().get(name)?.to_str().ok()?.to_owned());
    let (parent, state) = match message.map(|message| message.params._meta) {
        Some(meta) => (Some(meta.traceparent), meta.tracestate),
        None => (header("traceparent"), header("tracestate")),
    };
    // W3C Trace Context asks that this much be passed on, and no more need be kept in each queued span.
    let fields = [("traceparent", parent), ("tracestate", state.filter(|state| state.len() <= 512))];
    fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

fn status(status: StatusCode) -> KeyValue {
    KeyValue::new("http.response.status_code", i64::from(status.as_u16()))
}

fn case(id: Id) -> KeyValue {
    KeyValue::new("holdpoint.case", id.to_string())
}

fn answered(code: &'static str) -> KeyValue {
    KeyValue::new("holdpoint.answered", code)
}

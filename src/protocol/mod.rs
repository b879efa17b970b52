//! Requests become actions, responses become outcomes, and refusals and replays become responses.

mod answer;
mod body;
mod credentials;
pub mod deployment;
pub mod hook;
mod http;
mod mcp;
mod presented;
mod refusal;
mod warning;

use std::sync::Arc;

use ::http::{HeaderMap, HeaderName, Request, Response, header};
pub use answer::{Answer, Follower, Outcome, is_event_stream};
use bytes::Bytes;
pub use credentials::{CertificateNames, Credentials, HOLDPOINT_TOKEN};
pub use mcp::{Events, Rpc, client, response_id, tools, wire};
pub use presented::{HOLDPOINT_GRANT, Presented};
pub use refusal::{Code, Refusal};
use serde::{Deserialize, Serialize};
pub use warning::{Annotator, WARNING};

use crate::action::{Arguments, Caller, Digest, Draft, Findings, Target, Unreadable, json::Canonical};

pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// An HTTP API.
    #[default]
    Http,
    /// An MCP server, over streamable HTTP or, with `command`, stdio.
    Mcp,
}

/// How much of a request is read before it is refused.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// In bytes, before and after decompression.
    pub body: usize,
    pub json_depth: usize,
}

pub enum Reading {
    Call(Box<Call>),
    /// MCP's own housekeeping, which no rule is asked about.
    Plumbing(Request<Bytes>, Plumbing, Dialect),
    Unreadable(Request<Bytes>, Unreadable, Dialect),
}

pub struct Call {
    pub draft: Draft,
    pub manner: Manner,
    pub presented: Presented,
}

/// What a call says about its own delivery. None of it enters the digest.
#[derive(Clone, Debug)]
pub struct Manner {
    pub dialect: Dialect,
    pub key: Option<String>,
    /// The protocol itself defines it as a read.
    pub safe: bool,
    pub leg: Option<Leg>,
}

/// Marks a call that answers an MCP `input_required` result.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    /// Of `requestState`, which names the interim result.
    pub state: Digest,
    /// Of `requestState` and `inputResponses`.
    pub digest: Digest,
}

pub enum Plumbing {
    /// `notifications/cancelled` for these requests.
    Cancel(Vec<Rpc>),
    /// A stream taken up again in this session; it may bring the answer to an earlier call.
    Resume(Option<String>),
    ListTools,
    Other,
}

/// How to talk to one caller.
#[derive(Clone, Debug)]
pub enum Dialect {
    Http,
    Mcp(Rpc),
}

impl Protocol {
    /// Reads a request whose URI is relative to its upstream.
    pub fn read(self, caller: Caller, upstream: Arc<str>, mut request: Request<Bytes>, bounds: Bounds) -> Reading {
        let mut presented = Presented::take(request.headers_mut());
        let mut dialect = self.dialect();
        let parsed = http::check_overrides(&request).and_then(|()| match self {
            Self::Http => http::read(&request, bounds),
            Self::Mcp => mcp::read(&request, bounds, &mut dialect, &mut presented),
        });
        match parsed {
            Err(why) => Reading::Unreadable(request, why, dialect),
            Ok(Parsed::Plumbing(plumbing)) => Reading::Plumbing(request, plumbing, dialect),
            Ok(Parsed::Call(call)) => {
                let ParsedCall { method, target, query, args, params, key, safe, leg, findings } = *call;
                findings.map(|findings| request.extensions_mut().insert(findings));
                presented.confidence().map(|stated| request.extensions_mut().insert(stated));
                let draft = Draft { caller, upstream, method, target, query, args, params, request };
                Reading::Call(Box::new(Call { draft, presented, manner: Manner { dialect, key, safe, leg } }))
            }
        }
    }

    /// How to talk to a caller whose request was not read.
    pub fn dialect(self) -> Dialect {
        match self {
            Self::Http => Dialect::Http,
            Self::Mcp => Dialect::Mcp(Rpc::default()),
        }
    }
}

impl Dialect {
    pub fn refuse(&self, refusal: &Refusal) -> Response<Bytes> {
        let mut response = match self {
            Self::Http => http::refuse(refusal),
            Self::Mcp(rpc) => rpc.refuse(refusal),
        };
        if let Some(theirs) = &refusal.turned_away {
            *response.status_mut() = theirs.status();
            let challenges = theirs.headers().get_all(header::WWW_AUTHENTICATE).iter();
            response.headers_mut().extend(challenges.map(|challenge| (header::WWW_AUTHENTICATE, challenge.clone())));
        }
        response
    }

    /// The refusal as the last event of a stream that is under way, where the protocol allows that.
    pub fn refuse_in_stream(&self, refusal: &Refusal) -> Option<Bytes> {
        let Self::Mcp(rpc) = self else { return None };
        Some([b"\n\nevent: message\ndata: ", &rpc.refuse(refusal).body()[..], b"\n\n"].concat().into())
    }

    pub fn has_session(&self) -> bool {
        matches!(self, Self::Mcp(rpc) if rpc.session.is_some())
    }

    /// A stored answer, marked as a replay.
    pub fn replay(&self, answer: Answer) -> Response<Bytes> {
        let mut response = match self {
            Self::Http => answer.into_response(),
            Self::Mcp(rpc) => rpc.replay(answer),
        };
        response.headers_mut().insert("idempotent-replayed", ::http::HeaderValue::from_static("true"));
        response
    }
}

/// Removes the headers that belong to one connection, so that rules never see what the tool will not.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let is_hop = |name: &&HeaderName| {
        matches!(
            name.as_str(),
            "connection" | "keep-alive" | "proxy-connection" | "proxy-authorization" | "transfer-encoding" | "upgrade"
        ) || **name == HOLDPOINT_TOKEN
    };
    while let Some(name) = headers.keys().find(is_hop).cloned() {
        if name == header::CONNECTION {
            let listed =
                headers.get_all(&name).iter().filter_map(|value| value.to_str().ok()).flat_map(|v| v.split(','));
            let listed = listed.map(str::trim).filter(|name| !name.eq_ignore_ascii_case("keep-alive"));
            for name in listed.filter_map(|name| HeaderName::try_from(name).ok()).collect::<Vec<_>>() {
                headers.remove(name);
            }
        }
        headers.remove(name);
    }
}

enum Parsed {
    Call(Box<ParsedCall>),
    Plumbing(Plumbing),
}

struct ParsedCall {
    method: String,
    target: Target,
    query: Arguments,
    args: Arguments,
    params: Option<Canonical>,
    key: Option<String>,
    safe: bool,
    leg: Option<Leg>,
    findings: Option<Findings>,
}

fn ambiguous<T>(text: impl Into<String>) -> Result<T, Unreadable> {
    Err(Unreadable::Ambiguous(text.into()))
}

/// The value of a header that servers read differently when it is repeated.
fn single<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a str>, Unreadable> {
    let mut values = headers.get_all(name).iter();
    let Some(first) = values.next() else { return Ok(None) };
    match first.to_str() {
        Ok(text) if values.all(|other| other == first) => Ok(Some(text)),
        _ => ambiguous(format!("The header `{name}` has more than one value, or is not ASCII.")),
    }
}

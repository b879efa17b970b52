//! The calls that agents can make, and what they are told.

use std::fmt;

use bytes::Bytes;
use futures_util::FutureExt;
use holdpoint::upstream::Body;
use http::{Request, Response};
use http_body_util::BodyExt;

/// Each has a path of its own in the configuration.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rule {
    Free,
    Once,
    Approved,
    Evidenced,
    Budgeted,
    Denied,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Intent {
    pub rule: Rule,
    /// Which of the two upstreams it is for.
    pub honours_keys: bool,
}

/// What a digest covers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Action {
    pub intent: Intent,
    pub header: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Call {
    pub action: Action,
    pub key: Option<u8>,
}

/// What a caller got.
pub enum Told {
    /// The tool's answer to the send with this number.
    Answer {
        send: usize,
        status: u16,
        replayed: bool,
    },
    Refused {
        code: String,
        says_it_ran: bool,
        is_warning: bool,
    },
}

impl Rule {
    pub const ALL: [Self; 6] = [Self::Free, Self::Once, Self::Approved, Self::Evidenced, Self::Budgeted, Self::Denied];

    pub fn path(self) -> &'static str {
        ["/free", "/once", "/approved", "/evidenced", "/budgeted", "/denied"][self as usize]
    }

    pub fn guards(self) -> bool {
        matches!(self, Self::Once | Self::Approved | Self::Evidenced)
    }
}

impl Intent {
    pub fn upstream(self) -> &'static str {
        if self.honours_keys { "honouring" } else { "plain" }
    }
}

impl Call {
    /// The user agent is no part of a digest, so it can tell the tool whose request this is.
    pub fn request(self, caller: usize) -> Request<Bytes> {
        let mut request = Request::post(self.action.intent.rule.path())
            .header("content-type", "application/json")
            .header("x-variant", u16::from(self.action.header))
            .header("user-agent", caller);
        if let Some(key) = self.key {
            request = request.header("idempotency-key", format!("k{key}"));
        }
        request.body(Bytes::from_static(br#"{"amount":1}"#)).unwrap()
    }

    /// Whether it is promised to be sent at most once.
    pub fn is_protected(self) -> bool {
        self.key.is_some() || self.action.intent.rule.guards()
    }
}

impl Told {
    pub fn read(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        let body = body.collect().now_or_never().expect("no answer is streamed").unwrap().to_bytes();
        let body = str::from_utf8(&body).unwrap();
        if let Some(send) = body.strip_prefix("answer to send ") {
            let replayed = head.headers.contains_key("idempotent-replayed");
            return Self::Answer { send: send.parse().unwrap(), status: head.status.as_u16(), replayed };
        }
        let refusal: serde_json::Value = serde_json::from_str(body).unwrap();
        Self::Refused {
            code: refusal["error"]["code"].as_str().unwrap().into(),
            says_it_ran: refusal["earlier"]["ran"] == true,
            is_warning: body.contains("it will count as new"),
        }
    }

    pub fn is(&self, wanted: &str) -> bool {
        matches!(self, Self::Refused { code, .. } if code == wanted)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} (variant {})", self.intent.upstream(), self.intent.rule.path(), self.header)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.action)?;
        self.key.map_or(Ok(()), |key| write!(f, " with key k{key}"))
    }
}

//! Follows an upstream's response to an effect, to learn its outcome and keep its answer.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header, response::Parts};

use super::{Dialect, Events, body, mcp};
use crate::action::Digest;

/// A whole answer, as it is stored for retries. For MCP the body is the JSON-RPC response alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Ran {
        status: StatusCode,
        /// `None` if it was too large to keep.
        answer: Option<Answer>,
        /// For an MCP `input_required` result, the digest of its `requestState`.
        interim: Option<Digest>,
        /// The answer is a JSON-RPC error.
        errored: bool,
        /// The answer says that the call did its work. For MCP, that takes a whole result without `isError`.
        succeeded: bool,
    },
    /// The upstream turned it away untouched.
    NotRun,
    /// With the cause.
    Unknown(String),
}

pub struct Follower {
    status: StatusCode,
    headers: HeaderMap,
    mcp: bool,
    /// Set where the status alone settles it.
    settled: Option<Outcome>,
    source: Source,
    keep: usize,
}

impl Dialect {
    /// `length` is the body's, if the response states it; `keep` is the most that is stored.
    pub fn follow(&self, head: &Parts, length: Option<u64>, keep: usize) -> Follower {
        let mcp = matches!(self, Self::Mcp(_));
        let settled = match head.status.as_u16() {
            401 | 425 | 429 => Some(Outcome::NotRun),
            503 if head.headers.contains_key(header::RETRY_AFTER) => Some(Outcome::NotRun),
            404 if self.has_session() => Some(Outcome::NotRun),
            502 | 504 => Some(Outcome::Unknown(format!("a gateway before the tool answered {}", head.status))),
            202 if mcp => Some(Outcome::Unknown("the server accepted it without an answer".into())),
            _ => None,
        };
        let source = if mcp && head.status.is_success() && is_event_stream(&head.headers) {
            Source::Events { events: Events::new(keep), response: None }
        } else {
            let room = length.is_none_or(|length| length <= keep as u64).then_some(keep);
            Source::Body { chunks: Vec::new(), room, remaining: length }
        };
        Follower { status: head.status, headers: head.headers.clone(), mcp, settled, source, keep }
    }
}

impl Follower {
    /// Whether the caller should see each piece the moment that it arrives.
    pub fn is_stream(&self) -> bool {
        is_event_stream(&self.headers)
    }

    /// Whether an MCP client can ask for the rest of a broken stream.
    pub fn is_resumable(&self) -> bool {
        matches!(&self.source, Source::Events { events, .. } if events.has_ids())
    }

    /// False once the answer is known to be too large.
    pub fn keeps(&self) -> bool {
        !matches!(self.source, Source::Body { room: None, .. })
    }

    /// Takes the answer for one that is too large to keep.
    pub fn let_go(&mut self) {
        match &mut self.source {
            Source::Body { chunks, room, .. } => (*chunks, *room) = (Vec::new(), None),
            Source::Events { events, .. } => events.let_go(),
        }
    }

    /// How many bytes it holds or knows to be coming, and the most that this can grow to.
    pub fn weight(&self) -> (usize, usize) {
        match &self.source {
            Source::Body { room: None, .. } => (0, 0),
            Source::Body { room: Some(room), remaining, .. } => {
                let whole = remaining.map(|remaining| self.keep - room + remaining as usize);
                (whole.unwrap_or(self.keep - room), whole.unwrap_or(self.keep))
            }
            Source::Events { events, .. } => (events.held().min(self.keep), self.keep),
        }
    }

    /// Takes the next piece of the body, and says whether it completes the answer.
    pub fn feed(&mut self, chunk: &Bytes) -> bool {
        match &mut self.source {
            Source::Body { chunks, room, remaining } => {
                *room = room.and_then(|room| room.checked_sub(chunk.len()));
                if room.is_some() {
                    chunks.push(chunk.clone())
                } else {
                    chunks.clear()
                }
                *remaining = remaining.map(|remaining| remaining.saturating_sub(chunk.len() as u64));
                *remaining == Some(0)
            }
            Source::Events { events, response } => {
                // Nothing but a result grows past the limit, and mistaking one can only prevent a second send.
                let answers =
                    |data: &Option<Bytes>| data.as_deref().is_none_or(|data| mcp::response_id(data).is_some());
                *response = events.feed(chunk).into_iter().find(answers);
                response.is_some()
            }
        }
    }

    /// The outcome, once the answer is complete or the body has ended; `broken` is why it ended early.
    pub fn finish(self, broken: Option<String>) -> Outcome {
        let Self { status, headers, mcp, settled, source, .. } = self;
        let body = match (settled, broken, source) {
            (Some(outcome), ..) => return outcome,
            (_, Some(cause), _) => return Outcome::Unknown(cause),
            (.., Source::Events { response: None, .. }) => {
                return Outcome::Unknown("its stream ended without an answer".into());
            }
            (.., Source::Events { response: Some(data), .. }) => data,
            (.., Source::Body { chunks, room, .. }) => {
                room.map(|_| if let [only] = &chunks[..] { only.clone() } else { chunks.concat().into() })
            }
        };
        match body {
            Some(body) if mcp => mcp::outcome(Answer { status, headers, body }),
            body => {
                let (answer, succeeded) =
                    (body.map(|body| Answer { status, headers, body }), !mcp && status.is_success());
                Outcome::Ran { status, answer, interim: None, errored: false, succeeded }
            }
        }
    }
}

impl Outcome {
    /// The outcome that a JSON-RPC response tells, when it comes on a later stream.
    pub fn resumed(response: Bytes) -> Self {
        mcp::outcome(Answer { status: StatusCode::OK, headers: HeaderMap::new(), body: response })
    }

    pub(super) fn ran(status: StatusCode, answer: Option<Answer>) -> Self {
        Self::Ran { status, answer, interim: None, errored: false, succeeded: false }
    }
}

impl Answer {
    pub fn into_response(self) -> Response<Bytes> {
        let mut response = Response::new(self.body);
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers);
        response
    }

    /// The body without its content coding, unless that cannot be undone within `limit` bytes.
    pub fn plain(&self, limit: usize) -> Option<Bytes> {
        match body::decode(&self.headers, &self.body, limit).ok()?.ok()? {
            std::borrow::Cow::Borrowed(_) => Some(self.body.clone()),
            std::borrow::Cow::Owned(plain) => Some(plain.into()),
        }
    }

    /// The start of the body as text, for a message.
    pub fn quote(&self) -> String {
        const MAX: usize = 2000;
        let Some(plain) = self.plain(4 << 20) else { return "(compressed)".into() };
        let text = String::from_utf8_lossy(&plain[..plain.len().min(MAX)]);
        format!("{}{}", text.trim(), if plain.len() > MAX { "…" } else { "" })
    }

    /// The status, a line for each header, an empty line and the body.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.body.len() + 256);
        bytes.extend(self.status.as_str().as_bytes());
        for (name, value) in self.headers.iter().filter(|(name, _)| *name != header::DATE) {
            [b"\n", name.as_str().as_bytes(), b":", value.as_bytes()].iter().for_each(|part| bytes.extend(*part));
        }
        bytes.extend(b"\n\n");
        bytes.extend_from_slice(&self.body);
        bytes
    }

    pub fn decode(bytes: Bytes) -> Option<Self> {
        let end = memchr::memmem::find(&bytes, b"\n\n")?;
        let mut lines = bytes[..end].split(|&byte| byte == b'\n');
        let status = StatusCode::from_bytes(lines.next()?).ok()?;
        let headers = lines.map(|line| {
            let (name, value) = line.split_at(memchr::memchr(b':', line)?);
            Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
        });
        Some(Self { status, headers: headers.collect::<Option<_>>()?, body: bytes.slice(end + 2..) })
    }
}

enum Source {
    Body {
        chunks: Vec<Bytes>,
        /// How much more is kept; `None` once the answer is too large.
        room: Option<usize>,
        remaining: Option<u64>,
    },
    Events {
        events: Events,
        response: Option<Option<Bytes>>,
    },
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    const TYPE: &[u8] = b"text/event-stream";
    let stated = headers.get(header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..TYPE.len()));
    stated.is_some_and(|stated| stated.eq_ignore_ascii_case(TYPE))
}

//! The frozen action: strict JSON, the digest and the intent.

mod caller;
mod confidence;
mod digest;
mod fields;
mod findings;
mod frozen;
mod inline;
pub mod json;
mod named;
mod path;
mod privacy;
pub mod secrets;
pub mod shell;
mod visible;

use std::sync::Arc;

use bytes::Bytes;
pub use caller::Caller;
pub use confidence::Confidence;
pub use digest::{Digest, Id};
pub use fields::{Fields, first_step};
pub use findings::{Finding, Findings};
pub use frozen::{Action, differences};
use http::Request;
use json::Canonical;
pub use named::{COMMON_TOOLS, HOOK, PATH_ARGUMENTS, anchored, normalised};
pub use path::Path;
pub use privacy::{MASK, Privacy, Secret, suggests_credential};
pub use visible::{HIDDEN, visible};

/// A call as a protocol read it, before it is frozen.
#[derive(Clone, Debug)]
pub struct Draft {
    pub caller: Caller,
    pub upstream: Arc<str>,
    /// The HTTP method, or the MCP method.
    pub method: String,
    pub target: Target,
    pub query: Arguments,
    pub args: Arguments,
    /// What an MCP tool call has in `params` besides its name, arguments and `_meta`; or a hook's surroundings.
    pub params: Option<Canonical>,
    /// The caller's own bytes, addressed relative to the upstream.
    pub request: Request<Bytes>,
}

/// The working directory in which a call runs, where its caller chose it. It travels in the request's extensions.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Folder(pub String);

#[derive(Clone, Debug)]
pub enum Target {
    Path(Path),
    Tool(String),
    /// An MCP method other than a tool call.
    Server,
}

/// A query or a body.
#[derive(Clone, Debug)]
pub enum Arguments {
    Empty,
    Json(Canonical),
    Fields(Fields),
    /// Digested as bytes. Rules cannot read it, for the reason given.
    Opaque {
        bytes: Bytes,
        why: String,
    },
    /// Sent as a form, but JSON too, which is how a server that ignores `Content-Type` reads it.
    FormOrJson(Canonical),
}

/// Why a request cannot be judged. Each text is a sentence for the caller.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    /// The gate and the tool could read it differently.
    #[error("{0}")]
    Ambiguous(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("Holdpoint is holding too many other large bodies to read this one (`limits.bodies`).")]
    Crowded,
    /// It shows a grant that cannot be checked.
    #[error("{0}")]
    Unauthorised(String),
}

impl Draft {
    pub fn path(&self) -> Option<&Path> {
        if let Target::Path(path) = &self.target { Some(path) } else { None }
    }

    pub fn tool(&self) -> Option<&str> {
        if let Target::Tool(tool) = &self.target { Some(tool) } else { None }
    }
}

/// Whether two names differ, but only as far as some decoders overlook: Go's folds case, and `ſ` and `K` with it.
#[inline]
pub fn differs_only_in_case(a: &str, b: &str) -> bool {
    fn fold_alike(a: &str, b: &str) -> bool {
        let fold = |c: char| c.to_uppercase().flat_map(char::to_lowercase);
        if a.is_ascii() && b.is_ascii() {
            a.eq_ignore_ascii_case(b)
        } else {
            a.chars().flat_map(fold).eq(b.chars().flat_map(fold))
        }
    }
    // The first letters tell nearly all names apart.
    let apart = |(a, b): (u8, u8)| (a | b).is_ascii() && !a.eq_ignore_ascii_case(&b);
    !a.bytes().next().zip(b.bytes().next()).is_some_and(apart) && a != b && fold_alike(a, b)
}

/// A caller's text, made short and inert and without any secret, for quoting in a message.
pub fn excerpt(text: &str) -> String {
    const MAX: usize = 120;
    // Cutting first would leave the start of a secret, which can no longer be recognised.
    let text = secrets::redact(&text[..text.floor_char_boundary(16 << 10)]);
    let mut quoted = String::from('`');
    for c in text.chars().take(MAX) {
        if matches!(c, '"' | '\'' | '\\') { quoted.push(c) } else { quoted.extend(c.escape_debug()) }
    }
    quoted + if text.chars().nth(MAX).is_some() { "…`" } else { "`" }
}

/// The first `N` bytes, with zeros for those that are missing.
#[inline(always)]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    #[cold]
    fn short<const N: usize>(bytes: &[u8]) -> [u8; N] {
        let mut all = [0; N];
        all[..bytes.len()].copy_from_slice(bytes);
        all
    }
    bytes.first_chunk().copied().unwrap_or_else(|| short(bytes))
}

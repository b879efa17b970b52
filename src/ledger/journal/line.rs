//! The fixed layout of one line: putting it together and taking it apart.

use std::{borrow::Cow, io::Write as _, sync::LazyLock};

use jiff::{Timestamp, fmt::temporal::DateTimePrinter};
use memchr::memmem::{self, Finder};
use serde::Serialize;

use super::{Attachment, Error, Placed, Position, marks};
use crate::action::Digest;

/// One record, whose hash and attachments have been checked.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    pub seq: u64,
    pub at: Timestamp,
    /// The record's `type`.
    pub kind: &'a str,
    /// The JSON of the `record` object.
    pub record: &'a str,
    /// The name and JSON of each attachment.
    pub attachments: [Option<(&'a str, &'a str)>; 2],
    pub placed: Placed,
    pub hash: Digest,
    pub(super) prev: Digest,
    pub(super) synced: u64,
    /// Whether the record names attachments that the line leaves out.
    pub(super) stripped: bool,
    text: &'a str,
}

/// The members that the journal puts first in each record.
pub struct Head {
    pub seq: u64,
    pub prev: Digest,
    pub synced: u64,
    pub at: Timestamp,
}

/// A record's own members, from `"type"` on, without braces.
pub struct Fields<'a>(&'a [u8]);

impl<'a> Entry<'a> {
    /// The line, without its line ending.
    pub fn line(&self, with_attachments: bool) -> Cow<'a, str> {
        if with_attachments || self.attachments[0].is_none() {
            return self.text.into();
        }
        [&self.text[..RECORD_START + self.record.len()], "}"].concat().into()
    }

    /// The JSON of the attachment with this name, and where it is.
    pub fn attachment(&self, name: &str) -> Option<(&'a str, Position)> {
        let mut all = self.attachments.iter().flatten().zip(self.placed.attachments.iter().flatten());
        all.find(|((found, _), _)| *found == name).map(|((_, json), position)| (*json, *position))
    }

    /// Whether this is one of the journal's own `segment`, `checkpoint` and `clock` records.
    pub fn is_mark(&self) -> bool {
        marks::ALL.contains(&self.kind)
    }

    /// Takes apart `bytes`, a line without its ending that begins at `start`.
    pub(super) fn parse(bytes: &'a [u8], start: Position) -> Result<Self, &'static str> {
        let text = str::from_utf8(bytes).ok().filter(|text| u32::try_from(text.len()).is_ok()).ok_or(MALFORMED)?;
        let (hash, body) = envelope(text).ok_or(MALFORMED)?;
        let (record, mut rest) = split_by_digest(body, ATTACHMENTS_FINDER.find_iter(body.as_bytes()), hash)
            .ok_or("the record does not match its hash: it was changed")?;
        let (head, kind) = head(record).ok_or(MALFORMED)?;
        let named = attached(record).unwrap_or_default();
        let mut entry = Self {
            seq: head.seq,
            at: head.at,
            kind,
            record,
            attachments: [None; 2],
            placed: Placed {
                record: start.span(RECORD_START, record.len()),
                attachments: [None; 2],
                end: start.span(text.len() + 1, 0),
            },
            hash,
            prev: head.prev,
            synced: head.synced,
            stripped: rest.is_empty() && named[0].is_some(),
            text,
        };
        if rest.is_empty() {
            return Ok(entry);
        }
        rest = rest.strip_suffix('}').ok_or(MALFORMED)?;
        for (slot, (name, digest)) in named.into_iter().flatten().enumerate() {
            let value = rest.strip_prefix(if slot == 0 { ATTACHMENTS } else { "," }).and_then(|at| member(at, name));
            let value = value.ok_or(UNBOUND)?;
            let next = named.get(slot + 1).copied().flatten().map(|(next, _)| [",\"", next, "\":"].concat());
            let ends = next.iter().flat_map(|next| memmem::find_iter(value.as_bytes(), next));
            let (json, after) = split_by_digest(value, ends, digest)
                .ok_or("an attachment does not match its digest: it was changed")?;
            entry.attachments[slot] = Some((name, json));
            entry.placed.attachments[slot] = Some(start.span(text.len() - "}}".len() - value.len(), json.len()));
            rest = after;
        }
        if rest.is_empty() && named[0].is_some() { Ok(entry) } else { Err(UNBOUND) }
    }
}

impl Position {
    /// Where the first attachment of the record at this position is, given its name and length.
    pub fn first_attachment(self, name: &str, len: u32) -> Self {
        self.after().span(ATTACHMENTS.len() + name.len() + r#""":"#.len(), len as usize)
    }
}

impl<'a> Fields<'a> {
    pub fn of(fields: &impl Serialize, scratch: &'a mut Vec<u8>) -> Result<Self, Error> {
        scratch.clear();
        scratch.shrink_to(64 << 10);
        serde_json::to_writer(&mut *scratch, fields).map_err(|cause| Error::Invalid(cause.to_string()))?;
        let members = scratch.strip_prefix(b"{").and_then(|rest| rest.strip_suffix(b"}"));
        let members = members.filter(|members| members.starts_with(TYPE.as_bytes()));
        members.map(Self).ok_or_else(|| Error::Invalid("a record must be an object that begins with `type`".into()))
    }

    /// Refuses what could not be read back, since one such line would stop every later start.
    pub fn check(&self, attachments: &[Attachment]) -> Result<(), Error> {
        let parts = || attachments.iter().map(|attachment| attachment.json.as_bytes()).chain([self.0]);
        let kind = self.0[TYPE.len()..].split(|&byte| byte == b'"').next().unwrap_or_default();
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        debug_assert!(attachments.iter().all(|it| Digest::of(it.json.as_bytes()) == it.digest));
        let cause = if marks::ALL.iter().any(|mark| kind == mark.as_bytes()) {
            "the types `segment`, `checkpoint` and `clock` are reserved"
        } else if attachments.len() > 2 || !attachments.iter().all(|attachment| is_plain(attachment.name)) {
            "a record takes at most two attachments, with plain names"
        } else if parts().any(|part| memchr::memchr2(b'\n', 0, part).is_some()) {
            "a record and its attachments must be JSON on one line"
        } else if parts().map(<[u8]>::len).sum::<usize>() > 1 << 31 {
            "a record and its attachments must be under 2 GiB"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(cause.into()))
    }
}

/// Adds to `out` the line that will begin at `start`, and returns its hash.
pub fn write(
    out: &mut Vec<u8>,
    start: Position,
    head: &Head,
    fields: &Fields,
    attachments: &[Attachment],
) -> (Digest, Placed) {
    let base = out.len();
    push(out, [HASH]);
    out.resize(out.len() + DIGEST_LEN, b'0');
    push(out, [RECORD]);
    // Writing to a `Vec` cannot fail.
    let _ = head
        .prev
        .with_text(|prev| write!(out, r#"{{"seq":{},"prev":"{prev}","synced":{},"at":""#, head.seq, head.synced));
    let _ = DateTimePrinter::new().print_timestamp(&head.at, &mut *out);
    push(out, ["\","]);
    out.extend_from_slice(fields.0);
    for (slot, attachment) in attachments.iter().enumerate() {
        let lead = if slot == 0 { ATTACHED } else { "," };
        attachment.digest.with_text(|digest| push(out, [lead, "\"", attachment.name, "\":\"", digest, "\""]));
    }
    let close = if attachments.is_empty() { "}" } else { "}}" };
    push(out, [close]);

    let record = &out[base + RECORD_START..];
    let (hash, record) = (Digest::of(record), start.span(RECORD_START, record.len()));
    hash.with_text(|text| out[base + HASH.len()..][..DIGEST_LEN].copy_from_slice(text.as_bytes()));

    let mut spans = [None; 2];
    for (slot, (attachment, span)) in attachments.iter().zip(&mut spans).enumerate() {
        push(out, [if slot == 0 { ATTACHMENTS } else { "," }, "\"", attachment.name, "\":"]);
        *span = Some(start.span(out.len() - base, attachment.json.len()));
        push(out, [attachment.json]);
    }
    push(out, [close, "\n"]);
    (hash, Placed { record, attachments: spans, end: start.span(out.len() - base, 0) })
}

/// The `type` of a record that was read back by its position.
pub fn kind_of(record: &str) -> Option<&str> {
    head(record).map(|(_, kind)| kind)
}

const HASH: &str = r#"{"hash":""#;
const RECORD: &str = r#"","record":"#;
const TYPE: &str = r#""type":""#;
const ATTACHED: &str = r#","attached":{"#;
const ATTACHMENTS: &str = r#","attachments":{"#;
const DIGEST_LEN: usize = "blake3:".len() + 64;
const RECORD_START: usize = HASH.len() + DIGEST_LEN + RECORD.len();
const MALFORMED: &str = "this is not a journal line as Holdpoint writes it";
const UNBOUND: &str = "the attachments are not the ones that the record names";
static ATTACHMENTS_FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(ATTACHMENTS));

fn push<const N: usize>(out: &mut Vec<u8>, parts: [&str; N]) {
    for part in parts {
        out.extend_from_slice(part.as_bytes());
    }
}

/// Splits `text` at whichever of `ends`, or its own end, leaves a first part that hashes to `digest`.
///
/// A separator can also occur inside a value. The hash, which is needed anyway, tells the real one in a single pass.
fn split_by_digest(text: &str, ends: impl Iterator<Item = usize>, digest: Digest) -> Option<(&str, &str)> {
    let mut hasher = blake3::Hasher::new();
    let mut hashed = 0;
    let end = ends.chain([text.len()]).find(|&end| {
        hasher.update(&text.as_bytes()[hashed..end]);
        hashed = end;
        Digest::from(hasher.finalize()) == digest
    });
    text.split_at_checked(end?)
}

/// The line's hash, and all from the record up to the line's last brace.
fn envelope(text: &str) -> Option<(Digest, &str)> {
    let (hash, rest) = text.strip_prefix(HASH)?.split_at_checked(DIGEST_LEN)?;
    Some((hash.parse().ok()?, rest.strip_prefix(RECORD)?.strip_suffix('}')?))
}

fn head(record: &str) -> Option<(Head, &str)> {
    let (seq, rest) = record.strip_prefix(r#"{"seq":"#)?.split_once(',')?;
    let (prev, rest) = rest.strip_prefix(r#""prev":""#)?.split_at_checked(DIGEST_LEN)?;
    let (synced, rest) = rest.strip_prefix(r#"","synced":"#)?.split_once(',')?;
    let (at, rest) = rest.strip_prefix(r#""at":""#)?.split_once('"')?;
    let (kind, _) = rest.strip_prefix(',')?.strip_prefix(TYPE)?.split_once('"')?;
    let seq = seq.parse().ok().filter(|seq| (1..u64::MAX).contains(seq))?;
    Some((Head { seq, prev: prev.parse().ok()?, synced: synced.parse().ok()?, at: at.parse().ok()? }, kind))
}

/// The names and digests in the record's last member, if that is `attached`.
fn attached(record: &str) -> Option<[Option<(&str, Digest)>; 2]> {
    let (rest, last) = last_digest(record.strip_suffix("}}")?)?;
    if rest.ends_with(ATTACHED) {
        return Some([Some(last), None]);
    }
    let (rest, first) = last_digest(rest.strip_suffix(',')?)?;
    rest.ends_with(ATTACHED).then_some([Some(first), Some(last)])
}

/// Takes `"name":"digest"` off the end of `text`.
fn last_digest(text: &str) -> Option<(&str, (&str, Digest))> {
    let text = text.strip_suffix('"')?;
    let (rest, digest) = text.split_at_checked(text.len().checked_sub(DIGEST_LEN)?)?;
    let (rest, name) = rest.strip_suffix("\":\"")?.rsplit_once('"')?;
    Some((rest, (name, digest.parse().ok()?)))
}

/// What follows `"name":`.
fn member<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.strip_prefix('"')?.strip_prefix(name)?.strip_prefix("\":")
}

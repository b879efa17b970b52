//! Finds tokens and private keys in text, in time proportional to its length.
//!
//! Escapes and line wraps are taken out first (`flat`). One pass then looks for the start of every format, as written
//! and as base64 or hex would spell it (`needles`), and each hit is confirmed in place (`shape`), through a `view` that
//! decodes only the bytes that it is asked for.

mod flat;
mod formats;
mod literals;
mod needles;
mod placeholder;
mod shape;
mod view;

use std::{borrow::Cow, ops::Range};

use flat::Flat;
use formats::FORMATS;
use literals::find_literals;
pub use literals::{CREDENTIAL_FIELD, OPTIONAL, is_literal};
use shape::Shape;
use view::{Encoding, Run, View};

/// Where a text holds a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub kind: &'static str,
    pub range: Range<usize>,
}

/// The kinds that are looked for by default.
pub fn kinds() -> impl Iterator<Item = &'static str> {
    FORMATS.chunk_by(|a, b| a.kind == b.kind).map(|formats| formats[0].kind)
}

/// The prefixes after which any long word is worth masking in a command, even one that is no finding.
pub(super) fn telling_prefixes() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().flat_map(|format| &format.prefixes[..format.telling]).copied()
}

/// The secrets of the default kinds, in order and without overlaps.
pub fn find(text: &[u8]) -> Vec<Found> {
    const SHORTEST: usize = 20;
    let mut found = Vec::new();
    if text.len() < SHORTEST {
        return found;
    }
    let flat = Flat::of(text);
    // No stretch is read twice for one format, however many prefixes it holds.
    let mut read_to = [0; FORMATS.len()];
    let mut runs = Vec::new();
    needles::search(&flat.text, |at, needle| {
        // A prefix that reaches the end of that stretch starts another secret, whose first letters were read with it.
        let prefix_end = at + (8 * needle.prefix.len()).div_ceil(needle.encoding as usize);
        if prefix_end < read_to[needle.format] {
            return;
        }
        runs.resize(FORMATS.len(), Run::default());
        let format = &FORMATS[needle.format];
        let mut confirm = |within: Range<usize>| {
            let view = View::new(&flat.text, within, needle.encoding, at, needle.lead);
            format
                .confirm(view, needle.prefix, &mut runs[needle.format])
                .map(|(range, real)| (view.source(range), real))
        };
        // Lines that were joined may be a list of tokens, or one encoded value and whatever follows it.
        let (all, line) = (0..flat.text.len(), flat.line_around(at));
        let candidate = match (needle.encoding, &format.shape) {
            (_, Shape::Pem | Shape::Putty) => confirm(all),
            (Encoding::Plain, _) => confirm(line),
            _ if line.end == all.end => confirm(all),
            _ => confirm(all).or_else(|| confirm(0..line.end)),
        };
        if let Some((range, real)) = candidate {
            read_to[needle.format] = range.end;
            found.extend(real.then_some(Found { kind: format.kind, range }));
        }
    });
    flat.restore(found)
}

/// The same, and those of the [`OPTIONAL`] kinds if `optional`. These may overlap the others.
pub fn find_with(text: &[u8], optional: bool) -> Vec<Found> {
    with_literals(find(text), text, optional)
}

pub(super) fn with_literals(mut found: Vec<Found>, text: &[u8], optional: bool) -> Vec<Found> {
    if optional {
        found.extend(find_literals(text));
        found.sort_by_key(|found| found.range.start);
    }
    found
}

/// `text` with the name of each secret's kind in place of its value.
pub fn redact(text: &str) -> Cow<'_, str> {
    replace(text, &find(text.as_bytes()), label)
}

pub(super) fn label(kind: &str, _value: &str) -> String {
    format!("[{kind}]")
}

/// Replaces what was `found` in `text`; `with` gets the kind and the value.
pub fn replace<'a>(text: &'a str, found: &[Found], with: impl Fn(&str, &str) -> String) -> Cow<'a, str> {
    if found.is_empty() {
        return text.into();
    }
    let (mut out, mut copied) = (String::with_capacity(text.len()), 0);
    for Found { kind, range } in found {
        let start = text.floor_char_boundary(range.start).max(copied);
        let end = text.ceil_char_boundary(range.end);
        if start < end {
            out.extend([&text[copied..start], &with(kind, &text[start..end])]);
            copied = end;
        }
    }
    (out + &text[copied..]).into()
}

#[cfg(test)]
mod tests;

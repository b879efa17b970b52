//! Strict JSON, kept as canonical text.
//!
//! Two documents have the same canonical text exactly when they hold the same value: members are sorted, white space
//! is gone, and each string and number has one spelling. Numbers are exact at any size. Nothing builds a tree, so a
//! document takes about as much memory as its text.

mod canonical;
mod number;
mod scalars;
mod view;

use std::{fmt, ops::Range};

pub(super) use scalars::{Scalar, Step, each_scalar};
pub use view::{Items, Json, Members, Value};
use wide::u8x16;

use super::padded;

/// One JSON value in canonical form.
#[derive(Clone)]
pub struct Canonical {
    text: String,
    /// Where some members' values lie, in order, so that a reader can skip them unread.
    long_values: Vec<Range<usize>>,
    /// False if no key at any depth is a built-in name for a credential.
    may_name_credential: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("it is not valid JSON: {cause} at byte {at}")]
    Syntax { cause: &'static str, at: usize },
    #[error("the key {0} appears twice in one object")]
    DuplicateKey(String),
    #[error("it nests deeper than {0} levels")]
    TooDeep(usize),
}

impl Canonical {
    pub fn parse(bytes: &[u8], max_depth: usize) -> Result<Self, JsonError> {
        let text =
            str::from_utf8(bytes).map_err(|e| JsonError::Syntax { cause: "invalid UTF-8", at: e.valid_up_to() })?;
        canonical::canonicalise(text, max_depth).map_err(|error| *error)
    }

    pub fn empty_object() -> Self {
        Self::assembled("{}".into())
    }

    pub fn view(&self) -> Json<'_> {
        Json::of(self)
    }

    /// For text that was put together with [`push_string`] and [`push_object`].
    pub(crate) fn assembled(text: String) -> Self {
        Self { text, long_values: Vec::new(), may_name_credential: true }
    }
}

impl PartialEq for Canonical {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Canonical {}

impl fmt::Debug for Canonical {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// Appends `text` as a canonical JSON string.
pub fn push_string(out: &mut String, mut text: &str) {
    out.push('"');
    loop {
        let (plain, rest) = text.split_at(plain_run(text.as_bytes()));
        out.push_str(plain);
        let Some(special) = rest.chars().next() else { break };
        push_char(out, special);
        text = &rest[1..];
    }
    out.push('"');
}

/// Appends an object whose members come in a fixed order; `push_value` appends each value.
pub fn push_object<K: AsRef<str>, V>(
    out: &mut String,
    members: impl IntoIterator<Item = (K, V)>,
    mut push_value: impl FnMut(&mut String, &str, V),
) {
    push_list(out, ['{', '}'], members, |out, (key, value)| {
        push_string(out, key.as_ref());
        out.push(':');
        push_value(out, key.as_ref(), value);
    });
}

pub fn push_array<V>(out: &mut String, items: impl IntoIterator<Item = V>, push_item: impl FnMut(&mut String, V)) {
    push_list(out, ['[', ']'], items, push_item);
}

fn push_list<V>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = V>,
    mut push_item: impl FnMut(&mut String, V),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        push_item(out, item);
    }
    out.push(close);
}

fn push_char(out: &mut String, c: char) {
    match c {
        '"' => out.push_str("\\\""),
        '\\' => out.push_str("\\\\"),
        '\n' => out.push_str("\\n"),
        '\r' => out.push_str("\\r"),
        '\t' => out.push_str("\\t"),
        '\0'..='\x1f' => {
            out.push_str("\\u00");
            out.extend([c as u32 >> 4, c as u32 & 15].into_iter().filter_map(|digit| char::from_digit(digit, 16)));
        }
        _ => out.push(c),
    }
}

/// How many leading bytes need no escape in a JSON string.
#[inline(always)]
fn plain_run(bytes: &[u8]) -> usize {
    let mut at = 0;
    loop {
        // The zeros past the end are control characters, so they end the run.
        let block = u8x16::from_array(padded(&bytes[at..]));
        let equal = |byte| block.simd_eq(u8x16::splat(byte));
        let special = (equal(b'"') | equal(b'\\') | block.min(u8x16::splat(0x1f)).simd_eq(block)).to_bitmask();
        if special != 0 {
            return at + special.trailing_zeros() as usize;
        }
        at += 16;
    }
}

#[cfg(test)]
mod tests;

//! Unsigned claims and their files.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use unicode_normalization::UnicodeNormalization;

use super::Options;
use crate::{
    action::excerpt,
    evidence::{CLOCK_SKEW, json},
};

/// One unsigned statement. Nothing vouches for any of its fields.
#[derive(Debug, Clone, Default, PartialEq, PartialOrd)]
pub struct Claim {
    pub id: String,
    pub assertion: String,
    pub origin: Option<String>,
    pub derived_from: Option<String>,
    pub subject: Option<String>,
    pub kind: Option<String>,
    /// In seconds, and below zero if it is dated in the future.
    pub age: Option<f64>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClaimError {
    #[error("expected JSON or JSON Lines: {0}")]
    NotJson(String),
    #[error("the entry on line {line} is not a claim: {why}")]
    Malformed { line: usize, why: String },
    #[error(
        "claim {id:.80?} asserts {assertion:.80?}, which is neither for nor against: write `pass` or `fail`, or use `holdpoint reconcile` for other values"
    )]
    NoSide { id: String, assertion: String },
    #[error(
        "the values {0:.80?} and {1:.80?} differ only in letter case, width or a full stop: spell them alike if they are one state"
    )]
    NearlyEqual(String, String),
}

/// Reads a JSON array, JSON Lines, or one object with `claims` and perhaps `options`.
pub fn read_claims(text: &[u8], now: Timestamp) -> Result<(Vec<Claim>, Options), ClaimError> {
    let mut items = json::items(text).map_err(|error| ClaimError::NotJson(error.to_string()))?;
    let malformed = |item: &RawValue, why: String| {
        let before = &text[..item.get().as_ptr().addr() - text.as_ptr().addr()];
        // The parser's own position is counted from the start of the entry.
        let why = why.rsplit_once(" at line ").map_or(why.as_str(), |(why, _)| why).into();
        ClaimError::Malformed { line: 1 + memchr::memchr_iter(b'\n', before).count(), why }
    };
    let mut options = Options::default();
    if let [only] = items[..] {
        let set: Set = parse(only).map_err(|why| malformed(only, why))?;
        (items, options) = (set.claims.unwrap_or(items), set.options);
    }
    let claim = |item: &RawValue| parse::<Entry>(item)?.claim(now);
    let claims = items.into_iter().map(|item| claim(item).map_err(|why| malformed(item, why)));
    Ok((claims.collect::<Result<_, _>>()?, options))
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Set<'a> {
    #[serde(borrow)]
    claims: Option<Vec<&'a RawValue>>,
    #[serde(default)]
    options: Options,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Entry {
    claim_id: Value,
    assertion: Value,
    attest: Attest,
    derived_from: Option<Value>,
    subject: Option<Value>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Attest {
    origin: Option<Value>,
    #[serde(alias = "derivedFrom")]
    derived_from: Option<Value>,
    subject: Option<Value>,
    kind: Option<Value>,
    observed_at_age_s: Option<Value>,
    observed_at: Option<Timestamp>,
}

impl Entry {
    fn claim(self, now: Timestamp) -> Result<Claim, String> {
        let Self { claim_id, assertion, attest, derived_from, subject } = self;
        if derived_from.or(subject).is_some() {
            return Err("`derived_from` and `subject` belong inside `attest`".into());
        }
        if attest.observed_at_age_s.is_some() && attest.observed_at.is_some() {
            return Err("give `observed_at` or `observed_at_age_s`, not both".into());
        }
        let dated = attest.observed_at.map(|at| match now.duration_since(at) {
            age if age < -CLOCK_SKEW => age.as_secs_f64(),
            age => age.as_secs_f64().max(0.0),
        });
        let seconds = |age: String| {
            let number = age.parse().ok().filter(|age: &f64| age.is_finite());
            number.ok_or_else(|| format!("`observed_at_age_s` is {age:.80?}, which is not a number of seconds"))
        };
        Ok(Claim {
            id: name(claim_id).ok_or("`claim_id` is empty")?,
            assertion: name(assertion).ok_or("`assertion` is empty")?,
            origin: attest.origin.and_then(name),
            derived_from: attest.derived_from.and_then(name),
            subject: attest.subject.and_then(text),
            kind: attest.kind.and_then(text),
            age: attest.observed_at_age_s.and_then(text).map(seconds).transpose()?.or(dated),
        })
    }
}

/// The error names the key at fault.
fn parse<'a, T: Deserialize<'a>>(item: &'a RawValue) -> Result<T, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(item.get())).map_err(|error| {
        match error.path().iter().next() {
            Some(_) => format!("in {}, {}", excerpt(&error.path().to_string()), error.inner()),
            None => error.inner().to_string(),
        }
    })
}

/// An accent can be saved in two ways, which must not make two origins of one.
fn name(value: Value) -> Option<String> {
    text(value).map(|text| text.nfc().collect())
}

/// One spelling for each value, so that `7`, `7.0` and `"7"` are alike.
fn text(mut value: Value) -> Option<String> {
    value.sort_all_objects();
    let text = match value {
        Value::Null => return None,
        Value::String(text) => text.trim().into(),
        Value::Number(number) if number.is_f64() => number.as_f64()?.to_string(),
        other => other.to_string(),
    };
    (!text.is_empty()).then_some(text)
}

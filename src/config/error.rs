//! What is wrong with a file, where, and what to change.

use std::{fmt, path::PathBuf};

use serde_saphyr::{Error as Yaml, Location, MessageFormatter, UserMessageFormatter};

use crate::action::excerpt;

/// Reads `file:line:column: cause: suggestion`. It never quotes a whole line, which could hold a credential.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    pub file: PathBuf,
    /// Line and column, from 1.
    pub position: Option<(u64, u64)>,
    pub message: String,
}

/// An [`Error`] that does not know its file yet.
#[derive(Debug)]
pub struct Problem {
    pub(super) at: Location,
    pub message: String,
}

/// Says that nothing has this name, and what has a similar one.
pub fn no_such<'a>(noun: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    format!("there is no {noun} {}: {}", excerpt(name), suggest(name, known))
}

/// Names the known word that `word` is closest to, or lists them if none is close.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 20;
    let known: Vec<_> = known.into_iter().collect();
    let word: String = word.to_lowercase().chars().take(100).collect();
    let distances = known.iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    match distances.min() {
        None => "none is configured".into(),
        Some((distance, name)) if distance <= (word.chars().count() / 3).max(1) => format!("did you mean `{name}`?"),
        Some(_) => {
            let more = if known.len() > MAX_LISTED { ", …" } else { "" };
            format!("expected one of `{}`{more}", known[..known.len().min(MAX_LISTED)].join("`, `"))
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some((line, column)) => write!(f, "{}:{line}:{column}: {}", self.file.display(), self.message),
            None => write!(f, "{}: {}", self.file.display(), self.message),
        }
    }
}

impl From<Yaml> for Problem {
    fn from(error: Yaml) -> Self {
        let unknown = |what, word: &str, known: &[&str]| {
            format!("unknown {what} {}: {}", excerpt(word), suggest(word, known.iter().copied()))
        };
        let cause = error.original_error();
        let plain = || UserMessageFormatter.format_message(cause);
        let message = match cause {
            Yaml::SerdeUnknownField { field, .. } if field.starts_with('/') => {
                format!("unknown key {}: write several paths as `[/a, /b]`", excerpt(field))
            }
            Yaml::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
            Yaml::SerdeUnknownVariant { variant, .. } if variant == "~" => NO_VALUE.into(),
            Yaml::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
            Yaml::SerdeMissingField { field, .. } => format!("`{field}` is missing here: add it"),
            Yaml::DuplicateMappingKey { key, .. } => {
                format!("the key {} is given twice: keep one", excerpt(key.as_deref().unwrap_or_default()))
            }
            Yaml::NullIntoString { .. } => NO_VALUE.into(),
            Yaml::InvalidBooleanStrict { .. } | Yaml::InvalidScalar { ty: "boolean", .. } => {
                "expected `true` or `false`".into()
            }
            Yaml::InvalidScalar { .. } => "expected a whole number, 0 or more, without quotes".into(),
            Yaml::Unexpected { expected: "mapping start", .. } => {
                "expected keys and values, as in `key: value` with a plain space".into()
            }
            Yaml::Unexpected { expected: "sequence start", .. } => "expected a list: start each item with `- `".into(),
            Yaml::Unexpected { expected: "string scalar", .. } => {
                "expected one piece of text: put it in single quotes if it starts with `[` or `{`".into()
            }
            Yaml::NonFiniteFloat { .. } => "YAML takes this for a number out of range: put it in quotes".into(),
            Yaml::UnsupportedTag { .. } => TAG.into(),
            Yaml::UnknownAnchor { .. } => "YAML takes a leading `*` for an alias: put a glob in quotes".into(),
            Yaml::MultipleDocuments { .. } => "a second YAML document starts here: remove the `---`".into(),
            Yaml::ExternalMessage { .. } => format!(
                "this is not YAML ({}): indent with spaces, and put single quotes around a value that holds `: ` or \
                 starts with `\"`, `*` or `!`",
                plain()
            ),
            _ => plain().into(),
        };
        Self { at: error.location().unwrap_or(Location::UNKNOWN), message }
    }
}

pub(super) const NO_VALUE: &str = "this key has no value: give one, or remove the key";
pub(super) const TAG: &str = "YAML takes a leading `!` for a tag: put the whole value in single quotes";

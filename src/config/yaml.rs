//! The kinds of value that Holdpoint's YAML files are made of.

use std::{
    borrow::Cow,
    cmp::Ordering,
    fmt,
    ops::{Deref, DerefMut, RangeInclusive},
    time::Duration,
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use serde_saphyr::{Location, Spanned};

use super::{
    Problem, Source,
    error::{NO_VALUE, no_such},
};
use crate::action::excerpt;

/// A value and its place in the file. It reads and compares as the value.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    at: Location,
}

/// A key that may be left out. Unlike with `Option`, a key without a value is not the same as no key: a `when:` or
/// `path:` that lost its value must not widen a rule.
pub struct Optional<T>(Option<At<T>>);

/// One piece of text, or a list of them.
pub enum List {
    One(String),
    /// YAML took it for a number or a boolean, so its spelling has to be looked up.
    Typed,
    Many(Vec<At<String>>),
}

/// A length of time, such as `1h30m`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

/// A number of bytes, such as `16MiB`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub usize);

/// For `deserialize_with`: a section whose entries are all commented out is empty.
pub fn section<'de, T: Default + Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl<T> At<T> {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { at: self.at, message: message.into() }
    }

    pub fn refuse<U>(&self, message: impl Into<String>) -> Result<U, Problem> {
        Err(self.problem(message))
    }

    /// Another value, blamed on the same place.
    pub fn with<U>(&self, value: U) -> At<U> {
        At { value, at: self.at }
    }

    pub fn line(&self) -> u64 {
        self.at.line()
    }

    /// The file's text before the value, and the value as it was typed.
    pub fn spelling<'a>(&self, source: &'a Source) -> (&'a str, &'a str) {
        source.spelling(self.at).unwrap_or_default()
    }
}

impl At<String> {
    /// Refuses what cannot serve as a name in messages, metrics and the journal.
    pub fn as_name(&self) -> Result<&str, Problem> {
        if self.is_empty() || self.len() > 128 || self.trim() != self.value || self.contains(char::is_control) {
            return self.refuse("a name is 1 to 128 bytes on one line, with no space at either end");
        }
        Ok(self)
    }

    /// For a name that is none of the `known` ones.
    pub fn unknown<'a>(&self, noun: &str, known: impl IntoIterator<Item = &'a str>) -> Problem {
        self.problem(no_such(noun, self, known))
    }

    pub fn among<'a>(&self, noun: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> Result<(), Problem> {
        if known.clone().into_iter().any(|it| it == self.value) { Ok(()) } else { Err(self.unknown(noun, known)) }
    }
}

impl<T: Copy> Optional<T> {
    pub fn or(&self, default: T) -> T {
        self.as_ref().map_or(default, |given| given.value)
    }
}

impl<T: Copy + PartialOrd + fmt::Display> Optional<T> {
    pub fn within(&self, range: RangeInclusive<T>, default: T) -> Result<T, Problem> {
        match self.as_ref().filter(|given| !range.contains(&given.value)) {
            Some(given) => given.refuse(format!("give a number from {} to {}", range.start(), range.end())),
            None => Ok(self.or(default)),
        }
    }
}

impl Optional<Span> {
    pub fn above_zero(&self) -> Result<Option<Duration>, Problem> {
        match &self.0 {
            Some(span) if span.0.is_zero() => span.refuse("this cannot be zero: give a duration such as `10m`"),
            span => Ok(span.as_ref().map(|span| span.0)),
        }
    }
}

impl Optional<List> {
    /// Empty if the key was left out.
    pub fn items(&self, source: &Source) -> Vec<At<String>> {
        self.0.as_ref().map(|list| list.items(source)).unwrap_or_default()
    }

    /// The same without their places.
    pub fn texts(&self, source: &Source) -> Vec<String> {
        self.items(source).into_iter().map(|item| item.value).collect()
    }

    /// Each must be one of the `known` names.
    pub fn among<'a>(
        &self,
        noun: &str,
        known: impl IntoIterator<Item = &'a str> + Clone,
        source: &Source,
    ) -> Result<Vec<String>, Problem> {
        self.some_items(source)?.into_iter().map(|name| name.among(noun, known.clone()).map(|()| name.value)).collect()
    }

    /// As [`items`](Self::items), where an empty list would mean something else than no list.
    pub fn some_items(&self, source: &Source) -> Result<Vec<At<String>>, Problem> {
        match (&self.0, self.items(source)) {
            (Some(list), items) if items.is_empty() => {
                list.refuse("an empty list matches nothing: add a value, or remove the key to match anything")
            }
            (_, items) => Ok(items),
        }
    }
}

impl At<List> {
    fn items(&self, source: &Source) -> Vec<At<String>> {
        match &self.value {
            List::One(text) => vec![self.with(text.clone())],
            List::Typed => vec![self.with(self.spelling(source).1.into())],
            List::Many(items) => items.clone(),
        }
    }

    pub fn some_items(&self, source: &Source) -> Result<Vec<At<String>>, Problem> {
        let items = self.items(source);
        if items.is_empty() { self.refuse("an empty list matches nothing: add a value") } else { Ok(items) }
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const MAX: Duration = Duration::from_hours(100 * 365 * 24);
        let (quoted, lower) = (excerpt(&text), text.to_lowercase());
        if text.parse::<f64>().is_ok_and(|number| number != 0.0) {
            return Err(format!("{quoted} has no unit: write `{text}s` for seconds, or use `ms`, `m`, `h` or `d`"));
        }
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!("{quoted} could be minutes or months: write `m` for minutes, or count days with `d`"));
        }
        match humantime::parse_duration(&lower) {
            Ok(duration) if duration <= MAX => Ok(Self(duration)),
            Ok(_) => Err(format!("{quoted} is over 100 years: give a shorter duration")),
            Err(_) => Err(format!("{quoted} is not a duration: write one such as `500ms`, `10m`, `1h30m` or `7d`")),
        }
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
        bytes
            .map(Self)
            .ok_or_else(|| format!("{} is not a size: write one such as `512KiB` or `16MiB`", excerpt(&text)))
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Deref for Optional<T> {
    type Target = Option<At<T>>;

    fn deref(&self) -> &Option<At<T>> {
        &self.0
    }
}

impl<T> DerefMut for Optional<T> {
    fn deref_mut(&mut self) -> &mut Option<At<T>> {
        &mut self.0
    }
}

impl<T> From<At<T>> for Optional<T> {
    fn from(given: At<T>) -> Self {
        Self(Some(given))
    }
}

impl<T> Default for Optional<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: PartialEq> PartialEq for At<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for At<T> {}

impl<T: Ord> PartialOrd for At<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Ord> Ord for At<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.value.cmp(&other.value)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::deserialize(deserializer).map(|spanned| Self { value: spanned.value, at: spanned.defined })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Optional<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        At::deserialize(deserializer).map(|given| Self(Some(given)))
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor)
    }
}

struct ListVisitor;

/// A visitor's methods for what YAML takes for a number or a boolean. They all give `$value`.
macro_rules! visit_typed {
    ($value:expr) => {
        visit_typed!($value; visit_bool bool, visit_i64 i64, visit_u64 u64, visit_i128 i128, visit_u128 u128, visit_f64 f64);
    };
    ($value:expr; $($visit:ident $type:ty),*) => {$(
        fn $visit<E>(self, _: $type) -> Result<Self::Value, E> {
            Ok($value)
        }
    )*};
}
pub(super) use visit_typed;

impl<'de> de::Visitor<'de> for ListVisitor {
    type Value = List;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or a list of texts: put quotes around a glob that starts with `{`")
    }

    visit_typed!(List::Typed);

    fn visit_str<E>(self, text: &str) -> Result<List, E> {
        Ok(List::One(text.into()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<List, E> {
        Err(E::custom(NO_VALUE))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<List, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(List::Many)
    }
}

macro_rules! schema {
    ($(impl$(<$inner:ident>)? for $type:ty = |$generator:pat_param| $schema:expr;)*) => {$(
        impl$(<$inner: JsonSchema>)? JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )*};
}

schema! {
    impl<T> for At<T> = |generator| generator.subschema_for::<T>();
    impl<T> for Optional<T> = |generator| generator.subschema_for::<T>();
    impl for List = |_| json_schema!({ "type": ["string", "array"], "items": { "type": "string" } });
    impl for Span = |_| json_schema!({ "type": "string", "pattern": "^([0-9.]+ *[a-zA-Z]+ *)+$" });
    impl for Size = |_| json_schema!({ "type": ["string", "integer"] });
}

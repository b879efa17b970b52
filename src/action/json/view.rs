//! Reads values out of canonical text, without copying it.

use std::{borrow::Cow, fmt};

use super::{Canonical, plain_run};

/// A value inside a [`Canonical`] document.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    text: &'a str,
    document: &'a Canonical,
}

pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(Cow<'a, str>),
    Array(Items<'a>),
    Object(Members<'a>),
}

/// What follows an opening bracket or a comma.
pub struct Items<'a>(Json<'a>);

pub struct Members<'a>(Items<'a>);

impl<'a> Json<'a> {
    pub(super) fn of(document: &'a Canonical) -> Self {
        Self { text: &document.text, document }
    }

    pub fn text(self) -> &'a str {
        self.text
    }

    pub fn value(self) -> Value<'a> {
        match self.text.as_bytes().first() {
            Some(b'{') => Value::Object(self.members()),
            Some(b'[') => Value::Array(self.items()),
            Some(b'"') => Value::String(unquote(self.text)),
            Some(b't') => Value::Bool(true),
            Some(b'f') => Value::Bool(false),
            Some(b'n') | None => Value::Null,
            Some(_) => Value::Number(self.text),
        }
    }

    pub fn is_object(self) -> bool {
        self.text.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.text.starts_with('[')
    }

    pub fn is_null(self) -> bool {
        self.text == "null"
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        self.text.starts_with('"').then(|| unquote(self.text))
    }

    /// The members of an object; none for any other value.
    pub fn members(self) -> Members<'a> {
        Members(self.inside('{'))
    }

    /// The items of an array; none for any other value.
    pub fn items(self) -> Items<'a> {
        self.inside('[')
    }

    /// The values directly inside an object or an array.
    pub fn children(self) -> impl Iterator<Item = Json<'a>> {
        self.members().map(|(_, value)| value).chain(self.items())
    }

    pub fn get(self, key: &str) -> Option<Json<'a>> {
        self.members().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Every key at any depth, found without reading the values. It may also give text from inside a string, and gives
    /// only the end of a key that holds a quote; so it serves to rule keys out.
    pub fn possible_keys(self) -> impl Iterator<Item = &'a str> {
        memchr::memchr_iter(b':', self.text.as_bytes()).filter_map(move |colon| {
            let before = self.text[..colon].strip_suffix('"')?;
            Some(&before[before.bytes().rposition(|byte| byte == b'"')? + 1..])
        })
    }

    /// False only if no key in it is a built-in name for a credential.
    pub(in crate::action) fn may_name_credential(self) -> bool {
        self.document.may_name_credential
    }

    fn inside(self, open: char) -> Items<'a> {
        Items(Self { text: self.text.strip_prefix(open).filter(|rest| rest.len() > 1).unwrap_or_default(), ..self })
    }

    /// Where it starts in its document.
    fn offset(self) -> usize {
        self.text.as_ptr().addr().wrapping_sub(self.document.text.as_ptr().addr())
    }

    /// The length of the value with which it starts, if the document has that on record.
    fn known_len(self) -> Option<usize> {
        let long = &self.document.long_values;
        Some(long[long.binary_search_by_key(&self.offset(), |value| value.start).ok()?].len())
    }
}

impl From<Json<'_>> for Canonical {
    fn from(json: Json<'_>) -> Self {
        let (start, long) = (json.offset(), &json.document.long_values);
        let inside = long[long.partition_point(|value| value.start <= start)..].iter();
        let inside = inside.take_while(|value| value.start < start + json.text.len());
        Self {
            text: json.text.into(),
            long_values: inside.map(|value| value.start - start..value.end - start).collect(),
            may_name_credential: json.may_name_credential(),
        }
    }
}

impl PartialEq for Json<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Json<'_> {}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text)
    }
}

impl<'a> Items<'a> {
    /// Takes a value of this length, and the mark after it.
    fn take_value(&mut self, length: usize) -> Option<Json<'a>> {
        let (text, rest) = self.0.text.split_at(length);
        self.0.text = rest.get(1..)?;
        Some(Json { text, ..self.0 })
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Json<'a>;

    fn next(&mut self) -> Option<Json<'a>> {
        self.take_value(value_len(self.0.text.as_bytes()))
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Json<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rest = &mut self.0;
        let plain = plain_run(rest.0.text.as_bytes().get(1..)?);
        let key = match rest.0.text.as_bytes().get(1 + plain)? {
            b'"' => rest.take_value(plain + 2)?.text[1..=plain].into(),
            _ => unquote(rest.next()?.text),
        };
        let length = rest.0.known_len().unwrap_or_else(|| value_len(rest.0.text.as_bytes()));
        Some((key, rest.take_value(length)?))
    }
}

fn value_len(text: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b',' | b':' | b']' | b'}' if depth == 0 => break,
            b'"' => at += string_len(&text[at..]) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}

#[inline]
pub(super) fn string_len(text: &[u8]) -> usize {
    let mut at = 1;
    loop {
        at += plain_run(&text[at..]) + 1;
        if text[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
}

fn unquote(string: &str) -> Cow<'_, str> {
    let inside = &string[1..string.len() - 1];
    if plain_run(inside.as_bytes()) == inside.len() {
        return inside.into();
    }
    // Canonical text holds only escapes that every JSON reader takes.
    serde_json::from_str::<String>(string).unwrap_or_default().into()
}

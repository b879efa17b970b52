//! Reading JSON that only has one meaning.

use serde::de::{Deserialize, DeserializeOwned, Error, IgnoredAny};
use serde_json::value::RawValue;

use crate::action::json::Canonical;

/// Parses `json`, refusing a repeated key at any depth: its signer may have meant the other value.
pub fn strict<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    Canonical::parse(json, MAX_DEPTH).map_err(Error::custom)?;
    serde_json::from_slice(json)
}

/// The items of one value, a JSON array or JSON Lines.
pub fn items(text: &[u8]) -> serde_json::Result<Vec<&RawValue>> {
    items_as(text)
}

/// How many [`items`] there are, which takes no memory to tell.
pub fn count(text: &[u8]) -> serde_json::Result<usize> {
    items_as::<IgnoredAny>(text).map(|items| items.len())
}

fn items_as<'a, T: Deserialize<'a>>(text: &'a [u8]) -> serde_json::Result<Vec<T>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut items = Vec::new();
    for value in serde_json::Deserializer::from_slice(text).into_iter::<&RawValue>() {
        match value? {
            array if array.get().starts_with('[') => items.extend(serde_json::from_str::<Vec<T>>(array.get())?),
            item => items.push(serde_json::from_str(item.get())?),
        }
    }
    Ok(items)
}

const MAX_DEPTH: usize = 64;

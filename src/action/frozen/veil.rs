//! Keeping a call's credentials out of the texts that rules make from it.

use super::{Action, Masks};
use crate::action::{MASK, suggests_credential};

impl Action {
    /// The call as the journal has it, if that hides part of its arguments, or of its headers where those matter.
    pub fn without_credentials(&self, headers: bool) -> Option<Self> {
        let part = if headers { &self.text } else { &self.text[..self.shared] };
        let mut masked = (self.secret.is_some() && part.contains(MASK)).then(|| Self::thaw(&self.text))??;
        // A commit or a UUID looks like a token, but issuers must be able to name it.
        let is_id = |value: &[u8]| value.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
        for (name, value) in self.request.headers() {
            if !suggests_credential(name.as_str()) && [36, 40, 64].contains(&value.len()) && is_id(value.as_bytes()) {
                masked.draft.request.headers_mut().insert(name, value.clone());
            }
        }
        Some(masked)
    }

    /// `text` with its secrets masked. If that is not among the `safe` ones, it goes by its keyed hash.
    pub fn veil(&self, text: &str, safe: Option<&[String]>) -> String {
        let shown = self.mask(text).into_owned();
        if safe.is_none_or(|safe| safe.contains(&shown)) { shown } else { self.keyed_hash(text) }
    }

    /// A thawed action has no credential to hide, and no key.
    pub fn keyed_hash(&self, text: &str) -> String {
        self.secret.clone().map_or_else(|| text.into(), |secret| Masks { secret, optional: false }.of(text))
    }
}

//! Tells a secret from what documents and tests write in its place.
//!
//! Where a format has no fixed length, the text next to a secret is read as part of it. So a placeholder's word clears
//! only the characters that the secret cannot do without.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// Whether these very characters are no secret.
pub(super) fn is_placeholder(body: &[u8]) -> bool {
    WORDS.is_match(body) || is_published(body) || !has_random_stretch(body, body.len())
}

/// Whether so many characters in a row are no placeholder's, whatever stands before and after them.
pub(super) fn has_real_stretch(text: &[u8], length: usize) -> bool {
    WORDS.split(text).any(|piece| has_random_stretch(piece, length))
}

static WORDS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i-u)example|x{5,}|placeholder|redacted|changeme|your[_-]|0{8,}").expect("the pattern is valid")
});

/// The starts of the keys that Stripe prints in its manual and that Azure's emulator comes with.
pub(super) fn is_published(body: &[u8]) -> bool {
    ["4eC39HqLyjWD", "Eby8vdM02xNO"].iter().any(|start| body.starts_with(start.as_bytes()))
}

/// In a random stretch, a good part of the characters neither repeat the one before nor count on from it.
fn has_random_stretch(text: &[u8], length: usize) -> bool {
    let is_foreseeable = |at: usize| usize::from(text[at].wrapping_sub(text[at - 1]) <= 1);
    let mut foreseeable = 0;
    (1..text.len()).any(|end| {
        foreseeable += is_foreseeable(end);
        if end >= length {
            foreseeable -= is_foreseeable(end + 1 - length);
        }
        end + 1 >= length && foreseeable * 4 < length * 3
    })
}

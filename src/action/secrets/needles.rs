//! One search for the start of every format in every encoding.

use std::sync::LazyLock;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};

use super::{formats::FORMATS, view::Encoding};
use crate::action::padded;

pub(super) struct Needle {
    /// An index into [`FORMATS`].
    pub format: usize,
    pub prefix: &'static str,
    pub encoding: Encoding,
    /// How many bits of the prefix lie before the needle, in a character that it shares with other text.
    pub lead: isize,
    /// Its text as a little-endian word, and the bits of such a word that it covers.
    text: u64,
    mask: u64,
}

/// Calls `hit` with the start of every needle in `text`, in order.
pub(super) fn search(text: &[u8], mut hit: impl FnMut(usize, &Needle)) {
    let Needles { filter, buckets } = &*NEEDLES;
    let mut start = 0;
    while start < text.len() {
        start += quiet_blocks(&text[start..], filter);
        let rest = &text[start..];
        let span: [u8; BLOCK + LONGEST] = padded(rest);
        let mut passed = (0..BLOCK).fold(0, |bits, at| bits | u32::from(filter[slot(&span[at..])]) << at);
        while passed != 0 {
            let at = passed.trailing_zeros() as usize;
            passed &= passed - 1;
            let (word, alike) = (u64::from_le_bytes(padded(&span[at..])), &buckets[slot(&span[at..]) % BUCKETS]);
            alike.iter().filter(|needle| word & needle.mask == needle.text).for_each(|needle| hit(start + at, needle));
        }
        start += BLOCK;
    }
}

/// The length of the leading blocks in which no needle starts. By itself, its loop stays in registers.
#[inline(never)]
fn quiet_blocks(text: &[u8], filter: &Filter) -> usize {
    let is_quiet = |span: &&[u8; BLOCK + 3]| (0..BLOCK).fold(0, |any, at| any | filter[slot(&span[at..])]) == 0;
    let mut rest = text;
    while rest.first_chunk().filter(is_quiet).is_some() {
        rest = &rest[BLOCK..];
    }
    text.len() - rest.len()
}

const BLOCK: usize = 8;
/// Needles are cut to this length, so that one comparison checks each.
const LONGEST: usize = 8;
const SLOT_BITS: u32 = 16;
const BUCKETS: usize = 512;

/// 1 in the slot of each needle, and 0 in nearly all others.
type Filter = [u8; 1 << SLOT_BITS];

struct Needles {
    filter: Box<Filter>,
    /// By slot, the shortest first.
    buckets: [Vec<Needle>; BUCKETS],
}

/// A hash of the first three bytes, which is as short as a needle gets.
#[inline(always)]
fn slot(text: &[u8]) -> usize {
    (u32::from_le_bytes(padded(text)).wrapping_mul(0x9e37_7900) >> (32 - SLOT_BITS)) as usize
}

static NEEDLES: LazyLock<Needles> = LazyLock::new(|| {
    let mut all = Needles { filter: Box::new([0; _]), buckets: [const { Vec::new() }; _] };
    for (format, prefixes) in FORMATS.iter().map(|format| format.prefixes).enumerate() {
        for prefix in prefixes {
            for (text, encoding, lead) in spellings(prefix) {
                assert!(text.len() >= 3, "`{prefix}` is too short to have a slot");
                let (slot, mask) = (slot(text.as_bytes()), u64::MAX >> (64 - 8 * text.len()));
                let text = u64::from_le_bytes(padded(text.as_bytes()));
                all.filter[slot] = 1;
                all.buckets[slot % BUCKETS].push(Needle { format, prefix, encoding, lead, text, mask });
            }
        }
    }
    all.buckets.iter_mut().for_each(|bucket| bucket.sort_by_key(|needle| needle.mask));
    all
});

fn spellings(prefix: &str) -> Vec<(String, Encoding, isize)> {
    let mut all = vec![
        (prefix.to_owned(), Encoding::Plain, 0),
        (const_hex::encode(prefix), Encoding::Hex, 0),
        (const_hex::encode_upper(prefix), Encoding::Hex, 0),
    ];
    // Base64 spells a prefix in three ways, by how many bytes of its group come before it.
    for (before, first, lead) in [("", 0, 0), (" ", 2, 4), ("  ", 3, 2)] {
        let bytes = [before, prefix].concat();
        let whole = first..(bytes.len() * 8 / 6).min(first + 6);
        let alphabets = [STANDARD_NO_PAD.encode(&bytes), URL_SAFE_NO_PAD.encode(&bytes)];
        all.extend(alphabets.map(|text| (text[whole.clone()].to_owned(), Encoding::Base64, lead)));
    }
    all.iter_mut().for_each(|(text, ..)| text.truncate(LONGEST));
    all.dedup();
    all
}

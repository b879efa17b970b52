//! Reads single bytes out of plain, base64 or hex text, counted from where a prefix starts.

use std::ops::Range;

/// Its value is the number of bits in one character.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Plain = 8,
    Base64 = 6,
    Hex = 4,
}

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    text: &'a [u8],
    /// Where `text` starts in the whole.
    offset: usize,
    pub encoding: Encoding,
    /// The bit at which byte 0 starts.
    origin: isize,
}

/// Bytes that were found to fit, as bits of the whole text, and how many bits a character had.
#[derive(Clone, Default)]
pub(super) struct Run(Range<isize>, isize);

impl<'a> View<'a> {
    /// Byte 0 starts `lead` bits before the character `at`.
    pub fn new(whole: &'a [u8], within: Range<usize>, encoding: Encoding, at: usize, lead: isize) -> Self {
        let origin = (at - within.start).cast_signed() * encoding as isize - lead;
        Self { offset: within.start, text: &whole[within], encoding, origin }
    }

    /// Zero outside the encoded text.
    #[inline]
    pub fn get(self, index: isize) -> u8 {
        let read = || {
            let bit = usize::try_from(self.origin + index * 8).ok()?;
            let pair = |at: usize| self.text.get(at..)?.first_chunk::<2>().copied();
            match self.encoding {
                Encoding::Plain => self.text.get(bit / 8).copied(),
                Encoding::Hex => pair(bit / 4).and_then(|[high, low]| Some(hex_digit(high)? << 4 | hex_digit(low)?)),
                Encoding::Base64 => {
                    let [high, low] = pair(bit / 6)?.map(|byte| SEXTETS[usize::from(byte)]);
                    ((high | low) < 64).then(|| high << (2 + bit % 6) | low >> (4 - bit % 6))
                }
            }
        };
        read().unwrap_or(0)
    }

    pub fn has(self, at: isize, word: &str) -> bool {
        word.bytes().zip(at..).all(|(byte, index)| self.get(index) == byte)
    }

    /// Where the bytes that `fit` end, at most `max` of them from `start`.
    pub fn run(self, start: isize, max: isize, fit: impl Fn(u8) -> bool) -> isize {
        let limit = start.saturating_add(max);
        (start..limit).find(|&index| !fit(self.get(index))).unwrap_or(limit)
    }

    /// The same, without reading again what the `last` run with this `fit` has read.
    pub fn run_after(self, last: &mut Run, start: isize, max: isize, fit: impl Fn(u8) -> bool) -> isize {
        let width = self.encoding as isize;
        let first = self.offset.cast_signed() * width + self.origin + start * 8;
        let known = if last.1 == width && last.0.contains(&first) && (first - last.0.start) % 8 == 0 {
            let in_view = last.0.end.min((self.offset + self.text.len()).cast_signed() * width);
            ((in_view - first) / 8).clamp(0, max)
        } else {
            0
        };
        let end = self.run(start + known, max - known, fit);
        *last = Run(first..first + (end - start) * 8, width);
        end
    }

    pub fn bytes(self, range: Range<isize>) -> Vec<u8> {
        range.map(|index| self.get(index)).collect()
    }

    /// The characters that hold any bit of these bytes.
    pub fn source(self, range: Range<isize>) -> Range<usize> {
        let [start, end] = [range.start, range.end].map(|index| (self.origin + index * 8).max(0).cast_unsigned());
        self.offset + start / self.encoding as usize..self.offset + end.div_ceil(self.encoding as usize)
    }
}

/// In either alphabet.
pub(super) fn is_base64(byte: u8) -> bool {
    SEXTETS[usize::from(byte)] < 64
}

pub(super) fn hex_digit(byte: u8) -> Option<u8> {
    char::from(byte).to_digit(16).map(|digit| digit as u8)
}

static SEXTETS: [u8; 256] = {
    let (mut table, mut value) = ([u8::MAX; 256], 0);
    while value < 64 {
        table[b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"[value] as usize] = value as u8;
        value += 1;
    }
    (table[b'-' as usize], table[b'_' as usize]) = (62, 63);
    table
};

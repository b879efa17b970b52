//! The strict reader: JSON text in, canonical text out, in one pass.
//!
//! Most of a document is spelled canonically already. Such stretches are only checked, and then copied in one piece.

use std::ops::Range;

use super::{
    Canonical, JsonError,
    number::{MAX_ZEROS, push_number},
    plain_run, push_char,
};
use crate::action::{excerpt, padded, privacy::may_name_credential};

pub(super) fn canonicalise(text: &str, max_depth: usize) -> Result<Canonical, Box<JsonError>> {
    let mut reader = Reader {
        text,
        copied: 0,
        out: String::with_capacity(text.len()),
        members: Vec::with_capacity(16),
        scratch: String::new(),
        long_values: Vec::new(),
        may_name_credential: false,
        max_depth,
    };
    let end = reader.value(0, 0)?;
    let (end, _) = reader.peek(end);
    if end < text.len() {
        return error("text after the value", end);
    }
    reader.copy_to(end);
    let Reader { out, long_values, may_name_credential, .. } = reader;
    Ok(Canonical { text: out, long_values, may_name_credential })
}

/// Its methods take an offset into `text`, and give the one after what they have read.
struct Reader<'a> {
    text: &'a str,
    /// What has been read from here on is canonical, and not in `out` yet.
    copied: usize,
    out: String,
    /// The members of every object that is still open, outermost first.
    members: Vec<Member>,
    scratch: String,
    long_values: Vec<Range<usize>>,
    may_name_credential: bool,
    max_depth: usize,
}

type Read<T = usize> = Result<T, Box<JsonError>>;

/// Offsets into the output.
#[derive(Clone, Copy)]
struct Member {
    /// The key's first bytes, which nearly always settle its place.
    rank: u64,
    start: usize,
    colon: usize,
    end: usize,
}

/// Anything shorter is soon scanned, and anything deeper seldom skipped.
const LONG_VALUE: usize = 64;
const OUTLINED_DEPTH: usize = 6;

impl Reader<'_> {
    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Read {
        match self.peek(at) {
            (at, b'"') => self.string(at),
            (at, b'-' | b'0'..=b'9') => self.number(at),
            (_, b'{' | b'[') if depth == self.max_depth => Err(JsonError::TooDeep(self.max_depth).into()),
            (at, b'{') => self.object(at, depth + 1),
            (at, b'[') => self.array(at, depth + 1),
            (at, _) => match ["true", "false", "null"].into_iter().find(|word| self.text[at..].starts_with(word)) {
                Some(word) => Ok(at + word.len()),
                None => error("a value is missing", at),
            },
        }
    }

    /// Reads the items between the bracket at `at` and `close`.
    #[inline(always)]
    fn list(&mut self, at: usize, close: u8, mut item: impl FnMut(&mut Self, usize) -> Read) -> Read {
        let (mut at, first) = self.peek(at + 1);
        if first == close {
            return Ok(at + 1);
        }
        loop {
            at = item(self, at)?;
            match self.peek(at) {
                (comma, b',') => at = comma + 1,
                (end, byte) if byte == close => return Ok(end + 1),
                (at, _) => return error("a comma or a closing bracket is missing", at),
            }
        }
    }

    fn array(&mut self, at: usize, depth: usize) -> Read {
        self.list(at, b']', |reader, at| reader.value(at, depth))
    }

    fn object(&mut self, at: usize, depth: usize) -> Read {
        let first = self.members.len();
        let end = self.list(at, b'}', |reader, at| reader.member(at, depth))?;
        if !self.members[first..].is_sorted_by(|a, b| a.rank < b.rank) {
            self.sort_members(first, end - 1)?;
        }
        self.members.truncate(first);
        Ok(end)
    }

    #[inline(always)]
    fn member(&mut self, at: usize, depth: usize) -> Read {
        let (quote, b'"') = self.peek(at) else { return error("a key is missing", at.max(self.copied)) };
        let start = self.place(quote);
        let at = self.string(quote)?;
        let colon = self.place(at);
        let from_key = if self.copied <= quote {
            &self.text.as_bytes()[quote + 1..]
        } else {
            self.copy_to(at);
            &self.out.as_bytes()[start + 1..]
        };
        let length = colon - start - 2;
        let rank = rank(from_key, length);
        self.may_name_credential |= may_name_credential(&from_key[..length]);
        let (at, b':') = self.peek(at) else { return error("a colon is missing", at.max(self.copied)) };
        let outlined = self.long_values.len();
        let at = self.value(at + 1, depth)?;
        let end = self.place(at);
        if end - colon > LONG_VALUE && depth <= OUTLINED_DEPTH {
            self.long_values.insert(outlined, colon + 1..end);
        }
        self.members.push(Member { rank, start, colon, end });
        Ok(at)
    }

    /// Sorts the members from the `first`, which end at the closing brace at `close`.
    fn sort_members(&mut self, first: usize, close: usize) -> Read<()> {
        let start = self.members[first].start;
        let unsorted = if let Some(before) = start.checked_sub(self.out.len()) {
            self.copy_to(self.copied + before);
            &self.text[self.copied..close]
        } else {
            self.copy_to(close);
            self.scratch.clear();
            self.scratch.push_str(&self.out[start..]);
            self.out.truncate(start);
            &self.scratch
        };
        self.copied = close;
        let members = &mut self.members[first..];
        let key = |member: &Member| &unsorted[member.start + 1 - start..member.colon - 1 - start];
        let order = |a: &Member, b: &Member| a.rank.cmp(&b.rank).then_with(|| key(a).cmp(key(b)));
        members.sort_unstable_by(order);
        if let Some([twice, _]) = members.array_windows().find(|[a, b]| order(a, b).is_eq()) {
            return Err(JsonError::DuplicateKey(excerpt(key(twice))).into());
        }
        if self.long_values.last().is_some_and(|last| last.start > start) {
            move_long_values(&mut self.long_values, start, members);
        }
        for member in members {
            self.out.push_str(&unsorted[member.start - start..member.end - start]);
            self.out.push(',');
        }
        self.out.pop();
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self, quote: usize) -> Read {
        let at = quote + 1 + plain_run(&self.text.as_bytes()[quote + 1..]);
        if self.byte(at) == b'"' { Ok(at + 1) } else { self.escaped_string(at) }
    }

    fn escaped_string(&mut self, mut at: usize) -> Read {
        loop {
            match self.text.as_bytes()[at..] {
                [b'"', ..] => return Ok(at + 1),
                [b'\\', b'"' | b'\\' | b'n' | b'r' | b't', ..] => at += 2,
                [b'\\', ..] => {
                    let Some((c, length)) = unescape(&self.text[at..]) else {
                        return error("a bad escape or an unpaired surrogate", at);
                    };
                    at = self.leave_out(at..at + length);
                    push_char(&mut self.out, c);
                }
                [] => return error("a string does not end", at),
                _ => return error("a control character in a string", at),
            }
            at += plain_run(&self.text.as_bytes()[at..]);
        }
    }

    #[inline(always)]
    fn number(&mut self, start: usize) -> Read {
        let first = start + usize::from(self.byte(start) == b'-');
        let end = self.digits(first)?;
        let is_plain = self.byte(first) != b'0' && end - first <= MAX_ZEROS as usize;
        if is_plain && !matches!(self.byte(end), b'.' | b'e' | b'E') {
            Ok(end)
        } else {
            self.respell(start, first..end)
        }
    }

    /// Reads the rest of the number at `start`, which has these `whole` digits.
    fn respell(&mut self, start: usize, whole: Range<usize>) -> Read {
        const VAST: &str = "an exponent out of range";
        if whole.len() > 1 && self.byte(whole.start) == b'0' {
            return error("a number with a leading zero", whole.end);
        }
        let point = whole.end;
        let fraction = if self.byte(point) == b'.' { point + 1..self.digits(point + 1)? } else { point..point };
        let (mut end, mut exponent) = (fraction.end, 0);
        if matches!(self.byte(end), b'e' | b'E') {
            let sign = self.byte(end + 1);
            let first = end + 1 + usize::from(matches!(sign, b'+' | b'-'));
            end = self.digits(first)?;
            let Ok(size) = self.text[first..end].parse::<i32>() else { return error(VAST, end) };
            exponent = if sign == b'-' { -i64::from(size) } else { i64::from(size) };
        } else if (1..=MAX_ZEROS as usize).contains(&fraction.len()) && self.byte(end - 1) != b'0' {
            return Ok(end);
        }
        self.leave_out(start..end);
        let (negative, exponent) = (whole.start > start, exponent - fraction.len() as i64);
        self.scratch.clear();
        self.scratch.extend([&self.text[whole], &self.text[fraction]]);
        push_number(&mut self.out, negative, &self.scratch, exponent).map_or_else(|| error(VAST, end), |()| Ok(end))
    }

    #[inline(always)]
    fn digits(&self, at: usize) -> Read {
        let count = self.text.as_bytes()[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        if count == 0 { error("a digit is missing", at) } else { Ok(at + count) }
    }

    /// The next byte after any white space, and where it is.
    #[inline(always)]
    fn peek(&mut self, mut at: usize) -> (usize, u8) {
        if self.byte(at) <= b' ' {
            at = self.leave_out_space(at);
        }
        (at, self.byte(at))
    }

    #[inline(never)]
    fn leave_out_space(&mut self, at: usize) -> usize {
        let is_space = |byte: &&u8| matches!(byte, b' ' | b'\t' | b'\n' | b'\r');
        self.leave_out(at..at + self.text.as_bytes()[at..].iter().take_while(is_space).count())
    }

    /// Zero past the end.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    /// Where the byte at `at` goes in the output.
    fn place(&self, at: usize) -> usize {
        self.out.len() + at - self.copied
    }

    fn leave_out(&mut self, range: Range<usize>) -> usize {
        self.copy_to(range.start);
        self.copied = range.end;
        range.end
    }

    #[inline(always)]
    fn copy_to(&mut self, at: usize) {
        self.out.push_str(&self.text[self.copied..at]);
        self.copied = at;
    }
}

/// Orders keys as their first eight bytes do. No key has a zero byte, so a shorter one comes first.
#[inline(always)]
fn rank(from_key: &[u8], length: usize) -> u64 {
    u64::from_be_bytes(padded(from_key)) & !u64::MAX.unbounded_shr(8 * length.min(8) as u32)
}

/// Has the long values from `start` on follow their members, which now come in this order.
fn move_long_values(all: &mut Vec<Range<usize>>, start: usize, members: &[Member]) {
    let from = |values: &[Range<usize>], at: usize| values.partition_point(|value| value.start < at);
    let (inside, mut to) = (all.split_off(from(all, start)), start);
    for Member { start, end, .. } in members {
        let own = &inside[from(&inside, *start)..from(&inside, *end)];
        all.extend(own.iter().map(|value| value.start - start + to..value.end - start + to));
        to += end - start + 1;
    }
}

/// The character that an escape stands for, and the escape's length.
fn unescape(text: &str) -> Option<(char, usize)> {
    let short = [("\\/", '/'), ("\\b", '\x08'), ("\\f", '\x0c')].into_iter().find(|(it, _)| text.starts_with(it));
    short.map(|(_, c)| (c, 2)).or_else(|| {
        let unit = |at: usize| {
            let digits = text.get(at..)?.strip_prefix("\\u")?.get(..4)?;
            u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
        };
        let c = char::decode_utf16([0, 6].into_iter().map_while(unit)).next()?.ok()?;
        Some((c, 6 * c.len_utf16()))
    })
}

#[cold]
fn error<T>(cause: &'static str, at: usize) -> Read<T> {
    Err(JsonError::Syntax { cause, at }.into())
}

//! Confirms that what follows a prefix is a secret.

use std::ops::Range;

use super::{
    formats::Format,
    placeholder::{has_real_stretch, is_placeholder},
    view::{Encoding, Run, View, is_base64},
};

pub(super) enum Shape {
    /// The prefix and one run of characters, standing as a word of their own.
    Token,
    /// The same, or anywhere at all if it has GitHub's checksum. A wrong checksum clears nothing: it can be put right.
    Checksummed,
    /// The prefix ends a name, and the secret is its value.
    Labelled,
    Pem,
    Putty,
}

impl Format {
    /// The stretch that has this format's shape, and whether it is a real secret. `last` is this format's own.
    pub(super) fn confirm(&self, view: View<'_>, prefix: &str, last: &mut Run) -> Option<(Range<isize>, bool)> {
        if !view.has(0, prefix) {
            return None;
        }
        let after = prefix.len().cast_signed();
        let body = match self.shape {
            Shape::Checksummed if has_checksum(view, after) => return Some((0..after + 36, true)),
            Shape::Token | Shape::Checksummed => self.word(view, after, last)?,
            Shape::Labelled => self.body(view, view.run(after, 16, |byte| b"\"'\\ :=>".contains(&byte)), last)?,
            Shape::Pem => self.lines(view, after_armour(view, after)?)?,
            Shape::Putty => self.lines(view, view.run(after + 1, 3, |byte| byte.is_ascii_digit()))?,
        };
        let real = self.is_real(view, body.clone());
        Some((if matches!(self.shape, Shape::Token | Shape::Checksummed) { 0..body.end } else { body }, real))
    }

    fn is_real(&self, view: View<'_>, body: Range<isize>) -> bool {
        let least = self.length.0.cast_unsigned();
        if matches!(self.shape, Shape::Pem | Shape::Putty) {
            // Other lines can stand before a key as well as after it.
            let mut key = view.bytes(body);
            key.retain(|&byte| (self.class)(byte));
            return has_real_stretch(&key, least.min(key.len()));
        }
        // The shortest secret that it could start with. A long one would hold a placeholder's word by chance.
        let start = view.bytes(body.start..body.end.min(body.start + 128));
        let fits = |length: &usize| (self.check)(&start[..*length]);
        let shortest = || (least.min(start.len())..=start.len()).find(fits);
        fits(&start.len()) && shortest().is_some_and(|length| !is_placeholder(&start[..length]))
    }

    fn body(&self, view: View<'_>, start: isize, last: &mut Run) -> Option<Range<isize>> {
        let (min, max) = self.length;
        let end = view.run_after(last, start, max.saturating_add(1), self.class);
        (min..=max).contains(&(end - start)).then_some(start..end)
    }

    fn word(&self, view: View<'_>, after: isize, last: &mut Run) -> Option<Range<isize>> {
        const BLOB: isize = 48;
        let follows = |text: &str| view.has(-text.len().cast_signed(), text);
        let after_escape = view.get(-2) == b'\\' || view.get(-3) == b'%';
        // Before the start of an encoded value, a view shows noise.
        let after_text = || view.encoding == Encoding::Plain || (-6..0).all(|at| matches!(view.get(at), 9..=126));
        if view.get(-1).is_ascii_alphanumeric() && !after_escape && after_text() {
            return None;
        }
        // A signed URL names its key, and is made to be passed on.
        if self.kind == "aws-access-key" && (follows("Credential=") || follows("AWSAccessKeyId=")) {
            return None;
        }
        let body = self.body(view, after, last).filter(|body| !view.get(body.end).is_ascii_alphanumeric())?;
        // Enough base64 holds any short prefix.
        let is_blob = |start| view.run(start, BLOB, is_base64) == start + BLOB;
        (after > 4 || !is_blob(-BLOB) || !is_blob(body.end)).then_some(body)
    }

    /// Lines of base64, also where they are indented, quoted or commented out.
    fn lines(&self, view: View<'_>, start: isize) -> Option<Range<isize>> {
        let start = skip_gap(view, start);
        let (mut line, mut end) = (start, start);
        loop {
            let end_of_line = view.run(line, isize::MAX, self.class);
            end = if end_of_line > line { end_of_line } else { end };
            if end_of_line - line < FULL_LINE {
                return (end - start >= self.length.0).then_some(start..end);
            }
            line = skip_gap(view, end_of_line);
        }
    }
}

const FULL_LINE: isize = 32;

/// Thirty characters, and their CRC-32 as six digits in base 62.
fn has_checksum(view: View<'_>, start: isize) -> bool {
    if view.run(start, 36, |byte| byte.is_ascii_alphanumeric()) < start + 36 {
        return false;
    }
    let digit = |byte: u8| {
        byte - if byte > b'Z' {
            61
        } else if byte > b'9' {
            55
        } else {
            48
        }
    };
    let stated = (start + 30..start + 36).fold(0, |sum, at| sum * 62 + u64::from(digit(view.get(at))));
    stated == u64::from(crc32fast::hash(&view.bytes(start..start + 30)))
}

/// Where the key starts, if the label that starts at `label` is a private key's.
fn after_armour(view: View<'_>, label: isize) -> Option<isize> {
    let end = view.run(label, 32, |byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b' ' | b'+'));
    (label..end).find(|&at| view.has(at, "PRIVATE") && view.has(at + 8, "KEY"))?;
    let start = skip_gap(view, view.run(end, 5, |byte| byte == b'-'));
    if !["Proc-Type:", "Version:", "Comment:"].iter().any(|header| view.has(start, header)) {
        return Some(start);
    }
    // Read from its end, one character that does not fit rules out every line that would hold it.
    let mut line = start;
    while line < start + 256 {
        match (line..line + 60).rfind(|&at| !is_base64(view.get(at)) || view.get(at) == b'-') {
            Some(misfit) => line = misfit + 1,
            None if view.get(line - 1) == b'\\' => line += 1,
            None => return Some(line),
        }
    }
    None
}

fn skip_gap(view: View<'_>, start: isize) -> isize {
    let is_gap = |at: &isize| match view.get(*at) {
        b' ' | b'\t' | b'\r' | b'\n' | b'\\' | b'"' | b'\'' | b',' | b'+' | b'.' | b'#' | b'/' | b'!' | b'*' | b'>' => {
            true
        }
        b'n' | b'r' | b't' => view.get(at - 1) == b'\\',
        _ => false,
    };
    start + (start..start + 96).take_while(is_gap).count().cast_signed()
}

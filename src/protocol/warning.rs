//! Tells a caller of the soft concerns about a call that ran.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::{Dialect, Rpc, is_event_stream};
use crate::policy::Reason;

pub const WARNING: HeaderName = HeaderName::from_static("holdpoint-warning");

/// Adds the concerns to an MCP result as the answer's bytes pass through.
pub struct Annotator {
    rpc: Rpc,
    concerns: Vec<Reason>,
    events: bool,
    limit: usize,
    /// A whole JSON answer, or the line of a stream that is arriving.
    pending: Vec<u8>,
    /// The `data:` lines of the event that is arriving.
    data: Vec<u8>,
    /// The rest passes as it is.
    done: bool,
}

impl Dialect {
    /// Adds a header for each concern. If the body has to change too, it goes through what this returns; an answer
    /// over `limit` comes out as it went in.
    pub fn warn(&self, headers: &mut HeaderMap, concerns: Vec<Reason>, limit: usize) -> Option<Annotator> {
        const MAX: usize = 400;
        for Reason { text, .. } in &concerns {
            let ascii = |c: char| if matches!(c, ' '..='~') { c.to_string() } else { c.escape_default().to_string() };
            let text: String = text.chars().take(MAX).map(ascii).collect();
            headers.extend(HeaderValue::try_from(text).ok().map(|text| (WARNING, text)));
        }
        let Self::Mcp(rpc) = self else { return None };
        if headers.contains_key(header::CONTENT_ENCODING) {
            return None;
        }
        headers.remove(header::CONTENT_LENGTH);
        let (rpc, events) = (rpc.clone(), is_event_stream(headers));
        Some(Annotator { rpc, concerns, events, limit, pending: Vec::new(), data: Vec::new(), done: false })
    }
}

impl Annotator {
    /// What can be passed on, now that `chunk` has come.
    pub fn feed(&mut self, chunk: Bytes) -> Bytes {
        if self.done {
            return chunk;
        }
        let mut out = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            let unchecked = self.pending.len().saturating_sub(1);
            self.pending.extend_from_slice(piece);
            // Lines that end in a bare CR would never be seen to end.
            let is_bare_cr = |pair: &[u8]| pair[0] == b'\r' && pair[1] != b'\n';
            self.done |= self.events && self.pending[unchecked..].windows(2).any(is_bare_cr);
            if self.events && !self.done && piece.ends_with(b"\n") {
                self.end_line(&mut out);
            }
        }
        self.done |= self.pending.len() + self.data.len() > self.limit;
        if self.done {
            out.extend(self.data.drain(..).chain(self.pending.drain(..)));
        }
        out.into()
    }

    /// What is left at the end of the answer.
    pub fn finish(self) -> Bytes {
        let annotated = (!self.events).then(|| self.rpc.warned(&self.pending, &self.concerns)).flatten();
        annotated.unwrap_or_else(|| [self.data, self.pending].concat()).into()
    }

    fn end_line(&mut self, out: &mut Vec<u8>) {
        if self.pending.starts_with(b"data:") {
            return self.data.append(&mut self.pending);
        }
        if matches!(&self.pending[..], b"\n" | b"\r\n") {
            let lines = self.data.split_inclusive(|&byte| byte == b'\n');
            let message: Vec<_> = lines.flat_map(|line| &line[b"data:".len()..]).copied().collect();
            if let Some(message) = self.rpc.warned(&message, &self.concerns) {
                (self.data, self.done) = ([b"data: ", &*super::wire::one_line(&message), b"\n"].concat(), true);
            }
            out.append(&mut self.data);
        }
        out.append(&mut self.pending);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_with_a_bare_cr_passes_as_it_is_wherever_it_is_cut() {
        for stream in [&b"data: a\n\rid: 1\ndata: b\n\n"[..], b"data: a\r\rdata: b\r\r"] {
            for cut in 0..stream.len() {
                let mut headers = HeaderMap::new();
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
                let mut annotator = Dialect::Mcp(Rpc::default()).warn(&mut headers, Vec::new(), 100).unwrap();
                let passed = [&stream[..cut], &stream[cut..]].map(|piece| annotator.feed(piece.into()));
                assert_eq!(passed.concat(), stream, "cut at {cut}");
            }
        }
    }
}

//! Finds the events in a server-sent event stream while its bytes pass through untouched, in bounded memory.

use bytes::Bytes;

pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    limit: usize,
    oversize: bool,
    /// The last line ended with CR, so an LF may still follow.
    after_cr: bool,
    /// The id in the event that is arriving, and that of the last whole one.
    id: Option<Vec<u8>>,
    last_id: Option<Vec<u8>>,
}

impl Events {
    pub fn new(limit: usize) -> Self {
        Self { line: Vec::new(), data: Vec::new(), limit, oversize: false, after_cr: false, id: None, last_id: None }
    }

    pub(in crate::protocol) fn has_ids(&self) -> bool {
        self.id.is_some() || self.last_id.is_some()
    }

    /// The size of the event that is arriving.
    pub(in crate::protocol) fn held(&self) -> usize {
        self.line.len() + self.data.len()
    }

    /// Takes the event that is arriving for one over the limit.
    pub(in crate::protocol) fn let_go(&mut self) {
        (self.oversize, self.data) = (true, Vec::new());
        self.line.truncate(FIELD);
        self.line.shrink_to_fit();
    }

    /// Whether no part of a line or of an event's data is still to come.
    pub(super) fn is_between(&self) -> bool {
        self.line.is_empty() && self.data.is_empty() && !self.oversize
    }

    /// What `Last-Event-ID` says to take the stream up again.
    pub fn last_id(&self) -> Option<&[u8]> {
        self.last_id.as_deref()
    }

    /// The data of each event that `chunk` completes; `None` for one over the limit.
    pub fn feed(&mut self, mut chunk: &[u8]) -> Vec<Option<Bytes>> {
        let mut events = Vec::new();
        while !chunk.is_empty() {
            if std::mem::take(&mut self.after_cr) {
                chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
            }
            let end = memchr::memchr2(b'\r', b'\n', chunk);
            let part = &chunk[..end.unwrap_or(chunk.len())];
            // A little more than the limit is kept, which is enough to tell what field a long line is.
            let room = (if self.oversize { 0 } else { self.limit } + FIELD).saturating_sub(self.line.len());
            self.line.extend_from_slice(&part[..part.len().min(room)]);
            let Some(end) = end else { break };
            (self.after_cr, chunk) = (chunk[end] == b'\r', &chunk[end + 1..]);
            events.extend(self.end_line());
        }
        events
    }

    fn end_line(&mut self) -> Option<Option<Bytes>> {
        if self.line.is_empty() {
            self.last_id = self.id.take().or(self.last_id.take());
            let (data, oversize) = (std::mem::take(&mut self.data), std::mem::take(&mut self.oversize));
            return (oversize || !data.is_empty()).then(|| (!oversize).then(|| data.into()));
        }
        let line = self.line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.line);
        if let Some(id) = line.strip_prefix(b"id:") {
            self.id = Some(id.trim_ascii().into());
        }
        if let Some(value) = line.strip_prefix(b"data:") {
            let value = value.strip_prefix(b" ").unwrap_or(value);
            self.oversize |= self.data.len() + value.len() > self.limit;
            if !self.oversize {
                self.data.extend((!self.data.is_empty()).then_some(b'\n'));
                self.data.extend_from_slice(value);
            }
        }
        self.line.clear();
        self.line.shrink_to(64 << 10);
        None
    }
}

/// Enough of a line for its field's name, or for an id.
const FIELD: usize = 1 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_that_is_let_go_counts_as_too_large_and_the_next_is_whole() {
        let (mut events, long) = (Events::new(1 << 20), [b'a'; 5000]);
        events.feed(&[b"data: ", &long[..]].concat());
        events.let_go();
        assert!(events.feed(&long).is_empty() && events.held() <= FIELD);
        assert_eq!(events.feed(b"\n\ndata: b\n\n"), [None, Some("b".into())]);
    }

    #[test]
    fn events_are_found_wherever_the_stream_is_cut() {
        let stream = b"id: 1\r\ndata:\r\n\r\n: ping\n\nevent: message\rdata: a\rdata: b\r\rdata: 0123456789abcdefghijklmnopq\n\ndata: c\n";
        for cut in 0..stream.len() {
            let mut events = Events::new(8);
            let found = [events.feed(&stream[..cut]), events.feed(&stream[cut..])].concat();
            assert_eq!(found, [Some("a\nb".into()), None], "cut at {cut}");
            assert_eq!(events.last_id(), Some(&b"1"[..]));
        }
    }
}

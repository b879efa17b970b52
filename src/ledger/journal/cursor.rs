//! Reading a journal in order while checking its chain, and telling a torn tail from damage.

use std::{
    fs::File,
    io::{BufRead as _, BufReader, Seek as _, SeekFrom},
    path::{Path, PathBuf},
};

use super::{
    Entry, Error, Position, TornTail, disk,
    marks::{self, Header},
    types::At as _,
};
use crate::action::Digest;

/// Yields every record of a journal, which a gate may be writing. It checks hashes and links, not signatures.
pub struct Cursor {
    /// The journal's folder, or `None` in an exported file.
    dir: Option<PathBuf>,
    path: PathBuf,
    file: BufReader<File>,
    /// Where the next line begins.
    place: Position,
    /// The number of the line that was read last.
    line: u64,
    buffer: Vec<u8>,
    chain: Chain,
    torn: Option<TornTail>,
}

impl Cursor {
    /// Starts at the oldest record.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        Self::at_segment(dir, *disk::segments(dir)?.first().ok_or_else(|| Error::Empty(dir.to_owned()))?)
    }

    /// Reads the one file that `audit export` wrote.
    pub fn export(path: &Path) -> Result<Self, Error> {
        Self::new(None, path.to_owned(), 0)
    }

    /// Starts with the records in about the last 16 KiB of the newest segment.
    pub fn near_end(dir: &Path) -> Result<Self, Error> {
        let newest = *disk::segments(dir)?.last().ok_or_else(|| Error::Empty(dir.to_owned()))?;
        let mut cursor = Self::at_segment(dir, newest)?;
        let skip = cursor.file.get_ref().metadata().at(&cursor.path)?.len().saturating_sub(16 << 10);
        while cursor.read_line()? && cursor.place.offset + (cursor.buffer.len() as u64) < skip && cursor.is_whole() {
            cursor.step();
        }
        cursor.rewind()?;
        Ok(cursor)
    }

    /// Starts with the newest `count` segments, and says whether those are all.
    pub fn newest_segments(dir: &Path, count: usize) -> Result<(Self, bool), Error> {
        let segments = disk::segments(dir)?;
        let skipped = segments.len().saturating_sub(count);
        let first = *segments.get(skipped).ok_or_else(|| Error::Empty(dir.to_owned()))?;
        Ok((Self::at_segment(dir, first)?, skipped == 0))
    }

    /// The next record, or `None` at the present end. A later call yields what has been written since.
    #[expect(clippy::should_implement_trait, reason = "an entry borrows from the cursor, which `Iterator` cannot do")]
    pub fn next(&mut self) -> Result<Option<Entry<'_>>, Error> {
        let exported = self.dir.is_none();
        if !(if exported { self.fill_from_export()? } else { self.fill_from_folder()? }) {
            return Ok(None);
        }
        let start = self.place;
        self.step();
        let text = if exported { trim(&self.buffer) } else { &self.buffer[..self.buffer.len() - 1] };
        Entry::parse(text, start)
            .map_err(|cause| marks::unknown_version(text).unwrap_or_else(|| cause.into()))
            .and_then(|entry| self.chain.extend(&entry, (!exported).then_some(start)).map(|()| Some(entry)))
            .map_err(|cause| self.damage(cause))
    }

    pub(super) fn at_segment(dir: &Path, segment: u32) -> Result<Self, Error> {
        Self::new(Some(dir.to_owned()), disk::segment_path(dir, segment), segment)
    }

    /// Shows `visit` the records of one segment, until it says to stop.
    pub(super) fn read_segment(
        dir: &Path,
        segment: u32,
        closed: bool,
        mut visit: impl FnMut(&Entry) -> Result<bool, String>,
    ) -> Result<(), Error> {
        let mut cursor = Self::at_segment(dir, segment)?;
        while let Some(entry) = cursor.next()? {
            // Reading on to the next segment's first record proves that nothing was cut off this one.
            if entry.placed.end.segment > segment || !visit(&entry).map_err(|cause| cursor.damage(cause))? {
                return Ok(());
            }
        }
        if closed { Err(cursor.damage("the journal ends here, too early")) } else { Ok(()) }
    }

    /// Where the intact part ends, once [`Self::next`] has returned `None`.
    pub(super) fn place(&self) -> Position {
        self.place
    }

    /// What follows the intact part, once [`Self::next`] has returned `None`.
    pub(super) fn torn(&self) -> Option<&TornTail> {
        self.torn.as_ref()
    }

    pub(super) fn line_number(&self) -> u64 {
        self.line
    }

    /// Blames the line that was read last.
    pub(super) fn damage(&self, cause: impl Into<String>) -> Error {
        self.damage_at(self.line, cause)
    }

    fn damage_at(&self, line: u64, cause: impl Into<String>) -> Error {
        Error::Damaged { path: self.path.clone(), line, cause: cause.into() }
    }

    fn new(dir: Option<PathBuf>, path: PathBuf, segment: u32) -> Result<Self, Error> {
        let file = BufReader::with_capacity(128 << 10, File::open(&path).at(&path)?);
        let place = Position::start_of(segment);
        Ok(Self { dir, path, file, place, line: 0, buffer: Vec::new(), chain: Chain::default(), torn: None })
    }

    fn fill_from_export(&mut self) -> Result<bool, Error> {
        while self.read_line()? {
            let text = trim(&self.buffer);
            if text.is_empty() {
                self.step();
            } else if self.buffer.ends_with(b"\n") || !is_cut_short(text) {
                return Ok(true);
            } else {
                self.note_torn()?;
                break;
            }
        }
        Ok(false)
    }

    fn fill_from_folder(&mut self) -> Result<bool, Error> {
        self.torn = None;
        let mut successor = None;
        loop {
            if self.read_line()? && self.is_whole() {
                return Ok(true);
            }
            if let Some(segment) = successor.take() {
                self.enter(segment)?;
                continue;
            }
            let listed = self.dir.as_deref().map(disk::segments).transpose()?.unwrap_or_default();
            successor = listed.into_iter().find(|&segment| segment > self.place.segment);
            if successor.is_none() {
                self.judge_tail()?;
            }
            // A segment is complete once the next exists, but may have grown since it was read: look again.
            self.rewind()?;
            if successor.is_none() {
                return Ok(false);
            }
        }
    }

    /// Moves on from a segment that has been read as far as it is whole.
    fn enter(&mut self, segment: u32) -> Result<(), Error> {
        let expected = self.place.segment + 1;
        let cause = if !self.buffer.is_empty() {
            "the line is cut short or has a hole, in a segment that had been synced".into()
        } else if self.line == 0 || !self.chain.sealed {
            "the segment does not end with a checkpoint: lines were removed".into()
        } else if segment != expected {
            format!("segment {expected} should follow, but is missing")
        } else {
            let next = Self::at_segment(self.dir.as_deref().unwrap_or(&self.path), segment)?;
            *self = Self { chain: self.chain, ..next };
            return Ok(());
        };
        Err(self.damage_at(self.line + 1, cause))
    }

    /// Accepts what follows the last whole line only if a crash can explain it.
    fn judge_tail(&mut self) -> Result<(), Error> {
        let Some((&last, before)) = self.buffer.split_last() else { return Ok(()) };
        if last != 0 && Entry::parse(before, self.place).is_ok() {
            return Err(self.damage_at(self.line + 1, "the line's ending was changed"));
        }
        let lost = self.chain.last.map_or(1, |(seq, _)| seq + 1);
        // Reading past a line that has no ending would meet the rest of a write that is under way.
        while let Some(text) = self.buffer.strip_suffix(b"\n") {
            // A hole may have swallowed the line ending before an intact record.
            let text = &text[memchr::memrchr(0, text).map_or(0, |hole| hole + 1)..];
            if let Some(witness) = Entry::parse(text, self.place).ok().filter(|later| later.synced >= lost) {
                let cause = format!("the line has a hole, though record {} shows that it had been synced", witness.seq);
                return Err(self.damage_at(self.line + 1, cause));
            }
            self.read_line()?;
        }
        self.note_torn()
    }

    fn note_torn(&mut self) -> Result<(), Error> {
        let bytes = self.file.get_ref().metadata().at(&self.path)?.len().saturating_sub(self.place.offset);
        self.torn = Some(TornTail { path: self.path.clone(), line: self.line + 1, bytes });
        Ok(())
    }

    fn read_line(&mut self) -> Result<bool, Error> {
        self.buffer.clear();
        Ok(self.file.read_until(b'\n', &mut self.buffer).at(&self.path)? > 0)
    }

    fn is_whole(&self) -> bool {
        self.buffer.ends_with(b"\n") && memchr::memchr(0, &self.buffer).is_none()
    }

    fn step(&mut self) {
        self.place = self.place.span(self.buffer.len(), 0);
        self.line += 1;
    }

    fn rewind(&mut self) -> Result<(), Error> {
        self.file.seek(SeekFrom::Start(self.place.offset)).map(drop).at(&self.path)
    }
}

/// The `prev` of a journal's very first record.
pub fn genesis() -> Digest {
    blake3::Hash::from_bytes([0; 32]).into()
}

#[derive(Clone, Copy, Default)]
pub(super) struct Chain {
    pub last: Option<(u64, Digest)>,
    /// Whether the last record was a checkpoint.
    pub sealed: bool,
}

impl Chain {
    /// `start` is where the line begins in its segment, unless it was exported.
    pub fn extend(&mut self, entry: &Entry, start: Option<Position>) -> Result<(), String> {
        if let Some((seq, hash)) = self.last {
            if entry.seq != seq + 1 {
                return Err(format!("record {} follows record {seq}: lines were removed, added or moved", entry.seq));
            }
            if entry.prev != hash {
                return Err("`prev` is not the hash of the record before: one of the two was changed".into());
            }
        }
        if entry.kind == marks::SEGMENT || start.map_or(self.last.is_none(), |start| start.offset == 0) {
            let segment = Header::read(entry)?.segment;
            if start.is_some_and(|start| start != Position::start_of(segment)) {
                return Err(format!("this record starts segment {segment}, and does not belong here"));
            }
            if segment == 1 && (entry.seq, entry.prev) != (1, genesis()) {
                return Err("segment 1 does not start the chain".into());
            }
        }
        if entry.stripped && start.is_some() {
            return Err("the record's attachments were removed".into());
        }
        *self = Self { last: Some((entry.seq, entry.hash)), sealed: entry.kind == marks::CHECKPOINT };
        Ok(())
    }
}

/// Takes off what an editor adds to a line.
fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

fn is_cut_short(text: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(text).is_err_and(|cause| cause.is_eof())
}

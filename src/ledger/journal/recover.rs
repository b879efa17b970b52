//! The start: replaying the files, and making what they hold durable.

use std::{collections::VecDeque, fs::File, path::Path};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Bookmark, Cursor, Entry, Error, Position, Reader, cursor,
    disk::{self, Disk},
    marks::{self, Claimed, Header, Jumped},
    time::Jumps,
    types::At as _,
};
use crate::{action::Digest, evidence::PublicKey};

/// What the journal must know of its records in order to add the next.
#[derive(Clone, Serialize, Deserialize)]
pub struct History {
    pub end: Position,
    pub seq: u64,
    pub hash: Digest,
    /// The latest `at` of any record.
    pub latest: Timestamp,
    pub jumps: Jumps,
    /// Whether the last record is a checkpoint.
    pub sealed: bool,
    /// Retention has removed every segment before this one.
    pub first_segment: u32,
    /// The first and the latest `at` of what was appended to the open segment.
    pub appended: Option<(Timestamp, Timestamp)>,
    /// Each closed segment, with the latest `at` of what was appended to it.
    pub closed: VecDeque<(u32, Timestamp)>,
}

impl History {
    /// With no record yet.
    pub fn starting_at(segment: u32) -> Self {
        Self {
            end: Position::start_of(segment),
            seq: 0,
            hash: cursor::genesis(),
            latest: Timestamp::MIN,
            jumps: Jumps::default(),
            sealed: false,
            first_segment: 1,
            appended: None,
            closed: VecDeque::new(),
        }
    }

    /// Takes in a record that has been read. Of a checkpoint, it gives the signature to check.
    pub fn read(&mut self, entry: &Entry, key: &PublicKey) -> Result<Option<Claimed>, String> {
        if entry.placed.end.segment > self.end.segment {
            self.close_segment();
        }
        self.advance(entry.placed.end, entry.hash, entry.at);
        self.seq = entry.seq;
        match entry.kind {
            marks::SEGMENT => {
                let header = Header::read(entry)?;
                header.check_key(key)?;
                self.jumps = header.clock;
            }
            marks::CLOCK => self.jumps = Jumped::read(entry)?.clock,
            marks::CHECKPOINT => {
                let claimed = Claimed::read(entry)?;
                (self.sealed, self.first_segment) = (true, claimed.seal.first_segment);
                return Ok(Some(claimed));
            }
            _ => self.note_appended(entry.at),
        }
        Ok(None)
    }

    /// Takes in the record that ends at `end`.
    pub fn advance(&mut self, end: Position, hash: Digest, at: Timestamp) {
        (self.end, self.hash, self.latest, self.sealed) = (end, hash, self.latest.max(at), false);
        self.seq += 1;
    }

    pub fn note_appended(&mut self, at: Timestamp) {
        self.appended = Some(self.appended.map_or((at, at), |(first, latest)| (first, latest.max(at))));
    }

    pub fn close_segment(&mut self) {
        let latest = self.appended.take().map_or(self.latest, |(_, latest)| latest);
        self.closed.push_back((self.end.segment, latest));
        self.end = Position::start_of(self.end.segment + 1);
    }
}

/// Verifies the journal without changing it. With a bookmark, `visit` sees only what follows that.
pub fn replay(
    reader: &Reader,
    key: &PublicKey,
    bookmark: Option<&Bookmark>,
    mut visit: impl FnMut(&Entry, &Reader) -> Result<(), String>,
) -> Result<History, Error> {
    let dir = reader.dir();
    let (mut history, mut cursor) = match bookmark {
        Some(bookmark) => bookmark.reach(dir)?,
        None => match Cursor::open(dir) {
            Err(Error::Empty(_)) => return Ok(History::starting_at(1)),
            opened => opened.map(|cursor| (History::starting_at(cursor.place().segment), cursor))?,
        },
    };
    let oldest = bookmark.map_or(history.end.segment, |bookmark| bookmark.segments().0);
    let damage = |segment, line, cause| Error::Damaged { path: disk::segment_path(dir, segment), line, cause };
    // The chain lets the last signature vouch for all before it, and checking each would take seconds.
    let mut last_checkpoint = None;
    while let Some(entry) = cursor.next()? {
        let read = history.read(&entry, key);
        let checked = if entry.is_mark() { read } else { visit(&entry, reader).and(read) };
        if let Some(claimed) = checked.map_err(|cause| cursor.damage(cause))? {
            last_checkpoint = Some((claimed, history.end.segment, cursor.line_number()));
        }
    }
    if let Some((claimed, segment, line)) = last_checkpoint {
        claimed.check(key).map_err(|cause| damage(segment, line, cause))?;
    } else if history.appended.is_some() && bookmark.is_none() {
        return Err(cursor.damage(marks::UNSIGNED));
    }
    marks::check_start(oldest, history.first_segment).map_err(|cause| damage(oldest, 1, cause))?;
    if cursor.place().segment > history.end.segment {
        history.close_segment();
    }
    if let Some(torn) = cursor.torn() {
        tracing::warn!(file = %torn.path.display(), torn.line, torn.bytes, "dropping the journal's incomplete last group");
    }
    Ok(history)
}

/// Opens the newest segment at `end`, and syncs it: a killed gate may have left lines only in the page cache.
pub fn reopen(disk: &impl Disk, dir: &Path, end: Position) -> Result<File, Error> {
    let file = disk::open_segment(dir, end.segment)?;
    file.set_len(end.offset).and_then(|()| disk.sync(&file)).at(&disk::segment_path(dir, end.segment))?;
    Ok(file)
}

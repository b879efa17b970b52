//! A journal that is kept elsewhere and has other writers too. The folder is a copy of what is durable there.

use std::{
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Cursor, Entry, Error, Journal, Options, Position, Reader,
    cursor::Chain,
    disk::{self, RealDisk},
    marks,
    queue::Batch,
    recover::{self, History},
    types::At as _,
    writer::Writer,
};
use crate::{
    action::Digest,
    evidence::{PublicKey, SigningKey},
};

/// Takes the place of the writer's thread. Its owner sees to it that only one writer appends at a time.
pub struct Mirror {
    writer: Writer<RealDisk>,
    key: PublicKey,
}

/// Consecutive whole lines of one segment.
pub struct Chunk<'a> {
    pub first: u64,
    pub last: u64,
    /// Of the last record.
    pub hash: Digest,
    pub segment: u32,
    pub lines: &'a [u8],
}

/// Another writer's lines, which have been checked to follow this copy.
pub struct Sequel<'a> {
    start: Position,
    lines: &'a [u8],
    entries: Vec<Entry<'a>>,
    history: History,
}

/// The files as they have just been read.
pub struct Reread(History);

impl Mirror {
    /// As [`Journal::open`], but nothing is written.
    pub fn open(
        dir: &Path,
        key: Arc<SigningKey>,
        options: Options,
        visit: impl FnMut(&Entry, &Reader) -> Result<(), String>,
    ) -> Result<(Journal, Self), Error> {
        let public = key.public();
        let (journal, writer) = Journal::recover(RealDisk, dir, key, options, visit)?;
        Ok((journal, Self { writer, key: public }))
    }

    /// The number and hash of the last record.
    pub fn head(journal: &Journal) -> (u64, Digest) {
        let history = &journal.shared.queue.lock().history;
        (history.seq, history.hash)
    }

    /// Where the durable part ends.
    pub fn durable_end(journal: &Journal) -> Position {
        journal.shared.queue.lock().synced.0
    }

    /// The number of the last durable record.
    pub fn durable_seq(journal: &Journal) -> u64 {
        journal.shared.queue.lock().synced.1
    }

    /// Retention has noted the removal of every segment before this one.
    pub fn first_segment(journal: &Journal) -> u32 {
        journal.shared.queue.lock().history.first_segment
    }

    /// Checks the hashes, links and signatures of those lines of `chunk` that this copy lacks.
    pub fn check<'a>(&self, journal: &Journal, chunk: &Chunk<'a>) -> Result<Sequel<'a>, String> {
        let mut history = journal.shared.queue.lock().history.clone();
        let mut chain = Chain { last: (history.seq > 0).then_some((history.seq, history.hash)), sealed: false };
        let start = match chunk.segment.checked_sub(history.end.segment) {
            Some(0) => history.end,
            Some(1) if history.sealed => Position::start_of(chunk.segment),
            _ => return Err(format!("segment {} does not follow segment {}", chunk.segment, history.end.segment)),
        };
        let known = (history.seq + 1).saturating_sub(chunk.first) as usize;
        let lines = chunk.lines.splitn(known + 1, |&byte| byte == b'\n').nth(known).unwrap_or_default();
        let (mut entries, mut place) = (Vec::new(), start);
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let line = line.strip_suffix(b"\n").ok_or("a line is cut short")?;
            let entry =
                Entry::parse(line, place).map_err(|cause| marks::unknown_version(line).unwrap_or(cause.into()))?;
            chain.extend(&entry, Some(place))?;
            history.read(&entry, &self.key)?.map(|claimed| claimed.check(&self.key)).transpose()?;
            place = entry.placed.end;
            entries.extend((!entry.is_mark()).then_some(entry));
        }
        Ok(Sequel { start, lines, entries, history })
    }

    /// Adds the lines to the copy, and gives their appended records.
    pub fn add<'a>(&mut self, journal: &Journal, sequel: Sequel<'a>) -> Result<Vec<Entry<'a>>, Error> {
        self.writer.write(sequel.start, sequel.lines)?;
        journal.shared.queue.lock().adopt(sequel.history);
        Ok(sequel.entries)
    }

    /// Refuses a whole journal whose oldest segments went some other way than by retention.
    pub fn check_start(journal: &Journal) -> Result<(), String> {
        let history = &journal.shared.queue.lock().history;
        let oldest = history.closed.front().map_or(history.end.segment, |(segment, _)| *segment);
        marks::check_start(oldest, history.first_segment)
    }

    /// Queues the journal's own records that are due; with `sign`, a checkpoint if anything is unsigned.
    pub fn keep_up(journal: &Journal, sign: bool) -> Result<(), Error> {
        let mut queue = journal.shared.queue.lock();
        if sign || queue.end().offset == 0 {
            queue.begin()
        } else {
            queue.note_clock().and_then(|_| queue.keep_up(Instant::now()))
        }
    }

    /// The lines that are on their way to being durable, which are those queued so far unless some already are.
    pub fn outgoing(journal: &Journal) -> Arc<Batch> {
        let mut queue = journal.shared.queue.lock();
        queue.writing.clone().unwrap_or_else(|| queue.take(Batch::default()))
    }

    /// The outgoing lines are durable, which took this long.
    pub fn confirm(&mut self, journal: &Journal, took: Option<Duration>) -> Result<(), Error> {
        let group = Self::outgoing(journal);
        group
            .pieces()
            .filter(|(_, bytes)| !bytes.is_empty())
            .try_for_each(|(place, bytes)| self.writer.write(place, bytes))?;
        let mut queue = journal.shared.queue.lock();
        (queue.writing, queue.synced) = (None, (queue.end(), queue.history.seq));
        self.writer.announce(&journal.shared, queue);
        took.into_iter().for_each(&*self.writer.on_sync);
        Ok(())
    }

    /// Refuses appends, and fails those who wait for the disk, until it is called with `None`.
    pub fn set_failure(&mut self, journal: &Journal, cause: Option<String>) {
        let mut queue = journal.shared.queue.lock();
        queue.failure = cause;
        self.writer.announce(&journal.shared, queue);
    }

    /// Reads the files again, showing `visit` each appended record.
    pub fn reread(
        &mut self,
        journal: &Journal,
        visit: impl FnMut(&Entry, &Reader) -> Result<(), String>,
    ) -> Result<Reread, Error> {
        let history = recover::replay(&Reader::new(journal.reader.dir())?, &self.key, None, visit)?;
        self.writer.reopen(history.end).map(|()| Reread(history))
    }

    /// Empties the copy, for a journal that now starts at `segment`.
    pub fn wipe(&mut self, journal: &Journal, segment: u32) -> Result<Reread, Error> {
        let (dir, history) = (journal.reader.dir(), History::starting_at(segment));
        journal.reader.start_at(segment);
        for path in disk::segments(dir)?.into_iter().map(|old| disk::segment_path(dir, old)) {
            fs::remove_file(&path).at(&path)?;
        }
        self.writer.reopen(history.end).map(|()| Reread(history))
    }

    /// Forgets all that is not in the files.
    pub fn go_back(journal: &Journal, Reread(history): Reread) {
        journal.shared.queue.lock().adopt(history);
    }
}

impl Batch {
    pub fn chunks(&self) -> Result<Vec<Chunk<'_>>, Error> {
        let pieces = self.pieces().filter(|(_, lines)| !lines.is_empty());
        pieces.map(|(place, lines)| Chunk::of(place.segment, lines)).collect()
    }
}

impl<'a> Chunk<'a> {
    fn of(segment: u32, lines: &'a [u8]) -> Result<Self, Error> {
        let unended = lines.strip_suffix(b"\n").unwrap_or(lines);
        let line = &unended[memchr::memrchr(b'\n', unended).map_or(0, |at| at + 1)..];
        let last = Entry::parse(line, Position::default()).map_err(|cause| Error::Invalid(cause.into()))?;
        let first = last.seq - memchr::memchr_iter(b'\n', unended).count() as u64;
        Ok(Self { first, last: last.seq, hash: last.hash, segment, lines })
    }
}

/// Shows `visit` the journal in `dir` in chunks: all of it, or what follows `head`. False if it does not hold `head`.
pub async fn chunks_after<E: From<Error>>(
    dir: &Path,
    head: Option<(u64, Digest)>,
    mut visit: impl AsyncFnMut(Chunk<'_>) -> Result<(), E>,
) -> Result<bool, E> {
    const SIZE: usize = 1 << 20;
    let (mut cursor, mut lines, mut segment) = (Cursor::open(dir)?, Vec::new(), 0);
    let mut found = head.is_none();
    while let Some(entry) = cursor.next()? {
        found |= head == Some((entry.seq - 1, entry.prev));
        if !found {
            found = head == Some((entry.seq, entry.hash));
            continue;
        }
        if !lines.is_empty() && (lines.len() >= SIZE || entry.placed.end.segment != segment) {
            visit(Chunk::of(segment, &lines)?).await?;
            lines.clear();
        }
        segment = entry.placed.end.segment;
        lines.extend_from_slice(entry.line(true).as_bytes());
        lines.push(b'\n');
    }
    if !lines.is_empty() {
        visit(Chunk::of(segment, &lines)?).await?;
    }
    Ok(found)
}

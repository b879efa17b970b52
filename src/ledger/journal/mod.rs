//! The hash-chained, append-only journal: the audit trail and the write-ahead log in one.
//!
//! It does not know what records mean. `docs/journal.md` describes the files.

mod anchor;
mod backward;
mod bookmark;
mod cursor;
mod disk;
mod line;
mod marks;
mod mirror;
mod queue;
mod reader;
mod recover;
pub mod stepper;
#[cfg(test)]
mod tests;
mod time;
mod types;
mod verify;
mod writer;

use std::{cell::RefCell, fs, path::Path, sync::Arc, thread::JoinHandle, time::Duration};

pub use anchor::{Anchor, settle, verify_anchored};
pub use backward::read_backwards;
pub use bookmark::Bookmark;
pub use cursor::Cursor;
pub use disk::{segment_path, sync_dir};
use jiff::Timestamp;
pub use line::{Entry, kind_of};
pub use mirror::{Chunk, Mirror, chunks_after};
use parking_lot::Mutex;
pub use queue::MAX_BACKLOG;
pub use reader::Reader;
use serde::Serialize;
pub use time::Time;
pub use types::{Attachment, Clock, Error, Options, Placed, Position, Uptime, Urgency};
pub use verify::{Checkpoint, Summary, TornTail, verify, verify_each};

use self::{
    disk::{Disk, RealDisk},
    line::Fields,
    queue::Shared,
    time::Timekeeper,
    types::At as _,
    writer::Writer,
};
use crate::evidence::SigningKey;

/// The writing side of a journal folder, which only one process can have open.
pub struct Journal {
    shared: Arc<Shared>,
    reader: Reader,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Journal {
    /// Verifies and recovers the journal in `dir`, or starts one, showing `visit` each appended record in order.
    ///
    /// What `visit` saw can be relied on only once this has returned `Ok`.
    pub fn open(
        dir: &Path,
        key: Arc<SigningKey>,
        options: Options,
        visit: impl FnMut(&Entry, &Reader) -> Result<(), String>,
    ) -> Result<Self, Error> {
        Self::open_on(RealDisk, dir, key, options, visit)
    }

    /// Queues a record without touching the disk.
    ///
    /// `fields` is an object that begins with `type` and has no `seq`, `prev`, `synced`, `at` or `attached`.
    pub fn append(
        &self,
        at: Timestamp,
        fields: &impl Serialize,
        attachments: &[Attachment],
        urgency: Urgency,
    ) -> Result<Placed, Error> {
        // Serialising outside the lock keeps it short, and keeps half a record out of the queue.
        SCRATCH.with_borrow_mut(|scratch| {
            let fields = Fields::of(fields, scratch)?;
            fields.check(attachments)?;
            let mut queue = self.shared.queue.lock();
            // Urgent records limit themselves, since their writers wait for the disk.
            if urgency == Urgency::Background && queue.is_backlogged() {
                return Err(Error::Backlog);
            }
            let placed = queue.append(at, &fields, attachments)?;
            if urgency == Urgency::Now {
                queue.want(placed.end);
            }
            let wake = urgency == Urgency::Now || queue.needs_writer();
            drop(queue);
            if wake {
                self.shared.work.notify_one();
            }
            Ok(placed)
        })
    }

    /// Ready once everything through `position` is synced. Needs a tokio runtime.
    pub async fn durable(&self, position: Position) -> Result<(), Error> {
        loop {
            let next_sync = {
                let mut queue = self.shared.queue.lock();
                if self.shared.ask(&mut queue, position)? {
                    return Ok(());
                }
                queue.next_sync()
            };
            next_sync.await;
        }
    }

    /// Blocks until everything appended so far is synced.
    pub fn sync(&self) -> Result<(), Error> {
        let mut queue = self.shared.queue.lock();
        let end = queue.end();
        while !self.shared.ask(&mut queue, end)? {
            self.shared.done.wait(&mut queue);
        }
        Ok(())
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// An empty span that no later record comes before.
    pub fn end(&self) -> Position {
        self.shared.queue.lock().end()
    }

    /// The clock, but never behind a record's `at` or an earlier reading.
    pub fn now(&self) -> Timestamp {
        self.keeping_time(Timekeeper::now)
    }

    /// The same, with what is known of the clock's jumps.
    pub fn time(&self) -> Time {
        self.keeping_time(Timekeeper::time)
    }

    /// What the time would be if it did not stand while the clock is behind.
    pub fn unstopped_time(&self) -> Timestamp {
        self.keeping_time(Timekeeper::unstopped)
    }

    /// The time since which `span` has passed, whatever the clock has done.
    pub fn ago(&self, span: Duration) -> Timestamp {
        self.keeping_time(|time, latest| time.ago(latest, span))
    }

    /// Records a jump of the clock now, which the next record would do otherwise.
    pub fn note_clock(&self) -> Result<(), Error> {
        let mut queue = self.shared.queue.lock();
        let before = queue.end();
        queue.check_running().and_then(|()| queue.note_clock())?;
        let end = queue.end();
        if end > before { self.shared.ask(&mut queue, end).map(drop) } else { Ok(()) }
    }

    /// The latest `at` of any record. No clock takes [`Self::now`] back before it.
    pub fn latest(&self) -> Timestamp {
        self.shared.queue.lock().history.latest
    }

    /// How many bytes have been appended since the last group was taken.
    pub fn queued(&self) -> usize {
        self.shared.queue.lock().pending.bytes.len()
    }

    /// The failed write or sync that stopped the journal.
    pub fn failure(&self) -> Option<String> {
        self.shared.queue.lock().failure.clone()
    }

    /// The oldest closed segment, if all that was appended to it is older than `before`.
    pub fn expired(&self, before: Timestamp) -> Option<u32> {
        let queue = self.shared.queue.lock();
        queue.history.closed.front().filter(|(_, latest)| *latest < before).map(|(segment, _)| *segment)
    }

    /// Shows `visit` each appended record of one segment, verifying them again. `visit` may append.
    pub fn scan(&self, segment: u32, mut visit: impl FnMut(&Entry) -> Result<(), String>) -> Result<(), Error> {
        self.sync()?;
        let end = self.end();
        Cursor::read_segment(self.reader.dir(), segment, segment < end.segment, |entry| {
            let within = entry.placed.end <= end;
            if within && !entry.is_mark() {
                visit(entry)?;
            }
            Ok(within)
        })
    }

    /// Queues a signed note that the oldest closed segment goes. A power cut may keep a later line and lose an earlier
    /// one, so what was carried forward must be synced first.
    pub fn note_removal(&self, segment: u32) -> Result<(), Error> {
        self.shared.queue.lock().note_removal(segment)
    }

    /// Deletes the segments whose removal is noted, once that is synced, and gives the oldest one that stays.
    pub fn remove_noted(&self) -> Result<u32, Error> {
        loop {
            let queue = self.shared.queue.lock();
            let (kept, oldest) = (queue.history.first_segment, queue.history.closed.front().map(|(it, _)| *it));
            drop(queue);
            let Some(segment) = oldest.filter(|oldest| *oldest < kept) else { return Ok(kept) };
            self.reader.start_at(segment + 1);
            let path = disk::segment_path(self.reader.dir(), segment);
            fs::remove_file(&path).at(&path)?;
            self.shared.queue.lock().history.closed.pop_front();
            disk::sync_dir(self.reader.dir())?;
        }
    }

    /// Signs and syncs what was appended and stops the writer. [`Self::failure`] tells whether that worked.
    pub fn close(&self) {
        let mut writer = self.writer.lock();
        let Some(thread) = writer.take() else { return };
        self.shared.queue.lock().closed = true;
        // Syncing first lets the last checkpoint show that every record before it had reached the disk.
        let synced = self.sync();
        self.shared.queue.lock().finish(synced.is_ok());
        self.shared.work.notify_one();
        // The writer reports its own panic as a failure.
        let _ = thread.join();
    }

    fn keeping_time<T>(&self, read: impl FnOnce(&mut Timekeeper, Timestamp) -> T) -> T {
        let queue = &mut *self.shared.queue.lock();
        read(&mut queue.time, queue.history.latest)
    }

    fn open_on(
        disk: impl Disk,
        dir: &Path,
        key: Arc<SigningKey>,
        options: Options,
        visit: impl FnMut(&Entry, &Reader) -> Result<(), String>,
    ) -> Result<Self, Error> {
        let (journal, writer) = Self::recover(disk, dir, key, options, visit)?;
        journal.shared.queue.lock().begin()?;
        *journal.writer.lock() = Some(writer.spawn(Arc::clone(&journal.shared)).at(dir)?);
        journal.sync()?;
        Ok(journal)
    }

    fn recover<D: Disk>(
        disk: D,
        dir: &Path,
        key: Arc<SigningKey>,
        options: Options,
        visit: impl FnMut(&Entry, &Reader) -> Result<(), String>,
    ) -> Result<(Self, Writer<D>), Error> {
        let lock = disk::lock(dir)?;
        let mut reader = Reader::new(dir)?;
        let history = recover::replay(&reader, &key.public(), options.bookmark.as_ref(), visit)?;
        let (file, end) = (recover::reopen(&disk, dir, history.end)?, history.end);
        let shared = Arc::new(Shared::new(history, key, &options));
        reader.follow(Arc::clone(&shared));
        Ok((Self { shared, reader, writer: Mutex::new(None) }, Writer::new(disk, lock, file, end, options.on_sync)))
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.close();
    }
}

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

//! A place in the journal from which a later start can read on, and the check of what that start skipped.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt as _, path::Path, sync::Arc, thread, time::Duration};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Cursor, Error, Journal, Reader, disk, queue::Shared, recover::History, types::At as _};

/// Whoever stores one must see to it that nobody else can make or change it: it vouches for all earlier records.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    history: History,
    /// Each closed segment as it was first seen.
    stamps: BTreeMap<u32, Stamp>,
}

impl Journal {
    /// At the last record so far. It is of no use until it has been [secured](Self::secure).
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { history: self.shared.queue.lock().history.clone(), stamps: BTreeMap::new() }
    }

    /// Blocks until the bookmark's record is on disk, and notes how the closed segments look.
    pub fn secure(&self, bookmark: &mut Bookmark, earlier: Option<&Bookmark>) -> Result<(), Error> {
        self.sync()?;
        for &(segment, _) in &bookmark.history.closed {
            let known = earlier.and_then(|earlier| earlier.stamps.get(&segment)).copied();
            bookmark.stamps.insert(segment, known.map_or_else(|| Stamp::of(self.reader.dir(), segment), Ok)?);
        }
        Ok(())
    }

    /// Verifies, in the background, the segments that a start from `bookmark` has skipped. Damage stops the journal.
    pub fn check_skipped(&self, bookmark: &Bookmark, on_damage: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let (shared, dir) = (Arc::clone(&self.shared), self.reader.dir().to_owned());
        let skipped: Vec<u32> = bookmark.stamps.keys().copied().collect();
        let run = move || {
            // Newest first, since retries read those, and retention may take the oldest anyway.
            match skipped.iter().rev().try_for_each(|&segment| check(&shared, &dir, segment)) {
                Ok(()) => tracing::debug!(segments = skipped.len(), "checked the segments that the start skipped"),
                Err(error) => {
                    tracing::error!(cause = %error, "the journal has stopped");
                    on_damage();
                    shared.queue.lock().failure.get_or_insert(error.to_string());
                }
            }
        };
        if self.shared.done.is_stepped() {
            run();
            return Ok(());
        }
        let run = move || {
            // Calls come first. Elsewhere this would slow the whole process.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(10);
            run();
        };
        thread::Builder::new().name("verify".into()).spawn(run).map(drop).at(self.reader.dir())
    }
}

impl Bookmark {
    /// The oldest and the newest segment.
    pub fn segments(&self) -> (u32, u32) {
        let newest = self.history.end.segment;
        (self.history.closed.front().map_or(newest, |(oldest, _)| *oldest), newest)
    }

    /// Forgets the segments that have gone since, and fails unless the other closed ones look untouched.
    pub fn compare(&mut self, dir: &Path) -> Result<Reader, Error> {
        let (present, newest) = (disk::segments(dir)?, self.history.end.segment);
        let oldest = present.first().copied().unwrap_or(u32::MAX);
        if !(self.segments().0..=newest).contains(&oldest) {
            return Err(changed(dir, newest));
        }
        self.history.closed.retain(|(segment, _)| *segment >= oldest);
        self.stamps.retain(|segment, _| *segment >= oldest);
        for segment in oldest..newest {
            if self.stamps.get(&segment) != Some(&Stamp::of(dir, segment)?) {
                return Err(changed(dir, segment));
            }
        }
        Reader::new(dir)
    }

    /// Verifies the bookmark's own segment as far as its record, which must be there.
    pub(super) fn reach(&self, dir: &Path) -> Result<(History, Cursor), Error> {
        let History { end, seq, hash, .. } = self.history;
        let mut cursor = Cursor::at_segment(dir, end.segment)?;
        while let Some(entry) = cursor.next()?.filter(|entry| entry.placed.end <= end) {
            if (entry.placed.end, entry.seq, entry.hash) == (end, seq, hash) {
                return Ok((self.history.clone(), cursor));
            }
        }
        Err(changed(dir, end.segment))
    }
}

/// Size, inode, and the times of the last change to the content and to the inode.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp(u64, u64, [i64; 4]);

impl Stamp {
    fn of(dir: &Path, segment: u32) -> Result<Self, Error> {
        let path = disk::segment_path(dir, segment);
        let it = fs::metadata(&path).at(&path)?;
        Ok(Self(it.len(), it.ino(), [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()]))
    }
}

fn changed(dir: &Path, segment: u32) -> Error {
    Error::Incomplete { path: disk::segment_path(dir, segment), cause: "it is not as it was".into() }
}

/// One closed segment, for as long as the journal is open and keeps it.
fn check(shared: &Shared, dir: &Path, segment: u32) -> Result<(), Error> {
    let matters = || {
        let queue = shared.queue.lock();
        !queue.closed && segment >= queue.history.first_segment
    };
    while matters() {
        match Cursor::read_segment(dir, segment, true, |_| Ok(true)) {
            Err(Error::Io { cause, .. })
                if matches!(Errno::from_io_error(&cause), Some(Errno::MFILE | Errno::NFILE)) =>
            {
                thread::sleep(Duration::from_secs(1));
            }
            Err(error) if matters() => return Err(error),
            _ => break,
        }
    }
    Ok(())
}

//! Frozen runs in sled, and the thread that moves them there.

use std::{
    collections::HashMap,
    fs, io,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, mpsc},
    thread::{self, JoinHandle},
};

use arc_swap::ArcSwapOption;

use super::{Error, Name, Position, RunFile};
use crate::action::Id;

/// One generation's sled database, which is deleted on drop.
///
/// A key is a run's number and a bucket's; the value holds the run's names that begin with the bucket's bits. That
/// takes far fewer inserts than a key for each name, and since every bucket is written, a lost one is noticed.
pub struct Store {
    path: PathBuf,
    db: OnceLock<sled::Db>,
}

/// The names of one run.
pub struct Contents {
    number: u8,
    /// Until they are all in sled.
    in_memory: ArcSwapOption<HashMap<Name, Position>>,
    /// Set before they leave memory.
    file: OnceLock<Option<RunFile>>,
}

pub enum Job {
    /// Into sled, and into a file in this folder.
    Write(Arc<Store>, Arc<Contents>, PathBuf),
    /// The run's file in this folder.
    Delete(Arc<Contents>, PathBuf),
    /// Closing and deleting a database is too slow for the caller's thread.
    Discard(Arc<Store>),
}

#[derive(Default)]
pub struct Worker(Option<Running>);

type Running = (mpsc::SyncSender<Job>, JoinHandle<()>);

impl Store {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join(Id::random().to_string()), db: OnceLock::new() }
    }

    pub fn open(&self) -> Result<&sled::Db, Error> {
        if let Some(db) = self.db.get() {
            return Ok(db);
        }
        let config = sled::Config::new().path(&self.path).cache_capacity(256 << 10).flush_every_ms(None);
        let db = self.guard(|| config.segment_size(128 << 10).open())?;
        Ok(self.db.get_or_init(|| db))
    }

    pub fn get(&self, run: &Contents, name: &Name) -> Result<Option<Position>, Error> {
        if let Some(names) = &*run.in_memory.load() {
            return Ok(names.get(name).copied());
        }
        let db = self.open()?;
        let value = self.guard(|| get_and_release(db, key(run.number, bucket(name))))?;
        let value = value.ok_or_else(|| self.failed("sled lost part of a run"))?;
        Ok(value.as_chunks::<ENTRY>().0.iter().find_map(|entry| decode(entry.strip_prefix(name)?)))
    }

    fn write(&self, run: &Contents) -> Result<(), Error> {
        let Some(names) = run.in_memory.load_full() else { return Ok(()) };
        let mut sorted: Vec<_> = names.iter().collect();
        sorted.sort_unstable_by_key(|(name, _)| bucket(name));
        let mut sorted = sorted.into_iter().peekable();
        let db = self.open()?;
        self.guard(|| {
            let mut value = Vec::new();
            for number in 0..1 << BUCKET_BITS {
                value.clear();
                while let Some((name, position)) = sorted.next_if(|(name, _)| bucket(name) == number) {
                    encode(name, position, &mut value);
                }
                db.insert(key(run.number, number), value.as_slice())?;
            }
            db.flush()?;
            let mut pages = (0..1 << BUCKET_BITS).step_by(KEYS_PER_PAGE);
            pages.try_for_each(|number| get_and_release(db, key(run.number, number)).map(drop))
        })?;
        run.in_memory.store(None);
        Ok(())
    }

    /// sled panics on some kinds of damage.
    fn guard<T>(&self, call: impl FnOnce() -> sled::Result<T>) -> Result<T, Error> {
        let result = panic::catch_unwind(AssertUnwindSafe(call)).map_err(|_| self.failed("sled panicked"))?;
        result.map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: impl ToString) -> Error {
        Error::at(&self.path, cause)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        drop(self.db.take());
        // Whatever stays behind goes at the next start.
        let _ = fs::remove_dir_all(&self.path);
    }
}

impl Contents {
    pub fn new(number: u8, names: HashMap<Name, Position>, file: Option<RunFile>, wants_file: bool) -> Self {
        let file = if file.is_none() && wants_file { OnceLock::new() } else { file.into() };
        Self { number, in_memory: ArcSwapOption::from_pointee(names), file }
    }

    /// Whoever asks first writes it.
    pub fn file(&self, dir: &Path) -> Option<RunFile> {
        *self.file.get_or_init(|| {
            let written = RunFile::write(dir, &*self.in_memory.load_full()?);
            written.inspect_err(|error| tracing::warn!(%error, "cannot copy part of the index")).ok()
        })
    }
}

impl Worker {
    fn spawn() -> io::Result<Running> {
        let (sender, jobs) = mpsc::sync_channel(WAITING_RUNS);
        let thread = thread::Builder::new().name("index".into()).spawn(move || {
            for job in jobs {
                match job {
                    Job::Write(store, run, dir) => {
                        run.file(&dir);
                        if let Err(error) = store.write(&run) {
                            tracing::warn!(%error, "keeping part of the index in memory");
                        }
                    }
                    // Whatever stays behind goes at the next start.
                    Job::Delete(run, dir) => drop(run.file(&dir).map(|file| fs::remove_file(file.path(&dir)))),
                    Job::Discard(store) => drop(store),
                }
            }
        })?;
        Ok((sender, thread))
    }

    pub fn send(&mut self, job: Job) {
        if self.0.is_none() {
            self.0 = Self::spawn().inspect_err(|error| tracing::warn!(%error, "cannot start the index's thread")).ok();
        }
        // Without the thread, the run stays readable in memory.
        let _ = self.0.as_ref().map(|(sender, _)| sender.send(job));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

const WAITING_RUNS: usize = 2;
const BUCKET_BITS: u16 = 11;
pub const ENTRY: usize = size_of::<Name>() + 16;

/// sled splits a page in two once it has more than twice this many keys.
const KEYS_PER_PAGE: usize = 8;

/// Reads a key in a way that lets sled's cache keep to its capacity.
///
/// Each of the cache's 256 shards evicts only at every 64th access, so pages that are touched once pile up by the
/// thousand. Repeating the read brings on the eviction.
fn get_and_release(db: &sled::Db, key: [u8; 3]) -> sled::Result<Option<sled::IVec>> {
    (0..64).try_fold(None, |_, _| db.get(key))
}

fn bucket(name: &Name) -> u16 {
    u16::from_be_bytes([name[0], name[1]]) >> (16 - BUCKET_BITS)
}

fn key(run: u8, bucket: u16) -> [u8; 3] {
    let [high, low] = bucket.to_be_bytes();
    [run, high, low]
}

pub fn encode(name: &Name, position: &Position, out: &mut Vec<u8>) {
    let packed = u128::from(position.segment) << 96 | u128::from(position.offset) << 32 | u128::from(position.len);
    out.extend_from_slice(name);
    out.extend_from_slice(&packed.to_be_bytes());
}

pub fn decode(bytes: &[u8]) -> Option<Position> {
    let packed = u128::from_be_bytes(bytes.try_into().ok()?);
    Some(Position { segment: (packed >> 96) as u32, offset: (packed >> 32) as u64, len: packed as u32 })
}

//! A map from names to the latest journal record about each, refilled at every start from its copy or the journal.
//!
//! Recent names are in a hash map. A full map is frozen as a *run*, which a background thread moves into sled, and
//! Bloom filters keep misses away from sled. A *generation* is one sled database of consecutive runs. Only whole runs
//! and generations are dropped, because deleting keys from sled frees no disk and takes much memory.

mod copy;
mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    fs::{self, DirBuilder},
    hash::{BuildHasher as _, RandomState},
    io, mem,
    os::unix::fs::DirBuilderExt as _,
    path::{Path, PathBuf},
    sync::Arc,
};

use fastbloom::BloomFilter;

pub use self::copy::{RunFile, Snapshot};
use self::store::{Contents, Job, Store, Worker};
use super::journal::Position;

/// A uniform hash of whatever is looked up.
pub type Name = [u8; 16];

pub struct Index {
    dir: PathBuf,
    run_names: usize,
    /// Whether each run gets a file, which outlasts the process.
    copies: bool,
    /// Keyed, so that nobody can pick names that pass the filters.
    hasher: RandomState,
    recent: HashMap<Name, Position>,
    /// The filter and newest segment of the run that `recent` will become.
    next_run: Outline,
    current: Generation,
    /// Oldest first.
    older: VecDeque<Generation>,
    first_live_segment: u32,
    worker: Worker,
}

#[derive(Debug, thiserror::Error)]
#[error("the index in {} failed: {cause}; a restart rebuilds it from the journal", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
}

impl Index {
    /// Starts an empty index, throwing away whatever is at `dir` unread.
    pub fn create(dir: &Path) -> Result<Self, Error> {
        let cleared = remove(dir).and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(dir));
        cleared.map_err(|cause| Error::at(dir, cause))?;
        Ok(Self::with_run_names(dir, RUN_NAMES))
    }

    /// For an index that a later start may [restore](Self::restore).
    pub fn with_copies(self) -> Self {
        Self { copies: true, ..self }
    }

    /// Another empty index, to take this one's place.
    pub fn sibling(&self) -> Result<Self, Error> {
        Ok(Self::with_run_names(&self.dir, self.run_names))
    }

    pub fn get(&self, name: &Name) -> Result<Option<Position>, Error> {
        let found = match self.recent.get(name) {
            Some(position) => Some(*position),
            None => self.get_frozen(name)?,
        };
        Ok(found.filter(|position| position.segment >= self.first_live_segment))
    }

    /// Waits only if sled is several runs behind, as it can be during a rebuild.
    pub fn put(&mut self, name: Name, position: Position) {
        self.insert(name, position);
        if self.recent.len() >= self.run_names {
            self.freeze(None);
        }
    }

    /// Forgets positions in earlier segments, and frees the runs and generations that hold nothing else.
    pub fn expire(&mut self, first_live_segment: u32) {
        self.first_live_segment = self.first_live_segment.max(first_live_segment);
        let had_runs = !self.current.runs.is_empty();
        // Oldest first, so that dropping a run never uncovers an earlier position of one of its names.
        loop {
            let runs = &mut self.older.front_mut().unwrap_or(&mut self.current).runs;
            while let Some(run) = runs.pop_front_if(|run| run.outline.last_segment < first_live_segment) {
                self.worker.send(Job::Delete(run.contents, self.dir.clone()));
            }
            let Some(generation) = self.older.pop_front_if(|generation| generation.runs.is_empty()) else { break };
            self.worker.send(Job::Discard(generation.store));
        }
        // Under a short retention, dead runs would otherwise pile up until the generation is full.
        if had_runs && self.current.runs.is_empty() {
            self.worker.send(Job::Discard(mem::replace(&mut self.current.store, Arc::new(Store::new(&self.dir)))));
        }
    }

    #[cfg(test)]
    pub fn end_run(&mut self) {
        self.freeze(None);
    }

    /// sled and its thread start with the first frozen run, which a small ledger never has.
    fn with_run_names(dir: &Path, run_names: usize) -> Self {
        Self {
            dir: dir.to_owned(),
            run_names,
            copies: false,
            hasher: RandomState::new(),
            recent: HashMap::new(),
            next_run: Outline::new(run_names),
            current: Generation::new(dir, run_names),
            older: VecDeque::new(),
            first_live_segment: 0,
            worker: Worker::default(),
        }
    }

    fn get_frozen(&self, name: &Name) -> Result<Option<Position>, Error> {
        let hash = self.hasher.hash_one(name);
        for generation in self.older.iter().chain([&self.current]).rev().filter(|it| it.filter.contains_hash(hash)) {
            for run in generation.runs.iter().rev().filter(|run| run.outline.filter.contains_hash(hash)) {
                if let Some(position) = generation.store.get(&run.contents, name)? {
                    return Ok(Some(position));
                }
            }
        }
        Ok(None)
    }

    fn insert(&mut self, name: Name, position: Position) {
        self.next_run.last_segment = self.next_run.last_segment.max(position.segment);
        if self.recent.insert(name, position).is_none() {
            let hash = self.hasher.hash_one(name);
            self.next_run.filter.insert_hash(hash);
            self.current.filter.insert_hash(hash);
        }
    }

    /// `file` is the one that the run was read from, if it was.
    fn freeze(&mut self, file: Option<RunFile>) {
        let names = mem::replace(&mut self.recent, HashMap::with_capacity(self.run_names));
        let outline = mem::replace(&mut self.next_run, Outline::new(self.run_names));
        let contents = Arc::new(Contents::new(self.current.frozen, names, file, self.copies));
        self.worker.send(Job::Write(Arc::clone(&self.current.store), Arc::clone(&contents), self.dir.clone()));
        self.current.runs.push_back(Run { outline, contents });
        self.current.frozen += 1;
        if self.current.frozen == RUNS_PER_GENERATION {
            self.older.push_back(mem::replace(&mut self.current, Generation::new(&self.dir, self.run_names)));
        }
    }
}

/// As many as a hash table of 32k slots holds.
const RUN_NAMES: usize = 28 << 10;
const RUNS_PER_GENERATION: u8 = 32;

struct Generation {
    /// Covers all its runs, so that a miss costs one probe a generation and not one a run.
    filter: BloomFilter,
    runs: VecDeque<Run>,
    /// How many runs it has ever taken.
    frozen: u8,
    store: Arc<Store>,
}

struct Run {
    outline: Outline,
    contents: Arc<Contents>,
}

/// What stays in memory of a run.
struct Outline {
    filter: BloomFilter,
    last_segment: u32,
}

impl Generation {
    fn new(dir: &Path, run_names: usize) -> Self {
        let filter = BloomFilter::with_num_bits(10 * run_names * usize::from(RUNS_PER_GENERATION)).hashes(3);
        Self { filter, runs: VecDeque::new(), frozen: 0, store: Arc::new(Store::new(dir)) }
    }
}

impl Outline {
    fn new(run_names: usize) -> Self {
        Self { filter: BloomFilter::with_num_bits(16 * run_names).hashes(8), last_segment: 0 }
    }
}

impl Error {
    fn at(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(cause),
    }
}

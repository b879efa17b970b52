//! The index in plain files, from which the next start fills sled again. sled's own files are never opened twice,
//! because after a power cut they can lack keys without saying so, or make sled panic.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Error, Index, Name, Position, RUN_NAMES, remove,
    store::{Contents, ENTRY, decode, encode},
};
use crate::action::{Digest, Id};

/// The index at one instant.
pub struct Snapshot {
    dir: PathBuf,
    /// Oldest first.
    runs: Vec<Arc<Contents>>,
    recent: HashMap<Name, Position>,
}

/// The file that holds one run.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RunFile {
    name: Id,
    digest: Digest,
    last_segment: u32,
}

impl Index {
    pub fn snapshot(&self) -> Snapshot {
        let runs = self.older.iter().chain([&self.current]).flat_map(|generation| &generation.runs);
        let runs = runs.map(|run| Arc::clone(&run.contents)).collect();
        Snapshot { dir: self.dir.clone(), runs, recent: self.recent.clone() }
    }

    /// The index that [`Snapshot::write`] described. All else in `dir` is thrown away, but for the file `spared`.
    pub fn restore(
        dir: &Path,
        spared: &str,
        (runs, recent): (&[RunFile], &[u8]),
        first_live_segment: u32,
    ) -> Result<Self, Error> {
        let runs: Vec<_> = runs.iter().filter(|run| run.last_segment >= first_live_segment).collect();
        let wanted: Vec<_> = runs.iter().map(|run| run.path(dir)).collect();
        let sweep = || {
            fs::read_dir(dir)?.try_for_each(|entry| match entry?.path() {
                path if wanted.contains(&path) || path.file_name() == Some(OsStr::new(spared)) => Ok(()),
                path => remove(&path),
            })
        };
        sweep().map_err(|cause| Error::at(dir, cause))?;
        let mut index = Self { copies: true, first_live_segment, ..Self::with_run_names(dir, RUN_NAMES) };
        for (run, path) in runs.into_iter().zip(&wanted) {
            let bytes = fs::read(path).map_err(|cause| Error::at(path, cause))?;
            if Digest::of(&bytes) != run.digest {
                return Err(Error::at(path, "it is not as it was written"));
            }
            names(&bytes).for_each(|(name, position)| index.insert(name, position));
            index.freeze(Some(*run));
        }
        names(recent).for_each(|(name, position)| index.put(name, position));
        Ok(index)
    }
}

impl Snapshot {
    /// Sees to it that each run has its file. Gives those, and the names that are in no run yet.
    pub fn write(self) -> Result<(Vec<RunFile>, Vec<u8>), Error> {
        let files: Option<_> = self.runs.iter().map(|run| run.file(&self.dir)).collect();
        Ok((files.ok_or_else(|| Error::at(&self.dir, "one of its runs has no file"))?, bytes(&self.recent)))
    }
}

impl RunFile {
    /// It is not synced: one that a power cut has spoiled fails its digest.
    pub(super) fn write(dir: &Path, names: &HashMap<Name, Position>) -> io::Result<Self> {
        let (bytes, last_segment) = (bytes(names), names.values().map(|it| it.segment).max().unwrap_or_default());
        let file = Self { name: Id::random(), digest: Digest::of(&bytes), last_segment };
        fs::write(file.path(dir), bytes).map(|()| file)
    }

    pub(super) fn path(&self, dir: &Path) -> PathBuf {
        dir.join(format!("{}.run", self.name))
    }
}

fn bytes(names: &HashMap<Name, Position>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(names.len() * ENTRY);
    names.iter().for_each(|(name, position)| encode(name, position, &mut bytes));
    bytes
}

fn names(bytes: &[u8]) -> impl Iterator<Item = (Name, Position)> {
    bytes.as_chunks::<ENTRY>().0.iter().filter_map(|entry| {
        let (name, position) = entry.split_first_chunk()?;
        Some((*name, decode(position)?))
    })
}

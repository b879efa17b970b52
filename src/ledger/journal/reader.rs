//! Reading one span back, from a file or from the lines still in memory.

use std::{
    fs::File,
    os::unix::fs::FileExt as _,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    Error, Position, disk,
    queue::{Batch, Shared},
    types::At as _,
};

pub struct Reader {
    dir: PathBuf,
    /// Absent during the replay, when everything is in the files.
    live: Option<Arc<Shared>>,
    files: Mutex<Files>,
}

impl Reader {
    /// The bytes of a span, or `None` once retention has removed its segment. Any other loss is an error.
    pub fn read(&self, position: Position) -> Result<Option<Vec<u8>>, Error> {
        if let Some(bytes) = self.read_from_memory(position) {
            return Ok(Some(bytes));
        }
        let read = || {
            let Some(file) = self.file(position.segment)? else { return Ok(None) };
            let mut bytes = vec![0; position.len as usize];
            file.read_exact_at(&mut bytes, position.offset).map(|()| Some(bytes))
        };
        read().or_else(|cause| Err(cause).at(&disk::segment_path(&self.dir, position.segment)))
    }

    pub(super) fn new(dir: &Path) -> Result<Self, Error> {
        let oldest = disk::segments(dir)?.first().copied().unwrap_or(1);
        Ok(Self { dir: dir.to_owned(), live: None, files: Mutex::new(Files { oldest, recent: None }) })
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn follow(&mut self, shared: Arc<Shared>) {
        self.live = Some(shared);
    }

    /// Treats the segments before this one as gone.
    pub(super) fn start_at(&self, oldest: u32) {
        *self.files.lock() = Files { oldest, recent: None };
    }

    fn read_from_memory(&self, position: Position) -> Option<Vec<u8>> {
        let queue = self.live.as_ref()?.queue.lock();
        let mut pieces = queue.batches().flat_map(Batch::pieces).filter(|(start, _)| start.segment == position.segment);
        pieces.find_map(|(start, bytes)| {
            let skip = usize::try_from(position.offset.checked_sub(start.offset)?).ok()?;
            bytes.get(skip..)?.get(..position.len as usize).map(<[u8]>::to_vec)
        })
    }

    fn file(&self, segment: u32) -> std::io::Result<Option<Arc<File>>> {
        let mut files = self.files.lock();
        if segment < files.oldest {
            return Ok(None);
        }
        if files.recent.as_ref().is_none_or(|(open, _)| *open != segment) {
            files.recent = Some((segment, Arc::new(File::open(disk::segment_path(&self.dir, segment))?)));
        }
        Ok(files.recent.as_ref().map(|(_, file)| Arc::clone(file)))
    }
}

struct Files {
    oldest: u32,
    /// Most reads are of the segment that was read last.
    recent: Option<(u32, Arc<File>)>,
}

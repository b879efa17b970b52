//! The journal's folder and files.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write as _},
    os::unix::fs::{DirBuilderExt as _, MetadataExt as _, OpenOptionsExt as _},
    path::{self, Path, PathBuf},
    thread,
    time::Duration,
};

use rustix::io::Errno;

use super::{Error, types::At as _};

/// The two calls that tests make fail.
pub trait Disk: Send + 'static {
    fn write(&self, mut file: &File, bytes: &[u8]) -> io::Result<()> {
        file.write_all(bytes)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_data()
    }
}

pub struct RealDisk;

impl Disk for RealDisk {}

/// The sole right to write in a journal folder.
pub struct Lock {
    pub dir: PathBuf,
    handle: File,
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started holds a copy of the descriptor.
        let _ = self.handle.unlock();
    }
}

/// Makes the folder, durably, if need be, and locks it.
pub fn lock(dir: &Path) -> Result<Lock, Error> {
    let full = path::absolute(dir).at(dir)?;
    let missing = full.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(dir).at(dir)?;
    full.ancestors().skip(1).take(missing.max(1)).try_for_each(sync_dir)?;
    let handle = File::open(dir).at(dir)?;
    match handle.try_lock() {
        Ok(()) => Ok(Lock { dir: dir.to_owned(), handle }),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(dir.to_owned())),
        Err(TryLockError::Error(cause)) => Err(cause).at(dir),
    }
}

pub fn segment_path(dir: &Path, segment: u32) -> PathBuf {
    dir.join(format!("{segment:08}.jsonl"))
}

/// The numbers of the segments in `dir`, in order. Other files are ignored.
pub fn segments(dir: &Path) -> Result<Vec<u32>, Error> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(dir).at(dir)? {
        let path = entry.at(dir)?.path();
        let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        numbers.extend(number.filter(|&number| segment_path(dir, number) == path));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Opens a segment for appending, and makes sure that its directory entry is on disk.
pub fn open_segment(dir: &Path, segment: u32) -> Result<File, Error> {
    let path = segment_path(dir, segment);
    let file = with_descriptor(|| OpenOptions::new().append(true).create(true).mode(0o600).open(&path)).at(&path)?;
    sync_dir(dir)?;
    Ok(file)
}

pub fn sync_dir(dir: &Path) -> Result<(), Error> {
    with_descriptor(|| File::open(dir)).and_then(|folder| folder.sync_all()).at(dir)
}

/// Fails if `file` is no longer at `path`. No later start would find what is written to it.
pub fn check_in_place(file: &File, path: &Path) -> io::Result<()> {
    let (open, named) = (file.metadata()?, fs::metadata(path)?);
    let same = (open.dev(), open.ino()) == (named.dev(), named.ino());
    if same { Ok(()) } else { Err(io::Error::other("another file has taken its place")) }
}

/// A want of descriptors passes and harms no file, so it is waited out for a minute before it stops the journal.
fn with_descriptor(open: impl Fn() -> io::Result<File>) -> io::Result<File> {
    for _ in 0..3000 {
        match open() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                thread::sleep(Duration::from_millis(20));
            }
            opened => return opened,
        }
    }
    open()
}

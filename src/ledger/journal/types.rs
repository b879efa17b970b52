//! The journal's plain values and its errors.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::action::Digest;

/// A span of bytes in a segment, ordered by place and written `[segment, offset, len]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "(u32, u64, u32)", into = "(u32, u64, u32)")]
pub struct Position {
    pub segment: u32,
    pub offset: u64,
    pub len: u32,
}

/// JSON on one line that stands beside a record, bound to it by `digest`, the hash of `json`.
#[derive(Clone, Copy, Debug)]
pub struct Attachment<'a> {
    pub name: &'static str,
    pub json: &'a str,
    pub digest: Digest,
}

/// Where the parts of one line are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    /// The `record` object.
    pub record: Position,
    /// Each attachment's JSON, in the order given.
    pub attachments: [Option<Position>; 2],
    /// The empty span just past the line.
    pub end: Position,
}

#[derive(Clone)]
pub struct Options {
    /// A segment takes no more records once it is this large.
    pub segment_bytes: u64,
    /// A segment is closed this long after its first record, so that retention can drop it.
    pub segment_age: Duration,
    /// Told how long each group took to write and sync.
    pub on_sync: Arc<dyn Fn(Duration) + Send + Sync>,
    pub clock: Clock,
    pub uptime: Uptime,
    /// The most that one stop of the gate adds to a segment's age.
    pub stop_counts: Duration,
    /// Takes the place of the writer's thread.
    pub stepper: Option<Arc<super::stepper::Stepper>>,
    /// Where the start reads on from. Default: the oldest record.
    pub bookmark: Option<super::Bookmark>,
}

pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;
/// What the clock is checked against.
pub type Uptime = Arc<dyn Fn() -> Duration + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Sync right away.
    Now,
    /// Write within about 20 ms; sync within a second, or with the next urgent group.
    Background,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {cause}", path.display())]
    Damaged { path: PathBuf, line: u64, cause: String },
    #[error("{}: {cause}", path.display())]
    Incomplete { path: PathBuf, cause: String },
    #[error("{} is in use by another Holdpoint; stop that one, or give this one its own data_dir", .0.display())]
    InUse(PathBuf),
    #[error("{} holds no journal records", .0.display())]
    Empty(PathBuf),
    #[error("the journal has stopped: {0}")]
    Stopped(String),
    #[error("the disk is not keeping up: over 64 MiB of the journal is waiting to be written")]
    Backlog,
    #[error("the journal cannot do this: {0}")]
    Invalid(String),
}

/// Names the file in an I/O error.
pub(super) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause })
    }
}

impl Position {
    pub(super) fn start_of(segment: u32) -> Self {
        Self { segment, offset: 0, len: 0 }
    }

    /// The span of `len` bytes that begins `skip` bytes from here. No line is longer than `u32::MAX`.
    pub(super) fn span(self, skip: usize, len: usize) -> Self {
        Self { segment: self.segment, offset: self.offset.saturating_add(skip as u64), len: len as u32 }
    }

    /// The empty span just past this one.
    pub fn after(self) -> Self {
        self.span(self.len as usize, 0)
    }
}

impl From<(u32, u64, u32)> for Position {
    fn from((segment, offset, len): (u32, u64, u32)) -> Self {
        Self { segment, offset, len }
    }
}

impl From<Position> for (u32, u64, u32) {
    fn from(position: Position) -> Self {
        (position.segment, position.offset, position.len)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 64 << 20,
            segment_age: Duration::from_secs(3600),
            on_sync: Arc::new(|_| ()),
            clock: Arc::new(Timestamp::now),
            uptime: Arc::new(super::time::uptime),
            stop_counts: Duration::from_secs(3600),
            stepper: None,
            bookmark: None,
        }
    }
}

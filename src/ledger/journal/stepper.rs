//! The journal's writer without its thread, for a simulation in which a seed decides when each group is written.

use std::{fs::File, io, path::Path, sync::Arc};

use parking_lot::Mutex;

pub use super::disk::Disk;
use super::{
    Entry, Error, Journal, Options, Reader,
    queue::{Batch, Shared},
    writer::{Group, Writer},
};
use crate::evidence::SigningKey;

/// Given in [`Options`], it runs the writer one step at a time, on its owner's disk. Whoever blocks on a sync
/// takes the steps in its place.
pub struct Stepper {
    disk: OwnersDisk,
    running: Mutex<Option<Running>>,
}

impl Stepper {
    pub fn new(disk: Arc<dyn Disk + Sync>) -> Self {
        Self { disk: OwnersDisk(disk), running: Mutex::new(None) }
    }

    /// Whether somebody waits for a sync.
    pub fn is_wanted(&self) -> bool {
        self.running.lock().as_ref().is_some_and(|running| {
            let queue = running.shared.queue.lock();
            queue.wanted > queue.synced.0
        })
    }

    /// Takes the queued lines as a group, unless one is taken already. Later records wait for the next.
    pub fn take(&self) {
        if let Some(Running { shared, group: group @ None, .. }) = &mut *self.running.lock() {
            *group = Some(Group::take(&mut shared.queue.lock(), Batch::default()));
        }
    }

    /// Writes one group, and with `sync` makes it durable. A failure stops the journal.
    pub fn write(&self, sync: bool) {
        self.take();
        let mut running = self.running.lock();
        let Some(Running { writer, shared, group }) = &mut *running else { return };
        if let Some(Err(error)) = group.take().map(|group| writer.commit(shared, &group, sync)) {
            writer.stop(shared, error.to_string());
            *running = None;
        }
    }

    /// Ends the open segment if it has records, as its age would.
    pub fn roll(&self) -> Result<(), Error> {
        self.running.lock().as_ref().map_or(Ok(()), |running| {
            let mut queue = running.shared.queue.lock();
            if queue.history.appended.is_some() { queue.roll() } else { Ok(()) }
        })
    }

    /// Nothing more is written, as when the process is killed.
    pub fn kill(&self) {
        if let Some(mut running) = self.running.lock().take() {
            running.writer.stop(&running.shared, "it was killed".into());
        }
    }

    /// As [`Journal::open`]. Closing the journal writes nothing.
    pub fn open(
        &self,
        dir: &Path,
        key: Arc<SigningKey>,
        options: Options,
        visit: impl FnMut(&Entry, &Reader) -> Result<(), String>,
    ) -> Result<Journal, Error> {
        let (journal, writer) = Journal::recover(self.disk.clone(), dir, key, options, visit)?;
        journal.shared.queue.lock().begin()?;
        *self.running.lock() = Some(Running { writer, shared: Arc::clone(&journal.shared), group: None });
        journal.sync().map(|()| journal)
    }
}

#[derive(Clone)]
struct OwnersDisk(Arc<dyn Disk + Sync>);

impl Disk for OwnersDisk {
    fn write(&self, file: &File, bytes: &[u8]) -> io::Result<()> {
        self.0.write(file, bytes)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        self.0.sync(file)
    }
}

struct Running {
    writer: Writer<OwnersDisk>,
    shared: Arc<Shared>,
    group: Option<Group>,
}

//! The one thread that writes and syncs, a group of records at a time.

use std::{
    fs::File,
    io,
    panic::{self, AssertUnwindSafe},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::MutexGuard;
use tokio::sync::mpsc;

use super::{
    Error, Position,
    disk::{self, Disk, Lock},
    queue::{Batch, FULL_BATCH, Queue, Shared},
    recover,
};

pub struct Writer<D> {
    disk: D,
    lock: Lock,
    file: File,
    /// The open segment, and how much of it is synced.
    synced: Position,
    pub on_sync: Arc<dyn Fn(Duration) + Send + Sync>,
    /// When background records are next written.
    write_at: Instant,
    /// When what has been written must be synced.
    sync_at: Option<Instant>,
    /// When the open segment was last seen in its folder.
    seen_at: Instant,
    signals: Vec<mpsc::Sender<()>>,
}

/// Lines that are written together, and where the journal ends with them.
pub struct Group {
    batch: Arc<Batch>,
    end: Position,
    seq: u64,
}

impl Group {
    pub fn take(queue: &mut Queue, spare: Batch) -> Self {
        Self { end: queue.end(), seq: queue.history.seq, batch: queue.take(spare) }
    }
}

impl<D: Disk> Writer<D> {
    pub fn new(
        disk: D,
        lock: Lock,
        file: File,
        synced: Position,
        on_sync: Arc<dyn Fn(Duration) + Send + Sync>,
    ) -> Self {
        Self {
            disk,
            lock,
            file,
            synced,
            on_sync,
            write_at: Instant::now(),
            sync_at: None,
            seen_at: Instant::now(),
            signals: Vec::new(),
        }
    }

    pub fn spawn(mut self, shared: Arc<Shared>) -> io::Result<JoinHandle<()>> {
        thread::Builder::new().name("journal".into()).spawn(move || {
            let cause = match panic::catch_unwind(AssertUnwindSafe(|| self.run(&shared))) {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "its writer panicked".into(),
            };
            self.stop(&shared, cause);
        })
    }

    /// Writes a group, and with `sync` makes it durable and tells those who wait.
    pub fn commit(&mut self, shared: &Shared, group: &Group, sync: bool) -> Result<(), Error> {
        let began = Instant::now();
        if began - self.seen_at > WRITE_EVERY {
            let path = disk::segment_path(&self.lock.dir, self.synced.segment);
            disk::check_in_place(&self.file, &path).map_err(|cause| self.fault(cause))?;
            self.seen_at = began;
        }
        group.batch.pieces().try_for_each(|(place, bytes)| self.write(place, bytes))?;
        if sync {
            self.sync()?;
            (self.synced, self.sync_at) = (group.end, None);
        } else {
            self.sync_at.get_or_insert(began + SYNC_AFTER);
        }
        let took = began.elapsed();
        self.write_at = began + WRITE_EVERY;

        let mut queue = shared.queue.lock();
        queue.writing = None;
        if sync {
            queue.synced = (group.end, group.seq);
            self.announce(shared, queue);
            (self.on_sync)(took);
        }
        Ok(())
    }

    /// Refuses appends for good, and fails those who wait.
    pub fn stop(&mut self, shared: &Shared, cause: String) {
        tracing::error!(%cause, "the journal has stopped");
        let mut queue = shared.queue.lock();
        queue.failure = Some(cause);
        self.announce(shared, queue);
    }

    fn run(&mut self, shared: &Shared) -> Result<(), Error> {
        let mut spare = Batch::default();
        loop {
            let mut queue = shared.queue.lock();
            let Some(sync) = self.wait_for_work(shared, &mut queue)? else { return Ok(()) };
            let group = Group::take(&mut queue, spare);
            drop(queue);
            self.commit(shared, &group, sync)?;
            spare = Arc::into_inner(group.batch).unwrap_or_default();
            spare.rolls.clear();
            spare.bytes.clear();
            spare.bytes.shrink_to(2 * FULL_BATCH);
        }
    }

    /// Sleeps until a group is due and says whether to sync it, or returns `None` when the journal has closed.
    fn wait_for_work(&self, shared: &Shared, queue: &mut MutexGuard<Queue>) -> Result<Option<bool>, Error> {
        loop {
            let now = Instant::now();
            let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
            if queue.closed {
                (queue.roll_at, queue.checkpoint_at) = (None, None);
            }
            queue.keep_up(now)?;
            let sync = queue.wanted > queue.synced.0 || is_due(self.sync_at);
            let (waiting, tick) = (queue.pending.bytes.len(), self.write_at <= now);
            if sync || waiting >= FULL_BATCH || (tick && waiting > 0) {
                queue.idle = false;
                return Ok(Some(sync));
            }
            if queue.finished {
                return Ok(None);
            }
            // The tick runs on after each group, so that under steady traffic no background record wakes this thread.
            queue.idle = tick;
            let deadlines = [(!tick).then_some(self.write_at), self.sync_at, queue.roll_at, queue.checkpoint_at];
            match deadlines.into_iter().flatten().min() {
                Some(deadline) => _ = shared.work.wait_until(queue, deadline),
                None => shared.work.wait(queue),
            }
        }
    }

    /// Adds lines to the open segment, or starts the next with them.
    pub fn write(&mut self, place: Position, bytes: &[u8]) -> Result<(), Error> {
        if place.segment != self.synced.segment {
            // Recovery trusts that a segment is wholly on disk if the next exists.
            self.sync()?;
            self.reopen(place)?;
        }
        self.disk.write(&self.file, bytes).map_err(|cause| self.fault(cause))
    }

    /// Goes on at `end`, cutting off whatever its segment has after that.
    pub fn reopen(&mut self, end: Position) -> Result<(), Error> {
        (self.file, self.synced) = (recover::reopen(&self.disk, &self.lock.dir, end)?, end);
        Ok(())
    }

    fn sync(&self) -> Result<(), Error> {
        self.disk.sync(&self.file).map_err(|cause| {
            // Linux marks the pages of a failed sync as clean. Left in place, they would pass for durable at the
            // next start, and turn into a hole in the middle of the journal after a reboot.
            let _ = self.file.set_len(self.synced.offset);
            self.fault(cause)
        })
    }

    fn fault(&self, cause: io::Error) -> Error {
        Error::Io { path: disk::segment_path(&self.lock.dir, self.synced.segment), cause }
    }

    /// Wakes all who wait, after letting go of the lock that they need first.
    pub fn announce(&mut self, shared: &Shared, mut queue: MutexGuard<Queue>) {
        self.signals.extend(queue.take_signals());
        drop(queue);
        for signal in self.signals.drain(..) {
            // A full channel already holds a wake-up, and a closed one has nobody to wake.
            let _ = signal.try_send(());
        }
        shared.done.notify_all();
    }
}

const WRITE_EVERY: Duration = Duration::from_millis(20);
const SYNC_AFTER: Duration = Duration::from_millis(800);

//! What appenders and the writer share: the lines on their way to the disk, and who waits for them.

use std::{
    iter, mem,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::Serialize;
use tokio::{
    runtime::{self, Handle},
    sync::{Notify, futures::OwnedNotified, mpsc},
};

use super::{
    Attachment, Error, Options, Placed, Position,
    line::{self, Fields, Head},
    marks::{Header, Jumped, Seal},
    recover::History,
    stepper::Stepper,
    time::Timekeeper,
};
use crate::evidence::SigningKey;

/// This much is written without waiting for the timer, which keeps the buffers small.
pub const FULL_BATCH: usize = 256 << 10;

pub struct Shared {
    pub queue: Mutex<Queue>,
    /// Wakes the writer.
    pub work: Condvar,
    pub done: Done,
}

/// Where threads block on a sync.
pub struct Done {
    signal: Condvar,
    stepper: Weak<Stepper>,
}

pub struct Queue {
    pub history: History,
    pub pending: Batch,
    /// The batch that the writer has taken, until it is in the file.
    pub writing: Option<Arc<Batch>>,
    /// How far the files are synced, and the number of the last record there.
    pub synced: (Position, u64),
    /// How far somebody needs them to be.
    pub wanted: Position,
    /// Whether the writer has no short timer running.
    pub idle: bool,
    pub roll_at: Option<Instant>,
    pub checkpoint_at: Option<Instant>,
    pub failure: Option<String>,
    /// Appends are refused.
    pub closed: bool,
    /// The writer ends once all is synced.
    pub finished: bool,
    pub(super) time: Timekeeper,
    relays: Vec<Relay>,
    key: Arc<SigningKey>,
    segment_bytes: u64,
    segment_age: Duration,
}

/// Consecutive lines, which may run on into new segments.
#[derive(Default)]
pub struct Batch {
    pub start: Position,
    pub bytes: Vec<u8>,
    /// Where in `bytes` each new segment begins.
    pub rolls: Vec<usize>,
}

impl Shared {
    pub fn new(history: History, key: Arc<SigningKey>, options: &Options) -> Self {
        let mut queue = Queue {
            history: History::starting_at(1),
            pending: Batch::default(),
            writing: None,
            synced: Default::default(),
            wanted: Position::default(),
            idle: false,
            roll_at: None,
            checkpoint_at: None,
            failure: None,
            closed: false,
            finished: false,
            time: Timekeeper::new(options),
            relays: Vec::new(),
            key,
            segment_bytes: options.segment_bytes,
            segment_age: options.segment_age,
        };
        queue.adopt(history);
        let stepper = options.stepper.as_ref().map(Arc::downgrade).unwrap_or_default();
        Self { queue: Mutex::new(queue), work: Condvar::new(), done: Done { signal: Condvar::new(), stepper } }
    }

    /// Whether all through `position` is synced. If not, the writer is asked to see to it.
    pub fn ask(&self, queue: &mut Queue, position: Position) -> Result<bool, Error> {
        let through = position.after().min(queue.end());
        if through <= queue.synced.0 {
            return Ok(true);
        }
        if let Some(cause) = &queue.failure {
            return Err(Error::Stopped(cause.clone()));
        }
        if through > queue.wanted {
            queue.want(through);
            self.work.notify_one();
        }
        Ok(false)
    }
}

impl Done {
    /// Where the writer has no thread, this one takes its step.
    pub fn wait(&self, queue: &mut MutexGuard<Queue>) {
        match self.stepper.upgrade() {
            None => self.signal.wait(queue),
            Some(stepper) => MutexGuard::unlocked(queue, || stepper.write(true)),
        }
    }

    pub fn notify_all(&self) {
        self.signal.notify_all();
    }

    pub fn is_stepped(&self) -> bool {
        self.stepper.strong_count() > 0
    }
}

impl Queue {
    pub fn end(&self) -> Position {
        self.history.end
    }

    /// Adds a record if the clock has jumped, and gives the time.
    pub fn note_clock(&mut self) -> Result<Timestamp, Error> {
        let (now, jumps) = self.time.before_writing(self.history.latest);
        if let Some(clock) = jumps {
            self.history.jumps = clock.clone();
            self.push_mark(&self.head(now), &Jumped { clock })?;
        }
        Ok(now)
    }

    /// Goes on from a history that is durable, in place of whatever was queued.
    pub fn adopt(&mut self, history: History) {
        let age = |(first, _)| (self.time.clock)().duration_since(first).try_into().unwrap_or_default();
        let remaining = history.appended.map(|appended| self.segment_age.saturating_sub(age(appended)));
        self.roll_at = remaining.and_then(|remaining| Instant::now().checked_add(remaining));
        let soon = Instant::now() + CHECKPOINT_AFTER;
        self.checkpoint_at = (!history.sealed).then(|| self.checkpoint_at.unwrap_or(soon));
        (self.pending, self.writing) = (Batch { start: history.end, ..Batch::default() }, None);
        (self.synced, self.wanted) = ((history.end, history.seq), history.end);
        self.time.adopt(&history.jumps);
        self.history = history;
    }

    /// Gives an empty segment its first record, and signs what is unsigned.
    pub fn begin(&mut self) -> Result<(), Error> {
        if self.end().offset == 0 {
            self.start_segment()?;
        }
        self.note_clock()?;
        self.seal()
    }

    /// Closes the segment or adds a checkpoint, if it is time.
    pub fn keep_up(&mut self, now: Instant) -> Result<(), Error> {
        match [self.roll_at, self.checkpoint_at].map(|deadline| deadline.is_some_and(|deadline| deadline <= now)) {
            [true, _] => self.roll(),
            [_, true] => self.seal(),
            _ => Ok(()),
        }
    }

    /// Hands the queued lines to whoever makes them durable, and goes on in `spare`.
    pub fn take(&mut self, spare: Batch) -> Arc<Batch> {
        let next = Batch { start: self.end(), ..spare };
        Arc::clone(self.writing.insert(Arc::new(mem::replace(&mut self.pending, next))))
    }

    pub fn is_backlogged(&self) -> bool {
        self.batches().map(|batch| batch.bytes.len()).sum::<usize>() > MAX_BACKLOG
    }

    pub fn append(&mut self, at: Timestamp, fields: &Fields, attachments: &[Attachment]) -> Result<Placed, Error> {
        self.check_running()?;
        if self.end().offset >= self.segment_bytes && self.history.appended.is_some() {
            self.roll()?;
        }
        if self.history.appended.is_none() {
            self.roll_at = Instant::now().checked_add(self.segment_age);
        }
        self.note_clock()?;
        self.history.note_appended(at);
        Ok(self.push(&self.head(at), fields, attachments))
    }

    pub fn want(&mut self, through: Position) {
        self.wanted = self.wanted.max(through);
    }

    /// Whether a background record must wake the writer, which otherwise finds it on its next tick.
    pub fn needs_writer(&mut self) -> bool {
        mem::take(&mut self.idle) || self.pending.bytes.len() >= FULL_BATCH
    }

    /// The lines that may not be in the files yet.
    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.writing.as_deref().into_iter().chain([&self.pending])
    }

    /// Ready after the next sync or failure.
    pub fn next_sync(&mut self) -> OwnedNotified {
        let runtime = Handle::current();
        let found = self.relays.iter().position(|relay| relay.runtime == runtime.id() && !relay.signal.is_closed());
        let index = found.unwrap_or_else(|| {
            self.relays.retain(|relay| !relay.signal.is_closed());
            self.relays.push(Relay::spawn(&runtime));
            self.relays.len() - 1
        });
        let relay = &mut self.relays[index];
        relay.awaited = true;
        Arc::clone(&relay.waiters).notified_owned()
    }

    /// The signal of each runtime on which a task waits for [`Self::next_sync`].
    pub fn take_signals(&mut self) -> impl Iterator<Item = mpsc::Sender<()>> {
        self.relays.iter_mut().filter_map(|relay| mem::take(&mut relay.awaited).then(|| relay.signal.clone()))
    }

    /// Ends the open segment with a checkpoint and starts the next.
    pub fn roll(&mut self) -> Result<(), Error> {
        self.seal()?;
        self.history.close_segment();
        self.pending.rolls.push(self.pending.bytes.len());
        self.roll_at = None;
        self.start_segment()
    }

    /// Adds a checkpoint, unless the last record is one.
    pub fn seal(&mut self) -> Result<(), Error> {
        if self.history.sealed { Ok(()) } else { self.checkpoint() }
    }

    pub fn note_removal(&mut self, segment: u32) -> Result<(), Error> {
        self.check_running()?;
        if self.history.closed.front().is_none_or(|(oldest, _)| *oldest != segment) {
            return Err(Error::Invalid(format!("segment {segment} is not the oldest closed segment")));
        }
        self.history.first_segment = self.history.first_segment.max(segment + 1);
        self.checkpoint()
    }

    /// Queues the last checkpoint and lets the writer end.
    pub fn finish(&mut self, healthy: bool) {
        if healthy && let Err(error) = self.seal() {
            self.failure = Some(error.to_string());
        }
        self.want(self.end());
        self.finished = true;
    }

    pub fn check_running(&self) -> Result<(), Error> {
        match &self.failure {
            Some(cause) => Err(Error::Stopped(cause.clone())),
            None if self.closed => Err(Error::Stopped("it was closed".into())),
            None => Ok(()),
        }
    }

    fn start_segment(&mut self) -> Result<(), Error> {
        let (now, _) = self.time.before_writing(self.history.latest);
        self.history.jumps = self.time.jumps().clone();
        self.push_mark(
            &self.head(now),
            &Header::new(self.end().segment, &self.key.public(), self.history.jumps.clone()),
        )
    }

    fn checkpoint(&mut self) -> Result<(), Error> {
        let head = self.note_clock().map(|now| self.head(now))?;
        self.push_mark(&head, &Seal::sign(&head, self.history.first_segment, &self.key))?;
        (self.history.sealed, self.checkpoint_at) = (true, None);
        Ok(())
    }

    fn head(&self, at: Timestamp) -> Head {
        Head { seq: self.history.seq + 1, prev: self.history.hash, synced: self.synced.1, at }
    }

    fn push_mark(&mut self, head: &Head, mark: &impl Serialize) -> Result<(), Error> {
        self.push(head, &Fields::of(mark, &mut Vec::new())?, &[]);
        Ok(())
    }

    fn push(&mut self, head: &Head, fields: &Fields, attachments: &[Attachment]) -> Placed {
        let (hash, placed) = line::write(&mut self.pending.bytes, self.history.end, head, fields, attachments);
        self.history.advance(placed.end, hash, head.at);
        self.checkpoint_at.get_or_insert_with(|| Instant::now() + CHECKPOINT_AFTER);
        placed
    }
}

impl Batch {
    /// The bytes for each segment, and where they go.
    pub fn pieces(&self) -> impl Iterator<Item = (Position, &[u8])> {
        let places = iter::once(self.start).chain((self.start.segment + 1..).map(Position::start_of));
        let starts = iter::once(0).chain(self.rolls.iter().copied());
        let ends = self.rolls.iter().copied().chain([self.bytes.len()]);
        places.zip(starts.zip(ends).map(|(start, end)| &self.bytes[start..end]))
    }
}

pub const MAX_BACKLOG: usize = 64 << 20;
const CHECKPOINT_AFTER: Duration = Duration::from_secs(5);

/// A task that passes the news of a sync to the waiters on its own runtime.
///
/// Waking a task from another thread costs a system call, so the writer wakes only this one.
struct Relay {
    runtime: runtime::Id,
    signal: mpsc::Sender<()>,
    waiters: Arc<Notify>,
    awaited: bool,
}

impl Relay {
    fn spawn(runtime: &Handle) -> Self {
        let (signal, mut signals) = mpsc::channel(1);
        let waiters = Arc::new(Notify::new());
        let relay = Self { runtime: runtime.id(), signal, waiters: Arc::clone(&waiters), awaited: false };
        runtime.spawn(async move {
            while signals.recv().await.is_some() {
                waiters.notify_waiters();
            }
        });
        relay
    }
}

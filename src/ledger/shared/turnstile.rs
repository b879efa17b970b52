//! Where a replica's tasks wait for its turn, and leave the writes that need not wait.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{Notify, oneshot};

use crate::{
    action::Digest,
    ledger::{
        Error, Turn,
        journal::{self, Attachment, Journal, MAX_BACKLOG, Urgency},
        record::{ACTION, Record},
        turn::Write,
    },
};

#[derive(Default)]
pub struct Turnstile {
    line: Mutex<Line>,
    /// Wakes those who wait.
    moved: Notify,
    /// Wakes the driver.
    wanted: Notify,
}

/// The turn does not end until this is dropped.
pub struct Pass<'a>(&'a Turnstile);

pub trait Job: Send {
    fn run(&mut self, turn: &Turn<'_>);

    /// What it wrote is durable.
    fn done(self: Box<Self>) {}

    /// How much of the backlog it is.
    fn size(&self) -> usize {
        0
    }
}

/// What the replica's tasks want of its driver.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    #[default]
    None,
    Soon,
    Now,
    Leave,
}

impl Turnstile {
    pub async fn enter(&self, journal: &Journal) -> Result<Pass<'_>, Error> {
        let mut waiting = None;
        loop {
            let moved = self.moved.notified();
            {
                let mut line = self.line.lock();
                if let Some(cause) = journal.failure() {
                    return Err(journal::Error::Stopped(cause).into());
                }
                // Jobs go first, and must not take all the room.
                if line.open && journal.queued() >= 2 * GROUP {
                    line.open = false;
                    self.wanted.notify_one();
                }
                if line.open {
                    line.inside += 1;
                    return Ok(Pass(self));
                }
                waiting.get_or_insert_with(|| {
                    line.waiting += 1;
                    self.wanted.notify_one();
                    scopeguard::guard((), |()| self.count_down(|line| &mut line.waiting))
                });
            }
            moved.await;
        }
    }

    pub fn order<S, T>(&self, subject: S, write: Write<S, T>) -> Result<Done<S, T>, Error>
    where
        S: Send + 'static,
        T: Send + 'static,
    {
        let (reply, done) = oneshot::channel();
        self.push(Box::new(Order { subject, write, result: Err(Error::Lost), reply }), Demand::Now).map(|()| done)
    }

    pub fn note(&self, at: Timestamp, record: &Record<'_>, action: Option<Attachment<'_>>) -> Result<(), Error> {
        let fields = serde_json::value::to_raw_value(record).map_err(|it| journal::Error::Invalid(it.to_string()))?;
        self.push(Box::new(Note { at, fields, action: action.map(|it| (it.json.into(), it.digest)) }), Demand::Soon)
    }

    pub fn leave(&self) {
        self.line.lock().demand = Demand::Leave;
        self.wanted.notify_one();
    }

    /// Ready, with the demand, once it is at least `least`.
    pub async fn demand(&self, least: Demand) -> Demand {
        self.until(|line| Some(line.demand()).filter(|demand| *demand >= least)).await
    }

    /// Runs as many jobs as make one group, and moves them to `ran`. True if those were all.
    pub fn run_jobs(&self, turn: &Turn<'_>, ran: &mut Vec<Box<dyn Job>>) -> bool {
        // Those that come meanwhile must not keep the turn going.
        let mut waiting = std::mem::take(&mut self.line.lock().jobs);
        while let Some(mut job) = waiting.pop_front_if(|_| turn.journal.queued() < GROUP) {
            job.run(turn);
            ran.push(job);
        }
        let mut line = self.line.lock();
        line.backlog -= ran.iter().map(|job| job.size()).sum::<usize>();
        waiting.append(&mut line.jobs);
        line.jobs = waiting;
        if line.demand != Demand::Leave {
            line.demand = if line.jobs.is_empty() { Demand::None } else { Demand::Now };
        }
        line.jobs.is_empty()
    }

    /// For jobs whose group was lost.
    pub fn put_back(&self, jobs: Vec<Box<dyn Job>>) {
        let mut line = self.line.lock();
        for job in jobs.into_iter().rev() {
            line.backlog += job.size();
            line.jobs.push_front(job);
        }
    }

    /// Lets those who wait through, and is ready when the last has left.
    pub async fn admit(&self) {
        /// A busy thread must not keep the other replicas waiting. Its tasks get the next turn.
        const PATIENCE: Duration = Duration::from_millis(20);
        self.line.lock().open = true;
        self.moved.notify_waiters();
        let _slow =
            tokio::time::timeout(PATIENCE, self.until(|line| (line.waiting == 0 || !line.open).then_some(()))).await;
        self.line.lock().open = false;
        self.until(|line| (line.inside == 0).then_some(())).await;
    }

    /// Has those who wait look at the journal's failure again.
    pub fn wake(&self) {
        self.moved.notify_waiters();
    }

    /// Refuses all jobs from here on.
    pub fn close(&self) {
        let mut line = self.line.lock();
        line.closed = true;
        if !line.jobs.is_empty() {
            tracing::error!(records = line.jobs.len(), "stopping with records that the database has not taken");
        }
        line.jobs.clear();
    }

    fn push(&self, job: Box<dyn Job>, demand: Demand) -> Result<(), Error> {
        let mut line = self.line.lock();
        if line.closed {
            return Err(journal::Error::Stopped(CLOSED.into()).into());
        }
        if demand == Demand::Soon && line.backlog > MAX_BACKLOG {
            return Err(journal::Error::Backlog.into());
        }
        line.backlog += job.size();
        line.jobs.push_back(job);
        if demand > line.demand {
            line.demand = demand;
            self.wanted.notify_one();
        }
        Ok(())
    }

    async fn until<T>(&self, ready: impl Fn(&Line) -> Option<T>) -> T {
        loop {
            if let Some(found) = ready(&self.line.lock()) {
                return found;
            }
            self.wanted.notified().await;
        }
    }

    fn count_down(&self, counter: fn(&mut Line) -> &mut usize) {
        let mut line = self.line.lock();
        let count = counter(&mut line);
        *count -= 1;
        if *count == 0 && (line.waiting == 0 || !line.open) {
            self.wanted.notify_one();
        }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.count_down(|line| &mut line.inside);
    }
}

/// A larger group might never get through a slow link before the database gives up on it.
const GROUP: usize = 2 << 20;
pub const CLOSED: &str = "it was closed";

type Done<S, T> = oneshot::Receiver<Result<(S, T), Error>>;

#[derive(Default)]
struct Line {
    open: bool,
    waiting: usize,
    inside: usize,
    jobs: VecDeque<Box<dyn Job>>,
    backlog: usize,
    /// By the jobs, or by the wish to leave.
    demand: Demand,
    closed: bool,
}

impl Line {
    fn demand(&self) -> Demand {
        self.demand.max(if self.waiting > 0 { Demand::Now } else { Demand::None })
    }
}

struct Order<S, T> {
    subject: S,
    write: Write<S, T>,
    result: Result<T, Error>,
    reply: oneshot::Sender<Result<(S, T), Error>>,
}

impl<S: Send, T: Send> Job for Order<S, T> {
    fn run(&mut self, turn: &Turn<'_>) {
        self.result = (self.write)(turn, &mut self.subject);
    }

    fn done(self: Box<Self>) {
        let Self { subject, result, reply, .. } = *self;
        match reply.send(result.map(|done| (subject, done))) {
            Ok(()) | Err(Ok(_) | Err(Error::Conflict)) => {}
            Err(Err(error)) => tracing::error!(%error, "cannot write a record"),
        }
    }
}

/// A decision that changes nothing.
struct Note {
    at: Timestamp,
    fields: Box<RawValue>,
    action: Option<(String, Digest)>,
}

impl Job for Note {
    fn run(&mut self, turn: &Turn<'_>) {
        let action = self.action.as_ref().map(|(json, digest)| Attachment { name: ACTION, json, digest: *digest });
        if let Err(error) = turn.journal.append(self.at, &self.fields, action.as_slice(), Urgency::Now) {
            tracing::error!(%error, "cannot journal a decision");
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.fields.get().len() + self.action.as_ref().map_or(0, |(json, _)| json.len())
    }
}

//! The gate's memory: the journal, and the index and state that are derived from it.
//!
//! Every change is a record, appended and applied under one lock, and the same code applies it at start-up. So the
//! state after a crash is the state that the journal's last whole record left.

mod budgets;
mod cache;
mod calls;
mod cases;
mod console;
mod execution;
mod filing;
mod grants;
mod history;
mod identity;
mod index;
pub mod journal;
mod look_up;
mod lost;
mod notices;
mod outcomes;
mod pauses;
mod pins;
mod readback;
mod receipts;
pub mod record;
mod retention;
mod shared;
mod state;
mod stream;
pub mod transfer;
mod turn;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::Duration,
};

use cache::Cache;
pub use calls::{Claim, Purpose};
pub use history::History;
pub use identity::Identity;
use jiff::Timestamp;
use journal::{Attachment, Journal, Options, Urgency};
pub use journal::{Position, Time};
pub use look_up::{Earlier, Query, Seen};
pub use outcomes::Delivery;
use parking_lot::Mutex;
pub use pins::Sighting;
use record::{ACTION, Case, Decided, Record, Stored};
use shared::Replica;
use state::State;
pub use stream::Stream;
use tokio::sync::watch;
pub use turn::{Turn, Written};

use crate::{
    action::{Action, Digest, Id},
    config::Postgres,
};

pub struct Ledger {
    journal: Journal,
    state: Mutex<State>,
    identity: Identity,
    /// How many tools a change holds, for reads to see without the lock.
    held_tools: Arc<AtomicUsize>,
    on_case: Box<OnCase>,
    after_look_up: OnceLock<fn()>,
    /// Only where the ledger is shared.
    replica: Option<Arc<Replica>>,
    /// Only where it is not: a replica's state may rest on records that never become durable.
    cache: Option<Arc<Cache>>,
}

pub struct Settings {
    pub data_dir: PathBuf,
    /// Where the ledger is kept, if `data_dir` has only a copy.
    pub postgres: Option<Arc<Postgres>>,
    pub journal: Options,
    pub on_case: Box<OnCase>,
}

/// Is told of a case as it was, unless it is new, and as it is now. It runs under the ledger's lock.
pub type OnCase = dyn Fn(Option<&Case>, &Case) + Send + Sync;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error(transparent)]
    Index(#[from] index::Error),
    #[error("{0}")]
    Unusable(String),
    #[error("PostgreSQL: {}", shared::describe(.0))]
    Postgres(tokio_postgres::Error),
    #[error("PostgreSQL does not answer")]
    Silent,
    #[error("the shared ledger did not take a record")]
    Lost,
    #[error("a record in the journal cannot be read: {0}")]
    Unreadable(String),
    /// Something that the caller's decision read has changed since; it should look up and decide again.
    #[error("the ledger changed meanwhile")]
    Conflict,
    #[error("this caller has {0} open cases, which is the limit")]
    TooManyCases(usize),
    #[error("paused: {0}")]
    Paused(Box<crate::authority::Pause>),
}

impl Settings {
    pub fn embedded(data_dir: &Path, retention: Duration) -> Self {
        let segment_age = (retention / 4).clamp(Duration::from_millis(250), Duration::from_secs(6 * 3600));
        // A start under a wrong clock then takes little from a key's time, and a gate that seldom runs still forgets.
        let journal = Options { segment_age, stop_counts: retention / 16, ..Options::default() };
        Self { data_dir: data_dir.into(), postgres: None, journal, on_case: Box::new(|_, _| ()) }
    }
}

impl Ledger {
    /// Opens the ledger, or starts one. Calls that were under way when this gate last stopped become unknown.
    pub fn open(settings: Settings) -> Result<Arc<Self>, Error> {
        if let Some(postgres) = settings.postgres.clone() {
            return shared::join(postgres, settings);
        }
        let Settings { data_dir, journal: options, on_case, .. } = settings;
        let lock = Identity::lock(&data_dir)?;
        shared::refuse_copy(&data_dir)?;
        let identity = Identity::open(&data_dir, lock)?;
        let cache = Cache::new(&data_dir, &identity);
        let (journal, state) = cache.start(&identity, options)?;
        let ledger = Arc::new(Self { cache: Some(cache), ..Self::new(journal, state, identity, on_case, None) });
        ledger.blocking_turn()?.settle_interrupted()?;
        ledger.journal.sync()?;
        ledger.save_cache();
        Ok(ledger)
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The wall clock, but never behind the journal.
    pub fn now(&self) -> Timestamp {
        self.journal.now()
    }

    pub fn time(&self) -> Time {
        self.journal.time()
    }

    /// For what must expire even while the clock is behind, and cannot be refused for that long.
    pub fn unstopped_time(&self) -> Timestamp {
        self.journal.unstopped_time()
    }

    /// Why no effect can be sent any more, if that is so.
    pub fn failure(&self) -> Option<String> {
        self.journal.failure()
    }

    /// Ready once everything that this gate has seen recorded is durable.
    pub async fn flushed(&self) -> Result<(), Error> {
        self.durable(self.written(self.journal.end())).await
    }

    /// The same for all that has been noted, too.
    pub async fn sync(&self) -> Result<(), Error> {
        self.catch_up().await?;
        self.insist((), |_, ()| Ok(())).await?;
        self.flushed().await
    }

    /// Journals, in the background, a decision that changes nothing.
    pub fn note(&self, decided: Decided<'_>, action: Option<&Action>, now: Timestamp) -> Result<(), Error> {
        let (record, attachment) = (Record::Decision(decided), action.and_then(|action| attach(action, false)));
        match &self.replica {
            None => self.journal.append(now, &record, attachment.as_slice(), Urgency::Background).map(drop)?,
            Some(replica) => replica.turnstile.note(now, &record, attachment)?,
        }
        Ok(())
    }

    /// Journals which configuration decides from here on.
    pub fn note_configuration(&self, digest: Digest) -> Result<(), Error> {
        self.defer(Record::Configuration { digest }, |turn, record| {
            turn.commit(&mut turn.state.lock(), record, None, Urgency::Now).map(drop)
        })
    }

    /// The receiver's `changed` ends at the next change to this call or case, or to what the case waits for.
    pub fn watch(&self, id: Id) -> watch::Receiver<()> {
        self.state.lock().watchers.entry(id).or_default().subscribe()
    }

    /// The text of a frozen action, unless retention has dropped it.
    pub fn action(&self, stored: Option<Stored>) -> Result<Option<String>, Error> {
        Ok(self.attachment(stored)?.and_then(|bytes| String::from_utf8(bytes).ok()))
    }

    /// The text of a case's action, checked against its digest.
    pub fn action_of(&self, case: &Case) -> Result<Option<String>, Error> {
        Ok(self.action(case.action)?.filter(|text| Digest::of(text.as_bytes()) == case.ruling.digest))
    }

    pub fn close(&self) {
        self.replica.iter().for_each(|replica| replica.leave());
        self.journal.close();
        self.save_cache();
    }

    fn new(
        journal: Journal,
        state: State,
        identity: Identity,
        on_case: Box<OnCase>,
        replica: Option<Arc<Replica>>,
    ) -> Self {
        let held_tools = state.pins.held.clone();
        Self {
            journal,
            state: Mutex::new(state),
            identity,
            held_tools,
            on_case,
            after_look_up: OnceLock::new(),
            replica,
            cache: None,
        }
    }

    fn attachment(&self, stored: Option<Stored>) -> Result<Option<Vec<u8>>, Error> {
        let Some(Stored::At(position)) = stored else { return Ok(None) };
        Ok(self.journal.reader().read(position)?)
    }
}

/// Its folder in `data_dir`.
const JOURNAL: &str = "journal";
/// Past this size an action is journaled only if it is held, so that large uploads cannot fill the disk.
const MAX_UNHELD_ACTION: usize = 64 << 10;

fn attach(action: &Action, held: bool) -> Option<Attachment<'_>> {
    let json = action.text();
    (held || json.len() <= MAX_UNHELD_ACTION).then_some(Attachment { name: ACTION, json, digest: action.digest() })
}

fn attach_text<'a>(name: &'static str, json: &'a str) -> Attachment<'a> {
    Attachment { name, json, digest: Digest::of(json.as_bytes()) }
}

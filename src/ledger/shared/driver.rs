//! The thread that takes a replica's turns, follows the other replicas, and finds its way back after an outage.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join4;
use tokio::time::{sleep, sleep_until};

use super::{
    Database, Replica,
    database::Renewal,
    turnstile::{CLOSED, Demand, Job},
};
use crate::{
    action::Id,
    config::Postgres,
    ledger::{
        Error, Ledger, Turn,
        journal::{Chunk, Mirror},
        state::State,
    },
};

pub struct Driver {
    pub ledger: Arc<Ledger>,
    replica: Arc<Replica>,
    mirror: Mirror,
    postgres: Arc<Postgres>,
    predecessor: Option<Id>,
    /// The jobs of the group that is not known to be durable.
    jobs: Vec<Box<dyn Job>>,
    /// The state or the files may not be what the durable records give.
    spoiled: bool,
    renew_at: Instant,
    /// Replicas that were cut off or held up along with this one get a lease's time to come back.
    reap_from: Instant,
    /// The oldest segment that the copy, and the database, are known to have been cut down to.
    kept: (u32, u32),
}

impl Driver {
    pub fn new(
        ledger: Arc<Ledger>,
        replica: Arc<Replica>,
        mirror: Mirror,
        postgres: Arc<Postgres>,
        predecessor: Option<Id>,
    ) -> Self {
        let (now, jobs) = (Instant::now(), Vec::new());
        Self {
            ledger,
            replica,
            mirror,
            postgres,
            predecessor,
            jobs,
            spoiled: false,
            renew_at: now,
            reap_from: now,
            kept: (1, 1),
        }
    }

    /// Until the replica leaves.
    pub async fn run(mut self, database: Database) {
        let (replica, mut connected) = (self.replica.clone(), Ok(database));
        loop {
            let served = match connected {
                Ok(database) => self.serve(&database).await,
                Err(error) => Err(error),
            };
            let Err(error) = served else { return };
            let cause = error.to_string();
            if self.set_failure(Some(cause.clone())) {
                tracing::error!(cause, "the shared ledger cannot be used; effects are refused until it can");
            }
            let passing = matches!(error, Error::Postgres(_) | Error::Silent);
            let pause = Duration::from_millis(if passing { rand::random_range(100..400) } else { 3000 });
            let leaving = tokio::time::timeout(pause, replica.turnstile.demand(Demand::Leave)).await.is_ok();
            connected = self.connect().await;
            match &connected {
                Ok(_) => tracing::info!("the shared ledger can be used again"),
                Err(_) if leaving => return,
                Err(_) => {}
            }
        }
    }

    /// Finds out what became of the last group, catches up, and takes a turn.
    pub async fn connect(&mut self) -> Result<Database, Error> {
        let (database, ledger) = (Database::connect(&self.postgres).await?, self.ledger.clone());
        let (journal, group) = (&ledger.journal, Mirror::outgoing(&ledger.journal));
        let taken = match group.chunks()?.last() {
            Some(chunk) => database.holds(chunk).await?,
            None => true,
        };
        match (taken, self.spoiled) {
            (true, false) => self.confirm(None)?,
            (true, true) => self.jobs.drain(..).for_each(Job::done),
            (false, _) => self.replica.turnstile.put_back(mem::take(&mut self.jobs)),
        }
        match database.oldest().await? {
            Some((first, segment)) if first > Mirror::durable_seq(journal) + 1 => self.rebuild(Some(segment))?,
            _ if self.spoiled || !taken => self.rebuild(None)?,
            _ => {}
        }
        self.follow(&database).await?;
        (self.renew_at, self.reap_from) = (Instant::now(), Instant::now() + self.postgres.lease);
        self.turn(&database, true).await.map(|_| database)
    }

    async fn serve(&mut self, database: &Database) -> Result<(), Error> {
        /// How long a decision that changes nothing waits for company.
        const LINGER: Duration = Duration::from_millis(20);
        let replica = self.replica.clone();
        loop {
            let wanted = async {
                replica.turnstile.demand(Demand::Soon).await;
                tokio::select! { biased; demand = replica.turnstile.demand(Demand::Now) => demand, () = sleep(LINGER) => Demand::Soon }
            };
            let mut wanted = std::pin::pin!(wanted);
            let demand = loop {
                tokio::select! {
                    biased;
                    demand = &mut wanted => break demand,
                    () = sleep_until(self.renew_at.into()) => break Demand::None,
                    () = database.news.notified() => self.follow(database).await?,
                }
            };
            let drained = self.turn(database, demand == Demand::Leave).await?;
            if demand == Demand::Leave && drained {
                return database.strike_off(replica.id).await;
            }
        }
    }

    /// One transaction. True if it left no job behind.
    async fn turn(&mut self, database: &Database, sign: bool) -> Result<bool, Error> {
        let (ledger, replica, lease, began) =
            (self.ledger.clone(), self.replica.clone(), self.postgres.lease, Instant::now());
        let (journal, renews) = (&ledger.journal, began >= self.renew_at);
        let renewal =
            Renewal { replica: replica.id, lease, predecessor: self.predecessor, reap: began >= self.reap_from };
        let renewing = database.renew(renews.then_some(renewal));
        let (.., standing) = try_join4(database.begin(), renewing, self.follow(database), database.standing()).await?;
        if standing.head != Some(Mirror::head(journal)).filter(|(seq, _)| *seq > 0) {
            return Err(diverged("it does not end with the last record that this replica has"));
        }
        Mirror::check_start(journal).map_err(diverged)?;
        let gone = replica.learn(standing);
        if renews {
            if !replica.has_lease() {
                self.reap_from = Instant::now() + lease;
            }
            replica.renewed(began, lease);
            self.renew_at = began + (lease / 5).min(Duration::from_secs(1));
        }
        self.set_failure(None);

        Mirror::keep_up(journal, false)?;
        let drained = replica.turnstile.run_jobs(&Turn::new(&ledger, None), &mut self.jobs);
        if gone || renews {
            Turn::new(&ledger, None).settle_interrupted()?;
        }
        if gone {
            // Whoever waits for a collector of that replica's can now ask it again.
            ledger.stir_cases();
        }
        replica.turnstile.admit().await;
        Mirror::keep_up(journal, sign)?;

        let group = Mirror::outgoing(journal);
        let chunks = group.chunks()?;
        database.commit(&chunks).await?;
        // If the folder was copied from a replica that still runs, that one comes back, and must be left alone.
        self.predecessor = None;
        self.confirm((!chunks.is_empty()).then(|| began.elapsed()))?;
        self.expire().map(|()| drained)
    }

    async fn follow(&mut self, database: &Database) -> Result<(), Error> {
        database.fetch(Mirror::head(&self.ledger.journal).0, |chunk| self.take_in(&chunk)).await
    }

    fn take_in(&mut self, chunk: &Chunk<'_>) -> Result<(), Error> {
        let journal = &self.ledger.journal;
        let sequel = self.mirror.check(journal, chunk).map_err(diverged)?;
        self.spoiled = true;
        let (entries, mut state) = (self.mirror.add(journal, sequel)?, self.ledger.state.lock());
        entries.iter().try_for_each(|entry| state.replay(entry, journal.reader())).map_err(Error::Unreadable)?;
        self.spoiled = false;
        Ok(())
    }

    fn confirm(&mut self, took: Option<Duration>) -> Result<(), Error> {
        self.mirror.confirm(&self.ledger.journal, took).inspect_err(|_| self.spoiled = true)?;
        self.jobs.drain(..).for_each(Job::done);
        Ok(())
    }

    /// Derives the state again from the files. With a segment, empties those first: the journal now starts there.
    fn rebuild(&mut self, start: Option<u32>) -> Result<(), Error> {
        let (journal, index) = (&self.ledger.journal, self.ledger.state.lock().index.sibling()?);
        let mut state = State::new(index);
        self.spoiled = true;
        let files = match start {
            Some(segment) => self.mirror.wipe(journal, segment),
            None => self.mirror.reread(journal, |entry, reader| state.replay(entry, reader)),
        }?;
        let mut current = self.ledger.state.lock();
        self.replica.eras.lock().push(Mirror::durable_end(journal));
        Mirror::go_back(journal, files);
        let old = current.replace(state);
        drop((current, old));
        self.spoiled = false;
        Ok(())
    }

    /// Drops what retention has noted as removed: from the copy, and as the steward from the database.
    fn expire(&mut self) -> Result<(), Error> {
        let noted = Mirror::first_segment(&self.ledger.journal);
        if noted > self.kept.0 {
            self.kept.0 = self.ledger.remove_noted()?;
        }
        if noted > self.kept.1 && self.ledger.is_steward() {
            self.kept.1 = noted;
            let postgres = self.postgres.clone();
            // On a connection of its own, since turns must not wait for it. The next removal makes up for a failure.
            tokio::spawn(async move {
                if let Err(error) = async { Database::connect(&postgres).await?.drop_before(noted).await }.await {
                    tracing::warn!(%error, "cannot delete old segments from the database");
                }
            });
        }
        Ok(())
    }

    /// Says why there are no turns, or that there are again. True if that is news.
    fn set_failure(&mut self, cause: Option<String>) -> bool {
        let is_news = cause != self.ledger.failure();
        if is_news {
            self.mirror.set_failure(&self.ledger.journal, cause);
            self.replica.turnstile.wake();
        }
        is_news
    }
}

impl Drop for Driver {
    /// Nobody may be left waiting, even by a panic.
    fn drop(&mut self) {
        self.set_failure(Some(CLOSED.into()));
        self.replica.turnstile.put_back(mem::take(&mut self.jobs));
        self.replica.turnstile.close();
    }
}

fn diverged(cause: impl std::fmt::Display) -> Error {
    Error::Unusable(format!(
        "the journal in PostgreSQL does not go on from this replica's copy ({cause}). If the database has lost \
         records, as in a failover, stop the replicas and put them back with `holdpoint ledger migrate`"
    ))
}

//! One ledger for many replicas. PostgreSQL holds the journal; each replica keeps a copy, and derives its state from
//! that as an embedded ledger does.
//!
//! Replicas take turns. In one transaction a replica takes the ledger's lock, applies what the others wrote, lets all
//! its waiting tasks write, and commits their records as one group. So every check that is atomic in one process is
//! atomic across all of them, by the same code.

mod database;
mod driver;
mod files;
mod joining;
mod schema;
mod turnstile;

use std::{
    thread::JoinHandle,
    time::{Duration, Instant},
};

pub(super) use database::{Database, describe};
pub(super) use files::Files;
use jiff::{SignedDuration, Timestamp};
pub(super) use joining::{Marker, has_records, join, refuse_copy};
use parking_lot::Mutex;
pub(super) use turnstile::Pass;

use self::{database::Standing, turnstile::Turnstile};
use super::{Ledger, Position};
use crate::action::Id;

/// What this process knows of its part in a shared ledger.
pub(super) struct Replica {
    id: Id,
    pub turnstile: Turnstile,
    roster: Mutex<Roster>,
    /// The database's time at an instant.
    clock: Mutex<(Timestamp, Instant)>,
    /// Where the durable part ended, each time that what came after it was given up.
    eras: Mutex<Vec<Position>>,
    driver: Mutex<Option<JoinHandle<()>>>,
}

impl Ledger {
    /// What marks this process's work in a shared ledger.
    pub fn replica_id(&self) -> Option<Id> {
        self.replica.as_ref().map(|replica| replica.id)
    }

    /// Whether this is a replica that has neither left nor been struck off.
    pub fn is_alive(&self, owner: Option<Id>) -> bool {
        self.replica.as_ref().zip(owner).is_some_and(|(replica, owner)| replica.roster.lock().replicas.contains(&owner))
    }

    /// The same for any but this one.
    pub fn is_peer(&self, owner: Option<Id>) -> bool {
        owner != self.replica_id() && self.is_alive(owner)
    }

    /// Whether the work that only one gate may do, such as notices and retention, is this one's.
    pub fn is_steward(&self) -> bool {
        self.replica.as_ref().is_none_or(|it| it.has_lease() && it.roster.lock().steward) && self.is_current()
    }

    /// Whether this has become the steward, or a replica has gone while it was, since this was last asked.
    pub fn has_inherited(&self) -> bool {
        self.is_steward() && self.replica.as_ref().is_some_and(|it| std::mem::take(&mut it.roster.lock().inherited))
    }

    /// False while other replicas may be writing what this one cannot see.
    pub fn is_current(&self) -> bool {
        self.replica.is_none() || self.failure().is_none()
    }
}

impl Replica {
    fn new(now: Timestamp) -> Self {
        Self {
            id: Id::random(),
            turnstile: Turnstile::default(),
            roster: Mutex::default(),
            clock: Mutex::new((now, Instant::now())),
            eras: Mutex::default(),
            driver: Mutex::default(),
        }
    }

    pub fn era(&self) -> usize {
        self.eras.lock().len()
    }

    pub fn end_of(&self, era: usize) -> Option<Position> {
        self.eras.lock().get(era).copied()
    }

    pub fn has_lease(&self) -> bool {
        self.roster.lock().lease_ends.is_some_and(|end| Instant::now() < end)
    }

    /// Writes what is left, signs it, and gives up the lease.
    pub fn leave(&self) {
        self.turnstile.leave();
        if let Some(driver) = self.driver.lock().take() {
            // A panic has been reported already.
            let _ = driver.join();
        }
    }

    fn now(&self) -> Timestamp {
        let (time, at) = *self.clock.lock();
        time.checked_add(at.elapsed()).unwrap_or(Timestamp::MAX)
    }

    /// True if a replica has gone.
    fn learn(&self, standing: Standing) -> bool {
        // An answer is always a little late, which must not set the clock back.
        let behind = self.now().duration_since(standing.now);
        if !(SignedDuration::ZERO..SignedDuration::from_millis(250)).contains(&behind) {
            *self.clock.lock() = (standing.now, Instant::now());
        }
        let mut roster = self.roster.lock();
        let (steward, gone) =
            (standing.steward == Some(self.id), roster.replicas.iter().any(|it| !standing.replicas.contains(it)));
        roster.inherited |= gone || (steward && !roster.steward);
        (roster.replicas, roster.steward) = (standing.replicas, steward);
        gone
    }

    /// `asked` is from before the database began the lease.
    fn renewed(&self, asked: Instant, lease: Duration) {
        self.roster.lock().lease_ends = asked.checked_add(lease);
    }
}

#[derive(Default)]
struct Roster {
    replicas: Vec<Id>,
    steward: bool,
    inherited: bool,
    lease_ends: Option<Instant>,
}

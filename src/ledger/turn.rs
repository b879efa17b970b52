//! The right to write. An embedded ledger gives it at once; replicas of a shared one take turns.

use std::{marker::PhantomData, ops::Deref};

use super::{
    Error, Ledger, Position,
    journal::{Attachment, Urgency},
    record::Record,
    shared::Pass,
    state::State,
};

/// While it lasts, the ledger is up to date and no other replica writes. So it must be brief: it cannot be kept across
/// an `await`, and whoever has one must not ask for another.
pub struct Turn<'a> {
    ledger: &'a Ledger,
    _pass: Option<Pass<'a>>,
    _on_one_thread: PhantomData<*const ()>,
}

/// Names a record that may not be durable yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Written {
    /// A replica that loses a group begins a new era, in which the same positions hold other records.
    era: usize,
    pub(super) position: Position,
}

/// A write that must be made sooner or later. It is run again if the group that it was in gets lost.
pub type Write<S, T> = fn(&Turn<'_>, &mut S) -> Result<T, Error>;

impl Ledger {
    /// Fails at once while a shared ledger cannot be reached.
    pub async fn turn(&self) -> Result<Turn<'_>, Error> {
        let pass = match &self.replica {
            Some(replica) => Some(replica.turnstile.enter(&self.journal).await?),
            None => None,
        };
        Ok(Turn::new(self, pass))
    }

    pub fn blocking_turn(&self) -> Result<Turn<'_>, Error> {
        futures_executor::block_on(self.turn())
    }

    /// Ready once this gate has seen all that other replicas have written.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.turn().await.map(drop)
    }

    pub async fn durable(&self, Written { era, position }: Written) -> Result<(), Error> {
        self.journal.durable(position).await?;
        let end_of_era = self.replica.as_ref().and_then(|replica| replica.end_of(era));
        if end_of_era.is_some_and(|end| position.after() > end) { Err(Error::Lost) } else { Ok(()) }
    }

    pub(super) fn written(&self, position: Position) -> Written {
        Written { era: self.replica.as_ref().map_or(0, |replica| replica.era()), position }
    }

    /// Makes a write, however long a shared ledger is away.
    pub async fn insist<S, T>(&self, mut subject: S, write: Write<S, T>) -> Result<(S, T), Error>
    where
        S: Send + 'static,
        T: Send + 'static,
    {
        match &self.replica {
            None => write(&Turn::new(self, None), &mut subject).map(|done| (subject, done)),
            Some(replica) => replica.turnstile.order(subject, write)?.await.unwrap_or(Err(Error::Lost)),
        }
    }

    /// The same, without waiting for a shared ledger.
    pub(super) fn defer<S: Send + 'static>(&self, mut subject: S, write: Write<S, ()>) -> Result<(), Error> {
        match &self.replica {
            None => write(&Turn::new(self, None), &mut subject),
            Some(replica) => replica.turnstile.order(subject, write).map(drop),
        }
    }
}

impl<'a> Turn<'a> {
    pub(super) fn new(ledger: &'a Ledger, pass: Option<Pass<'a>>) -> Self {
        Self { ledger, _pass: pass, _on_one_thread: PhantomData }
    }

    /// Appends a record and applies it.
    pub(super) fn commit(
        &self,
        state: &mut State,
        record: &Record<'_>,
        attachment: Option<Attachment<'_>>,
        urgency: Urgency,
    ) -> Result<Written, Error> {
        self.commit_with(state, record, attachment.as_slice(), urgency)
    }

    pub(super) fn commit_with(
        &self,
        state: &mut State,
        record: &Record<'_>,
        attachments: &[Attachment<'_>],
        urgency: Urgency,
    ) -> Result<Written, Error> {
        let position = self.journal.append(self.now(), record, attachments, urgency)?.record;
        if let Record::Call(change) | Record::Case(change) = record
            && let Some(case) = change.case.as_deref().filter(|_| !change.carried)
        {
            (self.on_case)(state.cases.get(&case.id).map(|open| &*open.case), case);
        }
        state.apply(record, position, self.journal.reader())?;
        Ok(self.written(position))
    }
}

impl Deref for Turn<'_> {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        self.ledger
    }
}

//! Where a case's collectors stand, what that means for its verdict, and when each is asked next.

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    action::{Digest, Id},
    evidence::{Assessment, Doubts, Standing, Verdict, Voice},
    policy::{Asked, Demand},
};

/// Part of a case, and so of the journal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Collection {
    pub rounds: u32,
    pub last_challenge: Option<Digest>,
    /// The latest for each question.
    pub runs: Vec<Run>,
}

/// One collector, asked once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub collector: Arc<str>,
    /// See [`Demand::question`].
    pub question: Digest,
    pub round: u32,
    /// The further rounds that it gets if this one ends without a report.
    pub retries: u32,
    pub challenge: Digest,
    /// The challenge before this one in the case.
    pub previous: Option<Digest>,
    /// The digest of the configuration.
    pub policy: Digest,
    pub state: RunState,
    /// In a shared ledger, the replica that asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Id>,
    /// There too: what it is the only one to ask about just now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<Digest>,
    /// Holdpoint's own words. Agents read them, so they never quote a collector's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The fresh passes that it brought, or all that a classifier has seen.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passes: BTreeSet<Digest>,
    #[serde(default, skip_serializing_if = "Doubts::is_empty")]
    pub doubts: Doubts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    /// Not asked yet, or waiting its turn.
    Waiting,
    Running,
    /// What it looks at has not finished.
    Pending,
    Pass,
    Fail,
    /// It gave signed receipts or, as a classifier, its doubts.
    Reported,
    Error,
    /// Holdpoint stopped while it ran.
    Interrupted,
    /// Its pass has grown too old.
    Stale,
}

/// A collector as answers and operators see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub collector: Arc<str>,
    pub state: RunState,
    pub round: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    #[serde(skip)]
    pub next: Option<Next>,
    #[serde(skip)]
    pub(super) bearing: Bearing,
}

/// When a collector is to be asked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Now,
    /// Again, after an error.
    Retry(Timestamp),
    /// Nothing is collected over and over for a call that nobody sends.
    WithCaller,
}

/// What a collector means for the verdict, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bearing {
    #[default]
    Settled,
    /// It has not reported, and will not by itself.
    GaveUp,
    /// The call cannot proceed yet, but it can be blocked.
    Outstanding,
    /// Not even a block comes before its report, which may replace an old fail.
    Busy,
}

impl Collection {
    pub fn is_empty(&self) -> bool {
        self.rounds == 0
    }

    pub fn run(&self, question: Digest) -> Option<&Run> {
        self.runs.iter().find(|run| run.question == question)
    }

    /// All that the demand's classifiers have said.
    pub(super) fn doubts(&self, demand: &Demand) -> Doubts {
        let mut doubts = Doubts::default();
        let runs = demand.collect.iter().filter_map(|asked| self.run(demand.question(asked)));
        runs.for_each(|run| doubts.add(run.doubts.clone()));
        doubts
    }

    /// One for each of the demand's collectors, in order.
    pub(super) fn progress(&self, demand: &Demand, assessment: &Assessment, now: Timestamp) -> Vec<Progress> {
        let of = |asked| Progress::of(asked, self.run(demand.question(asked)), &assessment.voices, now);
        let mut all: Vec<_> = demand.collect.iter().map(of).collect();
        let gathering =
            |(asked, progress): (&Asked, &Progress)| !asked.classifies && progress.bearing > Bearing::GaveUp;
        if demand.collect.iter().zip(&all).any(gathering) {
            demand
                .collect
                .iter()
                .zip(&mut all)
                .filter(|(asked, _)| asked.classifies)
                .for_each(|(_, it)| it.next = None);
        }
        all
    }
}

impl RunState {
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Waiting | Self::Running | Self::Pending)
    }
}

impl Progress {
    /// What the call still lacks on its account.
    pub(super) fn missing(&self) -> Option<String> {
        let outlook = match (self.bearing, self.state) {
            (Bearing::Settled, _) => return None,
            (_, RunState::Stale) => ", and it is asked again when the call is sent",
            (Bearing::Outstanding, RunState::Error | RunState::Interrupted) => ", and it will be asked again",
            _ => "",
        };
        let detail = self.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        Some(format!("a report from the collector `{}` ({}{detail}{outlook})", self.collector, self.state))
    }

    fn of(asked: &Asked, run: Option<&Run>, voices: &[Voice], now: Timestamp) -> Self {
        let passes = || voices.iter().filter(|voice| voice.receipt.verdict == Verdict::Pass);
        let has = |voice: &Voice| run.is_some_and(|run| run.passes.contains(&voice.receipt.id));
        let unseen = || passes().any(|voice| voice.standing.stands() && !has(voice));
        let after = |pause| run.and_then(|run| run.ended_at?.checked_add(pause).ok()).unwrap_or(Timestamp::MAX);
        let rested = (now >= after(asked.retry_after)).then_some(Next::WithCaller);
        let working = if asked.classifies { Bearing::Outstanding } else { Bearing::Busy };
        let retries = run.map_or(0, |run| run.retries);
        let (state, bearing, next) = match run.map(|run| run.state) {
            Some(state) if state.is_under_way() => (state, working, None),
            Some(state @ (RunState::Error | RunState::Interrupted)) => match retries {
                _ if asked.optional && state == RunState::Error => (state, Bearing::Settled, rested),
                0 => (state, if asked.optional { Bearing::Settled } else { Bearing::GaveUp }, rested),
                _ => (
                    state,
                    Bearing::Outstanding,
                    Some(Next::Retry(after(pause(asked.max_rounds.saturating_sub(retries))))),
                ),
            },
            _ if asked.classifies && unseen() => (RunState::Waiting, working, Some(Next::Now)),
            state if asked.classifies => (state.unwrap_or(RunState::Waiting), Bearing::Settled, None),
            None => (RunState::Waiting, working, Some(Next::Now)),
            _ if passes().any(|voice| voice.standing == Standing::Stale && has(voice)) => {
                (RunState::Stale, Bearing::Outstanding, Some(Next::WithCaller))
            }
            Some(state) => (state, Bearing::Settled, rested.filter(|_| state != RunState::Pass)),
        };
        Self {
            collector: asked.name.clone(),
            state,
            round: run.map_or(0, |run| run.round),
            optional: asked.optional,
            detail: run.and_then(|run| run.detail.clone()),
            started_at: run.and_then(|run| run.started_at),
            ended_at: run.and_then(|run| run.ended_at),
            next,
            bearing,
        }
    }
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`{}: {}", self.collector, if self.optional { " (optional)" } else { "" }, self.state)?;
        self.detail.as_ref().map_or(Ok(()), |detail| write!(f, " ({detail})"))
    }
}

/// Before the round that follows this many errors: 1 s, 2 s, 4 s, up to about a minute.
fn pause(errors: u32) -> Duration {
    Duration::from_secs(1 << errors.saturating_sub(1).min(6))
}

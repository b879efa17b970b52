//! One collector, asked once for one case: its turn, its answer, and the filing of what it found.

use std::{sync::Arc, time::Duration};

use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{Gate, Loaded, collecting::AWAY};
use crate::{
    action::{Action, Digest},
    collect::{self, Challenge, Findings, Observation},
    config::{Collector, Job},
    decision::{Run, RunState},
    evidence::{Receipt, Verdict},
    ledger::{Error, Turn, Written, record::within},
};

pub(super) struct Inquiry {
    pub gate: Arc<Gate>,
    pub loaded: Arc<Loaded>,
    pub action: Arc<Action>,
    pub challenge: Challenge,
    pub question: Digest,
    pub max_age: Duration,
}

/// An earlier fail that stands in for a run, and the time until which it will.
type Recalled = (Arc<Receipt>, jiff::Timestamp);

impl Inquiry {
    pub async fn run(self: Arc<Self>) {
        let Some(collector) = self.loaded.config.collectors.get(&self.challenge.collector) else { return };
        if let Err(error) = self.conduct(collector).await {
            tracing::error!(%error, case = %self.challenge.case, collector = &*collector.name, "cannot record a collector");
        }
    }

    async fn conduct(self: &Arc<Self>, collector: &Collector) -> Result<(), Error> {
        // Reading GitHub again decides nothing anew, but running a flaky check again does.
        if !matches!(collector.job, Job::Check(..)) || collector.observers.is_empty() {
            return self.conclude(self.ask(collector).await?, None).await;
        }
        let _topic = self.take_topic().await?;
        let Some(fail) = self.standing_fail(collector) else {
            return self.conclude(self.ask(collector).await?, None).await;
        };
        let until = fail.observed_at.checked_add(collector.retry_after).unwrap_or(jiff::Timestamp::MAX);
        let (source, observed_at) = (Some(fail.source.clone()), Some(fail.observed_at));
        let observed = vec![Observation { source, observed_at, ..Observation::new(&fail.issuer, Verdict::Fail) }];
        self.conclude(Findings { observed, ..Findings::default() }, Some((fail, until))).await
    }

    async fn ask(&self, collector: &Collector) -> Result<Findings, Error> {
        let (gate, config) = (&self.gate, &self.loaded.config);
        let patience = if let Job::GitHub(checks) = &collector.job { checks.timeout } else { Duration::ZERO };
        let (slots, mut started) = (gate.collecting.slots(config.limits.collectors), None);
        loop {
            let slot = slots.acquire().await;
            if started.is_none() {
                let start = |run: &mut Run| (run.state, run.started_at) = (RunState::Running, Some(gate.ledger.now()));
                // On disk first, so that a crash cannot hide that it ran.
                let Some(position) = self.change(&self.turn().await, start)? else { return Ok(Findings::default()) };
                gate.ledger.durable(position).await?;
            }
            let started = *started.get_or_insert_with(Instant::now);
            let (routes, github) = (&self.loaded.routes, self.loaded.github.as_ref());
            let findings = collect::ask(collector, &self.challenge, &self.action, config, routes, github).await;
            drop(slot);
            let left = patience.saturating_sub(started.elapsed());
            let Some(pause) = findings.pending.filter(|_| !left.is_zero()) else {
                let took = started.elapsed().as_secs_f64();
                gate.metrics.collector_time.with_label_values(&[&*collector.name]).observe(took);
                return Ok(Findings { lasting: findings.lasting || findings.pending.is_some(), ..findings });
            };
            self.change(&self.turn().await, |run| (run.state, run.detail) = (RunState::Pending, findings.fault))?;
            tokio::time::sleep(pause.min(left)).await;
        }
    }

    /// A fail must not get lost with its group, or the check could be tried again at once.
    async fn conclude(self: &Arc<Self>, findings: Findings, recalled: Option<Recalled>) -> Result<(), Error> {
        let concluded =
            self.gate.ledger.insist((self.clone(), findings, recalled), |turn, (inquiry, findings, recalled)| {
                inquiry.record(turn, findings, recalled.as_ref())
            });
        concluded.await.map(drop)
    }

    fn record(&self, turn: &Turn<'_>, findings: &mut Findings, recalled: Option<&Recalled>) -> Result<(), Error> {
        let on_file = recalled.is_some_and(|(fail, _)| self.challenge.subjects.iter().any(|it| fail.is_about(it)));
        let mut passes = if on_file { Vec::new() } else { self.file(turn, findings)? };
        let state = findings.state();
        if state == RunState::Reported {
            passes.extend(self.challenge.receipts.iter().map(|receipt| receipt.id));
        }
        let Challenge { case, collector, round, .. } = &self.challenge;
        let recalled = recalled.map(|(_, until)| format!("it failed before, and is not run again until {until:.0}"));
        let (detail, result) = (findings.fault.clone().or(recalled), state.to_string());
        tracing::info!(%case, collector = &**collector, round, result, detail, "a collector ended");
        self.gate.metrics.collector_runs.with_label_values(&[&**collector, &result]).inc();
        let ended = self.change(turn, |run| {
            (run.state, run.detail, run.ended_at) = (state, detail, Some(self.gate.ledger.now()));
            run.retries = if findings.lasting { 0 } else { run.retries };
            run.passes.extend(passes);
            run.doubts.add(findings.doubts.clone());
        });
        ended.map(drop)
    }

    /// Files all of it in one step, and gives the ids of the passes that are fresh.
    fn file(&self, ledger: &Turn<'_>, findings: &mut Findings) -> Result<Vec<Digest>, Error> {
        let config = &self.loaded.config;
        let (issuers, now) = (&config.trust.issuers, ledger.now());
        let mut receipts: Vec<_> =
            findings.signed.iter().map(|(it, signed)| (it.clone().arrived(now), signed.clone())).collect();
        for observation in &findings.observed {
            let mut testimony = observation.testimony(&self.challenge, config, now);
            testimony.subjects.extend(self.topic());
            match Receipt::observed(&observation.observer, testimony, issuers, &ledger.identity().key()) {
                Ok(signed) => receipts.push(signed),
                Err(why) => findings.fault = Some(why.to_string()),
            }
        }
        let posted: Vec<_> = receipts.iter().map(|(receipt, envelope)| (receipt.clone(), envelope)).collect();
        if ledger.file(&posted, config.limits.receipts)?.0.iter().any(Option::is_some) {
            findings.lasting = true;
            findings.fault = Some("its subject has as many receipts as `limits.receipts` allows".into());
        }
        let lifetime = |it: &Receipt| issuers.freshness(&it.kind).lifetime(self.max_age);
        let time = ledger.time();
        let fresh = |it: &Receipt| within(it.observed_at, lifetime(it), now) && !time.doubts(it.observed_at);
        let passes = posted.iter().map(|(receipt, _)| receipt).filter(|it| it.verdict == Verdict::Pass && fresh(it));
        Ok(passes.map(|receipt| receipt.id).collect())
    }

    /// What the check is about. Where that is only the digest, the intent stands for it, so that a changed header does
    /// not make it a new question.
    fn topic(&self) -> Vec<String> {
        let Challenge { subjects, digest, .. } = &self.challenge;
        if *subjects == [digest.to_string()] {
            vec![format!("intent {}", self.action.intent())]
        } else {
            subjects.clone()
        }
    }

    /// Cases on one topic ask in turn, or an agent could open many at once and use whichever passes.
    async fn take_topic(&self) -> Result<OwnedMutexGuard<()>, Error> {
        let topic = self.topic();
        let key = Digest::of_parts(topic.iter().map(String::as_bytes).chain([self.challenge.collector.as_bytes()]));
        let turn = {
            let mut turns = self.gate.collecting.turns.lock();
            if turns.len() == turns.capacity() {
                turns.retain(|_, turn| turn.strong_count() > 0);
            }
            let turn = turns.get(&key).and_then(std::sync::Weak::upgrade).unwrap_or_default();
            turns.insert(key, Arc::downgrade(&turn));
            turn
        };
        let taken = turn.lock_owned().await;
        while self.gate.ledger.replica_id().is_some() && !self.mark_topic(&self.turn().await, key)? {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(taken)
    }

    /// The same between replicas. False while another is asking about it.
    fn mark_topic(&self, turn: &Turn<'_>, topic: Digest) -> Result<bool, Error> {
        let is_rival = |run: &Run| run.topic == Some(topic) && run.state.is_under_way() && turn.is_peer(run.owner);
        if turn.open_cases().iter().any(|case| case.is_waiting() && case.collection.runs.iter().any(is_rival)) {
            return Ok(false);
        }
        self.change(turn, |run| run.topic = Some(topic)).map(|_| true)
    }

    /// Waits for a shared ledger that is away.
    async fn turn(&self) -> Turn<'_> {
        loop {
            if let Ok(turn) = self.gate.ledger.turn().await {
                return turn;
            }
            tokio::time::sleep(AWAY).await;
        }
    }

    /// A fail by this collector, as it is configured now, that is too recent for it to be run again.
    fn standing_fail(&self, collector: &Collector) -> Option<Arc<Receipt>> {
        let (dossier, now) = (self.gate.ledger.dossier(&self.topic()), self.gate.ledger.now());
        let issuers = &self.loaded.config.trust.issuers;
        let stands = |receipt: &&Arc<Receipt>| {
            receipt.verdict == Verdict::Fail
                && issuers.behind(receipt).is_some_and(|issuer| collector.observers.contains(&issuer.name))
                && !dossier.revoked.contains(&receipt.id)
                && within(receipt.observed_at, collector.retry_after, now)
        };
        dossier.receipts.iter().filter(stands).max_by_key(|receipt| receipt.observed_at).cloned()
    }

    /// `None` if the case no longer waits.
    fn change(&self, turn: &Turn<'_>, change: impl FnOnce(&mut Run)) -> Result<Option<Written>, Error> {
        turn.change_collection(self.challenge.case, |collection| {
            let is_this = |run: &&mut Run| run.question == self.question && run.round == self.challenge.round;
            collection.runs.iter_mut().find(is_this).map(change);
        })
    }
}

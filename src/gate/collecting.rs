//! A case's collection, round by round. It runs in a task of its own, whoever is waiting, and never sends the call.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    task::{AbortHandle, JoinSet},
};

use super::{Gate, Loaded, inquiry::Inquiry};
use crate::{
    action::{Action, Digest, Id},
    collect::Challenge,
    decision::{Collection, Next, Report, Run, RunState, Weighed},
    ledger::{Error, Turn, record::Case},
    policy::{Asked, Demand},
};

#[derive(Default)]
pub(super) struct Collecting {
    /// The way to hand each case's task a caller's own copy of the action.
    cases: Mutex<HashMap<Id, mpsc::Sender<Action>>>,
    /// With their number. They outlast a reload that leaves it alone.
    slots: Mutex<Option<(usize, Arc<Semaphore>)>>,
    /// Set once the waiting cases are under new rules, which may give them collectors.
    pub rules_changed: std::sync::atomic::AtomicBool,
    /// Held while a collector is asked about one subject.
    pub turns: Mutex<HashMap<Digest, std::sync::Weak<tokio::sync::Mutex<()>>>>,
}

impl Collecting {
    pub fn slots(&self, limit: usize) -> Arc<Semaphore> {
        let mut slots = self.slots.lock();
        slots.take_if(|(size, _)| *size != limit);
        slots.get_or_insert_with(|| (limit, Arc::new(Semaphore::new(limit)))).1.clone()
    }
}

impl Gate {
    /// Has the collectors asked that `report` finds due, on a caller's real values.
    pub(super) fn collect(self: &Arc<Self>, case: Id, action: &Action, report: &Report) {
        if report.collectors().any(|progress| progress.next.is_some())
            && let Ok(room) = self.collection(case).try_reserve()
        {
            room.send(action.likeness());
        }
    }

    /// After a start or a reload: takes up every waiting case that has collectors.
    pub(super) fn resume_collecting(self: &Arc<Self>) {
        for case in self.ledger.open_cases().iter().filter(|case| case.is_waiting()) {
            if case.ruling.treatment.demands().any(|demand| !demand.collect.is_empty()) {
                self.collection(case.id);
            }
        }
    }

    fn collection(self: &Arc<Self>, id: Id) -> mpsc::Sender<Action> {
        let start = || {
            let ((sender, callers), gate) = (mpsc::channel(1), self.clone());
            self.sending.spawn(async move {
                let mut rounds = Rounds { gate: &gate, id, real: None, running: HashMap::new(), tasks: JoinSet::new() };
                if let Some(Err(error)) = gate.stopping.run_until_cancelled(rounds.run(callers)).await {
                    tracing::error!(%error, case = %id, "cannot collect evidence");
                }
                rounds.tasks.shutdown().await;
                gate.collecting.cases.lock().remove(&id);
            });
            sender
        };
        self.collecting.cases.lock().entry(id).or_insert_with(start).clone()
    }
}

/// How often a shared ledger that is away is tried.
pub(super) const AWAY: Duration = Duration::from_millis(500);

struct Rounds<'a> {
    gate: &'a Arc<Gate>,
    id: Id,
    /// The action with its credentials, kept only while there is something to ask.
    real: Option<Arc<Action>>,
    /// By question.
    running: HashMap<Digest, AbortHandle>,
    tasks: JoinSet<()>,
}

/// A collector that a rule wants asked.
struct Due<'a> {
    demand: &'a Demand,
    asked: &'a Asked,
    weighed: &'a Weighed,
    next: Next,
}

impl Rounds<'_> {
    /// Ends when the case no longer waits.
    async fn run(&mut self, mut callers: mpsc::Receiver<Action>) -> Result<(), Error> {
        let mut caller = callers.try_recv().ok();
        loop {
            let mut changes = self.gate.ledger.watch(self.id);
            self.running.retain(|_, task| !task.is_finished());
            let pause = match self.gate.ledger.turn().await {
                Err(_) => AWAY,
                Ok(turn) => {
                    let reviewed = self.gate.review(&turn, self.id, None)?.filter(|(case, _)| case.is_waiting());
                    let Some((case, report)) = reviewed else { return Ok(()) };
                    if self.tidy(&turn, &case)? {
                        continue;
                    }
                    self.advance(&turn, &case, &report, caller.take())?
                }
            };
            tokio::select! {
                biased;
                Some(action) = callers.recv() => caller = Some(action),
                _ = changes.changed() => {}
                Some(_) = self.tasks.join_next() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Stops what the rules no longer ask, and marks the runs that lost their owner. True if that changed the case.
    fn tidy(&mut self, turn: &Turn<'_>, case: &Case) -> Result<bool, Error> {
        let asked = |question: Digest| {
            case.ruling
                .treatment
                .demands()
                .any(|demand| demand.collect.iter().any(|it| demand.question(it) == question))
        };
        self.running.extract_if(|question, _| !asked(*question)).for_each(|(_, task)| task.abort());
        let orphaned = |run: &Run| {
            run.state.is_under_way() && !self.running.contains_key(&run.question) && !turn.is_peer(run.owner)
        };
        if !case.collection.runs.iter().any(|run| orphaned(run) || !asked(run.question)) {
            return Ok(false);
        }
        let now = self.gate.ledger.now();
        turn.change_collection(self.id, |collection| {
            collection.runs.retain(|run| asked(run.question));
            for run in collection.runs.iter_mut().filter(|run| orphaned(run)) {
                (run.state, run.ended_at) = (RunState::Interrupted, Some(now));
                run.detail = Some(format!("Holdpoint stopped during round {}", run.round));
                self.gate.metrics.collector_runs.with_label_values(&[&*run.collector, "interrupted"]).inc();
            }
        })?;
        Ok(true)
    }

    /// Starts a round of whatever is due, and says how long nothing else will be.
    fn advance(
        &mut self,
        turn: &Turn<'_>,
        case: &Case,
        report: &Report,
        caller: Option<Action>,
    ) -> Result<Duration, Error> {
        let (now, has_caller) = (self.gate.ledger.now(), caller.is_some());
        self.real = caller.map(Arc::new).or(self.real.take());
        let each = case.ruling.treatment.demands().zip(&report.evidence).flat_map(|(demand, weighed)| {
            let collectors = demand.collect.iter().zip(&weighed.collectors);
            collectors.filter_map(move |(asked, progress)| Some(Due { demand, asked, weighed, next: progress.next? }))
        });
        let (due, later): (Vec<_>, Vec<_>) = each.partition(|due| match due.next {
            Next::Now => true,
            Next::Retry(at) => at <= now,
            Next::WithCaller => has_caller,
        });
        if !due.is_empty() {
            self.start(turn, case, due)?;
        }
        let retry = later.iter().filter_map(|due| if let Next::Retry(at) = due.next { Some(at) } else { None }).min();
        self.real.take_if(|_| self.running.is_empty() && retry.is_none());
        Ok(retry.map_or(Duration::MAX, |at| at.duration_since(now).unsigned_abs()))
    }

    fn start(&mut self, turn: &Turn<'_>, case: &Case, mut due: Vec<Due<'_>>) -> Result<(), Error> {
        let (gate, loaded) = (self.gate, self.gate.loaded());
        let action = match &self.real {
            Some(real) => Some(real.clone()),
            None => gate.ledger.action_of(case)?.as_deref().and_then(Action::thaw).map(Arc::new),
        };
        let Some(action) = action else { return Ok(()) };
        let mut questions: Vec<_> = self.running.keys().copied().collect();
        due.retain(|Due { demand, asked, .. }| {
            // They differ for a moment during a reload, until the case has its new ruling.
            let collector = loaded.config.collectors.get(&asked.name).filter(|it| it.definition == asked.definition);
            let is_new = !questions.contains(&demand.question(asked));
            questions.push(demand.question(asked));
            is_new
                && collector.is_some_and(|collector| {
                    self.real.is_some() || !(collector.needs_caller(&action) || action.has_inline_mask())
                })
        });
        if due.is_empty() {
            return Ok(());
        }
        let mut challenges = Vec::new();
        turn.change_collection(self.id, |collection| {
            collection.rounds += 1;
            challenges.extend(due.iter().map(|due| due.enter(collection, case, &loaded, turn.replica_id())));
        })?;
        for (due, challenge) in due.iter().zip(challenges) {
            let (question, max_age) = (due.demand.question(due.asked), due.demand.thresholds.max_age);
            let (gate, loaded, action) = (gate.clone(), loaded.clone(), action.clone());
            let inquiry = Inquiry { gate, loaded, action, challenge, question, max_age };
            self.running.insert(question, self.tasks.spawn(Arc::new(inquiry).run()));
        }
        Ok(())
    }
}

impl Due<'_> {
    /// Puts a new run in the place of the last, and chains its challenge to the case's.
    fn enter(&self, collection: &mut Collection, case: &Case, loaded: &Loaded, owner: Option<Id>) -> Challenge {
        let Self { demand, asked, weighed, next } = self;
        let standing = weighed.assessment.voices.iter().filter(|voice| asked.classifies && voice.standing.stands());
        let challenge = Challenge {
            case: case.id,
            round: collection.rounds,
            collector: asked.name.clone(),
            digest: case.ruling.digest,
            subjects: demand.subjects.clone(),
            policy: loaded.config.digest,
            previous: collection.last_challenge,
            rule: weighed.rule.clone(),
            receipts: standing.map(|voice| voice.receipt.clone()).collect(),
        };
        let question = demand.question(asked);
        let last = collection.runs.extract_if(.., |run| run.question == question).next();
        let rounds = last.as_ref().filter(|_| matches!(next, Next::Retry(_))).map_or(asked.max_rounds, |it| it.retries);
        // A classifier cannot take a doubt back.
        let (passes, doubts) = last.filter(|_| asked.classifies).map(|it| (it.passes, it.doubts)).unwrap_or_default();
        collection.last_challenge = Some(challenge.id());
        collection.runs.push(Run {
            retries: rounds.saturating_sub(1),
            passes,
            doubts,
            owner,
            ..challenge.run(question)
        });
        challenge
    }
}

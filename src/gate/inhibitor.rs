//! Getting the model's opinions for a decision: outside any lock, and once for each call and policy.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

use super::{Gate, Loaded};
use crate::{
    action::{Action, Digest},
    authority::Autonomy,
    collect::inhibitor::Client,
    decision::{Facts, Heard, Opinion, Report, Verdict, decide},
    ledger::Query,
    policy::{Question, Ruling},
};

/// It outlasts reloads. Each key includes the question's id.
pub(super) struct Memory {
    /// By what the model was shown, with the time of the answer.
    opinions: Cache<[Digest; 2], (Opinion, Instant)>,
    /// The worst for each intent, so that another header buys no other score. Harmless calls do not push these out.
    objections: Cache<[Digest; 2], Opinion>,
    /// For the shadow calls that wait, in KiB.
    backlog: Arc<Semaphore>,
    /// They take one turn at a time, and leave the others to calls whose callers wait.
    shadow_turn: Semaphore,
}

impl Default for Memory {
    fn default() -> Self {
        const REMEMBERED: usize = 16_384;
        Self {
            opinions: Cache::new(REMEMBERED),
            objections: Cache::new(REMEMBERED),
            backlog: Arc::new(Semaphore::new(16 << 10)),
            shadow_turn: Semaphore::new(1),
        }
    }
}

impl Gate {
    /// Opinions on the questions that have no score in `heard`.
    pub(super) async fn consult(
        &self,
        loaded: &Loaded,
        action: &Action,
        ruling: &Ruling,
        heard: &Heard,
    ) -> Vec<Opinion> {
        let Some(client) = &loaded.inhibitor else { return Vec::new() };
        let open = ruling.questions.iter().filter(|question| heard.on(question).and_then(Opinion::score).is_none());
        let asking: Vec<_> = open.map(|question| self.opinion(client, question, action, ruling)).collect();
        futures_util::future::join_all(asking).await
    }

    /// The facts on which a call that spends nothing may pass. `None` leaves it to the way of an effect, which can
    /// hold it.
    pub(super) async fn clear_read(&self, loaded: &Arc<Loaded>, action: &Action, ruling: &Ruling) -> Option<Facts> {
        if ruling.questions.is_empty() {
            return self.clear_unasked(loaded, ruling);
        }
        let asking = async {
            let query = Query { caller: &action.caller, upstream: &action.upstream, ruling, key: None, leg: None };
            let mut facts = self.ledger.look_up(query).ok().filter(|seen| seen.case.is_none())?.facts;
            let report = self.stopping.run_until_cancelled(self.hear(loaded, action, ruling, &mut facts)).await?;
            let current = Arc::ptr_eq(loaded, &self.loaded.load());
            let acts =
                report.authority.is_none() || (report.autonomy() == Some(Autonomy::Act) && self.ledger.is_current());
            (current && acts && report.decision == Verdict::Proceed).then_some(facts)
        };
        Box::pin(asking).await
    }

    /// The same where no rule asks the inhibitor, so that there is nothing to wait for.
    pub(super) fn clear_unasked(&self, loaded: &Loaded, ruling: &Ruling) -> Option<Facts> {
        self.may_read(loaded, ruling).then(|| self.facts_of_read(ruling))
    }

    /// Decides in shadow once the model has answered, which the call does not wait for.
    pub(super) fn rehearse_later(self: &Arc<Self>, action: &Action, shadow: Pending, enforced: Option<Pending>) {
        let kib = u32::try_from(16 + action.text().len() / 512).unwrap_or(u32::MAX);
        let Ok(room) = self.opinions.backlog.clone().try_acquire_many_owned(kib) else {
            shadow.0.questions.iter().for_each(|question| self.count_opinion(question, "skipped"));
            return self.note_rehearsal(
                action,
                &self.judge_now(&shadow),
                enforced.map(|it| self.judge_now(&it).decision),
            );
        };
        let (gate, loaded, action) = (self.clone(), self.loaded(), action.likeness());
        tokio::spawn(async move {
            let (_room, _turn) = (room, gate.opinions.shadow_turn.acquire().await);
            let (ruling, mut facts) = shadow;
            let report = gate.hear(&loaded, &action, &ruling, &mut facts).await;
            let enforced = match enforced {
                Some((ruling, mut facts)) => Some(gate.hear(&loaded, &action, &ruling, &mut facts).await.decision),
                None => None,
            };
            gate.note_rehearsal(&action, &report, enforced);
        });
    }

    pub(super) fn judge_now(&self, (ruling, facts): &Pending) -> Report {
        decide(ruling, facts, &self.loaded.load().config.trust, self.ledger.now()).into_report().without_voices()
    }

    /// Decides, with the model's opinions unless the call is blocked without them.
    async fn hear(&self, loaded: &Loaded, action: &Action, ruling: &Ruling, facts: &mut Facts) -> Report {
        let judge = |facts: &Facts| decide(ruling, facts, &loaded.config.trust, self.ledger.now()).into_report();
        facts.heard.add(&[], action.confidence());
        if judge(facts).lacks_a_score() {
            let opinions = self.consult(loaded, action, ruling, &facts.heard).await;
            facts.heard.add(&opinions, None);
        }
        judge(facts).without_voices()
    }

    async fn opinion(&self, client: &Client, question: &Question, action: &Action, ruling: &Ruling) -> Opinion {
        /// Long enough that the callers of one moment share a failure, as they do a score.
        const FAILURES_LAST: Duration = Duration::from_secs(2);
        let prompt = match client.prompt(question, action) {
            Ok(prompt) => prompt,
            Err(unfit) => {
                self.count_opinion(question, "unfit");
                return unfit;
            }
        };
        let Memory { opinions, objections, .. } = &self.opinions;
        let (key, intent) = ([question.id, prompt.digest()], [question.id, action.intent()]);
        opinions.remove_if(&key, |(opinion, at)| opinion.score.is_none() && at.elapsed() > FAILURES_LAST);
        let mut result = "cached";
        let asking = async {
            let started = Instant::now();
            let opinion = client.ask(question, &prompt).await;
            self.metrics.inhibitor_time.observe(started.elapsed().as_secs_f64());
            result = if opinion.score.is_some() { "scored" } else { "failed" };
            if opinion.score.is_none() {
                tracing::warn!(rule = &*question.rule, cause = opinion.reason, "the inhibitor gave no score");
            }
            Ok::<_, Infallible>((opinion, Instant::now()))
        };
        let Ok((opinion, _)) = opinions.get_or_insert_async(&key, asking).await;
        self.count_opinion(question, result);
        let worst = objections.get(&intent).filter(|earlier| earlier.score > opinion.score).unwrap_or(opinion);
        let risk = worst.score.map(|score| question.arbiter.risk(score, !ruling.concerns.is_empty()));
        if risk.is_some_and(|risk| Verdict::at_risk(risk, &question.arbiter) != Verdict::Proceed) {
            objections.insert(intent, worst.clone());
        }
        worst
    }

    pub(super) fn start_opinions_at_zero(&self, question: &Question) {
        for result in ["scored", "cached", "failed", "unfit", "skipped"] {
            self.metrics.opinions.with_label_values(&[&question.rule, result]);
        }
    }

    fn count_opinion(&self, question: &Question, result: &str) {
        self.metrics.opinions.with_label_values(&[&question.rule, result]).inc();
    }
}

/// A ruling with the facts of the moment at which its call came.
pub(super) type Pending = (Ruling, Facts);

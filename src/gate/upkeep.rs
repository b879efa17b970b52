//! What the gate does without being called: reloads, deadlines, retention and gauges.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::{Gate, Loaded, cases::CASES_PER_TURN, reloading::Watch};
use crate::{
    action::Action,
    config::{self, Config},
    ledger::{
        Error,
        record::{Case, CaseState},
    },
    policy::Ruling,
};

impl Gate {
    /// Runs until the gate stops.
    pub async fn keep_up(self: Arc<Self>) {
        self.resume_readbacks(false);
        let mut files = Watch::default();
        let (gate, reloader) = (self.clone(), self.clone());
        tokio::join!(
            self.send_notices(),
            self.every(Duration::from_millis(200), self.resumer()),
            self.every(Duration::from_millis(200), move || files.poll(&reloader)),
            self.every(Duration::from_millis(200), move || gate.review_as_steward()),
            self.every(Duration::from_millis(200), {
                let gate = self.clone();
                move || gate.reread_tokens()
            }),
            self.every(Duration::from_secs(1), {
                let gate = self.clone();
                move || gate.expire_as_configured()
            }),
        );
    }

    /// Puts a reading of the configuration in force. False if it is not valid.
    pub(super) fn adopt(&self, config: Result<Config, config::Error>) -> bool {
        let old = self.loaded();
        self.metrics.configuration_current.set(config.is_ok().into());
        let result = match config {
            Ok(config) if config.digest == old.config.digest => return true,
            Ok(config) => {
                let fixed = |config: &Config| {
                    let ports: Vec<_> =
                        config.upstreams.values().filter_map(|it| Some((it.name.clone(), it.listen?))).collect();
                    (
                        config.listen,
                        config.admin,
                        config.data_dir.clone(),
                        config.postgres.clone(),
                        config.tls.is_some(),
                        config.capture.clone(),
                        ports,
                    )
                };
                if fixed(&config) != fixed(&old.config) {
                    tracing::warn!(
                        "changes to listeners, data_dir and ledger take effect at the next start; all others do now"
                    );
                }
                if let Err(error) = self.ledger.note_configuration(config.digest) {
                    tracing::error!(%error, "cannot journal the new configuration");
                }
                config.notes.iter().for_each(|note| tracing::warn!("{note}"));
                tracing::info!(digest = %config.digest, "reloaded the configuration");
                self.loaded.store(Arc::new(Loaded::new(config.into(), Some(&old))));
                self.adopt_rules();
                "loaded"
            }
            Err(error) => {
                tracing::error!(%error, "the changed configuration is not valid; the old one stays in force");
                "refused"
            }
        };
        self.metrics.reloads.with_label_values(&[result]).inc();
        result == "loaded"
    }

    pub fn render_metrics(&self) -> prometheus::Result<String> {
        // A scrape must not wait for a shared ledger, whose steward reviews cases all the time.
        if self.ledger.replica_id().is_none() {
            self.review_as_steward();
        }
        let (cases, now) = (self.ledger.open_cases(), self.ledger.now());
        for state in CaseState::OPEN {
            let count = cases.iter().filter(|case| case.state == state).count();
            self.metrics.open_cases.with_label_values(&[state.as_str()]).set(count as i64);
        }
        let held = cases.iter().filter(|case| matches!(case.state, CaseState::Collecting | CaseState::Escalated));
        let oldest = held.map(|case| case.opened_at).min().unwrap_or(now);
        self.metrics.oldest_hold.set(now.duration_since(oldest).as_secs_f64());
        self.metrics.ledger_up.set(self.ledger.failure().is_none().into());
        self.metrics.clock_behind.set(self.ledger.time().stands().into());
        self.gauge_notices();
        self.gauge_pauses();
        self.gauge_tools();
        self.metrics.render()
    }

    /// Brings the waiting cases under the current rules, and starts the counters at zero so that the first event shows.
    pub(super) fn adopt_rules(&self) {
        self.adopt_notifiers();
        self.start_at_zero(&self.loaded().config);
        self.adopt_cases();
    }

    fn adopt_cases(&self) {
        let (config, mut cases) = (&self.loaded().config, self.ledger.open_cases());
        cases.retain(|case| case.is_waiting());
        let rule = |case: &Case| -> Result<_, Error> {
            let action = self.ledger.action_of(case)?.as_deref().and_then(Action::thaw);
            // Such a case keeps its ruling until its caller comes again.
            let action = action.filter(|action| !action.has_inline_mask());
            // A rule that reads a masked credential may rule otherwise here, but each send is judged on the real call.
            let ruling = action.and_then(|action| config.enforced.rule_showing(&action, case.ruling.shown()).ok());
            Ok(ruling.map(|ruling| Ruling { intents: case.ruling.intents.clone(), ..ruling }))
        };
        for cases in cases.chunks(CASES_PER_TURN) {
            let rulings: Vec<_> = cases.iter().map(|case| rule(case)).collect();
            let Ok(turn) = self.ledger.blocking_turn() else { return self.unadopted.store(true, Ordering::Release) };
            for (case, ruling) in cases.iter().zip(rulings) {
                if let Err(error) = ruling.and_then(|ruling| self.review(&turn, case.id, ruling.as_ref())) {
                    tracing::error!(%error, case = %case.id, "cannot judge a case under the new rules");
                }
            }
        }
        self.ledger.stir_cases();
        self.collecting.rules_changed.store(true, Ordering::Release);
    }

    fn review_as_steward(&self) {
        if self.ledger.is_steward() {
            futures_executor::block_on(self.review_due());
        }
    }

    /// Starts the work that belongs to cases and not to callers, when the gate has started, its rules have changed, or
    /// a replica has gone.
    fn resumer(self: &Arc<Self>) -> impl FnMut() + Send + 'static {
        let (gate, mut first) = (self.clone(), true);
        move || {
            if gate.ledger.is_current() && gate.unadopted.swap(false, Ordering::AcqRel) {
                gate.adopt_cases();
            }
            let inherited = gate.ledger.has_inherited();
            if gate.collecting.rules_changed.swap(false, Ordering::AcqRel) || inherited {
                gate.resume_collecting();
            }
            if inherited {
                gate.resume_readbacks(true);
            }
            gate.resume_deployments(std::mem::take(&mut first) || inherited);
        }
    }

    /// Forgets what has run out, and drops the segments that are older than `retention`. Blocks.
    pub fn expire(&self, retention: Duration) -> Result<(), Error> {
        self.ledger.tidy();
        let config = &self.loaded().config;
        self.ledger.tidy_budgets(&config.enforced);
        let rules = config.every_rule().rules();
        let max_age =
            rules.iter().filter_map(|rule| Some(rule.evidence()?.thresholds.max_age)).max().unwrap_or_default();
        if self.ledger.failure().is_some() || !self.ledger.is_steward() {
            return Ok(());
        }
        self.ledger.expire(retention, max_age, &config.trust.issuers)
    }

    fn expire_as_configured(&self) {
        if let Err(error) = self.expire(self.loaded().config.retention) {
            tracing::error!(%error, "cannot drop an old journal segment");
        }
    }

    /// Runs blocking `work` again and again, with a pause between, until the gate stops.
    async fn every(&self, pause: Duration, mut work: impl FnMut() + Send + 'static) {
        while self.stopping.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            let Ok(done) = tokio::task::spawn_blocking(move || (work(), work).1).await else { return };
            work = done;
        }
    }
}

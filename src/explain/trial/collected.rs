//! Collectors' answers that are taken as given, laid out as the gate would have filed them.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    action::Id,
    collect::{Challenge, Findings, Observation},
    config::{Collector, Config, Job},
    decision::{Facts, Run},
    evidence::{Receipt, SigningKey, Verdict},
    policy::Ruling,
};

/// What a collector finds about these subjects, or `None` if it has not answered.
pub type Answers<'a> = dyn Fn(&Collector, &[String]) -> Option<Findings> + 'a;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Pass,
    Fail,
    /// In its last round.
    Error,
}

impl Outcome {
    pub fn findings(self, collector: &Collector) -> Findings {
        let verdict = match self {
            Self::Pass => Verdict::Pass,
            Self::Fail => Verdict::Fail,
            Self::Error => return Findings::fault("as the test assumes"),
        };
        let observed = collector.observers.iter().map(|observer| Observation::new(observer, verdict));
        Findings { observed: observed.collect(), ..Findings::default() }
    }
}

/// A classifier that is not mentioned has no doubts.
pub(super) fn add(facts: &mut Facts, answers: &Answers<'_>, ruling: &Ruling, config: &Config, now: Timestamp) {
    let key = SigningKey::generate();
    for (demand, dossier) in ruling.treatment.demands().zip(&mut facts.dossiers) {
        let mut asked: Vec<_> = demand.collect.iter().collect();
        asked.sort_by_key(|asked| asked.classifies);
        for (asked, collector) in asked.into_iter().filter_map(|it| Some((it, config.collectors.get(&it.name)?))) {
            let undoubting = matches!(collector.job, Job::Classify(_)).then(Findings::default);
            let Some(findings) = answers(collector, &demand.subjects).or(undoubting) else { continue };
            let challenge = Challenge {
                case: Id::random(),
                round: 1,
                collector: asked.name.clone(),
                digest: ruling.digest,
                subjects: demand.subjects.clone(),
                policy: config.digest,
                previous: None,
                rule: "".into(),
                receipts: Vec::new(),
            };
            let sign = |it: &Observation| {
                Receipt::observed(&it.observer, it.testimony(&challenge, config, now), &config.trust.issuers, &key).ok()
            };
            dossier.receipts.extend(findings.observed.iter().filter_map(sign).map(|(receipt, _)| Arc::new(receipt)));
            facts.collection.runs.push(Run {
                owner: None,
                topic: None,
                state: findings.pending.map_or(findings.state(), |_| crate::decision::RunState::Pending),
                detail: findings.fault,
                passes: dossier.receipts.iter().filter(|_| asked.classifies).map(|receipt| receipt.id).collect(),
                ..challenge.run(demand.question(asked))
            });
        }
    }
}

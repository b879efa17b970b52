//! Why a call would be decided as it would, for `holdpoint explain` and the console's "why" box.

use super::trial::{Assumed, Ending, Judged, Trial};
use crate::{config::Config, policy::Standing};

/// With no receipts or approvals on file.
pub struct Explanation {
    pub judged: Judged,
    pub rules: Vec<Standing>,
    /// Under every rule, if some are in shadow mode.
    pub shadow: Option<Judged>,
    pub shadow_rules: Vec<Standing>,
}

impl Explanation {
    pub fn of(trial: &Trial, config: &Config) -> Self {
        let judge = |policy| trial.judge(policy, config, &Assumed::default());
        let (enforced, all) = (&config.enforced, config.every_rule());
        let standings = trial.action().map(|action| all.explain(action)).unwrap_or_default();
        let is_enforced = |it: &Standing| enforced.rules().binary_search_by(|rule| rule.name.cmp(&it.rule)).is_ok();
        let (rules, shadow_rules): (Vec<_>, Vec<_>) = standings.into_iter().partition(is_enforced);
        let has_shadow = !shadow_rules.is_empty() || all.project().is_some() != enforced.project().is_some();
        Self { judged: judge(enforced), rules, shadow: has_shadow.then(|| judge(all)), shadow_rules }
    }

    /// The shadow decision, if it has anything to add.
    pub fn telling_shadow(&self) -> Option<&Judged> {
        let any_applies = self.shadow_rules.iter().any(|rule| rule.applies);
        self.shadow.as_ref().filter(|shadow| any_applies || shadow.sentences() != self.judged.sentences())
    }
}

/// A decision's sentences, and what else its rules ask of the call.
pub fn account(judged: &Judged) -> Vec<String> {
    let mut lines = judged.sentences();
    lines.extend(subjects(judged).iter().map(|subject| format!("Evidence must be about: {subject}")));
    lines.extend(once(judged).map(|once| format!("The same intent runs at most once within {once}.")));
    if let Some(warrant) = &judged.report.authority {
        lines.extend(warrant.autonomy.map(|level| format!("Autonomy: {level}")));
        lines.extend(warrant.grants.iter().map(|id| format!("It rests on {id}")));
    }
    lines
}

pub fn subjects(judged: &Judged) -> Vec<&String> {
    judged.report.evidence.iter().flat_map(|weighed| &weighed.assessment.subjects).collect()
}

pub fn once(judged: &Judged) -> Option<String> {
    let once = judged.ruling.as_ref()?.once.filter(|_| judged.ending != Ending::Block)?;
    Some(humantime::format_duration(once).to_string())
}

//! A rule's `evidence`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem,
    cel::expression,
    rules::Known,
    yaml::{At, List, Optional, Span},
};
use crate::{
    evidence::Thresholds,
    policy::{self, Otherwise},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Evidence {
    /// CEL for what the receipts must be about: a string, or a list that one receipt must name. Default: the digest.
    subject: Optional<String>,
    /// The kinds that must be present and passing.
    require: Optional<List>,
    /// Independent roots in favour. Default: 2.
    min_roots: Optional<usize>,
    /// The least margin of roots in favour over roots against. Default: 1.
    min_flip_budget: Optional<usize>,
    /// The fewest roots that would have to change sides to reverse the result. Default: 1.
    min_conversions_to_reverse: Optional<usize>,
    /// The roots against that a majority may outvote. Default: 0.
    max_against: Optional<usize>,
    /// How long a pass counts. Default: 24h.
    max_age: Optional<Span>,
    /// How long to collect evidence before `otherwise` applies. Default: 30m.
    deadline: Optional<Span>,
    otherwise: Otherwise,
    /// The collectors that must report for each call, by name.
    collect: Optional<List>,
    /// How often in a row a collector is asked if it ends in an error. Default: 3.
    max_rounds: Optional<u32>,
}

impl Evidence {
    pub fn check(&self, key: &At<Option<Self>>, known: &Known<'_>) -> Result<policy::Evidence, Problem> {
        if let Some(roots) = self.min_roots.as_ref().filter(|roots| roots.value == 0) {
            return roots.refuse("`min_roots: 0` asks for no evidence: write 1 or more");
        }
        let default = Thresholds::default();
        let thresholds = Thresholds {
            require: self.require.texts(known.source),
            min_roots: self.min_roots.or(default.min_roots),
            min_flip_budget: self.min_flip_budget.or(default.min_flip_budget),
            min_conversions_to_reverse: self.min_conversions_to_reverse.or(default.min_conversions_to_reverse),
            max_against: self.max_against.or(default.max_against),
            max_age: self.max_age.above_zero()?.unwrap_or(default.max_age),
        };
        let collect = super::collectors::asked(
            &self.collect,
            &self.max_rounds,
            self.subject.is_some(),
            known.collectors,
            known.source,
        )?;
        let observers: Vec<_> = collect.iter().flat_map(|asked| &known.collectors[&asked.name].observers).collect();
        let issuers = known.trust.issuers.within_reach(|name| observers.iter().any(|observer| *observer == name));
        if let Some(why) = thresholds.unreachable(&issuers) {
            let unasked = thresholds.unreachable(&known.trust.issuers).is_none();
            let why = if unasked { format!("{why} (a collector counts only if `collect` names it)") } else { why };
            return key.refuse(why);
        }
        Ok(policy::Evidence {
            subject: self.subject.as_ref().map(|subject| expression(subject, known.source)).transpose()?,
            thresholds,
            deadline: self.deadline.or(Span(Duration::from_mins(30))).0,
            otherwise: self.otherwise,
            collect,
        })
    }
}

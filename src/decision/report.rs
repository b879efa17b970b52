//! A decision as data, with its reasons.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Inhibition, Overrun, Progress, Wanted, Warrant};
use crate::{
    action::Digest,
    authority::SignedOrder,
    evidence::{self, Assessment},
    policy::{Charge, Reason},
};

/// Ordered from the most permissive to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Proceed,
    Escalate,
    RequestEvidence,
    Block,
}

/// A decision as data, for answers, the journal and operators alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub decision: Verdict,
    /// The rule that settled it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Arc<str>>,
    pub rules: Vec<Arc<str>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Reason>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub concerns: Vec<Reason>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Weighed>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overruns: Vec<Overrun>,
    /// For operators only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inhibitor: Vec<Inhibition>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<Box<Warrant>>,
    /// A change of the tool's definition settled it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tool_changed: bool,
    /// When the clock alone may next change the decision.
    #[serde(skip)]
    pub changes_at: Option<Timestamp>,
}

/// The evidence for one rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weighed {
    pub rule: Arc<str>,
    #[serde(flatten)]
    pub assessment: Assessment,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collectors: Vec<Progress>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wanted: Vec<Wanted>,
}

impl Verdict {
    pub const ALL: [Self; 4] = [Self::Proceed, Self::Escalate, Self::RequestEvidence, Self::Block];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Proceed => "proceed",
            Self::Escalate => "escalate",
            Self::RequestEvidence => "request_evidence",
            Self::Block => "block",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Report {
    /// A block that no rule gave: the call could not be judged.
    pub fn refusal(text: String) -> Self {
        Self { reasons: vec![Reason { rule: None, text }], ..Self::bare(Verdict::Block) }
    }

    pub(super) fn bare(decision: Verdict) -> Self {
        Self {
            decision,
            rule: None,
            rules: Vec::new(),
            reasons: Vec::new(),
            concerns: Vec::new(),
            missing: Vec::new(),
            evidence: Vec::new(),
            approved_by: Vec::new(),
            overruns: Vec::new(),
            inhibitor: Vec::new(),
            authority: None,
            tool_changed: false,
            changes_at: None,
        }
    }

    /// The evidence for the rule that settled the decision, or else for any.
    pub fn deciding_evidence(&self) -> Option<&Assessment> {
        let deciding = self.evidence.iter().find(|weighed| Some(&weighed.rule) == self.rule.as_ref());
        deciding.or(self.evidence.first()).map(|weighed| &weighed.assessment)
    }

    /// The reasons and then the concerns, for people.
    pub fn sentences(&self) -> impl Iterator<Item = String> {
        let concerns = self.concerns.iter().map(|concern| format!("Concern: {}", concern.text));
        self.reasons.iter().map(|reason| reason.text.clone()).chain(concerns)
    }

    pub fn collectors(&self) -> impl Iterator<Item = &Progress> {
        self.evidence.iter().flat_map(|weighed| &weighed.collectors)
    }

    /// The same without the list of receipts, for records that are written often.
    pub fn without_voices(mut self) -> Self {
        self.evidence.iter_mut().for_each(|weighed| weighed.assessment.voices.clear());
        self
    }

    /// The failing receipts, overrun budgets and objections of the inhibitor that an approver sees.
    pub fn dissent(&self) -> Vec<Digest> {
        let budgets = self.overruns.iter().map(|overrun| Charge::objection(&overrun.rule));
        let objections = self.inhibitor.iter().flat_map(|each| each.objections.iter().copied());
        self.evidence.iter().flat_map(|weighed| dissent(&weighed.assessment)).chain(budgets).chain(objections).collect()
    }

    pub fn rejected_by(mut self, rejection: &SignedOrder) -> Self {
        let why =
            rejection.order.reason.as_ref().map_or(String::new(), |why| format!(": {}", why.trim_end_matches('.')));
        self.decision = Verdict::Block;
        self.reasons = vec![Reason { rule: None, text: format!("`{}` rejected this call{why}.", rejection.approver) }];
        self.missing.clear();
        self.authority.iter_mut().for_each(|warrant| warrant.withheld = None);
        self
    }

    pub(super) fn changes_by(&mut self, at: Option<Timestamp>) {
        self.changes_at = self.changes_at.into_iter().chain(at).min();
    }
}

pub(super) fn dissent(assessment: &Assessment) -> Vec<Digest> {
    let receipts = assessment.voices.iter().map(|voice| &voice.receipt);
    receipts.filter(|r| r.verdict == evidence::Verdict::Fail && r.derived_from.is_none()).map(|r| r.id).collect()
}

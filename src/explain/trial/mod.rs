//! An example call, judged by the code that judges live ones. Nothing is sent or stored.

mod assumed;
mod collected;
mod curl;
mod example;
mod granted;

use std::fmt;

pub use assumed::{Assumed, Receipt};
pub use collected::Outcome;
pub use example::Example;
pub use granted::Granted;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    action::{Action, Secret, Unreadable},
    authority::Shown,
    config::Config,
    decision::{Facts, Report, Trust, Verdict, Withheld, decide},
    policy::{Policy, Ruling},
    protocol::{Bounds, Reading, hook},
};

/// A call as the gate reads it.
pub enum Trial {
    Call(Box<Action>, Shown),
    /// MCP's own housekeeping.
    Plumbing,
    Unreadable(Unreadable),
}

/// A decision, or the code of a refusal that comes before one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Proceed,
    Block,
    RequestEvidence,
    Escalate,
    Observed,
    Recommended,
    Prepared,
    AmbiguousRequest,
    TooLarge,
}

pub struct Judged {
    pub ending: Ending,
    pub report: Report,
    pub ruling: Option<Ruling>,
}

impl Trial {
    /// The error says what is wrong with the example itself. A hook's paths are looked up on `disk`.
    pub fn read(example: Example, config: &Config, disk: &impl hook::Disk) -> Result<Self, String> {
        let caller = example.caller(config)?;
        // The gate's own secret stays with the gate.
        let secret = Secret::derive("holdpoint trial", &rand::random::<[u8; 32]>());
        if let Some((agent, event)) = example.hook_event()? {
            let read = |question: String| hook::read(caller, agent.into(), question.as_bytes(), config.limits.request);
            let action = hook::question(&event, disk)
                .and_then(read)
                .map(|call| Action::freeze(call.draft, &config.privacy, &secret));
            return Ok(action.map_or_else(Self::Unreadable, |action| Self::Call(Box::new(action), Shown::default())));
        }
        let (upstream, request) = example.request(config)?;
        let bounds = config.limits.request;
        if request.body().len() > bounds.body {
            return Ok(Self::Unreadable(Bounds::too_large(bounds.body)));
        }
        Ok(match upstream.protocol.read(caller, upstream.name.clone(), request, bounds) {
            Reading::Call(call) => match call.presented.show(|text| config.trust.grantors.verify(text)) {
                Ok(shown) => Self::Call(
                    Box::new(Action::freeze(call.draft, &config.privacy, &secret).on_behalf_of(shown.requesters())),
                    shown,
                ),
                Err(why) => Self::Unreadable(why),
            },
            Reading::Plumbing(..) => Self::Plumbing,
            Reading::Unreadable(_, why, _) => Self::Unreadable(why),
        })
    }

    pub fn action(&self) -> Option<&Action> {
        if let Self::Call(action, _) = self { Some(action) } else { None }
    }

    pub fn judge(&self, policy: &Policy, config: &Config, assumed: &Assumed) -> Judged {
        self.judge_at(policy, config, assumed, Timestamp::now())
    }

    pub fn judge_at(&self, policy: &Policy, config: &Config, assumed: &Assumed, now: Timestamp) -> Judged {
        let ruling = match self {
            Self::Call(action, shown) => policy.rule_showing(action, shown),
            Self::Plumbing => {
                let text = "This is MCP's own housekeeping, which passes without a rule.".into();
                let report = Report { decision: Verdict::Proceed, ..Report::refusal(text) };
                return Judged { ending: Ending::Proceed, report, ruling: None };
            }
            Self::Unreadable(why) => return Judged::refused(why),
        };
        let ruling = match ruling {
            Ok(ruling) => ruling,
            Err(why) => return Judged::refused(&why),
        };
        let mut facts = assumed.facts(&ruling, config, now);
        facts.heard.add(&[], self.action().and_then(|action| action.confidence()));
        Judged::decide(ruling, &facts, &config.trust, now)
    }
}

impl Judged {
    pub fn decide(ruling: Ruling, facts: &Facts, trust: &Trust, now: Timestamp) -> Self {
        let report = decide(&ruling, facts, trust, now).into_report();
        let ending = match report.decision {
            _ if report.withheld() == Some(Withheld::Observed) => Ending::Observed,
            _ if report.withheld() == Some(Withheld::Recommended) => Ending::Recommended,
            _ if report.withheld() == Some(Withheld::Prepared) => Ending::Prepared,
            Verdict::Proceed => Ending::Proceed,
            Verdict::Block => Ending::Block,
            Verdict::RequestEvidence => Ending::RequestEvidence,
            Verdict::Escalate => Ending::Escalate,
        };
        Self { ending, report, ruling: Some(ruling) }
    }

    /// The reasons, what is missing, and how each receipt counted.
    pub fn sentences(&self) -> Vec<String> {
        let reasons = self.report.sentences();
        let label = if self.ending == Ending::Block { "Found" } else { "Still missing" };
        let missing = self.report.missing.iter().map(|missing| format!("{label}: {}.", missing.trim_end_matches('.')));
        let voices = self.report.evidence.iter().flat_map(|weighed| &weighed.assessment.voices).map(|voice| {
            let receipt = &voice.receipt;
            format!("The {} of `{}` by `{}`: {}.", receipt.verdict, receipt.kind, receipt.issuer, voice.standing)
        });
        let collectors = self.report.collectors().map(|progress| format!("Collector {progress}."));
        let opinions = self.report.inhibitor.iter().map(|each| each.sentence());
        reasons.chain(opinions).chain(missing).chain(collectors).chain(voices).collect()
    }

    pub fn refused(why: &Unreadable) -> Self {
        let ending = match why {
            Unreadable::Ambiguous(_) => Ending::AmbiguousRequest,
            Unreadable::TooLarge(_) | Unreadable::Crowded => Ending::TooLarge,
            Unreadable::Unauthorised(_) => Ending::Block,
        };
        Self { ending, report: Report::refusal(why.to_string()), ruling: None }
    }
}

impl fmt::Display for Judged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.ending)?;
        self.report.rule.as_ref().map_or(Ok(()), |rule| write!(f, " by rule `{rule}`"))
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

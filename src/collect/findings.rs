//! From a collector's answer to evidence.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::{Challenge, ProbeError};
use crate::{
    action::Action,
    config::{
        Collector, Config,
        probe::{Probe, Way},
    },
    decision::RunState,
    evidence::{Doubts, Envelope, Receipt, Testimony, Verdict, parse_post},
    policy::{Expression, Response},
};

/// What one look brought. There may be evidence and a fault at once.
#[derive(Default)]
pub struct Findings {
    pub observed: Vec<Observation>,
    /// Verified, and about the challenge's subjects.
    pub signed: Vec<(Receipt, Envelope)>,
    pub doubts: Doubts,
    /// Why this is not a whole report, in words that quote nothing from the answer.
    pub fault: Option<String>,
    /// Another round would meet the same fault.
    pub lasting: bool,
    /// The fault is only that things have not finished; look again after this long.
    pub pending: Option<Duration>,
}

/// For the gate to sign.
pub struct Observation {
    pub observer: String,
    pub verdict: Verdict,
    pub source: Option<String>,
    pub observed_at: Option<Timestamp>,
}

impl Findings {
    pub fn fault(cause: impl Into<String>) -> Self {
        Self { fault: Some(cause.into()), ..Self::default() }
    }

    pub fn state(&self) -> RunState {
        match &self.observed[..] {
            _ if self.fault.is_some() => RunState::Error,
            all if all.iter().any(|each| each.verdict == Verdict::Fail) => RunState::Fail,
            [_, ..] if self.signed.is_empty() => RunState::Pass,
            _ => RunState::Reported,
        }
    }
}

impl Observation {
    pub fn new(observer: &str, verdict: Verdict) -> Self {
        Self { observer: observer.into(), verdict, source: None, observed_at: None }
    }

    /// It names the digest too, which keeps a pass from counting for any other call.
    pub fn testimony(&self, challenge: &Challenge, config: &Config, now: Timestamp) -> Testimony {
        let kind = config.trust.issuers.observer(&self.observer).map(|observer| observer.kind.clone());
        Testimony {
            subjects: challenge.subjects.iter().cloned().chain([challenge.digest.to_string()]).collect(),
            kind: kind.unwrap_or_default(),
            check: None,
            verdict: self.verdict,
            source: self.source.clone().unwrap_or_else(|| format!("{} at {}", self.observer, challenge.id())),
            observed_at: self.observed_at.map_or(now, |at| at.min(now)),
            derived_from: None,
        }
    }
}

impl From<ProbeError> for Findings {
    fn from(error: ProbeError) -> Self {
        Self { lasting: matches!(error, ProbeError::Unfit(_)), ..Self::fault(error.to_string()) }
    }
}

pub struct Reader<'a> {
    pub collector: &'a Collector,
    pub probe: &'a Probe,
    pub challenge: &'a Challenge,
    pub config: &'a Config,
    pub response: Response,
}

impl Reader<'_> {
    pub fn check(&self, pass: Option<&Expression>, action: &Action) -> Result<Findings, String> {
        self.check_binding()?;
        let is_command = matches!(self.probe.way, Way::Command(_));
        let failed = is_command && self.response.status == 1;
        let heeds = |field| pass.is_some_and(|pass| pass.reads_response_field(field));
        if !failed {
            self.check_status(heeds)?;
        }
        let verdict = |holds| if holds { Verdict::Pass } else { Verdict::Fail };
        let mut findings = Findings::default();
        let said = match pass {
            Some(_) if failed && !heeds("status") => Said::plainly(Verdict::Fail),
            Some(pass) => {
                // The cause could quote the answer.
                let holds = pass.holds(action, &self.response).map_err(|cause| {
                    tracing::info!(collector = &*self.collector.name, cause, "`pass` could not be evaluated");
                    "its `pass` could not be evaluated on this answer"
                });
                Said::plainly(verdict(holds?))
            }
            None if self.response.text().contains("\"payloadType\"") => {
                findings = self.receipts()?;
                if !failed {
                    return Ok(findings);
                }
                Said::plainly(Verdict::Fail)
            }
            None => match self.said()? {
                Some(said) => Said { verdict: said.verdict.max(verdict(!failed)), ..said },
                None if is_command => Said::plainly(verdict(!failed)),
                None => {
                    return Err("its answer has neither signed receipts nor a `verdict`, and it has no `pass`".into());
                }
            },
        };
        let Said { verdict, source, observed_at } = said;
        // Dated back, a fail would lose to an older pass, and not hold off a re-run.
        let observed_at = observed_at.filter(|_| verdict == Verdict::Pass);
        match self.collector.observers.first() {
            Some(observer) => {
                findings.observed.push(Observation { source, observed_at, ..Observation::new(observer, verdict) })
            }
            None if findings.signed.iter().any(|(receipt, _)| receipt.verdict == Verdict::Fail) => {}
            None => findings.fault = Some("it has no `domain`, so only signed receipts can give its result".into()),
        }
        Ok(findings)
    }

    pub fn classify(&self) -> Result<Findings, String> {
        self.check_status(|_| false)?;
        let doubts =
            self.response.json.as_ref().and_then(|json| serde_json::from_str::<Doubts>(json.view().text()).ok());
        let doubts = doubts.ok_or("its answer is not a JSON object with only `merge`, `echo` and `reject`")?;
        let shown = &self.challenge.receipts;
        if doubts.named().count() > 4 * shown.len() || doubts.named().any(|id| shown.iter().all(|it| it.id != *id)) {
            return Err("its answer names receipts that it was not shown, or names them over and over".into());
        }
        Ok(Findings { doubts, ..Findings::default() })
    }

    /// A server's or a program's own failure is no verdict, unless `pass` looks at it.
    fn check_status(&self, heeds: impl Fn(&'static str) -> bool) -> Result<(), String> {
        let Response { status, result, .. } = &self.response;
        let flagged =
            result.as_ref().and_then(|result| result.view().get("isError")).is_some_and(|it| it.text() != "false");
        match self.probe.way {
            Way::Command(_) if *status != 0 && !heeds("status") => Err(format!("its program exited with {status}")),
            Way::Http(_) if status / 100 != 2 && !heeds("status") => Err(format!("its server answered {status}")),
            Way::Tool(..) if flagged && !heeds("result") => Err("its tool answered with an error".into()),
            _ => Ok(()),
        }
    }

    /// An answer need not say what it is about, but if it does, that must be this call.
    fn check_binding(&self) -> Result<(), String> {
        let Some(answer) = self.response.json.as_ref().map(|json| json.view()) else { return Ok(()) };
        let Challenge { digest, subjects, .. } = self.challenge;
        let (digest, id) = ([digest.to_string()], [self.challenge.id().to_string()]);
        for (member, ours) in [("digest", &digest[..]), ("challenge", &id), ("subject", subjects)] {
            let Some(theirs) = answer.get(member).map(|value| value.as_str().unwrap_or_default()) else { continue };
            // In a service's own format, these words may mean something else.
            if (answer.get("verdict").is_some() || theirs.starts_with("blake3:")) && ours.iter().all(|it| *it != theirs)
            {
                return Err(format!("it answered about another {member}"));
            }
        }
        Ok(())
    }

    fn said(&self) -> Result<Option<Said>, String> {
        let answer = self.response.json.as_ref().map(|json| json.view()).filter(|json| json.get("verdict").is_some());
        let said = answer.map(|answer| serde_json::from_str(answer.text())).transpose();
        said.map_err(|_| "its answer's `verdict`, `source` or `observed_at` is not valid".into())
    }

    fn receipts(&self) -> Result<Findings, String> {
        let (issuers, limit) = (&self.config.trust.issuers, self.config.limits.collected_receipts);
        let envelopes = parse_post(&self.response.bytes).map_err(|_| "its signed receipts cannot be read")?;
        if envelopes.len() > limit {
            return Err(format!("it gave over {limit} receipts"));
        }
        let (mut findings, mut unverified, mut misbound) = (Findings::default(), 0, 0);
        for envelope in envelopes {
            let Ok((receipt, envelope)) = envelope.and_then(|it| Ok((Receipt::verify(&it, issuers)?, it))) else {
                unverified += 1;
                continue;
            };
            let named = self.challenge.subjects.iter().filter(|subject| receipt.is_about(subject)).count();
            if named == self.challenge.subjects.len() || (named > 0 && receipt.verdict == Verdict::Fail) {
                findings.signed.push((receipt, envelope));
            } else {
                misbound += 1;
            }
        }
        let faults = [(unverified, "did not verify"), (misbound, "are about another subject")];
        let faults: Vec<_> =
            faults.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{count} {what}")).collect();
        findings.fault = (!faults.is_empty()).then(|| format!("of its receipts, {}", faults.join(" and ")));
        Ok(findings)
    }
}

/// An unsigned answer, as from a program that has verified a foreign format.
#[derive(Deserialize)]
struct Said {
    verdict: Verdict,
    source: Option<String>,
    observed_at: Option<Timestamp>,
}

impl Said {
    fn plainly(verdict: Verdict) -> Self {
        Self { verdict, source: None, observed_at: None }
    }
}

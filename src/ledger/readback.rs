//! What was read around a call: the state before it, and the readback after it.

use std::{borrow::Cow, fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Error, Ledger, Position, Turn,
    journal::Urgency,
    record::{Attested, Call, CallState, Listed, Record},
    state::{Entry, State, read},
};
use crate::{
    action::{Digest, Id},
    protocol::Answer,
};

/// What the gate read just before it opened a case or claimed a call.
#[derive(Clone, Debug, Default)]
pub struct Readings {
    pub prior: Vec<Prior>,
    pub expects: Vec<Expectation>,
    pub tool: Option<Listed>,
    /// These two come from the configuration.
    pub policy: Option<Digest>,
    pub attests: Vec<Attested>,
}

/// The result of one rule's `state` read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prior {
    pub rule: Arc<str>,
    /// Of the value as canonical JSON, with its credentials masked.
    pub digest: Digest,
    pub read_at: Timestamp,
    /// In a case, the start of that text for approvers. The journal has it only encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

/// A readback that a call is owed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expectation {
    pub rule: Arc<str>,
    pub definition: Digest,
    /// Whether it held already before the call, if that was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<bool>,
}

/// The `readback` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadBack {
    pub call: Id,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<Id>,
    pub upstream: Arc<str>,
    pub summary: String,
    pub digest: Digest,
    #[serde(default)]
    pub read_at: Timestamp,
    /// The worst of the findings.
    pub result: Verification,
    pub findings: Vec<Finding>,
    /// It turned an unknown outcome into `ran`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub settled: bool,
}

/// What one rule's readback found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub rule: Arc<str>,
    pub result: Verification,
    pub tries: u32,
    /// The expectation was false before the call and true after it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changed: bool,
    /// Why it is not verified.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verification {
    Verified,
    /// Still being read. No record says this.
    Pending,
    Inconclusive,
    Mismatch,
}

impl Ledger {
    /// Records a call's readback, and settles its unknown outcome if the findings prove that it ran. `None` if the
    /// call is no longer owed one, or is being sent again.
    pub async fn read_back(&self, id: Id, findings: Vec<Finding>) -> Result<Option<(ReadBack, Call)>, Error> {
        Ok(self.insist((id, findings), |turn, (id, findings)| turn.record_findings(*id, findings.clone())).await?.1)
    }

    /// The result of a call's readback so far, if it has or is owed one.
    pub fn readback_of(&self, id: Id) -> Result<Option<ReadBack>, Error> {
        let state = self.state.lock();
        if let Some(Call { case, upstream, summary, digest, .. }) = self.owed(&state, id)? {
            let (read_at, result, findings) = (self.now(), Verification::Pending, Vec::new());
            return Ok(Some(ReadBack {
                call: id,
                case,
                upstream,
                summary,
                digest,
                read_at,
                result,
                findings,
                settled: false,
            }));
        }
        let Some(position) = state.find(&Entry::Readback(id))? else { return Ok(None) };
        let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).map_err(|why| Error::Unreadable(why.to_string()));
        self.journal.reader().read(position)?.map(parse).transpose()
    }

    /// The calls that are owed a readback, but for those that a live replica sent.
    pub fn unverified(&self) -> Result<Vec<Call>, Error> {
        let state = self.state.lock();
        let owed = state.unverified.keys().filter_map(|id| self.owed(&state, *id).transpose());
        owed.filter(|call| !call.as_ref().is_ok_and(|call| self.is_alive(call.owner))).collect()
    }

    /// Encrypts a state's text for a case, since masking finds credentials only by their names.
    pub(super) fn seal_state(&self, case: Id, prior: &Prior) -> Prior {
        let seal = |text: &String| {
            let (status, headers) = Default::default();
            let sealed = self.identity.seal(case, &Answer { status, headers, body: text.clone().into() })?;
            Some(sealed.trim_matches('"').into())
        };
        Prior { value: prior.value.as_ref().and_then(seal), ..prior.clone() }
    }

    /// A case's state with its text readable again.
    pub fn unseal_state(&self, case: Id, prior: &Prior) -> Prior {
        let unseal = |sealed: &String| self.identity.unseal(case, format!("\"{sealed}\"").as_bytes());
        let value = prior.value.as_ref().and_then(unseal).map(|it| String::from_utf8_lossy(&it.body).into());
        Prior { value, ..prior.clone() }
    }

    fn owed(&self, state: &State, id: Id) -> Result<Option<Call>, Error> {
        let Some(position) = state.unverified.get(&id) else { return Ok(None) };
        Ok(read(self.journal.reader(), *position)?.call.map(Cow::into_owned))
    }
}

impl Turn<'_> {
    fn record_findings(&self, id: Id, mut findings: Vec<Finding>) -> Result<Option<(ReadBack, Call)>, Error> {
        let mut state = self.state.lock();
        let call = self.owed(&state, id)?.filter(|call| call.state != CallState::Dispatching);
        let Some(mut call) = call else { return Ok(None) };
        let verified = |finding: &Finding| finding.result == Verification::Verified;
        let settled = call.is_unknown() && findings.iter().all(verified) && findings.iter().any(|it| it.changed);
        if settled {
            call.end_as(CallState::Ran { status: None, interim: None }, self.now());
            let mut case = state.case_of(&call);
            case.iter_mut().for_each(|case| case.follow(&call));
            self.write_call(&mut state, &mut call, case, None, Urgency::Now)?;
        } else if call.is_unknown() {
            for finding in findings.iter_mut().filter(|finding| verified(finding) && !finding.changed) {
                let cause = "the expectation holds, but is not known to have been false before the call";
                (finding.result, finding.cause) = (Verification::Inconclusive, Some(cause.into()));
            }
        }
        let result = findings.iter().map(|finding| finding.result).max().unwrap_or(Verification::Inconclusive);
        let Call { case, upstream, summary, digest, .. } = call.clone();
        let record =
            ReadBack { call: id, case, upstream, summary, digest, read_at: self.now(), result, findings, settled };
        self.commit(&mut state, &Record::Readback(record.clone()), None, Urgency::Now)?;
        Ok(Some((record, call)))
    }
}

impl Call {
    /// Whether there is an effect to read back: not if the call was turned away, or has only asked a question.
    pub fn wants_readback(&self) -> bool {
        let idle = matches!(
            self.state,
            CallState::NotRun | CallState::Ran { status: Some(400..500), .. } | CallState::Ran { interim: Some(_), .. }
        );
        !self.expects.is_empty() && !idle
    }
}

impl State {
    /// A readback is owed from the claim on, so that no crash can lose it.
    pub(super) fn apply_expectations(&mut self, call: &Call, position: Position) {
        if call.expects.is_empty() {
            return;
        }
        let owed = self.unverified.remove(&call.id).is_some() || call.state == CallState::Dispatching;
        if owed && call.wants_readback() {
            self.unverified.insert(call.id, position);
        }
    }
}

impl Prior {
    /// Whether `bound` has the same value for this rule.
    pub fn is_among(&self, bound: &[Self]) -> bool {
        bound.iter().any(|old| old.rule == self.rule && old.digest == self.digest)
    }

    pub(super) fn without_value(&self) -> Self {
        Self { value: None, ..self.clone() }
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for rule `{}`", self.result, self.rule)?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

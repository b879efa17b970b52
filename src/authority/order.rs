//! An approver's signed word on one case.

use std::{cmp::Reverse, collections::HashSet, fmt};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Approvers;
use crate::{
    action::{Digest, Id},
    evidence::{CLOCK_SKEW, Envelope, EnvelopeError, SigningKey},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Approve,
    Reject,
    ResolveRan,
    ResolveNotRun,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub verb: Verb,
    pub case: Id,
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// For an approval: the dissent that its signer saw. It answers no other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub despite: Vec<Digest>,
    /// For a resolution: when the outcome that its signer saw became unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    #[schemars(with = "String")]
    pub signed_at: Timestamp,
}

/// An order whose signature has been checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct SignedOrder {
    pub order: Order,
    pub approver: String,
    pub key: Digest,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OrderError {
    #[error(transparent)]
    Envelope(#[from] EnvelopeError),
    #[error("it was signed at {0}, over an hour before the gate's time, {1:.0}: sign it again, or check both clocks")]
    Expired(Timestamp, Timestamp),
    #[error("it is dated {0}, over a minute ahead of the gate: check the signer's clock")]
    Future(Timestamp),
    #[error("the reason is over {MAX_REASON} bytes")]
    LongReason,
}

/// The unexpired approvals whose keys are still configured: each person's latest, by name.
pub fn approving<'a>(approvals: &'a [SignedOrder], approvers: &Approvers, now: Timestamp) -> Vec<&'a SignedOrder> {
    let mut valid: Vec<_> = (approvals.iter())
        .filter(|each| each.order.verb == Verb::Approve && now < each.expires_at())
        .filter(|each| {
            approvers.is_team(each.key) || approvers.with_key(each.key).is_some_and(|it| it.name == each.approver)
        })
        .collect();
    valid.sort_by_key(|&each| (&each.approver, Reverse(each.order.signed_at)));
    valid.dedup_by_key(|&mut each| &each.approver);
    valid
}

impl Order {
    pub const PAYLOAD_TYPE: &str = "application/vnd.holdpoint.order+json";

    /// With no reason, and answering no dissent.
    pub fn new(verb: Verb, case: Id, digest: Digest, signed_at: Timestamp) -> Self {
        Self { verb, case, digest, reason: None, despite: Vec::new(), since: None, signed_at }
    }

    pub fn sign(&self, key: &SigningKey) -> Envelope {
        Envelope::sign(Self::PAYLOAD_TYPE, json!(self).to_string().as_bytes(), key)
    }

    pub fn check(&self, now: Timestamp) -> Result<(), OrderError> {
        check_reason(self.reason.as_deref())?;
        check_age(self.signed_at, now)
    }

    /// Whether its signer saw all of this dissent.
    pub fn answers(&self, dissent: &[Digest]) -> bool {
        let seen: HashSet<_> = self.despite.iter().collect();
        dissent.iter().all(|id| seen.contains(id))
    }

    /// Whether it was signed for the outcome that has been unknown since then.
    pub fn resolves(&self, since: Timestamp) -> bool {
        self.since.map_or(self.signed_at >= since, |seen| seen == since)
    }

    fn expires_at(&self) -> Timestamp {
        self.signed_at.checked_add(LIFETIME).unwrap_or(Timestamp::MAX)
    }
}

impl SignedOrder {
    pub fn verify(envelope: &Envelope, approvers: &Approvers, now: Timestamp) -> Result<Self, OrderError> {
        let opened = envelope.open(Order::PAYLOAD_TYPE, approvers.iter().map(|approver| (&approver.key, approver)))?;
        let signed = Self { order: opened.parse()?, approver: opened.signer.name.clone(), key: opened.signer.key.id() };
        signed.order.check(now).map(|()| signed)
    }

    pub fn expires_at(&self) -> Timestamp {
        self.order.expires_at()
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Approve => "approve",
            Self::Reject => "reject",
            Self::ResolveRan => "resolve as ran",
            Self::ResolveNotRun => "resolve as not run",
        })
    }
}

pub(super) fn check_age(signed_at: Timestamp, now: Timestamp) -> Result<(), OrderError> {
    match signed_at {
        at if at.duration_since(now) > CLOCK_SKEW => Err(OrderError::Future(at)),
        at if now.duration_since(at) >= LIFETIME => Err(OrderError::Expired(at, now)),
        _ => Ok(()),
    }
}

pub(super) fn check_reason(reason: Option<&str>) -> Result<(), OrderError> {
    if reason.is_some_and(|reason| reason.len() > MAX_REASON) { Err(OrderError::LongReason) } else { Ok(()) }
}

const LIFETIME: SignedDuration = SignedDuration::from_hours(1);
const MAX_REASON: usize = 4096;

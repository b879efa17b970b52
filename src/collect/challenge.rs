//! What a collector is told: which call, about what, under which policy. It never says which answer is wanted.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{json, value::RawValue};

use crate::{
    action::{Action, Digest, Id},
    decision::{Run, RunState},
    evidence::Receipt,
};

#[derive(Serialize)]
pub struct Challenge {
    pub case: Id,
    pub round: u32,
    pub collector: Arc<str>,
    pub digest: Digest,
    pub subjects: Vec<String>,
    pub policy: Digest,
    pub previous: Option<Digest>,
    pub rule: Arc<str>,
    /// For a classifier: those that stand.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub receipts: Vec<Arc<Receipt>>,
}

impl Challenge {
    pub fn id(&self) -> Digest {
        let Self { case, round, collector, digest, subjects, policy, previous, .. } = self;
        Digest::of(json!([case, round, collector, digest, subjects, policy, previous]).to_string().as_bytes())
    }

    /// The run that has yet to answer it.
    pub fn run(&self, question: Digest) -> Run {
        Run {
            collector: self.collector.clone(),
            question,
            round: self.round,
            retries: 0,
            challenge: self.id(),
            previous: self.previous,
            policy: self.policy,
            state: RunState::Waiting,
            owner: None,
            topic: None,
            detail: None,
            started_at: None,
            ended_at: None,
            passes: Default::default(),
            doubts: Default::default(),
        }
    }

    /// One line of JSON. The action is the frozen one, so its credentials are hashes.
    pub(super) fn text(&self, action: &Action) -> Bytes {
        #[derive(Serialize)]
        struct Whole<'a> {
            challenge: Digest,
            #[serde(flatten)]
            members: &'a Challenge,
            action: Option<&'a RawValue>,
        }
        let whole = Whole { challenge: self.id(), members: self, action: serde_json::from_str(action.text()).ok() };
        (serde_json::to_string(&whole).unwrap_or_default() + "\n").into()
    }
}

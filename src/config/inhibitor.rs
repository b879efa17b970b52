//! The `inhibitor` section, and a rule's `inhibit`.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Credential, Problem, Source, Upstream,
    tls::UpstreamTls,
    upstreams,
    yaml::{At, Optional, Span},
};
use crate::{
    action::Digest,
    policy::{Arbiter, Question},
};

pub struct Inhibitor {
    /// Its URL ends before `/chat/completions`.
    pub server: Arc<Upstream>,
    pub model: Arc<str>,
    pub token: Option<Credential>,
    pub scoring: Scoring,
    pub timeout: Duration,
    /// In tokens.
    pub context: usize,
    pub max_reply: usize,
    pub concurrency: usize,
    arbiter: Arbiter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scoring {
    /// Token probabilities where the endpoint gives them, or else the number that the model states.
    #[default]
    Auto,
    /// Token probabilities only.
    Probabilities,
    /// The number that the model states, for endpoints that refuse a request for probabilities.
    Stated,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Inhibitor")]
pub(super) struct Section {
    /// The base URL of an OpenAI-compatible API, which usually ends in `/v1`.
    url: At<String>,
    /// The model's name at that endpoint.
    model: At<String>,
    /// A file with the API key.
    #[serde(default)]
    token_file: Optional<String>,
    /// In place of `token_file`: an environment variable with the API key.
    #[serde(default)]
    token_env: Optional<String>,
    #[serde(default)]
    tls: Optional<UpstreamTls>,
    /// Where the score comes from. Default: auto.
    #[serde(default)]
    score: Scoring,
    /// How long a call waits for the model, its turn included, before it escalates. Default: 10s.
    #[serde(default)]
    timeout: Optional<Span>,
    /// The tokens that the server holds for one request. A call that might not fit escalates. Default: 4096.
    #[serde(default)]
    context: Optional<usize>,
    /// The tokens that the model may write, its reasoning included. Default: 160.
    #[serde(default)]
    max_reply: Optional<usize>,
    /// How many questions the model is asked at once. Default: 4.
    #[serde(default)]
    concurrency: Optional<usize>,
    /// The risk is the score times this. Default: 1.5.
    #[serde(default)]
    weight: Optional<f64>,
    /// Added to the risk of a call with a soft concern. Default: 0.2.
    #[serde(default)]
    concern: Optional<f64>,
    /// A lower risk leaves the decision alone. Default: 0.3.
    #[serde(default)]
    escalate_from: Optional<f64>,
    /// A higher risk blocks. Default: 0.9.
    #[serde(default)]
    block_above: Optional<f64>,
    /// A stated confidence of this or less escalates. Default: 0.8.
    #[serde(default)]
    confident_above: Optional<f64>,
}

impl Inhibitor {
    /// The most that the instructions and a chat template add to a policy and a call, in tokens.
    pub const FRAME: usize = 384;

    /// The bytes of policy and call that are sure to fit, since no token is shorter than a byte.
    pub fn room(&self) -> usize {
        self.context.saturating_sub(self.max_reply + Self::FRAME)
    }
}

impl Section {
    pub fn check(&self, source: &Source) -> Result<Inhibitor, Problem> {
        if self.model.trim().is_empty() {
            return self.model.refuse("give the name under which the endpoint serves the model");
        }
        Credential::check_bearer(&self.token_file, source)?;
        let base = self.url.trim_end_matches('/').trim_end_matches("/chat/completions");
        Ok(Inhibitor {
            server: Arc::new(upstreams::unnamed(&self.url.with(base.into()), &self.tls, source)?),
            model: self.model.trim().into(),
            token: Credential::from_keys(&self.token_file, &self.token_env, source)?,
            scoring: self.score,
            timeout: self.timeout.above_zero()?.unwrap_or(Duration::from_secs(10)),
            context: self.context.within(1024..=1 << 24, 4096)?,
            max_reply: self.max_reply.within(32..=1 << 20, 160)?,
            concurrency: self.concurrency.within(1..=1024, 4)?,
            arbiter: self.arbiter()?,
        })
    }

    fn arbiter(&self) -> Result<Arbiter, Problem> {
        let default = Arbiter::DEFAULT;
        let arbiter = Arbiter {
            weight: self.weight.within(0.0..=100.0, default.weight)?,
            concern: self.concern.within(0.0..=100.0, default.concern)?,
            escalate_from: self.escalate_from.within(0.0..=100.0, default.escalate_from)?,
            block_above: self.block_above.within(0.0..=100.0, default.block_above)?,
            confident_above: self.confident_above.within(0.0..=1.0, default.confident_above)?,
        };
        let Arbiter { escalate_from, block_above, .. } = arbiter;
        match self.escalate_from.as_ref().or(self.block_above.as_ref()).filter(|_| escalate_from > block_above) {
            Some(key) => key.refuse(format!("`escalate_from` ({escalate_from}) is over `block_above` ({block_above})")),
            None => Ok(arbiter),
        }
    }
}

/// `approvals` people from `group` answer an escalation.
pub(super) fn question(
    rule: &str,
    policy: &At<String>,
    inhibitor: Option<&Inhibitor>,
    (approvals, group): (usize, Option<Arc<str>>),
) -> Result<Question, Problem> {
    /// Hardly any call is shorter.
    const SMALL_CALL: usize = 256;
    let Some(inhibitor) = inhibitor else {
        return policy.refuse("`inhibit` needs a model: add an `inhibitor` section with its `url` and `model`");
    };
    let text = policy.trim();
    if !text.contains(char::is_whitespace) {
        return policy.refuse("`inhibit` takes the policy itself, in plain words");
    }
    if text.len() + SMALL_CALL > inhibitor.room() {
        return policy.refuse("this policy leaves no room for a call: shorten it, or raise `inhibitor.context`");
    }
    let asked = format!("{} {:?}", inhibitor.server.url, inhibitor.scoring);
    let id = Digest::of_parts([text, &inhibitor.model, &asked].map(str::as_bytes));
    Ok(Question { rule: rule.into(), policy: text.into(), id, arbiter: inhibitor.arbiter, approvals, group })
}

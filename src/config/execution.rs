//! A rule's `receipt`: what a call that it covers is evidence of.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Source,
    cel::expression,
    checks::Checks,
    trust::add_observer,
    yaml::{At, Optional},
};
use crate::{
    action::Digest,
    decision::Trust,
    evidence::{EXECUTION_KIND, Observer},
    policy::Expression,
};

pub struct Attests {
    /// The name under which the gate files it.
    pub issuer: String,
    pub kind: String,
    pub subject: Expression,
    pub definition: Digest,
    upstream: Arc<str>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReceiptKeys {
    /// The kind of receipt, such as `staged`. It belongs to this rule's upstream alone.
    kind: At<String>,
    /// CEL over the call for what the receipt is about: a string, or a list of them.
    subject: At<String>,
    /// Who controls the outcome. Everything from one domain is at most one root. Default: gate.
    #[serde(default)]
    domain: Optional<String>,
}

impl ReceiptKeys {
    /// Also makes the rule an issuer. `upstreams` is its `match.upstream`; `scope` and `call` are as for a witness.
    pub fn check(
        &self,
        (rule, upstreams): (&At<String>, &[At<String>]),
        (scope, call): (Digest, String),
        (trust, checks): (&mut Trust, &Checks),
        source: &Source,
    ) -> Result<Attests, Problem> {
        let kind = self.kind.as_name()?;
        let upstream = match upstreams {
            [only] if !only.contains(['*', '?', '[', '{']) => only.as_str(),
            _ => return self.kind.refuse("a `receipt` speaks for one upstream: name just one under `match.upstream`"),
        };
        if kind.starts_with(EXECUTION_KIND) {
            return self.kind.refuse(format!("kinds that begin with `{EXECUTION_KIND}` are the gate's own"));
        }
        if let Some(other) = checks.receipts.values().find(|it| it.kind == kind && *it.upstream != *upstream) {
            let other = &other.upstream;
            return self.kind.refuse(format!("`{kind}` is the kind for calls to `{other}` already: choose another"));
        }
        let parts = [self.subject.trim().as_bytes(), kind.as_bytes(), scope.as_bytes()];
        let (issuer, definition) = (format!("{}/receipt", rule.as_name()?), Digest::of_parts(parts));
        let domain = self.domain.as_ref().map_or(Ok("gate"), At::as_name)?.into();
        let observer =
            Observer { name: issuer.clone(), kind: kind.into(), domain, definition, bound: false, call: Some(call) };
        add_observer(trust, rule, observer)?;
        let subject = expression(&self.subject, source)?;
        Ok(Attests { issuer, kind: kind.into(), subject, definition, upstream: upstream.into() })
    }
}

//! A rule's `witness`, `state` and `readback`: what the gate looks at around a call.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Probe, Problem, Source,
    cel::{expression, response_expression},
    probe_keys::probe_section,
    rules::Known,
    trust::add_observer,
    yaml::{At, Optional, Span},
};
use crate::{action::Digest, decision::Trust, evidence::Observer, policy::Expression};

/// By the name of the rule.
#[derive(Default)]
pub struct Checks {
    pub witnesses: BTreeMap<Arc<str>, Witness>,
    pub states: BTreeMap<Arc<str>, State>,
    pub readbacks: BTreeMap<Arc<str>, Readback>,
    pub receipts: BTreeMap<Arc<str>, super::execution::Attests>,
}

pub struct Witness {
    pub kind: String,
    pub subject: Expression,
    pub check: Option<Expression>,
    pub pass: Expression,
}

pub struct State {
    pub probe: Probe,
    pub value: Option<Expression>,
}

pub struct Readback {
    pub probe: Probe,
    pub expect: Expression,
    pub tries: u32,
    pub interval: Duration,
    pub settle: bool,
}

/// The entries of one of the maps in [`Checks`] that belong to these rules.
pub fn of_rules<'a, T>(
    checks: &'a BTreeMap<Arc<str>, T>,
    rules: &'a [Arc<str>],
) -> impl Iterator<Item = (&'a Arc<str>, &'a T)> {
    rules.iter().filter_map(|rule| checks.get_key_value(rule))
}

impl Readback {
    /// Changes with the question that it asks.
    pub fn definition(&self) -> Digest {
        Digest::of_parts([self.probe.definition.as_bytes().as_slice(), self.expect.to_string().as_bytes()])
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WitnessKeys {
    /// The kind of receipt, such as `tests`.
    kind: At<String>,
    /// Who controls the tool. Everything from one domain is at most one root.
    domain: At<String>,
    /// CEL for what the receipt is about: a string, or a list of them. It may read `response`.
    subject: At<String>,
    /// CEL for which check this is, such as `args.suite`. A run replaces only earlier runs of the same check.
    #[serde(default)]
    check: Optional<String>,
    /// A CEL condition over `response` and the call.
    pass: At<String>,
}

probe_section! {
    pub(super) struct StateKeys {
        /// CEL over `response` for the part that must not change. Default: the whole body.
        value: Optional<String>,
    }
}

probe_section! {
    pub(super) struct ReadbackKeys {
        /// Required. A CEL condition over `response` and the call, which holds once the call has taken effect.
        expect: Optional<String>,
        /// How often to read before the result is a mismatch, from 1 to 20. Default: 4.
        tries: Optional<u32>,
        /// The pause between tries. Default: 1s.
        interval: Optional<Span>,
        /// Also read before a keyed or guarded call, so that an unknown outcome can settle itself. Default: true.
        settle: Optional<bool>,
    }
}

impl WitnessKeys {
    /// Also makes the rule an issuer. `scope` is a digest of which calls the rule covers, and `call` says it in words.
    pub fn check(
        &self,
        rule: &At<String>,
        (scope, call): (Digest, String),
        trust: &mut Trust,
        source: &Source,
    ) -> Result<Witness, Problem> {
        let witness = Witness {
            kind: self.kind.as_name()?.into(),
            subject: response_expression(&self.subject, source)?,
            check: self.check.as_ref().map(|check| expression(check, source)).transpose()?,
            pass: about_response("pass", &self.pass, source)?,
        };
        let texts = [Some(&self.subject), self.check.as_ref(), Some(&self.pass)];
        let texts = texts.map(|text| text.map_or("", |text| text.trim()).as_bytes());
        let observer = Observer {
            name: rule.as_name()?.into(),
            kind: witness.kind.clone(),
            domain: self.domain.as_name()?.into(),
            definition: Digest::of_parts(texts.into_iter().chain([scope.as_bytes().as_slice()])),
            bound: false,
            call: Some(call),
        };
        add_observer(trust, rule, observer).map(|()| witness)
    }
}

impl StateKeys {
    pub fn check(section: &At<Self>, known: &Known<'_>) -> Result<State, Problem> {
        let keys = &section.value;
        Ok(State {
            probe: keys.probe_keys().check(section, known.upstreams, known.source)?,
            value: keys.value.as_ref().map(|value| about_response("value", value, known.source)).transpose()?,
        })
    }
}

impl ReadbackKeys {
    pub fn check(section: &At<Self>, known: &Known<'_>) -> Result<Readback, Problem> {
        let Some(expect) = section.expect.as_ref() else {
            return section.refuse("`readback` needs `expect`: a condition such as `response.body.sha == args.sha`");
        };
        if let Some(tries) = section.tries.as_ref().filter(|tries| !(1..=20).contains(&tries.value)) {
            return tries.refuse("`tries` is from 1 to 20: for a slower system, raise `interval`");
        }
        if let Some(interval) = section.interval.as_ref().filter(|span| span.0 > Duration::from_mins(10)) {
            return interval.refuse("`interval` is at most 10m");
        }
        Ok(Readback {
            probe: section.probe_keys().check(section, known.upstreams, known.source)?,
            expect: about_response("expect", expect, known.source)?,
            tries: section.tries.or(4),
            interval: section.interval.above_zero()?.unwrap_or(Duration::from_secs(1)),
            settle: section.settle.or(true),
        })
    }
}

fn about_response(key: &str, text: &At<String>, source: &Source) -> Result<Expression, Problem> {
    let expression = response_expression(text, source)?;
    if !expression.reads_response() {
        return text.refuse(format!("`{key}` never reads `response`, so no answer could change it"));
    }
    Ok(expression)
}

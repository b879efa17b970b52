//! The `rules` section.

use std::{collections::HashMap, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Config, Mode, Problem, Source,
    approvals::Approvals,
    budget::Budget,
    cel::expression,
    checks::{Checks, ReadbackKeys, StateKeys, WitnessKeys},
    content::{Project, Secrets, Writes},
    evidence::Evidence,
    grants::TermKeys,
    include::Sheet,
    selector::{Match, doubt_in},
    upstreams::Upstreams,
    yaml::{At, List, Optional, Span},
};
use crate::{
    action::Digest,
    authority::Autonomy,
    decision::Trust,
    policy::{self, Policy},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    /// Shown in answers, metrics and the journal.
    name: At<String>,
    /// Default: every call.
    #[serde(default, rename = "match")]
    selector: Optional<Match>,
    /// A CEL condition over `args`, `query`, `headers`, `method`, `path`, `tool`, `upstream`, `caller`,
    /// `caller_type` and `tenant`.
    #[serde(default)]
    when: Optional<String>,
    then: At<Then>,
    /// What the agent is told when this rule denies, holds or warns about its call.
    #[serde(default)]
    reason: Optional<String>,
    /// Default: the file's mode.
    #[serde(default)]
    mode: Optional<Mode>,
    /// With `allow`: the call changes nothing, so it is neither stored nor replayed.
    #[serde(default)]
    read_only: Optional<bool>,
    /// The same intent cannot run twice within this time, whatever its key.
    #[serde(default)]
    once: Optional<Span>,
    /// CEL expressions whose values make two calls the same intent.
    #[serde(default)]
    same: Optional<List>,
    /// With `hold` or `inhibit`: how many people must approve, or from which group. Default: 1, or 0 with `evidence`.
    #[serde(default)]
    approvals: Optional<Approvals>,
    /// How much one caller may do under this rule within a span of time.
    #[serde(default)]
    budget: Optional<Budget>,
    /// With `hold`: the signed receipts that clear the call.
    #[serde(default)]
    evidence: Optional<Option<Evidence>>,
    /// Kinds of secret that these calls may carry, and further kinds to look for.
    #[serde(default)]
    secrets: Optional<Secrets>,
    /// Where these calls have the path and the text of a file, for `project` to check.
    #[serde(default)]
    writes: Optional<Writes>,
    /// A policy in plain words. The inhibitor escalates or blocks a call that seems to break it.
    #[serde(default)]
    inhibit: Optional<String>,
    /// Turns the answer to this call into a receipt.
    #[serde(default)]
    witness: Optional<WitnessKeys>,
    /// With `hold`: a read whose result must be the same at dispatch as when the call was held.
    #[serde(default)]
    state: Optional<StateKeys>,
    /// A read after the call, which verifies that it took effect.
    #[serde(default)]
    readback: Optional<ReadbackKeys>,
    /// Files how the call went as a receipt for later calls.
    #[serde(default)]
    receipt: Optional<super::execution::ReceiptKeys>,
    /// The grants that the call needs: any of `mandate`, `delegation` and `ticket`.
    #[serde(default)]
    grant: Optional<List>,
    /// The only owners whose mandates, tickets and releases count. Default: any.
    #[serde(default)]
    owners: Optional<List>,
    /// How far the call goes once it is cleared, at most. Default: act.
    #[serde(default)]
    autonomy: Optional<Autonomy>,
    /// CEL for the resources that the call names: a string or a list of them. A grant may be limited to some.
    #[serde(default)]
    resources: Optional<String>,
    /// Whether the call can be undone. A grant may be limited to calls that can.
    #[serde(default)]
    reversible: Optional<bool>,
}

impl Config {
    /// The policy with the rules in shadow mode too.
    pub fn every_rule(&self) -> &Policy {
        self.shadow.as_ref().unwrap_or(&self.enforced)
    }
}

/// What a rule may refer to.
#[derive(Clone, Copy)]
pub(super) struct Known<'a> {
    pub data_dir: &'a std::path::Path,
    pub upstreams: &'a Upstreams,
    pub trust: &'a Trust,
    pub collectors: &'a super::Collectors,
    pub inhibitor: Option<&'a super::Inhibitor>,
    pub source: &'a Source,
}

/// A `witness` or a `receipt` is an issuer that any rule may count on, so those are checked first.
pub(super) fn witnesses(sheets: &[Sheet], trust: &mut Trust) -> Result<Checks, Problem> {
    let mut checks = Checks::default();
    for (sheet, rule) in Sheet::each_rule(sheets) {
        let source = &sheet.source;
        let call = rule.selector.as_ref().map_or("any call".into(), |selector| selector.describe(source));
        let scope = Digest::of_parts([call.as_str(), rule.when.as_ref().map_or("", |when| when)].map(str::as_bytes));
        if let Some(receipt) = rule.receipt.as_ref() {
            let upstreams = rule.selector.as_ref().map(|selector| selector.upstream.items(source)).unwrap_or_default();
            let receipt = receipt.check((&rule.name, &upstreams), (scope, call.clone()), (trust, &checks), source);
            checks.receipts.insert(rule.name.as_str().into(), receipt.map_err(|it| sheet.blame(rule.blame(it)))?);
        }
        let Some(witness) = rule.witness.as_ref() else { continue };
        let witness =
            witness.check(&rule.name, (scope, call), trust, source).map_err(|it| sheet.blame(rule.blame(it)))?;
        checks.witnesses.insert(rule.name.as_str().into(), witness);
    }
    Ok(checks)
}

/// The enforced policy and the shadow one.
pub(super) fn check(
    sheets: &[Sheet],
    mode: Mode,
    project: Option<&Project>,
    checks: &mut Checks,
    known: &Known<'_>,
) -> Result<(Policy, Option<Policy>), Problem> {
    let (mut lines, mut all, mut enforced) = (HashMap::new(), Vec::new(), Vec::new());
    for (sheet, rule) in Sheet::each_rule(sheets) {
        let (name, known) =
            (rule.name.as_name().map_err(|it| sheet.blame(it))?, &Known { source: &sheet.source, ..*known });
        if let Some((line, first)) = lines.insert(name, (rule.name.line(), sheet)) {
            let of = if std::ptr::eq(first, sheet) {
                String::new()
            } else {
                format!(" of {}", first.source.path().display())
            };
            return Err(sheet
                .blame(rule.name.problem(format!("the rule on line {line}{of} is named `{name}` too: rename one"))));
        }
        let in_rule = |problem| sheet.blame(rule.blame(problem));
        let checked = Arc::new(rule.check(known).map_err(in_rule)?);
        rule.check_carried(&checked.selector, known).map_err(in_rule)?;
        // An `allow` that misses shows itself, by the calls that are blocked.
        if *rule.then != Then::Allow {
            let doubts = rule.selector.iter().flat_map(|keys| keys.doubts(&checked.selector, known));
            doubts.chain(rule.when.as_ref().and_then(doubt_in)).for_each(|it| sheet.source.note(rule.blame(it)));
        }
        if let Some(state) = rule.state.as_ref() {
            checks.states.insert(checked.name.clone(), StateKeys::check(state, known).map_err(in_rule)?);
        }
        if let Some(readback) = rule.readback.as_ref() {
            checks.readbacks.insert(checked.name.clone(), ReadbackKeys::check(readback, known).map_err(in_rule)?);
        }
        enforced.extend((rule.mode.or(Mode::Enforce) == Mode::Enforce).then(|| checked.clone()));
        all.push(checked);
    }
    let in_shadow = project.is_some_and(|project| project.mode.or(Mode::Enforce) == Mode::Shadow);
    let project = project.map(|project| project.check(known.source)).transpose()?.map(Arc::new);
    let shadow =
        (mode == Mode::Shadow || in_shadow || enforced.len() < all.len()).then(|| Policy::new(all, project.clone()));
    Ok((Policy::new(enforced, project.filter(|_| !in_shadow)), shadow))
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Then {
    /// Send the call, unless another rule denies or holds it.
    Allow,
    /// Block the call.
    Deny,
    /// Keep the call until evidence or people clear it.
    Hold,
    /// Tell the agent of a concern, if other rules let the call run.
    Warn,
}

impl Rule {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn suits(&self, protocol: crate::protocol::Protocol) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.suits(protocol))
    }

    /// Applies the options of the entry that includes it.
    pub fn adapt(&mut self, prefix: &str, upstream: Option<&str>, mode: Option<Mode>) {
        if !prefix.is_empty() {
            self.name.value.insert_str(0, &format!("{prefix}/"));
        }
        if let Some(upstream) = upstream {
            let selector = self.selector.get_or_insert_with(|| self.name.with(Match::default()));
            selector.value.bind(self.name.with(List::One(upstream.into())));
        }
        if let Some(mode) = mode {
            self.mode = self.name.with(mode).into();
        }
    }

    fn check(&self, known: &Known<'_>) -> Result<policy::Rule, Problem> {
        self.check_keys()?;
        let compile = |text: &At<String>| expression(text, known.source);
        let selector = self.selector.as_ref().map(|selector| selector.check(known)).transpose()?.unwrap_or_default();
        let budget = self.budget.as_ref().map(|budget| {
            let approvals = if budget.holds() { self.approvals(1, &selector, known)? } else { 0 };
            budget.check(approvals, known.source)
        });
        let Self { grant, owners, autonomy, resources, reversible, .. } = self;
        let group = self.approvals.as_ref().and_then(|approvals| approvals.group.clone());
        let question = self.inhibit.as_ref().map(|policy| {
            let people = (self.approvals(1, &selector, known)?, group.clone());
            super::inhibitor::question(&self.name, policy, known.inhibitor, people)
        });
        Ok(policy::Rule {
            terms: TermKeys { grant, owners, autonomy, resources, reversible }.check(known)?,
            name: self.name.as_str().into(),
            when: self.when.as_ref().map(compile).transpose()?,
            then: match *self.then {
                Then::Allow => policy::Then::Allow,
                Then::Deny => policy::Then::Deny,
                Then::Warn => policy::Then::Warn,
                Then::Hold => self.hold(&selector, known)?,
            },
            budget: budget.transpose()?,
            question: question.transpose()?,
            group,
            selector,
            reason: self.reason.as_ref().map(|reason| reason.value.clone()),
            read_only: self.read_only.or(false),
            once: self.once.above_zero()?,
            secrets: self.secrets.as_ref().map(|secrets| secrets.check(known.source)).transpose()?.unwrap_or_default(),
            writes: self.writes.as_ref().map(|writes| writes.check(known.source)).transpose()?,
            same: self.same.items(known.source).iter().map(compile).collect::<Result<_, _>>()?,
        })
    }

    fn blame(&self, Problem { at, message }: Problem) -> Problem {
        Problem { at, message: format!("in rule `{}`, {message}", self.name.value) }
    }

    /// A witness that can never see an answer would still be offered to agents as a source of evidence.
    fn check_carried(&self, selector: &policy::Selector, known: &Known<'_>) -> Result<(), Problem> {
        const WHY: &str = "only hooks' calls fit this rule, and the gate never sees how they end: use a collector";
        let carried = known.upstreams.values().any(|upstream| {
            selector.admits_upstream(&upstream.name)
                && self.selector.as_ref().is_none_or(|keys| keys.suits(upstream.protocol))
        });
        match (self.witness.as_ref(), self.readback.as_ref()) {
            (Some(key), _) if !carried => key.refuse(WHY),
            (_, Some(key)) if !carried => key.refuse(WHY),
            _ => Ok(()),
        }
    }

    /// Refuses a key that would be ignored.
    fn check_keys(&self) -> Result<(), Problem> {
        fn only<T>(key: &Optional<T>, fits: bool, message: &str) -> Result<(), Problem> {
            key.as_ref().filter(|_| !fits).map_or(Ok(()), |key| key.refuse(message))
        }
        let (then, reads) = (*self.then, self.read_only.or(false));
        let holds = then == Then::Hold || self.budget.as_ref().is_some_and(|budget| budget.holds());
        only(&self.budget, then != Then::Deny, "a denied call never runs: remove `budget`")?;
        only(&self.budget, !reads, "a call under a budget is recorded as an effect: remove `read_only`")?;
        only(&self.inhibit, then != Then::Deny, "a denied call never reaches the model: remove `inhibit`")?;
        only(&self.inhibit, then != Then::Warn, "a `warn` rule only warns: remove `inhibit`")?;
        let holds = holds || self.inhibit.is_some();
        only(&self.approvals, holds, "`approvals` goes with `then: hold`: change `then`, or remove it")?;
        only(&self.evidence, then == Then::Hold, "`evidence` goes with `then: hold`: change `then`, or remove it")?;
        only(&self.read_only, !reads || then == Then::Allow, "`read_only` goes with `then: allow`: remove it")?;
        only(&self.state, then == Then::Hold, "`state` goes with `then: hold`: change `then`, or remove it")?;
        only(&self.witness, then != Then::Deny, "a denied call never runs: remove `witness`")?;
        only(&self.readback, then != Then::Deny, "a denied call never runs: remove `readback`")?;
        only(&self.readback, !reads, "a read has no effect to read back: remove `readback` or `read_only`")?;
        only(&self.grant, then != Then::Deny, "a denied call never runs: remove `grant`")?;
        only(&self.owners, then != Then::Deny, "a denied call never runs: remove `owners`")?;
        only(&self.autonomy, then != Then::Deny, "a denied call never runs: remove `autonomy`")?;
        only(&self.resources, then != Then::Deny, "a denied call never runs: remove `resources`")?;
        only(&self.reversible, then != Then::Deny, "a denied call never runs: remove `reversible`")?;
        let grants = matches!(then, Then::Allow | Then::Hold);
        only(&self.secrets, grants, "`secrets` goes with `then: allow` or `hold`: change `then`, or remove it")?;
        only(&self.writes, grants, "`writes` goes with `then: allow` or `hold`: change `then`, or remove it")?;
        only(&self.once, then != Then::Warn, "a `warn` rule only warns: remove `once`")?;
        only(&self.same, then != Then::Warn, "a `warn` rule only warns: remove `same`")?;
        only(&self.witness, then != Then::Warn, "a `warn` rule only warns: remove `witness`")?;
        only(&self.readback, then != Then::Warn, "a `warn` rule only warns: remove `readback`")?;
        only(&self.receipt, then != Then::Deny, "a denied call never runs: remove `receipt`")?;
        only(&self.receipt, !reads, "a read has no outcome on record: use `witness` in place of `receipt`")?;
        only(&self.once, then != Then::Deny, "a denied call never runs: remove `once`")?;
        only(&self.same, then != Then::Deny, "a denied call never runs: remove `same`")?;
        only(&self.once, !reads, "a read is never checked for duplicates: remove `once` or `read_only`")?;
        only(&self.same, !reads, "a read is never checked for duplicates: remove `same` or `read_only`")
    }

    fn hold(&self, selector: &policy::Selector, known: &Known<'_>) -> Result<policy::Then, Problem> {
        let check = |key: &At<Option<Evidence>>| key.as_ref().unwrap_or(&Evidence::default()).check(key, known);
        let evidence = self.evidence.as_ref().map(check).transpose()?.map(Box::new);
        let approvals = self.approvals((evidence.is_none() && self.approvals.is_none()).into(), selector, known)?;
        if approvals == 0 && evidence.is_none() {
            return Err(self.blame_approvals(
                "this hold waits for nothing: ask for approvals or `evidence`, or write `then: allow`",
            ));
        }
        Ok(policy::Then::Hold { approvals, evidence })
    }

    /// How many people must approve: as many as the rule says, but no fewer than `least`.
    fn approvals(&self, least: usize, selector: &policy::Selector, known: &Known<'_>) -> Result<usize, Problem> {
        let mut approvals = self.approvals.as_ref().map(|given| given.value.clone()).unwrap_or_default();
        approvals.count = approvals.count.max(least);
        approvals.check(selector, known).map(|()| approvals.count).map_err(|why| self.blame_approvals(&why))
    }

    fn blame_approvals(&self, message: &str) -> Problem {
        self.approvals.as_ref().map_or_else(|| self.then.problem(message), |given| given.problem(message))
    }
}

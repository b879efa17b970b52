//! The `collectors` section.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Probe, Problem, Source,
    cel::response_expression,
    github::{CheckRuns, Checks},
    probe::Way,
    probe_keys::probe_section,
    trust::add_observer,
    upstreams::Upstreams,
    yaml::{At, List, Optional, Span},
};
use crate::{
    action::{Action, Digest},
    decision::Trust,
    evidence::Observer,
    policy::{Asked, Expression},
};

pub type Collectors = BTreeMap<Arc<str>, Collector>;

pub struct Collector {
    pub name: Arc<str>,
    pub job: Job,
    /// The names under which the gate signs what it finds.
    pub observers: Vec<String>,
    pub definition: Digest,
    pub optional: bool,
    pub retry_after: Duration,
}

pub enum Job {
    /// With its `pass`, if it has one.
    Check(Probe, Option<Expression>),
    Classify(Probe),
    GitHub(Checks),
}

probe_section! {
    /// A source of evidence that the gate asks by itself, for each call that a rule's `evidence.collect` names it for.
    #[schemars(rename = "Collector")]
    pub(super) struct Section {
        /// The check runs of the commit that the rule's subject names.
        github: Optional<CheckRuns>,
        /// The kind of its receipts. Default: its name, or with `github` the name of each check.
        kind: Optional<String>,
        /// Who controls what it asks. Without a domain, it must answer with signed receipts.
        domain: Optional<String>,
        /// A CEL condition over `response` and the call. Default for a command: exit status 0.
        pass: Optional<String>,
        /// It gives no receipts, but may merge the sources of passes, call them echoes or reject them.
        classifier: bool,
        /// A call may proceed although this collector has ended in an error. Its `fail` still counts.
        optional: bool,
        /// How long its `fail` stands before it is asked again. Default: 10m, or 10s with `github`.
        retry_after: Optional<Span>,
    }
}

pub(super) struct Context<'a> {
    pub upstreams: &'a Upstreams,
    pub github: Option<&'a super::GitHub>,
    pub source: &'a Source,
}

pub(super) fn check(
    sections: &BTreeMap<At<String>, Section>,
    trust: &mut Trust,
    context: &Context<'_>,
) -> Result<Collectors, Problem> {
    let checked = sections.iter().map(|(name, section)| {
        let within = |Problem { at, message }| Problem { at, message: format!("in collector `{}`, {message}", **name) };
        let collector = section.check(name.as_name().map(|_| name)?, trust, context).map_err(within)?;
        Ok((collector.name.clone(), collector))
    });
    checked.collect()
}

/// A rule's `evidence.collect`.
pub(super) fn asked(
    collect: &Optional<List>,
    max_rounds: &Optional<u32>,
    has_subject: bool,
    collectors: &Collectors,
    source: &Source,
) -> Result<Vec<Asked>, Problem> {
    if let Some(rounds) = max_rounds.as_ref().filter(|_| collect.is_none()) {
        return rounds.refuse("`max_rounds` goes with `collect`: remove it");
    }
    let max_rounds = max_rounds.within(1..=100, 3)?;
    let mut names = collect.items(source);
    names.sort();
    names.dedup();
    let ask = |name: &At<String>| {
        let unknown = || name.unknown("collector", collectors.keys().map(|name| &**name));
        let collector = collectors.get(name.as_str()).ok_or_else(unknown)?;
        if matches!(collector.job, Job::GitHub(_)) && !has_subject {
            return name.refuse(r#"GitHub's checks are about a commit: add `subject: '"gitCommit:" + args.sha'`"#);
        }
        let &Collector { definition, optional, retry_after, .. } = collector;
        let (name, classifies) = (collector.name.clone(), matches!(collector.job, Job::Classify(_)));
        Ok(Asked { name, definition, classifies, optional, retry_after, max_rounds })
    };
    names.iter().map(ask).collect()
}

impl Collector {
    /// Whether it reads a credential, which an action that was thawed from the journal has only as a hash.
    pub fn needs_caller(&self, thawed: &Action) -> bool {
        match &self.job {
            Job::Check(probe, pass) => probe.needs_caller(thawed) || pass.iter().any(|it| it.reads_masked(thawed)),
            Job::Classify(probe) => probe.needs_caller(thawed),
            Job::GitHub(checks) => checks.repo.holes().any(|hole| hole.reads_masked(thawed)),
        }
    }
}

impl Section {
    fn check(&self, name: &At<String>, trust: &mut Trust, context: &Context<'_>) -> Result<Collector, Problem> {
        let kind = self.kind.as_ref().map(At::as_name).transpose()?;
        let unused = |keys: &[&Optional<String>], why| {
            keys.iter().find_map(|key| key.as_ref()).map_or(Ok(()), |key| key.refuse(why))
        };
        let (job, definition, voices, rest) = if let Some(runs) = &*self.github {
            self.probe_keys().only("github", "")?;
            unused(&[&self.pass, &self.domain], "with `github`, each check has its own conclusion and domain")?;
            if self.classifier {
                return name.refuse("a classifier is a `command`, a `url` or a `tool`");
            }
            let (checks, definition) = runs.check(name, &self.timeout, context)?;
            let voices = checks.wanted.iter().map(|check| {
                (check.observer.clone(), kind.unwrap_or(check.name.as_str()).to_owned(), check.domain.clone())
            });
            let voices: Vec<_> = voices.collect();
            (Job::GitHub(checks), definition, voices, Duration::from_secs(10))
        } else {
            let mut probe = self.probe_keys().check(name, context.upstreams, context.source)?;
            let pass = self.pass.as_ref().map(|pass| response_expression(pass, context.source)).transpose()?;
            if let Some(text) = self.pass.as_ref().filter(|_| pass.as_ref().is_some_and(|it| !it.reads_response())) {
                return text.refuse("`pass` does not look at `response`, so the answer would not matter");
            }
            if self.classifier {
                unused(&[&self.pass, &self.kind, &self.domain], "a classifier gives no receipts: remove this key")?;
                if let (Way::Http(request), None) = (&mut probe.way, &*self.method) {
                    request.method = http::Method::POST;
                }
            } else if self.domain.is_none() {
                unused(&[&self.pass, &self.kind], "the gate signs this result, so say who controls it: add `domain`")?;
            }
            let domain = self.domain.as_ref().map(At::as_name).transpose()?;
            let voices = domain.map(|domain| (name.value.clone(), kind.unwrap_or(name).to_owned(), domain.to_owned()));
            let pass_text = self.pass.as_ref().map_or("", |pass| pass.as_str());
            let parts = [probe.definition.as_bytes(), pass_text.as_bytes(), &[self.classifier.into()]];
            let definition = Digest::of_parts(parts);
            let job = if self.classifier { Job::Classify(probe) } else { Job::Check(probe, pass) };
            (job, definition, Vec::from_iter(voices), Duration::from_mins(10))
        };
        let kinds = voices.iter().map(|(_, kind, _)| kind.as_bytes());
        let definition = Digest::of_parts(kinds.chain([definition.as_bytes().as_slice()]));
        let observers = voices.iter().map(|(name, ..)| name.clone()).collect();
        for (observer, kind, domain) in voices {
            add_observer(trust, name, Observer { name: observer, kind, domain, definition, bound: true, call: None })?;
        }
        let retry_after = self.retry_after.above_zero()?.unwrap_or(rest);
        Ok(Collector { name: name.as_str().into(), job, observers, definition, optional: self.optional, retry_after })
    }
}

//! Receipts and approvals that a test takes as given. They name their signers, so no private key is needed.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;

use super::collected::{self, Answers};
use crate::{
    action::{Digest, Id},
    authority::{Order, SignedOrder, Verb},
    config::{
        Config, Problem,
        yaml::{At, Span},
    },
    decision::{Approval, Facts, GrantFacts, Objection, Opinion, Spent, Trust},
    evidence::{self, Dossier, Issuer, Verdict},
    ledger::History,
    policy::{Amount, Charge, Demand, Ruling},
};

#[derive(Default)]
pub struct Assumed<'a> {
    receipts: Vec<(&'a Issuer, &'a Receipt)>,
    /// Approvers and owners, by name and key.
    approvers: Vec<(String, Digest)>,
    grants: GrantFacts,
    opinions: Vec<Opinion>,
    waited: Duration,
    /// By rule.
    spent: Vec<(&'a str, Amount)>,
    history: Option<&'a History>,
    answers: Option<&'a Answers<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    issuer: At<String>,
    kind: String,
    verdict: Verdict,
    /// Default: whatever the rule asks about.
    subject: Option<String>,
    /// Default: one of its own.
    source: Option<String>,
    check: Option<String>,
    age: Option<Span>,
    #[serde(default)]
    echo: bool,
}

impl<'a> Assumed<'a> {
    pub fn new(
        receipts: &'a [Receipt],
        approvers: &[At<String>],
        waited: Duration,
        trust: &'a Trust,
    ) -> Result<Self, Problem> {
        let issuer = |receipt: &'a Receipt| {
            Ok((find("issuer", &receipt.issuer, trust.issuers.iter(), |issuer| &issuer.name)?, receipt))
        };
        let people = Vec::from_iter(trust.approvers.iter().chain(trust.grantors.as_approvers().iter()).cloned());
        let approver = |name: &At<String>| {
            let member = name.rsplit_once('/').and_then(|(group, person)| Some((person, trust.approvers.team(group)?)));
            let found = || find("approver", name, people.iter(), |it| &it.name).map(|it| (it.name.as_str(), it));
            member.map_or_else(found, Ok).map(|(name, approver)| (name.to_owned(), approver.key.id()))
        };
        Ok(Self {
            receipts: receipts.iter().map(issuer).collect::<Result<_, Problem>>()?,
            approvers: approvers.iter().map(approver).collect::<Result<_, _>>()?,
            waited,
            grants: GrantFacts::default(),
            spent: Vec::new(),
            history: None,
            opinions: Vec::new(),
            answers: None,
        })
    }

    pub fn knowing(self, grants: GrantFacts) -> Self {
        Self { grants, ..self }
    }

    /// Without this, no collector has been asked yet.
    pub fn answered_by(self, answers: &'a Answers<'a>) -> Self {
        Self { answers: Some(answers), ..self }
    }

    /// Without this, the inhibitor has not been asked yet.
    pub fn hearing(self, opinions: Vec<Opinion>) -> Self {
        Self { opinions, ..self }
    }

    /// What the caller has used of these rules' budgets.
    pub fn having_spent(self, spent: Vec<(&'a str, Amount)>) -> Self {
        Self { spent, ..self }
    }

    /// With the receipts and the spending that came before.
    pub fn with(self, history: &'a History) -> Self {
        Self { history: Some(history), ..self }
    }

    /// What the ledger would have on file. The approvals come last, and so answer every objection.
    pub(super) fn facts(&self, ruling: &Ruling, config: &Config, now: Timestamp) -> Facts {
        let dossiers: Vec<_> = ruling.treatment.demands().map(|demand| self.dossier(demand, now)).collect();
        let mut facts = Facts { dossiers, opened: Some(ago(now, self.waited)), ..Facts::default() };
        let earlier = self.history.map(|history| history.facts(ruling, None, now)).unwrap_or_default();
        let assumed = |charge: &Charge| {
            let total = self.spent.iter().find(|(rule, _)| **rule == *charge.rule).map(|(_, total)| total.clone());
            Spent { total: total.unwrap_or_default(), room_at: None }
        };
        facts.spent = if self.history.is_some() { earlier.spent } else { ruling.charges.iter().map(assumed).collect() };
        facts
            .dossiers
            .iter_mut()
            .zip(earlier.dossiers)
            .for_each(|(dossier, earlier)| dossier.receipts.extend(earlier.receipts));
        self.answers.inspect(|answers| collected::add(&mut facts, answers, ruling, config, now));
        facts.heard.add(&self.opinions, None);
        let despite: Vec<_> = facts
            .dossiers
            .iter()
            .flat_map(|dossier| &dossier.receipts)
            .map(|receipt| receipt.id)
            .chain(ruling.charges.iter().map(|charge| Charge::objection(&charge.rule)))
            .chain(ruling.questions.iter().flat_map(|question| Objection::ALL.map(|it| it.to(question))))
            .collect();
        let order = Order::new(Verb::Approve, Id::random(), ruling.digest, now);
        let approvals = self.approvers.iter().map(|(name, key)| Approval {
            signed: SignedOrder { order: order.clone(), approver: name.clone(), key: *key },
            despite: despite.clone(),
        });
        Facts { approvals: approvals.collect(), grants: self.grants.clone(), ..facts }
    }

    fn dossier(&self, demand: &Demand, now: Timestamp) -> Dossier {
        let receipts = self.receipts.iter().enumerate().map(|(index, (issuer, receipt))| {
            Arc::new(receipt.given(issuer, format!("receipt {}", index + 1), &demand.subjects, now))
        });
        Dossier { receipts: receipts.collect(), ..Dossier::default() }
    }
}

impl Receipt {
    /// As it would be on file had it come by itself at `now`. No other receipt has its `name`.
    pub fn filed(&self, name: String, now: Timestamp, trust: &Trust) -> Result<evidence::Receipt, Problem> {
        if self.subject.is_none() {
            return self.issuer.refuse("a receipt that stands alone needs a `subject`");
        }
        Ok(self.given(find("issuer", &self.issuer, trust.issuers.iter(), |issuer| &issuer.name)?, name, &[], now))
    }

    fn given(&self, issuer: &Issuer, name: String, subjects: &[String], now: Timestamp) -> evidence::Receipt {
        let mut subjects = self.subject.clone().map_or_else(|| subjects.to_vec(), |subject| vec![subject]);
        subjects.sort();
        evidence::Receipt {
            id: Digest::of(name.as_bytes()),
            issuer: issuer.name.clone(),
            key: issuer.key.id(),
            domain: issuer.domain.clone(),
            subjects,
            kind: self.kind.clone(),
            check: self.check.clone(),
            verdict: self.verdict,
            source: self.source.clone().unwrap_or(name),
            observed_at: ago(now, self.age.map_or(Duration::ZERO, |age| age.0)),
            derived_from: self.echo.then(|| "another receipt".into()),
            undated: false,
            memory: None,
        }
    }
}

fn ago(now: Timestamp, span: Duration) -> Timestamp {
    now.checked_sub(span).unwrap_or(Timestamp::MIN)
}

pub(super) fn find<'a, T>(
    what: &str,
    name: &At<String>,
    all: std::slice::Iter<'a, T>,
    name_of: impl Fn(&'a T) -> &'a str,
) -> Result<&'a T, Problem> {
    let found = all.clone().find(|each| name_of(each) == name.value);
    found.ok_or_else(|| name.unknown(what, all.map(name_of)))
}

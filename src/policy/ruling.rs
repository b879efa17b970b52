//! What the matching rules, taken together, ask of one action.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Asked, Authority, Charge, Evidence, Otherwise, Question, Rule, Scope, Then,
    content::{Applying, Objections, Project},
    selector::opens_websocket,
};
use crate::{
    action::{Action, Caller, Digest},
    evidence::Thresholds,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ruling {
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "Caller::is_default")]
    pub caller: Caller,
    pub treatment: Treatment,
    /// The rules that apply, by name.
    pub rules: Vec<Arc<str>>,
    pub reasons: Vec<Reason>,
    /// Soft concerns, which change no decision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub concerns: Vec<Reason>,
    pub read_only: bool,
    pub once: Option<Duration>,
    /// The action's own intent, then one for each rule with `same`.
    pub intents: Vec<Digest>,
    /// One for each rule with a budget.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Charge>,
    /// One for each rule that asks the inhibitor.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
    /// Only if it shows a grant or asks for a level of autonomy, or a rule demands one or sets one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<Box<Authority>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Treatment {
    Allow,
    /// By this rule, or for want of any.
    Deny(Option<Arc<str>>),
    /// Every hold must be met.
    Hold(Vec<Hold>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub rule: Arc<str>,
    pub approvals: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Demand>,
}

/// The evidence that one rule wants for one action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub subjects: Vec<String>,
    pub thresholds: Thresholds,
    pub deadline: Duration,
    pub otherwise: Otherwise,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collect: Vec<Asked>,
}

/// A sentence that explains a decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Arc<str>>,
    pub text: String,
}

impl Ruling {
    /// For an action of the gate's own, which no rule decides.
    pub fn unconditional(action: &Action) -> Self {
        Self {
            digest: action.digest(),
            caller: action.caller.clone(),
            treatment: Treatment::Allow,
            rules: Vec::new(),
            reasons: Vec::new(),
            concerns: Vec::new(),
            read_only: false,
            once: None,
            intents: vec![action.intent()],
            charges: Vec::new(),
            questions: Vec::new(),
            authority: None,
        }
    }

    pub(super) fn of(action: &Action, selected: &[&Rule], project: Option<&Project>, scope: &Scope<'_>) -> Self {
        let mut ruling = Self { read_only: true, ..Self::unconditional(action) };
        let (mut holds, mut denials, mut doubts) = (Vec::new(), Vec::new(), Vec::new());
        // Nearly every call has nothing for the content checks, and so needs no list of its rules.
        let has_content = project.is_some() || !action.findings().is_empty();
        let mut for_content = Vec::new();
        for rule in selected {
            let (applies, failure) = rule.applies(scope);
            if applies && matches!(rule.then, Then::Warn) {
                let doubt = failure.map_or(String::new(), |failure| format!(" In it, {failure}."));
                ruling.concerns.push(Reason::by(&rule.name, rule.says("warns about") + &doubt));
                continue;
            }
            for_content.extend((applies && has_content).then_some(Applying { rule, assumed: failure.is_some() }));
            doubts
                .extend(failure.map(|failure| Reason::by(&rule.name, format!("In rule `{}`, {failure}.", rule.name))));
            if applies {
                match ruling.add(rule, action, scope) {
                    Ok(hold) => holds.extend(hold),
                    Err(text) => denials.push(Reason::by(&rule.name, text)),
                }
            }
        }
        let applying = selected.iter().copied().filter(|rule| ruling.rules.binary_search(&rule.name).is_ok());
        if ruling.rules.is_empty() {
            denials.push(Reason { rule: None, text: Reason::NO_RULE.into() });
        } else if denials.is_empty() {
            denials.extend(scope.contents.unruled(applying).map(|text| Reason { rule: None, text }));
        }
        if denials.is_empty() && opens_websocket(action) {
            let says_so = |rule: &&Rule| rule.selector.websocket && ruling.rules.contains(&rule.name);
            let cause = if !selected.iter().any(says_so) {
                Some("No rule allows a WebSocket here; that takes `websocket: true` in a rule's `match`.")
            } else {
                (!holds.is_empty() || ruling.once.is_some())
                    .then_some("A rule holds this call or limits it to once, which cannot be done for a WebSocket.")
            };
            denials.extend(cause.map(|text| Reason { rule: None, text: text.into() }));
        }
        if has_content {
            let Objections { violations, concerns } = Objections::to(action, &for_content, project, scope);
            denials.extend(violations);
            ruling.concerns.extend(concerns);
        }
        if let Some(first) = denials.first() {
            ruling.treatment = Treatment::Deny(first.rule.clone());
            ruling.reasons = denials;
        } else if !holds.is_empty() {
            ruling.treatment = Treatment::Hold(holds);
        }
        ruling.reasons.append(&mut doubts);
        // A reason may quote a command.
        for Reason { text, .. } in ruling.reasons.iter_mut().chain(&mut ruling.concerns).filter(|_| has_content) {
            *text = action.mask(text).into_owned();
        }
        ruling
    }

    /// Whether the call is sent at most once even without a key.
    pub fn guards(&self) -> bool {
        self.once.is_some()
            || self.authority.as_ref().is_some_and(|authority| authority.wants_ticket())
            || matches!(self.treatment, Treatment::Hold(_))
    }

    /// For each approval that it may need, the group that must give it, if any.
    pub fn groups(&self) -> impl Iterator<Item = Option<&str>> {
        let budgets = self.charges.iter().filter(|charge| charge.approvals > 0).map(|charge| charge.group.as_deref());
        let questions = self.questions.iter().map(|question| question.group.as_deref());
        self.treatment.holds().iter().map(|hold| hold.group.as_deref()).chain(budgets).chain(questions)
    }

    /// Takes in a rule that applies. The error says why it denies the call.
    fn add(&mut self, rule: &Rule, action: &Action, scope: &Scope<'_>) -> Result<Option<Hold>, String> {
        let name = &rule.name;
        self.rules.push(name.clone());
        self.read_only &= rule.read_only;
        self.once = self.once.max(rule.once);
        self.questions.extend(rule.question.clone());
        if !rule.same.is_empty() {
            let values = rule.same.iter().map(|same| {
                same.shown_identity(action, scope)
                    .map_err(|cause| format!("Rule `{name}` tells duplicates by `{same}`, which failed ({cause})."))
            });
            let values = values.collect::<Result<Vec<_>, _>>()?;
            let parts = [&*action.caller, &action.upstream, name].into_iter().chain(values.iter().map(String::as_str));
            self.intents.push(Digest::of_parts(parts.map(str::as_bytes)));
        }
        self.charges.extend(rule.budget.as_ref().map(|budget| budget.charge(rule, scope)).transpose()?);
        match &rule.then {
            Then::Allow | Then::Warn => Ok(None),
            Then::Deny => Err(rule.says("denies")),
            Then::Hold { approvals, evidence } => {
                let evidence = evidence.as_ref().map(|evidence| Demand::of(evidence, action, scope)).transpose();
                let evidence = evidence.map_err(|cause| format!("Rule `{name}` needs evidence, but {cause}."))?;
                self.reasons.push(Reason::by(name, rule.says("holds")));
                Ok(Some(Hold { rule: name.clone(), approvals: *approvals, group: rule.group.clone(), evidence }))
            }
        }
    }
}

impl Treatment {
    pub fn holds(&self) -> &[Hold] {
        if let Self::Hold(holds) = self { holds } else { &[] }
    }

    pub fn demands(&self) -> impl Iterator<Item = &Demand> {
        self.holds().iter().filter_map(|hold| hold.evidence.as_ref())
    }
}

impl Reason {
    /// The text for a call that no rule matches, by which reports find such calls in the journal.
    pub const NO_RULE: &str = "No rule allows this call.";

    pub fn by(rule: &Arc<str>, text: String) -> Self {
        Self { rule: Some(rule.clone()), text }
    }
}

impl Demand {
    const MAX_SUBJECTS: usize = 16;
    const MAX_SUBJECT_BYTES: usize = 512;

    /// Names what a collector is asked. An answer to another question, as before a reload, does not count.
    pub fn question(&self, asked: &Asked) -> Digest {
        let subjects = self.subjects.iter().map(String::as_bytes);
        Digest::of_parts([asked.name.as_bytes(), asked.definition.as_bytes()].into_iter().chain(subjects))
    }

    fn of(evidence: &Evidence, action: &Action, scope: &Scope<'_>) -> Result<Self, String> {
        let subjects = match &evidence.subject {
            None => vec![action.digest().to_string()],
            Some(subject) => subject
                .shown_strings(action, scope)
                .map_err(|cause| format!("its subject `{subject}` failed ({cause})"))?,
        };
        let fits = |subject: &String| (1..=Self::MAX_SUBJECT_BYTES).contains(&subject.len());
        if !(1..=Self::MAX_SUBJECTS).contains(&subjects.len()) || !subjects.iter().all(fits) {
            let (count, bytes) = (Self::MAX_SUBJECTS, Self::MAX_SUBJECT_BYTES);
            return Err(format!("its subject must be 1 to {count} strings of 1 to {bytes} bytes"));
        }
        let Evidence { thresholds, deadline, otherwise, collect, .. } = evidence;
        Ok(Self {
            subjects,
            thresholds: thresholds.clone(),
            deadline: *deadline,
            otherwise: *otherwise,
            collect: collect.clone(),
        })
    }
}

//! Rules, and the ruling that they give on an action.

mod ambiguity;
mod amount;
mod budget;
mod command;
mod comparison;
pub mod content;
mod contents;
mod expression;
mod grants;
mod hindsight;
mod inhibit;
mod reads;
mod response;
mod rule;
mod ruling;
mod scope;
mod selector;
mod shown;
mod template;

use std::sync::Arc;

pub use amount::Amount;
pub use budget::{Budget, Charge};
pub use command::CommandPattern;
use content::Project;
pub use expression::{Expression, ExpressionError};
pub use grants::{Authority, Need, Terms};
pub use inhibit::{Arbiter, Question};
use reads::Reads;
pub use response::Response;
pub use rule::{Asked, Evidence, Otherwise, Rule, Then};
pub use ruling::{Demand, Hold, Reason, Ruling, Treatment};
pub use scope::Scope;
use selector::Shortlist;
pub use selector::{HTTP_METHODS, Pattern, Selector};
use serde::Serialize;
pub use template::{Template, UNRESERVED};

use crate::action::{Action, Draft, Unreadable, excerpt};

/// A set of rules. Their order means nothing.
#[derive(Default)]
pub struct Policy {
    rules: Vec<Arc<Rule>>,
    shortlist: Shortlist,
    /// What any rule reads; nothing else is converted for CEL.
    reads: Reads,
    project: Option<Arc<Project>>,
}

/// How one rule stands to a call.
#[derive(Debug, Serialize)]
pub struct Standing {
    pub rule: Arc<str>,
    pub applies: bool,
    pub why: String,
}

impl Policy {
    pub fn new(mut rules: Vec<Arc<Rule>>, project: Option<Arc<Project>>) -> Self {
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        let mut reads = Reads::default();
        rules.iter().flat_map(|rule| rule.expressions()).for_each(|expression| reads.merge(expression.reads()));
        Self { shortlist: Shortlist::new(rules.iter().map(|rule| &rule.selector)), reads, rules, project }
    }

    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    pub fn rule_named(&self, name: &str) -> Option<&Rule> {
        Some(&self.rules[self.rules.binary_search_by(|rule| (*rule.name).cmp(name)).ok()?])
    }

    pub fn project(&self) -> Option<&Project> {
        self.project.as_deref()
    }

    /// Rules on a call, or refuses one whose meaning depends on who reads it.
    pub fn rule(&self, action: &Action) -> Result<Ruling, Unreadable> {
        self.rule_showing(action, &Default::default())
    }

    /// Rules on a call as its caller's alone, and gives the rules whose `match` fits.
    fn rule_alone(&self, action: &Action) -> Result<(Ruling, Vec<&Rule>), Unreadable> {
        let selected = self.select(action)?;
        let reads = || selected.iter().flat_map(|rule| rule.expressions().map(|it| (it.reads(), &rule.name)));
        // One pass over the call, for what any rule reads, nearly always shows that no rule needs its own.
        if reads().nth(1).is_none() || ambiguity::check(action, &self.reads, "").is_err() {
            reads().try_for_each(|(reads, rule)| ambiguity::check(action, reads, rule))?;
        }
        Ok((Ruling::of(action, &selected, self.project(), &Scope::new(action, &self.reads)), selected))
    }

    /// Whether this tool call would be blocked whatever its arguments were.
    pub fn always_denies(&self, call: &Draft) -> bool {
        let candidates = self.shortlist.candidates(call.tool()).into_iter().map(|index| &self.rules[index]);
        let (denials, others): (Vec<_>, Vec<_>) = candidates
            .filter(|rule| rule.selector.mismatch(call).is_none())
            .partition(|rule| matches!(rule.then, Then::Deny));
        others.iter().all(|rule| matches!(rule.then, Then::Warn))
            || denials.iter().any(|rule| rule.when.is_none() && !rule.selector.looks_inside())
    }

    /// Says for every rule why it does or does not apply.
    pub fn explain(&self, action: &Action) -> Vec<Standing> {
        let scope = Scope::new(action, &self.reads);
        let standing = |rule: &Arc<Rule>| {
            let inside = || if let contents::Fit::No(part) = scope.contents.fit(rule) { Some(part) } else { None };
            let (applies, why) = match rule.selector.mismatch(action).or_else(inside) {
                Some(part) => (false, format!("its {part} does not match")),
                None => match (rule.applies(&scope), &rule.when) {
                    ((applies, Some(failure)), _) => (applies, failure),
                    ((applies, None), None) => (applies, "it matches".into()),
                    ((applies, None), Some(when)) => (applies, format!("it matches, and `{when}` is {applies}")),
                },
            };
            Standing { rule: rule.name.clone(), applies, why }
        };
        self.rules.iter().map(standing).collect()
    }

    /// The rules whose `match` fits, provided that the same ones fit however a server reads the path or tool name.
    fn select(&self, call: &Draft) -> Result<Vec<&Rule>, Unreadable> {
        if call.is_hook() {
            // The agent itself has chosen the tool, so there is only one reading of its name.
            let names = call.tool_names().flat_map(|name| self.shortlist.candidates(Some(name)));
            let candidates = std::collections::BTreeSet::from_iter(names).into_iter().map(|index| &*self.rules[index]);
            return Ok(candidates.filter(|rule| rule.selector.mismatch(call).is_none()).collect());
        }
        let sent = call.path().map(|path| path.as_str()).or(call.tool());
        let loosely = |name| {
            let candidates = self.shortlist.candidates(name).into_iter().map(|index| &*self.rules[index]);
            let mut rules: Vec<_> = candidates.collect();
            rules.retain(|rule| rule.selector.matches_loosely(call, name));
            rules
        };
        let ambiguous = |rule: &Rule, reading: &str| {
            let (sent, rule) = (excerpt(sent.unwrap_or(&call.method)), &rule.name);
            Err(Unreadable::Ambiguous(format!(
                "Some servers read {sent} {reading}, which changes whether rule `{rule}` applies. Spell it as the API \
                 documents it."
            )))
        };
        let selected = loosely(sent);
        if let Some(rule) = selected.iter().find(|rule| rule.selector.mismatch(call).is_some()) {
            return ambiguous(rule, "without regard to letter case or a final slash");
        }
        for reading in call.path().into_iter().flat_map(|path| path.other_readings()) {
            let other = loosely(Some(reading));
            let unshared = |a: &[&Rule], b: &[&Rule]| a.iter().position(|a| b.iter().all(|b| a.name != b.name));
            let rule =
                unshared(&other, &selected).map(|i| other[i]).or(unshared(&selected, &other).map(|i| selected[i]));
            if let Some(rule) = rule {
                return ambiguous(rule, &format!("as {}", excerpt(reading)));
            }
        }
        Ok(selected)
    }
}

//! What the rules say about a call's authority, and the ruling on a call that is made for others.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Charge, Expression, Policy, Reason, Rule, Ruling, Scope, Treatment};
use crate::{
    action::{Action, Caller, Unreadable},
    authority::{Autonomy, Request, Shown, Use},
};

/// One rule's keys on grants and autonomy.
#[derive(Debug, Default)]
pub struct Terms {
    pub demands: Vec<Use>,
    /// The only owners who count. Default: any.
    pub owners: Option<Vec<String>>,
    pub autonomy: Option<Autonomy>,
    /// Gives a string or a list of them.
    pub resources: Option<Expression>,
    pub reversible: Option<bool>,
}

/// Everything about one call that its grants are judged by. Most calls have none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    pub executor: Caller,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requesters: Vec<Caller>,
    pub request: Request,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Need>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owners: Option<Vec<String>>,
    /// Each level that a rule sets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ceilings: Vec<(Arc<str>, Autonomy)>,
    pub shown: Shown,
}

/// A grant that a rule demands of the executor or of a requester.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub rule: Arc<str>,
    pub grant: Use,
    pub of: Caller,
}

impl Policy {
    /// Rules on a call as its executor's, and as each requester's own. All of those rulings must be satisfied.
    pub fn rule_showing(&self, action: &Action, shown: &Shown) -> Result<Ruling, Unreadable> {
        let (mut ruling, selected) = self.rule_alone(action)?;
        let plain = shown.is_empty() && action.requesters().is_empty();
        if plain && !selected.iter().any(|rule| rule.terms.restrict()) {
            return Ok(ruling);
        }
        let mut gathering = Gathering::new(action, shown);
        gathering.add(&selected, action, &Scope::new(action, &self.reads));
        for requester in action.requesters() {
            let theirs = action.as_if_by(requester);
            let (their_ruling, selected) = self.rule_alone(&theirs)?;
            gathering.add(&selected, &theirs, &Scope::new(&theirs, &self.reads));
            ruling.merge(their_ruling, requester);
        }
        let authority = gathering.finish(ruling.read_only);
        let matters = !plain || !authority.needs.is_empty() || !authority.ceilings.is_empty();
        ruling.authority = matters.then(|| Box::new(authority));
        Ok(ruling)
    }
}

impl Terms {
    fn restrict(&self) -> bool {
        !self.demands.is_empty() || self.autonomy.is_some()
    }
}

impl Authority {
    pub fn need(&self, grant: Use) -> Option<&Need> {
        self.needs.iter().find(|need| need.grant == grant)
    }

    pub fn wants_ticket(&self) -> bool {
        self.need(Use::Ticket).is_some() || self.shown.others.iter().any(|it| it.grant.purpose == Use::Ticket)
    }
}

impl Ruling {
    /// What its call showed.
    pub fn shown(&self) -> &Shown {
        static NOTHING: Shown = Shown { delegations: Vec::new(), others: Vec::new(), autonomy: None };
        self.authority.as_ref().map_or(&NOTHING, |authority| &authority.shown)
    }

    pub fn requesters(&self) -> &[Caller] {
        self.authority.as_ref().map_or(&[], |authority| &authority.requesters)
    }

    /// Whether even a blocked call leaves a case, for a person to look at or to sign a ticket for.
    pub fn is_worth_a_case(&self) -> bool {
        match &self.treatment {
            Treatment::Allow => self.authority.as_ref().is_some_and(|authority| authority.wants_ticket()),
            treatment => matches!(treatment, Treatment::Hold(_)),
        }
    }

    fn merge(&mut self, theirs: Self, requester: &Caller) {
        self.read_only &= theirs.read_only;
        self.once = self.once.max(theirs.once);
        add_new(&mut self.rules, theirs.rules);
        add_new(&mut self.intents, theirs.intents);
        add_new(&mut self.questions, theirs.questions);
        let charges = theirs.charges.into_iter().filter(|_| *requester != self.caller);
        add_new(&mut self.charges, charges.map(|charge| Charge { payer: Some(requester.clone()), ..charge }));
        match (&mut self.treatment, theirs.treatment) {
            (Treatment::Deny(_), _) => return,
            (_, denial @ Treatment::Deny(_)) => {
                let text = format!("It is made on behalf of `{requester}`, who may not make it.");
                (self.treatment, self.reasons) = (denial, vec![Reason { rule: None, text }]);
            }
            (Treatment::Hold(holds), Treatment::Hold(more)) => add_new(holds, more),
            (_, Treatment::Allow) => {}
            (Treatment::Allow, holds) => self.treatment = holds,
        }
        add_new(&mut self.reasons, theirs.reasons);
    }
}

struct Gathering {
    authority: Authority,
    resources: Option<Result<Vec<String>, String>>,
    reversible: Option<bool>,
}

impl Gathering {
    const MAX_RESOURCES: usize = 1000;
    const MAX_RESOURCE_BYTES: usize = 1024;

    fn new(action: &Action, shown: &Shown) -> Self {
        let authority = Authority {
            executor: action.caller.clone(),
            requesters: action.requesters().to_vec(),
            request: Request::of(action),
            needs: Vec::new(),
            owners: None,
            ceilings: Vec::new(),
            shown: shown.clone(),
        };
        Self { authority, resources: None, reversible: None }
    }

    fn add(&mut self, selected: &[&Rule], action: &Action, scope: &Scope<'_>) {
        for rule in selected {
            // A `when` that fails lifts no limit, and vouches for nothing.
            let sure = match rule.applies(scope) {
                (false, None) => continue,
                (_, failure) => failure.is_none(),
            };
            let (Terms { demands, owners, autonomy, resources, reversible }, name) = (&rule.terms, &rule.name);
            let authority = &mut self.authority;
            let need = |grant: &Use| Need { rule: name.clone(), grant: *grant, of: action.caller.clone() };
            authority.needs.extend(demands.iter().map(need));
            add_new(&mut authority.ceilings, autonomy.map(|level| (name.clone(), level)));
            if let Some(owners) = owners {
                authority.owners.get_or_insert_with(|| owners.clone()).retain(|owner| owners.contains(owner));
            }
            if let Some(reversible) = reversible.filter(|reversible| sure || !reversible) {
                *self.reversible.get_or_insert(true) &= reversible;
            }
            if let Some(resources) = resources {
                let found = Self::named(resources, action, scope).map_err(|why| format!("in rule `{name}`, {why}"));
                let known = self.resources.take().unwrap_or(Ok(Vec::new()));
                self.resources = Some(known.and_then(|known| Ok([known, found?].concat())));
            }
        }
    }

    fn named(resources: &Expression, action: &Action, scope: &Scope<'_>) -> Result<Vec<String>, String> {
        let names = resources.shown_strings(action, scope).map_err(|cause| format!("`{resources}` failed: {cause}"))?;
        let (count, bytes) = (Self::MAX_RESOURCES, Self::MAX_RESOURCE_BYTES);
        if names.len() > count || names.iter().any(|name| name.len() > bytes) {
            return Err(format!("`resources` gives over {count} names, or one of over {bytes} bytes"));
        }
        Ok(names)
    }

    fn finish(self, read_only: bool) -> Authority {
        let Self { mut authority, resources, reversible } = self;
        authority.request.reversible = reversible.unwrap_or(read_only);
        if let Some(mut resources) = resources {
            resources.iter_mut().for_each(|names| {
                names.sort();
                names.dedup();
            });
            authority.request.resources = resources;
        }
        authority
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

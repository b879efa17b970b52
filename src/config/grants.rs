//! `owners`, `mandates`, callers' keys, and a rule's keys on grants and autonomy.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, de::IntoDeserializer};

use super::{
    Problem, Source,
    cel::expression,
    rules::Known,
    suggest,
    trust::{own_key, public_key},
    yaml::{At, List, Optional},
};
use crate::{
    action::{Caller, excerpt},
    authority::{self, Autonomy, Use},
    decision::Trust,
    policy::Terms,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Owner {
    /// A PEM file with the person's public key, Ed25519 or P-256.
    key: At<String>,
    /// The notifiers that tell this person of recommended, prepared and emergency calls.
    #[serde(default)]
    notify: Optional<List>,
}

/// A rule's keys, as they were written.
pub(super) struct TermKeys<'a> {
    pub grant: &'a Optional<List>,
    pub owners: &'a Optional<List>,
    pub autonomy: &'a Optional<Autonomy>,
    pub resources: &'a Optional<String>,
    pub reversible: &'a Optional<bool>,
}

/// Adds the owners to `trust`, which has the approvers by now.
pub(super) fn owners<T>(
    owners: &BTreeMap<At<String>, Owner>,
    notifiers: &BTreeMap<At<String>, T>,
    trust: &mut Trust,
    source: &Source,
) -> Result<(), Problem> {
    let mut keys = HashMap::new();
    for (name, owner) in owners {
        let key = own_key(name, &owner.key, public_key(&owner.key, source)?, &mut keys)?;
        // A case knows the signers of its orders by name.
        if let Some(other) = trust.approvers.iter().find(|it| (it.name == name.value) != (it.key == key)) {
            let same = "one person has the same name and the same key in both places";
            return name
                .refuse(format!("this owner shares only a name or a key with the approver `{}`: {same}", other.name));
        }
        let notify = owner.notify.among("notifier", notifiers.keys().map(|name| name.as_str()), source)?;
        let (name, notify) = (name.as_name()?.into(), notify.into_iter().map(Into::into).collect());
        trust.grantors.owners.push(authority::Owner { name, key, notify });
    }
    Ok(())
}

/// Lets a caller delegate. Its key is the agent's to use, so it must be nobody else's.
pub(super) fn requester(caller: &Caller, file: &At<String>, trust: &mut Trust, source: &Source) -> Result<(), Problem> {
    let (key, grantors) = (public_key(file, source)?, &trust.grantors);
    let mut keys: HashMap<_, _> = (grantors.owners.iter().map(|it| (it.key.id(), it.name.clone())))
        .chain(grantors.requesters.iter().map(|(caller, key)| (key.id(), caller.to_string())))
        .chain(trust.approvers.iter().map(|it| (it.key.id(), it.name.clone())))
        .collect();
    trust.grantors.requesters.push((caller.clone(), own_key(caller, file, key, &mut keys)?));
    Ok(())
}

/// One that has expired still loads, or else time alone could keep the gate from starting.
pub(super) fn mandates(files: &Optional<List>, trust: &mut Trust, source: &Source) -> Result<(), Problem> {
    for file in files.items(source) {
        let verified = trust.grantors.verify(&source.read(&file)?);
        for signed in verified.map_err(|why| file.problem(format!("this mandate is refused: {why}")))? {
            if signed.grant.purpose != Use::Mandate {
                return file.refuse(format!("this is a {}, not a mandate", signed.grant.purpose));
            }
            if let Some(to) = signed.grant.to.iter().find(|to| !trust.callers.knows(to)) {
                let advice = suggest(to, trust.callers.iter().map(|profile| &*profile.caller));
                return file.refuse(format!("this mandate is to {}, which is no caller: {advice}", excerpt(to)));
            }
            trust.grantors.mandates.push(signed);
        }
    }
    Ok(())
}

impl TermKeys<'_> {
    pub fn check(&self, Known { trust, source, .. }: &Known<'_>) -> Result<Terms, Problem> {
        let all = &trust.grantors.owners;
        let named = self.owners.among("owner", all.iter().map(|owner| owner.name.as_str()), source)?;
        let owners = || all.iter().filter(|owner| named.is_empty() || named.contains(&owner.name));
        let demand = |word: At<String>| match Use::deserialize(word.as_str().into_deserializer()) {
            Ok(Use::Delegation) if trust.grantors.requesters.is_empty() => {
                word.refuse("nobody could sign a delegation: give a caller a `key` under `callers`")
            }
            Ok(grant) if grant != Use::Delegation && all.is_empty() => {
                word.refuse(format!("nobody could sign a {grant}: add someone under `owners`"))
            }
            grant => {
                grant.map_err(|_: serde::de::value::Error| word.unknown("grant", ["mandate", "delegation", "ticket"]))
            }
        };
        match self.autonomy.as_ref().map(|level| (level, level.value)) {
            Some((at, level @ (Autonomy::Recommend | Autonomy::Prepare))) if all.is_empty() => {
                return at.refuse(format!("`{level}` shows a call to an owner: add someone under `owners`"));
            }
            Some((at, Autonomy::EmergencyAct)) if owners().all(|owner| owner.notify.is_empty()) => {
                return at.refuse("`emergency_act` notifies an owner first: give one a `notify` under `owners`");
            }
            _ => {}
        }
        Ok(Terms {
            demands: self.grant.some_items(source)?.into_iter().map(demand).collect::<Result<_, _>>()?,
            autonomy: self.autonomy.as_ref().map(|level| level.value),
            resources: self.resources.as_ref().map(|text| expression(text, source)).transpose()?,
            reversible: self.reversible.as_ref().map(|reversible| reversible.value),
            owners: self.owners.is_some().then_some(named),
        })
    }
}

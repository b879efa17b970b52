//! Grants that a test takes as given. They name their signers, so no private key is needed.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{Trial, assumed::find};
use crate::{
    action::Caller,
    authority::{Autonomy, Grant, GrantId, Reach, Shown, SignedGrant, SignedWithdrawal, Use, Withdrawal, Withdrawer},
    config::{Problem, yaml::At},
    decision::{GrantFacts, Trust},
};

/// It is to the call's caller, except that a delegation is to the signer of the next one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Granted {
    #[serde(rename = "use")]
    purpose: Use,
    /// An owner, or for a delegation a caller.
    by: At<String>,
    /// Another caller.
    to: Option<At<String>>,
    #[serde(default)]
    scope: Reach,
    min_roots: Option<usize>,
    min_flip_budget: Option<usize>,
    min_conversions_to_reverse: Option<usize>,
    autonomy: Option<Autonomy>,
    state: Option<Lapse>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Lapse {
    Expired,
    Revoked,
    Spent,
}

impl Trial {
    /// Has the call show these grants too, and gives what the ledger would know of them.
    pub fn granted(self, granted: &[Granted], trust: &Trust) -> Result<(Self, GrantFacts), Problem> {
        let (action, shown, last) = match (self, granted.last()) {
            (Self::Call(action, shown), Some(last)) => (action, shown, last),
            (trial, _) => return Ok((trial, GrantFacts::default())),
        };
        let (mut facts, now) = (GrantFacts::default(), Timestamp::now());
        let links: Vec<_> = granted.iter().filter(|it| it.purpose == Use::Delegation).collect();
        let requesters = links.iter().map(|link| identity(&link.by, trust)).collect::<Result<Vec<_>, _>>()?;
        let action = action.on_behalf_of(requesters.clone());
        let mut holders = requesters.iter().skip(1);
        let (mut grants, mut parent) = ([shown.delegations, shown.others].concat(), None);
        for each in granted {
            let next = if each.purpose == Use::Delegation { holders.next() } else { None };
            let to = each
                .to
                .as_ref()
                .map_or_else(|| Ok(next.unwrap_or(&action.caller).clone()), |to| identity(to, trust))?;
            let mut signed = each.signed(to, trust, now)?;
            match each.purpose {
                Use::Delegation => signed.grant.parent = parent.replace(signed.id),
                Use::Ticket => {
                    (signed.grant.scope.digests, signed.grant.audience) = (vec![action.digest()], Some(signed.key))
                }
                Use::Mandate => {}
            }
            signed.grant.validate().map_err(|why| each.by.problem(why.to_string()))?;
            facts.spent.extend((each.state == Some(Lapse::Spent)).then(|| signed.nonce()));
            if each.state == Some(Lapse::Revoked) {
                let revocation = Withdrawal { grant: signed.id, reason: None, signed_at: now };
                let by =
                    signed.grant.from.clone().map_or_else(|| Withdrawer::Owner(signed.by.clone()), Withdrawer::Caller);
                Arc::make_mut(&mut facts.revoked).insert(signed.id, vec![SignedWithdrawal { revocation, by }]);
            }
            grants.push(Arc::new(signed));
        }
        let shown = Shown::new(grants, shown.autonomy).map_err(|why| last.by.problem(why.to_string()))?;
        Ok((Self::Call(Box::new(action), shown), facts))
    }
}

impl Granted {
    fn signed(&self, to: Caller, trust: &Trust, now: Timestamp) -> Result<SignedGrant, Problem> {
        const DAY: SignedDuration = SignedDuration::from_hours(24);
        if self.state == Some(Lapse::Spent) && self.purpose != Use::Ticket {
            return self.by.refuse("only a ticket is ever `spent`");
        }
        let (from, by, key) = if self.purpose == Use::Delegation {
            let (from, key) = find("caller with a key", &self.by, trust.grantors.requesters.iter(), |it| it.0.name())?;
            (Some(from.clone()), from.to_string(), key.id())
        } else {
            let owner = find("owner", &self.by, trust.grantors.owners.iter(), |owner| &owner.name)?;
            (None, owner.name.clone(), owner.key.id())
        };
        let expires_at = if self.state == Some(Lapse::Expired) { now } else { now + DAY };
        let Self { min_roots, min_flip_budget, min_conversions_to_reverse, autonomy, .. } = *self;
        let grant = Grant {
            from,
            scope: self.scope.clone(),
            min_roots,
            min_flip_budget,
            min_conversions_to_reverse,
            autonomy,
            ..Grant::new(self.purpose, vec![to], now - DAY, expires_at)
        };
        Ok(SignedGrant { id: GrantId::of(grant.nonce.as_bytes()), by, key, grant })
    }
}

fn identity(name: &At<String>, trust: &Trust) -> Result<Caller, Problem> {
    let callers: Vec<_> = trust.callers.iter().map(|profile| profile.caller.clone()).collect();
    find("caller", name, callers.iter(), Caller::name).cloned()
}

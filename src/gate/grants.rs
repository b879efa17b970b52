//! Taking in grants and their revocations, with a call or ahead of it, and an owner's part in a call.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Declined, Gate, Loaded};
use crate::{
    action::{Action, Digest, Id},
    authority::{
        Autonomy, GrantError, GrantId, Shown, SignedGrant, SignedOrder, SignedWithdrawal, Use, Verb, Withdrawal,
        envelopes,
    },
    config::notify::Event,
    decision::{Facts, Report, Verdict, Warrant, Withheld, decide},
    evidence::Envelope,
    ledger::record::{Case, Granted, Notice, NoticeName},
    policy::Ruling,
    protocol::{Code, Refusal},
};

/// What a post has put on file.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OnFile {
    pub grants: Vec<GrantId>,
    pub revocations: Vec<SignedWithdrawal>,
}

/// The grants in each text that a call has shown. It lasts as long as one version of the configuration.
pub(super) struct Verified(quick_cache::sync::Cache<Digest, Vec<Arc<SignedGrant>>>);

impl Loaded {
    /// A signature is checked the first time that a call shows it.
    pub(super) fn verify(&self, text: &str) -> Result<Vec<Arc<SignedGrant>>, GrantError> {
        let key = Digest::of(text.as_bytes());
        self.verified.0.get(&key).map(Ok).unwrap_or_else(|| {
            let grants = self.config.trust.grantors.verify(text)?;
            self.verified.0.insert(key, grants.clone());
            Ok(grants)
        })
    }
}

impl Default for Verified {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(1024))
    }
}

impl Gate {
    /// Files all of a post's mandates, tickets and revocations, or none. The signature is the authentication.
    pub async fn post_grants(self: &Arc<Self>, text: String) -> Result<OnFile, Declined> {
        let (gate, turn) = (self.clone(), self.verifying.clone().acquire_owned().await);
        let checking = tokio::task::spawn_blocking(move || (gate.check_post(&text), drop(turn)).0);
        let (granted, signed) =
            checking.await.unwrap_or_else(|failure| std::panic::resume_unwind(Box::new(failure)))?;
        let (grants, revocations) = (granted.grants.iter().map(|it| it.id).collect(), granted.revocations.clone());
        let position = self.ledger.turn().await?.file_grants(granted, &signed)?.map_err(Declined::Inapplicable)?;
        self.ledger.durable(position).await?;
        for SignedWithdrawal { revocation, by } in &revocations {
            tracing::info!(grant = %revocation.grant, %by, "revoked a grant");
        }
        Ok(OnFile { grants, revocations })
    }

    /// What a ticket for this gate must name.
    pub fn audience(&self) -> Digest {
        self.ledger.audience()
    }

    /// All that a read is decided on.
    pub(super) fn facts_of_read(&self, ruling: &Ruling) -> Facts {
        Facts { grants: self.ledger.grant_facts(ruling), ..Facts::default() }
    }

    /// Whether a read's authority lets it go at once. Otherwise it goes the way of an effect, which can wait or refuse.
    pub(super) fn may_read(&self, loaded: &Loaded, ruling: &Ruling) -> bool {
        // A replica that is cut off may not have heard of a revocation.
        ruling.authority.is_none()
            || self.ledger.is_current() && {
                let decision = decide(ruling, &self.facts_of_read(ruling), &loaded.config.trust, self.ledger.now());
                decision.verdict() == Verdict::Proceed && decision.report().autonomy() == Some(Autonomy::Act)
            }
    }

    /// For `emergency_act`. `Ok` once a notice has reached one of the owners, and that is on disk.
    pub(super) async fn warn_owners(
        &self,
        action: &Action,
        report: &Report,
        case: Option<Id>,
    ) -> Result<(), Box<Refusal>> {
        let Warrant { notify, owners, .. } = report.authority.as_deref().cloned().unwrap_or_default();
        let notice = Notice {
            name: NoticeName { event: Event::Emergency, about: case.unwrap_or_else(Id::random), at: self.ledger.now() },
            case,
            upstream: action.upstream.clone(),
            summary: action.summary(),
            rules: report.rules.clone(),
            detail: format!("`{}` is about to send it; digest {}", action.caller, action.digest()),
        };
        let tried = join_all(notify.iter().map(|notifier| self.deliver_notice(notifier, notice.clone()))).await;
        let Some(causes) = tried.into_iter().map(Result::err).collect::<Option<Vec<_>>>() else { return Ok(()) };
        let why = if causes.is_empty() { "none of its owners has a notifier".into() } else { causes.join("; ") };
        tracing::warn!(?owners, why, "cannot notify an owner of an emergency");
        let cause = format!("Its autonomy is `emergency_act`, so an owner must be told first, which failed: {why}.");
        Err(Refusal::new(Code::OwnerNotNotified, cause))
    }

    /// Why a case's authority stands in the way of this order, if it does.
    pub(super) fn owners_objection(&self, case: &Case, report: &Report, signed: &SignedOrder) -> Option<String> {
        let (trust, name) = (&self.loaded().config.trust, &signed.approver);
        let owners = report.authority.as_ref().map_or(&[][..], |warrant| &warrant.owners);
        let is_its_owner = trust.grantors.owner_with(signed.key).is_some_and(|owner| owners.contains(&owner.name));
        let requester = case.ruling.requesters().iter().find(|it| trust.callers.is_party(name, it));
        Some(match (signed.order.verb, report.withheld().filter(|_| case.is_waiting())) {
            (Verb::Reject, _) if is_its_owner => return None,
            (verb, _) if let Some(requester) = requester.filter(|_| verb != Verb::Reject) => {
                format!("`{name}` is the requester `{requester}`, or stands behind it: someone else must decide")
            }
            (Verb::Approve, Some(Withheld::Recommended)) => {
                "its autonomy is `recommend`, so nothing releases it: take the action yourself, or reject it".into()
            }
            (Verb::Approve, Some(Withheld::Prepared)) if is_its_owner => return None,
            (Verb::Approve, Some(Withheld::Prepared)) => {
                format!("it is prepared, and only an owner can release it: `{}`", owners.join("`, `"))
            }
            _ if trust.approvers.with_key(signed.key).is_none() => {
                format!("`{name}` is an owner but no approver, and this case does not wait for that owner")
            }
            _ => return None,
        })
    }

    /// With the envelopes that may go into the journal: all but a ticket's.
    fn check_post(&self, text: &str) -> Result<(Granted, Vec<Envelope>), Declined> {
        const MAX: usize = 8 * Shown::MAX_GRANTS;
        let (trust, now) = (&self.loaded().config.trust, self.ledger.now());
        let unsigned = |why: &dyn std::fmt::Display| Declined::Unsigned(why.to_string());
        let (mut granted, mut kept) = (Granted::default(), Vec::new());
        let posted = envelopes(text).map_err(|why| unsigned(&why))?;
        if posted.len() > MAX {
            return Err(Declined::Inapplicable(format!("a post holds at most {MAX} grants and revocations")));
        }
        for envelope in posted {
            if envelope.payload_type() == Withdrawal::PAYLOAD_TYPE {
                let signed = SignedWithdrawal::verify(&envelope, &trust.grantors, &trust.approvers);
                granted.revocations.push(signed.map_err(|why| unsigned(&why))?);
                kept.push(envelope);
                continue;
            }
            let signed = SignedGrant::verify(&envelope, &trust.grantors).map_err(|why| unsigned(&why))?;
            let grant = &signed.grant;
            let stranger = grant.to.iter().find(|caller| !trust.callers.knows(caller));
            let why = match grant.purpose {
                Use::Delegation => "goes with each call, in `Holdpoint-Grant`, since it says whose call that is".into(),
                _ if now >= grant.expires_at => format!("expired at {:.0}", grant.expires_at),
                _ if grant.audience.is_some_and(|audience| audience != self.audience()) => "is for another gate".into(),
                _ if let Some(to) = stranger => format!("is to `{to}`, which is not the whole identity of any caller"),
                purpose => {
                    kept.extend((purpose == Use::Mandate).then_some(envelope));
                    granted.grants.push(Arc::new(signed));
                    continue;
                }
            };
            return Err(Declined::Inapplicable(format!("the {signed} {why}")));
        }
        Ok((granted, kept))
    }
}

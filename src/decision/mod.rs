//! The one decision function: a ruling, the facts on file and the time give a decision with its reasons.

mod budget;
mod collection;
mod grants;
mod holds;
mod inhibitor;
mod permit;
mod pinned;
mod report;
mod wanted;

pub use budget::{Overrun, Spent};
pub use collection::{Collection, Next, Progress, Run, RunState};
pub use grants::{GrantFacts, Nonce, Warrant, Withheld};
pub use inhibitor::{Heard, Inhibition, Objection, Opinion};
use jiff::Timestamp;
pub use permit::Permit;
pub use pinned::Pinning;
pub use report::{Report, Verdict, Weighed};
use serde::{Deserialize, Serialize};
pub use wanted::Wanted;

use crate::{
    action::{Caller, Digest},
    authority::{Approvers, Callers, Grantors, SignedOrder},
    evidence::{Dossier, Issuers},
    policy::{Ruling, Treatment},
};

/// What is on file about one action.
#[derive(Debug, Default)]
pub struct Facts {
    /// One for each demand of the ruling, in order.
    pub dossiers: Vec<Dossier>,
    pub approvals: Vec<Approval>,
    /// What the collectors have done for its case.
    pub collection: Collection,
    /// When the case opened; deadlines run from here.
    pub opened: Option<Timestamp>,
    pub rejection: Option<SignedOrder>,
    /// When it ends, if the clock may have leapt since it was signed.
    pub rejection_ends: Option<Timestamp>,
    pub pinning: Pinning,
    /// One for each charge of the ruling, in order.
    pub spent: Vec<Spent>,
    pub heard: Heard,
    pub grants: GrantFacts,
    /// The call carries on one that met its holds and was charged already.
    pub continues: bool,
}

/// An approval, with the failing receipts and overrun budgets of the moment it was given. It answers no later one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    #[serde(flatten)]
    pub signed: SignedOrder,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub despite: Vec<Digest>,
}

/// Who may call, and whose signatures count.
#[derive(Clone, Default)]
pub struct Trust {
    pub issuers: Issuers,
    pub approvers: Approvers,
    pub callers: Callers,
    pub grantors: Grantors,
}

/// Only [`decide`] makes one.
#[derive(Debug)]
pub struct Decision {
    digest: Digest,
    report: Report,
}

pub fn decide(ruling: &Ruling, facts: &Facts, trust: &Trust, now: Timestamp) -> Decision {
    let mut report = Report {
        rule: ruling.rules.first().cloned(),
        rules: ruling.rules.clone(),
        reasons: ruling.reasons.clone(),
        concerns: ruling.concerns.clone(),
        ..Report::bare(Verdict::Proceed)
    };
    let judge =
        Judge { digest: ruling.digest, caller: &ruling.caller, requesters: ruling.requesters(), facts, trust, now };
    let rejection =
        facts.rejection.as_ref().filter(|rejection| now < facts.rejection_ends.unwrap_or(rejection.expires_at()));
    match (&ruling.treatment, rejection) {
        _ if !trust.callers.knows(&ruling.caller) => {
            report = Report::refusal(format!("The caller `{}` is no longer configured.", ruling.caller));
        }
        (Treatment::Deny(rule), _) => (report.decision, report.rule) = (Verdict::Block, rule.clone()),
        (_, Some(rejection)) => report = report.rejected_by(rejection),
        (Treatment::Allow, None) => {}
        (Treatment::Hold(holds), None) => {
            let mut dossiers = facts.dossiers.iter();
            report.rule = holds.first().map(|hold| hold.rule.clone());
            for hold in holds {
                let dossier = hold.evidence.as_ref().and_then(|_| dossiers.next());
                let verdict = judge.hold(hold, dossier.unwrap_or(&Dossier::default()), &mut report);
                if verdict > report.decision {
                    (report.decision, report.rule) = (verdict, Some(hold.rule.clone()));
                }
            }
        }
    }
    if report.decision != Verdict::Block && !facts.continues {
        judge.budgets(&ruling.charges, &mut report);
    }
    if report.decision != Verdict::Block && !facts.continues {
        judge.inhibitor(ruling, &mut report);
    }
    grants::narrow(ruling, facts, trust, now, &mut report);
    facts.pinning.narrow(&mut report);
    Decision { digest: ruling.digest, report }
}

impl Decision {
    pub fn verdict(&self) -> Verdict {
        self.report.decision
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    pub fn into_report(self) -> Report {
        self.report
    }
}

struct Judge<'a> {
    digest: Digest,
    caller: &'a Caller,
    requesters: &'a [Caller],
    facts: &'a Facts,
    trust: &'a Trust,
    now: Timestamp,
}

//! Whether a hold is met: by evidence, by people, or by both.

use jiff::Timestamp;

use super::{Judge, Progress, Report, Verdict, Weighed, collection::Bearing, report::dissent, wanted};
use crate::{
    action::{Caller, Digest},
    authority::approving,
    evidence::{Assessment, Context, Dossier, Finding, assess},
    policy::{Demand, Hold, Otherwise, Reason},
};

impl Judge<'_> {
    pub(super) fn hold(&self, hold: &Hold, dossier: &Dossier, report: &mut Report) -> Verdict {
        let Some(demand) = &hold.evidence else {
            return self.people(hold.approvals, hold.group.as_deref(), &[], report);
        };
        let caller_domains = &Vec::from_iter(self.parties().filter_map(|party| self.trust.callers.domain(party)));
        let context = Context { issuers: &self.trust.issuers, digest: self.digest, caller_domains, now: self.now };
        let doubts = self.facts.collection.doubts(demand);
        let doubted = (!doubts.is_empty()).then(|| Dossier { doubts, ..dossier.clone() });
        let assessment = assess(&demand.subjects, doubted.as_ref().unwrap_or(dossier), &demand.thresholds, &context);
        report.changes_by(assessment.changes_at);
        let collectors = match self.facts.continues {
            true => Vec::new(),
            false => self.facts.collection.progress(demand, &assessment, self.now),
        };
        let verdict = self.evidence(hold, demand, &assessment, &collectors, report);
        let wanted = wanted::wanted(&assessment, &demand.thresholds, &self.trust.issuers);
        report.evidence.push(Weighed { rule: hold.rule.clone(), assessment, collectors, wanted });
        verdict
    }

    fn evidence(
        &self,
        hold: &Hold,
        demand: &Demand,
        assessment: &Assessment,
        collectors: &[Progress],
        report: &mut Report,
    ) -> Verdict {
        let deadline = self.facts.opened.unwrap_or(self.now).checked_add(demand.deadline).unwrap_or(Timestamp::MAX);
        let mut say = |what: &str| {
            let (roots_for, roots_against) = (assessment.roots_for, assessment.roots_against);
            let text = format!("The evidence {what} (independent roots: {roots_for} for, {roots_against} against).");
            report.reasons.push(Reason::by(&hold.rule, text));
        };
        let bearing = collectors.iter().map(|progress| progress.bearing).max().unwrap_or_default();
        let overdue = self.now >= deadline;
        let verdict = match assessment.finding {
            Finding::Refuted if bearing != Bearing::Busy => {
                say("is against it");
                Verdict::Block
            }
            _ if self.facts.continues => Verdict::Proceed,
            _ if bearing > Bearing::GaveUp && !(overdue && demand.otherwise == Otherwise::Block) => {
                say("is still being collected");
                report.changes_by((!overdue).then_some(deadline));
                Verdict::RequestEvidence
            }
            Finding::Met if bearing == Bearing::Settled => {
                self.people(hold.approvals, hold.group.as_deref(), &dissent(assessment), report)
            }
            Finding::Wanting if !overdue && bearing == Bearing::Settled => {
                say("is not enough yet");
                report.changes_by(Some(deadline));
                Verdict::RequestEvidence
            }
            finding => {
                say(match finding {
                    _ if bearing == Bearing::GaveUp => "could not all be collected",
                    Finding::Contested => "is contested",
                    _ => "was not enough at the deadline",
                });
                match demand.otherwise {
                    Otherwise::Block => Verdict::Block,
                    // Where a rule wants evidence and a person, the person cannot stand in for the evidence too.
                    Otherwise::Escalate if hold.approvals > 0 => Verdict::RequestEvidence,
                    Otherwise::Escalate => self.people(1, None, &dissent(assessment), report),
                }
            }
        };
        if verdict != Verdict::Proceed {
            report.missing.extend(collectors.iter().filter_map(Progress::missing));
            // A fail that a running collector may yet replace is no finding.
            let provisional = assessment.finding == Finding::Refuted && verdict != Verdict::Block;
            report.missing.extend(assessment.missing.iter().filter(|_| !provisional).cloned());
        }
        verdict
    }

    fn parties(&self) -> impl Iterator<Item = &Caller> {
        self.requesters.iter().chain([self.caller])
    }

    pub(super) fn people(
        &self,
        needed: usize,
        group: Option<&str>,
        dissent: &[Digest],
        report: &mut Report,
    ) -> Verdict {
        if needed == 0 || self.facts.continues {
            return Verdict::Proceed;
        }
        let informed =
            self.facts.approvals.iter().filter(|approval| dissent.iter().all(|id| approval.despite.contains(id)));
        let informed = informed
            .filter(|approval| !self.parties().any(|it| self.trust.callers.is_party(&approval.signed.approver, it)));
        let is_member = |key| self.trust.approvers.with_key(key).is_some_and(|approver| approver.is_in(group));
        let informed = informed.filter(|approval| is_member(approval.signed.key));
        let informed: Vec<_> = informed.map(|approval| approval.signed.clone()).collect();
        let given = approving(&informed, &self.trust.approvers, self.now);
        for approval in &given {
            report.changes_by(Some(approval.expires_at()));
            if !report.approved_by.contains(&approval.approver) {
                report.approved_by.push(approval.approver.clone());
            }
        }
        let missing = match needed.saturating_sub(given.len()) {
            0 => return Verdict::Proceed,
            1 if needed == 1 => "approval by a person".to_owned(),
            short => format!("approval by {short} more of {needed} different people"),
        };
        let missing = missing + &group.map(|group| format!(" in the group `{group}`")).unwrap_or_default();
        if !report.missing.contains(&missing) {
            report.missing.push(missing);
        }
        Verdict::Escalate
    }
}

//! A case laid out for the person who must judge it.

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::{terminal::span, visible};
use crate::{
    action::{Digest, json::Canonical},
    decision::{Progress, Weighed, Withheld},
    evidence::{Assessment, Standing, Voice},
    explain::words::{MAX_DEPTH, label, outline, prices, reading_order},
    gate::CaseView,
    ledger::record::{CallState, CaseState, Prior, ReadBack},
};

/// A case whose action, if it is on file, has been checked against its digest.
pub struct Sheet {
    case: CaseView,
    action: Option<Canonical>,
}

impl Sheet {
    pub fn check(case: CaseView) -> anyhow::Result<Self> {
        let Some(text) = &case.action else { return Ok(Self { case, action: None }) };
        let (found, claimed) = (Digest::of(text.as_bytes()), case.digest);
        ensure!(found == claimed, "do not trust this gate: it sent an action with the digest {found} for {claimed}");
        let action = Canonical::parse(text.as_bytes(), MAX_DEPTH).context("the gate sent an unreadable action")?;
        ensure!(action.view().is_object(), "the gate sent an action that is not a JSON object");
        Ok(Self { case, action: Some(action) })
    }

    pub fn case(&self) -> &CaseView {
        &self.case
    }

    /// Every line is safe for a terminal. All that it says about the action comes from the text behind the digest.
    pub fn text(&self) -> String {
        let CaseView { id, state, digest, opened_at, report, .. } = &self.case;
        let age = span(Timestamp::now().duration_since(*opened_at));
        let mut lines = vec![format!("Case {id}: {state}, opened {age} ago ({opened_at:.0})")];
        let mut section = |title: &str, body: Vec<String>| {
            if !body.is_empty() {
                lines.extend([String::new(), title.into()]);
                lines.extend(body.iter().map(|line| format!("  {line}")));
            }
        };
        section(&format!("Action {digest}"), self.action_lines());
        let reasons = report.sentences();
        section(
            "Rules",
            (!report.rules.is_empty()).then(|| report.rules.join(", ")).into_iter().chain(reasons).collect(),
        );
        for Weighed { rule, assessment, collectors, .. } in &report.evidence {
            section(&format!("Collectors for rule `{rule}`"), collectors.iter().map(collector).collect());
            section(&format!("Evidence for rule `{rule}`"), evidence(assessment));
        }
        for (title, prior) in
            self.case.prior.iter().map(|it| ("State", it)).chain(self.case.drift.iter().map(|it| ("Changed state", it)))
        {
            section(&format!("{title} for rule `{}`, read at {:.0}", prior.rule, prior.read_at), state_lines(prior));
        }
        section("Inhibitor", report.inhibitor.iter().map(|each| each.sentence()).collect());
        section("Readback", self.case.readback.as_ref().map(readback_lines).unwrap_or_default());
        section("Authority", authority(&self.case));
        section("Approved by", report.approved_by.clone());
        let order = self.case.order.iter().map(|signed| {
            let why = signed.order.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            format!("`{}` signed \"{}\" at {:.0}{why}", signed.approver, signed.order.verb, signed.order.signed_at)
        });
        section("Order", order.collect());
        section(if *state == CaseState::Blocked { "Blocked by" } else { "Still missing" }, report.missing.clone());
        if let Some(CallState::Unknown { cause }) = &self.case.call {
            section("Why the outcome is unknown", vec![cause.clone()]);
        }
        lines.iter().map(|line| visible(line) + "\n").collect()
    }

    fn action_lines(&self) -> Vec<String> {
        let Some(action) = &self.action else { return vec!["Its text is not on file; only its digest is.".into()] };
        let members = reading_order(action.view());
        let mut lines = Vec::new();
        members.iter().for_each(|(name, value)| outline(&mut lines, 0, &label(name), *value));
        lines
    }
}

/// What happens next, or what someone must do.
pub fn next_step(case: &CaseView) -> String {
    let (id, missing) = (case.id, visible(&case.report.missing.join("; ")));
    match (case.state, &case.call) {
        (CaseState::Collecting, _) if case.report.collectors().any(|it| it.state.is_under_way()) => {
            "It waits for its collectors.".into()
        }
        (CaseState::Collecting, _) => "It waits for receipts, which `holdpoint attest` posts.".into(),
        (CaseState::Escalated, _) if case.report.withheld() == Some(Withheld::Recommended) => {
            format!("It is only a recommendation, and is never sent. To close it: holdpoint reject {id} --key FILE")
        }
        (CaseState::Escalated, _) if case.report.withheld() == Some(Withheld::Prepared) => {
            format!("It waits for {missing}: holdpoint approve {id} --key FILE")
        }
        (CaseState::Blocked, _) if case.report.authority.as_ref().is_some_and(|it| it.audience.is_some()) => {
            format!(
                "The call was not sent. An owner can allow it: holdpoint grant ticket --case {id} --key FILE --post"
            )
        }
        (CaseState::Escalated, _) if case.report.approved_by.is_empty() => {
            format!("It waits for a person: holdpoint approve {id} --key FILE")
        }
        (CaseState::Escalated, _) => format!("It still needs {missing}."),
        (CaseState::Released, None) => {
            "The call is cleared. It is sent once: now if its caller is waiting, or else when the caller repeats it."
                .into()
        }
        (CaseState::Released, Some(_)) => "The call is being sent.".into(),
        (CaseState::Done, _) if case.order.is_some() => "The case is closed.".into(),
        (CaseState::Done, _) => "The call was sent.".into(),
        (CaseState::Unknown, _) => {
            format!("Ask the tool whether it ran: holdpoint resolve {id} --key FILE --ran|--not-run")
        }
        (CaseState::Blocked, _) => "The call was not sent.".into(),
        (CaseState::Expired, _) => "The call was not sent. Sending it again opens a new case.".into(),
    }
}

/// The grants that a call rests on.
fn authority(case: &CaseView) -> Vec<String> {
    let Some(warrant) = &case.report.authority else { return Vec::new() };
    let shown = || warrant.shown.delegations.iter().chain(&warrant.shown.others);
    let level = warrant.autonomy.map(|level| format!("autonomy: {level}"));
    let grants = shown().map(|signed| format!("{signed}, until {:.0}", signed.grant.expires_at));
    let ahead = warrant.grants.iter().filter(|id| shown().all(|signed| signed.id != **id));
    let releases = warrant.released_by.iter().map(|owner| format!("released by `{owner}`"));
    level.into_iter().chain(grants).chain(ahead.map(|id| format!("on file: {id}"))).chain(releases).collect()
}

fn state_lines(prior: &Prior) -> Vec<String> {
    let (mut lines, text) = (Vec::new(), prior.value.as_deref().unwrap_or_default());
    match Canonical::parse(text.as_bytes(), MAX_DEPTH) {
        Ok(value) => outline(&mut lines, 0, "value:", value.view()),
        Err(_) => lines.push(format!("value, too long to show whole: {text}")),
    }
    lines.push(prior.digest.to_string());
    lines
}

fn readback_lines(readback: &ReadBack) -> Vec<String> {
    let pending = readback.findings.is_empty().then(|| readback.result.to_string());
    let settled = readback.settled.then(|| "The outcome was unknown, and this proves that the call ran.".into());
    readback.findings.iter().map(ToString::to_string).chain(pending).chain(settled).collect()
}

fn collector(progress: &Progress) -> String {
    let Some(start) = progress.started_at else { return progress.to_string() };
    let took = span(progress.ended_at.unwrap_or_else(Timestamp::now).duration_since(start));
    format!("{progress}; round {}, {took} from {start:.0}", progress.round)
}

fn evidence(assessment: &Assessment) -> Vec<String> {
    let Assessment { subjects, roots_for, roots_against, voices, .. } = assessment;
    let mut lines = vec![format!("About {}", subjects.join(", "))];
    for Voice { receipt, domain, standing } in voices {
        let check = receipt.check.as_ref().map(|check| format!("/{check}")).unwrap_or_default();
        let (mark, why) = match standing {
            Standing::Root => ('●', "counts as a root".into()),
            other => ('○', format!("adds nothing: {other}")),
        };
        lines.push(format!(
            "{mark} {} {}{check} from {} ({domain}), {why}",
            receipt.verdict, receipt.kind, receipt.issuer
        ));
        lines.push(format!("    source {}, observed {:.0}", receipt.source, receipt.observed_at));
        lines.push(format!("    {}", receipt.id));
    }
    lines.push(format!("Independent roots: {roots_for} for, {roots_against} against."));
    lines.push(prices(assessment));
    lines
}

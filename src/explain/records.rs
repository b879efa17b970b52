//! The journal's records, a line each.

use serde::Deserialize;

use super::words::count;
use crate::{
    action::Digest,
    authority::SignedRevocation,
    config::Mode,
    decision::Report,
    ledger::{
        journal::Entry,
        record::{CallState, Change, Decided, Fate, Filed, Mention, Noticed, Paused, ReadBack, Resumed, SIGNED},
    },
};

/// What happened, and to what. `None` for bookkeeping.
pub fn describe(entry: &Entry<'_>) -> serde_json::Result<Option<(String, String)>> {
    #[derive(Deserialize)]
    struct Configured {
        digest: Digest,
    }
    let text = entry.record;
    Ok(match entry.kind {
        "decision" => Some(decision(&serde_json::from_str(text)?)),
        "call" | "case" => change(&serde_json::from_str(text)?, entry.attachment(SIGNED).is_some()),
        "receipts" => Some(("receipts".into(), receipts(&serde_json::from_str(text)?))),
        "revocation" => {
            let SignedRevocation { revocation, by } = serde_json::from_str(text)?;
            Some(("revoked".into(), format!("{} by {by}", revocation.receipt)))
        }
        "grants" => {
            let crate::ledger::record::Granted { grants, revocations, .. } = serde_json::from_str(text)?;
            let revoked = revocations.iter().map(|it| format!("{} revoked by {}", it.revocation.grant, it.by));
            let news: Vec<_> = grants.iter().map(ToString::to_string).chain(revoked).collect();
            // Without signatures, it was only carried forward.
            entry.attachment(SIGNED).map(|_| ("grants".into(), news.join(", ")))
        }
        "readback" => {
            let ReadBack { result, upstream, summary, call, settled, .. } = serde_json::from_str(text)?;
            let settled = if settled { ", which settles its outcome" } else { "" };
            Some((result.to_string(), format!("{upstream} {summary}, by the readback of call {call}{settled}")))
        }
        "pin" => {
            let pin: crate::ledger::record::Pin = serde_json::from_str(text)?;
            let (what, by) = match (&pin.change, &pin.accepted) {
                (Some(_), _) => ("tool changed", String::new()),
                (None, Some(signed)) => ("tool released", format!(" by `{}`", signed.approver)),
                (None, None) => ("tool pinned", String::new()),
            };
            (!pin.carried).then(|| (what.into(), format!("{} {}{by}", pin.upstream, pin.tool)))
        }
        "warned" => {
            let Mention { call } = serde_json::from_str(text)?;
            Some(("warned".into(), format!("a repeat of call {call}")))
        }
        "configuration" => Some(("configuration".into(), serde_json::from_str::<Configured>(text)?.digest.to_string())),
        "notice" => {
            let Noticed { notifier, fate } = serde_json::from_str(text)?;
            let (what, number, cause) = match fate {
                Fate::Delivered { notices, .. } => ("notice delivered", notices.len(), String::new()),
                Fate::Abandoned { notices, cause, .. } => ("notice abandoned", notices.len(), format!(" ({cause})")),
            };
            Some((what.into(), format!("{} for {notifier}{cause}", count(number, "notice"))))
        }
        "passkey" => {
            let crate::ledger::record::Enrolled { id, approver, removed, carried, .. } = serde_json::from_str(text)?;
            let what = if removed { "passkey removed" } else { "passkey" };
            (!carried).then(|| (what.into(), format!("{id:.19} of `{approver}`")))
        }
        "pause" => {
            let Paused { pause, carried } = serde_json::from_str(text)?;
            (!carried).then(|| ("paused".into(), format!("{pause}, pause {}", pause.id)))
        }
        "resume" => {
            let Resumed { pause, approver } = serde_json::from_str(text)?;
            Some((
                "resumed".into(),
                format!("pause {pause}{}", approver.map(|it| format!(" by `{it}`")).unwrap_or_default()),
            ))
        }
        "delivered" | "notifiers" | "slip" | "spending" => None,
        _ if entry.is_mark() => None,
        kind => Some((kind.into(), format!("record {}", entry.seq))),
    })
}

fn decision(decided: &Decided<'_>) -> (String, String) {
    let report = decided.report.as_deref();
    let what = report.map(|report| report.decision.as_str()).or(decided.answered.as_deref()).unwrap_or_default();
    let shadow = if decided.mode == Mode::Shadow { " (in shadow)" } else { "" };
    let about = decided.about.map(|id| format!(", about {id}")).unwrap_or_default();
    (what.into(), format!("{} {}{}{about}{shadow}", decided.upstream, decided.summary, grounds(report)))
}

fn change(change: &Change<'_>, ordered: bool) -> Option<(String, String)> {
    let case = change.case.as_deref();
    let (what, mut about) = match (change.call.as_deref(), case) {
        _ if change.carried => return None,
        (Some(call), _) => {
            let (what, detail) = match &call.state {
                CallState::Dispatching if call.lost == Some(true) => ("caller left", String::new()),
                CallState::Dispatching => ("proceed", grounds(change.report.as_deref().or(case.map(|it| &it.report)))),
                CallState::Ran { status, .. } => ("ran", status.map(|it| format!(", status {it}")).unwrap_or_default()),
                CallState::NotRun => ("not run", String::new()),
                CallState::Unknown { cause } => ("unknown", format!(" ({cause})")),
            };
            (what.into(), format!("{} {}{detail}, call {}", call.upstream, call.summary, call.id))
        }
        (None, Some(case)) => (
            format!("case {}", case.state),
            format!("{} {}{}", case.upstream, case.summary, grounds(Some(&case.report))),
        ),
        (None, None) => return None,
    };
    if let Some(case) = case {
        about += &format!(", case {}", case.id);
        if let Some(signed) = case.order.as_ref().or(case.approvals.last().map(|it| &it.signed)).filter(|_| ordered) {
            about += &format!(": `{}` signed \"{}\"", signed.approver, signed.order.verb);
        }
    }
    Some((what, about))
}

fn grounds(report: Option<&Report>) -> String {
    match report.map(|report| (&report.rule, report.reasons.first())) {
        Some((Some(rule), _)) => format!(", rule {rule}"),
        Some((None, Some(reason))) => format!(" ({})", reason.text.trim_end_matches('.')),
        _ => String::new(),
    }
}

fn receipts(filed: &Filed) -> String {
    const SHOWN: usize = 3;
    let shown = filed.receipts.iter().take(SHOWN);
    let mut parts: Vec<_> = shown.map(|it| format!("{} {} from {}", it.verdict, it.kind, it.issuer)).collect();
    let others = [
        (filed.receipts.len().saturating_sub(SHOWN), "more"),
        (filed.overflows.len(), "over the limit"),
        (filed.forgotten.len(), "dropped by retention"),
    ];
    parts.extend(others.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{} {what}", count(n, "receipt"))));
    parts.join(", ")
}

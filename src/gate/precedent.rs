//! The exactly-once table: what earlier calls mean for this one. The first row that fits decides.

use crate::{
    ledger::{Earlier, Position, Query, Seen, record::CallState},
    protocol::{Answer, Code, Refusal},
};

pub(super) enum Precedent<'a> {
    /// The rules decide.
    None,
    KeyMismatch(&'a Earlier),
    /// The caller gets this call's answer, once there is one.
    Repeats(&'a Earlier),
    Unknown(&'a Earlier),
    Duplicate(&'a Earlier),
    /// Warned this once; sent again, it is a new action.
    Suspect(Vec<&'a Earlier>),
}

/// `arrived` is where the journal ended when the call came, so that what it waited for still counts as in flight.
pub(super) fn precedent<'a>(query: Query<'_>, seen: &'a Seen, arrived: Position) -> Precedent<'a> {
    // The call whose interim result this one answers is its forerunner, not its rival.
    let rival = |earlier: &&Earlier| seen.interim.is_none_or(|interim| interim.call != earlier.call.id);
    let same_leg = |earlier: &'a Option<Earlier>| earlier.as_ref().filter(|it| rival(it) || it.call.lost == Some(true));
    let guarding = |earlier: &Earlier| earlier.overlaps(arrived) || earlier.call.is_within_once(&seen.time);
    let same_intent = || seen.same_intent.iter().filter(rival);

    match same_leg(&seen.keyed) {
        Some(earlier) if earlier.call.digest != query.ruling.digest => return Precedent::KeyMismatch(earlier),
        Some(earlier) if earlier.call.is_unknown() => return Precedent::Unknown(earlier),
        Some(earlier) => return Precedent::Repeats(earlier),
        None => {}
    }
    if let Some(earlier) = same_intent().chain(same_leg(&seen.same_digest)).find(|it| it.call.is_unknown()) {
        return Precedent::Unknown(earlier);
    }
    let unkeyed = same_leg(&seen.same_digest).filter(|_| query.key.is_none());
    if let Some(earlier) = unkeyed.filter(|earlier| guarding(earlier) || earlier.call.was_lost_recently(&seen.time)) {
        return Precedent::Repeats(earlier);
    }
    if let Some(earlier) = same_intent().find(|earlier| guarding(earlier)) {
        return Precedent::Duplicate(earlier);
    }
    let lost: Vec<_> = seen.lost.iter().filter(rival).collect();
    if lost.is_empty() { Precedent::None } else { Precedent::Suspect(lost) }
}

pub(super) fn key_mismatch(differences: &[String]) -> Box<Refusal> {
    let parts: Vec<_> = differences.iter().map(|part| crate::action::excerpt(part)).collect();
    let parts = if parts.is_empty() { "its arguments or headers".into() } else { parts.join(", ") };
    Refusal::new(
        Code::KeyMismatch,
        format!("This idempotency key belongs to an earlier call, which differs in {parts}."),
    )
    .with("differs", differences)
}

pub(super) fn unknown(cause: &str, resolvable: bool) -> Box<Refusal> {
    let next = if resolvable { " Holdpoint will not send it again until a person resolves the case." } else { "" };
    Refusal::new(Code::OutcomeUnknown, format!("The call was sent, but its outcome is unknown: {cause}.{next}"))
}

/// `answer` is the earlier call's, where that was the very same call. `advice` says what a repeat would do.
pub(super) fn duplicate(earlier: &Earlier, answer: Option<&Answer>, advice: &str) -> Box<Refusal> {
    let call = &earlier.call;
    let went = match &call.state {
        CallState::Dispatching => "is still running".into(),
        CallState::Unknown { cause } => format!("may or may not have run ({cause})"),
        CallState::Ran { status: Some(status), .. } => format!("ran, with status {status}"),
        CallState::Ran { status: None, .. } if call.expects.is_empty() => "ran, as a person has confirmed".into(),
        CallState::Ran { status: None, .. } => "ran, as a person or a readback has confirmed".into(),
        CallState::NotRun => "did not run".into(),
    };
    let quote = answer.map(Answer::quote);
    let said = quote.as_ref().map(|quote| format!(" Its answer was: {quote}")).unwrap_or_default();
    let cause = format!("An earlier call with the same intent, sent at {:.0}, {went}. {advice}{said}", call.sent_at);
    let ran = matches!(call.state, CallState::Ran { .. }).then_some(true);
    Refusal::new(Code::PossibleDuplicate, cause).with(
        "earlier",
        serde_json::json!({ "digest": call.digest, "sent_at": call.sent_at, "ran": ran, "answer": quote }),
    )
}

//! What has happened to a case, in order: collectors side by side, approvals, dispatch and readback.

use jiff::Timestamp;
use maud::{Markup, html};

use super::parts::{clock, prose, text};
use crate::{
    authority::{SignedOrder, Verb},
    decision::{Run, RunState},
    gate::CaseView,
    ledger::record::{Call, CallState, Case, CaseState, Verification},
};

pub(super) fn timeline(view: &CaseView, case: &Case, call: Option<&Call>) -> Markup {
    let mut events = vec![(case.opened_at, "plain", html! { "Case opened" })];
    let runs = &case.collection.runs;
    if let Some(start) = runs.iter().map(|run| run.started_at.unwrap_or(case.opened_at)).min() {
        events.push((start, "info", collectors(runs, start)));
    }
    events.extend(case.approvals.iter().map(|it| &it.signed).chain(&case.order).map(order));
    if let Some(call) = call {
        events.push((call.sent_at, "info", html! { "Sent to " (text(&call.upstream)) }));
        events.extend(match &call.state {
            CallState::Ran { status: Some(status), .. } => {
                Some((call.since, "good", html! { "Answered with status " (status) }))
            }
            CallState::NotRun => Some((call.since, "plain", html! { "It did not run" })),
            CallState::Unknown { cause } => Some((call.since, "bad", html! { "Outcome unknown: " (text(cause)) })),
            CallState::Dispatching | CallState::Ran { .. } => None,
        });
    }
    if let Some(readback) = &view.readback {
        let (at, tone) = match readback.result {
            Verification::Pending => (Timestamp::now(), "info"),
            Verification::Verified => (readback.read_at, "good"),
            Verification::Inconclusive => (readback.read_at, "warn"),
            Verification::Mismatch => (readback.read_at, "bad"),
        };
        events.push((
            at,
            tone,
            html! {
                "Readback: " (readback.result)
                @for finding in &readback.findings { div.small.sentence { (prose(&finding.to_string())) } }
            },
        ));
    }
    match case.state {
        CaseState::Blocked => events.push((case.since, "bad", html! { "Blocked, and never sent" })),
        CaseState::Expired => events.push((case.since, "plain", html! { "Expired, and never sent" })),
        _ => {}
    }
    events.sort_by_key(|(at, ..)| *at);
    html! {
        section.card {
            h2 { "Timeline" }
            ol.timeline { @for (at, tone, what) in events { li class=(tone) { (what) div.quiet.small { (clock(at)) } } } }
        }
    }
}

type Event = (Timestamp, &'static str, Markup);

fn order(SignedOrder { order, approver, .. }: &SignedOrder) -> Event {
    let (tone, did) = match order.verb {
        Verb::Approve => ("good", "Approved"),
        Verb::Reject => ("bad", "Rejected"),
        Verb::ResolveRan => ("plain", "Resolved as ran"),
        Verb::ResolveNotRun => ("plain", "Resolved as not run"),
    };
    let what =
        html! { (did) " by " strong { (text(approver)) } @if let Some(why) = &order.reason { ": " (text(why)) } };
    (order.signed_at, tone, what)
}

/// Bars on one scale, which starts at `start`.
fn collectors(runs: &[Run], start: Timestamp) -> Markup {
    let now = Timestamp::now();
    let seconds = |at: Option<Timestamp>| at.unwrap_or(now).duration_since(start).as_secs_f64().max(0.0);
    let whole = runs.iter().map(|run| seconds(run.ended_at)).fold(0.001, f64::max);
    html! {
        "Collectors"
        @for run in runs {
            @let (from, to) = (seconds(run.started_at.or(run.ended_at)), seconds(run.ended_at));
            @let tone = match run.state {
                RunState::Pass | RunState::Reported => "good",
                RunState::Fail => "bad",
                state if state.is_under_way() => "info",
                _ => "warn",
            };
            div class={ "lane small " (tone) } {
                span { code { (text(&run.collector)) } " " (run.state) ", " (format!("{:.1}", to - from)) " s"
                    @if run.round > 1 { ", round " (run.round) }
                    @if let Some(detail) = &run.detail { ": " (text(detail)) }
                }
                svg viewBox="0 0 101 6" preserveAspectRatio="none" aria-hidden="true" {
                    rect x=(format!("{:.1}", 100.0 * from / whole)) width=(format!("{:.1}", 1.0 + 100.0 * (to - from) / whole)) height="6" {}
                }
            }
        }
    }
}

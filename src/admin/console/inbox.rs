//! The open cases, and the stream that tells a page to look again.

use std::{convert::Infallible, time::Duration};

use axum::{
    Extension,
    extract::{Query, State},
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
};
use http::HeaderMap;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    Console, Page, Shared, Visitor, aside,
    parts::{ago, empty, heading, prose, state, text, version},
    tools,
};
use crate::{
    explain::{tally::arguments, words::count},
    ledger::record::{Case, CaseState, Stored},
};

#[derive(Deserialize)]
pub(super) struct Paging {
    #[serde(default)]
    page: usize,
}

pub(super) async fn page(
    State(console): Shared,
    Extension(visitor): Extension<Visitor>,
    Query(paging): Query<Paging>,
) -> Page {
    const PER_PAGE: usize = 50;
    aside(move || {
        let mut open = console.gate.open_cases();
        open.sort_unstable_by_key(|case| (urgency(case.state), case.opened_at, case.id));
        let last = open.len().saturating_sub(1) / PER_PAGE;
        let page = paging.page.min(last);
        let shown = open.chunks(PER_PAGE).nth(page).unwrap_or_default();
        let closed = console.gate.closed_cases(if page == 0 { 10 } else { 0 })?;
        let needy = open.iter().filter(|case| urgency(case.state) == 0).count();
        let changed = console.gate.tools(true);
        let rows_of_tools = changed.iter().take(PER_PAGE).map(|pin| format!("{:?}", pin.change));
        let rows = shown.iter().chain(&closed).map(|it| format!("{} {} {:?}", it.id, it.state, it.report.missing));
        let mut lead = format!("{}, {needy} waiting for a person.", count(open.len(), "open case"));
        if !changed.is_empty() {
            lead += &format!(" {}.", count(changed.len(), "changed tool"));
        }
        let body = html! {
            div #inbox data-live=(version(rows.chain(rows_of_tools).chain([lead.clone()]))) data-follow {
                (heading("Inbox", &lead))
                @if shown.is_empty() && changed.is_empty() {
                    (empty("Nothing is waiting", "A call appears here as soon as a rule holds it."))
                } @else {
                    ul.rows {
                        @for pin in changed.iter().take(if page == 0 { PER_PAGE } else { 0 }) { (tools::row(pin)) }
                        @for case in shown { (row(&console, case)) }
                    }
                }
                @if last > 0 {
                    nav.pager aria-label="Pages" {
                        @if page > 0 { a.button href={ "?page=" (page - 1) } { "Previous" } }
                        span.quiet { "Page " (page + 1) " of " (last + 1) }
                        @if page < last { a.button href={ "?page=" (page + 1) } { "Next" } }
                    }
                }
                @if !closed.is_empty() {
                    h2.apart { "Ended lately" }
                    ul.rows { @for case in &closed { (row(&console, case)) } }
                }
            }
        };
        let needy = needy + changed.len();
        let title = if needy == 0 { "Inbox".into() } else { format!("({needy}) Inbox") };
        Ok(console.frame(&visitor, "Inbox", &title, body))
    })
    .await
}

/// An event says only that something has changed. The first comes at once, for what happened since the page was made.
pub(super) async fn events(State(console): Shared, headers: HeaderMap) -> impl IntoResponse {
    const LULL: Duration = Duration::from_millis(300);
    let mut changes = console.gate.changes();
    changes.mark_changed();
    let events =
        futures_util::stream::unfold((console, headers, changes), |(console, headers, mut changes)| async move {
            let next = async {
                tokio::time::sleep(LULL).await;
                changes.changed().await
            };
            console.gate.stopping().run_until_cancelled(next).await?.ok()?;
            console.visitor(&headers)?;
            Some((Ok::<_, Infallible>(Event::default().data("changed")), (console, headers, changes)))
        });
    Sse::new(events).keep_alive(KeepAlive::default())
}

fn urgency(state: CaseState) -> u8 {
    match state {
        CaseState::Escalated | CaseState::Unknown => 0,
        CaseState::Collecting => 1,
        _ => 2,
    }
}

fn row(console: &Console, case: &Case) -> Markup {
    const WORTH_READING: u32 = 64 << 10;
    let small = matches!(case.action, Some(Stored::At(place)) if place.len <= WORTH_READING);
    let action = small.then(|| console.gate.action_of(case).ok().flatten()).flatten();
    html! {
        li { a.row id={ "case-" (case.id) } href={ "/console/cases/" (case.id) } {
            span { (state(case.state)) }
            span.what {
                strong { (text(&case.summary)) }
                @if let Some(arguments) = action.as_deref().and_then(arguments) { code.excerpt { (text(&arguments)) } }
                span.quiet.small {
                    (text(case.caller.name())) " → " (text(&case.upstream))
                    @if let Some(rule) = &case.report.rule { " · rule " (text(rule)) }
                    @if let Some(missing) = case.report.missing.first().filter(|_| case.is_waiting()) {
                        " · needs " (prose(missing))
                        @if case.report.missing.len() > 1 { ", and more" }
                    }
                }
            }
            span.quiet.small { (ago(if case.state.is_open() { case.opened_at } else { case.since })) }
        } }
    }
}

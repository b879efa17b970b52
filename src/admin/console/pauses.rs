//! Pausing, which is easy, and resuming, which takes a signature.

use axum::{Extension, extract::State, response::Redirect};
use bytes::Bytes;
use http::StatusCode;
use maud::{Markup, html};
use serde_json::json;

use super::{
    Console, Failure, Page, Shared, Visitor,
    parts::{ago, empty, field, heading, prose, text, version},
};
use crate::{authority::PauseScope, protocol::hook::AGENTS};

pub(super) async fn page(State(console): Shared, Extension(visitor): Extension<Visitor>) -> Page {
    let (loaded, pauses, means) = (console.gate.loaded(), console.gate.pauses(), console.means(&visitor));
    let upstreams = loaded.config.upstreams.keys().map(|name| &**name).chain(AGENTS);
    let body = html! {
        (heading("Pause", "A pause stops effects at once. Reads go on, and held calls stay held."))
        div.halves {
            @if may_pause(&console, &visitor) {
                form.card method="post" {
                    (choice("caller", "Caller", loaded.config.trust.callers.names()))
                    (choice("upstream", "Upstream", upstreams))
                    label for="why" { "Reason (agents read it)" }
                    input #why name="reason" maxlength="1000";
                    div.buttons { button.danger { "Pause now" } }
                }
            } @else { (empty("You can only look", "Pausing takes a group under `oidc.approvers`.")) }
            div.stack.urgent[!pauses.is_empty()] #pauses data-live=(version(pauses.iter().map(|pause| pause.id))) data-follow {
                @for pause in &pauses {
                    section.card {
                        h2 { "Paused: " (prose(&pause.scope.to_string())) }
                        @if let Some(reason) = &pause.reason { p { (text(reason)) } }
                        p.quiet.small { "Began " (ago(pause.since)) }
                        div.buttons { (means.button("primary", "Resume", &json!({ "resume": { "pause": pause.id } }))) }
                        (means.hint("holdpoint resume"))
                    }
                }
                @if pauses.is_empty() { (empty("Nothing is paused", "Calls are decided by the rules.")) }
            }
        }
    };
    Ok(console.frame(&visitor, "Pause", "Pause", body))
}

pub(super) async fn pause(
    State(console): Shared,
    Extension(visitor): Extension<Visitor>,
    form: Bytes,
) -> Result<Redirect, Failure> {
    if !may_pause(&console, &visitor) {
        return Err(Failure(StatusCode::FORBIDDEN, "a viewer cannot pause".into()));
    }
    let scope = PauseScope { caller: field(&form, "caller"), upstream: field(&form, "upstream") };
    console.gate.pause(scope, field(&form, "reason")).await?;
    Ok(Redirect::to("/console/pauses"))
}

fn may_pause(console: &Console, visitor: &Visitor) -> bool {
    match visitor {
        Visitor::Local => true,
        Visitor::Member(member) => member.may_approve(&console.gate.loaded().config),
    }
}

fn choice<'a>(name: &str, label: &str, options: impl Iterator<Item = &'a str>) -> Markup {
    html! {
        label for=(name) { (label) }
        select id=(name) name=(name) { option value="" { "All" } @for option in options { option { (option) } } }
    }
}

//! An MCP tool's pinned definition, and how it has changed.

use axum::{
    Extension,
    extract::{Query, State},
};
use maud::{Markup, html};

use super::{
    Console, Failure, Page, Shared, Visitor, action, aside,
    parts::{ago, badge, clock, text, url, version},
};
use crate::{
    action::Digest,
    admin::tools::Named,
    explain::words::definition_lines,
    gate::ToolView,
    ledger::record::{Case, Pin},
};

pub(super) async fn page(
    State(console): Shared,
    Extension(visitor): Extension<Visitor>,
    Query(named): Query<Named>,
) -> Page {
    aside(move || {
        let tool = console.gate.tool(&named.upstream, &named.name)?;
        let body = html! {
            div #tool data-live=(version([format!("{:?}", tool.pin.change)])) data-follow {
                header.heading {
                    div.title { h1 { (text(&named.name)) } (state(&tool.pin)) }
                    p.quiet { "A tool of " (text(&named.upstream)) }
                }
                div.stack {
                    @if tool.pin.change.is_some() { (changes(&tool)?) } @else {
                        @for pinned in &tool.pin.pinned {
                            section.card { h2 { "Its definition" } (definition(&tool, pinned.digest)?) }
                        }
                    }
                }
            }
        };
        Ok(console.frame(&visitor, "Inbox", &named.name, body))
    })
    .await
}

/// For the inbox.
pub(super) fn row(pin: &Pin) -> Markup {
    html! {
        li { a.row href=(url("/console/tool", &[("upstream", &pin.upstream), ("name", &pin.tool)])) {
            span { (state(pin)) }
            span.what {
                strong { (text(&pin.tool)) }
                span.quiet.small { (text(&pin.upstream)) " · calls to it wait until a person has read the change" }
            }
            span.quiet.small { @if let Some(first) = pin.changed.first() { (ago(first.first_seen)) } }
        } }
    }
}

/// The change that holds a case's tool, or else the definition under which the case opened.
pub(super) fn of_case(console: &Console, case: &Case) -> Result<Markup, Failure> {
    let Some(listed) = &case.tool else { return Ok(html! {}) };
    let tool = console.gate.tool(&case.upstream, &listed.name)?;
    Ok(html! {
        @if tool.pin.change.is_some() { (changes(&tool)?) } @else {
            section.card { details {
                summary { strong { "The tool’s definition when the call was held" } }
                @if tool.texts.contains_key(&listed.definition) { (definition(&tool, listed.definition)?) } @else {
                    p { "An approver has since accepted another, so only its digest is kept." }
                    p.digest { (listed.definition) }
                }
            } }
        }
    })
}

fn state(pin: &Pin) -> Markup {
    if pin.change.is_some() { badge("warn", "Tool changed") } else { badge("good", "Pinned") }
}

fn changes(tool: &ToolView) -> Result<Markup, Failure> {
    let Pin { upstream, tool: name, pinned, changed, .. } = &tool.pin;
    let old = pinned.last().map(|it| lines(tool, it.digest)).transpose()?.unwrap_or_default();
    let command = shell_words::join(["holdpoint", "tools", "--accept", "--key", "FILE", "--", upstream, name]);
    Ok(html! {
        section.card {
            h2 { "The tool’s definition has changed" }
            @for new in changed {
                p.quiet.small { "Listed for " (text(new.listed_for.name())) ", " (clock(new.first_seen)) }
                div.outline { (action::diff(&old, &lines(tool, new.digest)?)) }
                p.digest { (new.digest) }
            }
            h3 { "To release it" }
            pre.command { (text(&command)) }
            p.quiet.small { "With " code { "--dismiss" } " in place of " code { "--accept" } ", the old definition stays." }
        }
    })
}

fn definition(tool: &ToolView, digest: Digest) -> Result<Markup, Failure> {
    Ok(html! { div.outline { (action::block(&lines(tool, digest)?)) } p.digest { (digest) } })
}

fn lines(tool: &ToolView, digest: Digest) -> Result<String, Failure> {
    Ok(definition_lines(tool, digest).map_err(Failure::internal)?.join("\n") + "\n")
}

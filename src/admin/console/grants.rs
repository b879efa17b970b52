//! The authority that a call rests on.

use std::sync::Arc;

use maud::{Markup, html};

use super::parts::{badge, clock, text};
use crate::{authority::SignedGrant, decision::Warrant};

pub(super) fn card(warrant: &Warrant, at_hand: &[Arc<SignedGrant>]) -> Markup {
    let shown = warrant.shown.delegations.iter().chain(&warrant.shown.others);
    let unused: Vec<_> = shown.filter(|it| !warrant.grants.contains(&it.id)).collect();
    html! {
        section.card {
            div.title {
                h2 { "Authority" }
                @if let Some(level) = warrant.autonomy { (badge("plain", &format!("Autonomy: {level}"))) }
            }
            @if warrant.grants.is_empty() { p { "It rests on no grant." } }
            @for id in &warrant.grants {
                @match at_hand.iter().find(|it| it.id == *id) {
                    Some(signed) => { (grant(signed)) }
                    None => { p { "A grant that is no longer on file." } p.digest { (id) } }
                }
            }
            @if !unused.is_empty() { h3 { "Shown, but not relied on" } @for signed in unused { (grant(signed)) } }
            @for owner in &warrant.released_by { p { "Released by " strong { (text(owner)) } "." } }
        }
    }
}

fn grant(SignedGrant { id, by, grant, .. }: &SignedGrant) -> Markup {
    let scope = &grant.scope;
    let globs = [
        ("upstreams", &scope.upstreams),
        ("methods", &scope.methods),
        ("paths", &scope.paths),
        ("tools", &scope.tools),
        ("resources", &scope.resources),
    ];
    html! {
        div.grant {
            p {
                "A " (grant.purpose) " from " strong { (text(by)) } " to "
                @for (at, to) in grant.to.iter().enumerate() { @if at > 0 { ", " } (text(&to.to_string())) }
                ", until " (clock(grant.expires_at)) "."
            }
            ul.plain.small {
                @for (name, globs) in globs.iter().filter(|(_, globs)| !globs.is_empty()) {
                    li { "Only the " (name) @for glob in *globs { " " code { (text(&glob.to_string())) } } }
                }
                @if !scope.digests.is_empty() { li { "Only the exact actions that it names" } }
                @if scope.reversible_only { li { "Only what can be reversed" } }
                @if let Some(level) = grant.autonomy { li { "Autonomy up to " code { (level) } } }
            }
            p.digest { (id) }
        }
    }
}

//! The components that pages share.

use std::fmt::Display;

use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};

use super::{Console, Visitor};
use crate::{
    action::{HIDDEN, visible},
    decision::Verdict,
    explain::words::span,
    gate::Declined,
    ledger::{self, record::CaseState},
    proxy::ApiError,
};

/// An error, as a page.
pub(super) struct Failure(pub StatusCode, pub String);

impl Console {
    /// A whole page, under the `tab` of that name.
    pub(super) fn frame(&self, visitor: &Visitor, tab: &str, title: &str, body: Markup) -> Html<String> {
        const TABS: [(&str, &str); 6] = [
            ("Inbox", ""),
            ("History", "history"),
            ("Shadow", "shadow"),
            ("Why", "why"),
            ("Pause", "pauses"),
            ("Passkeys", "passkeys"),
        ];
        document(
            title,
            html! {
                a.skip href="#main" { "Skip to the content" }
                header.top { div.bar {
                    (brand())
                    nav aria-label="Console" {
                        @for (name, path) in TABS {
                            a href={ "/console/" (path) } aria-current=[(name == tab).then_some("page")] { (name) }
                        }
                    }
                    form.who method="post" action="/console/sign-out" {
                        @if let Visitor::Member(member) = visitor { strong title=(visible(&member.name)) { (text(&member.name)) } }
                        button.link { "Sign out" }
                    }
                } }
                main #main {
                    @let pauses = self.gate.pauses();
                    div #paused data-live=(version(pauses.iter().map(|pause| pause.id))) {
                        @for pause in pauses.iter().filter(|_| tab != "Pause") {
                            p.banner.bad { "Paused: " (prose(&pause.scope.to_string())) ". " a href="/console/pauses" { "See why" } }
                        }
                    }
                    (body)
                }
                p #status role="status" {}
            },
        )
    }
}

/// A page for someone who may not be signed in.
pub(super) fn bare(title: &str, body: Markup) -> Html<String> {
    document(title, html! { main.alone { (brand()) div.card { h1 { (title) } (body) } } })
}

/// Anyone's text, with what would be hidden or would turn the line spelled out as in the terminal.
pub(super) fn text(text: &str) -> Markup {
    html! {
        @let mut hidden = HIDDEN.find_iter(text);
        @for plain in HIDDEN.split(text) {
            (plain)
            @if let Some(hidden) = hidden.next() { mark title="An invisible character" { (visible(hidden.as_str())) } }
        }
    }
}

/// The gate's own sentences, whose names are in backticks.
pub(super) fn prose(sentence: &str) -> Markup {
    html! {
        @if sentence.matches('`').count() % 2 == 1 { (text(sentence)) } @else {
            @for (at, piece) in sentence.split('`').enumerate() {
                @if at % 2 == 1 { code { (text(piece)) } } @else { (text(piece)) }
            }
        }
    }
}

pub(super) fn state(state: CaseState) -> Markup {
    match state {
        CaseState::Escalated => badge("warn", "Needs a person"),
        CaseState::Collecting => badge("info", "Collecting evidence"),
        CaseState::Unknown => badge("bad", "Outcome unknown"),
        CaseState::Released => badge("good", "Released"),
        CaseState::Done => badge("good", "Done"),
        CaseState::Blocked => badge("bad", "Blocked"),
        CaseState::Expired => badge("plain", "Expired"),
    }
}

pub(super) fn verdict(verdict: Verdict) -> Markup {
    match verdict {
        Verdict::Proceed => badge("good", "Proceed"),
        Verdict::Escalate => badge("warn", "Hold for a person"),
        Verdict::RequestEvidence => badge("info", "Hold for evidence"),
        Verdict::Block => badge("bad", "Block"),
    }
}

pub(super) fn badge(tone: &str, label: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (text(label)) } }
}

pub(super) fn ago(at: Timestamp) -> Markup {
    let exact = format!("{at:.0}");
    html! { time.ago datetime=(exact) title=(exact) { (span(Timestamp::now().duration_since(at))) " ago" } }
}

pub(super) fn clock(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.3}")) { (at.strftime("%b %-d, %H:%M:%S UTC")) } }
}

pub(super) fn heading(title: &str, lead: &str) -> Markup {
    html! { header.heading { h1 { (title) } p.quiet { (prose(lead)) } } }
}

pub(super) fn empty(title: &str, advice: &str) -> Markup {
    html! { div.card.empty { strong { (title) } p.quiet { (prose(advice)) } } }
}

pub(super) fn url(base: &str, query: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    format!("{base}{}{query}", if base.contains('?') { '&' } else { '?' })
}

/// A form's field, trimmed, unless it is empty.
pub(super) fn field(form: &[u8], name: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(form).find(|(found, _)| found == name)?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// For `data-live`: the script replaces an element when this changes.
pub(super) fn version(parts: impl IntoIterator<Item = impl Display>) -> String {
    let all: Vec<_> = parts.into_iter().map(|part| part.to_string()).collect();
    blake3::hash(all.join("\n").as_bytes()).to_hex()[..16].into()
}

impl Failure {
    pub fn internal(cause: impl Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }
}

impl From<Declined> for Failure {
    fn from(declined: Declined) -> Self {
        let ApiError(status, why) = declined.into();
        Self(status, why)
    }
}

impl From<Failure> for ApiError {
    fn from(Failure(status, why): Failure) -> Self {
        Self(status, why)
    }
}

impl From<ledger::Error> for Failure {
    fn from(error: ledger::Error) -> Self {
        Declined::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = html! { p.sentence { (prose(self.1.trim_end_matches('.'))) "." } a href="/console/" { "Back to the inbox" } };
        (self.0, bare(self.0.canonical_reason().unwrap_or_default(), body)).into_response()
    }
}

fn brand() -> Markup {
    html! { a.brand href="/console/" { img src="/console/icon.svg" alt="" width="22" height="22"; "Holdpoint" } }
}

fn document(title: &str, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (visible(title)) " · Holdpoint" }
                link rel="icon" href="/console/icon.svg";
                link rel="stylesheet" href="/console/console.css";
                script type="module" src="/console/console.js" {}
            }
            body { (body) }
        }
    };
    Html(page.into_string())
}

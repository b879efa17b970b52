//! The "why" box: a pasted call, judged by the code behind `holdpoint explain`.

use axum::{Extension, extract::State};
use bytes::Bytes;
use maud::{Markup, html};

use super::{
    Page, Shared, Visitor, action, aside,
    parts::{empty, field, heading, prose, text, verdict},
};
use crate::{
    config::{Config, Mode},
    explain::{
        call::{Explanation, account},
        trial::{Example, Judged, Trial},
    },
    policy::Standing,
    protocol::{Protocol, hook::NoDisk},
};

pub(super) async fn page(State(console): Shared, Extension(visitor): Extension<Visitor>, form: Bytes) -> Page {
    aside(move || {
        let loaded = console.gate.loaded();
        let (config, typed) = (&loaded.config, |name| field(&form, name).unwrap_or_default());
        let callers: Vec<_> = config.trust.callers.names().collect();
        let http = config.upstreams.values().find(|it| it.protocol == Protocol::Http);
        let upstream = http.map_or("upstream", |it| &it.name);
        let body = html! {
            (heading("Why", "Paste a call to see which rules it meets. Nothing is sent, and no receipts or approvals are assumed."))
            div.halves {
                form.card method="post" action="#answer" {
                    label for="call" { "Call" }
                    textarea.mono #call name="call" rows="2" required autocapitalize="off" spellcheck="false"
                        placeholder={ "POST /" (upstream) "/path, or a curl command" } { (typed("call")) }
                    label for="body" { "Arguments as JSON, or a form" }
                    textarea.mono #body name="body" rows="6" spellcheck="false" placeholder=r#"{"amount": 20000}"# { (typed("body")) }
                    label for="headers" { "Headers, one on each line" }
                    textarea.mono #headers name="headers" rows="2" spellcheck="false" placeholder="Name: value" { (typed("headers")) }
                    @if callers.len() > 1 {
                        label for="caller" { "Caller" }
                        select #caller name="caller" { @for name in callers { option selected[name == typed("caller")] { (name) } } }
                    }
                    div.buttons { button.primary { "Explain" } }
                }
                @if form.is_empty() {
                    (empty("No call yet", "Paste a curl command. Or write `METHOD /upstream/path` for an API, or `upstream tool` for an MCP server or an agent’s hook."))
                } @else {
                    // A viewer must not learn what is on the gate's disk by pasting a wildcard.
                    @match example(&form).and_then(|example| Trial::read(example, config, &NoDisk)) {
                        Ok(trial) => { (answer(&trial, config)) }
                        Err(why) => { p.banner.bad.sentence #answer role="alert" { (prose(&why)) } }
                    }
                }
            }
        };
        Ok(console.frame(&visitor, "Why", "Why", body))
    })
    .await
}

fn example(form: &[u8]) -> Result<Example, String> {
    // Text copied from a file may begin with its byte order mark.
    let pasted = |name| field(form, name).map(|text| text.trim_start_matches('\u{feff}').trim_start().to_owned());
    let (body, headers) = (pasted("body"), pasted("headers").unwrap_or_default());
    let (caller, call) = (field(form, "caller"), pasted("call").unwrap_or_default());
    match Example::of_curl(&call) {
        Some(_) if body.is_some() || !headers.is_empty() => {
            return Err("a curl command has its own body and headers: empty the other fields".into());
        }
        Some(curl) => return Ok(Example { caller, ..curl? }),
        None => {}
    }
    let is_json = body.as_ref().is_some_and(|body| body.starts_with(['{', '[']));
    Ok(Example {
        caller,
        words: call.split_whitespace().map(Into::into).collect(),
        headers: Example::headers(headers.lines().filter(|line| !line.trim().is_empty()))?,
        data: body.clone().filter(|_| !is_json).map(Into::into),
        args: body.filter(|_| is_json),
    })
}

fn answer(trial: &Trial, config: &Config) -> Markup {
    let explanation = Explanation::of(trial, config);
    let Explanation { judged, rules, shadow_rules, .. } = &explanation;
    html! {
        div.stack #answer {
            @if config.mode == Mode::Shadow { p.banner.info { "The file is in shadow mode, so the call would be forwarded anyway." } }
            (decision("Decision", judged, rules))
            @if let Some(shadow) = explanation.telling_shadow() { (decision("With the shadow rules", shadow, shadow_rules)) }
            @if let Some(frozen) = trial.action() { section.card { h2 { "As the gate reads it" } (action::sheet(frozen.text())) } }
        }
    }
}

fn decision(title: &str, judged: &Judged, rules: &[Standing]) -> Markup {
    /// A pack has dozens of rules, and more than this many would bury the answer.
    const FEW: usize = 8;
    let (met, others): (Vec<_>, Vec<_>) = rules.iter().partition(|rule| rule.applies);
    let list = |rules: &[&Standing]| {
        html! { ul.plain { @for rule in rules { li { code { (text(&rule.rule)) } ": " (prose(&rule.why)) } } } }
    };
    html! {
        section.card {
            div.title {
                h2 { (title) @if let Some(rule) = &judged.report.rule { ", by rule " code { (text(rule)) } } }
                (verdict(judged.report.decision))
            }
            @for sentence in account(judged) { p.sentence { (prose(&sentence)) } }
            @if !met.is_empty() { h3 { "Rules that apply" } (list(&met)) }
            @if !others.is_empty() {
                details.others open[met.is_empty() || others.len() <= FEW] {
                    summary { h3 { "Rules that do not apply · " (others.len()) } }
                    (list(&others))
                }
            }
        }
    }
}

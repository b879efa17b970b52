//! One case, laid out for the person who must judge it.

use axum::{
    Extension,
    extract::{Path, Query, State},
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{
    Page, Shared, Visitor, action, aside, evidence, grants,
    orders::Means,
    parts::{ago, badge, clock, prose, state, text, version},
    timeline, tools,
};
use crate::{
    action::excerpt,
    authority::Verb,
    decision::{Inhibition, Verdict, Withheld},
    gate::{CaseView, Declined},
    ledger::record::{CallState, CaseState, Prior, Verification},
};

#[derive(Deserialize)]
pub(super) struct Extent {
    #[serde(default)]
    whole: bool,
}

pub(super) async fn page(
    State(console): Shared,
    Extension(visitor): Extension<Visitor>,
    Path(id): Path<String>,
    Query(extent): Query<Extent>,
) -> Page {
    /// A larger action is laid out only on request.
    const LARGE: usize = 256 << 10;
    let missing = || Declined::NotFound(format!("case {}", excerpt(&id)));
    let case = console.gate.case(id.parse().map_err(|_| missing())?).await?.ok_or_else(missing)?;
    aside(move || {
        let (on_file, call) = console.gate.case_on_file(case.id)?;
        let withheld = case.action.as_ref().map(String::len).filter(|size| *size > LARGE && !extent.whole);
        let tool = tools::of_case(&console, &on_file)?;
        let live = version([json!([case.state, case.call, case.readback, case.report, on_file.approvals, tool.0])]);
        let body = html! {
            header.heading #head data-live=(live) data-follow {
                div.title { h1 { (text(&case.summary)) } (state(case.state)) }
                p.quiet {
                    (text(case.caller.name())) " → " (text(&case.upstream)) " · opened " (ago(case.opened_at))
                    " · case\u{a0}" code { (case.id) }
                }
                @if case.readback.as_ref().is_some_and(|it| it.result == Verification::Mismatch) {
                    p.banner.bad { "The call was sent, but did not have its expected effect. The timeline has the readback." }
                }
            }
            div.case {
                div.stack {
                    section.card {
                        h2 { "The exact action" }
                        @match (&case.action, withheld) {
                            (None, _) => { p.banner.warn { "Its text is not on file; only its digest is." } }
                            (_, Some(size)) => { p.banner.warn {
                                "This action has " (size) " bytes, and none of it is shown yet. "
                                a href="?whole=true" { "Show all of it" }
                            } }
                            (Some(json), None) => { (action::sheet(json)) }
                        }
                        p.digest { (case.digest) }
                    }
                    div.stack #grounds data-live=(live) {
                        (tool)
                        @for inhibition in &case.report.inhibitor { (opinion(inhibition)) }
                        @if let Some(warrant) = &case.report.authority {
                            (grants::card(warrant, &console.gate.grants_at_hand(&on_file)))
                        }
                        @for weighed in &case.report.evidence { (evidence::picture(weighed)) }
                        @for prior in &case.prior { (prior_state("State when it was held", prior)) }
                        @if let Some(drift) = &case.drift { (prior_state("Changed state, which ended the case", drift)) }
                    }
                }
                div.stack #side data-live=(live) data-announce="This case has just changed." {
                    section.card { (grounds(&case)) (decision(&case, console.means(&visitor), withheld.is_none())) }
                    (timeline::timeline(&case, &on_file, call.as_ref()))
                }
            }
        };
        Ok(console.frame(&visitor, "Inbox", &case.summary, body))
    })
    .await
}

fn grounds(case: &CaseView) -> Markup {
    let report = &case.report;
    html! {
        h2 { @if case.state == CaseState::Done { "Rule and reason at the time" } @else { "Rule and reason" } }
        @if !report.rules.is_empty() { p.chips { @for rule in &report.rules { code { (text(rule)) } " " } } }
        @for sentence in report.sentences() { p { (prose(&sentence)) } }
        @if let Some(CallState::Unknown { cause }) = &case.call {
            p { "The call was sent, but its outcome is unknown: " (text(cause)) }
        }
        @if !report.missing.is_empty() {
            h3 { @if case.state == CaseState::Blocked { "Blocked by" } @else { "Still missing" } }
            ul.plain { @for missing in &report.missing { li.sentence { (prose(missing)) } } }
        }
    }
}

fn decision(case: &CaseView, means: Means, shown: bool) -> Markup {
    let button = |class, label, verb: Verb| {
        // The time is set when the button is pressed.
        means.button(class, label, &json!({ "order": case.draft(verb, None, case.since) }))
    };
    let reason = |label: &str| html! { label for="reason" { (label) } textarea #reason rows="2" maxlength="1000" {} };
    let waits = matches!(case.state, CaseState::Collecting | CaseState::Escalated | CaseState::Released);
    let recommended = case.report.withheld() == Some(Withheld::Recommended);
    let prepared = case.report.withheld() == Some(Withheld::Prepared);
    let approvable = case.state == CaseState::Escalated && !recommended && !prepared && shown && case.action.is_some();
    let command = |verb: &str| format!("holdpoint {verb} {:.8} --key FILE", case.id);
    html! {
        @if case.state == CaseState::Unknown {
            div.decide {
                p { "Ask the tool whether it ran. If it did not, a retry may be sent." }
                (reason("What you found (optional)"))
                div.buttons { (button("", "It ran", Verb::ResolveRan)) (button("", "It did not run", Verb::ResolveNotRun)) }
                (means.hint(&(command("resolve") + " --ran|--not-run")))
            }
        } @else if waits && case.call.is_none() {
            div.decide {
                @match case.state {
                    CaseState::Released => { p.banner.good { "Cleared. It is sent once, as soon as its caller asks again." } }
                    _ if recommended => { p { "It is only a recommendation, and is never sent." } }
                    _ if prepared => { p { "It is prepared, and only an owner’s key releases it: " code { (command("approve")) } } }
                    CaseState::Collecting => { p { "Evidence must come before an approval." } }
                    _ => { @if !approvable { p { "Only an action that is shown can be approved." } } }
                }
                (reason("Reason (the agent reads it if you reject)"))
                div.buttons {
                    @if approvable { (button("primary", "Approve", Verb::Approve)) }
                    (button("danger", "Reject", Verb::Reject))
                }
                (means.hint(&command(if approvable { "approve" } else { "reject" })))
            }
        }
    }
}

/// The model's words are set apart, since the agent's own text can steer them.
fn opinion(Inhibition { rule, verdict, opinion, risk, confidence, .. }: &Inhibition) -> Markup {
    html! {
        section.card {
            div.title {
                h2 { "The inhibitor on rule " code { (text(rule)) } }
                @match verdict {
                    Verdict::Proceed => { (badge("plain", "No objection")) }
                    Verdict::Block => { (badge("bad", "Blocks")) }
                    _ => { (badge("warn", "Asks for a person")) }
                }
            }
            @match opinion.as_ref().map(|it| (it, it.score().zip(*risk))) {
                None => { p { "The model has not been asked." } }
                Some((it, None)) => { p { code { (text(&it.model)) } " gave no score: " (text(&it.reason)) } }
                Some((it, Some((score, risk)))) => {
                    p { code { (text(&it.model)) } " scored " strong { (format!("{score:.2}")) } (format!(", for a risk of {risk:.2}.")) }
                    blockquote { (text(&it.reason)) }
                    p.quiet.small { "A model wrote this after reading the agent’s text, which can steer it. It is not evidence." }
                }
            }
            @if let Some(confidence) = confidence { p { "The agent’s own confidence is " (confidence.0) "." } }
        }
    }
}

fn prior_state(title: &str, prior: &Prior) -> Markup {
    html! {
        section.card {
            h2 { (title) }
            p.quiet.small { "For rule " code { (text(&prior.rule)) } ", read " (clock(prior.read_at)) }
            (action::state(prior.value.as_deref().unwrap_or_default()))
            p.digest { (prior.digest) }
        }
    }
}

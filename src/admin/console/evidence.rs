//! A picture of one rule's evidence: voices folding into roots, for and against, and what did not count.

use std::collections::HashMap;

use maud::{Markup, html};

use super::parts::{ago, badge, text};
use crate::{
    action::Digest,
    decision::Weighed,
    evidence::{Standing, Verdict, Voice},
    explain::words::{count, prices},
};

pub(super) fn picture(Weighed { rule, assessment, .. }: &Weighed) -> Markup {
    let voices = &assessment.voices;
    let mut folds: HashMap<Digest, Vec<&Voice>> = HashMap::new();
    for voice in voices {
        match voice.standing {
            Standing::Root => folds.entry(voice.receipt.id).or_default().insert(0, voice),
            Standing::SharesSource(root) | Standing::SharesDomain(root) => folds.entry(root).or_default().push(voice),
            _ => {}
        }
    }
    let roots =
        |verdict| voices.iter().filter(move |it| it.standing == Standing::Root && it.receipt.verdict == verdict);
    let is_drawn = |voice: &Voice| match voice.standing {
        Standing::SharesSource(root) | Standing::SharesDomain(root) => folds[&root][0].standing == Standing::Root,
        standing => standing == Standing::Root,
    };
    let uncounted: Vec<_> = voices.iter().filter(|voice| !is_drawn(voice)).collect();
    let sides = [
        ("for", "For", Verdict::Pass, assessment.roots_for),
        ("against", "Against", Verdict::Fail, assessment.roots_against),
    ];
    html! {
        section.card {
            h2 { "Evidence for rule " code { (text(rule)) } }
            p.quiet.small { "About " @for subject in &assessment.subjects { code { (text(subject)) } " " } }
            p.lead {
                (count(voices.len(), "voice")) ", " strong { (count(assessment.roots_for, "independent root")) " for" }
                " and " strong { (assessment.roots_against) " against" } ". " (prices(assessment))
            }
            @for (class, title, verdict, number) in sides {
                div class={ "side " (class) } {
                    h3 { (title) " · " (count(number, "root")) }
                    @for root in roots(verdict) { (fold(root, &folds[&root.receipt.id])) }
                }
            }
            @if !uncounted.is_empty() {
                div.side.uncounted {
                    h3 { "Did not count · " (uncounted.len()) }
                    ul.voices { @for voice in uncounted { (chip(voice, &voice.standing.to_string())) } }
                }
            }
        }
    }
}

fn fold(root: &Voice, voices: &[&Voice]) -> Markup {
    let why = |voice: &Voice| match voice.standing {
        Standing::SharesSource(_) => "same source",
        Standing::SharesDomain(_) => "same domain",
        _ => "counts",
    };
    html! {
        div.fold {
            ul.voices { @for voice in voices { (chip(voice, why(voice))) } }
            div.root {
                strong { "1 root" }
                span.source { "source " code { (text(&root.receipt.source)) } }
                span { "domain " code { (text(&root.domain)) } }
            }
        }
    }
}

fn chip(Voice { receipt, domain, standing }: &Voice, why: &str) -> Markup {
    html! {
        li { details {
            summary {
                strong { (text(&receipt.issuer)) } " "
                (text(&receipt.kind)) @if let Some(check) = &receipt.check { "/" (text(check)) } " "
                @if !standing.stands() { (badge(if receipt.verdict == Verdict::Pass { "good" } else { "bad" }, &receipt.verdict.to_string())) " " }
                span.quiet { (why) }
            }
            p.small { "Source " code { (text(&receipt.source)) } ", domain " code { (text(domain)) } ", observed " (ago(receipt.observed_at)) }
            p.digest { (receipt.id) }
        } }
    }
}

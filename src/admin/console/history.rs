//! The journal, newest first. A page reads for a bounded time and says how far back it came.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use axum::{
    Extension,
    extract::{Query, State},
};
use http::StatusCode;
use maud::{Markup, html};
use regex::{Regex, bytes::RegexBuilder};
use serde::Deserialize;

use super::{
    Console, Failure, Page, Shared, Visitor, aside,
    parts::{badge, clock, empty, heading, text, url},
};
use crate::{
    explain::{records::describe, tally::arguments},
    ledger::{
        journal::{Entry, Position, read_backwards},
        record::ACTION,
    },
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    q: String,
    segment: Option<u32>,
    offset: u64,
}

impl Search {
    /// Returns the link that goes on from where this stopped, unless that was the journal's start.
    pub fn read(
        &self,
        console: &Console,
        wanted: impl Fn(&[u8]) -> bool,
        mut visit: impl FnMut(&Entry<'_>) -> serde_json::Result<bool>,
    ) -> Result<Option<String>, Failure> {
        const PATIENCE: Duration = Duration::from_millis(40);
        let journal = console.gate.loaded().config.data_dir.join("journal");
        let from = self.segment.map(|segment| Position { segment, offset: self.offset, len: 0 });
        let mut go_on = Ok(true);
        let stopped = read_backwards(&journal, from, Instant::now() + PATIENCE, wanted, |entry| {
            go_on = visit(entry);
            matches!(go_on, Ok(true))
        });
        go_on.map_err(Failure::internal)?;
        Ok(stopped.map_err(Failure::internal)?.map(|at| {
            url("", &[("q", &self.q), ("segment", &at.segment.to_string()), ("offset", &at.offset.to_string())])
        }))
    }

    pub fn is_continued(&self) -> bool {
        self.segment.is_some()
    }

    pub fn pager(&self, older: Option<&str>) -> Markup {
        html! {
            nav.pager aria-label="Pages" {
                @if self.is_continued() { a.button href=(url("", &[("q", &self.q)])) { "Newest" } }
                @if let Some(older) = older { a.button rel="next" href=(older) { "Older" } }
                @else { span.quiet { "This is the start of the journal." } }
            }
        }
    }
}

pub(super) async fn page(
    State(console): Shared,
    Extension(visitor): Extension<Visitor>,
    Query(search): Query<Search>,
) -> Page {
    const PER_PAGE: usize = 50;
    const MAX_SEARCH: usize = 200;
    if search.q.len() > MAX_SEARCH {
        return Err(Failure(StatusCode::BAD_REQUEST, format!("a search has at most {MAX_SEARCH} bytes")));
    }
    aside(move || {
        let pattern = |word| RegexBuilder::new(&regex::escape(word)).case_insensitive(true).build();
        let words = search.q.split_whitespace().map(pattern).collect::<Result<Vec<_>, _>>().map_err(Failure::internal)?;
        let mut rows = Vec::new();
        let older = search.read(&console, |line| words.iter().all(|word| word.is_match(line)), |entry| {
            rows.extend(describe(entry)?.map(|(what, about)| row(entry, &what, &about)));
            Ok(rows.len() < PER_PAGE)
        })?;
        let unfinished = older.as_ref().filter(|_| rows.len() < PER_PAGE);
        let body = html! {
            (heading("History", "Every decision, call and order in the journal, newest first."))
            form.search role="search" {
                input type="search" name="q" value=(search.q) maxlength=(MAX_SEARCH) aria-label="Search the journal"
                    placeholder="Tool, rule, caller, id…";
                button { "Search" }
            }
            @if rows.is_empty() && older.is_none() { (empty("No records", "Nothing in this part of the journal has all of those words.")) }
            ul.rows #records { @for row in &rows { (row) } }
            div #more data-continue=[unfinished] {
                @if unfinished.is_some() { p.quiet { "Older records have not been searched yet." } }
                (search.pager(older.as_deref()))
            }
        };
        Ok(console.frame(&visitor, "History", "History", body))
    })
    .await
}

fn row(entry: &Entry<'_>, what: &str, about: &str) -> Markup {
    // From the record's own members: in an agent's text the quotes would be escaped.
    static CASE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""case":(?:\{"id":)?"([0-9a-f]{24})""#).expect("the pattern is valid"));
    let tone = match what.trim_start_matches("case ") {
        "proceed" | "ran" | "done" | "released" | "verified" | "resumed" => "good",
        "block" | "blocked" | "unknown" | "mismatch" | "paused" => "bad",
        "escalate" | "escalated" | "warned" => "warn",
        "request_evidence" | "collecting" => "info",
        _ => "plain",
    };
    let cells = html! {
        span { (badge(tone, &what.replace('_', " "))) }
        span.what {
            span { (text(about)) }
            @if let Some(arguments) = entry.attachment(ACTION).and_then(|(action, _)| arguments(action)) {
                code.excerpt { (text(&arguments)) }
            }
        }
        span.quiet.small { (clock(entry.at)) }
    };
    html! {
        li { @if let Some(case) = CASE.captures(entry.record) { a.row href={ "/console/cases/" (&case[1]) } { (cells) } }
        @else { div.row { (cells) } } }
    }
}

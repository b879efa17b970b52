//! What a message says, whichever way it goes.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    action::{Digest, visible},
    config::notify::Event,
    ledger::record::Notice,
};

/// One notice, or the summary of several.
pub struct Message<'a> {
    pub notices: &'a [Arc<Notice>],
    /// How many more events there were.
    pub unlisted: u64,
    /// Where people reach the admin listener, without a final slash.
    pub base: &'a str,
}

impl Message<'_> {
    /// `None` for a summary.
    pub(super) fn single(&self) -> Option<&Notice> {
        if let ([notice], 0) = (self.notices, self.unlisted) { Some(notice) } else { None }
    }

    /// The same at every attempt.
    pub(super) fn id(&self) -> String {
        let names = self.notices.iter().map(|it| format!("{} {} {}", it.name.event, it.name.about, it.name.at));
        let digest = Digest::of(names.collect::<String>().as_bytes());
        format!("msg_{}", const_hex::encode(&digest.as_bytes()[..16]))
    }

    pub(super) fn total(&self) -> u64 {
        self.notices.len() as u64 + self.unlisted
    }

    pub(super) fn counts(&self) -> BTreeMap<Event, usize> {
        let mut counts = BTreeMap::new();
        self.notices.iter().for_each(|notice| *counts.entry(notice.name.event).or_default() += 1);
        counts
    }

    pub(super) fn link(&self) -> String {
        self.single().and_then(|notice| self.case_link(notice)).unwrap_or_else(|| format!("{}/console/", self.base))
    }

    pub(super) fn case_link(&self, notice: &Notice) -> Option<String> {
        notice.case.map(|case| format!("{}/console/cases/{case}", self.base))
    }

    /// It has none of the agent's text.
    pub(super) fn title(&self) -> String {
        match self.single() {
            Some(notice) => format!("Holdpoint: {}", headline(notice.name.event)),
            None => format!("Holdpoint: {} notices", self.total()),
        }
    }

    /// Each is short, on one line, and has no URL. A summary names up to `listed` calls.
    pub(super) fn lines(&self, listed: usize) -> Vec<String> {
        let call = |notice: &Notice| format!("{}: {}", notice.upstream, notice.summary);
        let lines: Vec<_> = match self.single() {
            Some(notice) => {
                let rules = (!notice.rules.is_empty()).then(|| format!("Rules: {}", notice.rules.join(", ")));
                let label = if notice.name.event == Event::Escalated { "Missing: " } else { "" };
                let detail = (!notice.detail.is_empty()).then(|| format!("{label}{}", notice.detail));
                let case = notice.case.map(|case| format!("Case {case}"));
                [Some(call(notice)), rules, detail, case].into_iter().flatten().collect()
            }
            None => {
                let counts = self.counts().into_iter().map(|(event, count)| format!("{count} × {}", headline(event)));
                let more = self.total() - self.notices.len().min(listed) as u64;
                let calls = self.notices.iter().take(listed).map(|notice| call(notice));
                counts.chain(calls).chain((more > 0).then(|| format!("and {more} more"))).collect()
            }
        };
        lines.iter().map(|line| inert(line)).collect()
    }
}

fn headline(event: Event) -> &'static str {
    match event {
        Event::Escalated => "a call waits for a decision",
        Event::UnknownOutcome => "a call's outcome is unknown",
        Event::ReadbackMismatch => "a call did not have its expected effect",
        Event::UnclaimedRelease => "a call is released, but no caller has come for it",
        Event::ToolChanged => "a tool's definition has changed",
        Event::Recommendation => "an agent recommends an action",
        Event::Emergency => "an agent is acting in an emergency",
        Event::Test => "a test notice",
    }
}

/// Chat and desktop programs turn a bare URL into a link, even in plain text.
fn inert(line: &str) -> String {
    /// With every character escaped, this still fits in one of Slack's blocks.
    const MAX: usize = 500;
    let line = visible(line).replace("://", "[:]//").replace("www.", "www[.]");
    line.char_indices().nth(MAX).map_or_else(|| line.clone(), |(end, _)| format!("{}…", &line[..end]))
}

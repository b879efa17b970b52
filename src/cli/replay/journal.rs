//! A journal's decisions, taken again.

use std::collections::HashMap;

use anyhow::Context;
use jiff::Timestamp;

use super::{Moment, Tally};
use crate::{
    action::{Action, Digest, Id, Unreadable},
    authority::Shown,
    config::{Config, Mode},
    decision::{Facts, Report, Verdict},
    explain::trial::{Ending, Judged},
    ledger::{
        History,
        journal::{Cursor, Entry},
        record::{ACTION, Call, CallState, Case, CaseState, Change, Decided, Record},
    },
    policy::{Policy, Reason, Ruling},
};

pub(super) fn replay(mut cursor: Cursor, config: &Config, tally: &mut Tally) -> anyhow::Result<()> {
    let mut replay = Replay { config, tally, history: History::default(), cases: HashMap::new() };
    while let Some(entry) = cursor.next()? {
        let unreadable = || format!("cannot read record {}", entry.seq);
        if entry.kind == "decision" {
            replay.decision(&entry, &serde_json::from_str(entry.record).with_context(unreadable)?)?;
        } else if !entry.is_mark()
            && let Some(record) = Record::stateful(&entry).with_context(unreadable)?
        {
            if let Record::Call(change) | Record::Case(change) = &record {
                replay.change(&entry, change)?;
            }
            replay.history.apply(&record);
        }
    }
    Ok(())
}

struct Replay<'a> {
    config: &'a Config,
    tally: &'a mut Tally,
    history: History,
    /// The open ones.
    cases: HashMap<Id, Subject>,
}

/// A call under the candidate's rules.
struct Subject {
    /// The outer error says why it cannot be judged.
    ruling: Result<Result<Ruling, Unreadable>, String>,
    call: String,
    state: Option<CaseState>,
    /// What was and would be decided when it was last judged. A case is listed again only if either changes.
    last: Option<(Verdict, Ending)>,
}

impl Replay<'_> {
    fn decision(&mut self, entry: &Entry<'_>, decided: &Decided<'_>) -> anyhow::Result<()> {
        // Without a report an earlier call settled it, not the rules; and a case's own records tell its story.
        let Some(report) = decided.report.as_deref().filter(|_| decided.about.is_none()) else { return Ok(()) };
        let shadow = self.config.shadow.as_ref().filter(|_| decided.mode == Mode::Shadow);
        let policy = shadow.unwrap_or(&self.config.enforced);
        let mut subject = self.subject(entry, policy, &decided.upstream, &decided.summary, report);
        let unruled = report.rules.is_empty() && report.reasons.iter().all(|reason| reason.text != Reason::NO_RULE);
        if decided.digest.is_none() || (unruled && decided.answered.as_deref() == Some("blocked")) {
            subject.ruling = Err("the request was refused before any rule saw it".into());
        }
        self.judge(entry, &mut subject, (report, entry.at), None, None)
    }

    fn change(&mut self, entry: &Entry<'_>, change: &Change<'_>) -> anyhow::Result<()> {
        let (call, case) = (change.call.as_deref(), change.case.as_deref());
        // Later records with this state note a caller who left, or another attempt under the same key.
        let sent = call.filter(|call| call.state == CallState::Dispatching && call.lost.is_none() && !change.carried);
        let policy = &self.config.enforced;
        let Some(case) = case else {
            let Some((call, report)) = sent.zip(change.report.as_deref()) else { return Ok(()) };
            let mut subject = self.subject(entry, policy, &call.upstream, &call.summary, report);
            return self.judge(entry, &mut subject, (report, call.sent_at), None, sent);
        };
        let known = self.cases.remove(&case.id);
        let mut subject =
            known.unwrap_or_else(|| self.subject(entry, policy, &case.upstream, &case.summary, &case.report));
        let ruling = subject.ruling.as_ref().ok().and_then(|ruling| ruling.as_ref().ok());
        self.history.reject(case, ruling.map_or(&[], |ruling| &ruling.intents));
        let moved = subject.state.replace(case.state) != Some(case.state);
        let decided = moved && call.is_none() && !change.carried && case.state != CaseState::Expired;
        if decided && case.drift.is_some() {
            self.tally.skip(place(entry), "a state check stopped it, and a replay reads no state");
        } else if decided || sent.is_some() {
            self.judge(entry, &mut subject, (&case.report, case.since), Some(case), sent)?;
        }
        if case.state.is_open() {
            self.cases.insert(case.id, subject);
        }
        Ok(())
    }

    fn subject(&self, entry: &Entry<'_>, policy: &Policy, upstream: &str, summary: &str, was: &Report) -> Subject {
        let ruling = match entry.attachment(ACTION).and_then(|(text, _)| Action::thaw(text)) {
            None => Err("the journal does not have the call: it was too large, or retention has dropped it".into()),
            Some(action) if !action.is_hook() && !self.config.upstreams.contains_key(upstream) => {
                Err(format!("the configuration has no upstream `{upstream}`"))
            }
            Some(action) => policy
                .blind_spot(&action, &self.config.privacy)
                .map_or_else(|| Ok(policy.rule_showing(&action, &shown(was))), Err),
        };
        Subject { ruling, call: format!("{upstream} {summary}"), state: None, last: None }
    }

    fn judge(
        &mut self,
        entry: &Entry<'_>,
        subject: &mut Subject,
        (was, at): (&Report, Timestamp),
        case: Option<&Case>,
        sent: Option<&Call>,
    ) -> anyhow::Result<()> {
        if was.tool_changed {
            self.tally.skip(place(entry), "a change of its tool stopped it, and a replay knows no pins");
            return Ok(());
        }
        let judged = match &subject.ruling {
            Ok(Ok(ruling)) => {
                // A later caller of the same case may have shown other grants.
                let mut ruling = ruling.clone();
                ruling.authority.iter_mut().for_each(|authority| authority.shown = shown(was));
                let continues =
                    sent.is_some_and(|call| call.continues.is_some() && (call.held || call.ticket.is_some()));
                let facts = Facts { continues, heard: was.heard(), ..self.history.facts(&ruling, case, at) };
                let is_leg = sent.is_some_and(|call| call.continues.is_some());
                if is_leg {
                    ruling.charges.clear();
                }
                let judged = Judged::decide(ruling.clone(), &facts, &self.config.trust, at);
                if judged.ending == Ending::Proceed && (case.is_none() || sent.is_some()) {
                    self.history.spend(&ruling, at);
                }
                judged
            }
            Ok(Err(why)) => Judged::refused(why),
            Err(cause) => {
                self.tally.skip(place(entry), cause);
                return Ok(());
            }
        };
        let asked = |question| case.is_some_and(|case| questions(&case.ruling).any(|(old, _)| old == question));
        let unasked = judged.ruling.iter().flat_map(questions).find(|(question, _)| !asked(*question));
        if let Some((_, name)) = unasked.filter(|_| judged.report.decision != was.decision) {
            self.tally.skip(place(entry), &super::unasked(name));
            return Ok(());
        }
        if judged.report.decision != Verdict::Block && judged.report.inhibitor.iter().any(|it| it.opinion.is_none()) {
            self.tally.skip(place(entry), "the inhibitor was not asked this, and a replay asks no model");
            return Ok(());
        }
        let pair = Some((was.decision, judged.ending));
        if std::mem::replace(&mut subject.last, pair) == pair {
            return Ok(());
        }
        let moment = Moment { place: place(entry), at, call: subject.call.clone(), was: was.decision.as_str() };
        self.tally.add(moment, &judged, judged.report.decision == was.decision)
    }
}

/// What each collector is asked, with its name.
fn questions(ruling: &Ruling) -> impl Iterator<Item = (Digest, &str)> {
    ruling.treatment.demands().flat_map(|demand| demand.collect.iter().map(|it| (demand.question(it), &*it.name)))
}

fn shown(report: &Report) -> Shown {
    report.authority.as_ref().map(|warrant| warrant.shown.clone()).unwrap_or_default()
}

fn place(entry: &Entry<'_>) -> String {
    format!("record {}", entry.seq)
}

//! Counting decisions, and journaling those that change nothing.

use std::borrow::Cow;

use jiff::Timestamp;

use super::{Gate, traces};
use crate::{
    action::{Action, Caller, Id},
    config::Mode,
    decision::{Report, Verdict},
    ledger::{self, record::Decided},
    protocol::Refusal,
};

/// What a decision's record says besides the decision.
#[derive(Clone, Copy)]
pub(super) struct Note {
    pub mode: Mode,
    pub answered: Option<&'static str>,
    pub about: Option<Id>,
}

impl Note {
    pub fn of(refusal: &Refusal) -> Self {
        Self { mode: Mode::Enforce, answered: Some(refusal.code.name()), about: refusal.case }
    }
}

impl Gate {
    pub(super) fn count(&self, upstream: &str, report: &Report, mode: Mode) {
        let mode = if mode == Mode::Shadow { "shadow" } else { "enforce" };
        let labels = [upstream, report.rule.as_deref().unwrap_or_default(), report.decision.as_str(), mode];
        self.metrics.decisions.with_label_values(&labels).inc();
        for concern in report.concerns.iter().filter(|_| report.decision == Verdict::Proceed) {
            self.metrics
                .concerns
                .with_label_values(&[upstream, concern.rule.as_deref().unwrap_or_default(), mode])
                .inc();
        }
        traces::decision(report, mode);
    }

    /// Journals a decision that lets no effect through, so that nothing depends on its being written.
    pub(super) fn note(&self, action: &Action, note: Note, report: Option<&Report>) {
        self.count_duplicate(&action.upstream, note.answered);
        let _counted = self.try_note(&action.upstream, Ok(action), note, report, self.ledger.now());
    }

    /// Where the call could not be read, `action` is only its caller.
    pub(super) fn try_note(
        &self,
        upstream: &str,
        action: Result<&Action, &Caller>,
        note: Note,
        report: Option<&Report>,
        now: Timestamp,
    ) -> Result<(), ledger::Error> {
        let (caller, action) = (action.map_or_else(|caller| caller, |action| &action.caller), action.ok());
        let decided = Decided {
            caller: Cow::Borrowed(caller),
            upstream: upstream.into(),
            summary: action.map_or("(unreadable)".into(), |action| action.summary().into()),
            digest: action.map(Action::digest),
            mode: note.mode,
            answered: note.answered.map(Into::into),
            about: note.about,
            report: report.map(Cow::Borrowed),
        };
        // A case or an earlier call has the action on record already.
        let attached = action.filter(|_| note.about.is_none());
        self.ledger.note(decided, attached, now).inspect_err(|_| self.metrics.unjournaled.inc())
    }
}

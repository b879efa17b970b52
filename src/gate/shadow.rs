//! What would happen if no rule were in shadow.

use std::sync::Arc;

use super::{Gate, notes::Note};
use crate::{
    action::Action,
    authority::Shown,
    config::Mode,
    decision::{Report, Verdict},
    ledger::Query,
    policy::{Policy, Ruling},
};

impl Gate {
    /// Journals and counts what would happen if no rule were in shadow, unless that is just what does happen.
    pub(super) fn rehearse(
        self: &Arc<Self>,
        policy: &Policy,
        action: &Action,
        shown: &Shown,
        enforced: Option<&Ruling>,
    ) {
        let with_facts = |ruling: Ruling| {
            let query =
                Query { caller: &action.caller, upstream: &action.upstream, ruling: &ruling, key: None, leg: None };
            let on_file =
                ruling.treatment.demands().next().is_some() || !ruling.charges.is_empty() || ruling.authority.is_some();
            let seen = on_file.then(|| self.ledger.look_up(query).ok()).flatten();
            let mut facts = seen.map(|seen| seen.facts).unwrap_or_default();
            facts.pinning.change = self.tool_change(&self.loaded.load(), action);
            (ruling, facts)
        };
        let shadow = match policy.rule_showing(action, shown) {
            Ok(ruling) if enforced == Some(&ruling) => return,
            ruling => ruling.map(with_facts),
        };
        let enforced = enforced.cloned().map(with_facts);
        let report = match shadow {
            Ok(shadow) if !shadow.0.questions.is_empty() => return self.rehearse_later(action, shadow, enforced),
            Ok(shadow) => self.judge_now(&shadow),
            Err(why) => Report::refusal(why.to_string()),
        };
        self.note_rehearsal(action, &report, enforced.map(|enforced| self.judge_now(&enforced).decision));
    }

    pub(super) fn note_rehearsal(&self, action: &Action, report: &Report, enforced: Option<Verdict>) {
        let unruled = if self.loaded.load().config.mode == Mode::Shadow { Verdict::Proceed } else { Verdict::Block };
        self.compare_shadow(&action.upstream, report, enforced.unwrap_or(unruled));
        self.count(&action.upstream, report, Mode::Shadow);
        self.note(action, Note { mode: Mode::Shadow, answered: None, about: None }, Some(report));
    }
}

//! What tool pinning adds to an effect's steps.

use super::{Effect, Step};
use crate::{
    decision::Report,
    gate::{cases::update_case, state::Occasion},
    ledger::{Error, Seen, Turn, record::Readings},
    protocol::Refusal,
};

impl Effect<'_> {
    /// Whether the gate asks for the tool's definition when it holds this call, and again before it sends it.
    pub(super) fn looks_at_tool(&self, occasion: Occasion) -> bool {
        let held = occasion == Occasion::Hold || self.cased.is_some() || !self.ruling.treatment.holds().is_empty();
        held && self.manner.leg.is_none() && self.action.tool().is_some() && self.loaded.pins(&self.action.upstream)
    }

    /// The definition comes first, so that nothing slow lies between the state and the dispatch.
    pub(super) async fn take_readings(&self, occasion: Occasion) -> Result<Readings, Box<Refusal>> {
        let (gate, loaded, action) = (self.gate, &*self.loaded, &self.action);
        let tool = if self.looks_at_tool(occasion) { gate.look_at_tool(loaded, action).await? } else { None };
        Ok(Readings { tool, ..gate.take_readings(loaded, action, self.query(), occasion).await? })
    }

    /// Adds the tool's standing to the facts. A later change makes the claim a conflict.
    pub(super) fn see_tool(&mut self, seen: &mut Seen) {
        seen.facts.pinning.change = self.gate.tool_change(&self.loaded, &self.action);
        let case = seen.case.as_deref().filter(|case| case.is_waiting());
        let before = std::mem::replace(&mut self.cased, case.map(|case| case.id));
        if case.is_none() && seen.facts.pinning.change.is_some() {
            // The change that this call has just found may have ended its case before it could look again.
            self.case = self.case.or(before);
        }
        if matches!(self.readings.as_deref(), Some((Occasion::Dispatch, _))) && self.looks_at_tool(Occasion::Dispatch) {
            // A server may also go from one pinned definition to another.
            seen.facts.pinning.outdated |= case.is_some_and(|case| case.tool != seen.readings.tool);
        }
    }

    /// For a call that its tool's change stops. No case opens until the change is answered, so that nobody approves a
    /// call under a definition that is still in doubt.
    pub(super) fn stop_for_tool(&mut self, turn: &Turn<'_>, seen: &Seen, report: Report) -> Result<Step, Error> {
        if let Some(case) = seen.case.as_deref().filter(|_| seen.facts.pinning.outdated) {
            update_case(turn, case, self.query(), seen, &report)?;
            self.case = Some(case.id);
        }
        let report = self.ended_case()?.unwrap_or(report);
        self.count(&report);
        let refusal = self.decided(&report);
        Ok(match seen.facts.pinning.change.filter(|_| self.case.is_none()) {
            Some(on) => Step::Wait { on, patience: None, refusal, report: Some(Box::new(report)) },
            None => Step::Refuse(refusal, Some(Box::new(report))),
        })
    }
}

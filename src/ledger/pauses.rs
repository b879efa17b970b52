//! The pauses in force.

use serde::{Deserialize, Serialize};

use super::{
    Error, Ledger, Turn, Written, attach_text,
    journal::Urgency,
    receipts::to_json,
    record::{Record, SIGNED},
};
use crate::{
    action::{Action, Id},
    authority::Pause,
};

#[derive(Serialize, Deserialize)]
pub struct Paused {
    #[serde(flatten)]
    pub pause: Pause,
    /// Written again only so that an old segment can go.
    #[serde(default, skip_serializing_if = "super::record::is_false")]
    pub carried: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Resumed {
    pub pause: Id,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
}

/// At most one for each scope, with the segment of its record.
#[derive(Default)]
pub(super) struct Pauses(Vec<(Pause, u32)>);

impl Ledger {
    pub fn pauses(&self) -> Vec<Pause> {
        self.state.lock().pauses.0.iter().map(|(pause, _)| pause.clone()).collect()
    }
}

impl Turn<'_> {
    /// It takes the place of one with the same scope, so a resumption signed before now does not end it.
    pub fn pause(&self, pause: Pause) -> Result<Written, Error> {
        self.commit(&mut self.state.lock(), &Record::Pause(Paused { pause, carried: false }), None, Urgency::Now)
    }

    /// `None` if that pause is not in force.
    pub fn resume(&self, resumed: Resumed, proof: Option<&impl Serialize>) -> Result<Option<Written>, Error> {
        let signed = proof.map(to_json).transpose()?;
        let mut state = self.state.lock();
        let in_force = state.pauses.0.iter().any(|(pause, _)| pause.id == resumed.pause);
        let attachment = signed.as_deref().map(|signed| attach_text(SIGNED, signed));
        in_force.then(|| self.commit(&mut state, &Record::Resume(resumed), attachment, Urgency::Now)).transpose()
    }

    pub(super) fn carry_pauses(&self, segment: u32) -> Result<(), Error> {
        let mut state = self.state.lock();
        for (pause, _) in state.pauses.0.clone().into_iter().filter(|(_, written)| *written <= segment) {
            self.commit(&mut state, &Record::Pause(Paused { pause, carried: true }), None, Urgency::Now)?;
        }
        Ok(())
    }
}

impl Pauses {
    pub fn admit(&self, action: &Action) -> Result<(), Error> {
        let covering = self.0.iter().find(|(pause, _)| pause.scope.covers(&action.caller, &action.upstream));
        covering.map_or(Ok(()), |(pause, _)| Err(Error::Paused(Box::new(pause.clone()))))
    }

    pub fn begin(&mut self, pause: &Pause, segment: u32) {
        self.0.retain(|(other, _)| other.scope != pause.scope);
        self.0.push((pause.clone(), segment));
    }

    pub fn end(&mut self, id: Id) {
        self.0.retain(|(pause, _)| pause.id != id);
    }
}

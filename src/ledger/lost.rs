//! Which call with a lost answer a repeat of an intent is warned of.
//!
//! The index has one place for each intent, and concurrent calls can each lose their answer. A call that takes the place
//! gives it back if it turns out not to have run, or if a resend brings its answer after all.

use super::{
    Error,
    journal::{Position, Reader},
    record::{Call, CallState},
    state::{Entry, State},
};
use crate::action::{Digest, Id};

impl State {
    /// Takes in a record of a call whose answer is lost, or once was. `rival` holds the intent's place.
    pub(super) fn apply_loss(
        &mut self,
        intent: Digest,
        (call, position): (&Call, Position),
        rival: Option<(Call, Position)>,
        reader: &Reader,
    ) -> Result<(), Error> {
        let holder = match rival {
            // Its caller has left, but it may yet turn out not to have run.
            _ if call.state == CallState::Dispatching && call.lost == Some(true) => return Ok(()),
            None if is_lost(call) => position,
            None => self.displaced_by(call.id, intent, reader)?.unwrap_or(position),
            Some((rival, record)) if is_lost(call) => {
                let owed = is_lost(&rival) && self.is_unwarned(rival.id)?;
                // Whichever was sent first, the place goes to one of which a repeat is still owed a warning.
                if !self.is_unwarned(call.id)? && (owed || call.sent_at < rival.sent_at) {
                    return Ok(());
                }
                if call.is_unknown() && self.is_unwarned(rival.id)? {
                    self.index.put(Entry::Displaced { by: call.id, intent }.name(), record);
                }
                position
            }
            Some(_) => return Ok(()),
        };
        self.index.put(Entry::LostIntent(intent).name(), holder);
        Ok(())
    }

    /// The latest record of the nearest call behind this one whose answer is still lost.
    fn displaced_by(&self, mut by: Id, intent: Digest, reader: &Reader) -> Result<Option<Position>, Error> {
        // Two calls can have displaced each other.
        let mut met = vec![by];
        while let Some((earlier, _)) = self.call_at(&Entry::Displaced { by, intent }, reader)?
            && !met.contains(&earlier.id)
        {
            by = earlier.id;
            met.push(by);
            if let Some((_, record)) = self.call_at(&Entry::LostCall(by), reader)?.filter(|(now, _)| is_lost(now)) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    fn is_unwarned(&self, call: Id) -> Result<bool, Error> {
        Ok(self.find(&Entry::Warned(call))?.is_none())
    }
}

fn is_lost(call: &Call) -> bool {
    call.lost == Some(true) && matches!(call.state, CallState::Ran { .. } | CallState::Unknown { .. })
}

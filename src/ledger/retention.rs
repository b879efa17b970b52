//! Dropping old segments, once what is still live in them has been written again.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::{
    Error, Ledger, Time, Turn, Written, attach_text,
    journal::{self, Urgency},
    receipts::to_json,
    record::{ACTION, ANSWER, Call, Change, Filed, Mention, Record, SIGNED, Stored, within},
    state::{Entry, Interim, OpenCase, State, entries, read},
};
use crate::{
    action::{Digest, Id},
    evidence::{Issuers, outlived},
};

impl Ledger {
    /// Keeps the cache fresh, and forgets what has run out in memory. Cheap enough to call every second. Blocks.
    pub fn tidy(&self) {
        self.refresh_cache();
        // A replica does this in each of its turns. A journal that has stopped has said so.
        let _stopped = self.replica.is_none().then(|| self.journal.note_clock());
        let (mut state, Time { now, leaps, .. }) = (self.state.lock(), self.time());
        state.watchers.retain(|_, sender| sender.receiver_count() > 0);
        state.console.forget(self.journal.latest());
        state.rejections.retain(|_, (order, _)| now < leaps.put_off(order.order.signed_at, order.expires_at()));
        state.interims.retain(|_, interims| {
            interims.retain(|interim| within(interim.given_at, Interim::LIFETIME, now));
            !interims.is_empty()
        });
    }

    /// Drops the segments older than `retention`. `max_age` is the longest for which any rule counts a pass. Blocks.
    pub fn expire(&self, retention: Duration, max_age: Duration, issuers: &Issuers) -> Result<(), Error> {
        let (time, before) = (&self.time(), self.journal.ago(retention));
        let horizon = time.now.checked_sub(max_age).unwrap_or(Timestamp::MIN);
        while let Some(segment) = self.journal.expired(before) {
            if self.is_in_use(segment)? {
                break;
            }
            let began = self.written(self.journal.end());
            let sweep = Sweep { ledger: self, segment, time, horizon, issuers };
            sweep.cases()?;
            self.carry_pins(segment)?;
            self.blocking_turn()?.carry_budgets(segment)?;
            self.blocking_turn()?.carry_pauses(segment)?;
            self.blocking_turn()?.carry_console(segment)?;
            self.journal.scan(segment, |entry| sweep.record(entry).map_err(|error| error.to_string()))?;
            self.blocking_turn()?.carry_notices()?;
            self.blocking_turn()?.carry_grants()?;
            self.journal.sync()?;
            self.blocking_turn()?.note_removal(segment, began)?;
            self.journal.sync()?;
            // A turn keeps a replica's own thread from doing the same just then.
            self.blocking_turn().and_then(|_turn| self.remove_noted())?;
            self.refresh_cache();
        }
        Ok(())
    }

    /// Drops the segments whose removal is durable, and gives the oldest one that stays.
    pub(super) fn remove_noted(&self) -> Result<u32, Error> {
        let (kept, mut state) = (self.journal.remove_noted()?, self.state.lock());
        state.expire(kept);
        state.grants.forget(self.journal.latest());
        Ok(kept)
    }

    /// Whether a call that is under way still refers to this segment.
    fn is_in_use(&self, segment: u32) -> Result<bool, Error> {
        let state = self.state.lock();
        let active: Vec<_> =
            state.active.values().map(|it| it.record).chain(state.unverified.values().copied()).collect();
        drop(state);
        for position in active {
            let call = read(self.journal.reader(), position)?.call;
            if position.segment <= segment || call.is_some_and(|call| Stored::is_in(call.action, segment)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Turn<'_> {
    /// Writes a record again, with the case's action or else the call's answer.
    fn carry(&self, state: &mut State, mut change: Change<'_>) -> Result<(), Error> {
        let (name, stored) = match (&mut change.case, &mut change.call) {
            (Some(case), _) => (ACTION, &mut case.to_mut().action),
            (None, Some(call)) => (ANSWER, &mut call.to_mut().answer),
            (None, None) => return Ok(()),
        };
        let text = self.action(*stored)?;
        let attachment = text.as_deref().map(|text| attach_text(name, text));
        *stored = Stored::here(attachment.as_ref());
        if let (Some(case), Some(call)) = (&change.case, &mut change.call) {
            call.to_mut().action = case.action;
        }
        change.carried = true;
        let record = if change.call.is_some() { Record::Call(change) } else { Record::Case(change) };
        self.commit(state, &record, attachment, Urgency::Now).map(drop)
    }

    /// Conflicts if any of what was carried forward since `began` may have been lost.
    fn note_removal(&self, segment: u32, began: Written) -> Result<(), Error> {
        if self.written(began.position) != began {
            return Err(Error::Conflict);
        }
        Ok(self.journal.note_removal(segment)?)
    }
}

struct Sweep<'a> {
    ledger: &'a Ledger,
    segment: u32,
    time: &'a Time,
    /// Passes observed before this count for no rule.
    horizon: Timestamp,
    issuers: &'a Issuers,
}

impl Sweep<'_> {
    /// Open cases, with their unknown calls, and the closed ones whose rejection still stands.
    fn cases(&self) -> Result<(), Error> {
        let is_old =
            |open: &OpenCase| open.record.segment <= self.segment || Stored::is_in(open.case.action, self.segment);
        let old: Vec<Id> = self.ledger.state.lock().cases_in_order(is_old).map(|it| it.case.id).collect();
        for id in old {
            let (turn, mut state) = (self.ledger.blocking_turn()?, self.ledger.state.lock());
            if let Some(open) = state.cases.get(&id) {
                let change = read(turn.journal.reader(), open.record)?;
                turn.carry(&mut state, change)?;
            }
        }
        let (turn, mut state) = (self.ledger.blocking_turn()?, self.ledger.state.lock());
        let rejections = state.rejections.values().map(|(_, position)| *position);
        for position in rejections.filter(|position| position.segment <= self.segment).collect::<BTreeSet<_>>() {
            turn.carry(&mut state, read(turn.journal.reader(), position)?)?;
        }
        Ok(())
    }

    fn record(&self, entry: &journal::Entry<'_>) -> Result<(), Error> {
        let signed = entry.attachment(SIGNED).map(|(json, _)| json);
        match Record::stateful(entry).map_err(|cause| Error::Unreadable(cause.to_string()))? {
            Some(Record::Call(Change { call: Some(call), .. })) if call.guarded || call.lost.is_some() => {
                self.call(&call)
            }
            Some(Record::Receipts(filed)) => self.receipts(filed, signed),
            // A revoked pass could be posted again at any time.
            Some(revocation @ Record::Revocation(_)) => {
                let attachment = signed.map(|json| attach_text(SIGNED, json));
                self.ledger
                    .blocking_turn()?
                    .commit(&mut self.ledger.state.lock(), &revocation, attachment, Urgency::Now)
                    .map(drop)
            }
            _ => Ok(()),
        }
    }

    fn call(&self, old: &Call) -> Result<(), Error> {
        // Most are not live, which takes no turn to see.
        if self.live(&self.ledger.state.lock(), old)?.is_none() {
            return Ok(());
        }
        let (turn, mut state) = (self.ledger.blocking_turn()?, self.ledger.state.lock());
        let Some(call) = self.live(&state, old)? else { return Ok(()) };
        let warned = state.find(&Entry::Warned(call.id))?.map(|_| Record::Warned(Mention { call: call.id }));
        turn.carry(&mut state, Change { call: Some(call), ..Change::default() })?;
        warned.map(|warned| turn.commit(&mut state, &warned, None, Urgency::Now)).transpose().map(drop)
    }

    /// The latest state of a finished call, if it rests on the segment, and can still stop a repeat or has spent passes
    /// that are fresh.
    fn live(&self, state: &State, old: &Call) -> Result<Option<Cow<'static, Call>>, Error> {
        let positions = entries(old).filter_map(|entry| state.find(&entry).transpose());
        for position in positions.collect::<Result<BTreeSet<_>, _>>()?.into_iter().rev() {
            let Some(call) = read(self.ledger.journal.reader(), position)?.call.filter(|call| call.id == old.id) else {
                continue;
            };
            let live = call.is_within_once(self.time)
                || call.was_lost_recently(self.time)
                || call.spent_through.is_some_and(|spent| spent >= self.horizon);
            let rests = position.segment <= self.segment || Stored::is_in(call.answer, self.segment);
            return Ok((live && rests).then_some(call));
        }
        Ok(None)
    }

    fn receipts(&self, old: Filed, signed: Option<&str>) -> Result<(), Error> {
        let envelopes: Vec<&RawValue> = serde_json::from_str(signed.unwrap_or("[]")).unwrap_or_default();
        let (turn, mut state) = (self.ledger.blocking_turn()?, self.ledger.state.lock());
        let filing = &state.filing;
        let subjects: HashSet<_> = old.receipts.iter().flat_map(|receipt| &receipt.subjects).collect();
        let outlived_for =
            |subject: &String| outlived(&filing.dossier(std::slice::from_ref(subject)), self.horizon, self.issuers);
        let outlived: HashSet<(&String, Digest)> = subjects
            .into_iter()
            .flat_map(|subject| outlived_for(subject).into_iter().map(move |id| (subject, id)))
            .collect();
        let forgettable = |id: &Digest| {
            filing
                .receipts
                .get(id)
                .is_none_or(|it| it.subjects.iter().all(|subject| outlived.contains(&(subject, *id))))
        };
        // A pass goes only together with the fails that it replaced, wherever those are.
        let forgotten: HashSet<_> = outlived.iter().map(|(_, id)| *id).filter(forgettable).collect();
        let kept = old.receipts.iter().zip(envelopes);
        let (receipts, envelopes): (Vec<_>, Vec<_>) = kept
            .filter(|(receipt, _)| !forgettable(&receipt.id))
            .map(|(receipt, signed)| (receipt.clone(), signed))
            .unzip();
        let stands = |overflow: &super::record::Overflow| {
            let overflows = filing.subjects.get(&overflow.subject).into_iter().flat_map(|subject| &subject.overflows);
            overflows.into_iter().any(|known| known.receipt == overflow.receipt)
        };
        let overflows: Vec<_> = old.overflows.into_iter().filter(stands).collect();
        if receipts.is_empty() && overflows.is_empty() && forgotten.is_empty() {
            return Ok(());
        }
        let (record, signed) = (
            Record::Receipts(Filed { receipts, overflows, forgotten: Vec::from_iter(forgotten) }),
            to_json(&envelopes)?,
        );
        turn.commit(&mut state, &record, Some(attach_text(SIGNED, &signed)), Urgency::Now).map(drop)
    }
}

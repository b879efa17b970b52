//! What a caller may be told.

use super::{Checked, Effect, Fate, Heard, Model, ONCE, require};
use crate::calls::{Rule, Told};

impl Model {
    /// `healthy` is false once the disk has failed under this gate.
    pub fn answer(&mut self, caller: usize, told: &Told, healthy: bool) -> Checked {
        let heard = match told {
            Told::Refused { is_warning: true, .. } => Heard::Warning,
            told if told.is("unavailable") => Heard::Unavailable,
            _ => Heard::Other,
        };
        let now = self.tick();
        (self.callers[caller].ended, self.callers[caller].heard) = (Some(now), heard);
        require(!healthy || heard != Heard::Unavailable, || "a healthy gate was unavailable".into())?;
        self.check_truth(caller, told)?;
        let checked = if heard == Heard::Unavailable { None } else { self.check_repeat(caller, told)? };
        match *told {
            // It was on its way when retention took its key, and a later call under that key has its own answer.
            Told::Answer { send, .. } if self.is_belated(caller, send) => {}
            Told::Answer { send, .. } if matches!(self.sends[send].fate, Fate::Answered(_)) => {
                let effect = &mut self.effects[self.sends[send].effect];
                if effect.call.is_protected() {
                    let (first, _) = *effect.given.get_or_insert((send, now));
                    require(first == send, || "one call was given two answers".into())?;
                }
            }
            // The tool has answered, but the gate could not record it.
            _ if told.is("outcome_unknown") => self.callers[caller].lost = self.callers[caller].lost.or(Some(now)),
            _ => {}
        }
        Ok(checked)
    }

    fn is_belated(&self, caller: usize, send: usize) -> bool {
        self.sends[send].outlived.is_some_and(|at| self.callers[caller].began < at)
    }

    /// Nothing is guessed, and nothing made up.
    fn check_truth(&self, caller: usize, told: &Told) -> Result<(), String> {
        let (call, began) = (self.callers[caller].call, self.callers[caller].began);
        let own = self.sends.iter().position(|send| send.caller == caller);
        let kin = || self.callers.iter().enumerate().filter(|(_, it)| it.call.action.intent == call.action.intent);
        match *told {
            Told::Answer { send, status, replayed } => {
                let (fate, effect) = (self.sends[send].fate, &self.effects[self.sends[send].effect]);
                require(effect.call.action == call.action, || "a caller got another action's answer".into())?;
                require(own == (!replayed).then_some(send), || "a replay was not marked, or was no replay".into())?;
                // A key that has been forgotten and used again is bound anew only for those who come later.
                let is_for_caller = |(anew, _): &(usize, &Effect)| {
                    !effect.forgettable || self.sends.iter().any(|it| it.effect == *anew && it.left < began)
                };
                let bound = self.bound(call).filter(|it| replayed && is_for_caller(it)).map(|(effect, _)| effect);
                require(bound.is_none_or(|it| it == self.sends[send].effect), || "a key got another's answer".into())?;
                let is_true = match fate {
                    Fate::Answered(answered) => answered == status,
                    Fate::NotRun => !replayed,
                    Fate::Doubtful => !replayed && !effect.call.is_protected(),
                    Fate::Pending => false,
                };
                require(is_true, || "an answer was changed, or given for an unknown outcome".into())
            }
            Told::Refused { says_it_ran, is_warning, .. } => {
                let may_have_run = own.is_some_and(|send| self.sends[send].fate != Fate::NotRun);
                require(!may_have_run || told.is("outcome_unknown"), || "a sent call was said not to have run".into())?;
                let answered =
                    |number| self.sends.iter().any(|it| it.caller == number && matches!(it.fate, Fate::Answered(_)));
                let known = kin().any(|(number, it)| it.resolved || answered(number));
                require(!says_it_ran || known, || "a call was said to have run, which nobody knows".into())?;
                // Repeats that overlap may each be warned, so only the longest run of those in turn counts. A crash or
                // retention may forget a warning.
                let mut warned: Vec<_> = kin()
                    .map(|(_, it)| it)
                    .filter(|it| it.heard == Heard::Warning && it.began > self.stopped.max(self.swept))
                    .collect();
                warned.sort_by_key(|it| it.ended);
                warned.dedup_by(|later, earlier| Some(later.began) < earlier.ended);
                let losses = kin().filter(|(number, it)| {
                    it.heard != Heard::Other && it.heard != Heard::Warning
                        || self.sends.iter().any(|send| send.caller == *number)
                });
                require(!is_warning || warned.len() <= losses.count(), || "one lost answer was warned of twice".into())
            }
        }
    }

    /// An answer that has been given is there for every retry.
    fn check_repeat(&self, caller: usize, told: &Told) -> Checked {
        let (call, began) = (self.callers[caller].call, self.callers[caller].began);
        let within_once = || {
            self.standing().find(|(_, it)| {
                (it.call.action, call.action.intent.rule, call.key) == (call.action, Rule::Once, None)
                    && self.is_open(it.earliest, ONCE)
            })
        };
        let Some((_, earlier)) = self.bound(call).or_else(within_once) else { return Ok(None) };
        let Some((given, _)) = earlier.given.filter(|(_, at)| *at < began) else { return Ok(None) };
        if earlier.call.action != call.action {
            return require(told.is("key_mismatch"), || "a key was taken for another action".into()).map(|()| None);
        }
        let is_replay = matches!(told, Told::Answer { send, .. } if *send == given);
        require(is_replay, || format!("the answer to send {given} was given once, and is lost now"))?;
        let after_a_leap = earlier.began < self.leapt;
        Ok(Some(if after_a_leap {
            "checked: an answer outlasts a leap"
        } else {
            "checked: a given answer is given again"
        }))
    }
}

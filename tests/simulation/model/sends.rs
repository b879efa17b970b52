//! What may reach a tool.

use super::{
    BUDGET, BUDGET_PER, Banned, Checked, Effect, Fate, Heard, LOST_FOR, Model, ONCE, ORDERS_LAST, Send, require,
};
use crate::calls::{Call, Rule};

impl Model {
    /// A caller's request has reached a tool, with this key. Gives the send's number.
    pub fn send(&mut self, caller: usize, key: Option<String>) -> (usize, Checked) {
        let (call, began) = (self.callers[caller].call, self.callers[caller].began);
        // Its claim is on disk, and so is all that came before.
        self.jumps.retain(|(at, _)| *at > began);
        let repeated = self.repeated(call, &key);
        let checked = self.check_any(caller, repeated, key.as_deref());
        let (effect, checked) = match repeated {
            Some(effect) => (effect, checked.and_then(|()| self.check_resend(effect))),
            None => {
                let effect = self.new_effect(caller, key);
                let checked = checked.and_then(|()| self.spend(&effect)).and_then(|()| self.check_new(caller, &effect));
                self.effects.push(effect);
                (self.effects.len() - 1, checked)
            }
        };
        self.effects[effect].caller = caller;
        self.effects[effect].keys.extend(call.key);
        let left = self.tick();
        self.sends.push(Send { caller, effect, left, fate: Fate::Pending, settled: 0, outlived: None });
        (self.sends.len() - 1, checked)
    }

    /// The effect that this send is another attempt at.
    fn repeated(&mut self, call: Call, key: &Option<String>) -> Option<usize> {
        let (number, _) = self.standing().find(|(_, it)| {
            call.action.intent.honours_keys && (it.call.action, &it.sent_under) == (call.action, key) && !it.forgotten
        })?;
        let (now, effect) = (self.tick(), &mut self.effects[number]);
        if effect.forgettable {
            for send in self.sends.iter_mut().filter(|it| it.effect == number) {
                // A gate that has not stopped since knows the outcome, so it has no cause to try again.
                effect.forgotten |= matches!(send.fate, Fate::Answered(_)) && send.settled > self.stopped;
                send.outlived.get_or_insert(now);
            }
            effect.forgotten |= effect.given.is_some();
        }
        (!effect.forgotten).then_some(number)
    }

    fn check_any(&self, caller: usize, repeated: Option<usize>, key: Option<&str>) -> Result<(), String> {
        let (call, began) = (self.callers[caller].call, self.callers[caller].began);
        require(self.sends.iter().all(|send| send.caller != caller), || "one request was sent twice".into())?;
        require(self.callers[caller].heard == Heard::Nothing, || "a call was sent after it was answered".into())?;
        require(call.action.intent.rule != Rule::Denied, || "a denied call was sent".into())?;
        require(key.is_some() || !call.action.intent.honours_keys, || "an effect went without a key".into())?;
        require(self.bound(call).is_none_or(|(effect, _)| Some(effect) == repeated), || "a key was used twice".into())?;
        for ban in self.bans.iter().filter(|ban| !ban.lifted && ban.acknowledged.is_some_and(|at| at < began)) {
            let (applies, ban) = match ban.banned {
                Banned::Paused => (true, "a pause"),
                Banned::Failed(action) => (action == call.action, "a failing receipt"),
                Banned::Rejected(intent) => {
                    (intent == call.action.intent && self.is_open(ban.at, ORDERS_LAST), "a rejection")
                }
            };
            require(!applies, || format!("a call was sent in spite of {ban}"))?;
        }
        Ok(())
    }

    fn check_resend(&self, number: usize) -> Checked {
        let effect = &self.effects[number];
        let pending = self.sends.iter().any(|send| send.effect == number && send.fate == Fate::Pending);
        require(!pending, || "a call was sent again while it was in flight".into())?;
        require(effect.given.is_none(), || "a call was sent again after its answer had been given".into())?;
        Ok(Some("sent: again under its key"))
    }

    /// To a tool that honours keys, this may be the resend of a call that was cleared earlier and never arrived.
    fn new_effect(&self, caller: usize, sent_under: Option<String>) -> Effect {
        let (own, call) = (&self.callers[caller], self.callers[caller].call);
        let forerunners = self.callers.iter().filter(|it| {
            call.action.intent.honours_keys && it.call.action == call.action && (it.began < self.stopped || it.resolved)
        });
        let (began, earliest) = forerunners
            .fold((own.began, own.earliest), |(began, earliest), it| (began.min(it.began), earliest.min(it.earliest)));
        let call = Call { key: sent_under.as_ref().and_then(|key| key.strip_prefix('k')?.parse().ok()), ..call };
        let (keys, given, settled, void, forgettable) = (Vec::from_iter(call.key), None, false, false, false);
        Effect { call, keys, sent_under, began, earliest, caller, given, settled, void, forgettable, forgotten: false }
    }

    /// Takes the approval, the pass or the share of the budget that a new effect needs.
    fn spend(&mut self, new: &Effect) -> Result<(), String> {
        let (action, rule) = (new.call.action, new.call.action.intent.rule);
        if rule == Rule::Budgeted {
            let counts = |it: &Effect| it.call.action.intent.rule == rule && self.is_open(it.earliest, BUDGET_PER);
            let spent = self.standing().filter(|(_, it)| counts(it)).count();
            return require(spent < BUDGET || !counts(new), || "a budget was overspent".into());
        }
        if !matches!(rule, Rule::Approved | Rule::Evidenced) {
            return Ok(());
        }
        let last = self.standing().filter(|(_, it)| it.call.action == action).map(|(_, it)| it.began).max();
        let usable = self.permissions.iter_mut().find(|it| {
            it.action == action
                && Some(it.offered) > last
                && new.earliest.real <= it.until
                && it.spent_by.is_none_or(|effect| self.effects[effect].void)
        });
        usable.ok_or("a held call was sent with no unspent approval or pass")?.spent_by = Some(self.effects.len());
        Ok(())
    }

    fn check_new(&self, caller: usize, new: &Effect) -> Checked {
        let (intent, mut checked) = (new.call.action.intent, None);
        for (number, earlier) in self.standing().filter(|(_, it)| it.call.action.intent == intent) {
            let in_doubt = intent.rule.guards() && !earlier.settled;
            require(!in_doubt, || "a guarded call was repeated while it was in flight or unknown".into())?;
            let too_soon = intent.rule == Rule::Once && self.is_open(earlier.earliest, ONCE);
            require(!too_soon, || "an intent was sent twice within `once`".into())?;
            let Some(lost) = self.callers[earlier.caller].lost else { continue };
            if lost > new.began || !self.is_open(earlier.earliest, LOST_FOR) {
                continue;
            }
            let was_warned = self.may_have_been_warned_of(number, caller);
            require(was_warned, || format!("nobody was warned that caller {}'s answer was lost", earlier.caller))?;
            checked = Some("checked: a lost answer was warned of");
        }
        Ok(checked)
    }

    /// Whether someone but `caller` may have had the one warning. It can be lost like any other answer.
    fn may_have_been_warned_of(&self, number: usize, caller: usize) -> bool {
        let effect = &self.effects[number];
        let first = &self.callers[self.sends.iter().find(|send| send.effect == number).unwrap().caller];
        let lost = first.lost.into_iter().chain(first.ended).min().filter(|_| first.began == effect.began);
        self.callers.iter().enumerate().any(|(other, it)| {
            it.call.action.intent == effect.call.action.intent
                && it.heard != Heard::Other
                && it.ended.is_none_or(|ended| ended >= lost.unwrap_or(effect.began))
                && other != caller
                && self.sends.iter().all(|send| send.caller != other)
        })
    }
}

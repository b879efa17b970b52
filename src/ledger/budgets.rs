//! What each caller has spent under each rule, as sliding windows.
//!
//! Calls that come close together share a slice, which leaves the window with the last of them. So a window's size
//! does not depend on the rate of calls, and room comes back a little late but never early. Slices are
//! dated by [`Time::steady`], so that a leap of the clock brings none back.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Error, Ledger, Seen, Time, Turn,
    journal::Urgency,
    record::{Call, CallState, Record, within},
    state::State,
};
use crate::{
    action::Caller,
    decision::Spent,
    policy::{Amount, Charge, Policy, Ruling},
};

/// What one call took from one budget.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spend {
    pub rule: Arc<str>,
    /// A requester. Default: the call's caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payer: Option<Caller>,
    pub amount: Amount,
    pub per: Duration,
    pub at: Timestamp,
}

/// One whole window, written so that the records which it sums up can go.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spending {
    pub caller: Caller,
    pub rule: Arc<str>,
    pub per: Duration,
    pub slices: VecDeque<Slice>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Slice {
    first: Timestamp,
    last: Timestamp,
    amount: Amount,
}

/// A window is shared until it changes, so that a copy for the cache is quick.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Budgets(#[serde(with = "super::cache::pairs")] HashMap<(Caller, Arc<str>), Arc<Window>>);

impl Ledger {
    /// Forgets what has left its window, under the longer of the rule's `per` then and now.
    pub fn tidy_budgets(&self, policy: &Policy) {
        let (mut state, now) = (self.state.lock(), self.time().steady());
        state.budgets.0.retain(|(_, rule), window| {
            let window = Arc::make_mut(window);
            let current = policy.rule_named(rule).and_then(|rule| rule.budget.as_ref());
            window.per = window.per.max(current.map(|budget| budget.per).unwrap_or_default());
            window.slide(now);
            !window.slices.is_empty()
        });
    }

    /// What a claim spends. Others may have spent since the decision: that is a conflict only if a charge that fitted
    /// then no longer does, so one caller's concurrent calls do not send each other back.
    pub(super) fn spends(&self, state: &State, ruling: &Ruling, seen: &Seen) -> Result<Vec<Spend>, Error> {
        if ruling.charges.is_empty() || seen.facts.continues {
            return Ok(Vec::new());
        }
        // Taken under the lock, so that slices are in order.
        let at = self.time().steady();
        let spend = |(charge, then): (&Charge, &Spent)| {
            if !charge.fits(&state.budgets.spent(&ruling.caller, charge, at).total) && charge.fits(&then.total) {
                return Err(Error::Conflict);
            }
            Ok(Spend::of(charge, at))
        };
        ruling.charges.iter().zip(&seen.facts.spent).filter(|(charge, _)| !charge.amount.is_zero()).map(spend).collect()
    }
}

impl Turn<'_> {
    /// Writes again each window that rests on this segment.
    pub(super) fn carry_budgets(&self, segment: u32) -> Result<(), Error> {
        let mut state = self.state.lock();
        let resting = state.budgets.0.iter().filter(|(_, window)| window.segment <= segment);
        let whole = |((caller, rule), window): (&(Caller, Arc<str>), &Arc<Window>)| {
            let (caller, rule) = (caller.clone(), rule.clone());
            Record::Spending(Spending { caller, rule, per: window.per, slices: window.slices.clone() })
        };
        for record in resting.map(whole).collect::<Vec<_>>() {
            self.commit(&mut state, &record, None, Urgency::Now)?;
        }
        Ok(())
    }
}

impl Spend {
    pub(super) fn of(charge: &Charge, at: Timestamp) -> Self {
        Self {
            rule: charge.rule.clone(),
            payer: charge.payer.clone(),
            amount: charge.amount.clone(),
            per: charge.per,
            at,
        }
    }
}

impl State {
    pub(super) fn apply_spends(&mut self, call: &Call, segment: u32) {
        match call.state {
            _ if call.spends.is_empty() => {}
            // Any later record of a call that is being sent has `lost`.
            CallState::Dispatching if call.lost.is_none() => {
                call.spends.iter().for_each(|spend| self.budgets.spend(&call.caller, spend, segment));
            }
            CallState::NotRun => {
                call.spends.iter().for_each(|spend| self.budgets.refund(&call.caller, spend));
                self.stir(|case| case.caller == call.caller && !case.ruling.charges.is_empty());
            }
            _ => {}
        }
    }
}

impl Budgets {
    /// One for each charge of the ruling.
    pub fn facts(&self, ruling: &Ruling, now: Timestamp) -> Vec<Spent> {
        ruling.charges.iter().map(|charge| self.spent(&ruling.caller, charge, now)).collect()
    }

    pub fn facts_despite_leaps(&self, ruling: &Ruling, time: &Time) -> Vec<Spent> {
        let by_the_clock = |at: Timestamp| at.checked_add(time.leaps.total()).ok();
        let spent = ruling.charges.iter().map(|charge| self.spent(&ruling.caller, charge, time.steady()));
        spent.map(|spent| Spent { room_at: spent.room_at.and_then(by_the_clock), ..spent }).collect()
    }

    pub fn spend(&mut self, caller: &Caller, spend: &Spend, segment: u32) {
        let Spend { rule, payer, amount, per, at } = spend;
        let caller = payer.as_ref().unwrap_or(caller);
        let new = || Arc::new(Window { segment, ..Window::default() });
        let window = Arc::make_mut(self.0.entry((caller.clone(), rule.clone())).or_insert_with(new));
        window.per = *per;
        window.slide(*at);
        window.total += amount;
        match window.slices.back_mut() {
            Some(slice) if *at <= slice.last || within(slice.first, *per / SLICES, *at) => {
                slice.last = slice.last.max(*at);
                slice.amount += amount;
            }
            _ => window.slices.push_back(Slice { first: *at, last: *at, amount: amount.clone() }),
        }
    }

    pub fn refund(&mut self, caller: &Caller, spend: &Spend) {
        let caller = spend.payer.as_ref().unwrap_or(caller);
        let Some(window) = self.0.get_mut(&(caller.clone(), spend.rule.clone())).map(Arc::make_mut) else { return };
        if let Some(slice) = window.slices.iter_mut().rfind(|slice| (slice.first..=slice.last).contains(&spend.at)) {
            let amount = (&spend.amount).min(&slice.amount).clone();
            slice.amount -= &amount;
            window.total -= &amount;
        }
    }

    pub fn restore(&mut self, spending: &Spending, segment: u32) {
        let Spending { caller, rule, per, slices } = spending.clone();
        let total = slices.iter().fold(Amount::default(), |total, slice| &total + &slice.amount);
        self.0.insert((caller, rule), Arc::new(Window { slices, total, per, segment }));
    }

    fn spent(&self, caller: &Caller, charge: &Charge, now: Timestamp) -> Spent {
        let caller = charge.payer.as_ref().unwrap_or(caller);
        let Some(window) = self.0.get(&(caller.clone(), charge.rule.clone())) else { return Spent::default() };
        let (mut total, mut slices) = (window.total.clone(), window.slices.iter().peekable());
        while let Some(gone) = slices.next_if(|slice| !within(slice.last, charge.per, now)) {
            total -= &gone.amount;
        }
        if charge.fits(&total) {
            return Spent { total, room_at: None };
        }
        let mut left = total.clone();
        let making_room = slices.find(|slice| {
            left -= &slice.amount;
            charge.fits(&left)
        });
        Spent { total, room_at: making_room.and_then(|slice| slice.last.checked_add(charge.per).ok()) }
    }
}

/// How finely a window is cut.
const SLICES: u32 = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Window {
    slices: VecDeque<Slice>,
    total: Amount,
    per: Duration,
    /// Reading the journal from here on gives it back.
    segment: u32,
}

impl Window {
    fn slide(&mut self, now: Timestamp) {
        while let Some(gone) = self.slices.pop_front_if(|slice| !within(slice.last, self.per, now)) {
            self.total -= &gone.amount;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_window_stays_small_and_never_counts_less_than_was_spent_nor_much_more() {
        let (mut budgets, caller, mut random) = (Budgets::default(), Caller::default(), StdRng::seed_from_u64(5));
        let (per, rule, mut now) = (Duration::from_millis(2560), Arc::<str>::from("r"), 0);
        let charge =
            Charge { rule: rule.clone(), payer: None, amount: 0.into(), max: 1.into(), per, approvals: 0, group: None };
        let time = |ms| Timestamp::from_millisecond(ms).unwrap();
        let spend = |(ms, amount): (i64, u64)| Spend {
            rule: rule.clone(),
            payer: None,
            amount: amount.into(),
            per,
            at: time(ms),
        };
        let mut standing: Vec<(i64, u64)> = Vec::new();
        for _ in 0..5000 {
            now += random.random_range(0..4);
            if !standing.is_empty() && random.random_ratio(1, 5) {
                budgets.refund(&caller, &spend(standing.swap_remove(random.random_range(0..standing.len()))));
            } else {
                standing.push((now, random.random_range(1..100)));
                budgets.spend(&caller, &spend(standing[standing.len() - 1]), 0);
            }
            let since = |ago| standing.iter().filter(|(at, _)| *at > now - ago).map(|(_, it)| it).sum::<u64>().into();
            assert!((since(2560)..=since(2570)).contains(&budgets.spent(&caller, &charge, time(now)).total));
            assert!(budgets.0.values().all(|window| window.slices.len() <= SLICES as usize + 2));
        }
    }
}

//! The promises, as someone outside the gate can check them: from what callers, tools and operators did and were told.
//! It shares no code with the gate, and never reads its state.
//!
//! An outsider cannot know whether an unacknowledged record survived. So a permission counts from when it is offered, a
//! ban from when it is acknowledged, and a jump of the clock is excused if the gate stops before that is surely on disk.
//! All else goes by the time that has really passed.

mod answers;
mod sends;

use crate::calls::{Action, Call, Intent};

pub type Seconds = i64;
/// Orders all events.
pub type Tick = u64;
pub type Checked = Result<Option<&'static str>, String>;

pub const LOST_FOR: Seconds = 600;
pub const RETENTION: Seconds = 1800;
pub const ORDERS_LAST: Seconds = 3600;
pub const ONCE: Seconds = 3600;
pub const BUDGET_PER: Seconds = 7200;
pub const MAX_AGE: Seconds = 7200;
pub const BUDGET: usize = 2;
/// The most that a start under a wrong clock may take from a key's time.
const STOP_COUNTS: Seconds = RETENTION / 16 + 2;
/// How far behind a clock may be before the gate must notice.
const SKEW: Seconds = 60;

#[derive(Default)]
pub struct Model {
    tick: Tick,
    now: Times,
    /// Those that the gate may not have on disk: when, and how far ahead.
    jumps: Vec<(Tick, Seconds)>,
    /// When the clock last jumped ahead.
    leapt: Tick,
    /// When the gate last stopped.
    stopped: Tick,
    /// When retention last ran.
    swept: Tick,
    callers: Vec<Caller>,
    effects: Vec<Effect>,
    sends: Vec<Send>,
    permissions: Vec<Permission>,
    bans: Vec<Ban>,
}

/// What a tool did with a send, as far as the gate can know.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Pending,
    Answered(u16),
    NotRun,
    Doubtful,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Banned {
    Paused,
    Rejected(Intent),
    Failed(Action),
}

impl Model {
    pub fn let_pass(&mut self, span: Seconds) {
        let Times { real, windows, retention } = &mut self.now;
        [real, windows, retention].into_iter().for_each(|time| *time += span);
    }

    pub fn leap(&mut self, by: Seconds) {
        let at = self.tick();
        self.jumps.push((at, by));
        self.leapt = if by > 0 { at } else { self.leapt };
    }

    pub fn set_back(&mut self, by: Seconds) {
        self.leap(-by);
    }

    /// Gives the caller's number.
    pub fn call(&mut self, call: Call) -> usize {
        let (began, earliest) = (self.tick(), self.now);
        self.callers.push(Caller {
            call,
            began,
            earliest,
            ended: None,
            heard: Heard::Nothing,
            lost: None,
            resolved: false,
        });
        self.callers.len() - 1
    }

    pub fn hang_up(&mut self, caller: usize) {
        self.callers[caller].ended = Some(self.tick());
    }

    /// The gate has had the time to notice every hang-up and outcome so far.
    pub fn catch_up(&mut self) {
        let now = self.tick();
        for send in self.sends.iter().filter(|send| matches!(send.fate, Fate::Doubtful | Fate::Answered(500..))) {
            self.callers[send.caller].lost.get_or_insert(now);
        }
        for caller in self.callers.iter_mut().filter(|it| it.ended.is_some() && it.heard == Heard::Nothing) {
            caller.lost.get_or_insert(now);
        }
    }

    pub fn stop(&mut self) {
        let now = self.tick();
        self.stopped = now;
        let ahead: Seconds = self.jumps.iter().map(|(_, by)| *by.max(&0)).sum();
        self.now.windows += ahead;
        self.now.retention += ahead.min(STOP_COUNTS);
        for (at, by) in self.jumps.drain(..).filter(|(_, by)| *by < 0) {
            self.permissions.iter_mut().filter(|it| it.offered < at).for_each(|it| it.until -= by);
        }
        self.callers.iter_mut().for_each(|caller| _ = caller.ended.get_or_insert(now));
        self.sends.iter_mut().filter(|send| send.fate == Fate::Pending).for_each(|send| send.fate = Fate::Doubtful);
        self.catch_up();
    }

    pub fn settle(&mut self, send: usize, fate: Fate) {
        (self.sends[send].fate, self.sends[send].settled) = (fate, self.tick());
        let (number, effect) = (self.sends[send].effect, &mut self.effects[self.sends[send].effect]);
        effect.settled |= matches!(fate, Fate::Answered(_));
        effect.void |= fate == Fate::NotRun && self.sends.iter().filter(|it| it.effect == number).count() == 1;
    }

    /// An approval or a pass, which is good for one effect.
    pub fn permit(&mut self, action: Action, lasts: Seconds) {
        let (offered, until) = (self.tick(), self.now.real + lasts + SKEW);
        self.permissions.push(Permission { action, offered, until, spent_by: None });
        self.lift(Banned::Failed(action));
    }

    /// Gives the number under which to acknowledge it.
    pub fn ban(&mut self, banned: Banned) -> usize {
        self.bans.push(Ban { banned, at: self.now, acknowledged: None, lifted: false });
        self.bans.len() - 1
    }

    pub fn acknowledge(&mut self, ban: usize) {
        self.bans[ban].acknowledged = Some(self.tick());
    }

    pub fn lift(&mut self, banned: Banned) {
        self.bans.iter_mut().filter(|ban| ban.banned == banned).for_each(|ban| ban.lifted = true);
    }

    /// A person says how an unknown call of this action went.
    pub fn resolve(&mut self, action: Action, ran: bool) {
        for (number, effect) in self.effects.iter_mut().enumerate() {
            let pending = self.sends.iter().any(|send| send.effect == number && send.fate == Fate::Pending);
            if effect.call.action == action && effect.call.is_protected() && effect.given.is_none() && !pending {
                (effect.settled, effect.void) = (true, effect.void || !ran);
            }
        }
        self.callers.iter_mut().filter(|it| it.call.action == action).for_each(|it| it.resolved = true);
    }

    /// Retention may forget the keys of settled effects that are old enough.
    pub fn sweep(&mut self) {
        self.swept = self.tick();
        let horizon = self.now.retention - RETENTION;
        for effect in self.effects.iter_mut().filter(|it| it.settled && it.earliest.retention <= horizon) {
            effect.forgettable = true;
        }
    }

    fn tick(&mut self) -> Tick {
        self.tick += 1;
        self.tick
    }

    fn is_open(&self, from: Times, window: Seconds) -> bool {
        self.now.windows < from.windows + window
    }

    /// The effects that may have run.
    fn standing(&self) -> impl Iterator<Item = (usize, &Effect)> {
        self.effects.iter().enumerate().filter(|(_, effect)| !effect.void)
    }

    /// The effect to which the call's key is surely bound.
    fn bound(&self, call: Call) -> Option<(usize, &Effect)> {
        self.standing().find(|(_, effect)| {
            effect.call.action.intent.honours_keys == call.action.intent.honours_keys
                && call.key.is_some_and(|key| effect.keys.contains(&key))
                && !effect.forgettable
        })
    }
}

/// The time that has really passed, and the same with what the gate may have been led to add to it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Times {
    real: Seconds,
    windows: Seconds,
    retention: Seconds,
}

struct Caller {
    call: Call,
    began: Tick,
    /// Its decision was not taken before this time.
    earliest: Times,
    ended: Option<Tick>,
    heard: Heard,
    /// Since when the gate must know that its answer is lost, if it was sent.
    lost: Option<Tick>,
    /// A person has since said how some call of its action went.
    resolved: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Heard {
    Nothing,
    /// That the journal has stopped, so that nobody knows what it holds of this call.
    Unavailable,
    Warning,
    Other,
}

/// One thing done to a tool. Sends under one key to a tool that honours keys are one effect.
struct Effect {
    call: Call,
    keys: Vec<u8>,
    sent_under: Option<String>,
    /// It was not cleared before this tick, nor before this time.
    began: Tick,
    earliest: Times,
    /// Of its latest send.
    caller: usize,
    /// The send whose answer a caller has been given, and when.
    given: Option<(usize, Tick)>,
    /// The tool or a person has said how it went.
    settled: bool,
    /// It is known not to have run.
    void: bool,
    forgettable: bool,
    /// A call under its key has since been sent as a new one.
    forgotten: bool,
}

struct Send {
    caller: usize,
    effect: usize,
    left: Tick,
    fate: Fate,
    settled: Tick,
    /// The next send under its key, if that may have been a new call, since retention may have taken the key.
    outlived: Option<Tick>,
}

struct Permission {
    action: Action,
    offered: Tick,
    until: Seconds,
    spent_by: Option<usize>,
}

struct Ban {
    banned: Banned,
    at: Times,
    acknowledged: Option<Tick>,
    lifted: bool,
}

fn require(kept: bool, breach: impl FnOnce() -> String) -> Result<(), String> {
    if kept { Ok(()) } else { Err(breach()) }
}

//! What happened in one history, and how often it happened in all.

use std::{collections::BTreeMap, fmt};

use crate::{
    calls::{Action, Call, Told},
    model::Seconds,
};

/// It is put into words only if a promise breaks.
#[derive(Default)]
pub struct Story {
    events: Vec<(&'static str, About)>,
    breach: Option<String>,
}

pub enum About {
    Nothing,
    Caller(usize),
    Call(usize, Call),
    Action(Action),
    Send { send: usize, caller: usize },
    Answer { caller: usize, send: usize, status: u16 },
    Clock(Seconds),
}

#[derive(Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Story {
    pub fn note(&mut self, event: &'static str, about: About) {
        if self.breach.is_none() {
            self.events.push((event, about));
        }
    }

    pub fn note_answer(&mut self, caller: usize, told: &Told) {
        match *told {
            Told::Answer { send, status, replayed } => {
                let event = if replayed { "answer: a replay" } else { "answer: the tool's own" };
                self.note(event, About::Answer { caller, send, status });
            }
            Told::Refused { ref code, .. } => {
                match crate::MUST_BE_REACHED.iter().find(|event| event.strip_prefix("answer: ") == Some(code.as_str()))
                {
                    Some(event) => self.note(event, About::Caller(caller)),
                    None => self.fail(format!("caller {caller} got {code}, which nothing here should cause")),
                }
            }
        }
    }

    /// The story ends with its first breach.
    pub fn fail(&mut self, breach: String) {
        self.breach.get_or_insert(breach);
    }

    pub fn breach(&self) -> Option<&str> {
        self.breach.as_deref()
    }
}

impl Tally {
    pub fn add(&mut self, story: &Story) {
        story.events.iter().for_each(|(event, _)| *self.0.entry(event).or_default() += 1);
    }

    pub fn of(&self, event: &str) -> u64 {
        self.0.get(event).copied().unwrap_or_default()
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (event, about) in &self.events {
            write!(f, "  {event:44}")?;
            match about {
                About::Nothing => writeln!(f),
                About::Caller(caller) => writeln!(f, "caller {caller}"),
                About::Call(caller, call) => writeln!(f, "caller {caller}, {call}"),
                About::Action(action) => writeln!(f, "{action}"),
                About::Send { send, caller } => writeln!(f, "send {send}, of caller {caller}"),
                About::Answer { caller, send, status } => {
                    writeln!(f, "caller {caller}, status {status} of send {send}")
                }
                About::Clock(now) => writeln!(f, "to {now} s"),
            }?;
        }
        self.breach.iter().try_for_each(|breach| writeln!(f, "BROKEN: {breach}"))
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(event, count)| writeln!(f, "{count:>12}  {event}"))
    }
}

//! The definitions that MCP tools are pinned to. Memory has their digests; their texts stay in the journal.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Error, Ledger, Position, Turn, Written, attach_text,
    journal::Urgency,
    receipts::to_json,
    record::{Record, SIGNED, Stored},
    state::State,
};
use crate::{
    action::{Caller, Digest, Id},
    authority::SignedAcceptance,
    evidence::Envelope,
};

/// The `pin` record: the whole new state of one tool.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Pin {
    pub upstream: Arc<str>,
    pub tool: String,
    pub pinned: Vec<Definition>,
    /// Other definitions that have been listed since, oldest first. They hold the tool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<Definition>,
    /// Names this very state of `changed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Id>,
    /// How many changes there have been.
    pub revision: u64,
    /// The answer to the last change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<SignedAcceptance>,
    /// Written again only so that an old segment can go.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub carried: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    definitions: Option<Stored>,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Definition {
    /// Of its canonical JSON.
    pub digest: Digest,
    #[schemars(with = "String")]
    pub first_seen: Timestamp,
    #[schemars(with = "String")]
    pub listed_for: Caller,
}

/// The definition under which a case opened or a call was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub definition: Digest,
    pub revision: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sighting {
    First,
    Known,
    Changed,
}

#[derive(Default)]
pub(super) struct Pins {
    /// By upstream and tool, each with its latest record.
    all: HashMap<Arc<str>, BTreeMap<String, (Pin, Position)>>,
    /// Grows whenever a tool changes or is released.
    pub revision: u64,
    /// How many tools are held. It is read without the ledger's lock.
    pub held: Arc<AtomicUsize>,
}

impl Pin {
    pub const MAX_PER_UPSTREAM: usize = 10_000;
    pub const MAX_PINNED: usize = 16;
    /// Past this many, a new definition takes the place of the latest.
    const MAX_CHANGED: usize = 4;

    pub fn digests(definitions: &[Definition]) -> Vec<Digest> {
        definitions.iter().map(|definition| definition.digest).collect()
    }

    fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.pinned.iter().chain(&self.changed)
    }
}

impl Ledger {
    /// The change that holds a tool. While no tool is held, this takes no lock.
    pub fn tool_change(&self, upstream: &str, tool: &str) -> Option<Id> {
        if self.held_tools.load(Ordering::Acquire) == 0 {
            return None;
        }
        self.state.lock().pins.get(upstream, tool)?.0.change
    }

    pub fn pin(&self, upstream: &str, tool: &str) -> Option<Pin> {
        self.state.lock().pins.get(upstream, tool).map(|(pin, _)| pin.clone())
    }

    /// One upstream's, by name; with `held`, only those that have changed.
    pub fn pins(&self, upstream: &str, held: bool) -> Vec<Pin> {
        let state = self.state.lock();
        let pins = state.pins.all.get(upstream).into_iter().flat_map(BTreeMap::values).map(|(pin, _)| pin);
        pins.filter(|pin| !held || pin.change.is_some()).cloned().collect()
    }

    /// The text of each of a pin's definitions.
    pub fn definitions(&self, pin: &Pin) -> Result<BTreeMap<Digest, String>, Error> {
        let array = self.attachment(pin.definitions)?.unwrap_or_else(|| b"[]".into());
        let texts: Vec<&RawValue> = serde_json::from_slice(&array).map_err(|it| Error::Unreadable(it.to_string()))?;
        Ok(texts.iter().map(|text| (Digest::of(text.get().as_bytes()), text.get().into())).collect())
    }

    /// Writes the pins in old segments again.
    pub(super) fn carry_pins(&self, segment: u32) -> Result<(), Error> {
        let is_old = |(_, at): &&(Pin, Position)| at.segment <= segment;
        let state = self.state.lock();
        let old = state.pins.all.values().flat_map(BTreeMap::values).filter(is_old);
        let old: Vec<_> = old.map(|(pin, _)| (pin.upstream.clone(), pin.tool.clone())).collect();
        drop(state);
        for (upstream, tool) in old {
            let turn = self.blocking_turn()?;
            let mut state = self.state.lock();
            if let Some((pin, _)) = state.pins.get(&upstream, &tool).filter(is_old).cloned() {
                turn.write_pin(&mut state, Pin { carried: true, ..pin }, None, None)?;
            }
        }
        Ok(())
    }
}

impl Turn<'_> {
    /// Takes note of one listed tool. Nobody may see it until the position is durable. `None` past the limit of tools.
    pub fn sight(
        &self,
        upstream: &Arc<str>,
        caller: &Caller,
        (tool, text): (&str, &str),
    ) -> Result<Option<(Sighting, Written)>, Error> {
        let seen =
            Definition { digest: Digest::of(text.as_bytes()), first_seen: self.now(), listed_for: caller.clone() };
        let mut state = self.state.lock();
        let (sighting, pin) = match state.pins.get(upstream, tool) {
            Some((pin, at)) if pin.definitions().any(|known| known.digest == seen.digest) => {
                return Ok(Some((Sighting::Known, self.written(*at))));
            }
            Some((pin, _)) => {
                let mut pin = Pin { change: Some(Id::random()), revision: pin.revision + 1, ..pin.clone() };
                pin.changed.truncate(Pin::MAX_CHANGED - 1);
                pin.changed.push(seen);
                (Sighting::Changed, Pin { accepted: None, ..pin })
            }
            None if state.pins.all.get(upstream).is_some_and(|tools| tools.len() >= Pin::MAX_PER_UPSTREAM) => {
                return Ok(None);
            }
            None => {
                let (upstream, tool, pinned) = (upstream.clone(), tool.into(), vec![seen]);
                let (changed, change, revision, accepted, carried, definitions) = Default::default();
                (
                    Sighting::First,
                    Pin { upstream, tool, pinned, changed, change, revision, accepted, carried, definitions },
                )
            }
        };
        Ok(Some((sighting, self.write_pin(&mut state, Pin { carried: false, ..pin }, Some(text), None)?)))
    }

    /// Ends the hold on a tool, unless the acceptance names another change than the tool has now.
    pub fn accept(&self, signed: SignedAcceptance, envelope: &Envelope) -> Result<Written, Error> {
        let (mut state, it) = (self.state.lock(), &signed.acceptance);
        let (pin, _) = state.pins.get(&it.upstream, &it.tool).ok_or(Error::Conflict)?;
        if (pin.change, Pin::digests(&pin.pinned), Pin::digests(&pin.changed))
            != (Some(it.change), it.old.clone(), it.new.clone())
        {
            return Err(Error::Conflict);
        }
        let pinned = pin.definitions().filter(|known| it.pinned.contains(&known.digest)).cloned().collect();
        let pin =
            Pin { pinned, changed: Vec::new(), change: None, accepted: Some(signed), carried: false, ..pin.clone() };
        self.write_pin(&mut state, pin, None, Some(&to_json(envelope)?))
    }

    fn write_pin(
        &self,
        state: &mut State,
        pin: Pin,
        new: Option<&str>,
        signed: Option<&str>,
    ) -> Result<Written, Error> {
        let known = self.definitions(&pin)?;
        let texts = pin.definitions().filter_map(|it| known.get(&it.digest).map(String::as_str).or(new));
        let array = format!("[{}]", texts.collect::<Vec<_>>().join(","));
        let attachments = [Some(attach_text(DEFINITIONS, &array)), signed.map(|json| attach_text(SIGNED, json))];
        let record = Record::Pin(Box::new(Pin { definitions: Stored::here(attachments[0].as_ref()), ..pin }));
        let attachments: Vec<_> = attachments.into_iter().flatten().collect();
        self.commit_with(state, &record, &attachments, Urgency::Now)
    }
}

impl Pins {
    /// Whether the tool has changed since it was listed so.
    pub fn outdate(&self, upstream: &str, listed: &Listed) -> bool {
        self.get(upstream, &listed.name).is_none_or(|(pin, _)| pin.revision != listed.revision)
    }

    fn get(&self, upstream: &str, tool: &str) -> Option<&(Pin, Position)> {
        self.all.get(upstream)?.get(tool)
    }
}

impl State {
    pub(super) fn apply_pin(&mut self, pin: &Pin, position: Position) {
        let mut kept = pin.clone();
        Stored::anchor(&mut kept.definitions, DEFINITIONS, position);
        let before = self.pins.all.entry(pin.upstream.clone()).or_default().insert(pin.tool.clone(), (kept, position));
        let before = before.and_then(|(before, _)| before.change);
        if before == pin.change {
            return;
        }
        self.pins.revision += 1;
        self.pins.held.fetch_add(pin.change.is_some().into(), Ordering::Release);
        self.pins.held.fetch_sub(before.is_some().into(), Ordering::Release);
        before.and_then(|change| self.watchers.remove(&change));
        self.stir(|case| case.upstream == pin.upstream && case.tool.as_ref().is_some_and(|it| it.name == pin.tool));
    }
}

const DEFINITIONS: &str = "definitions";

//! Values that a browser keeps for the console, signed so that every replica with the gate's secret can read them back.
//!
//! Whoever can read `data_dir` can forge one, so nothing that lets a call through may rest on a ticket alone.

use std::{collections::BTreeSet, marker::PhantomData};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    action::{Id, Secret},
    gate::Gate,
};

pub(super) struct Tickets<T> {
    secret: Secret,
    pub lifetime: SignedDuration,
    /// Only this process knows, and only of those that were issued after `started`.
    spent: Mutex<BTreeSet<Serial>>,
    started: Timestamp,
    holds: PhantomData<T>,
}

/// When a ticket was issued, and what tells it from the others.
type Serial = (Timestamp, Id);

impl<T: Serialize + DeserializeOwned> Tickets<T> {
    pub fn new(gate: &Gate, purpose: &str, minutes: i64) -> Self {
        Self {
            secret: gate.secret_for(purpose),
            lifetime: SignedDuration::from_mins(minutes),
            spent: Mutex::default(),
            started: Timestamp::now(),
            holds: PhantomData,
        }
    }

    pub fn issue(&self, value: &T) -> String {
        let text = BASE64.encode(json!([(Timestamp::now(), Id::random()), value]).to_string());
        format!("{text}.{}", BASE64.encode(self.secret.hash(text.as_bytes())))
    }

    pub fn get(&self, ticket: &str) -> Option<T> {
        let (serial, value) = self.open(ticket)?;
        (!self.spent.lock().contains(&serial)).then_some(value)
    }

    /// Gives the value once. After that, `get` does not either.
    pub fn take(&self, ticket: &str) -> Option<T> {
        let (serial, value) = self.open(ticket)?;
        let mut spent = self.spent.lock();
        while spent.first().is_some_and(|(issued, _)| !self.lasts(*issued)) {
            spent.pop_first();
        }
        (spent.insert(serial) && serial.0 >= self.started).then_some(value)
    }

    fn open(&self, ticket: &str) -> Option<(Serial, T)> {
        let (text, tag) = ticket.split_once('.')?;
        // Hashes compare in constant time.
        if blake3::Hash::from(self.secret.hash(text.as_bytes())) != BASE64.decode(tag).ok()?[..] {
            return None;
        }
        let (serial, value): (Serial, T) = serde_json::from_slice(&BASE64.decode(text).ok()?).ok()?;
        self.lasts(serial.0).then_some((serial, value))
    }

    fn lasts(&self, issued: Timestamp) -> bool {
        Timestamp::now().duration_since(issued) < self.lifetime
    }
}

pub(super) fn random() -> String {
    const_hex::encode(rand::random::<[u8; 32]>())
}

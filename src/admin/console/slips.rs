//! Values that a browser keeps for the console, signed so that every replica with the gate's secret can read them back.
//!
//! Whoever can read `data_dir` can forge one, so nothing that lets a call through may rest on a slip alone.

use std::{marker::PhantomData, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::{SignedDuration, Timestamp};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    action::{Id, Secret},
    gate::Gate,
    ledger::{Error, record::Slip},
};

pub(super) struct Slips<T> {
    gate: Arc<Gate>,
    secret: Secret,
    pub lifetime: SignedDuration,
    holds: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Slips<T> {
    pub fn new(gate: &Arc<Gate>, purpose: &str, minutes: i64) -> Self {
        let (secret, lifetime) = (gate.secret_for(purpose), SignedDuration::from_mins(minutes));
        Self { gate: gate.clone(), secret, lifetime, holds: PhantomData }
    }

    pub fn issue(&self, value: &T) -> String {
        let expires_at = self.gate.now().checked_add(self.lifetime).unwrap_or(Timestamp::MAX);
        let text = BASE64.encode(json!([Slip { expires_at, id: Id::random() }, value]).to_string());
        format!("{text}.{}", BASE64.encode(self.secret.hash(text.as_bytes())))
    }

    /// A replica that has not caught up may not know yet that it was taken.
    pub fn get(&self, signed: &str) -> Option<T> {
        self.open(signed).map(|(_, value)| value)
    }

    /// Gives the value once, whichever replica is asked, and only when the journal has that on disk.
    pub async fn take(&self, signed: &str) -> Result<Option<T>, Error> {
        let (Some((slip, value)), ledger) = (self.open(signed), self.gate.ledger()) else { return Ok(None) };
        let Some(written) = ledger.turn().await?.spend_slip(slip)? else { return Ok(None) };
        ledger.durable(written).await.map(|()| Some(value))
    }

    fn open(&self, signed: &str) -> Option<(Slip, T)> {
        let (text, tag) = signed.split_once('.')?;
        // Hashes compare in constant time.
        if blake3::Hash::from(self.secret.hash(text.as_bytes())) != BASE64.decode(tag).ok()?[..] {
            return None;
        }
        let (slip, value) = serde_json::from_slice(&BASE64.decode(text).ok()?).ok()?;
        self.gate.ledger().is_good(slip).then_some((slip, value))
    }
}

pub(super) fn random() -> String {
    const_hex::encode(rand::random::<[u8; 32]>())
}

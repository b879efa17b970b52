//! The journal's own records: the one that starts a segment, the signed checkpoint, and the clock's jumps.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Entry, line::Head, time::Jumps};
use crate::{
    action::Digest,
    evidence::{PublicKey, SigningKey},
};

pub const SEGMENT: &str = "segment";
pub const CHECKPOINT: &str = "checkpoint";
pub const CLOCK: &str = "clock";
pub const ALL: [&str; 3] = [SEGMENT, CHECKPOINT, CLOCK];
pub const UNSIGNED: &str = "there is no checkpoint, so nothing shows that the gate wrote this";

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "segment")]
pub struct Header {
    version: u64,
    pub segment: u32,
    key: Digest,
    /// So that retention forgets no jump.
    #[serde(default, skip_serializing_if = "Jumps::are_none")]
    pub clock: Jumps,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "clock")]
pub struct Jumped {
    pub clock: Jumps,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "checkpoint")]
pub struct Seal {
    /// Retention has removed every segment before this one.
    pub first_segment: u32,
    signature: String,
}

/// A checkpoint as read, whose signature is still to be checked.
pub struct Claimed {
    pub seal: Seal,
    pub message: String,
}

impl Header {
    pub fn new(segment: u32, key: &PublicKey, clock: Jumps) -> Self {
        Self { version: VERSION, segment, key: key.id(), clock }
    }

    pub fn read(entry: &Entry) -> Result<Self, String> {
        if entry.kind != SEGMENT {
            return Err("a `segment` record should come first: lines were removed".into());
        }
        if let Some(cause) = unknown_version(entry.line(false).as_bytes()) {
            return Err(cause);
        }
        serde_json::from_str(entry.record).map_err(|cause| format!("the `segment` record is malformed: {cause}"))
    }

    pub fn check_key(&self, key: &PublicKey) -> Result<(), String> {
        if self.key == key.id() {
            return Ok(());
        }
        Err(format!("the journal was written with the key {}, not with {}", self.key, key.id()))
    }
}

impl Jumped {
    pub fn read(entry: &Entry) -> Result<Self, String> {
        serde_json::from_str(entry.record).map_err(|cause| format!("the `clock` record is malformed: {cause}"))
    }
}

impl Seal {
    pub fn sign(head: &Head, first_segment: u32, key: &SigningKey) -> Self {
        let message = message(head.seq, head.prev, head.synced, head.at, first_segment);
        Self { first_segment, signature: STANDARD.encode(key.sign(message.as_bytes())) }
    }
}

impl Claimed {
    pub fn read(entry: &Entry) -> Result<Self, String> {
        let seal: Seal =
            serde_json::from_str(entry.record).map_err(|cause| format!("the checkpoint is malformed: {cause}"))?;
        Ok(Self { message: message(entry.seq, entry.prev, entry.synced, entry.at, seal.first_segment), seal })
    }

    pub fn check(&self, key: &PublicKey) -> Result<(), String> {
        let signature = STANDARD.decode(&self.seal.signature).unwrap_or_default();
        if key.verify(self.message.as_bytes(), &signature) {
            return Ok(());
        }
        Err("the checkpoint's signature does not verify: records up to here were rewritten without the gate's key"
            .into())
    }
}

/// Says so if `line` starts a segment of another format, which may lay its lines out differently.
pub fn unknown_version(line: &[u8]) -> Option<String> {
    let line: Value = serde_json::from_slice(line).ok()?;
    let record = line.get("record").filter(|record| record["type"] == SEGMENT)?;
    let version = record["version"].as_u64().filter(|&version| version != VERSION)?;
    Some(format!("format version {version} is unknown: this Holdpoint reads version {VERSION}"))
}

/// Refuses a chain that starts at `present` when retention has only removed the segments before `kept`.
pub fn check_start(present: u32, kept: u32) -> Result<(), String> {
    if present <= kept {
        return Ok(());
    }
    Err(format!("segment {kept} is missing, and retention did not remove it: the journal now starts at {present}"))
}

const VERSION: u64 = 1;

pub fn message(seq: u64, prev: Digest, synced: u64, at: Timestamp, first_segment: u32) -> String {
    format!("holdpoint journal checkpoint v1\n{seq}\n{prev}\n{synced}\n{at}\n{first_segment}\n")
}

//! The gate's own key and secret, which live beside its journal.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::Error;
use crate::{
    action::{Digest, Id, Secret},
    evidence::SigningKey,
    protocol::Answer,
};

pub struct Identity {
    key: Arc<SigningKey>,
    key_id: Digest,
    credentials: Secret,
    answers: Secret,
    _lock: File,
}

impl Identity {
    /// The file in `data_dir` that holds the public key for checkpoints.
    pub const PUBLIC_KEY: &str = "gate.pub";
    pub const PRIVATE_KEY: &str = "gate.key";

    /// The files in `data_dir` that make a gate who it is. Replicas share them, and a backup has them.
    pub(super) const FILES: [&str; 5] = [Self::PRIVATE_KEY, "gate.secret", "admin.token", "ca.key", "ca.pem"];

    /// Makes the folder if need be, and keeps a second gate away from it.
    pub(super) fn lock(dir: &Path) -> Result<File, Error> {
        let folder = DirBuilder::new().recursive(true).mode(0o700).create(dir).and_then(|()| File::open(dir));
        let lock = folder.map_err(|cause| failed(dir, &cause))?;
        lock.try_lock().map_err(|cause| match cause {
            fs::TryLockError::WouldBlock => super::journal::Error::InUse(dir.into()).into(),
            fs::TryLockError::Error(cause) => failed(dir, &cause),
        })?;
        Ok(lock)
    }

    pub(super) fn open(dir: &Path, lock: File) -> Result<Self, Error> {
        let is_new = !dir.join("journal").exists();
        let read_or_make = |name: &str, make: &dyn Fn() -> Result<String, String>| {
            let path = dir.join(name);
            if !path.exists() {
                let text = if is_new || name == Self::PUBLIC_KEY { make() } else { Err(MISSING.into()) };
                Self::write_private(&path, &text.map_err(|cause| failed(&path, &cause))?)
                    .map_err(|e| failed(&path, &e))?;
            }
            fs::read_to_string(&path).map_err(|cause| failed(&path, &cause))
        };
        let pem = read_or_make(Self::PRIVATE_KEY, &|| {
            SigningKey::generate().to_pem(None).map_err(|cause| cause.to_string())
        })?;
        let key = SigningKey::from_pem(&pem, None).map_err(|cause| failed(&dir.join(Self::PRIVATE_KEY), &cause))?;
        read_or_make(Self::PUBLIC_KEY, &|| Ok(key.public().to_pem()))?;
        let seed = read_or_make("gate.secret", &|| Ok(const_hex::encode(rand::random::<[u8; 32]>())))?;
        let seed: [u8; 32] =
            const_hex::decode_to_array(seed.trim()).map_err(|e| failed(&dir.join("gate.secret"), &e))?;
        Ok(Self {
            key_id: key.public().id(),
            key: Arc::new(key),
            credentials: Secret::derive("holdpoint credentials v1", &seed),
            answers: Secret::derive("holdpoint answers v1", &seed),
            _lock: lock,
        })
    }

    /// Replaces a file in one durable step, readable by its owner alone.
    pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
        let dir = path.parent().unwrap_or(path);
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?.sync_all()?;
        File::open(dir)?.sync_all()
    }

    pub fn key(&self) -> Arc<SigningKey> {
        self.key.clone()
    }

    pub fn key_id(&self) -> Digest {
        self.key_id
    }

    /// Hashes the credentials in actions.
    pub fn secret(&self) -> &Secret {
        &self.credentials
    }

    /// Encrypts an answer into a JSON string. Answers hold whatever a tool returns, new credentials included.
    pub(super) fn seal(&self, call: Id, answer: &Answer) -> Option<String> {
        let bytes = encrypt(self.answers.hash(call.as_bytes()), answer.encode())?;
        let mut json = String::with_capacity(bytes.len() * 4 / 3 + 6);
        json.push('"');
        BASE64_STANDARD.encode_string(bytes, &mut json);
        Some(json + "\"")
    }

    pub(super) fn unseal(&self, call: Id, json: &[u8]) -> Option<Answer> {
        let bytes = BASE64_STANDARD.decode(json.strip_prefix(b"\"")?.strip_suffix(b"\"")?).ok()?;
        Answer::decode(decrypt(self.answers.hash(call.as_bytes()), bytes)?.into())
    }
}

pub(super) fn encrypt(key: [u8; 32], mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let nonce = rand::random::<[u8; NONCE_LEN]>();
    cipher(key)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes).ok()?;
    bytes.extend(nonce);
    Some(bytes)
}

pub(super) fn decrypt(key: [u8; 32], mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let (sealed, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
    let len = cipher(key)?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed).ok()?.len();
    bytes.truncate(len);
    Some(bytes)
}

/// Names the file in an error.
pub(super) fn failed(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::Unusable(format!("{}: {cause}", path.display()))
}

fn cipher(key: [u8; 32]) -> Option<LessSafeKey> {
    UnboundKey::new(&CHACHA20_POLY1305, &key).ok().map(LessSafeKey::new)
}

const MISSING: &str = "it is missing, and the journal beside it cannot be used without it; restore it from a backup";

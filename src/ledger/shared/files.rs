//! The keys and the token that replicas share through the database.

use std::{collections::BTreeMap, fs, io, path::Path};

use super::database::{Database, promptly};
use crate::{
    action::Secret,
    config::Postgres,
    ledger::{
        Error, Identity,
        identity::{decrypt, encrypt, failed},
    },
};

/// Some of [`Identity::FILES`], by name.
#[derive(Default)]
pub struct Files(BTreeMap<&'static str, String>);

impl Files {
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let mut files = Self::default();
        for name in Identity::FILES {
            match fs::read_to_string(dir.join(name)) {
                Ok(text) => drop(files.0.insert(name, text)),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(failed(&dir.join(name), &cause)),
            }
        }
        Ok(files)
    }

    /// Replaces those of the folder's files that differ.
    pub fn write(&self, dir: &Path) -> Result<(), Error> {
        let present = Self::read(dir)?;
        if self.is_of_another_gate_than(&present) {
            // It is made again from the private key.
            let _absent = fs::remove_file(dir.join(Identity::PUBLIC_KEY));
        }
        for (name, text) in self.0.iter().filter(|(name, text)| present.0.get(*name) != Some(text)) {
            Identity::write_private(&dir.join(name), text).map_err(|cause| failed(&dir.join(name), &cause))?;
        }
        Ok(())
    }

    pub fn has_key(&self) -> bool {
        self.0.contains_key(Identity::PRIVATE_KEY)
    }

    pub fn is_of_another_gate_than(&self, other: &Self) -> bool {
        let keys = self.0.get(Identity::PRIVATE_KEY).zip(other.0.get(Identity::PRIVATE_KEY));
        keys.is_some_and(|(one, other)| one != other)
    }

    pub async fn download(database: &Database, postgres: &Postgres) -> Result<Self, Error> {
        let (secret, mut files) = (secret(postgres)?, Self::default());
        for row in promptly(database.client.query("SELECT name, sealed, content FROM files", &[])).await? {
            let (stored, content) = (row.try_get::<_, &str>(0)?, row.try_get(2)?);
            let Some(name) = Identity::FILES.into_iter().find(|name| *name == stored) else { continue };
            let content = match (row.try_get(1)?, &secret) {
                (false, _) => Ok(content),
                (true, Some(secret)) => decrypt(secret.hash(name.as_bytes()), content)
                    .ok_or("`ledger.secret` is not the one that the ledger's keys were encrypted with"),
                (true, None) => Err("the ledger's keys are encrypted: set `ledger.secret` as its other replicas do"),
            };
            let content = content.map_err(|cause| Error::Unusable(cause.into()))?;
            files.0.insert(name, String::from_utf8_lossy(&content).into());
        }
        Ok(files)
    }

    /// Adds those that the database lacks, and encrypts those that it has in the clear if there is a secret.
    pub async fn upload(&self, database: &Database, postgres: &Postgres) -> Result<(), Error> {
        let query = "INSERT INTO files AS old VALUES ($1, $2, $3)
                     ON CONFLICT (name) DO UPDATE SET sealed = $2, content = $3 WHERE $2 AND NOT old.sealed";
        let secret = secret(postgres)?;
        for (name, text) in &self.0 {
            let content = match &secret {
                Some(secret) => encrypt(secret.hash(name.as_bytes()), text.clone().into()),
                None => Some(text.clone().into()),
            };
            promptly(database.client.execute(query, &[name, &secret.is_some(), &content])).await?;
        }
        Ok(())
    }
}

fn secret(postgres: &Postgres) -> Result<Option<Secret>, Error> {
    let secret = postgres.secret().map_err(Error::Unusable)?;
    Ok(secret.map(|secret| Secret::derive("holdpoint shared files v1", secret.as_bytes())))
}

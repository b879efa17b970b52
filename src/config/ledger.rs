//! `ledger`: keeping the ledger in PostgreSQL, for replicas to share.

use std::time::Duration;

use rustls::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::{
    Credential, Problem, Source,
    credential::Text,
    endpoint::is_loopback,
    tls::{client_tls, trusting_nobody},
    yaml::{At, Optional, Span},
};

#[derive(PartialEq)]
pub struct Postgres {
    url: Credential,
    /// In PEM.
    authorities: Option<String>,
    schema: Credential,
    secret: Option<Credential>,
    /// How long a replica may be silent before its calls become unknown.
    pub lease: Duration,
}

impl Postgres {
    /// The URL is read each time, so a new password counts from the next connection. No error quotes it.
    pub fn connection(&self) -> Result<(tokio_postgres::Config, ClientConfig), String> {
        let config = parse(&self.url.reveal().map_err(|why| format!("`ledger.postgres`: {why}"))?)?;
        let tls = match config.get_ssl_mode() {
            SslMode::Disable => trusting_nobody()?,
            _ => client_tls(self.authorities.as_deref())?.with_no_client_auth(),
        };
        Ok((config, tls))
    }

    /// It is safe between double quotes in SQL.
    pub fn schema(&self) -> Result<String, String> {
        let name = self.schema.reveal().map_err(|why| format!("`ledger.schema`: {why}"))?;
        let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'.'));
        if !plain || !(1..=63).contains(&name.len()) || name.starts_with("pg_") {
            return Err(
                "a schema's name is 1 to 63 of a-z, 0-9, `_`, `-` and `.`, and does not start with `pg_`".into()
            );
        }
        Ok(name)
    }

    pub fn secret(&self) -> Result<Option<String>, String> {
        let secret = self.secret.as_ref().map(Credential::reveal).transpose();
        match secret.map_err(|why| format!("`ledger.secret`: {why}"))? {
            Some(secret) if secret.len() < 32 => Err("`ledger.secret` needs 32 random characters or more".into()),
            secret => Ok(secret),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Ledger")]
pub(super) struct Section {
    /// The database's URL. One with a password belongs in a `file` or an `env` variable.
    postgres: At<Text>,
    /// A PEM file with the authorities that the server's certificate is checked against. Default: the system's.
    #[serde(default)]
    ca: Optional<String>,
    /// Replicas that name the same schema share a ledger. Default: holdpoint.
    #[serde(default)]
    schema: Optional<Text>,
    /// Encrypts the gate's keys, which replicas share through the database.
    #[serde(default)]
    secret: Optional<Text>,
    /// How long a replica may be silent before the calls that it is sending become unknown. Default: 15s.
    #[serde(default)]
    lease: Optional<Span>,
}

impl Section {
    pub fn check(&self, source: &Source) -> Result<Postgres, Problem> {
        let schema = self.schema.as_ref().map(|schema| schema.locate(source)).transpose()?;
        let postgres = Postgres {
            url: self.postgres.locate(source)?,
            authorities: self.ca.as_ref().map(|ca| source.read(ca)).transpose()?,
            schema: schema.unwrap_or(Credential::Read("holdpoint".into())),
            secret: self.secret.as_ref().map(|secret| secret.locate(source)).transpose()?,
            lease: self.lease.or(Span(Duration::from_secs(15))).0,
        };
        if let Some(lease) = self.lease.as_ref().filter(|lease| lease.0 < Duration::from_secs(1)) {
            return lease.refuse("a lease lasts 1s or more");
        }
        if let Some(ca) = &*self.ca {
            client_tls(postgres.authorities.as_deref()).map_err(|why| ca.problem(why))?;
        }
        // A command that only loads the configuration may not have the variables.
        let is_known = |text: &&At<Text>| !text.is_in_environment();
        if let Some(url) = Some(&self.postgres).filter(is_known) {
            postgres.url.reveal().and_then(|url| parse(&url)).map_err(|why| url.problem(why))?;
        }
        if let Some(schema) = self.schema.as_ref().filter(is_known) {
            postgres.schema().map_err(|why| schema.problem(why))?;
        }
        if let Some(secret) = self.secret.as_ref().filter(is_known) {
            postgres.secret().map_err(|why| secret.problem(why))?;
        }
        Ok(postgres)
    }
}

fn parse(url: &str) -> Result<tokio_postgres::Config, String> {
    // The driver knows no stricter mode than `require`, under which the certificate and its name are checked anyway.
    let url = url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
    let unfit = |cause: &str| format!("this is not a URL such as `postgres://user@host/database`{cause}");
    let mut config: tokio_postgres::Config = url.parse().map_err(|error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
        // Only an option's name is sure to be no part of a password.
        let option =
            ["sslmode", "sslrootcert", "sslcert", "sslkey"].into_iter().find(|it| cause.contains(&format!("`{it}`")));
        unfit(
            &option
                .map(|it| format!(": `{it}` cannot be used like this, and authorities go in `ledger.ca`"))
                .unwrap_or_default(),
        )
    })?;
    if config.get_hosts().is_empty() {
        return Err(unfit(": it names no host"));
    }
    let is_here = |host: &Host| match host {
        Host::Tcp(name) => is_loopback(name),
        Host::Unix(_) => true,
    };
    if config.get_ssl_mode() == SslMode::Prefer {
        // Whoever can change traffic could make `prefer` go without.
        let local = config.get_hosts().iter().all(is_here) && config.get_hostaddrs().is_empty();
        config.ssl_mode(if local { SslMode::Disable } else { SslMode::Require });
    }
    if config.get_application_name().is_none() {
        config.application_name("holdpoint");
    }
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(config)
}

//! The `notify` section, and `public_url`.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use http::{Uri, uri::PathAndQuery};
use ring::hmac;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Credential, Problem, Source, Upstream,
    tls::UpstreamTls,
    upstreams,
    yaml::{At, List, Optional, Span},
};

pub type Notifiers = BTreeMap<Arc<str>, Arc<Notifier>>;

pub struct Notifier {
    pub name: Arc<str>,
    /// The error says which variable is not set. Commands that only load the configuration do not need it.
    pub channel: Result<Channel, String>,
    pub filter: Filter,
    pub unclaimed_after: Duration,
    pub give_up_after: Duration,
    pub max_per_minute: u32,
    pub timeout: Duration,
}

pub enum Channel {
    /// With each key that signs.
    Webhook(Endpoint, Vec<hmac::Key>),
    Slack(Endpoint),
    Desktop,
}

/// A URL that is a credential.
pub struct Endpoint {
    pub server: Arc<Upstream>,
    pub target: PathAndQuery,
}

/// An empty list lets anything through.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub events: Vec<Event>,
    pub upstreams: Vec<String>,
    pub rules: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Escalated,
    UnknownOutcome,
    ReadbackMismatch,
    UnclaimedRelease,
    ToolChanged,
    Recommendation,
    Emergency,
    Test,
}

impl Event {
    /// Those that go to every notifier whose filter takes them. The others are addressed to one by name.
    pub const BROADCAST: [Self; 5] =
        [Self::Escalated, Self::UnknownOutcome, Self::ReadbackMismatch, Self::UnclaimedRelease, Self::ToolChanged];
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Notifier")]
pub(super) struct Section {
    #[serde(rename = "type")]
    kind: At<Kind>,
    /// A file with the receiver's URL, which is a credential.
    #[serde(default)]
    url_file: Optional<String>,
    /// In place of `url_file`: an environment variable with the URL.
    #[serde(default)]
    url_env: Optional<String>,
    /// For a webhook: a file with the signing secret, `whsec_` and base64. Several sign side by side.
    #[serde(default)]
    secret_file: Optional<String>,
    /// In place of `secret_file`: an environment variable with the secret.
    #[serde(default)]
    secret_env: Optional<String>,
    #[serde(default)]
    tls: Optional<UpstreamTls>,
    /// Only these of `escalated`, `unknown_outcome`, `readback_mismatch`, `unclaimed_release` and `tool_changed`.
    #[serde(default)]
    events: Optional<List>,
    /// Only calls to these upstreams.
    #[serde(default)]
    upstreams: Optional<List>,
    /// Only calls that one of these rules applies to.
    #[serde(default)]
    rules: Optional<List>,
    /// How long a released call may wait for its caller before that is an event. Default: 2m.
    #[serde(default)]
    unclaimed_after: Optional<Span>,
    /// How long a notice is tried. Default: 24h.
    #[serde(default)]
    give_up_after: Optional<Span>,
    /// Past this many messages a minute, notices collapse into summaries. Default: 10.
    #[serde(default)]
    max_per_minute: Optional<u32>,
    /// How long the receiver has to answer. Default: 15s.
    #[serde(default)]
    timeout: Optional<Span>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "NotifierType")]
enum Kind {
    /// JSON, signed as the Standard Webhooks specification says.
    Webhook,
    /// A message to a Slack-compatible incoming webhook.
    Slack,
    /// `notify-send` on Linux, `osascript` on macOS.
    Desktop,
}

/// The names that a filter may use.
pub(super) struct Names<'a> {
    pub upstreams: Vec<&'a str>,
    pub rules: Vec<&'a str>,
}

pub(super) fn check(
    sections: &BTreeMap<At<String>, Section>,
    names: &Names<'_>,
    source: &Source,
) -> Result<Notifiers, Problem> {
    let checked = sections.iter().map(|(name, section)| {
        let notifier = section.check(name, names, source)?;
        Ok((notifier.name.clone(), Arc::new(notifier)))
    });
    checked.collect()
}

/// Without a final slash.
pub(super) fn public_url(text: &At<String>) -> Result<String, Problem> {
    let plain = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host() != Some("");
    if text.contains(['@', '?', '#', '|', '<', '>']) || !text.parse().is_ok_and(|url| plain(&url)) {
        return text.refuse("give the URL at which people reach `admin`, such as `https://holdpoint.example.com`");
    }
    Ok(text.trim_end_matches('/').into())
}

impl Section {
    fn check(&self, name: &At<String>, names: &Names<'_>, source: &Source) -> Result<Notifier, Problem> {
        if let Some(rate) = self.max_per_minute.as_ref().filter(|rate| rate.value == 0) {
            return rate.refuse("this cannot be zero: no notice would ever be sent");
        }
        let events = Event::BROADCAST.map(|event| event.to_string());
        let chosen = self.events.among("event", events.iter().map(String::as_str), source)?;
        let filter = Filter {
            events: Event::BROADCAST.into_iter().filter(|event| chosen.contains(&event.to_string())).collect(),
            upstreams: self.upstreams.among("upstream", names.upstreams.iter().copied(), source)?,
            rules: self.rules.among("rule", names.rules.iter().copied(), source)?,
        };
        Ok(Notifier {
            name: name.as_name()?.into(),
            channel: self.channel(source)?,
            filter,
            unclaimed_after: self.unclaimed_after.above_zero()?.unwrap_or(Duration::from_mins(2)),
            give_up_after: self.give_up_after.above_zero()?.unwrap_or(Duration::from_hours(24)),
            max_per_minute: self.max_per_minute.or(10),
            timeout: self.timeout.above_zero()?.unwrap_or(Duration::from_secs(15)),
        })
    }

    fn channel(&self, source: &Source) -> Result<Result<Channel, String>, Problem> {
        let (url, secret) =
            (secret(&self.url_file, &self.url_env, source)?, secret(&self.secret_file, &self.secret_env, source)?);
        let endpoint = |url: Revealed| transpose(url.map(|url| endpoint(&url, &self.tls, source)));
        match (self.kind.value, url, secret) {
            (Kind::Desktop, None, None) if self.tls.is_none() => Ok(Ok(Channel::Desktop)),
            (Kind::Desktop, ..) => self.kind.refuse("a desktop notifier takes no URL, secret or `tls`"),
            (_, None, _) => self.kind.refuse("give the receiver's URL in `url_file` or `url_env`"),
            (Kind::Slack, Some(url), None) => Ok(endpoint(url)?.map(Channel::Slack)),
            (Kind::Slack, ..) => self.kind.refuse("a Slack message is not signed: remove the secret"),
            (Kind::Webhook, Some(url), Some(secret)) => {
                let (endpoint, keys) = (endpoint(url)?, transpose(secret.map(|secret| keys(&secret)))?);
                Ok(endpoint.and_then(|endpoint| Ok(Channel::Webhook(endpoint, keys?))))
            }
            (Kind::Webhook, ..) => {
                self.kind.refuse(format!("a webhook is signed: give `secret_file` or `secret_env`; {MAKE_SECRET}"))
            }
        }
    }
}

const MAKE_SECRET: &str = "`echo whsec_$(openssl rand -base64 32)` makes a secret";

/// A secret at the key that names it, or else why this process does not have it.
type Revealed = Result<At<String>, String>;

fn secret(file: &Optional<String>, variable: &Optional<String>, source: &Source) -> Result<Option<Revealed>, Problem> {
    let given = Credential::from_keys(file, variable, source)?.zip(file.as_ref().or(variable.as_ref()));
    Ok(given.map(|(credential, key)| credential.reveal().map(|secret| key.with(secret))))
}

fn transpose<T>(nested: Result<Result<T, Problem>, String>) -> Result<Result<T, String>, Problem> {
    nested.map_or_else(|unset| Ok(Err(unset)), |checked| checked.map(Ok))
}

/// No message quotes the URL.
fn endpoint(url: &At<String>, tls: &Optional<UpstreamTls>, source: &Source) -> Result<Endpoint, Problem> {
    let parts = url.parse::<Uri>().map(Uri::into_parts).unwrap_or_default();
    let (Some(scheme), Some(authority), Some(target)) = (parts.scheme, parts.authority, parts.path_and_query) else {
        return url.refuse("this does not hold a URL: it should be one line that starts with `https://`");
    };
    let server = upstreams::unnamed(&url.with(format!("{scheme}://{authority}")), tls, source)?;
    Ok(Endpoint { server: Arc::new(server), target })
}

fn keys(secrets: &At<String>) -> Result<Vec<hmac::Key>, Problem> {
    let key = |secret: &str| {
        let bytes = BASE64_STANDARD_NO_PAD.decode(secret.strip_prefix("whsec_")?.trim_end_matches('=')).ok()?;
        (24..=64).contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
    };
    let keys: Option<_> = secrets.split_whitespace().map(key).collect();
    keys.ok_or_else(|| secrets.problem(format!("a secret is `whsec_` and 24 to 64 bytes in base64; {MAKE_SECRET}")))
}

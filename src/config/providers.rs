//! `identity_providers`, and how a caller is known by a JWT or a client certificate.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Source, TokenFile, Upstream,
    endpoint::is_loopback,
    tls::UpstreamTls,
    upstreams::unnamed,
    yaml::{At, List, Optional},
};
use crate::{authority::KeySet, policy::Pattern, protocol::CertificateNames};

pub struct Provider {
    pub name: String,
    pub issuer: String,
    pub audiences: Vec<String>,
    pub keys: Keys,
}

pub enum Keys {
    Read(Arc<KeySet>),
    Fetched(Arc<Upstream>, Option<TokenFile>),
}

/// The JWTs that name one caller.
pub struct JwtMatch {
    pub provider: String,
    subjects: Vec<Pattern>,
    claims: BTreeMap<String, String>,
}

/// The certificates that name one caller.
pub struct CertificateMatch {
    alternative: Vec<String>,
    subject: Vec<String>,
}

/// Whether what goes to this URL leaves the machine without TLS.
pub fn is_exposed(url: &http::Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    url.scheme_str() != Some("https") && !is_loopback(host)
}

impl JwtMatch {
    pub fn fits(&self, claims: &serde_json::Value) -> bool {
        let has = |(name, wanted): (&String, &String)| match claims.get(name) {
            Some(serde_json::Value::String(text)) => text == wanted,
            Some(serde_json::Value::Array(items)) => items.iter().any(|item| item == wanted.as_str()),
            other => other.is_some_and(|value| wanted.parse::<serde_json::Value>().is_ok_and(|it| it == *value)),
        };
        claims["sub"].as_str().is_some_and(|subject| self.subjects.iter().any(|pattern| pattern.matches(subject)))
            && self.claims.iter().all(has)
    }
}

impl CertificateMatch {
    pub fn fits(&self, names: &CertificateNames) -> bool {
        (self.alternative.is_empty() || self.alternative.iter().any(|name| names.alternative.contains(name)))
            && self.subject.iter().all(|attribute| names.subject.contains(attribute))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "IdentityProvider")]
pub(super) struct ProviderKeys {
    /// The `iss` of its tokens.
    issuer: At<String>,
    /// A token's `aud` must have one of these.
    audience: Optional<List>,
    /// Where its public keys are served.
    #[serde(default)]
    jwks_url: Optional<String>,
    /// In place of `jwks_url`: a file with them.
    #[serde(default)]
    jwks_file: Optional<String>,
    /// With `jwks_url`: a file with a bearer token for it, read at each fetch.
    #[serde(default)]
    token_file: Optional<String>,
    /// With `jwks_url`.
    #[serde(default)]
    tls: Optional<UpstreamTls>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CallerJwt")]
pub(super) struct JwtKeys {
    /// A name under `identity_providers`.
    provider: At<String>,
    /// Globs for the token's `sub`.
    subject: Optional<List>,
    /// More claims that the token must have.
    #[serde(default)]
    claims: BTreeMap<String, String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "CallerCertificate")]
pub(super) struct CertificateKeys {
    /// DNS names, URIs or mail addresses, of which the certificate must have one.
    san: Optional<List>,
    /// Attributes that its subject must have, as in `{ CN: billing, O: Acme }`.
    subject: BTreeMap<At<String>, String>,
}

pub(super) fn check(
    section: &BTreeMap<At<String>, ProviderKeys>,
    source: &Source,
) -> Result<Vec<At<Arc<Provider>>>, Problem> {
    let mut providers: Vec<At<Arc<Provider>>> = Vec::new();
    for (name, keys) in section {
        if let Some(other) = providers.iter().find(|other| other.issuer == keys.issuer.value) {
            return keys.issuer.refuse(format!("`{}` has this issuer too: make them one", other.name));
        }
        providers.push(name.with(Arc::new(keys.check(name, source)?)));
    }
    Ok(providers)
}

impl ProviderKeys {
    fn check(&self, name: &At<String>, source: &Source) -> Result<Provider, Problem> {
        let keys = match (&*self.jwks_url, &*self.jwks_file) {
            (Some(url), None) => {
                let server = unnamed(url, &self.tls, source)?;
                if is_exposed(&server.url) {
                    return url.refuse("anyone on the way could swap these keys: write `https://`");
                }
                let token = self.token_file.as_ref().map(|file| TokenFile::check(file, source)).transpose()?;
                Keys::Fetched(Arc::new(server), token.map(|(file, _)| file))
            }
            (None, Some(file)) if self.tls.is_none() && self.token_file.is_none() => {
                let keys = KeySet::parse(source.read(file)?.as_bytes()).map_err(|why| file.problem(why))?;
                if keys.is_empty() {
                    return file.refuse("this file has no RSA, EC or Ed25519 key for signatures");
                }
                Keys::Read(Arc::new(keys))
            }
            _ => return name.refuse("give `jwks_file` alone, or `jwks_url` with any of `tls` and `token_file`"),
        };
        let audiences = required(&self.audience, "audience", name, source)?.into_iter().map(|it| it.value).collect();
        Ok(Provider { name: name.as_name()?.into(), issuer: self.issuer.value.clone(), audiences, keys })
    }
}

impl JwtKeys {
    pub fn check(&self, providers: &[Arc<Provider>], source: &Source) -> Result<JwtMatch, Problem> {
        let name = &self.provider;
        name.among("identity provider", providers.iter().map(|provider| provider.name.as_str()))?;
        let subjects = required(&self.subject, "subject", name, source)?;
        let subjects = subjects.iter().map(|text| Pattern::name(text).map_err(|why| text.problem(why)));
        let subjects = subjects.collect::<Result<_, _>>()?;
        Ok(JwtMatch { provider: name.value.clone(), subjects, claims: self.claims.clone() })
    }
}

pub(super) fn certificate(keys: &At<CertificateKeys>, source: &Source) -> Result<CertificateMatch, Problem> {
    let alternative = keys.san.some_items(source)?;
    if alternative.is_empty() && keys.subject.is_empty() {
        return keys.refuse("this would fit every certificate: give `san` or `subject`");
    }
    let attribute = |(kind, value): (&At<String>, &String)| match kind.to_ascii_uppercase() {
        upper if CertificateNames::ATTRIBUTES.contains(&upper.as_str()) => Ok(format!("{upper}={value}")),
        _ => kind.refuse(format!("a subject's attributes are {}", CertificateNames::ATTRIBUTES.join(", "))),
    };
    let spelled = |name: At<String>| if name.contains([':', '@']) { name.value } else { name.to_ascii_lowercase() };
    Ok(CertificateMatch {
        alternative: alternative.into_iter().map(spelled).collect(),
        subject: keys.subject.iter().map(attribute).collect::<Result<_, _>>()?,
    })
}

fn required(list: &Optional<List>, key: &str, at: &At<String>, source: &Source) -> Result<Vec<At<String>>, Problem> {
    let items = list.items(source);
    if items.is_empty() || items.iter().any(|item| item.is_empty()) {
        return at.refuse(format!("without `{key}`, a token that was meant for something else would do: give one"));
    }
    Ok(items)
}

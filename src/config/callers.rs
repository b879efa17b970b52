//! The `callers` section.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::PathBuf,
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem, Provider, Source,
    providers::{self, CertificateKeys, CertificateMatch, JwtKeys, JwtMatch},
    read_text,
    yaml::{At, List, Optional},
};
use crate::{
    action::{self},
    authority::{Callers, Profile},
    decision::Trust,
};

/// How the configured callers prove who they are.
#[derive(Default)]
pub struct Logins {
    pub tokens: Vec<(action::Caller, TokenFile)>,
    pub certificates: Vec<(action::Caller, CertificateMatch)>,
    pub jwts: Vec<(action::Caller, JwtMatch)>,
    pub providers: Vec<Arc<Provider>>,
    /// Whose the captured connections are.
    pub captured: Option<action::Caller>,
}

/// The gate reads it apart from the configuration, so no token enters the digest of that.
#[derive(Clone)]
pub struct TokenFile(pub PathBuf);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Caller {
    /// A file with its token, or with one on each line while they are rotated.
    #[serde(default)]
    token_file: Optional<String>,
    /// The JWTs that are its own.
    #[serde(default)]
    jwt: Optional<JwtKeys>,
    /// The client certificates that are its own.
    #[serde(default)]
    certificate: Optional<CertificateKeys>,
    /// What kind of caller it is, in words of your own. Part of its identity.
    #[serde(default, rename = "type")]
    kind: Optional<String>,
    /// Whom it belongs to. Part of its identity.
    #[serde(default)]
    tenant: Optional<String>,
    /// Who controls it. A `pass` from this domain counts for nothing on its calls.
    #[serde(default)]
    domain: Optional<String>,
    /// The approvers who stand behind it, and so cannot approve its calls.
    #[serde(default)]
    acts_for: Optional<List>,
    /// A PEM file with the public key that checks its delegations.
    #[serde(default)]
    key: Optional<String>,
}

pub(super) type Section = Optional<Option<BTreeMap<At<String>, Caller>>>;

/// Adds the callers to `trust`, which has every issuer by now. With `certified`, listeners ask for certificates.
pub(super) fn check(
    section: &Section,
    captured: Option<&At<String>>,
    providers: Vec<At<Arc<Provider>>>,
    certified: bool,
    trust: &mut Trust,
    source: &Source,
) -> Result<Option<Logins>, Problem> {
    let Some(section) = &**section else {
        let unused = "without `callers`, anyone may call and no JWT is checked: add a caller with `jwt`";
        return providers.first().map_or(Ok(None), |provider| provider.refuse(unused));
    };
    // Taking the last caller out must not open the gate to everyone.
    let Some(callers) = section.value.as_ref().filter(|callers| !callers.is_empty()) else {
        return section.refuse("`callers` names nobody: add one, or remove the key to let anyone call");
    };
    captured.map(|name| name.among("caller", callers.keys().map(|known| known.as_str()))).transpose()?;
    let (mut logins, mut profiles, mut owners) = (Logins::default(), Vec::new(), HashMap::new());
    let mut spellings = HashMap::new();
    logins.providers.extend(providers.into_iter().map(|provider| provider.value));
    for (name, keys) in callers {
        let profile = keys.profile(name, trust, source)?;
        // A `deny` for one spelling would miss the other.
        for (key, text) in [("type", &keys.kind), ("tenant", &keys.tenant)] {
            let Some(text) = &**text else { continue };
            let first = *spellings.entry((key, text.to_lowercase())).or_insert(text.as_str());
            if first != text.as_str() {
                return text.refuse(format!("`{}` and `{first}` would count as two {key}s: spell both alike", **text));
            }
        }
        let caller = || profile.caller.clone();
        if captured == Some(name) {
            logins.captured = Some(caller());
        } else if keys.token_file.is_none() && keys.jwt.is_none() && keys.certificate.is_none() {
            return name.refuse("nothing identifies this caller: give `token_file`, `jwt` or `certificate`");
        }
        if let Some(file) = &*keys.token_file {
            let (checked, tokens) = TokenFile::check(file, source)?;
            let mut others = tokens.into_iter().filter_map(|token| owners.insert(token, name.as_str()));
            if let Some(other) = others.find(|other| *other != name.as_str()) {
                return file.refuse(format!("`{}` and `{other}` have the same token: give each its own", **name));
            }
            logins.tokens.push((caller(), checked));
        }
        if let Some(jwt) = &*keys.jwt {
            logins.jwts.push((caller(), jwt.check(&logins.providers, source)?));
        }
        if let Some(certificate) = &*keys.certificate {
            if !certified {
                return certificate.refuse("no client is asked for a certificate: add `client_ca` under `tls`");
            }
            logins.certificates.push((caller(), providers::certificate(certificate, source)?));
        }
        if let Some(file) = &*keys.key {
            super::grants::requester(&profile.caller, file, trust, source)?;
        }
        profiles.push(profile);
    }
    trust.callers = Callers::new(profiles);
    Ok(Some(logins))
}

impl TokenFile {
    /// One on each line. No error quotes one.
    pub fn tokens(&self) -> io::Result<Vec<String>> {
        let text = read_text(&self.0)?;
        let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
        // A comment or a label must never become a token that anyone could guess.
        let token = |line: &str| match line.bytes().all(|byte| byte.is_ascii_graphic()) && !line.starts_with('#') {
            true => Ok(line.into()),
            false => Err(io::Error::other("each line is one token of printable ASCII, with no spaces or comments")),
        };
        let tokens = lines.map(token).collect::<io::Result<Vec<_>>>()?;
        if tokens.is_empty() { Err(io::Error::other("the file is empty")) } else { Ok(tokens) }
    }

    pub(super) fn check(file: &At<String>, source: &Source) -> Result<(Self, Vec<String>), Problem> {
        let checked = Self(source.resolve(file)?);
        match checked.tokens() {
            Ok(tokens) => Ok((checked, tokens)),
            // A caller that loads the configuration, as `holdpoint run` does, should not be able to read the others'.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok((checked, Vec::new())),
            // The value is not quoted back, since it may be the token itself.
            Err(error) => file.refuse(format!("cannot read the token ({error}); the path is relative to this file")),
        }
    }
}

impl Caller {
    fn profile(&self, name: &At<String>, trust: &Trust, source: &Source) -> Result<Profile, Problem> {
        if name.as_str() == action::Caller::GITHUB {
            return name.refuse("`github` is the gate's own name in deployments: take another, such as `github-ci`");
        }
        let kind = self.kind.as_ref().map(part).transpose()?.unwrap_or_default();
        let tenant = self.tenant.as_ref().map(At::as_name).transpose()?.unwrap_or_default();
        let domain = self
            .domain
            .as_ref()
            .map(|domain| super::trust::check_domain(trust, domain, domain.as_name()?).map(|()| domain.value.clone()));
        let approvers = trust.approvers.iter().map(|approver| approver.name.as_str());
        let acts_for = self.acts_for.items(source).into_iter();
        let acts_for = acts_for.map(|person| person.among("approver", approvers.clone()).map(|()| person.value));
        Ok(Profile {
            caller: action::Caller::new(part(name)?, kind, tenant),
            domain: domain.transpose()?,
            acts_for: acts_for.collect::<Result<_, _>>()?,
        })
    }
}

fn part(text: &At<String>) -> Result<&str, Problem> {
    if text.contains(action::Caller::SEPARATORS) {
        return text.refuse("a caller's name or type has no `:` or `@`, which join the parts of its identity");
    }
    text.as_name()
}

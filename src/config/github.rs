//! The `github` section, and a collector's `github` key.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ring::signature::RsaKeyPair;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Credential, Problem, Source, Upstream,
    collectors::Context,
    probe_keys::template,
    tls::UpstreamTls,
    upstreams,
    yaml::{At, List, Optional, Span},
};
use crate::{
    action::Digest,
    policy::{Pattern, Template},
    protocol::deployment::{UPSTREAM, is_repository},
};

pub struct GitHub {
    /// The only host that is ever called. Its name is the upstream of deployments.
    pub api: Arc<Upstream>,
    pub auth: Auth,
    /// Set if the gate serves a deployment protection rule.
    pub webhook_secret: Option<Credential>,
}

pub enum Auth {
    /// Enough for a public repository's check runs.
    Anonymous,
    Token(Credential),
    App {
        id: String,
        key: Box<RsaKeyPair>,
    },
}

pub struct Checks {
    pub repo: Template,
    /// The slugs of the apps whose check runs count.
    pub apps: Vec<String>,
    pub wanted: Vec<Check>,
    pub poll: Duration,
    /// How long runs may stay pending.
    pub timeout: Duration,
}

pub struct Check {
    pub name: Pattern,
    pub domain: String,
    pub observer: String,
}

/// How the gate reaches GitHub, for check runs and for deployment protection.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "GitHub")]
pub(super) struct Section {
    /// Default: https://api.github.com. GitHub Enterprise Server has it at https://HOST/api/v3.
    api: Optional<String>,
    /// A file with a token that may read checks.
    token_file: Optional<String>,
    /// In place of `token_file`: an environment variable with the token.
    token_env: Optional<String>,
    /// In place of a token: a GitHub App's client id or app id.
    app_id: Optional<String>,
    /// With `app_id`: the PEM file with the App's private key.
    app_key: Optional<String>,
    /// A file with the App's webhook secret. It turns on deployment protection, at /.holdpoint/github.
    webhook_secret_file: Optional<String>,
    /// In place of `webhook_secret_file`: an environment variable with the secret.
    webhook_secret_env: Optional<String>,
    tls: Optional<UpstreamTls>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckRuns {
    /// As `owner/name`.
    repo: At<String>,
    /// The control domain of each check that must succeed, by its name or a glob.
    checks: At<BTreeMap<At<String>, At<String>>>,
    /// The slugs of the apps whose check runs count. Default: github-actions.
    #[serde(default)]
    apps: Optional<List>,
    /// How often to look while runs are pending. Default: 10s.
    #[serde(default)]
    poll: Optional<Span>,
}

impl At<Section> {
    pub(super) fn check(&self, source: &Source) -> Result<GitHub, Problem> {
        let url = self.api.as_ref().cloned().unwrap_or_else(|| self.with("https://api.github.com".into()));
        let api = Upstream { name: UPSTREAM.into(), ..upstreams::unnamed(&url, &self.tls, source)? };
        let token = Credential::from_keys(&self.token_file, &self.token_env, source)?;
        Credential::check_bearer(&self.token_file, source)?;
        let auth = match (token, &*self.app_id, &*self.app_key) {
            (token, None, None) => token.map_or(Auth::Anonymous, Auth::Token),
            (None, Some(id), Some(key)) => Auth::App { id: id.as_name()?.into(), key: Box::new(rsa_key(key, source)?) },
            _ => return self.refuse("give a token, or else both `app_id` and `app_key`"),
        };
        let webhook_secret = Credential::from_keys(&self.webhook_secret_file, &self.webhook_secret_env, source)?;
        if webhook_secret.is_some() && !matches!(auth, Auth::App { .. }) {
            return self
                .refuse("only a GitHub App can answer its deployment protection rule: give `app_id` and `app_key`");
        }
        Ok(GitHub { api: Arc::new(api), auth, webhook_secret })
    }
}

impl At<CheckRuns> {
    /// Also gives the digest of what it asks.
    pub(super) fn check(
        &self,
        collector: &str,
        timeout: &Optional<Span>,
        context: &Context<'_>,
    ) -> Result<(Checks, Digest), Problem> {
        let Some(github) = context.github else {
            return self
                .refuse("say how to reach GitHub, as with `github: { token_env: GITHUB_TOKEN }` at the top level");
        };
        let repo = template(&self.repo)?;
        if repo.fixed().is_some_and(|repo| !is_repository(repo)) {
            return self.repo.refuse("write a repository as `owner/name`");
        }
        if self.checks.is_empty() {
            return self.checks.refuse("name the checks and their domains, as in `{ tests: build, scan: security }`");
        }
        let check = |(name, domain): (&At<String>, &At<String>)| {
            let pattern = Pattern::name(name.as_name()?).map_err(|why| name.problem(why))?;
            Ok(Check { name: pattern, domain: domain.as_name()?.into(), observer: format!("{collector}/{}", **name) })
        };
        let apps: Vec<_> = self.apps.some_items(context.source)?.iter().map(|app| app.to_lowercase()).collect();
        let checks = Checks {
            repo,
            apps: if apps.is_empty() { vec!["github-actions".into()] } else { apps },
            wanted: self.checks.iter().map(check).collect::<Result<_, Problem>>()?,
            poll: self.poll.above_zero()?.unwrap_or(Duration::from_secs(10)),
            timeout: timeout.above_zero()?.unwrap_or(Duration::from_mins(30)),
        };
        let names: Vec<_> = self.checks.keys().map(|name| name.as_str()).collect();
        let definition = json!([github.api.url.to_string(), *self.repo, checks.apps, names]);
        Ok((checks, Digest::of(definition.to_string().as_bytes())))
    }
}

fn rsa_key(file: &At<String>, source: &Source) -> Result<RsaKeyPair, Problem> {
    let key = match PrivateKeyDer::from_pem_slice(source.read(file)?.as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(der)) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
        _ => None,
    };
    key.ok_or_else(|| file.problem("this file holds no RSA private key: give the `.pem` that GitHub made for the App"))
}

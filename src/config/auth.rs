//! An upstream's `auth`: the credential that the gate adds to its calls.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderName, header};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Credential, Problem, Source, Upstream,
    tls::UpstreamTls,
    upstreams::unnamed,
    yaml::{At, List, Optional},
};
use crate::action::excerpt;

#[derive(Clone)]
pub struct Auth {
    pub header: HeaderName,
    /// With one, the token is the password of Basic authentication.
    pub username: Option<String>,
    pub token: Token,
}

#[derive(Clone)]
pub enum Token {
    Kept(Credential),
    Fetched(Arc<OAuth>),
}

pub struct OAuth {
    pub server: Arc<Upstream>,
    pub client_id: String,
    pub client_secret: Credential,
    pub secret_in: SecretIn,
    /// The form's fields, besides the grant type and the client's own.
    pub params: Vec<(String, String)>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SecretIn {
    /// As Basic authentication.
    #[default]
    Header,
    /// As fields of the form.
    Body,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Auth")]
pub(super) struct AuthKeys {
    /// A file with a token, which is sent as `Authorization: Bearer`. It is read for each call.
    token_file: Optional<String>,
    /// In place of `token_file`: an environment variable with the token.
    token_env: Optional<String>,
    /// In place of `token_file`: fetch tokens with OAuth client credentials.
    oauth: Optional<OAuthKeys>,
    /// Another header for the token, which then goes without `Bearer`.
    token_header: Optional<String>,
    /// Send the token as this user's password, in Basic authentication.
    username: Optional<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "OAuth")]
struct OAuthKeys {
    token_url: At<String>,
    client_id: At<String>,
    /// A file with the client's secret.
    #[serde(default)]
    client_secret_file: Optional<String>,
    /// In place of `client_secret_file`: an environment variable with the secret.
    #[serde(default)]
    client_secret_env: Optional<String>,
    /// Where the token server wants the client's id and secret. Default: header.
    #[serde(default)]
    secret_in: SecretIn,
    #[serde(default)]
    scopes: Optional<List>,
    /// More fields for the token request, such as `audience` or `resource`.
    #[serde(default)]
    params: BTreeMap<String, String>,
    /// With an `https` `token_url`.
    #[serde(default)]
    tls: Optional<UpstreamTls>,
}

pub(super) fn check(keys: &At<AuthKeys>, source: &Source) -> Result<Auth, Problem> {
    let token = match (Credential::from_keys(&keys.token_file, &keys.token_env, source)?, &*keys.oauth) {
        (Some(credential), None) => Token::Kept(credential),
        (None, Some(oauth)) => Token::Fetched(Arc::new(check_oauth(oauth, source)?)),
        _ => return keys.refuse("give one of `token_file`, `token_env` and `oauth`"),
    };
    if let Some(name) = keys.username.as_ref().filter(|name| name.contains(':')) {
        return name.refuse("a user's name has no `:`: the password belongs in `token_file` or `token_env`");
    }
    let header = keys.token_header.as_ref().map(|name| {
        let unfit = |_| name.problem("this is not the name of a header: write one such as `x-api-key`");
        let header = HeaderName::try_from(name.as_str()).map_err(unfit)?;
        if [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION].contains(&header) {
            return name.refuse(format!("{} frames the request, and cannot carry a token", excerpt(name)));
        }
        Ok(header)
    });
    let username = keys.username.as_ref().map(|name| name.value.clone());
    let header = header.transpose()?.unwrap_or(header::AUTHORIZATION);
    if header == header::AUTHORIZATION && username.is_none() {
        Credential::check_bearer(&keys.token_file, source)?;
    }
    Ok(Auth { header, username, token })
}

fn check_oauth(keys: &At<OAuthKeys>, source: &Source) -> Result<OAuth, Problem> {
    let Some(client_secret) = Credential::from_keys(&keys.client_secret_file, &keys.client_secret_env, source)? else {
        return keys.refuse("give `client_secret_file` or `client_secret_env`");
    };
    let own = ["grant_type", "client_id", "client_secret", "scope"];
    if let Some(name) = own.iter().find(|name| keys.params.contains_key(**name)) {
        return keys.refuse(format!("`{name}` comes from the other keys of `oauth`: remove it from `params`"));
    }
    let scopes = keys.scopes.texts(source);
    let scope = (!scopes.is_empty()).then(|| ("scope".into(), scopes.join(" ")));
    Ok(OAuth {
        server: Arc::new(unnamed(&keys.token_url, &keys.tls, source)?),
        client_id: keys.client_id.value.clone(),
        client_secret,
        secret_in: keys.secret_in,
        params: keys.params.clone().into_iter().chain(scope).collect(),
    })
}

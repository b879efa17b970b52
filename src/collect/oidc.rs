//! The gate's own requests to an OpenID provider: discovery, and trading a code for checked claims.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Uri, header};
use jiff::Timestamp;
use percent_encoding::utf8_percent_encode;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::request::{JSON, read, send};
use crate::{
    action::{Digest, excerpt},
    authority::KeySet,
    config::{Credential, Oidc, Upstream, is_exposed},
    policy::UNRESERVED,
    upstream::Route,
};

/// What a provider says of itself.
#[derive(Deserialize)]
pub struct Discovered {
    issuer: String,
    pub authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

/// A code, with what was sent when it was asked for.
pub struct Redemption<'a> {
    pub code: &'a str,
    pub verifier: &'a str,
    pub nonce: &'a str,
    pub redirect_uri: &'a str,
}

pub struct Identified {
    /// Of the ID token, which goes no further, since another service might take it for a credential.
    pub token: Digest,
    /// The ID token's, and where it lacks the name or the groups, those of the UserInfo endpoint.
    pub claims: Value,
}

impl Discovered {
    pub async fn fetch(oidc: &Oidc) -> Result<Self, String> {
        let url = format!("{}/.well-known/openid-configuration", oidc.issuer.trim_end_matches('/'));
        let found: Self = parse(&ask(oidc, &url, None, None).await?, "discovery document")?;
        if found.issuer != oidc.issuer {
            return Err(format!("it calls itself {}, and `issuer` must be exactly that", excerpt(&found.issuer)));
        }
        address(oidc, &found.authorization_endpoint).map(|_| found)
    }

    /// Checks the ID token as section 3.1.3.7 of OpenID Connect Core asks, but for `auth_time`.
    pub async fn identify(&self, oidc: &Oidc, with: Redemption<'_>, now: Timestamp) -> Result<Identified, String> {
        let Tokens { id_token, access_token } = self.redeem(oidc, &with).await?;
        // Sign-ins are few, so the keys are fetched for each: a new one counts at once, and a withdrawn one does not.
        let keys = KeySet::parse(&ask(oidc, &self.jwks_uri, None, None).await?)?;
        let verified = keys.verify(id_token.as_bytes(), &oidc.issuer, std::slice::from_ref(&oidc.client_id), now);
        let mut claims = verified.map_err(|why| format!("its ID token is refused, since {why}"))?.claims;
        let is_trusted = |it: &&Value| oidc.other_audiences.iter().chain([&oidc.client_id]).any(|own| *it == own);
        if let Some(other) = claims["aud"].as_array().into_iter().flatten().find(|it| !is_trusted(it)) {
            let other = excerpt(other.as_str().unwrap_or_default());
            return Err(format!("its ID token is also for {other}, which is not under `other_audiences`"));
        }
        if claims["nonce"] != with.nonce || claims.get("azp").is_some_and(|party| *party != oidc.client_id) {
            return Err("its ID token is for another sign-in".into());
        }
        if claims["iss"] != oidc.issuer || !claims["iat"].is_number() {
            return Err("its ID token lacks `iat`, or has several issuers".into());
        }
        let lacking = [&oidc.name_claim, &oidc.groups_claim].into_iter().filter(|name| claims[name].is_null());
        let mut lacking: Vec<_> = lacking.map(String::as_str).collect();
        if let (Some(url), Some(token), false) = (&self.userinfo_endpoint, access_token, lacking.is_empty()) {
            let bearer = Credential::header("Bearer ", &token)?;
            let mut more: Map<_, _> = parse(&ask(oidc, url, Some(bearer), None).await?, "UserInfo answer")?;
            if more.get("sub") != claims.get("sub") {
                return Err("its UserInfo answer is about someone else".into());
            }
            lacking.extend(lacking.contains(&"email").then_some("email_verified"));
            lacking.into_iter().for_each(|name| claims[name] = more.remove(name).unwrap_or_default());
        }
        Ok(Identified { token: Digest::of(id_token.as_bytes()), claims })
    }

    async fn redeem(&self, oidc: &Oidc, with: &Redemption<'_>) -> Result<Tokens, String> {
        let secret = oidc.client_secret.as_ref().map(Credential::reveal).transpose();
        let secret = secret.map_err(|why| format!("the client's secret is missing, since {why}"))?;
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", with.code),
            ("code_verifier", with.verifier),
            ("redirect_uri", with.redirect_uri),
        ];
        let takes = |method| self.token_endpoint_auth_methods_supported.iter().any(|it| it == method);
        let basic = match &secret {
            Some(secret) if takes("client_secret_basic") || !takes("client_secret_post") => {
                let pair = [&oidc.client_id, secret].map(|it| utf8_percent_encode(it, UNRESERVED).to_string());
                Some(Credential::header("Basic ", &BASE64_STANDARD.encode(pair.join(":")))?)
            }
            secret => {
                fields.push(("client_id", &oidc.client_id));
                fields.extend(secret.as_deref().map(|secret| ("client_secret", secret)));
                None
            }
        };
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        parse(&ask(oidc, &self.token_endpoint, basic, Some(form)).await?, "answer to the code")
    }
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: Option<String>,
}

/// Plain HTTP is only for a provider that is itself on loopback.
fn address(oidc: &Oidc, url: &str) -> Result<Uri, String> {
    let is_safe =
        |url: &Uri| url.scheme_str() == Some("https") || (url.scheme() == oidc.server.url.scheme() && !is_exposed(url));
    url.parse().ok().filter(is_safe).ok_or_else(|| format!("its address {} is not `https`", excerpt(url)))
}

async fn ask(oidc: &Oidc, url: &str, credential: Option<HeaderValue>, form: Option<String>) -> Result<Bytes, String> {
    const PATIENCE: Duration = Duration::from_secs(10);
    const FORM: HeaderValue = HeaderValue::from_static("application/x-www-form-urlencoded");
    let mut origin = address(oidc, url)?.into_parts();
    let target = origin.path_and_query.replace(http::uri::PathAndQuery::from_static("/"));
    let target = target.as_ref().map_or("/", |it| it.as_str());
    let server = Upstream { url: Uri::from_parts(origin).map_err(|why| why.to_string())?, ..oidc.server.clone() };
    let mut headers = HeaderMap::from_iter([(header::ACCEPT, JSON)]);
    headers.extend(credential.map(|value| (header::AUTHORIZATION, value)));
    headers.extend(form.as_ref().map(|_| (header::CONTENT_TYPE, FORM)));
    let (route, method) = (Route::new(Arc::new(server)), if form.is_some() { Method::POST } else { Method::GET });
    let exchange = async {
        let (head, body) = send(&route, method, target, headers, form.unwrap_or_default().into()).await?.into_parts();
        read(body, 1 << 20).await.map(|body| (head.status, body))
    };
    let answer = tokio::time::timeout(PATIENCE, exchange).await.map_err(|_| "its server gave no answer in time")?;
    match answer.map_err(|why| why.to_string())? {
        (status, body) if status.is_success() => Ok(body),
        (status, body) => {
            let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
            let error = answer["error"].as_str().map(|code| format!(" and {}", excerpt(code))).unwrap_or_default();
            Err(format!("it answered {status}{error} at {}", excerpt(target)))
        }
    }
}

/// Only a missing member is named, since another error could quote a token.
fn parse<T: DeserializeOwned>(body: &[u8], what: &str) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| match error.to_string() {
        why if why.starts_with("missing field") => format!("its {what} has a {why}"),
        _ => format!("its {what} is not the JSON that OpenID Connect describes"),
    })
}

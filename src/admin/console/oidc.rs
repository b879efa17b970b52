//! Signing in by OpenID Connect: the authorization code flow, with PKCE, state and nonce.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Extension, Json,
    extract::{Query, RawQuery, State, rejection::JsonRejection},
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderMap, StatusCode};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Console, Failure, Shared, Visitor,
    member::Member,
    orders::Statement,
    parts::{field, url},
    session::{SetCookie, landing},
    slips::random,
};
use crate::{
    action::{Digest, excerpt},
    admin::json_body,
    authority::{Approvers, challenge},
    collect::oidc::{Discovered, Identified, Redemption},
    config::{Config, Oidc},
    proxy::ApiError,
};

/// A browser that is away at the provider. It keeps this in a cookie.
#[derive(Serialize, Deserialize)]
pub(super) struct Flow {
    state: String,
    verifier: String,
    nonce: String,
    next: String,
    /// The nonce is a statement's hash.
    signs: bool,
}

/// The last answer to discovery, with its time and the digest of the configuration that asked.
pub(super) type Discovery = tokio::sync::Mutex<Option<(Result<Arc<Discovered>, String>, Instant, Digest)>>;

#[derive(Deserialize)]
pub(super) struct Start {
    #[serde(default)]
    next: String,
}

pub(super) async fn start(State(console): Shared, Query(start): Query<Start>) -> Result<Response, Failure> {
    let (cookie, target) = console.send_to_provider(&start.next, None).await?;
    Ok((cookie, Redirect::to(&target)).into_response())
}

pub(super) async fn callback(
    State(console): Shared,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let query = query.unwrap_or_default();
    let flow = console.flow(&query, &headers)?;
    if flow.signs {
        // The page has kept the statement, which a cookie has no room for, and posts it with this answer.
        return Ok(Redirect::to(&format!("{}#{query}", flow.next)).into_response());
    }
    let (member, _) = console.identify(&console.gate.loaded().config, &flow, &query).await?;
    tracing::info!(member = member.name, "signed in to the console");
    console.admit(&Visitor::Member(member), &flow.next, &headers).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Confirming {
    slip: String,
    /// The query with which the provider sent the browser back.
    answer: String,
}

/// Carries out a statement whose hash is the nonce of a fresh sign-in.
pub(super) async fn confirm(
    State(console): Shared,
    Extension(visitor): Extension<Visitor>,
    headers: HeaderMap,
    body: Result<Json<Confirming>, JsonRejection>,
) -> Result<StatusCode, ApiError> {
    /// By which the provider's clock may be behind.
    const SKEW: SignedDuration = SignedDuration::from_secs(10);
    /// From signing in to coming back.
    const RETURN: SignedDuration = SignedDuration::from_mins(2);
    let (Confirming { slip, answer }, loaded) = (json_body(body)?, console.gate.loaded());
    let (config, flow) = (&loaded.config, console.flow(&answer, &headers)?);
    let statement = Statement::read(console.confirmations.get(&slip), console.confirmations.lifetime, &console)?;
    let flow = Flow { nonce: challenge(&statement.text), ..flow };
    let (member, Identified { token, claims }) = console.identify(config, &flow, &answer).await?;
    if !matches!(visitor, Visitor::Member(asker) if asker.subject == member.subject) {
        return Err(refusal("someone else signed in than the person who saw the page").into());
    }
    let earliest = (statement.signed_at() - SKEW).max(console.gate.now() - RETURN);
    if claims["auth_time"].as_f64().is_none_or(|at| at < earliest.as_second() as f64) {
        return Err(refusal("the provider's `auth_time` does not show that it has just asked you").into());
    }
    let asked = statement.groups(&console)?;
    let team = member.teams(config).min_by_key(|team| !asked.contains(team));
    let team = team.ok_or_else(|| refusal("you are in no group under `approvers`"))?;
    let kept = ["iss", "sub", "aud", "nonce", "auth_time", "acr", "amr"];
    let kept: serde_json::Map<_, _> =
        kept.iter().filter_map(|&it| Some((it.into(), claims.get(it)?.clone()))).collect();
    let key = Approvers::team_key(&configured(config)?.issuer, team);
    let proof = json!({ "id_token": token, "claims": kept, "group": team });
    statement.carry_out(&console, member.name.clone(), key, proof).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl Console {
    /// The cookie that ties a new flow to this browser, and where to send the browser.
    pub(super) async fn send_to_provider(
        &self,
        next: &str,
        statement: Option<&str>,
    ) -> Result<(SetCookie, String), Failure> {
        let loaded = self.gate.loaded();
        let (oidc, provider) = (configured(&loaded.config)?, self.discover(&loaded.config).await?);
        let (nonce, signs) = (statement.map_or_else(random, challenge), statement.is_some());
        let flow = Flow { state: random(), verifier: random(), nonce, next: landing(next), signs };
        let (pkce, back) = (challenge(&flow.verifier), self.redirect_uri());
        let mut query = vec![
            ("response_type", "code"),
            ("client_id", &oidc.client_id),
            ("redirect_uri", &back),
            ("scope", &oidc.scopes),
            ("state", &flow.state),
            ("nonce", &flow.nonce),
            ("code_challenge", &pkce),
            ("code_challenge_method", "S256"),
        ];
        query.extend([("prompt", "login"), ("max_age", "0")].into_iter().filter(|_| signs));
        Ok((self.set_cookie(FLOW, self.flows.issue(&flow)), url(&provider.authorization_endpoint, &query)))
    }

    fn redirect_uri(&self) -> String {
        self.site().origin + "/console/oidc/callback"
    }

    /// Anyone can begin to sign in, and must not thereby flood the provider.
    async fn discover(&self, config: &Config) -> Result<Arc<Discovered>, Failure> {
        let mut last = self.discovery.lock().await;
        let kept = last.take().filter(|(answer, at, asker)| {
            *asker == config.digest && at.elapsed() < Duration::from_secs(if answer.is_ok() { 300 } else { 2 })
        });
        let (answer, ..) = last.insert(match kept {
            Some(kept) => kept,
            None => (Discovered::fetch(configured(config)?).await.map(Arc::new), Instant::now(), config.digest),
        });
        answer.clone().map_err(|why| Failure(StatusCode::BAD_GATEWAY, format!("the provider cannot be used: {why}")))
    }

    /// The flow that the provider's `answer` belongs to.
    fn flow(&self, answer: &str, headers: &HeaderMap) -> Result<Flow, Failure> {
        let flow = self.cookie(FLOW, headers).and_then(|slip| self.flows.get(&slip));
        flow.filter(|flow| field(answer.as_bytes(), "state").as_ref() == Some(&flow.state))
            .ok_or_else(|| refusal("it was not begun in this browser, or took over ten minutes"))
    }

    async fn identify(&self, config: &Config, flow: &Flow, answer: &str) -> Result<(Member, Identified), Failure> {
        let (oidc, said) = (configured(config)?, |name| field(answer.as_bytes(), name));
        if said("iss").is_some_and(|issuer| issuer != oidc.issuer) {
            return Err(refusal("another provider answered"));
        }
        let denied = || refusal(&format!("the provider answered {}", excerpt(&said("error").unwrap_or_default())));
        let (code, redirect_uri) = (&said("code").ok_or_else(denied)?, &self.redirect_uri());
        let redemption = Redemption { code, verifier: &flow.verifier, nonce: &flow.nonce, redirect_uri };
        let identified = self.discover(config).await?.identify(oidc, redemption, self.gate.now()).await;
        let identified = identified.map_err(|why| refusal(&format!("the provider was asked, and {why}")))?;
        Ok((Member::of(&identified.claims, oidc).map_err(|why| refusal(&why))?, identified))
    }
}

const FLOW: &str = "flow";

fn configured(config: &Config) -> Result<&Oidc, Failure> {
    config.oidc.as_ref().ok_or_else(|| Failure(StatusCode::NOT_FOUND, "this gate has no `oidc`".into()))
}

fn refusal(why: &str) -> Failure {
    Failure(StatusCode::FORBIDDEN, format!("the sign-in failed: {why}"))
}

//! Signing in and out. A session is a signed cookie, so any replica serves it; only its end is journaled.

use axum::{
    Json,
    extract::{Query, Request, State, rejection::JsonRejection},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use http::{HeaderMap, StatusCode, header};
use maud::html;
use serde::{Deserialize, Serialize};

use super::{Console, Failure, Shared, member::Member, parts};
use crate::{
    action::Id,
    admin::{Api, json_body},
};

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Link {
    /// Signs one browser in, within two minutes.
    pub url: String,
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkRequest {
    /// The case to open, in place of the inbox.
    pub case: Option<Id>,
}

/// For whoever has shown the admin token.
pub async fn link(State(console): Shared, body: Result<Json<LinkRequest>, JsonRejection>) -> Api<Link> {
    let slip =
        console.links.issue(&json_body(body)?.case.map_or("/console/".into(), |id| format!("/console/cases/{id}")));
    Ok(Json(Link { url: format!("{}/console/sign-in?slip={slip}", console.site().origin) }))
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Visitor {
    /// Came by a link from `holdpoint console`, and so may be an agent.
    Local,
    Member(Member),
}

pub(super) type SetCookie = [(header::HeaderName, String); 1];

impl Console {
    pub(super) fn visitor(&self, headers: &HeaderMap) -> Option<Visitor> {
        self.sessions.get(&self.cookie(SESSION, headers)?).filter(|visitor| match visitor {
            Visitor::Local => true,
            Visitor::Member(member) => member.may_look(&self.gate.loaded().config),
        })
    }

    /// Ends the session that the browser had, which it could no longer sign out.
    pub(super) async fn admit(&self, visitor: &Visitor, next: &str, headers: &HeaderMap) -> Result<Response, Failure> {
        self.end_session(headers).await?;
        Ok((self.set_cookie(SESSION, self.sessions.issue(visitor)), Redirect::to(&landing(next))).into_response())
    }

    pub(super) fn cookie(&self, purpose: &str, headers: &HeaderMap) -> Option<String> {
        let name = self.cookie_name(purpose);
        let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        lines.flat_map(Cookie::split_parse).flatten().find(|it| it.name() == name).map(|it| it.value().into())
    }

    pub(super) fn set_cookie(&self, purpose: &str, value: String) -> SetCookie {
        // Lax, so that a link in a notice opens its case. No GET changes anything.
        let cookie = Cookie::build((self.cookie_name(purpose), value)).path("/console").same_site(SameSite::Lax);
        [(header::SET_COOKIE, cookie.http_only(true).secure(self.site().origin.starts_with("https:")).to_string())]
    }

    async fn end_session(&self, headers: &HeaderMap) -> Result<(), Failure> {
        self.sessions.take(&self.cookie(SESSION, headers).unwrap_or_default()).await?;
        Ok(())
    }

    /// Cookies know no ports, and two gates may share a host.
    fn cookie_name(&self, purpose: &str) -> String {
        format!("holdpoint-{purpose}-{:.8}", blake3::hash(self.site().origin.as_bytes()).to_hex().as_str())
    }
}

pub(super) async fn require(State(console): Shared, mut request: Request, next: Next) -> Result<Response, Failure> {
    // Another replica may just have signed it out. A stranger gets no turn at the ledger.
    if console.visitor(request.headers()).is_some() {
        console.gate.ledger().catch_up().await?;
    }
    let Some(visitor) = console.visitor(request.headers()) else {
        return Ok(ask(&console, request.uri().path_and_query().map_or("", |it| it.as_str()), None));
    };
    request.extensions_mut().insert(visitor);
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
pub(super) struct Arrival {
    #[serde(default)]
    slip: String,
}

pub(super) async fn sign_in(
    State(console): Shared,
    Query(arrival): Query<Arrival>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    Ok(match console.links.take(&arrival.slip).await? {
        Some(next) => console.admit(&Visitor::Local, &next, &headers).await?,
        None => ask(&console, "", Some("That link has been used, or is over two minutes old.")),
    })
}

pub(super) async fn sign_out(State(console): Shared, headers: HeaderMap) -> Result<(SetCookie, Redirect), Failure> {
    console.end_session(&headers).await?;
    Ok((console.set_cookie(SESSION, String::new()), Redirect::to("/console/")))
}

/// The page to go on to: the one that was asked for if it is the console's, or else the inbox.
pub(super) fn landing(asked: &str) -> String {
    const PAGES: [&str; 7] = ["cases", "tool", "history", "shadow", "why", "pauses", "passkeys"];
    const LONGEST: usize = 1024;
    let page = asked.strip_prefix("/console/").and_then(|rest| rest.split(['/', '?']).next());
    let is_plain = asked.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/?=&%+*-_.".contains(&byte));
    let climbs = asked.split('?').next().is_some_and(|path| path.contains(['.', '%']));
    let fits = page.is_some_and(|page| PAGES.contains(&page)) && is_plain && !climbs && asked.len() <= LONGEST;
    if fits { asked } else { "/console/" }.into()
}

const SESSION: &str = "session";

fn ask(console: &Console, next: &str, problem: Option<&str>) -> Response {
    let body = html! {
        @if let Some(problem) = problem { p.banner.warn { (problem) } }
        @if console.gate.loaded().config.oidc.is_some() {
            a.button.primary.block href=(parts::url("/console/oidc", &[("next", &landing(next))])) { "Sign in with your team" }
            p.quiet.small { "Or, with the gate’s admin token, run:" }
        } @else {
            p { "Run this beside the gate. It opens a browser that is signed in." }
        }
        pre.command { "holdpoint console" }
    };
    (StatusCode::UNAUTHORIZED, parts::bare("Sign in", body)).into_response()
}

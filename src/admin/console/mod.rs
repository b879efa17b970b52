//! The console: pages for people, under `/console/` on the operators' listener.
//!
//! A session lets one look. Whatever lets a call through takes a fresh signature, which `orders` asks for.

mod action;
mod case;
mod evidence;
mod grants;
mod guard;
mod history;
mod inbox;
mod member;
mod oidc;
mod orders;
mod parts;
mod passkeys;
mod pauses;
mod session;
mod shadow;
mod slips;
mod timeline;
mod tools;
mod why;

use std::sync::Arc;

use axum::{
    Router, middleware,
    response::Redirect,
    routing::{get, post},
};
use http::{StatusCode, header};
use parts::Failure;
use session::Visitor;
pub use session::{Link, LinkRequest, link};
use slips::Slips;

use crate::gate::Gate;

pub struct Console {
    gate: Arc<Gate>,
    /// Each with the page that it leads to.
    links: Slips<String>,
    sessions: Slips<Visitor>,
    /// Statements that wait for a passkey.
    challenges: Slips<String>,
    /// Statements that wait for a fresh sign-in.
    confirmations: Slips<String>,
    flows: Slips<oidc::Flow>,
    discovery: oidc::Discovery,
}

impl Console {
    pub fn new(gate: Arc<Gate>) -> Arc<Self> {
        Arc::new(Self {
            links: Slips::new(&gate, "holdpoint console links v1", 2),
            sessions: Slips::new(&gate, "holdpoint console sessions v1", 8 * 60),
            challenges: Slips::new(&gate, "holdpoint console challenges v1", 2),
            confirmations: Slips::new(&gate, "holdpoint console confirmations v1", 10),
            flows: Slips::new(&gate, "holdpoint console flows v1", 10),
            discovery: oidc::Discovery::default(),
            gate,
        })
    }

    /// Such a request gets the console's own Host and Origin checks, since a link from a chat must be let in.
    pub fn serves(path: &str) -> bool {
        path == "/console" || path.starts_with("/console/")
    }

    pub fn routes(self: Arc<Self>) -> Router {
        let asset =
            |media: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, media)], text));
        let missing = async || Failure(StatusCode::NOT_FOUND, "there is no such page".into());
        Router::new()
            .route("/console/", get(inbox::page))
            .route("/console/events", get(inbox::events))
            .route("/console/cases/{id}", get(case::page))
            .route("/console/tool", get(tools::page))
            .route("/console/history", get(history::page))
            .route("/console/shadow", get(shadow::page))
            .route("/console/why", get(why::page).post(why::page))
            .route("/console/pauses", get(pauses::page).post(pauses::pause))
            .route("/console/passkeys", get(passkeys::page))
            .route("/console/orders", post(orders::begin))
            .route("/console/orders/assertion", post(orders::finish))
            .route("/console/orders/sign-in", post(oidc::confirm))
            .route("/console/sign-out", post(session::sign_out))
            .route_layer(middleware::from_fn_with_state(self.clone(), session::require))
            // Only what follows is open to someone who has not signed in.
            .route("/console/sign-in", get(session::sign_in))
            .route("/console/oidc", get(oidc::start))
            .route("/console/oidc/callback", get(oidc::callback))
            .route("/console/console.css", asset("text/css; charset=utf-8", STYLE))
            .route("/console/console.js", asset("text/javascript; charset=utf-8", include_str!("assets/console.js")))
            .route("/console/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .route("/console", get(async || Redirect::to("/console/")))
            .route("/console/{*other}", get(missing))
            .layer(middleware::from_fn_with_state(self.clone(), guard::guard))
            .with_state(self)
    }
}

const STYLE: &str = concat!(include_str!("assets/console.css"), include_str!("assets/case.css"));

type Shared = axum::extract::State<Arc<Console>>;
type Page = Result<axum::response::Html<String>, Failure>;

/// Keeps reading and laying out off the threads that carry calls.
async fn aside(work: impl FnOnce() -> Page + Send + 'static) -> Page {
    tokio::task::spawn_blocking(work).await.map_err(Failure::internal)?
}

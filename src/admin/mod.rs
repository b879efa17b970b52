//! The operators' listener: health, metrics and receipts for anyone, and with the token, cases and orders.

mod console;
mod hook;
mod openapi;
mod passkeys;
mod pauses;
mod running;
mod tools;

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path, Query, Request, State, rejection::JsonRejection},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use console::Console;
pub use console::{Link, LinkRequest};
use http::{StatusCode, header, request::Parts};
use openapi::Routes;
pub use pauses::{PauseRequest, ResumeRequest};
pub use running::{Addresses, Running};
use serde::Deserialize;

use crate::{
    action::excerpt,
    authority::{Pause, SignedRevocation},
    evidence::Envelope,
    gate::{CaseView, Declined, Gate, PasskeyView, ToolView},
    ledger::record::Pin,
    proxy::{ApiError, receipts_route},
};

fn router(gate: Arc<Gate>, token: &str) -> Router {
    let (mut api, console) = (Routes::new(), Console::new(gate.clone()));
    let sync = async |State(gate): State<Arc<Gate>>| gate.sync().await.map_err(ApiError::from);
    let stop = async |State(gate): State<Arc<Gate>>| gate.stopping().cancel();
    let link = post(console::link).with_state(console.clone());

    api.get("/healthz", async || "ok\n", "Whether the process is alive");
    api.get("/readyz", ready, "Whether the gate should get traffic");
    api.get("/metrics", metrics, "Metrics, in Prometheus's text format");
    api.describe("post", "/.holdpoint/receipts", "File a receipt, or an array of them").takes::<Envelope>();
    api.get("/v1/cases", cases, "The open cases, oldest first").query::<Listing>().gives::<Vec<CaseView>>();
    api.get("/v1/cases/{id}", case, "One case in full").gives::<CaseView>();
    api.post("/v1/orders", order, "Carry out a signed order").takes::<Envelope>().gives::<CaseView>();
    api.post("/v1/revocations", revoke, "Withdraw a receipt").takes::<Envelope>().gives::<SignedRevocation>();
    api.get("/v1/pauses", pauses::list, "The pauses in force").gives::<Vec<Pause>>();
    api.post("/v1/pauses", pauses::pause, "Stop effects").takes::<PauseRequest>().gives::<Pause>();
    api.post("/v1/pauses/{id}/resume", pauses::resume, "End a pause").takes::<ResumeRequest>().gives::<Pause>();
    api.get("/v1/tools", tools::list, "The pinned tools").query::<tools::Listing>().gives::<Vec<Pin>>();
    api.get("/v1/tool", tools::show, "One pin, with its definitions").query::<tools::Named>().gives::<ToolView>();
    api.post("/v1/acceptances", tools::accept, "Release a changed tool").takes::<Envelope>().gives::<ToolView>();
    api.get("/v1/passkeys", passkeys::list, "The passkeys").gives::<Vec<PasskeyView>>();
    api.post("/v1/passkeys", passkeys::enrol, "File a signed enrolment").takes::<Envelope>().gives::<PasskeyView>();
    api.post("/v1/passkeys/{id}/remove", passkeys::remove, "Remove a passkey for good");
    api.add("post", "/v1/console/links", link, "Make a link that signs in").takes::<LinkRequest>().gives::<Link>();
    api.post("/v1/hooks/{agent}", hook::ask, "Ask for an agent's hook; 204 permits").query::<hook::Patience>();
    api.post("/v1/sync", sync, "Wait until every record so far is on disk");
    api.post("/v1/stop", stop, "Begin to shut down");

    let description = Json(api.description());
    let with_token = middleware::from_fn_with_state(blake3::hash(token.as_bytes()), authenticate);
    receipts_route()
        .route("/openapi.json", get(async move || description))
        .merge(api.open)
        .merge(api.operator.route_layer(with_token))
        .with_state(gate)
        .merge(console.routes())
}

type Api<T> = Result<Json<T>, ApiError>;

async fn authenticate(State(token): State<blake3::Hash>, request: Request, next: Next) -> Response {
    let sent = request.headers().get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    // Hashes compare in constant time.
    if sent.map(blake3::hash) == Some(token) {
        return next.run(request).await;
    }
    let error =
        ApiError(StatusCode::UNAUTHORIZED, "send the contents of data_dir/admin.token as a bearer token".into());
    ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}

/// The gate, once it has seen what other replicas have recorded: an operator who was just answered by one of them sees
/// the same here. For the handlers that read the ledger without a turn, or before theirs.
struct CaughtUp(Arc<Gate>);

impl FromRequestParts<Arc<Gate>> for CaughtUp {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, gate: &Arc<Gate>) -> Result<Self, Infallible> {
        // What needs the ledger fails by itself, and the rest should work without.
        let _away = gate.ledger().catch_up().await;
        Ok(Self(gate.clone()))
    }
}

async fn ready(State(gate): State<Arc<Gate>>) -> Result<&'static str, ApiError> {
    gate.unready().map_or(Ok("ready\n"), |why| Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, why)))
}

async fn metrics(State(gate): State<Arc<Gate>>) -> Result<impl IntoResponse, ApiError> {
    let text = gate.render_metrics().map_err(|why| ApiError(StatusCode::INTERNAL_SERVER_ERROR, why.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Listing {
    #[serde(default)]
    all: bool,
}

async fn cases(CaughtUp(gate): CaughtUp, Query(listing): Query<Listing>) -> Api<Vec<CaseView>> {
    Ok(Json(gate.cases(listing.all).await?))
}

async fn case(State(gate): State<Arc<Gate>>, Path(id): Path<String>) -> Api<CaseView> {
    let missing = || Declined::NotFound(format!("case {}", excerpt(&id)));
    Ok(Json(gate.case(id.parse().map_err(|_| missing())?).await?.ok_or_else(missing)?))
}

async fn order(State(gate): State<Arc<Gate>>, body: Result<Json<Envelope>, JsonRejection>) -> Api<CaseView> {
    Ok(Json(gate.order(&json_body(body)?).await?))
}

async fn revoke(CaughtUp(gate): CaughtUp, body: Result<Json<Envelope>, JsonRejection>) -> Api<SignedRevocation> {
    Ok(Json(gate.revoke(&json_body(body)?).await?))
}

fn json_body<T>(body: Result<Json<T>, JsonRejection>) -> Result<T, ApiError> {
    body.map(|Json(value)| value).map_err(|why| ApiError(why.status(), why.body_text()))
}

//! `/.holdpoint/`: what anyone who reaches a listener may do. Nothing here can approve a call.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::post::Post;
use crate::{
    action::excerpt,
    gate::{Authenticated, Declined, Gate, Posted},
    ledger::{
        self,
        record::{CallState, CaseState},
    },
    protocol::Refusal,
};

/// An error from one of the gate's own endpoints.
pub struct ApiError(pub StatusCode, pub String);

pub fn receipts_route() -> Router<Arc<Gate>> {
    Router::new()
        .route("/.holdpoint/receipts", post(receipts))
        .route("/.holdpoint/github", post(super::github::webhook))
        .route("/.holdpoint/grants", super::grants::route())
}

pub(super) fn router(gate: Arc<Gate>) -> Router {
    let unknown = async || {
        ApiError(
            StatusCode::NOT_FOUND,
            "there are /.holdpoint/receipts, /.holdpoint/grants and /.holdpoint/cases/ID".into(),
        )
    };
    receipts_route().route("/.holdpoint/cases/{id}", get(case)).fallback(unknown).with_state(gate)
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        (status, Json(json!({ "status": status.as_u16(), "message": message, "error": { "message": message } })))
            .into_response()
    }
}

impl From<ledger::Error> for ApiError {
    fn from(error: ledger::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, Box::<Refusal>::from(error).cause)
    }
}

impl From<Declined> for ApiError {
    fn from(declined: Declined) -> Self {
        let status = match declined {
            Declined::Ledger(error) => return error.into(),
            Declined::Unsigned(_) => StatusCode::FORBIDDEN,
            Declined::NotFound(_) => StatusCode::NOT_FOUND,
            Declined::Inapplicable(_) => StatusCode::CONFLICT,
        };
        Self(status, declined.to_string())
    }
}

const MAX_WAIT: Duration = Duration::from_secs(600);

async fn receipts(State(gate): State<Arc<Gate>>, Post(body): Post) -> Result<Response, ApiError> {
    let posted = gate.post_receipts(body).await?;
    let all = posted.iter().all(|posted| matches!(posted, Posted::Id(_)));
    Ok((if all { StatusCode::OK } else { StatusCode::BAD_REQUEST }, Json(json!({ "receipts": posted })))
        .into_response())
}

#[derive(Deserialize)]
struct Wait {
    wait: Option<String>,
}

async fn case(
    State(gate): State<Arc<Gate>>,
    who: Authenticated,
    Path(id): Path<String>,
    Query(query): Query<Wait>,
) -> Result<Json<Value>, ApiError> {
    let wait = query.wait.as_deref().map(humantime::parse_duration).transpose();
    let wait = wait.map_err(|why| ApiError(StatusCode::BAD_REQUEST, format!("`wait` is a span such as 30s: {why}")))?;
    let missing = || Declined::NotFound(format!("case {}", excerpt(&id)));
    let id = id.parse().map_err(|_| missing())?;
    let case = gate.await_case(id, who.caller(), wait.unwrap_or_default().min(MAX_WAIT)).await?.ok_or_else(missing)?;
    let refusal = Refusal::decided(&case.report).about(case.digest, Some(id));
    let message = match case.state {
        CaseState::Collecting | CaseState::Escalated | CaseState::Blocked => &refusal.message(),
        CaseState::Released if case.call == Some(CallState::Dispatching) => "The call is being sent.",
        CaseState::Released => "The call is cleared. Send exactly the same call again, and it runs once.",
        CaseState::Done if case.order.is_some() => "A person has resolved this case. Send the call again to learn how.",
        CaseState::Done => "The call has run.",
        CaseState::Unknown => "The call was sent, but its outcome is unknown. A person must resolve it.",
        CaseState::Expired => "The case expired, and the call did not run. Sending it again opens a new case.",
    };
    let mut view = json!(refusal);
    (view["id"], view["state"], view["message"]) = (json!(id), json!(case.state), json!(message));
    view["decision"] = json!(case.report.decision);
    Ok(Json(view))
}

//! The webhook of a GitHub App that serves a deployment protection rule. The signature is the authentication.

use std::sync::Arc;

use axum::{Json, extract::State};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::{ApiError, post::Post};
use crate::{
    gate::Gate,
    protocol::deployment::{Deployment, is_signed},
};

pub(super) async fn webhook(
    State(gate): State<Arc<Gate>>,
    headers: HeaderMap,
    Post(body): Post,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let unavailable = |why| ApiError(StatusCode::SERVICE_UNAVAILABLE, why);
    let secret = gate.loaded().config.github.as_ref().and_then(|github| github.webhook_secret.clone());
    let secret = secret.ok_or_else(|| ApiError(StatusCode::NOT_FOUND, "`github` has no webhook secret".into()))?;
    if !is_signed(&headers, &body, &secret.reveal().map_err(unavailable)?) {
        return Err(ApiError(StatusCode::UNAUTHORIZED, "X-Hub-Signature-256 is missing or wrong".into()));
    }
    // An App also gets `ping`, and whatever else it subscribes to.
    if headers.get("x-github-event").is_none_or(|event| event != "deployment_protection_rule") {
        return Ok((StatusCode::OK, Json(json!({ "message": "ignored" }))));
    }
    let deployment = Deployment::read(&body).map_err(|why| ApiError(StatusCode::BAD_REQUEST, why))?;
    gate.protect(deployment).await.map_err(unavailable)?;
    Ok((StatusCode::ACCEPTED, Json(json!({ "message": "accepted" }))))
}

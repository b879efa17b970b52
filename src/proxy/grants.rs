//! `/.holdpoint/grants`, on either listener.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    routing::{MethodRouter, get},
};
use http::StatusCode;
use serde_json::json;

use super::{ApiError, post::Post};
use crate::gate::{Gate, OnFile};

pub(super) fn route() -> MethodRouter<Arc<Gate>> {
    let audience = async |State(gate): State<Arc<Gate>>| Json(json!({ "audience": gate.audience() }));
    get(audience).post(file)
}

async fn file(State(gate): State<Arc<Gate>>, Post(body): Post<{ 1 << 20 }>) -> Result<Json<OnFile>, ApiError> {
    let not_text = |why| ApiError(StatusCode::BAD_REQUEST, format!("the post is not UTF-8: {why}"));
    Ok(Json(gate.post_grants(String::from_utf8(body.into()).map_err(not_text)?).await?))
}

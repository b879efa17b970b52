//! Where `holdpoint hook` asks.

use std::time::Duration;

use axum::{
    body::to_bytes,
    extract::{Path, Query, Request},
    response::Response,
};
use http::StatusCode;
use serde::Deserialize;

use super::CaughtUp;
use crate::{
    action::excerpt,
    gate::Declined,
    protocol::{Credentials, hook::AGENTS},
    proxy::ApiError,
    upstream::Body,
};

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Patience {
    wait_ms: u64,
}

pub(super) async fn ask(
    CaughtUp(gate): CaughtUp,
    Path(agent): Path<String>,
    Query(patience): Query<Patience>,
    request: Request,
) -> Result<Response<Body>, ApiError> {
    let known = AGENTS.into_iter().find(|known| *known == agent);
    let agent = known.ok_or_else(|| Declined::NotFound(format!("agent {}", excerpt(&agent))))?;
    let limit = gate.loaded().config.limits.request.body;
    let too_large = |_| ApiError(StatusCode::PAYLOAD_TOO_LARGE, format!("the call is larger than {limit} bytes"));
    let credentials = Credentials::default().and(request.headers());
    let question = to_bytes(request.into_body(), limit).await.map_err(too_large)?;
    Ok(gate.hook(agent, credentials, question, Duration::from_millis(patience.wait_ms)).await)
}

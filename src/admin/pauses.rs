//! `/v1/pauses`

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State, rejection::JsonRejection},
};
use serde::{Deserialize, Serialize};

use super::{Api, CaughtUp, json_body};
use crate::{
    action::excerpt,
    authority::{Pause, PauseScope},
    evidence::Envelope,
    gate::{Declined, Gate},
};

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    pub caller: Option<String>,
    pub upstream: Option<String>,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeRequest {
    pub signed: Option<Envelope>,
}

pub(super) async fn list(CaughtUp(gate): CaughtUp) -> Json<Vec<Pause>> {
    Json(gate.pauses())
}

pub(super) async fn pause(
    State(gate): State<Arc<Gate>>,
    body: Result<Json<PauseRequest>, JsonRejection>,
) -> Api<Pause> {
    let PauseRequest { caller, upstream, reason } = json_body(body)?;
    Ok(Json(gate.pause(PauseScope { caller, upstream }, reason).await?))
}

pub(super) async fn resume(
    CaughtUp(gate): CaughtUp,
    Path(id): Path<String>,
    body: Result<Json<ResumeRequest>, JsonRejection>,
) -> Api<Pause> {
    let id = id.parse().map_err(|_| Declined::NotFound(format!("pause {}", excerpt(&id))))?;
    Ok(Json(gate.resume(id, json_body(body)?.signed.as_ref()).await?))
}

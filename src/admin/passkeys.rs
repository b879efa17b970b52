//! `/v1/passkeys`

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State, rejection::JsonRejection},
};

use super::{Api, CaughtUp, json_body};
use crate::{
    action::excerpt,
    evidence::Envelope,
    gate::{Declined, Gate, PasskeyView},
};

pub(super) async fn list(CaughtUp(gate): CaughtUp) -> Json<Vec<PasskeyView>> {
    Json(gate.passkeys())
}

pub(super) async fn enrol(CaughtUp(gate): CaughtUp, body: Result<Json<Envelope>, JsonRejection>) -> Api<PasskeyView> {
    Ok(Json(gate.enrol(json_body(body)?).await?))
}

pub(super) async fn remove(State(gate): State<Arc<Gate>>, Path(id): Path<String>) -> Api<()> {
    let id = id.parse().map_err(|_| Declined::NotFound(format!("passkey {}", excerpt(&id))))?;
    gate.remove_passkey(id).await?;
    Ok(Json(()))
}

//! The operator API for pinned tools.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State, rejection::JsonRejection},
};
use serde::Deserialize;

use super::{Api, CaughtUp, json_body};
use crate::{
    evidence::Envelope,
    gate::{Gate, ToolView},
    ledger::record::Pin,
};

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Listing {
    #[serde(default)]
    held: bool,
}

/// In the query, since a tool's name may be anything.
#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Named {
    pub upstream: String,
    pub name: String,
}

pub(super) async fn list(CaughtUp(gate): CaughtUp, Query(listing): Query<Listing>) -> Json<Vec<Pin>> {
    Json(gate.tools(listing.held))
}

pub(super) async fn show(CaughtUp(gate): CaughtUp, Query(named): Query<Named>) -> Api<ToolView> {
    Ok(Json(gate.tool(&named.upstream, &named.name)?))
}

pub(super) async fn accept(
    State(gate): State<Arc<Gate>>,
    body: Result<Json<Envelope>, JsonRejection>,
) -> Api<ToolView> {
    Ok(Json(gate.accept(&json_body(body)?).await?))
}

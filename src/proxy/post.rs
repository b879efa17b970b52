//! The body of a post that anyone may send.

use std::{sync::Arc, time::Duration};

use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use http::StatusCode;

use super::ApiError;
use crate::gate::{Gate, Intake};

/// At most `MAX` bytes. Such posts have a room of their own, so that strangers cannot crowd out calls.
pub(super) struct Post<const MAX: usize = { 16 << 20 }>(pub Bytes);

impl<const MAX: usize> FromRequest<Arc<Gate>> for Post<MAX> {
    type Rejection = ApiError;

    async fn from_request(request: Request, gate: &Arc<Gate>) -> Result<Self, ApiError> {
        const WAIT: Duration = Duration::from_secs(25);
        let (head, body) = request.into_parts();
        let (status, why, rest) = match gate.loaded().posts.take_in(&head, body, MAX, WAIT).await {
            Ok(Intake::Whole(body)) => return Ok(Self(body)),
            Err(why) => return Err(ApiError(StatusCode::BAD_REQUEST, format!("the post broke off: {why}"))),
            Ok(Intake::TooLarge { rest, .. }) => {
                (StatusCode::PAYLOAD_TOO_LARGE, format!("a post holds at most {MAX} bytes"), rest)
            }
            Ok(Intake::Crowded { rest, .. }) => {
                (StatusCode::SERVICE_UNAVAILABLE, "too many large posts are being read; send it again".into(), rest)
            }
        };
        rest.discard(&head.headers);
        Err(ApiError(status, why))
    }
}

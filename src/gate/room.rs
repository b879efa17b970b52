//! Reading request bodies, within a bound on the memory that all of them take together.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use http::{Version, header, request::Parts};
use http_body_util::BodyExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout, timeout_at},
};
use tower::BoxError;

use super::Intake;
use crate::upstream::Body;

/// So many bytes for large bodies. Each takes its share before it is read, and keeps it until its bytes are dropped.
#[derive(Clone)]
pub struct Room {
    size: usize,
    /// In KiB.
    free: Arc<Semaphore>,
}

impl Room {
    /// The room that follows another on a reload.
    pub(super) fn after(before: Option<&Self>, size: usize) -> Self {
        let new = || Self { size, free: Arc::new(Semaphore::new(size.div_ceil(KIB))) };
        before.filter(|before| before.size == size).map_or_else(new, Self::clone)
    }

    /// Reads a body, but no more of it than `limit`, and waits up to `wait` for room. Fails if it breaks off or stalls.
    pub async fn take_in<B>(&self, head: &Parts, mut body: B, limit: usize, wait: Duration) -> Result<Intake, BoxError>
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
    {
        let (mut read, mut share, mut deadline) = (BytesMut::new(), None, None);
        let rest = |body| Body::stream(Bytes::new(), body);
        loop {
            let hint = body.size_hint();
            let known = usize::try_from(hint.lower()).unwrap_or(usize::MAX).saturating_add(read.len());
            if known > limit {
                return Ok(Intake::TooLarge { start: read.freeze(), rest: rest(body) });
            }
            if share.is_none() && weight(head, known, limit) > SMALL {
                let most = if hint.exact().is_some() { weight(head, known, limit) } else { limit };
                // An HTTP/2 stream that is not read holds up the others on its connection, which may have the room.
                let wait = if head.version == Version::HTTP_2 { Duration::ZERO } else { wait };
                let taking = Box::pin(timeout(wait, self.free.clone().acquire_many_owned(self.units(most))));
                let Ok(Ok(taken)) = taking.await else {
                    return Ok(Intake::Crowded { start: read.freeze(), rest: rest(body) });
                };
                (share, deadline) = (Some(taken), None);
                read.reserve(known - read.len());
            }
            if body.is_end_stream() {
                break;
            }
            let until = deadline.unwrap_or_else(|| Instant::now() + SILENCE);
            let Some(frame) = timeout_at(until, body.frame()).await? else { break };
            // Trailers would reach the tool unjudged, so they go no further.
            let chunk = frame.map_err(Into::into)?.into_data().unwrap_or_default();
            if read.is_empty() && share.is_none() && body.is_end_stream() && chunk.len() <= known {
                return Ok(Intake::Whole(chunk));
            }
            // Each byte buys time, so that a caller cannot keep its share by sending one now and then.
            let bought = Duration::from_secs_f64(chunk.len() as f64 / SLOWEST_BYTES_PER_SECOND);
            deadline = Some((until + bought).min(Instant::now() + SILENCE));
            read.extend_from_slice(&chunk);
        }
        let needed = self.units(weight(head, read.len(), limit)) as usize;
        Ok(Intake::Whole(match share {
            Some(mut share) => Bytes::from_owner(Housed { bytes: read, _share: share.split(needed).unwrap_or(share) }),
            None => read.freeze(),
        }))
    }

    fn units(&self, bytes: usize) -> u32 {
        bytes.min(self.size).div_ceil(KIB).try_into().unwrap_or(u32::MAX)
    }
}

const KIB: usize = 1 << 10;
/// A body up to this size needs no room, so that large ones never hold up ordinary calls.
const SMALL: usize = 64 * KIB;
const SILENCE: Duration = Duration::from_secs(60);
const SLOWEST_BYTES_PER_SECOND: f64 = 4096.0;

struct Housed {
    bytes: BytesMut,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Housed {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The most that a body of this size can come to once it is decompressed.
fn weight(head: &Parts, size: usize, limit: usize) -> usize {
    const DEFLATE_AT_BEST: usize = 1032;
    let packed = head.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
    if packed { size.saturating_mul(DEFLATE_AT_BEST).min(limit) } else { size }
}

//! Bounds on the memory that all large request bodies take together, and all large answers.

use std::{future::ready, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http::{Version, header, request::Parts};
use http_body_util::BodyExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, sleep, timeout, timeout_at},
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
                let taking = Box::pin(timeout(wait, self.take(most)));
                let Ok(Some(taken)) = taking.await else {
                    return Ok(Intake::Crowded { start: read.freeze(), rest: rest(body) });
                };
                (share, deadline) = (Some(taken), None);
                read.reserve(known - read.len());
            }
            if body.is_end_stream() {
                break;
            }
            let mut until = || *deadline.get_or_insert_with(|| Instant::now() + SILENCE);
            // Most bodies come with their head, and need no timer.
            let frame = match body.frame().now_or_never() {
                Some(frame) => frame,
                None => timeout_at(until(), body.frame()).await?,
            };
            let Some(frame) = frame else { break };
            // Trailers would reach the tool unjudged, so they go no further.
            let chunk = frame.map_err(Into::into)?.into_data().unwrap_or_default();
            if read.is_empty() && share.is_none() && body.is_end_stream() && chunk.len() <= known {
                return Ok(Intake::Whole(chunk));
            }
            // Each byte buys time, so that a caller cannot keep its share by sending one now and then.
            let bought = Duration::from_secs_f64(chunk.len() as f64 / SLOWEST_BYTES_PER_SECOND);
            deadline = Some((until() + bought).min(Instant::now() + SILENCE));
            read.extend_from_slice(&chunk);
        }
        let needed = self.units(weight(head, read.len(), limit)) as usize;
        Ok(Intake::Whole(match share {
            Some(mut share) => Bytes::from_owner(Housed { bytes: read, _share: share.split(needed).unwrap_or(share) }),
            None => read.freeze(),
        }))
    }

    async fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().acquire_many_owned(self.units(bytes)).await.ok()
    }

    fn units(&self, bytes: usize) -> u32 {
        bytes.min(self.size).div_ceil(KIB).try_into().unwrap_or(u32::MAX)
    }
}

/// So many bytes for large answers, in two halves.
///
/// A long stream should hold only what it has brought so far, but answers that each hold a part and want more could
/// wait for each other for ever. So the second half gives all that an answer can come to, and its holders never wait.
#[derive(Clone)]
pub(super) struct AnswerRoom {
    by_degrees: Room,
    outright: Room,
}

/// What one answer has of that room.
#[derive(Clone, Default)]
pub(super) struct Share {
    size: usize,
    parts: Vec<Arc<OwnedSemaphorePermit>>,
}

impl AnswerRoom {
    pub fn after(before: Option<&Self>, size: usize) -> Self {
        let half = |before| Room::after(before, size.div_ceil(2));
        Self { by_degrees: half(before.map(|it| &it.by_degrees)), outright: half(before.map(|it| &it.outright)) }
    }

    /// How long an answer that is needed waits. Streams that never end could otherwise keep it out for ever.
    pub const PATIENCE: Duration = Duration::from_secs(60);

    /// Has the share cover the first size, of an answer that will never pass the second. False if no room comes in time.
    pub async fn widen(&self, share: &mut Share, (size, most): (usize, usize), patience: Duration) -> bool {
        let next = size.next_power_of_two().min(most);
        let (part, size) = tokio::select! {
            biased;
            part = self.by_degrees.take(next - share.size) => (part, next),
            // The second half is for those who would wait for it.
            () = ready(()), if patience.is_zero() => return false,
            part = self.outright.take(most - share.size) => (part, most),
            () = sleep(patience) => return false,
        };
        share.size = size;
        share.parts.extend(part.map(Arc::new));
        true
    }
}

impl Share {
    /// Whether it must be widened for this size. It is given back once none is needed.
    pub fn lacks(&mut self, size: usize) -> bool {
        if size <= SMALL {
            *self = Self::default();
        }
        size > SMALL.max(self.size)
    }

    pub fn is_held(&self) -> bool {
        self.size > 0
    }

    /// The same bytes, which keep the share until their caller has them. One that takes nothing cannot keep it for ever.
    pub fn house(&self, bytes: Bytes) -> Bytes {
        if !self.is_held() {
            return bytes;
        }
        let (share, (kept, dropped)) = (self.clone(), oneshot::channel::<()>());
        tokio::spawn(async move { drop((timeout(SILENCE, dropped).await, share)) });
        Bytes::from_owner(Housed { bytes, _share: kept })
    }
}

const KIB: usize = 1 << 10;
/// A body up to this size needs no room, so that large ones never hold up ordinary calls.
const SMALL: usize = 64 * KIB;
const SILENCE: Duration = Duration::from_secs(60);
const SLOWEST_BYTES_PER_SECOND: f64 = 4096.0;

struct Housed<B, S> {
    bytes: B,
    _share: S,
}

impl<B: AsRef<[u8]>, S> AsRef<[u8]> for Housed<B, S> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// The most that a body of this size can come to once it is decompressed.
fn weight(head: &Parts, size: usize, limit: usize) -> usize {
    const DEFLATE_AT_BEST: usize = 1032;
    let packed = head.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
    if packed { size.saturating_mul(DEFLATE_AT_BEST).min(limit) } else { size }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_answer_gives_up_on_room_that_never_comes() {
        let (room, size) = (AnswerRoom::after(None, 256 * KIB), (128 * KIB, 128 * KIB));
        let [mut first, mut second, mut third] = [(); 3].map(|()| Share::default());
        assert!(room.widen(&mut first, size, AnswerRoom::PATIENCE).await);
        assert!(room.widen(&mut second, size, AnswerRoom::PATIENCE).await);
        assert!(!room.widen(&mut third, size, AnswerRoom::PATIENCE).await && !third.is_held());
        drop(second);
        assert!(room.widen(&mut third, size, AnswerRoom::PATIENCE).await);
    }
}

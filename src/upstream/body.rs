//! The one body type, for requests and responses alike.

use std::{
    collections::VecDeque,
    future::poll_fn,
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use tower::BoxError;

/// Some bytes at hand, and then perhaps more that are still arriving.
#[derive(Default)]
pub struct Body {
    first: Bytes,
    rest: Option<Rest>,
}

impl Body {
    pub fn chain(first: Bytes, rest: Self) -> Self {
        let first = if rest.first.is_empty() { first } else { [first, rest.first].concat().into() };
        Self { first, rest: rest.rest }
    }

    pub fn stream<B>(first: Bytes, rest: B) -> Self
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self { first, rest: Some(Rest::Other(rest.map_err(Into::into).boxed_unsync())) }
    }

    /// The same frames, with those that have arrived already at hand.
    ///
    /// hyper's client hands over one frame on each turn of its task. So a short answer of unknown length, such as one
    /// event, would leave in two writes, the second with nothing but its end.
    pub(super) async fn read_ahead(rest: Incoming) -> Self {
        const FRAMES: usize = 8;
        const BYTES: usize = 16 << 10;
        let mut size = 0;
        let (mut ahead, mut yielded) =
            (Ahead { frames: VecDeque::new(), failure: None, paused: false, rest: Some(rest) }, false);
        poll_fn(|cx| {
            while let Some(rest) = ahead.rest.as_mut().filter(|_| ahead.frames.len() < FRAMES && size < BYTES) {
                match Pin::new(rest).poll_frame(cx) {
                    Poll::Ready(Some(Ok(frame))) => {
                        size += frame.data_ref().map_or(0, Bytes::len);
                        ahead.frames.push_back(frame);
                    }
                    Poll::Ready(end) => (ahead.failure, ahead.rest) = (end.and_then(Result::err), None),
                    Poll::Pending if mem::replace(&mut yielded, true) => break,
                    Poll::Pending => return next_turn(cx),
                }
                yielded = false;
            }
            Poll::Ready(())
        })
        .await;
        Self::stream(Bytes::new(), ahead)
    }

    /// Reads on for a while, since a client that is cut off while it sends never sees the refusal.
    pub fn discard(mut self, headers: &http::HeaderMap) {
        if !headers.contains_key(http::header::EXPECT) {
            let drain = async move { while let Some(Ok(_)) = self.frame().await {} };
            tokio::spawn(tokio::time::timeout(std::time::Duration::from_secs(5), drain));
        }
    }
}

impl From<Bytes> for Body {
    fn from(first: Bytes) -> Self {
        Self { first, rest: None }
    }
}

impl From<Incoming> for Body {
    fn from(rest: Incoming) -> Self {
        Self { first: Bytes::new(), rest: Some(Rest::Incoming(rest)) }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.first.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.first)))));
        }
        match &mut self.rest {
            None => Poll::Ready(None),
            Some(Rest::Incoming(rest)) => Pin::new(rest).poll_frame(cx).map_err(Into::into),
            Some(Rest::Other(rest)) => Pin::new(rest).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_empty()
            && self.rest.as_ref().is_none_or(|rest| match rest {
                Rest::Incoming(rest) => rest.is_end_stream(),
                Rest::Other(rest) => rest.is_end_stream(),
            })
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            None => Some(0),
            Some(Rest::Incoming(rest)) => rest.size_hint().exact(),
            Some(Rest::Other(rest)) => rest.size_hint().exact(),
        };
        rest.map(|rest| SizeHint::with_exact(rest + self.first.len() as u64)).unwrap_or_default()
    }
}

enum Rest {
    Incoming(Incoming),
    Other(UnsyncBoxBody<Bytes, BoxError>),
}

struct Ahead {
    frames: VecDeque<Frame<Bytes>>,
    /// What came after them, in place of the rest.
    failure: Option<hyper::Error>,
    paused: bool,
    rest: Option<Incoming>,
}

impl hyper::body::Body for Ahead {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(frame) = self.frames.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        if let Some(rest) = &mut self.rest {
            return Pin::new(rest).poll_frame(cx);
        }
        // A server drops what it has not written when a body fails, and it writes only once the body has to wait.
        if self.failure.is_some() && !mem::replace(&mut self.paused, true) {
            return next_turn(cx);
        }
        Poll::Ready(self.failure.take().map(Err))
    }
}

/// Goes behind the tasks that are ready. `yield_now` would also wait for a poll of the sockets.
fn next_turn<T>(cx: &Context<'_>) -> Poll<T> {
    cx.waker().wake_by_ref();
    Poll::Pending
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use hyper_util::rt::TokioIo;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// The chunked body of a server that writes `chunks` at once and hangs up.
    async fn answered_with(chunks: &'static str) -> Body {
        let (near, mut far) = tokio::io::duplex(4096);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
        tokio::spawn(connection);
        tokio::spawn(async move {
            far.read_u8().await.unwrap();
            far.write_all(format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{chunks}").as_bytes()).await
        });
        let read = async move {
            let response = sender.send_request(http::Request::new(Body::default())).await.unwrap();
            Body::read_ahead(response.into_body()).await
        };
        tokio::spawn(read).await.unwrap()
    }

    #[tokio::test]
    async fn an_answer_that_came_whole_is_read_without_a_wait() {
        let body = answered_with("1\r\na\r\n1\r\nb\r\n0\r\nx-sum: 2\r\n\r\n").await;
        let whole = body.collect().now_or_never().unwrap().unwrap();
        assert_eq!(whole.trailers().unwrap()["x-sum"], "2");
        assert_eq!(whole.to_bytes(), "ab");
    }

    #[tokio::test]
    async fn a_break_comes_a_turn_after_what_arrived() {
        let mut body = answered_with("1\r\na\r\n").await;
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "a");
        assert!(body.frame().now_or_never().is_none());
        assert!(body.frame().await.unwrap().is_err());
    }
}

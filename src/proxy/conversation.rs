//! The requests on one connection, in HTTP/1.1 or HTTP/2.

use std::{
    future::poll_fn,
    ops::{Deref, DerefMut},
    sync::LazyLock,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response, Version};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::watched::{Stream, Watched};
use crate::{
    gate::{Intake, Room},
    upstream::{Body, Joined},
};

/// A request, with the connection that it came on.
pub struct Received {
    /// Boxed, since a future keeps a copy of what it is given, and a waiting caller keeps several futures.
    pub(super) request: Box<Request<Incoming>>,
    /// HTTP/2 cancels a request by itself, and answers it in a task of its own.
    stream: Option<Watched>,
}

pub(super) type Conversation = BoxFuture<'static, Result<(), BoxError>>;

/// Longer than clients keep an idle connection, so that they close it first.
pub(super) const IDLE: Duration = Duration::from_secs(120);

/// Answers requests until the caller hangs up. Once `closing` is cancelled, it ends after the current one.
pub(super) fn converse<F>(
    stream: impl Stream,
    closing: CancellationToken,
    handler: impl Fn(Received) -> F + Send + 'static,
) -> Conversation
where
    F: Future<Output = Result<Response<Body>, BoxError>> + Send + 'static,
{
    // With their types erased, hyper's server is compiled once for all the ways in.
    serve(Watched::new(Joined(stream)), closing, Box::new(move |request| Box::pin(handler(request))))
}

impl Received {
    /// Reads the body as [`Room::take_in`] does, and fails if the caller has hung up behind it.
    pub(super) async fn take_in(self, room: &Room, limit: usize, wait: Duration) -> Result<Request<Intake>, BoxError> {
        let (head, body) = self.request.into_parts();
        let body = room.take_in(&head, body, limit, wait).await?;
        let has_left = poll_fn(|cx| Poll::Ready(self.stream.as_ref().is_some_and(|it| it.has_ended(cx)))).await;
        if has_left { Err("the caller has hung up".into()) } else { Ok(Request::from_parts(head, body)) }
    }
}

impl Deref for Received {
    type Target = Request<Incoming>;

    fn deref(&self) -> &Self::Target {
        &self.request
    }
}

impl DerefMut for Received {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.request
    }
}

type Handler = Box<dyn Fn(Received) -> BoxFuture<'static, Result<Response<Body>, BoxError>> + Send>;

fn serve(stream: Watched, closing: CancellationToken, handler: Handler) -> Conversation {
    let watched = stream.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        let stream = (request.version() < Version::HTTP_2).then(|| watched.clone());
        handler(Received { request: Box::new(request), stream })
    });
    let mut connection = Box::pin(BUILDER.serve_connection_with_upgrades(TokioIo::new(stream.clone()), service));
    let mut closing = Box::pin(closing.cancelled_owned().fuse());
    let mut turn = move |cx: &mut Context<'_>| match connection.poll_unpin(cx) {
        Poll::Pending if closing.poll_unpin(cx).is_ready() => {
            connection.as_mut().graceful_shutdown();
            connection.poll_unpin(cx)
        }
        turn => turn,
    };
    Box::pin(poll_fn(move |cx| stream.attend(cx, &mut turn).map(|ended| ended.unwrap_or(Ok(())))))
}

static BUILDER: LazyLock<auto::Builder<TokioExecutor>> = LazyLock::new(|| {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // `Watched` looks out for a hang-up in hyper's place. With a timeout set, hyper reads again after each answer, and so
    // finds what was read ahead.
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).half_close(true);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE);
    builder
});

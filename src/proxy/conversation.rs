//! The requests on one connection, in HTTP/1.1 or HTTP/2.

use std::{future::poll_fn, sync::LazyLock, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::watched::{Stream, Watched};
use crate::upstream::{Body, Joined};

/// Boxed, since a future keeps a copy of what it is given, and a waiting caller keeps several futures.
pub type Received = Box<Request<Incoming>>;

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

type Handler = Box<dyn Fn(Received) -> BoxFuture<'static, Result<Response<Body>, BoxError>> + Send>;

fn serve(stream: Watched, closing: CancellationToken, handler: Handler) -> Conversation {
    let service = service_fn(move |request| handler(Box::new(request)));
    let mut connection = Box::pin(BUILDER.serve_connection_with_upgrades(TokioIo::new(stream.clone()), service));
    let mut closing = Box::pin(closing.cancelled_owned().fuse());
    Box::pin(poll_fn(move |cx| {
        let mut turn = connection.poll_unpin(cx);
        if turn.is_pending() && closing.poll_unpin(cx).is_ready() {
            connection.as_mut().graceful_shutdown();
            turn = connection.poll_unpin(cx);
        }
        if turn.is_ready() { turn } else { stream.poll_hang_up(cx).map(Ok) }
    }))
}

static BUILDER: LazyLock<auto::Builder<TokioExecutor>> = LazyLock::new(|| {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // `Watched` looks out for a hang-up in hyper's place.
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).half_close(true);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE);
    builder
});

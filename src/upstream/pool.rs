//! One worker's connections to one upstream.
//!
//! hyper-util's client would do, but it has one idle limit for all traffic, and finding the pool again for each
//! request costs a twentieth of a read.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use http::{Request, Response, Uri};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::connect::{Connection, HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceExt};

use super::{Body, Failure, Joined, Traffic, describe};
use crate::config::Upstream;

#[derive(Default)]
pub(super) struct Pool(Mutex<Connections>);

impl Pool {
    /// Sends a request whose URI is in origin form, at most once.
    pub async fn send(&self, upstream: &Upstream, mut request: Request<Body>, traffic: Traffic) -> Sent {
        let max_idle = match traffic {
            Traffic::Read => MAX_IDLE,
            Traffic::Effect => Duration::from_millis(900),
        };
        let take = || self.0.lock().take(max_idle);
        while let Some(sender) = take() {
            // A connection that has closed hands the request back untouched.
            request = match self.send_on(sender, &upstream.url, request).await {
                Ok(response) => return Ok(response),
                Err(mut error) => error.take_message().ok_or_else(|| failure(false, error.error()))?,
            };
        }
        // Boxed, so that a call on an open connection does not carry room for it.
        Box::pin(self.send_afresh(upstream, request, true)).await
    }

    /// Only HTTP/1.1 can be upgraded, so an upgrade rules out `http2`.
    pub async fn send_afresh(&self, upstream: &Upstream, request: Request<Body>, http2: bool) -> Sent {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT * 2, connect(upstream, http2)).await;
        let sender = connected.unwrap_or_else(|late| Err(late.into())).map_err(|error| failure(true, &*error))?;
        if let Sender::Two(sender) = &sender {
            self.0.lock().shared = Some((sender.clone(), Instant::now()));
        }
        let sent = self.send_on(sender, &upstream.url, request).await;
        sent.map_err(|error| failure(error.message().is_some(), error.error()))
    }

    async fn send_on(
        &self,
        sender: Sender,
        base: &Uri,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Box<TrySendError<Request<Body>>>> {
        match sender {
            Sender::One(mut sender) => {
                if request.uri().scheme().is_some() {
                    // An HTTP/2 connection has handed it back.
                    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
                }
                let response = sender.try_send_request(request).await?;
                self.0.lock().exclusive.push_back((sender, Instant::now()));
                Ok(response)
            }
            Sender::Two(mut sender) => {
                let mut parts = base.clone().into_parts();
                parts.path_and_query = request.uri().path_and_query().cloned();
                *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
                Ok(Box::pin(sender.try_send_request(request)).await?)
            }
        }
    }
}

type Sent = Result<Response<Incoming>, Failure>;

const MAX_IDLE: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

enum Sender {
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

/// Each with the last time at which it was surely in use.
#[derive(Default)]
struct Connections {
    /// Oldest first. One is not ready until the body of its last answer has ended.
    exclusive: VecDeque<(http1::SendRequest<Body>, Instant)>,
    shared: Option<(http2::SendRequest<Body>, Instant)>,
}

impl Connections {
    fn take(&mut self, max_idle: Duration) -> Option<Sender> {
        let now = Instant::now();
        if let Some((sender, used)) = self.shared.as_mut().filter(|(it, used)| it.is_ready() && now - *used < max_idle)
        {
            *used = now;
            return Some(Sender::Two(sender.clone()));
        }
        while self.exclusive.pop_front_if(|(sender, used)| sender.is_closed() || now - *used > MAX_IDLE).is_some() {}
        let mut recent = self.exclusive.iter().enumerate().rev().take_while(|(_, (_, used))| now - *used < max_idle);
        let (ready, _) = recent.find(|(_, (sender, _))| sender.is_ready())?;
        self.exclusive.remove(ready).map(|(sender, _)| Sender::One(sender))
    }
}

async fn connect(upstream: &Upstream, http2: bool) -> Result<Sender, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // Keeps address translation alive while a tool works in silence.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    // hyper would wait for ever to finish a request that a tool has stopped reading, and keep its bytes.
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(upstream.timeout));
    let mut tls = upstream.tls.clone();
    tls.alpn_protocols = http2.then(|| b"h2".into()).into_iter().chain([b"http/1.1".into()]).collect();
    let stream = HttpsConnector::from((tcp, tls)).oneshot(upstream.url.clone()).await?;
    if (http2 && upstream.http2) || stream.connected().is_negotiated_h2() {
        // An answer that waits for room or for its caller must neither pile up here nor hold up the other streams.
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(1 << 20).initial_connection_window_size(i32::MAX as u32);
        let (mut sender, connection) = builder.handshake(stream).await?;
        tokio::spawn(connection);
        sender.ready().await?;
        return Ok(Sender::Two(sender));
    }
    // A connection keeps its buffer while it is idle, which after a large answer would be 400 KiB.
    let (mut sender, connection) =
        http1::Builder::new().max_buf_size(64 << 10).handshake(TokioIo::new(Joined(TokioIo::new(stream)))).await?;
    tokio::spawn(connection.with_upgrades());
    sender.ready().await?;
    Ok(Sender::One(sender))
}

fn failure(unsent: bool, error: &(dyn std::error::Error + 'static)) -> Failure {
    Failure { unsent, cause: describe(error) }
}

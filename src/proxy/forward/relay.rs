//! Passes on a request that no rule is asked about. It gets no credential.

use std::sync::Arc;

use http::{Request, Response, Uri, Version, header};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower::BoxError;

use super::{Forward, dial};
use crate::{
    config::{Endpoint, Upstream, client_tls},
    protocol::{Code, Presented, Protocol, Refusal, strip_hop_by_hop},
    proxy::watched::Stream,
    proxy::websocket,
    upstream::{Body, Failure, Route, Traffic, WebSocket, describe},
};

impl Forward {
    /// To a `passthrough` host, over a connection of its own.
    pub(super) async fn relay(
        &self,
        stream: TcpStream,
        mut request: Request<Incoming>,
        target: &Endpoint,
        secure: bool,
    ) -> Response<Body> {
        Presented::take(request.headers_mut());
        let agent = websocket::detach(&mut request, true);
        let stream = match open(stream, target, secure).await {
            Ok(stream) => stream,
            Err(error) => return self.answer(&dial::unreachable(target, &*error)),
        };
        let sent = exchange(stream, request, target).await;
        self.conclude(sent.map_err(|error| Failure { unsent: false, cause: describe(&*error) }), agent)
    }

    /// In shadow mode, to an upstream's host but outside its base path.
    pub(super) async fn relay_beside(&self, upstream: &Upstream, mut request: Request<Incoming>) -> Response<Body> {
        Presented::take(request.headers_mut());
        let agent = websocket::detach(&mut request, true);
        let mut origin = upstream.url.clone().into_parts();
        origin.path_and_query = Some(http::uri::PathAndQuery::from_static("/"));
        let url = Uri::from_parts(origin).unwrap_or_default();
        let route = Route::new(Arc::new(Upstream { url, protocol: Protocol::Http, auth: None, ..upstream.clone() }));
        self.conclude(route.send(request.map(Body::from), Traffic::Effect).await, agent)
    }

    fn conclude(
        &self,
        sent: Result<Response<Body>, Failure>,
        agent: Option<hyper::upgrade::OnUpgrade>,
    ) -> Response<Body> {
        sent.map(|response| websocket::attach(agent, response)).unwrap_or_else(|Failure { unsent, cause }| {
            let code = if unsent { Code::UpstreamUnreachable } else { Code::OutcomeUnknown };
            self.answer(&Refusal::new(code, format!("The host gave no answer: {cause}.")))
        })
    }
}

async fn open(stream: TcpStream, target: &Endpoint, secure: bool) -> Result<Box<dyn Stream>, BoxError> {
    if !secure {
        return Ok(Box::new(stream));
    }
    let connector = TlsConnector::from(Arc::new(client_tls(None)?.with_no_client_auth()));
    Ok(Box::new(connector.connect(target.host.clone().try_into()?, stream).await?))
}

async fn exchange(
    stream: Box<dyn Stream>,
    mut request: Request<Incoming>,
    target: &Endpoint,
) -> Result<Response<Body>, BoxError> {
    let host = request.uri().authority().map_or_else(|| target.to_string(), ToString::to_string);
    request.headers_mut().entry(header::HOST).or_insert(host.try_into()?);
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
    WebSocket::ask_if_marked(&mut request);
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await?;
    strip_hop_by_hop(response.headers_mut());
    Ok(response.map(Body::from))
}

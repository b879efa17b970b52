//! The agents' listeners: which upstream a request is for, and whether it may be here at all.

mod bridge;
mod callers;
mod conversation;
mod forward;
mod github;
mod grants;
mod guard;
mod listener;
mod post;
mod reserved;
mod seats;
mod watched;
mod websocket;

use std::sync::Arc;

pub use bridge::{Hello, serve_bridges};
use bytes::Bytes;
pub use conversation::Received;
pub use forward::{Authority, Forward, Network, Opening, Redirection, Tunnel, Visit, read_opening};
pub use guard::check_host;
use http::{Response, Uri, uri::PathAndQuery};
pub use listener::{Listener, Peer, Server};
pub use reserved::{ApiError, receipts_route};
pub use seats::Seats;
use tower::{BoxError, ServiceExt};

use crate::{
    action::excerpt,
    gate::{Authenticated, Gate, Loaded},
    protocol::{Code, Dialect, Protocol, Refusal},
    upstream::{Body, Route},
};

/// Serves `/<upstream>/<path>`, or `/<path>` on an upstream's own listener.
pub struct Proxy {
    gate: Arc<Gate>,
    only: Option<Arc<str>>,
    reserved: axum::Router,
}

impl Proxy {
    pub fn new(gate: Arc<Gate>, only: Option<Arc<str>>) -> Arc<Self> {
        Arc::new(Self { reserved: reserved::router(gate.clone()), gate, only })
    }

    /// Fails only if the request's own body broke off.
    pub async fn handle(self: Arc<Self>, mut request: Received, peer: Peer) -> Result<Response<Body>, BoxError> {
        let loaded = self.gate.loaded();
        let refuse = |refusal: Box<Refusal>| Ok(self.gate.refuse("", &Dialect::Http, &refusal));
        if let Err(cause) = check_host(&request, &peer, &loaded.config.hosts) {
            return refuse(Refusal::new(Code::Blocked, cause));
        }
        if request.uri().path().starts_with("/.holdpoint/") {
            request.extensions_mut().insert(peer);
            return Ok(Box::pin(route_to(&self.reserved, request)).await);
        }
        let who = match self.gate.authenticate(&loaded, peer.credentials.and(request.headers())).await {
            Ok(who) => who,
            Err(refusal) => return refuse(refusal),
        };
        let (name, relative) = self.split(request.uri());
        let serves = |protocol| protocol == Protocol::Http || self.only.is_some() || relative.path() == "/";
        let Some(route) = loaded.route(name).filter(|route| serves(route.upstream.protocol)).cloned() else {
            let known: Vec<_> = loaded.config.upstreams.keys().map(|name| format!("/{name}")).collect();
            let (path, known) = (excerpt(request.uri().path()), known.join(", "));
            return refuse(Refusal::new(
                Code::UnknownUpstream,
                format!("No upstream is at {path}. There are: {known}."),
            ));
        };
        *request.uri_mut() = relative;
        admit(&self.gate, loaded, &route, who, request).await
    }

    /// The upstream's name, and the rest of the URI.
    fn split<'a>(&'a self, uri: &'a Uri) -> (&'a str, Uri) {
        let target = uri.path_and_query().map_or("", PathAndQuery::as_str);
        let (name, rest) = match (&self.only, target.strip_prefix('/')) {
            (_, None) => ("", ""),
            (Some(name), _) => (&**name, target),
            (None, Some(target)) => target.split_at(target.find(['/', '?']).unwrap_or(target.len())),
        };
        let rest = if rest.starts_with('/') { PathAndQuery::try_from(rest) } else { format!("/{rest}").try_into() };
        rest.map_or(("", Uri::default()), |rest| (name, rest.into()))
    }
}

pub async fn route_to(router: &axum::Router, request: Received) -> Response<Body> {
    let Ok(response) = router.clone().oneshot(*request.request).await;
    response.map(|body| Body::stream(Bytes::new(), body))
}

/// Every way in ends here, so that a call is the same call by each. Its URI is relative to `route`.
async fn admit(
    gate: &Arc<Gate>,
    loaded: Arc<Loaded>,
    route: &Route,
    who: Authenticated,
    mut request: Received,
) -> Result<Response<Body>, BoxError> {
    // To an MCP server a GET is plumbing, which no rule is asked about.
    let socket = websocket::detach(&mut request, route.upstream.protocol == Protocol::Http);
    let (limit, wait) = (loaded.config.limits.request.body, loaded.config.wait);
    let request = request.take_in(&loaded.bodies, limit, wait).await?;
    Ok(websocket::attach(socket, gate.handle(loaded, route, who, request).await))
}

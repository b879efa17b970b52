//! The transport for upstreams with a URL.

use std::sync::Arc;

use http::{HeaderValue, Request, Response, Uri, Version, header, uri::PathAndQuery};
use hyper::body::Body as _;

use super::{Body, Failure, Traffic, WebSocket, describe, pool::Pool, workers};
use crate::{
    config::Upstream,
    protocol::{Protocol, strip_hop_by_hop},
};

pub(super) struct Http {
    upstream: Arc<Upstream>,
    host: Option<HeaderValue>,
    pools: [Pool; workers::MAX_WORKERS],
}

impl Http {
    pub fn new(upstream: Arc<Upstream>) -> Self {
        let host = upstream.url.authority().and_then(|authority| authority.as_str().parse().ok());
        Self { upstream, host, pools: Default::default() }
    }

    pub async fn send(&self, mut request: Request<Body>, traffic: Traffic) -> Result<Response<Body>, Failure> {
        let target = self.target(request.uri()).map_err(|cause| Failure { unsent: true, cause: describe(&cause) })?;
        (*request.uri_mut(), *request.version_mut()) = (target.into(), Version::HTTP_11);
        request.headers_mut().remove(header::EXPECT);
        if let Some(host) = &self.host {
            request.headers_mut().insert(header::HOST, host.clone());
        }
        let mut response = if WebSocket::ask_if_marked(&mut request) {
            Box::pin(Pool::default().send_afresh(&self.upstream, request, false)).await?
        } else {
            self.pools[workers::current()].send(&self.upstream, request, traffic).await?
        };
        strip_hop_by_hop(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        if response.body().size_hint().exact().is_some() || response.body().is_end_stream() {
            return Ok(response.map(Body::from));
        }
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, Body::read_ahead(body).await))
    }

    fn target(&self, relative: &Uri) -> Result<PathAndQuery, http::uri::InvalidUri> {
        let base = &self.upstream.url;
        let own = |uri: &Uri| Ok(uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/")));
        match (self.upstream.protocol, relative.query()) {
            (Protocol::Mcp, None) if base.path() != "/" || base.query().is_none() => own(base),
            (Protocol::Mcp, _) => {
                let query: Vec<_> = base.query().into_iter().chain(relative.query()).collect();
                format!("{}?{}", base.path(), query.join("&")).try_into()
            }
            (Protocol::Http, _) if base.path() == "/" => own(relative),
            (Protocol::Http, _) => {
                let rest = relative.path_and_query().map_or("", PathAndQuery::as_str);
                // The upstream's own root is its URL as configured, with or without a final slash.
                let parts = if relative.path() == "/" {
                    [base.path(), &rest[1..]]
                } else {
                    [base.path().trim_end_matches('/'), rest]
                };
                parts.concat().try_into()
            }
        }
    }
}

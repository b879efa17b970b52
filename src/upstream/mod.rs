//! The ways to tools. Each transport takes an HTTP request and gives an HTTP response.

mod auth;
mod body;
mod http;
mod joined;
mod pool;
pub mod stdio;
mod workers;

use std::{
    error::Error,
    sync::{Arc, OnceLock},
};

use ::http::{HeaderValue, Request, Response, header};
pub use auth::{Echoes, OwnToken};
pub use body::Body;
use futures_util::future::BoxFuture;
pub use joined::Joined;
pub use workers::Workers;

use crate::config::Upstream;

/// The way to one upstream.
pub struct Route {
    pub upstream: Arc<Upstream>,
    transport: Transport,
    stand_in: OnceLock<StandIn>,
}

/// A tool in memory.
pub type StandIn = Box<dyn Fn(Request<Body>) -> BoxFuture<'static, Result<Response<Body>, Failure>> + Send + Sync>;

#[derive(Clone, Copy)]
pub enum Traffic {
    Read,
    /// A connection that the upstream closes just as an effect sets out would leave its outcome unknown. Servers keep
    /// idle connections for longer than a second, so effects use none that has been idle that long.
    Effect,
}

/// Marks a request that asks to become a WebSocket.
#[derive(Clone, Copy)]
pub struct WebSocket;

#[derive(Debug)]
pub struct Failure {
    /// Not one byte of the request has left.
    pub unsent: bool,
    pub cause: String,
}

impl Route {
    pub fn new(upstream: Arc<Upstream>) -> Self {
        Self::after(None, upstream)
    }

    /// The route that follows another on a reload. The processes of an unchanged program run on.
    pub fn after(before: Option<&Self>, upstream: Arc<Upstream>) -> Self {
        let transport = match (&upstream.program, before.map(|before| &before.transport)) {
            (None, _) => {
                let keeper = upstream.auth.clone().map(|auth| Box::new(auth::Keeper::new(auth, upstream.timeout)));
                Transport::Http(Box::new(http::Http::new(upstream.clone())), keeper)
            }
            (Some(program), Some(Transport::Stdio(running))) if running.program == *program => {
                Transport::Stdio(running.clone())
            }
            (Some(program), _) => Transport::Stdio(Arc::new(stdio::Stdio::new(program.clone()))),
        };
        Self { upstream, transport, stand_in: OnceLock::new() }
    }

    /// For a simulation: from now on, requests go to the first stand-in that was given, and not to the upstream.
    pub fn divert(&self, stand_in: StandIn) {
        self.stand_in.get_or_init(|| stand_in);
    }

    /// Sends a request whose URI is relative to the upstream, once.
    pub async fn send(&self, request: Request<Body>, traffic: Traffic) -> Result<Response<Body>, Failure> {
        if let Some(stand_in) = self.stand_in.get() {
            return stand_in(request).await;
        }
        match &self.transport {
            Transport::Http(http, None) => http.send(request, traffic).await,
            // Boxed, so that plain calls over HTTP do not carry room for these.
            Transport::Http(http, Some(keeper)) => Box::pin(keeper.send(http, request, traffic)).await,
            Transport::Stdio(stdio) => Box::pin(stdio.send(request)).await,
        }
    }
}

impl WebSocket {
    /// Gives a marked request the headers that ask the next hop for the upgrade, and says whether it is marked.
    pub fn ask_if_marked<B>(request: &mut Request<B>) -> bool {
        let marked = request.extensions().get::<Self>().is_some();
        if marked {
            Self::announce(request.headers_mut());
        }
        marked
    }

    pub fn announce(headers: &mut ::http::HeaderMap) {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// The innermost cause, which is the one that says something.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().map(ToString::to_string).unwrap_or_default()
}

enum Transport {
    Http(Box<http::Http>, Option<Box<auth::Keeper>>),
    Stdio(Arc<stdio::Stdio>),
}

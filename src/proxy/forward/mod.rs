//! The forward proxy: requests in absolute form, CONNECT, and captured connections.
//!
//! A request for an upstream's host goes through the gate like any other. A `passthrough` host is tunnelled to, and
//! any other is blocked.

mod authority;
mod capture;
mod dial;
mod relay;
mod routing;
mod tunnel;

use std::{net::SocketAddr, sync::Arc};

pub use authority::Authority;
pub use capture::{Network, Redirection};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::ext::ReasonPhrase;
use hyper_util::rt::TokioIo;
use parking_lot::RwLock;
use tokio::{net::TcpStream, sync::OnceCell};
use tower::BoxError;
pub use tunnel::{Opening, Tunnel, Visit, read_opening};

use super::{
    Peer, Proxy, Received, Server, admit,
    guard::{check_origin, values},
};
use crate::{
    action::{Caller, excerpt},
    config::{Config, Endpoint, Mode},
    gate::{Gate, Loaded},
    protocol::{Code, Dialect, Refusal},
    upstream::Body,
};

pub struct Forward {
    gate: Arc<Gate>,
    server: Arc<Server>,
    authority: OnceCell<Authority>,
    /// The gate's own listeners, each with its proxy if it is for agents.
    own: RwLock<Vec<(SocketAddr, Option<Arc<Proxy>>)>>,
}

impl Forward {
    pub fn new(gate: Arc<Gate>, server: Arc<Server>) -> Arc<Self> {
        Arc::new(Self { gate, server, authority: OnceCell::new(), own: RwLock::default() })
    }

    /// Makes one of the gate's listeners known. It is never dialled; what comes for it goes to `proxy`, or is blocked.
    pub fn reserve(&self, address: SocketAddr, proxy: Option<Arc<Proxy>>) {
        self.own.write().push((address, proxy));
    }

    /// In HTTP/2 every request has an authority, which says nothing about a proxy.
    pub fn takes<B>(request: &Request<B>) -> bool {
        request.method() == Method::CONNECT || (request.version() < Version::HTTP_2 && request.uri().scheme().is_some())
    }

    /// Fails only if the request's own body broke off.
    pub async fn handle(self: Arc<Self>, request: Received, peer: Peer) -> Result<Response<Body>, BoxError> {
        let (uri, connect) = (request.uri(), request.method() == Method::CONNECT);
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let target = if connect { Endpoint::parse(authority, None) } else { Endpoint::of_url(uri) };
        if let Some(target) = target.as_ref().filter(|_| !connect) {
            let secure = uri.scheme_str() == Some("https");
            return self.request(request, target, secure, peer).await;
        }
        let peer = Peer { credentials: peer.credentials.and(request.headers()), ..peer };
        let caller = match self.gate.authenticate(&self.gate.loaded(), peer.credentials.clone()).await {
            Ok(who) => who.caller().clone(),
            Err(refusal) => return Ok(self.answer(&refusal)),
        };
        let Some(target) = target else {
            let cause = "The request names no HTTP host and port in a plain spelling, such as example.com:443.";
            let summary = format!("{} {}", excerpt(request.method().as_str()), excerpt(uri.host().unwrap_or_default()));
            return Ok(self.answer(&self.bar(&caller, &summary, Refusal::new(Code::AmbiguousRequest, cause))));
        };
        let visit = Visit { target, peer, caller };
        let tunnel = match self.prepare(&visit).await {
            Ok(tunnel) => tunnel,
            Err(refusal) => return Ok(self.answer(&refusal)),
        };
        self.server.clone().track(async move {
            let stream = TokioIo::new(hyper::upgrade::on(*request.request).await?);
            self.carry(stream, visit, tunnel).await
        });
        Ok(Response::default())
    }

    /// Answers one request for `target`, whether it came in absolute form or inside a tunnel.
    async fn request(
        &self,
        mut request: Received,
        target: &Endpoint,
        secure: bool,
        peer: Peer,
    ) -> Result<Response<Body>, BoxError> {
        let loaded = self.gate.loaded();
        let who = match self.gate.authenticate(&loaded, peer.credentials.and(request.headers())).await {
            Ok(who) => who,
            Err(refusal) => return Ok(self.answer(&refusal)),
        };
        let caller = who.caller();
        let summary = |request: &Request<_>| summary(request, target);
        if let Err(refusal) = check_agreement(&request, target) {
            return Ok(self.answer(&self.bar(caller, &summary(&request), refusal)));
        }
        if let Some(proxy) = self.own_proxy(target, &loaded.config) {
            return Box::pin(proxy.handle(request, peer)).await;
        }
        let Some(upstreams) = loaded.config.endpoints.get(target) else {
            return Ok(match Box::pin(self.reach(&loaded, caller, &peer, target, &summary(&request))).await {
                Ok(stream) => Box::pin(self.relay(stream, *request.request, target, secure)).await,
                Err(refusal) => self.answer(&refusal),
            });
        };
        // A page in a browser that uses the proxy must not borrow the upstream's credential.
        let origin = check_origin(&request, |host| host.eq_ignore_ascii_case(&target.host), &loaded.config.hosts);
        let placed = origin.map_err(|why| Refusal::new(Code::Blocked, why));
        let refusal = match placed.and_then(|()| routing::place(upstreams, request.uri())) {
            Ok(Some((upstream, relative))) => {
                let route = loaded.route(&upstream.name).cloned().ok_or("an upstream has no route")?;
                *request.uri_mut() = relative;
                return admit(&self.gate, loaded, &route, who, request).await;
            }
            Ok(None) => {
                let bases: Vec<_> = upstreams.iter().map(|upstream| upstream.url.path()).collect();
                let (path, bases) = (excerpt(request.uri().path()), bases.join(", "));
                let remedy = "To allow it, the user can add it under `upstreams` in Holdpoint's configuration.";
                Refusal::new(Code::Blocked, format!("{path} is outside the upstreams on {target} ({bases}). {remedy}"))
            }
            Err(refusal) => refusal,
        };
        self.gate.note_barred(caller, &summary(&request), &refusal, loaded.config.mode);
        if loaded.config.mode == Mode::Enforce {
            return Ok(self.answer(&refusal));
        }
        Ok(Box::pin(self.relay_beside(&upstreams[0], *request.request)).await)
    }

    /// Decides on a host that is no upstream's, and connects to it.
    async fn reach(
        &self,
        loaded: &Loaded,
        caller: &Caller,
        peer: &Peer,
        target: &Endpoint,
        summary: &str,
    ) -> Result<TcpStream, Box<Refusal>> {
        let Config { passthrough, mode, .. } = &*loaded.config;
        let own: Vec<_> = self.own.read().iter().map(|(address, _)| *address).collect();
        let listed = passthrough.allows(target);
        // Nothing is looked up for a blocked host, since a name can carry data out.
        if !listed && !own.iter().any(|own| is_spelled(target, *own, &loaded.config)) {
            let entry = target.to_string();
            let entry = entry.strip_suffix(":443").or(entry.strip_suffix(":80")).unwrap_or(&entry);
            let cause = format!("{target} is neither an upstream nor a passthrough host. {}", line_to_add(entry));
            let refusal = Refusal::new(Code::Blocked, cause);
            self.gate.note_barred(caller, summary, &refusal, *mode);
            if *mode == Mode::Enforce {
                return Err(refusal);
            }
        } else if !listed {
            return Err(self.bar(
                caller,
                summary,
                Refusal::new(Code::Blocked, format!("{target} is Holdpoint's own listener.")),
            ));
        }
        let addresses = match dial::resolve(target, &own, passthrough).await {
            Err(refusal) if refusal.code == Code::Blocked => return Err(self.bar(caller, summary, refusal)),
            addresses => addresses,
        };
        if listed {
            self.gate.note_passage(caller, summary)?;
        }
        // Of the host's own addresses, the one that the agent chose comes first.
        let mut addresses = addresses?;
        addresses.sort_by_key(|address| Some(address.ip()) != peer.dialled);
        dial::connect(target, addresses).await
    }

    /// An agent whose base URL is the gate's own sends those calls to its proxy too.
    fn own_proxy(&self, target: &Endpoint, config: &Config) -> Option<Arc<Proxy>> {
        self.own
            .read()
            .iter()
            .find_map(|(own, proxy)| proxy.as_ref().filter(|_| is_spelled(target, *own, config)).cloned())
    }

    /// For a block that shadow mode does not lift.
    fn bar(&self, caller: &Caller, summary: &str, refusal: Box<Refusal>) -> Box<Refusal> {
        self.gate.note_barred(caller, summary, &refusal, Mode::Enforce);
        refusal
    }

    /// Of a refused CONNECT most clients show only the status line, so the cause goes there too.
    fn answer(&self, refusal: &Refusal) -> Response<Body> {
        let mut response = self.gate.refuse(Gate::FORWARD, &Dialect::Http, refusal);
        if refusal.code == Code::Unauthenticated {
            // git and browsers send a proxy's password only when they are asked for it.
            *response.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
            response.headers_mut().remove(header::WWW_AUTHENTICATE);
            response
                .headers_mut()
                .insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Holdpoint\""));
        }
        let phrase = format!("Holdpoint ({}): {}", refusal.code.name(), refusal.cause);
        let phrase = phrase.replace(|c: char| !(' '..='~').contains(&c), "?");
        ReasonPhrase::try_from(phrase).into_iter().for_each(|phrase| _ = response.extensions_mut().insert(phrase));
        response
    }
}

fn line_to_add(entry: &str) -> String {
    format!("To allow it, the user can add this to Holdpoint's configuration: passthrough: [\"{entry}\"]")
}

/// Without the query, which may hold a credential.
fn summary<B>(request: &Request<B>, target: &Endpoint) -> String {
    let text = format!("{} {target}{}", request.method(), request.uri().path());
    text[..text.floor_char_boundary(400)].into()
}

fn check_agreement<B>(request: &Request<B>, target: &Endpoint) -> Result<(), Box<Refusal>> {
    let hosts = values(request, header::HOST);
    let mut names = hosts.chain(request.uri().authority().map(|authority| authority.as_str()));
    let cause = match names.find(|name| !target.is_named(name)) {
        Some(name) => format!(
            "The request names the host {}, but goes to {target}.",
            excerpt(name.rsplit('@').next().unwrap_or(name))
        ),
        None if request.method() == Method::CONNECT => "There is no CONNECT inside a tunnel.".into(),
        None => return Ok(()),
    };
    Err(Refusal::new(Code::AmbiguousRequest, cause))
}

/// Whether `target` names a listener, as far as shows without a look-up.
fn is_spelled(target: &Endpoint, own: SocketAddr, config: &Config) -> bool {
    let here = || match target.address() {
        Some(ip) => ip == own.ip() || (ip.is_loopback() && own.ip().is_unspecified()),
        None => target.is_loopback() || config.hosts.contains(&target.host),
    };
    target.port == own.port() && here()
}

//! A connection whose destination is known: opened if that is an upstream's, and otherwise passed on.

use std::{io::Cursor, sync::Arc};

use rustls::{ServerConfig, server::Acceptor};
use tokio::{
    io::{AsyncReadExt, copy_bidirectional_with_sizes, join, split},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};
use tower::BoxError;

use super::{Authority, Forward};
use crate::{
    action::{Caller, excerpt},
    config::Endpoint,
    protocol::{Code, Refusal},
    proxy::{
        Peer,
        conversation::{Conversation, IDLE, converse},
        watched::Stream,
    },
};

/// Who is on a connection, and where it is meant to go.
pub struct Visit {
    pub target: Endpoint,
    pub peer: Peer,
    pub caller: Caller,
}

/// What becomes of a connection.
pub enum Tunnel {
    /// Its requests are read, behind TLS if there is a server for that.
    Opened(Option<Arc<ServerConfig>>),
    /// It is joined to this one.
    Passed(TcpStream),
}

impl Forward {
    /// Decides on a connection to `target`, before any of its bytes are read.
    pub async fn prepare(&self, Visit { target, peer, caller }: &Visit) -> Result<Tunnel, Box<Refusal>> {
        let loaded = self.gate.loaded();
        let config = &loaded.config;
        if self.own_proxy(target, config).is_some() {
            return Ok(Tunnel::Opened(config.tls.clone()));
        }
        let Some(upstreams) = config.endpoints.get(target) else {
            return self.reach(&loaded, caller, peer, target, &format!("CONNECT {target}")).await.map(Tunnel::Passed);
        };
        if upstreams.iter().all(|upstream| upstream.url.scheme_str() == Some("http")) {
            return Ok(Tunnel::Opened(None));
        }
        Ok(Tunnel::Opened(Some(self.server_for(&target.host).await?)))
    }

    /// Serves the agent's end of the connection until it closes.
    pub async fn carry(self: Arc<Self>, agent: impl Stream, visit: Visit, tunnel: Tunnel) -> Result<(), BoxError> {
        let server = match tunnel {
            Tunnel::Passed(host) => return self.pass(agent, host, visit).await,
            Tunnel::Opened(None) => return self.serve(agent, visit, false).await,
            Tunnel::Opened(Some(server)) => server,
        };
        let stream = self.handshake(agent, server, &visit).await?;
        self.serve(stream, visit, true).await
    }

    /// Stands in for `host`, with a certificate from the local authority.
    pub(super) async fn server_for(&self, host: &str) -> Result<Arc<ServerConfig>, Box<Refusal>> {
        let authority = self.authority.get_or_try_init(async || Authority::open(&self.gate.loaded().config.data_dir));
        authority.await.and_then(|authority| authority.server(host)).map_err(|error| {
            tracing::error!(error = format!("{error:#}"), "cannot make a certificate");
            Refusal::new(Code::Unavailable, "Holdpoint cannot use its certificate authority; its log says why.")
        })
    }

    pub(super) async fn handshake<S: Stream>(
        &self,
        agent: S,
        server: Arc<ServerConfig>,
        visit: &Visit,
    ) -> Result<TlsStream<S>, BoxError> {
        let handshake = async {
            let start = LazyConfigAcceptor::new(Acceptor::default(), agent).await?;
            self.check_server_name(start.client_hello().server_name(), visit)?;
            let stream = start.into_stream(server).await.inspect_err(|error| {
                tracing::warn!(%error, target = %visit.target, "a TLS handshake failed; does the agent trust `holdpoint ca`?");
            });
            Ok(stream?)
        };
        self.gate.stopping().run_until_cancelled(Box::pin(timeout(IDLE, handshake))).await.ok_or("closing")??
    }

    fn serve(self: Arc<Self>, agent: impl Stream, visit: Visit, secure: bool) -> Conversation {
        let (closing, visit) = (self.gate.stopping().child_token(), Arc::new(visit));
        let handler = move |request| {
            let (forward, visit) = (self.clone(), visit.clone());
            async move { forward.request(request, &visit.target, secure, visit.peer.clone()).await }
        };
        converse(agent, closing, handler)
    }

    async fn pass(self: Arc<Self>, mut agent: impl Stream, mut host: TcpStream, visit: Visit) -> Result<(), BoxError> {
        const BUFFER: usize = 32 << 10;
        let (mut start, stopping) = (Vec::new(), self.gate.stopping().clone());
        let opening = async {
            // In SSH and mail the server speaks first; in TLS and HTTP it never does.
            let mut first = [0];
            tokio::select! {
                biased;
                read = agent.read_buf(&mut start) => read?,
                _ = host.peek(&mut first) => return Ok(Opening::Other),
            };
            read_opening(&mut agent, &mut start).await
        };
        let opening = stopping.run_until_cancelled(timeout(IDLE, opening)).await.ok_or("closing")??;
        let mut agent = replay(start, agent);
        match opening {
            Ok(Opening::Tls(name)) => self.check_server_name(name.as_deref(), &visit)?,
            Ok(Opening::Http) => {
                // Each request can name another host, so each is read.
                drop(host);
                return self.serve(agent, visit, false).await;
            }
            Ok(Opening::Other) => {}
            Err(error) => return Err(self.unreadable(&visit, &error)),
        }
        stopping.run_until_cancelled(copy_bidirectional_with_sizes(&mut agent, &mut host, BUFFER, BUFFER)).await;
        Ok(())
    }

    fn check_server_name(&self, name: Option<&str>, visit: &Visit) -> Result<(), BoxError> {
        let target = &visit.target;
        match name.filter(|name| !target.is_named(name)) {
            Some(name) => {
                Err(self.cut(visit, format!("TLS names the server {}, but goes to {target}.", excerpt(name))))
            }
            None => Ok(()),
        }
    }

    pub(super) fn unreadable(&self, visit: &Visit, error: &BoxError) -> BoxError {
        self.cut(visit, format!("The tunnel's first message cannot be read: {error}."))
    }

    /// Records why a tunnel is closed, which is too late to tell the agent.
    pub(super) fn cut(&self, Visit { target, caller, .. }: &Visit, cause: String) -> BoxError {
        tracing::info!(cause, "closed a tunnel");
        self.bar(caller, &format!("CONNECT {target}"), Refusal::new(Code::AmbiguousRequest, cause)).cause.into()
    }
}

#[derive(Debug, PartialEq)]
pub enum Opening {
    /// With the server's name.
    Tls(Option<String>),
    Http,
    Other,
}

/// The stream as it was before `start` was read from it.
pub(super) fn replay(start: Vec<u8>, agent: impl Stream) -> impl Stream {
    let (reader, writer) = split(agent);
    join(Cursor::new(start).chain(reader), writer)
}

/// Reads on into `start` until it shows which protocol the agent speaks.
pub async fn read_opening(agent: &mut impl Stream, start: &mut Vec<u8>) -> Result<Opening, BoxError> {
    const TLS_HANDSHAKE: u8 = 22;
    const LONGEST: usize = 64 << 10;
    let (mut acceptor, mut seen) = (Acceptor::default(), 0);
    loop {
        let mut fresh = &start[seen..];
        if start.first() == Some(&TLS_HANDSHAKE) {
            while !fresh.is_empty() {
                acceptor.read_tls(&mut fresh)?;
                if let Some(hello) = acceptor.accept().map_err(|(error, _)| error)? {
                    return Ok(Opening::Tls(hello.client_hello().server_name().map(Into::into)));
                }
            }
        } else if fresh.iter().any(u8::is_ascii_control) {
            let text = start.trim_ascii_start();
            let end = text.iter().position(|byte| byte.is_ascii_control() && *byte != b'\t');
            match end.map(|end| &text[..end]) {
                Some(line) if line.windows(5).any(|word| word.eq_ignore_ascii_case(b"HTTP/")) => {
                    return Ok(Opening::Http);
                }
                None => {}
                Some(_) => return Ok(Opening::Other),
            }
        }
        seen = start.len();
        if seen > LONGEST {
            return Err("it is too long".into());
        }
        if agent.read_buf(start).await? == 0 {
            return Ok(Opening::Other);
        }
    }
}

//! Connections that the kernel has redirected to the gate, from an agent that knows of no proxy.
//!
//! A name that the agent gives, in TLS or in `Host`, is the destination: the gate looks it up itself, so an allowed
//! name leads nowhere else. The address that the agent dialled decides only where there is no name.

mod rules;
mod socket;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::{HeaderValue, Version, header};
pub use rules::{Network, Redirection};
use tokio::{net::TcpStream, time::timeout};
use tower::BoxError;

use super::{
    Forward, Tunnel, Visit, dial,
    tunnel::{Opening, read_opening, replay},
};
use crate::{
    action::excerpt,
    config::{Endpoint, Mode},
    protocol::{Credentials, Refusal},
    proxy::{
        Peer,
        conversation::{Conversation, IDLE, Received, converse},
        guard::values,
        listener::HANDSHAKE,
        watched::Stream,
    },
};

impl Forward {
    /// Serves a connection that was meant for `original`, until it closes.
    pub async fn capture(self: Arc<Self>, mut agent: TcpStream, original: SocketAddr) -> Result<(), BoxError> {
        let credentials = Credentials { captured: true, ..Credentials::default() };
        let who = self.gate.authenticate(&self.gate.loaded(), credentials.clone()).await.map_err(|refusal| {
            tracing::warn!("closed a captured connection, since `capture` no longer names a caller");
            refusal.cause
        })?;
        let peer = Peer { credentials, dialled: Some(original.ip()), ..Peer::default() };
        let mut visit = Visit { target: original.into(), peer, caller: who.caller().clone() };

        let (mut start, stopping) = (Vec::new(), self.gate.stopping().clone());
        let heard = stopping.run_until_cancelled(self.hear(&mut agent, &mut start, &mut visit, original));
        let (opening, early) = heard.await.ok_or("closing")??;
        let agent = replay(start, agent);
        let target = match &opening {
            Opening::Http => {
                drop(early);
                return self.serve_by_host(agent, visit.peer, original).await;
            }
            Opening::Tls(Some(name)) => Endpoint::parse(name, Some(original.port())).ok_or_else(|| {
                self.cut(&visit, format!("TLS names the server {}, which is no host.", excerpt(name)))
            })?,
            _ if early.is_some() => visit.target.clone(),
            _ => self.name_for(original).await,
        };
        let early = early.filter(|_| target == visit.target);
        visit.target = target;
        let prepared = match early {
            Some(tunnel) => Ok(tunnel),
            None => self.prepare(&visit).await,
        };
        match (prepared, opening) {
            (Ok(tunnel), _) => self.carry(agent, visit, tunnel).await,
            (Err(refusal), Opening::Tls(_)) => {
                let server = self.server_for(&visit.target.host).await.map_err(|refusal| refusal.cause)?;
                let agent = self.handshake(agent, server, &visit).await?;
                self.turn_away(agent, refusal).await
            }
            (Err(refusal), _) => Err(closed(&refusal)),
        }
    }

    /// Reads the agent's first message into `start`. In MySQL and mail that never comes before the server's, so a silent
    /// agent's host is dialled meanwhile if it may be, and that tunnel is returned too.
    async fn hear(
        &self,
        agent: &mut TcpStream,
        start: &mut Vec<u8>,
        visit: &mut Visit,
        original: SocketAddr,
    ) -> Result<(Opening, Option<Tunnel>), BoxError> {
        const GRACE: Duration = Duration::from_millis(200);
        let (loaded, mut early) = (self.gate.loaded(), None);
        let (config, port) = (&loaded.config, original.port());
        if matches!(port, 80 | 443) || config.endpoints.keys().any(|upstream| upstream.port == port) {
            // Pools and browsers connect ahead of need, and may never use the connection.
            if timeout(IDLE, speaks(agent)).await?? == 0 {
                return Err("the agent said nothing".into());
            }
        } else if timeout(GRACE, speaks(agent)).await.is_err() {
            visit.target = self.name_for(original).await;
            if config.passthrough.allows(&visit.target) || config.mode == Mode::Shadow {
                let tunnel = self.prepare(visit).await.map_err(|refusal| closed(&refusal))?;
                if let Tunnel::Passed(host) = &tunnel {
                    tokio::select! {
                        biased;
                        spoke = timeout(IDLE, speaks(agent)) => spoke??,
                        _ = speaks(host) => return Ok((Opening::Other, Some(tunnel))),
                    };
                }
                early = Some(tunnel);
            } else if timeout(HANDSHAKE, speaks(agent)).await.is_err() {
                return Ok((Opening::Other, None));
            }
        }
        let opening = timeout(HANDSHAKE, read_opening(agent, start)).await;
        let opening = opening.unwrap_or_else(|_| Err("it comes too slowly".into()));
        Ok((opening.map_err(|error| self.unreadable(visit, &error))?, early))
    }

    /// For a connection that names no host: the address, or the `passthrough` host that has it.
    async fn name_for(&self, original: SocketAddr) -> Endpoint {
        let (config, address) = (&self.gate.loaded().config, Endpoint::from(original));
        if config.endpoints.contains_key(&address) || config.passthrough.allows(&address) {
            return address;
        }
        let look_ups = config.passthrough.names_with_port(original.port()).map(async |name| {
            let found = dial::look_up(&name).await.ok()?;
            found.iter().any(|found| found.ip().to_canonical() == original.ip()).then_some(name)
        });
        join_all(look_ups).await.into_iter().flatten().next().unwrap_or(address)
    }

    /// Hosts can share an address, and so a connection: each request goes where its own `Host` says.
    fn serve_by_host(self: Arc<Self>, agent: impl Stream, peer: Peer, original: SocketAddr) -> Conversation {
        let closing = self.gate.stopping().child_token();
        let handler = move |request: Received| {
            let name = request.uri().authority().map(|it| it.as_str()).or(values(&request, header::HOST).next());
            // A `Host` that is malformed or has another port then disagrees with the target, and is refused.
            let host = name.and_then(|name| Endpoint::parse(name, Some(original.port())));
            let target = Endpoint { port: original.port(), ..host.unwrap_or_else(|| original.into()) };
            let (forward, peer) = (self.clone(), peer.clone());
            async move { forward.request(request, &target, false, peer).await }
        };
        converse(agent, closing, handler)
    }

    /// Answers with the refusal and closes, so that the next try is decided afresh.
    fn turn_away(self: Arc<Self>, agent: impl Stream, refusal: Box<Refusal>) -> Conversation {
        let closing = self.gate.stopping().child_token();
        let answered = closing.clone();
        let handler = move |request: Received| {
            let mut response = self.answer(&refusal);
            if request.version() < Version::HTTP_2 {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            answered.cancel();
            async { Ok(response) }
        };
        let conversation = converse(agent, closing, handler);
        Box::pin(async { timeout(IDLE, conversation).await? })
    }
}

/// Waits for a first byte, which stays unread. Gives 0 at the stream's end.
async fn speaks(stream: &TcpStream) -> std::io::Result<usize> {
    stream.peek(&mut [0]).await
}

/// In a protocol that the gate does not speak, the agent cannot be told.
fn closed(refusal: &Refusal) -> BoxError {
    tracing::info!(cause = refusal.cause, "closed a captured connection");
    refusal.cause.clone().into()
}

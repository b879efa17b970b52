//! Accepting connections, with or without TLS.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::TryFutureExt;
use http::Response;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::OwnedSemaphorePermit,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::BoxError;

use super::{
    Seats,
    conversation::{IDLE, Received, converse},
};
use crate::{
    gate::Gate,
    protocol::{CertificateNames, Credentials},
    upstream::{Body, Workers},
};

pub struct Listener {
    pub(super) socket: TcpListener,
    tls: bool,
}

#[derive(Clone, Default)]
pub struct Peer {
    /// It dialled a loopback address.
    pub via_loopback: bool,
    /// What covers every request on the connection: its certificate, and the token of its CONNECT.
    pub credentials: Credentials,
    /// The address that a captured connection was meant for.
    pub dialled: Option<IpAddr>,
    /// It goes with the peer into a tunnel.
    pub(super) _seat: Option<Arc<OwnedSemaphorePermit>>,
}

/// What all listeners share.
pub struct Server {
    gate: Arc<Gate>,
    workers: Workers,
    connections: TaskTracker,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: bool) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Connections inherit it, so that a stream to a machine that has vanished ends in time.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        Ok(Self { socket: socket.listen(4096)?, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// By which a program on this machine reaches it.
    pub fn url(&self) -> io::Result<String> {
        let mut address = self.socket.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                [127, 0, 0, 1].into()
            } else {
                std::net::Ipv6Addr::LOCALHOST.into()
            });
        }
        Ok(format!("{}://{address}", if self.tls { "https" } else { "http" }))
    }
}

impl Server {
    pub fn new(gate: Arc<Gate>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { gate, workers: Workers::start()?, connections: TaskTracker::new() }))
    }

    /// Accepts until `closing` is cancelled; connections then end after their current request.
    pub async fn serve<H, F>(self: Arc<Self>, listener: Listener, seats: Seats, closing: CancellationToken, handler: H)
    where
        H: Fn(Received, Peer) -> F + Clone + Send + 'static,
        F: Future<Output = Result<Response<Body>, BoxError>> + Send + 'static,
    {
        let mut tls = None;
        while let Some(stream) = accept(&listener.socket, &closing).await
            && let Some(seat) = seats.take(&closing).await
        {
            // Certificates follow reloads, but a listener that began with TLS keeps it.
            tls = self.gate.loaded().config.tls.clone().filter(|_| listener.tls).or(tls);
            let (tls, closing, handler) = (tls.clone(), closing.child_token(), handler.clone());
            // Boxed, so that an open connection does not carry room for a handshake.
            let opening = Box::pin(async move {
                let stream = TcpStream::from_std(stream)?;
                stream.set_nodelay(true)?;
                // A connection that never speaks would otherwise be kept for ever.
                closing.run_until_cancelled(timeout(IDLE, stream.readable())).await.ok_or("closing")???;
                let mut peer = Peer {
                    via_loopback: stream.local_addr()?.ip().to_canonical().is_loopback(),
                    _seat: Some(Arc::new(seat)),
                    ..Peer::default()
                };
                let from = |peer: Peer| move |request| handler(request, peer.clone());
                let Some(tls) = tls else { return Ok(converse(stream, closing, from(peer))) };
                let stream = Box::pin(timeout(HANDSHAKE, TlsAcceptor::from(tls).accept(stream))).await??;
                let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                peer.credentials.certificate = certificate.and_then(|it| CertificateNames::read(it)).map(Arc::new);
                Ok::<_, BoxError>(converse(stream, closing, from(peer)))
            });
            self.spawn(opening.try_flatten());
        }
    }

    /// Runs a connection on one of the workers.
    pub(super) fn spawn(&self, connection: impl Future<Output: Send> + Send + 'static) {
        self.connections.spawn_on(connection, self.workers.next());
    }

    /// Runs a connection that has outgrown its request, on the worker that it is on.
    pub(super) fn track(&self, connection: impl Future<Output: Send> + Send + 'static) {
        self.connections.spawn(connection);
    }

    /// Gives the open connections a little time to finish. Some streams never would.
    pub async fn wind_down(&self) {
        self.connections.close();
        let _unfinished = timeout(Duration::from_secs(3), self.connections.wait()).await;
    }
}

/// The next connection, which belongs to no runtime yet. `None` once `closing` is cancelled.
pub(super) async fn accept(socket: &TcpListener, closing: &CancellationToken) -> Option<std::net::TcpStream> {
    loop {
        match closing.run_until_cancelled(socket.accept()).await?.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => return Some(stream),
            Err(error) => {
                // Out of file descriptors, most likely; some will come free.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

pub(super) const HANDSHAKE: Duration = Duration::from_secs(10);

//! The capture port, and where a connection to it was meant to go.

use std::{
    io,
    net::{self, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use rustix::io::Errno;
use tokio::net::TcpStream;
use tower::BoxError;

use super::Forward;
use crate::{
    config::Capture,
    protocol::{Code, Refusal},
    proxy::{Listener, Seats, listener::accept},
};

impl Forward {
    /// Serves the capture port until the gate stops, and gives its number.
    pub fn listen_for_captured(self: &Arc<Self>, mut port: u16) -> anyhow::Result<u16> {
        for ip in Capture::ADDRESSES {
            let address = SocketAddr::new(ip, port);
            let listener = match Listener::bind(address, false) {
                Err(error) if ip.is_ipv6() && lacks_family(&error) => continue,
                bound => bound.with_context(|| format!("cannot listen on {address} (`capture`)"))?,
            };
            port = listener.address()?.port();
            self.reserve((ip, port).into(), None);
            let (forward, [seats, _]) = (self.clone(), Seats::share_out());
            tokio::spawn(async move {
                while let Some(stream) = accept(&listener.socket, forward.gate.stopping()).await
                    && let Some(seat) = seats.take(forward.gate.stopping()).await
                {
                    let connection = forward.clone().take_captured(stream);
                    forward.server.spawn(async move { (connection.await, drop(seat)).0 });
                }
            });
        }
        // The rules let only the gate's uid dial this port. Under another, the gate's own calls would come back to it.
        net::TcpStream::connect((Capture::ADDRESSES[0], port)).with_context(|| {
            let uid = rustix::process::geteuid().as_raw();
            format!("the gate's own connections would be captured: it runs as uid {uid}, which is not the `--uid` of `holdpoint capture`")
        })?;
        Ok(port)
    }

    async fn take_captured(self: Arc<Self>, stream: net::TcpStream) -> Result<(), BoxError> {
        let stream = TcpStream::from_std(stream)?;
        stream.set_nodelay(true)?;
        let local = stream.local_addr()?;
        let Some(original) = original_destination(&stream, local).filter(|original| *original != local) else {
            let cause = "This port takes only connections that `holdpoint capture` redirects. Call the host itself.";
            return self.turn_away(stream, Refusal::new(Code::Blocked, cause)).await;
        };
        self.capture(stream, original).await
    }
}

/// Many pods have no IPv6 at all.
fn lacks_family(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL))
}

#[cfg(target_os = "linux")]
fn original_destination(stream: &TcpStream, local: SocketAddr) -> Option<SocketAddr> {
    use rustix::net::sockopt::{ip_original_dst, ipv6_original_dst};
    let original: SocketAddr = match local {
        SocketAddr::V4(_) => ip_original_dst(stream).ok()?.into(),
        SocketAddr::V6(_) => ipv6_original_dst(stream).ok()?.into(),
    };
    // Without IPv6's flow label, which would make equal addresses differ.
    Some(SocketAddr::new(original.ip(), original.port()))
}

#[cfg(not(target_os = "linux"))]
fn original_destination(_: &TcpStream, _: SocketAddr) -> Option<SocketAddr> {
    None
}

//! A gate with all its listeners, from start to stop.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{ErrorKind, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio_util::{either::Either, sync::CancellationToken};

use crate::{
    config::Config,
    gate::Gate,
    ledger::Identity,
    proxy::{
        ApiError, Authority, Forward, Listener, Proxy, Received, Seats, Server, check_host, route_to, serve_bridges,
    },
    upstream::Body,
};

pub struct Running {
    pub gate: Arc<Gate>,
    pub addresses: Addresses,
    server: Arc<Server>,
    upkeep: JoinHandle<()>,
    /// The operators' listeners stay open while the gate drains.
    admin_closing: CancellationToken,
    data_dir: PathBuf,
    /// Its lock tells commands that the addresses in it are still this gate's.
    _published: File,
}

/// Where a running gate listens. It writes this to `data_dir/gate.json` once it is ready.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Addresses {
    pub pid: u32,
    pub listen: String,
    pub admin: String,
    /// The admin API for commands on this machine: plain HTTP on loopback, even where `admin` has TLS.
    pub control: String,
    /// Where `holdpoint mcp` connects: an address on loopback.
    #[serde(default)]
    pub bridge: String,
    /// The port on loopback for captured connections.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capture: Option<u16>,
    pub upstreams: BTreeMap<Arc<str>, String>,
}

impl Addresses {
    pub const FILE: &str = "gate.json";
    /// Beside it, the bearer token for the operator API.
    pub const TOKEN_FILE: &str = "admin.token";
    /// And the token for `bridge`.
    pub const BRIDGE_TOKEN_FILE: &str = "bridge.token";

    /// `None` if no gate is ready on `data_dir`. The ports in a file left by a dead gate may be anyone's.
    pub fn of_live_gate(data_dir: &Path) -> anyhow::Result<Option<Self>> {
        let path = data_dir.join(Self::FILE);
        let read = || match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(None),
            Err(error) => Err(error.into()),
            Ok(file) => match file.try_lock_shared() {
                Err(TryLockError::WouldBlock) => Ok(Some(serde_json::from_reader(std::io::BufReader::new(file))?)),
                unlocked => Ok(unlocked.map(|()| None)?),
            },
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Locks this file rather than leaning on the lock on `data_dir`, which a starting gate holds while the file is
    /// still its predecessor's, and which a command's probe could snatch from it.
    fn publish(&self, data_dir: &Path) -> anyhow::Result<File> {
        let mut draft = tempfile::NamedTempFile::new_in(data_dir)?;
        draft.write_all(&serde_json::to_vec_pretty(self)?)?;
        draft.as_file().lock()?;
        Ok(draft.persist(data_dir.join(Self::FILE))?)
    }
}

impl Running {
    /// Needs a tokio runtime, which then runs the accept loops and the upkeep.
    pub fn start(config: Config) -> anyhow::Result<Self> {
        let data_dir = config.data_dir.clone();
        if config.postgres.is_some() {
            // Made before the ledger opens, so that the first replica's become everyone's.
            Authority::open(&data_dir)?;
            token(&data_dir.join(Addresses::TOKEN_FILE))?;
        }
        let [for_agents, for_operators] = Seats::share_out();
        let gate = Gate::open(config)?;
        // A file left by a gate that was killed would point commands at ports that are anyone's now.
        let _absent = fs::remove_file(data_dir.join(Addresses::FILE));
        let (config, server) = (&gate.loaded().config, Server::new(gate.clone())?);
        let forward = Forward::new(gate.clone(), server.clone());
        // First, so that a gate which answers a probe has all that the agent needs.
        if let Some(path) = config.capture.as_ref().and_then(|capture| capture.ca_bundle.as_ref()) {
            Authority::open(&data_dir)?.share(path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let capture = config.capture.as_ref().map(|capture| forward.listen_for_captured(capture.port)).transpose()?;
        let bind = |key: &str, address: SocketAddr, tls, proxy| {
            let listener =
                Listener::bind(address, tls).with_context(|| format!("cannot listen on {address} (`{key}`)"))?;
            forward.reserve(listener.address()?, proxy);
            anyhow::Ok((listener.url()?, listener))
        };
        let tls = config.tls.is_some();
        let agents = |key: &str, address, only: Option<_>| {
            let (forward, proxy) = (only.is_none().then(|| forward.clone()), Proxy::new(gate.clone(), only));
            let (url, listener) = bind(key, address, tls, Some(proxy.clone()))?;
            let handler = move |request: Received, peer| match forward.as_ref().filter(|_| Forward::takes(&request)) {
                // Boxed, so that a direct call does not carry room for it.
                Some(forward) => Either::Left(Box::pin(forward.clone().handle(request, peer))),
                None => Either::Right(proxy.clone().handle(request, peer)),
            };
            tokio::spawn(server.clone().serve(listener, for_agents.clone(), gate.stopping().clone(), handler));
            anyhow::Ok(url)
        };
        let token = |file| token(&data_dir.join(file));
        let (router, admin_closing) =
            (super::router(gate.clone(), &token(Addresses::TOKEN_FILE)?), CancellationToken::new());
        let operators = |address, tls| {
            let ((url, listener), gate, router) = (bind("admin", address, tls, None)?, gate.clone(), router.clone());
            let handler = move |request: Received, peer| {
                let allowed = match super::Console::serves(request.uri().path()) {
                    true => Ok(()),
                    false => check_host(&request, &peer, &gate.loaded().config.hosts),
                };
                let router = router.clone();
                async move {
                    let Err(why) = allowed else { return Ok(route_to(&router, request).await) };
                    Ok(ApiError(StatusCode::FORBIDDEN, why)
                        .into_response()
                        .map(|body| Body::stream(Bytes::new(), body)))
                }
            };
            tokio::spawn(server.clone().serve(listener, for_operators.clone(), admin_closing.clone(), handler));
            anyhow::Ok(url)
        };

        let (listen, admin) = (agents("listen", config.listen, None)?, operators(config.admin, tls)?);
        gate.set_admin_url(admin.clone());
        let control = if tls { operators(([127, 0, 0, 1], 0).into(), false)? } else { admin.clone() };
        let mut upstreams = BTreeMap::new();
        for (name, upstream) in &config.upstreams {
            let own = upstream.listen.map(|own| agents(&format!("upstreams.{name}.listen"), own, Some(name.clone())));
            upstreams.insert(name.clone(), own.transpose()?.unwrap_or_else(|| format!("{listen}/{name}")));
        }
        let bridge =
            serve_bridges(server.clone(), gate.clone(), &token(Addresses::BRIDGE_TOKEN_FILE)?, admin_closing.clone());
        let bridge = bridge.context("cannot listen on loopback for `holdpoint mcp`")?;
        forward.reserve(bridge.parse()?, None);
        let addresses = Addresses { pid: std::process::id(), listen, admin, control, bridge, capture, upstreams };
        let _published = addresses.publish(&data_dir).with_context(|| format!("cannot write {}", Addresses::FILE))?;
        Ok(Self {
            upkeep: tokio::spawn(gate.clone().keep_up()),
            gate,
            addresses,
            server,
            admin_closing,
            data_dir,
            _published,
        })
    }

    /// Finishes the sends that are under way and closes the ledger. Held calls stay held.
    pub async fn stop(self) {
        self.gate.drain().await;
        let _absent = fs::remove_file(self.data_dir.join(Addresses::FILE));
        self.admin_closing.cancel();
        self.server.wind_down().await;
        // A call that was claimed just as the gate began to stop has set out since.
        self.gate.drain().await;
        let _ended = self.upkeep.await;
        self.gate.close();
    }
}

/// The token stays the same across restarts, so that other programs can be given it.
fn token(path: &Path) -> anyhow::Result<String> {
    if !path.exists() {
        write(path, &const_hex::encode(rand::random::<[u8; 32]>()))?;
    }
    let token = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(
        token.trim().len() >= 16,
        "{} is too short to be a token; delete it to get a new one",
        path.display()
    );
    Ok(token.trim().into())
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    Identity::write_private(path, text).with_context(|| format!("cannot write {}", path.display()))
}

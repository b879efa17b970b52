//! A blocking client. Each call has a connection of its own and is never repeated behind the test's back.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderName, Request, Version, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::ClientConfig;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinHandle,
};
use tower::BoxError;

use super::{PATIENCE, RUNTIME, Reply, wait_until};

#[derive(Clone)]
#[must_use = "nothing is sent before `send` or `begin`"]
pub struct Call {
    address: String,
    request: Request<Bytes>,
    tls: Option<ClientConfig>,
}

/// A call that is under way.
pub struct Pending {
    socket: TcpStream,
    so_far: Arc<Mutex<Reply>>,
    task: JoinHandle<Result<(), BoxError>>,
}

/// Sends these very bytes, and gives all that comes back until the connection closes.
pub fn raw(url: &str, request: impl AsRef<[u8]>) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(address(url)).unwrap(), Vec::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(request.as_ref()).unwrap();
    let _reset = socket.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into()
}

impl Call {
    /// `url` names a listener.
    pub fn new(method: &str, url: &str, path: &str) -> Self {
        let request = Request::builder().method(method).uri(path).header(header::HOST, address(url));
        Self { address: address(url).into(), request: request.body(Bytes::new()).unwrap(), tls: None }
    }

    /// Replaces any earlier value.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.request.headers_mut().insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        self
    }

    pub fn key(self, key: &str) -> Self {
        self.header("idempotency-key", key)
    }

    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        *self.request.body_mut() = body.into().into();
        self
    }

    pub fn json(self, json: impl ToString) -> Self {
        self.header("content-type", "application/json").body(json.to_string())
    }

    /// Sets a member of the JSON body, as in `set(&["params", "_meta", "x"], 1)`.
    pub fn set(self, path: &[&str], value: impl Into<Value>) -> Self {
        let mut body: Value = serde_json::from_slice(self.request.body()).unwrap();
        *path.iter().fold(&mut body, |value, name| &mut value[name]) = value.into();
        self.json(body)
    }

    pub fn http2(mut self) -> Self {
        *self.request.version_mut() = Version::HTTP_2;
        *self.request.uri_mut() = format!("http://{}{}", self.address, self.request.uri()).parse().unwrap();
        self.request.headers_mut().remove(header::HOST);
        self
    }

    pub fn tls(self, config: ClientConfig) -> Self {
        Self { tls: Some(config), ..self }
    }

    #[track_caller]
    pub fn send(&self) -> Reply {
        self.begin().reply()
    }

    /// An error if no whole answer came.
    pub fn try_send(&self) -> Result<Reply, BoxError> {
        self.try_begin()?.try_reply()
    }

    /// Sends it, and does not wait.
    pub fn begin(&self) -> Pending {
        self.try_begin().unwrap()
    }

    /// An error if nothing listens.
    pub fn try_begin(&self) -> Result<Pending, BoxError> {
        let (Self { request, tls, .. }, socket) = (self.clone(), TcpStream::connect(&self.address)?);
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let (stream, so_far) = (socket.try_clone()?, Arc::<Mutex<Reply>>::default());
        let reply = so_far.clone();
        let exchange = async move {
            let stream = tokio::net::TcpStream::from_std(stream)?;
            let Some(tls) = tls else { return exchange(stream, request, &reply).await };
            let connector = tokio_rustls::TlsConnector::from(Arc::new(tls));
            exchange(connector.connect("127.0.0.1".try_into()?, stream).await?, request, &reply).await
        };
        let task = RUNTIME.spawn(async { tokio::time::timeout(PATIENCE, exchange).await? });
        Ok(Pending { socket, so_far, task })
    }
}

impl Pending {
    #[track_caller]
    pub fn reply(self) -> Reply {
        self.try_reply().unwrap()
    }

    pub fn try_reply(self) -> Result<Reply, BoxError> {
        RUNTIME.block_on(self.task).unwrap().map(|()| self.so_far.lock().clone())
    }

    /// Waits until this much of a stream has arrived.
    #[track_caller]
    pub fn read_until(&self, text: &str) {
        wait_until(&format!("{text:?} to arrive"), || self.so_far.lock().text().contains(text));
    }

    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// Returns once the gate has noticed, and closed its end.
    #[track_caller]
    pub fn hang_up(self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
        assert!(self.try_reply().is_err(), "the answer came before the caller left");
    }
}

fn address(url: &str) -> &str {
    url.split('/').nth(2).unwrap()
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Bytes>,
    reply: &Mutex<Reply>,
) -> Result<(), BoxError> {
    let (io, request) = (TokioIo::new(stream), request.map(Full::new));
    let response = if request.version() == Version::HTTP_2 {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) = http1::handshake(io).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    };
    let (head, mut body) = response.into_parts();
    *reply.lock() = Reply { status: head.status.as_u16(), headers: head.headers, body: Vec::new() };
    while let Some(frame) = body.frame().await {
        reply.lock().body.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(())
}

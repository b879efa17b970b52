//! The forward proxy, held credentials and `run`. Every host here is a listener of the test's own, or is never dialled.

mod captured;
mod credentials;
mod opened;
mod run;
mod tunnels;
mod websocket;

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use holdpoint::config::{client_tls, provider};
use rustls::{ClientConnection, ServerConfig, StreamOwned, pki_types::PrivatePkcs8KeyDer};

use crate::harness::{Call, Gate, PATIENCE, Upstream};

const ALLOW: &str = "rules: [{ name: all, then: allow }]";

/// A gate whose scripted upstream speaks TLS as `localhost`, at `$SECURE`. Its certificate is in `tool.pem`.
fn secure(yaml: &str) -> (Gate, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der()).into();
    let server = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let server = server.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    let mut gate = Gate::stopped(Upstream::serve(Some(server)));
    let host = authority(&gate.upstream.url).replace("127.0.0.1", "localhost");
    gate.folder.write("tool.pem", made.cert.pem());
    gate.configure(&yaml.replace("$SECURE", &host));
    gate.launch();
    (gate, host)
}

fn authority(url: &str) -> &str {
    url.split('/').nth(2).unwrap()
}

/// A request in absolute form.
fn via(gate: &Gate, method: &str, url: &str) -> Call {
    gate.call(method, url).header("host", authority(url))
}

fn dial(gate: &Gate) -> TcpStream {
    let stream = TcpStream::connect(authority(&gate.addresses().listen)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// The error is the head of the refusal.
fn connect(gate: &Gate, target: &str) -> Result<TcpStream, String> {
    let mut stream = dial(gate);
    write!(stream, "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").unwrap();
    let head = read_until(&mut stream, "\r\n\r\n");
    if head.starts_with("HTTP/1.1 200") { Ok(stream) } else { Err(head) }
}

fn tls(stream: TcpStream, name: &str, trusted: &str) -> StreamOwned<ClientConnection, TcpStream> {
    let config = Arc::new(client_tls(Some(trusted)).unwrap().with_no_client_auth());
    StreamOwned::new(ClientConnection::new(config, name.to_owned().try_into().unwrap()).unwrap(), stream)
}

/// Sends a request without a body, and gives all that comes back.
fn ask(mut stream: impl Read + Write, line: &str, host: &str) -> String {
    let mut answer = Vec::new();
    let sent = write!(stream, "{line} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    let _closed = sent.and_then(|()| stream.read_to_end(&mut answer));
    String::from_utf8_lossy(&answer).into()
}

/// Or until the stream ends.
fn read_until(stream: &mut impl Read, end: &str) -> String {
    let (mut text, mut byte) = (String::new(), [0]);
    while !text.ends_with(end) && stream.read(&mut byte).unwrap() == 1 {
        text.push(byte[0].into());
    }
    text
}

/// Serves each connection in a thread, and gives the port.
fn listen(serve: fn(TcpStream)) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(thread::spawn(move || serve(stream)))));
    port
}

fn echo(mut stream: TcpStream) {
    let _closed = std::io::copy(&mut stream.try_clone().unwrap(), &mut stream);
}

#[track_caller]
fn has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in {:?}", text.as_ref());
}

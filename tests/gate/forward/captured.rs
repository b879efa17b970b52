//! Captured connections. Redirecting one takes root, which `tests/interop/test_capture.py` has; here the library is
//! told where each was meant to go.

use std::{fs, net::SocketAddr, os::unix::fs::PermissionsExt, time::Duration};

use holdpoint::{
    config::Config,
    proxy::{Forward, Server},
};
use tokio::runtime::{Builder, Handle};

use super::*;
use crate::cli::Folder;

/// No host has it, and nothing may dial it.
const ELSEWHERE: &str = "192.0.2.1";

struct Pod {
    /// Never launched: it has the files and the upstream.
    gate: Gate,
    forward: Arc<Forward>,
    runtime: Handle,
    /// The upstream's.
    port: u16,
}

impl Pod {
    /// In the YAML, `$PORT` is the scripted upstream's.
    fn start(mut gate: Gate, yaml: &str) -> Self {
        gate.kill();
        let port = gate.upstream.url.rsplit(':').next().unwrap().parse::<u16>().unwrap();
        gate.configure(&yaml.replace("$PORT", &port.to_string()));
        let owned = Builder::new_current_thread().enable_all().build().unwrap();
        let runtime = owned.handle().clone();
        thread::spawn(move || owned.block_on(std::future::pending::<()>()));
        let _entered = runtime.enter();
        let opened = holdpoint::gate::Gate::open(Config::load(&gate.folder.path("holdpoint.yaml")).unwrap()).unwrap();
        let forward = Forward::new(opened.clone(), Server::new(opened).unwrap());
        Self { gate, forward, runtime: runtime.clone(), port }
    }

    fn plain(yaml: &str) -> Self {
        Self::start(Gate::stopped(Upstream::start()), yaml)
    }

    fn dial(&self, ip: &str, port: u16) -> TcpStream {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let agent = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        agent.set_read_timeout(Some(PATIENCE)).unwrap();
        let (taken, _entered) = (listener.accept().unwrap().0, self.runtime.enter());
        taken.set_nonblocking(true).unwrap();
        let taken = tokio::net::TcpStream::from_std(taken).unwrap();
        self.runtime.spawn(self.forward.clone().capture(taken, SocketAddr::new(ip.parse().unwrap(), port)));
        agent
    }

    fn authority(&self) -> String {
        self.gate.run("ca").exits(0).stdout
    }

    #[track_caller]
    fn journaled(&self, words: &str) -> serde_json::Value {
        self.gate.record("decision", |record| record.to_string().contains(words))
    }
}

fn is_closed(mut stream: TcpStream) -> bool {
    matches!(stream.read(&mut [0]).map_err(|error| error.kind()), Ok(0) | Err(std::io::ErrorKind::ConnectionReset))
}

#[test]
fn each_request_on_a_plain_connection_goes_by_its_own_host() {
    let pod = Pod::plain(
        "upstreams: { api: { url: '$UPSTREAM' } }\npassthrough: ['localhost:$PORT']\n\
         rules: [{ name: reads, match: { method: GET }, then: allow }]",
    );
    let mut stream = pod.dial(ELSEWHERE, pod.port);
    for (line, host, status) in [
        ("POST /passed", "LocalHost", "200 OK"),
        ("POST /judged", "127.0.0.1", "403 Forbidden"),
        ("GET /judged", "127.0.0.1", "200 OK"),
        ("GET /", "unlisted.invalid", "403 Holdpoint (blocked): unlisted.invalid:"),
        ("GET /", "localhost:1", "400 Holdpoint (ambiguous_request)"),
        ("GET /", "127.1", "400 Holdpoint (ambiguous_request)"),
        ("GET http://localhost/", "127.0.0.1", "400 Holdpoint (ambiguous_request)"),
        ("CONNECT localhost:1", "localhost:1", "400 Holdpoint (ambiguous_request)"),
    ] {
        write!(stream, "{line} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
        read_until(&mut stream, "HTTP/1.1 ");
        has(read_until(&mut stream, "\r\n"), status);
    }
    let paths: Vec<_> = pod.gate.upstream.requests().iter().map(|request| request.uri().to_string()).collect();
    assert_eq!(paths, ["/passed", "/judged"]);
}

#[test]
fn tls_goes_by_its_server_name_whatever_address_was_dialled() {
    let upstream = "upstreams: { api: { url: 'https://localhost:$PORT', tls: { ca: tool.pem } } }";
    let pod = Pod::start(secure("").0, upstream);
    let open = || tls(pod.dial(ELSEWHERE, pod.port), "localhost", &pod.authority());
    has(ask(open(), "GET /x", "localhost"), "No rule allows");
    has(ask(open(), "GET /x", "other.invalid"), "ambiguous_request");

    let pod = Pod::start(secure("").0, "upstreams: {}\npassthrough: ['localhost:$PORT']");
    let mut late = pod.dial(ELSEWHERE, pod.port);
    thread::sleep(Duration::from_millis(400));
    for stream in [&mut pod.dial(ELSEWHERE, pod.port), &mut late] {
        let stream = tls(stream.try_clone().unwrap(), "localhost", &pod.gate.folder.read("tool.pem"));
        has(ask(stream, "GET /x", "localhost"), "200 OK");
    }
}

#[test]
fn a_blocked_tls_client_reads_the_line_to_add_with_or_without_a_server_name() {
    let pod = Pod::plain(ALLOW);
    for name in ["unlisted.invalid", ELSEWHERE] {
        let answer = ask(tls(pod.dial(ELSEWHERE, 443), name, &pod.authority()), "GET /", name);
        has(&answer, "HTTP/1.1 403");
        has(&answer, &format!("passthrough: [\"{name}\"]"));
        assert_eq!(pod.journaled(&format!("CONNECT {name}:443"))["answered"], "blocked");
    }
}

#[test]
fn other_protocols_go_by_the_address_of_a_listed_host_whoever_speaks_first() {
    let greeter = listen(|mut stream| {
        stream.write_all(b"220 ready\r\n").unwrap();
        echo(stream);
    });
    let silent = listen(echo);
    let pod = Pod::plain(&format!("passthrough: ['localhost:{greeter}', 'localhost:{silent}']"));
    for (port, greeting, pause) in [(greeter, "220 ready\r\n", 0), (silent, "", 0), (silent, "", 400)] {
        let mut stream = pod.dial("127.0.0.1", port);
        assert_eq!(read_until(&mut stream, greeting), greeting);
        thread::sleep(Duration::from_millis(pause));
        stream.write_all(b"\0binary.").unwrap();
        assert_eq!(read_until(&mut stream, "."), "\0binary.");
    }
    let mut stream = pod.dial(ELSEWHERE, silent);
    stream.write_all(b"\0binary.").unwrap();
    assert!(is_closed(stream));
    assert_eq!(pod.journaled(&format!("CONNECT {ELSEWHERE}:{silent}"))["answered"], "blocked");
}

#[test]
fn a_first_message_that_is_huge_slow_or_missing_ends_in_a_journaled_block() {
    let pod = Pod::plain(ALLOW);
    let (silent, mut slow, mut huge) = (pod.dial(ELSEWHERE, 3306), pod.dial(ELSEWHERE, 443), pod.dial(ELSEWHERE, 80));
    slow.write_all(&[22, 3, 1, 2, 0, 1]).unwrap();
    let _cut = huge.write_all(&vec![b'a'; 1 << 20]);
    assert!([huge, slow, silent].into_iter().all(is_closed));
    for words in ["it is too long", "it comes too slowly", ":3306 is neither"] {
        pod.journaled(words);
    }
}

#[test]
fn captured_calls_are_those_of_the_caller_that_capture_names() {
    let gate = Gate::stopped(Upstream::start());
    gate.folder.write("other.token", "others");
    let callers =
        "capture: { port: 0, caller: pod }\ncallers: { pod: { tenant: acme }, other: { token_file: other.token } }";
    let pod = Pod::start(gate, &format!("{callers}\nrules: [{{ name: own, match: {{ tenant: acme }}, then: allow }}]"));
    has(ask(pod.dial(ELSEWHERE, pod.port), "GET /x", "127.0.0.1"), "200 OK");
    has(ask(pod.dial(ELSEWHERE, pod.port), "GET /x", "127.0.0.1\r\nHoldpoint-Token: others"), "two callers");

    // No other way in can claim to be it.
    let gate = Gate::start("capture: { port: 0, caller: pod }\ncallers: { pod: {} }");
    gate.get("/api/x").send().refused("unauthenticated");
}

#[test]
fn the_capture_port_serves_nobody_directly_and_is_never_dialled() {
    let gate = Gate::start(&format!("capture: {{ port: 0 }}\npassthrough: ['localhost:*']\n{ALLOW}"));
    let port = gate.addresses().capture.unwrap();
    let direct = TcpStream::connect(("127.0.0.1", port)).unwrap();
    has(ask(direct, "GET /x", authority(&gate.upstream.url)), "takes only connections that");
    has(connect(&gate, &format!("localhost:{port}")).unwrap_err(), "own listener");
    assert_eq!(gate.upstream.count(), 0);
}

#[test]
fn the_bundle_is_readable_by_all_and_has_the_authority_but_no_key() {
    let gate = Gate::start("capture: { port: 0, ca_bundle: bundle.pem }");
    let certificates = |text: String| pem::parse_many(text).unwrap();
    let bundle = certificates(gate.folder.read("bundle.pem"));
    assert!(bundle.contains(&certificates(gate.run("ca").stdout)[0]));
    assert!(bundle.iter().all(|block| block.tag() == "CERTIFICATE"));
    assert_eq!(fs::metadata(gate.folder.path("bundle.pem")).unwrap().permissions().mode() & 0o777, 0o644);
}

#[test]
fn a_capture_section_that_could_not_work_is_refused() {
    for (yaml, words) in [
        ("capture: { port: 8470 }", "taken by `listen`"),
        ("admin: '[::1]:8472'\ncapture: {}", "taken by `admin`"),
        ("capture: { caller: pod }", "there are no `callers`"),
        ("capture: {}\ncallers: { pod: { token_file: token } }", "say whose it is"),
        ("capture: { caller: pods }\ncallers: { pod: {} }", "did you mean `pod`?"),
        ("capture: { caller: pod }\ncallers: { pod: {}, other: {} }", "nothing identifies this caller"),
    ] {
        let folder = Folder::configured(yaml);
        folder.write("token", "a-token");
        folder.run("check").exits(2).says(words);
    }
}

#[test]
fn capture_prints_its_rules_and_takes_no_flag_that_is_not_a_number_or_an_address() {
    let folder = Folder::new();
    let ran = folder.run("capture --print --uid 7 --port 9 --resolver 192.0.2.0/24 --resolver 2001:db8::1").exits(0);
    ran.says("skuid 7 accept").says("redirect to :9").says("ip daddr 192.0.2.0/24").says("ip6 daddr 2001:db8::1/128");
    for flag in ["--uid 0", "--port 0", "--local-port 1;", "--resolver 192.0.2.1;accept", "--resolver 192.0.2.1/33"] {
        folder.run(&format!("capture --print {flag}")).exits(2).says("invalid value");
    }
}

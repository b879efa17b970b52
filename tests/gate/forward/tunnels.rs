//! Hosts that are not upstreams.

use std::net::Shutdown;

use super::*;

const NONE: &str = "upstreams: {}";

#[test]
fn a_blocked_host_is_told_the_line_to_add_and_is_journaled_and_counted() {
    let gate = Gate::start(ALLOW);
    let head = connect(&gate, "Unlisted.invalid:443").unwrap_err();
    has(head.lines().next().unwrap(), "403 Holdpoint (blocked): unlisted.invalid:443 is neither");
    has(head.lines().next().unwrap(), r#"passthrough: ["unlisted.invalid"]"#);
    via(&gate, "GET", "http://unlisted.invalid:81/a?token=hush").send().refused("blocked").says("unlisted.invalid:81");
    gate.record("decision", |record| {
        record["summary"] == "GET unlisted.invalid:81/a" && record["answered"] == "blocked"
    });
    assert_eq!(gate.metric("decisions_total", &[("upstream", "(forward)"), ("decision", "block")]), 2.0);
    assert!(!gate.admin("GET", "/metrics").send().text().contains("unlisted"));
    assert!(!gate.journal().contains("hush"));
}

#[test]
fn a_passthrough_host_shows_its_own_certificate_if_the_server_name_agrees() {
    let (gate, host) = secure(&format!("{NONE}\npassthrough: ['$SECURE']"));
    let open = |name| tls(connect(&gate, &host).unwrap(), name, &gate.folder.read("tool.pem"));
    has(ask(open("localhost"), "POST /x", &host), "200 OK");
    gate.record("decision", |record| record["summary"] == format!("CONNECT {host}") && record["rule"] == "passthrough");
    assert_eq!(ask(open("other.invalid"), "POST /x", &host), "");
    gate.record("decision", |record| record["reasons"].to_string().contains("TLS names the server"));
    // Replicas agree on one as they start.
    assert_eq!(gate.folder.path("data/ca.key").exists(), gate.ledger.is_some());
}

#[test]
fn plain_http_to_a_passthrough_host_must_name_it_in_every_request() {
    let gate = Gate::start(&format!("{NONE}\npassthrough: ['127.0.0.1:*']"));
    let host = authority(&gate.upstream.url);
    via(&gate, "POST", &format!("http://{host}/x"))
        .header("proxy-authorization", "Basic eA==")
        .body("sent")
        .send()
        .ran();
    let request = gate.upstream.request(1);
    assert_eq!((request.uri().to_string(), &request.body()[..]), ("/x".into(), &b"sent"[..]));
    assert!(!request.headers().contains_key("proxy-authorization"));
    let mut stream = connect(&gate, host).unwrap();
    write!(stream, "GET /x HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
    has(read_until(&mut stream, "}"), "200 OK");
    has(ask(stream, "GET /x", "other.invalid"), "ambiguous_request");
    assert_eq!(gate.upstream.count(), 2);
}

#[test]
fn other_protocols_pass_whoever_speaks_first() {
    let gate = Gate::start("passthrough: ['localhost:*']");
    let greeter = listen(|mut stream| {
        stream.write_all(b"SSH-2.0-test\r\n").unwrap();
        echo(stream);
    });
    for (port, greeting) in [(greeter, "SSH-2.0-test\r\n"), (listen(echo), "")] {
        let mut stream = connect(&gate, &format!("localhost:{port}")).unwrap();
        assert_eq!(read_until(&mut stream, greeting), greeting);
        stream.write_all(b"\0\x01binary").unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_until(&mut stream, "the end"), "\0\x01binary");
    }
}

#[test]
fn passthrough_does_not_lift_the_rules_from_an_upstream() {
    let gate = Gate::start("passthrough: ['127.0.0.1:*']");
    let host = authority(&gate.upstream.url);
    has(ask(connect(&gate, host).unwrap(), "GET /x", host), "No rule allows");
}

#[test]
fn loopback_is_not_reached_by_a_glob_or_in_shadow_mode() {
    for yaml in ["passthrough: ['*:*']", "mode: shadow"] {
        let gate = Gate::start(&format!("{NONE}\n{yaml}"));
        let port = gate.upstream.url.rsplit(':').next().unwrap();
        for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
            has(connect(&gate, &format!("{host}:{port}")).unwrap_err(), "a loopback");
            via(&gate, "GET", &format!("http://{host}:{port}/")).send().refused("blocked");
        }
        has(connect(&gate, &format!("0.0.0.0:{port}")).unwrap_err(), "403");
        for odd in ["127.1", "2130706433", "0x7f.0.0.1"] {
            has(connect(&gate, &format!("{odd}:{port}")).unwrap_err(), "400");
        }
        assert_eq!(gate.upstream.count(), 0);
    }
}

#[test]
fn the_admin_listener_is_never_reached() {
    for yaml in ["", "mode: shadow", "passthrough: ['localhost:*', '127.0.0.1:*']"] {
        let gate = Gate::start(yaml);
        let port = gate.addresses().admin.rsplit(':').next().unwrap();
        for host in ["127.0.0.1", "localhost", "[::ffff:7f00:1]"] {
            has(connect(&gate, &format!("{host}:{port}")).unwrap_err(), "own listener");
            via(&gate, "GET", &format!("http://{host}:{port}/metrics")).send().refused("blocked");
        }
    }
}

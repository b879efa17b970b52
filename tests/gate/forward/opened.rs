//! Requests for the hosts of upstreams.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;

const API: &str = "upstreams: { api: { url: 'https://$SECURE/v1', tls: { ca: tool.pem } } }";

#[test]
fn a_call_joins_the_same_case_by_every_way_in_and_runs_once() {
    let (gate, host) = secure(&format!("{API}\nrules: [{{ name: all, then: hold }}]"));
    let case = gate.call("DELETE", "/api/repos/7?force=1").send().refused("approval_required").case();
    assert_eq!(via(&gate, "DELETE", &format!("https://{host}/v1/repos/7?force=1")).send().case(), case);
    let ca = gate.run("ca").exits(0).stdout;
    let opened = || ask(tls(connect(&gate, &host).unwrap(), "localhost", &ca), "DELETE /v1/repos/7?force=1", &host);
    has(opened(), &case);
    gate.approve("oncall", &case).is(200);
    has(opened(), "200 OK");
    assert_eq!((gate.upstream.count(), gate.upstream.request(1).uri().to_string()), (1, "/v1/repos/7?force=1".into()));
}

#[test]
fn the_authority_is_made_on_first_use_and_its_leaves_are_kept() {
    let (mut gate, host) = secure(&format!("{API}\n{ALLOW}"));
    connect(&gate, "unlisted.invalid:443").unwrap_err();
    // Replicas agree on one as they start.
    assert_eq!(gate.folder.path("data/ca.key").exists(), gate.ledger.is_some());
    connect(&gate, &host).unwrap();
    assert_eq!(gate.folder.path("data/ca.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let ca = gate.folder.read("data/ca.pem");
    let leaf = |gate: &Gate| {
        let mut stream = tls(connect(gate, &host).unwrap(), "localhost", &ca);
        has(ask(&mut stream, "GET /v1/x", &host), "200 OK");
        stream.conn.peer_certificates().unwrap().to_vec()
    };
    let first = leaf(&gate);
    assert_eq!(leaf(&gate), first);
    gate.restart();
    assert_ne!(leaf(&gate), first);
}

#[test]
fn target_server_name_and_host_must_agree() {
    let (gate, host) = secure(&format!("{API}\n{ALLOW}"));
    let ca = gate.run("ca").stdout;
    let open = |name| tls(connect(&gate, &host).unwrap(), name, &ca);
    assert_eq!(ask(open("other.invalid"), "GET /v1/x", &host), "");
    gate.record("decision", |record| record["reasons"].to_string().contains("TLS names the server `other.invalid`"));
    has(ask(open("localhost"), "GET /v1/x", "other.invalid"), "ambiguous_request");
    has(ask(open("localhost"), "GET /v1/x", "localhost:1"), "ambiguous_request");
    has(ask(open("localhost"), "GET https://other.invalid/v1/x", &host), "ambiguous_request");
    has(ask(open("localhost"), &format!("CONNECT {host}"), &host), "ambiguous_request");
    via(&gate, "GET", &format!("https://{host}/v1/x"))
        .header("host", "other.invalid")
        .send()
        .refused("ambiguous_request");
    assert_eq!(gate.upstream.count(), 0);
    has(ask(open("localhost"), "GET /v1/x", &host.to_uppercase()), "200 OK");
}

const SHARED: &str = "upstreams:
  api: { url: '$UPSTREAM/v1' }
  keys: { url: '$UPSTREAM/v1/keys' }
  ops: { url: '$UPSTREAM/mcp?team=7', protocol: mcp }
rules: [{ name: some, match: { upstream: [api, ops] }, then: allow }]";

#[test]
fn upstreams_share_a_host_by_their_base_paths() {
    let gate = Gate::start(SHARED);
    let call = |method, path| via(&gate, method, &format!("{}{path}", gate.upstream.url));
    call("GET", "/v1/keysmith").send().ran();
    let tool = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "t" } });
    call("POST", "/mcp?team=7").json(tool).send().is(200);
    assert_eq!(gate.upstream.request(2).uri(), "/mcp?team=7");
    call("GET", "/v1/keys/1").send().refused("blocked").says("No rule allows");
    for outside in ["/", "/v10", "/mcp/x", "/.holdpoint/cases/1"] {
        call("GET", outside).send().refused("blocked").says("outside the upstreams");
    }
    for disguised in ["/v1/%6beys/1", "/v1/x/../keys/1", "/v1//keys", "/v1/KEYS", "/v1/../admin"] {
        call("GET", disguised).send().refused("ambiguous_request");
    }
    call("GET", "/v1/x").header("origin", "https://page.invalid").send().refused("blocked");
    assert_eq!(gate.upstream.count(), 2);
}

#[test]
fn two_upstreams_with_one_url_are_not_guessed_between() {
    let gate = Gate::start(&format!("upstreams: {{ a: {{ url: $UPSTREAM }}, b: {{ url: $UPSTREAM }} }}\n{ALLOW}"));
    via(&gate, "GET", &format!("{}/x", gate.upstream.url)).send().refused("ambiguous_request").says("one URL");
}

#[test]
fn plain_http_and_the_gates_own_url_work_through_the_proxy() {
    let gate = Gate::start(ALLOW);
    let (tool, own) = (authority(&gate.upstream.url), authority(&gate.addresses().listen));
    has(ask(connect(&gate, tool).unwrap(), "GET /x", tool), "200 OK");
    has(ask(connect(&gate, own).unwrap(), "GET /api/x", own), "200 OK");
    via(&gate, "GET", &format!("http://{own}/api/x")).send().ran();
    assert_eq!(gate.metric("decisions_total", &[("upstream", "api"), ("decision", "proceed")]), 3.0);
}

#[test]
fn shadow_mode_passes_a_path_outside_the_upstreams_without_the_credential() {
    let mut gate = Gate::stopped(Upstream::start());
    gate.folder.write("token", "the-held-token");
    gate.configure("mode: shadow\nupstreams: { api: { url: '$UPSTREAM/v1', auth: { token_file: token } } }");
    gate.launch();
    via(&gate, "POST", &format!("{}/v2/x?a=1", gate.upstream.url)).send().ran();
    let request = gate.upstream.request(1);
    assert_eq!((request.uri().to_string(), request.headers().get("authorization")), ("/v2/x?a=1".into(), None));
    gate.record("decision", |record| record["mode"] == "shadow" && record["decision"] == "block");
}

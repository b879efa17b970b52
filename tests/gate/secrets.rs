//! Secrets in calls: blocked, explained, and never stored.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::harness::{Gate, wait_until};

const ALL: &str = "rules: [{ name: all, then: allow }]";

/// What follows a prefix. Tokens are put together at run time, so that no file holds one.
pub const RANDOM: &str = "aZ3kQ9xW7mB2vN5cR8tY1uH4jL6pD0sFgE2q";

pub fn token() -> String {
    format!("ghp_{RANDOM}")
}

/// Waits for this many decisions, and checks every place that is written to.
#[track_caller]
fn assert_unrecorded(gate: &Gate, decisions: usize, values: &[&str]) {
    wait_until("the journal", || gate.records("decision").len() >= decisions);
    let recorded = [gate.journal(), gate.logs(), gate.admin("GET", "/metrics").send().text()].concat();
    for value in values {
        assert!(!recorded.contains(value), "{recorded}");
    }
}

#[test]
fn a_token_blocks_the_call_wherever_it_stands_and_only_its_place_is_told() {
    let (gate, token) = (Gate::start(ALL), token());
    let (encoded, hex) = (BASE64_STANDARD.encode(format!("me:{token}")), const_hex::encode(&token));
    let body = |media, body: Vec<u8>| gate.call("POST", "/api/a").header("content-type", media).body(body);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(json!({ "zipped": token }).to_string().as_bytes()).unwrap();
    let utf16 = format!("\u{feff}{token}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let calls = [
        (gate.post("/api/a", json!({ "files": [{}, { "text": format!("T={token}\n") }] })), "args.files[1].text"),
        (gate.post("/api/a", json!({ "api_key": token })), "args.api_key"),
        (gate.post("/api/a", json!({ &token: 1 })), "args.[github-token]"),
        (gate.post("/api/a", format!(r#"{{"escaped":"\u0067hp_{RANDOM}"}}"#)), "args.escaped"),
        (gate.post("/api/a", json!({ "url": format!("https://x:{token}@example.com/") })), "args.url"),
        (gate.post("/api/a", json!({ "base64": encoded })), "args.base64"),
        (gate.post("/api/a", json!({ "hex": hex })), "args.hex"),
        (gate.get(&format!("/api/hooks/{token}/run")), "path"),
        (gate.get(&format!("/api/search?q=%67hp%255F{RANDOM}")), "query.q"),
        (body("application/x-www-form-urlencoded", format!("a[b]=see+{token}").into()), "args.a[b]"),
        (body("text/plain", format!("see {token}").into()), "body"),
        (body("text/plain", utf16), "body"),
        (body("application/json", gzip.finish().unwrap()).header("content-encoding", "gzip"), "args.zipped"),
        (gate.tool("note", json!({ "text": token })), "args.text"),
        (gate.tool(&token, json!({})), "tool"),
        (gate.tool("note", json!({})).set(&["params", "_meta", "x"], token.clone()), "_meta.x"),
        (gate.tool("note", json!({})).set(&["params", "inputResponses", "x"], token.clone()), "inputResponses.x"),
    ];
    for (call, place) in &calls {
        let reply = call.send().refused("blocked").says(&format!("github-token in `{place}`"));
        assert!(!reply.text().contains(RANDOM), "{reply:?}");
    }
    assert_eq!(gate.upstream.count(), 0);
    assert_eq!(gate.metric("decisions_total", &[("rule", "holdpoint:secrets")]), calls.len() as f64);
    assert_unrecorded(&gate, calls.len(), &[RANDOM, &encoded[12..], &hex]);
}

#[test]
fn a_placeholders_word_beside_a_secret_does_not_let_it_pass() {
    let gate = Gate::start(ALL);
    let key = format!("-----BEGIN PRIVATE KEY-----\n{RANDOM}{}", &RANDOM[..28]);
    for text in [format!("{key}\nexample"), format!("{key} for example"), format!("glpat-{}-example", &RANDOM[..20])] {
        gate.post("/api/a", json!({ "text": text })).send().refused("blocked").says("in `args.text`");
    }
    assert_eq!(gate.upstream.count(), 0);
}

#[test]
fn the_calls_own_authentication_and_placeholders_pass() {
    let upstreams = "upstreams: { api: { url: '$UPSTREAM' }, weather: { url: '$UPSTREAM', key_parameter: appid } }";
    let (gate, token) = (Gate::start(&format!("{upstreams}\n{ALL}")), token());
    gate.get("/api/a").header("authorization", &format!("Bearer {token}")).send().ran();
    gate.get(&format!("/api/a?key={token}")).send().ran();
    gate.get(&format!("/api/a?access_token={token}")).send().ran();
    gate.get(&format!("/weather/a?appid={token}")).send().ran();
    gate.get("/weather/a?appid=hunter2").send().ran();
    gate.get(&format!("/weather/a?key={token}")).send().refused("blocked");
    gate.post("/api/a", json!({ "text": "AKIAIOSFODNN7EXAMPLE", "password": "hunter2" })).send().ran();
    assert_unrecorded(&gate, 6, &[RANDOM, "hunter2"]);
}

#[test]
fn an_allowed_kind_reaches_the_tool_but_not_the_approver() {
    let gate = Gate::start(
        "rules:
           - { name: all, then: allow }
           - { name: store, match: { path: /store/** }, when: args.n > 0, then: hold, secrets: { allow: github-token } }
           - { name: ship, match: { path: /ship }, then: hold, evidence: { subject: args.a }, secrets: { allow: all } }",
    );
    let token = token();
    let store = |value: &str| gate.post(&format!("/api/store/{token}"), json!({ "n": 1, "a": format!("x {value}") }));
    let case = store(&token).send().refused("approval_required").case();
    assert_ne!(store(&token.replace('Z', "Y")).send().refused("approval_required").case(), case);
    let shown = gate.run(&format!("cases {case}")).says("x credential:").says("github-token");
    assert!(!shown.stdout.contains(RANDOM) && !gate.run("cases").stdout.contains(RANDOM));

    // A copy of the mask is another action, which the approval does not cover.
    gate.approve("oncall", &case).is(200);
    let mask = regex::Regex::new("x (credential:[0-9a-f]+)").unwrap().captures(&shown.stdout).unwrap()[1].to_owned();
    store(&mask).send().refused("approval_required");
    store(&token).send().ran();
    assert!(String::from_utf8_lossy(gate.upstream.requests()[0].body()).contains(&token));

    store(&format!("{} npm_{RANDOM}", [&*token; 9].join(" "))).send().refused("blocked").says("npm-token");
    gate.post("/api/store/a", json!({ "a": token })).send().refused("blocked").says("github-token");
    let asked = gate.post("/api/ship", json!({ "a": token })).send().refused("evidence_required");
    assert!(asked.problem()["subject"].as_str().unwrap().starts_with("credential:"), "{asked:?}");
    assert_unrecorded(&gate, 6, &[RANDOM]);
}

#[test]
fn an_ambiguous_call_is_refused_without_quoting_its_secret() {
    let (gate, token) = (Gate::start("rules: [{ name: a, match: { path: /a/* }, then: allow }]"), token());
    let long = "x".repeat(90);
    for call in [
        gate.get(&format!("/api/A/{token}")),
        gate.get(&format!("/api/../../{long}/{token}")),
        gate.post("/api/a/b", format!(r#"{{"{token}":1,"{token}":2}}"#)),
        gate.tool(&format!(" {token}"), json!({})),
    ] {
        assert!(!call.send().refused("ambiguous_request").says("[github-token]").text().contains(&RANDOM[..9]));
    }
    assert_unrecorded(&gate, 4, &[&RANDOM[..9]]);
}

#[test]
fn shadow_mode_forwards_a_secret_and_records_the_block_without_it() {
    let gate = Gate::start(&format!("mode: shadow\n{ALL}"));
    gate.post(&format!("/api/{}", token()), json!({ "a": token() })).send().ran();
    assert_eq!(gate.record("decision", |_| true)["rule"], "holdpoint:secrets");
    assert_unrecorded(&gate, 1, &[RANDOM]);
}

#[test]
fn a_rule_turns_on_the_check_for_literal_credentials() {
    let gate = Gate::start(
        "rules: [{ name: all, then: allow }, { name: code, match: { tool: save }, then: allow, secrets: { find: all } }]",
    );
    let code = json!({ "code": "db = connect(password=\"hunter22\")" });
    gate.tool("save", code.clone()).send().refused("blocked").says("hard-coded-password in `args.code`");
    gate.tool("save", json!({ "db": { "password": "hunter22" } }))
        .send()
        .says("credential-field in `args.db.password`");
    gate.tool("save", json!({ "password": "${DB}", "token": "USDC", "page_token": RANDOM })).send().ran();
    gate.tool("other", code).send().ran();
    assert_unrecorded(&gate, 2, &["hunter22"]);
}

#[test]
fn a_masked_action_is_still_json_and_explain_shows_why_it_is_blocked() {
    let gate = Gate::start(ALL);
    let digits = const_hex::encode(format!("ASIA{}", "Q3W7E2R5T4Y6UIPS"));
    let lines = json!(["-----BEGIN PRIVATE KEY-----\n", format!("{RANDOM}{RANDOM}\n"), "bGFzdA==\n"]);
    let args = format!(r#"{{"a":"\npm_{RANDOM}","b":{digits},"c":{lines}}}"#);
    let mut explain = gate.folder.command("explain ops note --json --args");
    let explained = crate::cli::Ran::of(explain.arg(args)).exits(1).says("aws-access-key in `args.b`").json();
    assert_eq!(explained["rule"], "holdpoint:secrets");
    let masked = &explained["action"]["args"];
    for value in [&masked["a"], &masked["b"], &masked["c"][1], &masked["c"][2]] {
        assert!(value.as_str().unwrap().starts_with("credential:"), "{masked}");
    }
}

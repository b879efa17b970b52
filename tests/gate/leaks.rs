//! Credentials that a rule's expressions or a probe's answer would carry into the records.

use serde_json::json;

use crate::{
    harness::{Gate, Plan, pass},
    state::world,
};

const PASSWORD: &str = "Hunter2-Is-Secret";

fn assert_hidden(gate: &Gate, also: &str) {
    gate.admin("POST", "/v1/sync").send().is(200);
    let all = [gate.journal(), gate.logs(), gate.admin("GET", "/metrics").send().text(), also.into()].concat();
    assert!(!all.to_lowercase().contains("hunter2"), "{all}");
}

#[test]
fn a_subject_or_check_that_is_made_from_a_credential_goes_by_a_keyed_hash() {
    let gate = Gate::start(
        r#"
credentials: [pin]
rules:
  - name: try
    match: { upstream: api, path: /try }
    then: allow
    witness: { kind: tests, domain: runner, subject: '"of:" + args.password.lowerAscii()', check: args, pass: response.status == 200 }
    receipt: { kind: tried, subject: '[args.user, args.pin]' }
  - name: use
    match: { upstream: api, path: /use }
    then: hold
    evidence: { subject: '"of:" + args.password.lowerAscii()', min_roots: 1 }
    resources: '[headers.authorization, query.api_key]'
    autonomy: act
"#,
    );
    let call = |path: &str, password: &str| {
        let args = json!({ "user": "ada", "password": password, "pin": "hunter2-pin" });
        gate.post(&format!("/api/{path}?api_key=hunter2-key"), args).header("authorization", "Basic hunter2")
    };
    let held = call("use", PASSWORD).send().refused("evidence_required");
    call("try", PASSWORD).send().ran();
    let shown = gate.case(&held.case()).to_string();
    call("use", "Hunter2-Is-Another").send().refused("evidence_required");
    call("use", PASSWORD).send().ran();
    assert_hidden(&gate, &(shown + &held.text()));
    assert_eq!(gate.record("call", |it| it["call"]["attests"].is_array())["call"]["attests"][0]["subjects"][0], "ada");
}

#[test]
fn a_subject_from_a_credential_in_an_answer_is_hidden_too() {
    let witness = "{ kind: tests, domain: runner, subject: '[response.body.id, response.body.password]', pass: response.status == 200 }";
    let gate =
        Gate::start(&format!("rules: [{{ name: try, match: {{ upstream: api }}, then: allow, witness: {witness} }}]"));
    gate.upstream.next(Plan::json(json!({ "id": "db-7", "password": PASSWORD })));
    gate.post("/api/try", "{}").send().ran().says(PASSWORD);
    assert_hidden(&gate, "");
    assert!(gate.journal().contains(r#""db-7""#));
}

#[test]
fn a_subject_beside_a_credential_or_from_a_commit_in_a_header_stays_as_it_is() {
    let subject = r#"'[args[args.field], headers["x-commit"]]'"#;
    let gate = Gate::start(&format!("rules: [{{ name: use, then: hold, evidence: {{ subject: {subject} }} }}]"));
    let commit = "9fceb02d0ae598e95dc970b74767f19372d61af8";
    let call = gate.post("/api/use", json!({ "field": "app", "app": "web", "password": PASSWORD }));
    let case = call.header("x-commit", commit).send().refused("evidence_required").case();
    gate.attest("ci", pass("web"));
    let recorded = gate.record("case", |it| it["case"]["id"] == case.as_str());
    assert_eq!(recorded["case"]["ruling"]["treatment"]["hold"][0]["evidence"]["subjects"], json!(["web", commit]));
}

#[test]
fn the_intent_of_a_rule_that_tells_calls_apart_by_a_password_does_not_help_to_guess_it() {
    let intent = |gate: Gate| {
        gate.post("/api/a", json!({ "password": PASSWORD, "n": 1 })).send().ran();
        gate.post("/api/a", json!({ "password": PASSWORD, "n": 2 })).send().refused("possible_duplicate");
        gate.post("/api/a", json!({ "password": "another", "n": 2 })).send().ran();
        gate.record("call", |_| true)["call"]["intents"][1].as_str().unwrap().to_owned()
    };
    let rules = "rules: [{ name: set, then: allow, once: 1h, same: [args.password] }]";
    assert_ne!(intent(Gate::start(rules)), intent(Gate::start(rules)));
}

#[test]
fn a_state_does_not_show_the_credentials_that_its_probe_sent() {
    let probes = [
        "token_file: probe.token",
        "headers: { authorization: '${{ headers.authorization }}' }",
        "headers: { x-api-key: Hunter2-Is-Secret }",
        "query: { q: '${{ args.password }}' }",
        "value: '{\"tried\": args.password.upperAscii(), \"said\": response.body.said}'",
    ];
    let (gate, _) = world("rules: []", Plan::json(json!({ "said": format!("seen {PASSWORD}"), "replicas": 3 })));
    gate.folder.write("probe.token", PASSWORD);
    for (number, probe) in probes.into_iter().enumerate() {
        let state = format!("{{ upstream: api, path: /state, {probe} }}");
        assert!(
            gate.reload(&format!("rules: [{{ name: scale, match: {{ method: POST }}, then: hold, state: {state} }}]"))
        );
        let call = gate.post("/api/scale", json!({ "n": number, "password": PASSWORD }));
        let call = call.header("authorization", &format!("Bearer {PASSWORD}"));
        let case = call.send().refused("approval_required").case();
        let shown = gate.run(&format!("cases {case}")).exits(0).stdout;
        assert_hidden(&gate, &(gate.case(&case).to_string() + &shown));
        assert_eq!(shown.contains("replicas: 3"), !probe.starts_with("value"), "{shown}");
        gate.approve("oncall", &case).is(200);
        call.send().ran();
    }
}

#[test]
fn a_state_does_not_show_a_short_credential_either_and_words_that_hold_it_stay_legible() {
    let state = json!({ "said": "seen q7zk,\nq7zk and ?t=%20q7zk", "pod": "aq7zk1", "replicas": 3 });
    let (gate, _) = world("rules: []", Plan::json(state));
    gate.folder.write("probe.token", "q7zk");
    let state = "{ upstream: api, path: /state, token_file: probe.token }";
    assert!(gate.reload(&format!("rules: [{{ name: scale, match: {{ method: POST }}, then: hold, state: {state} }}]")));
    let case = gate.post("/api/scale", "{}").send().refused("approval_required").case();
    let shown = gate.run(&format!("cases {case}")).exits(0).says("seen ****,").says("aq7zk1").stdout;
    let shown = (gate.case(&case).to_string() + &shown).replace("aq7zk1", "");
    assert!(!shown.contains("q7zk"), "{shown}");
}

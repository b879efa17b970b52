//! Execution receipts, and checkpoints that are kept elsewhere.

use std::fs;

use holdpoint::evidence::Envelope;
use serde_json::{Value, json};

use crate::{
    cli::{Folder, Ran, project},
    documents::blocks,
    examples::shell,
    harness::{Call, Gate, Plan, pass, wait_until},
};

const STAGING: &str = "
- name: staging
  match: { upstream: api, path: /staging }
  then: allow
  receipt: { kind: staged, subject: '\"image:\" + args.image' }
  readback: { upstream: api, path: /live, expect: response.body.image == args.image, tries: 1, settle: false }";
const PRODUCTION: &str = "
- name: production
  match: { upstream: api, path: /production }
  then: hold
  evidence: { subject: '\"image:\" + args.image', require: [staged], min_roots: 1 }";
const ALLOW: &str = "rules: [{ name: all, then: allow }]";

fn deploy(gate: &Gate, to: &str, image: &str) -> Call {
    gate.post(&format!("/api/{to}"), json!({ "image": image }))
}

/// A staging deploy, after which `live` is found running.
fn stage(gate: &Gate, image: &str, live: &str) {
    let before = gate.records("readback").len();
    [Plan::ok(), Plan::json(json!({ "image": live }))].into_iter().for_each(|plan| gate.upstream.next(plan));
    deploy(gate, "staging", image).send().ran();
    wait_until("its receipt", || gate.records("receipts").len() > before);
}

/// Exports into `receipt.json`, and gives the statement.
#[track_caller]
fn export(gate: &Gate, words: &str) -> Value {
    gate.folder.write("receipt.json", gate.run(&format!("audit receipt {words}")).exits(0).stdout);
    gate.run("audit verify receipt.json --json").exits(0).json()["statement"].take()
}

/// The id of the call that `send` makes.
fn id_of(gate: &Gate, send: impl FnOnce()) -> String {
    let sent =
        || gate.records("call").into_iter().filter(|it| it["call"]["state"] == "dispatching").collect::<Vec<_>>();
    let before = sent().len();
    send();
    sent()[before]["call"]["id"].as_str().unwrap().into()
}

#[test]
fn a_receipt_binds_the_whole_call_and_verifies_with_the_public_key_alone() {
    let gate = Gate::start(
        "rules:
- name: pay
  then: hold
  approvals: 1
  evidence: { subject: args.order, min_roots: 1 }
  state: { upstream: api, path: /balance }
  readback: { upstream: api, path: /paid, expect: response.body.paid }",
    );
    gate.upstream.always(|_| Plan::json(json!({ "paid": true, "balance": "RAW" })));
    let pay = gate.post("/api/pay/RAW", json!({ "order": "o1", "to": "RAW" })).key("RAW");
    let (pay, evidence) = (pay.header("authorization", "Bearer SECRET"), gate.attest("ci", pass("o1")));
    let case = pay.send().case();
    gate.run(&format!("audit receipt {case}")).exits(1).says("never sent");
    gate.approve("oncall", &case).is(200);
    pay.send().ran();

    let statement = export(&gate, &case[..8]);
    let (execution, readback) = (&statement["predicate"]["execution"], gate.record("readback", |_| true));
    assert!(!statement.to_string().contains("RAW") && !statement.to_string().contains("SECRET"), "{statement}");
    let digest = readback["digest"].as_str().unwrap();
    assert_eq!(statement["subject"], json!([{ "digest": { "blake3": &digest[7..] } }, { "name": "o1" }]));
    assert_eq!([&statement["predicate"]["kind"], &statement["predicate"]["verdict"]], ["execution/api", "pass"]);
    let bound = [
        ("/caller", &json!("agent")),
        ("/policy/digest", &gate.records("configuration")[0]["digest"]),
        ("/action/digest", &readback["digest"]),
        ("/evidence/0/roots/0/id", &json!(evidence)),
        ("/approvals/0/approver", &json!("oncall")),
        ("/prior/0/digest", &gate.case(&case)["prior"][0]["digest"]),
        ("/outcome/status", &json!(200)),
        ("/readback/result", &json!("verified")),
        ("/journal/seq", &readback["seq"]),
    ];
    bound.into_iter().for_each(|(place, value)| assert_eq!(execution.pointer(place), Some(value), "{place}"));
    assert_eq!(export(&gate, readback["call"].as_str().unwrap()), statement);

    let elsewhere = Folder::configured("");
    let receipt = gate.folder.read("receipt.json");
    elsewhere.write("gate.pub", gate.folder.read("data/gate.pub"));
    elsewhere.write("r.json", format!("\u{feff}{:#}\n", receipt.parse::<Value>().unwrap()).replace('\n', "\r\n"));
    elsewhere.run("audit verify r.json --key gate.pub").exits(0).says("oncall");
    elsewhere.run("audit verify r.json --key keys/ci.pub").exits(1);
    elsewhere.write("r.json", receipt.replacen("eyJ", "eyK", 1));
    elsewhere.run("audit verify r.json --key gate.pub").exits(1);

    let text = export(&gate, &format!("{case} --with-arguments"))["predicate"]["execution"]["action"]["text"].take();
    let text = text.as_str().unwrap();
    assert_eq!(format!("blake3:{}", blake3::hash(text.as_bytes())), digest);
    assert!(text.contains("RAW") && !text.contains("SECRET"));
}

#[test]
fn only_a_call_that_did_its_work_gives_a_pass() {
    let gate = Gate::start(ALLOW);
    let answers = [
        ("api", Plan::ok().status(201), json!("pass")),
        ("api", Plan::ok().status(202), json!("fail")),
        ("api", Plan::ok().status(422), json!("fail")),
        ("api", Plan::ok().header("idempotent-replayed", "true"), json!("fail")),
        ("api", Plan::default().reset(), json!("fail")),
        ("api", Plan::ok().status(429), Value::Null),
        ("ops", Plan::tool(), json!("pass")),
        ("ops", Plan::result(json!({ "content": [], "isError": true })), json!("fail")),
        ("ops", Plan::result(json!({ "task": { "taskId": "t" } })), json!("fail")),
        ("ops", Plan::json(r#"{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"no"}}"#), json!("fail")),
        ("ops", Plan::result(json!({ "resultType": "input_required", "requestState": "s" })), Value::Null),
    ];
    for (n, (upstream, plan, verdict)) in answers.into_iter().enumerate() {
        gate.upstream.next(plan);
        let call = if upstream == "api" { gate.post("/api/a", n) } else { gate.tool("t", json!({ "n": n })) };
        assert_eq!(export(&gate, &id_of(&gate, || drop(call.send())))["predicate"]["verdict"], verdict, "{n}");
    }
}

#[test]
fn production_waits_for_a_verified_staging_deploy_of_its_image() {
    let gate = Gate::start(&format!("rules:{STAGING}{PRODUCTION}"));
    deploy(&gate, "production", "a").send().refused("evidence_required").says("/staging");
    stage(&gate, "a", "a");
    stage(&gate, "b", "a");
    deploy(&gate, "production", "c").send().refused("evidence_required");
    deploy(&gate, "production", "b").send().refused("blocked");
    deploy(&gate, "production", "a").send().ran();
    assert_eq!(gate.upstream.requests().iter().filter(|it| it.uri() == "/production").count(), 1);
}

#[test]
fn a_rule_without_a_readback_has_filed_its_receipt_when_the_caller_is_answered() {
    let gate = Gate::start(&format!("rules:{}{PRODUCTION}", STAGING.split("\n  readback").next().unwrap()));
    let ambiguous = gate.post("/api/staging", json!({ "image": "a", "Image": "b" }));
    ambiguous.send().ran();
    deploy(&gate, "production", "a").send().refused("evidence_required");
    deploy(&gate, "staging", "a").send().ran();
    deploy(&gate, "production", "a").send().ran();
}

#[test]
fn another_gate_takes_the_receipt_and_none_of_the_first_gates_other_signatures() {
    let (staging, production) =
        (Gate::start(&format!("rules:{STAGING}\n- {{ name: all, then: allow }}")), Gate::start(ALLOW));
    production.folder.write("keys/staging.pub", staging.folder.read("data/gate.pub"));
    assert!(
        production
            .reload(&format!("issuers: {{ staging: {{ key: keys/staging.pub, domain: s }} }}\nrules:{PRODUCTION}"))
    );
    let post = |receipt: &str| production.post("/.holdpoint/receipts", receipt).send();
    stage(&staging, "a", "a");

    let mut lines = staging.journal().lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>();
    lines.retain(|line| line["record"]["type"] == "receipts");
    let mut observation = lines[0]["attachments"]["signed"][0].take();
    post(&observation.to_string()).says("payload type");
    observation["payloadType"] = "application/vnd.in-toto+json".into();
    post(&observation.to_string()).says("no configured key");
    staging.folder.write("forged.json", observation.to_string());
    staging.run("audit verify forged.json").exits(1);
    post(&staging.run("audit checkpoint").exits(0).stdout).says("not a DSSE envelope");
    export(&staging, &id_of(&staging, || drop(deploy(&staging, "elsewhere", "a").send())));
    post(&staging.folder.read("receipt.json")).is(200);
    staging.upstream.next(Plan::ok().status(429));
    export(&staging, &id_of(&staging, || drop(deploy(&staging, "staging", "z").send())));
    post(&staging.folder.read("receipt.json")).says("no verdict");
    deploy(&production, "production", "a").send().refused("evidence_required");

    assert_eq!(export(&staging, "--about image:a")["predicate"]["check"], "api");
    post(&staging.folder.read("receipt.json")).is(200);
    deploy(&production, "production", "a").send().ran();
}

#[test]
fn exporting_again_gives_the_same_receipt_and_it_is_no_second_root_beside_the_filed_one() {
    let mut gate = Gate::start(&format!("rules:{STAGING}"));
    stage(&gate, "a", "a");
    let first = export(&gate, "--about image:a");
    assert_eq!(
        first["predicate"]["observed_at"],
        gate.record("call", |it| it["call"]["succeeded"] == true)["call"]["since"]
    );
    gate.crash();
    assert_eq!(export(&gate, "--about image:a"), first);
    let two = PRODUCTION.replace("min_roots: 1", "min_roots: 2");
    assert!(gate.reload(&format!("issuers: {{ own: {{ key: data/gate.pub, domain: own }} }}\nrules:{STAGING}{two}")));
    let receipt: Envelope = serde_json::from_str(&gate.folder.read("receipt.json")).unwrap();
    gate.post("/.holdpoint/receipts", json!(receipt)).send().is(200);
    assert_eq!(deploy(&gate, "production", "a").send().refused("evidence_required").problem()["roots_for"], 1);
}

#[test]
fn a_kind_belongs_to_one_upstream() {
    let gate = Gate::start(ALLOW);
    let rule = |name, upstream, kind| {
        format!(
            "\n- {{ name: {name}, match: {{ upstream: {upstream} }}, then: allow, receipt: {{ kind: {kind}, subject: args.a }} }}"
        )
    };
    let faults = [
        (rule("a", "[api, ops]", "staged"), "speaks for one upstream"),
        (rule("a", "'*'", "staged"), "speaks for one upstream"),
        (rule("a", "api", "execution/ops"), "the gate's own"),
        (rule("a", "api", "staged") + &rule("b", "ops", "staged"), "calls to `api` already"),
    ];
    for (rules, message) in faults {
        gate.configure(&format!("rules:{rules}"));
        gate.run("check").exits(2).says(message);
    }
}

#[test]
fn what_was_kept_elsewhere_shows_a_lost_end_and_a_rewritten_history() {
    let mut gate = Gate::embedded(ALLOW);
    gate.stop();
    let (segment, older) = ("data/journal/00000001.jsonl", gate.journal());
    gate.launch();
    export(&gate, &id_of(&gate, || drop(gate.post("/api/a", 1).send())));
    gate.stop();
    let checkpoint = gate.run("audit checkpoint").exits(0).json();
    gate.folder.write("checkpoint.json", format!("{checkpoint:#}\r\n"));
    let check = |gate: &Gate, status, words| {
        for kept in ["checkpoint.json", "receipt.json"] {
            gate.run(&format!("audit verify --checkpoint {kept}")).exits(status).says(words);
        }
    };
    check(&gate, 0, "1 found in it");

    gate.segments().iter().for_each(|name| fs::remove_file(gate.folder.path(&format!("data/journal/{name}"))).unwrap());
    gate.folder.write(segment, older);
    gate.run("audit verify").exits(0);
    check(&gate, 1, "its end was removed");
    gate.launch();
    (0..5).for_each(|n| drop(gate.post("/api/b", n).send().ran()));
    gate.stop();
    check(&gate, 1, "rewritten");

    gate.folder.write("checkpoint.json", checkpoint.to_string().replace(r#""seq":"#, r#""seq":1"#));
    gate.run("audit verify --checkpoint checkpoint.json").exits(2).says("did not sign");
}

#[test]
fn retention_raises_no_alarm() {
    let gate = Gate::start(&format!("retention: 1s\n{ALLOW}"));
    gate.folder.write("checkpoint.json", gate.run("audit checkpoint").exits(0).stdout);
    wait_until("segments to go", || {
        gate.get("/api/a").send().ran();
        gate.segments()[0].as_str() > "00000002.jsonl"
    });
    gate.run("audit verify --checkpoint checkpoint.json").exits(0).says("1 from before what retention has left");
}

#[test]
fn the_manual_works_as_printed() {
    let gate = Gate::start(&format!("rules:{STAGING}"));
    assert!(gate.reload(&format!("issuers: {{ own: {{ key: data/gate.pub, domain: own }} }}\nrules:{STAGING}")));
    let call = id_of(&gate, || stage(&gate, "a", "a"));
    let mut script = shell(&gate.folder, &blocks(&project("docs/execution-receipts.md"), "sh").concat());
    script.env("CALL", call).env("IMAGE", "image:a").env("PRODUCTION_GATE", &gate.addresses().listen);
    Ran::of(&mut script).exits(0).says(r#"{"receipts":[{"id""#).says("2 found in it");
}

//! `pause` and `resume`.

use std::time::Duration;

use holdpoint::{
    authority::Resumption,
    config::{Config, Mode},
    ledger::{Ledger, Settings, record::Decided},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    callers::{ALLOW, HOLD, TWO, start},
    harness::{Gate, Reply, wait_until},
};

const RESUME: &str = "resume --key keys/oncall.key";

/// Restarts the gate as if it had run for `hours` more, and its clock had then been set back.
pub fn date_ahead(gate: &mut Gate, hours: u64) {
    gate.stop();
    let config = Config::load(&gate.folder.path("holdpoint.yaml")).unwrap();
    let settings =
        Settings { postgres: config.postgres, ..Settings::embedded(&config.data_dir, Duration::from_hours(100)) };
    let ledger = Ledger::open(settings).unwrap();
    let (caller, upstream, summary) = ("agent".into(), "api".into(), "GET /".into());
    let (digest, answered, about, report) = Default::default();
    let read = Decided { caller, upstream, summary, mode: Mode::Enforce, digest, answered, about, report };
    ledger.note(read, None, Timestamp::now() + Duration::from_hours(hours)).unwrap();
    ledger.close();
    drop(ledger);
    gate.launch();
}

/// Waits until every segment so far is gone.
pub fn outlast_retention(gate: &Gate) {
    let newest = gate.segments().pop().unwrap();
    wait_until("retention", || (gate.get("/api/tick").send(), !gate.segments().contains(&newest)).1);
}

fn post_resume(gate: &Gate, pause: &Value, signed: Value) -> Reply {
    let path = format!("/v1/pauses/{}/resume", pause["id"].as_str().unwrap());
    gate.admin("POST", &path).json(json!({ "signed": signed })).send()
}

#[test]
fn a_pause_stops_new_waiting_and_approved_effects_but_not_reads_or_replays() {
    let gate = Gate::start(
        "wait: 30s
rules: [{ name: all, then: allow }, { name: held, match: { path: /held }, then: hold }]",
    );
    let (done, held) = (gate.post("/api/a", "{}").key("k"), gate.post("/api/held", "{}"));
    done.send().ran();
    let (waiting, case) = (held.begin(), gate.only_case());
    gate.run("pause --reason incident-7").exits(0).says("Paused: all effects");
    gate.approve("oncall", &case).is(200);
    assert_eq!(waiting.reply().is(503).refused("paused").says("incident-7").case(), case);
    held.send().refused("paused");
    gate.post("/api/b", "{}").key("new").send().refused("paused");
    gate.tool("t", json!({})).send().refused("paused");
    done.send().replayed();
    assert_eq!(gate.upstream.count(), 1);
    gate.get("/api/a").send().ran();
    gate.run("cases").exits(0).says("Paused: all effects");
    assert_eq!(gate.metric("paused", &[]), 1.0);

    gate.run(RESUME).exits(0);
    assert_eq!((gate.metric("paused", &[]), gate.upstream.count()), (0.0, 2));
    held.send().ran();
    gate.post("/api/b", "{}").key("new").send().ran();
    gate.run("audit tail -n 50").says("paused").says("by `oncall`");
}

#[test]
fn a_pause_of_one_caller_or_upstream_leaves_the_others() {
    let gate = start(&format!("{}{ALLOW}", TWO.replace("tenant: acme", "acts_for: lead")));
    let stopped = || {
        let calls =
            ["ann", "bob"].map(|name| [gate.post("/api/a", "{}"), gate.tool("t", json!({}))].map(|it| it.by(name)));
        calls.map(|calls| calls.map(|call| call.send().problem()["error"]["code"] == "paused"))
    };
    gate.run("pause --caller anne").exits(1).says("`ann`");
    gate.run("pause --caller ann").exits(0);
    assert_eq!(stopped(), [[true, true], [false, false]]);
    gate.run("pause --upstream ops").exits(0);
    assert_eq!(gate.metric("paused", &[("upstream", "ops")]), 1.0);
    gate.run(RESUME).exits(1).says("holdpoint resume --caller ann");
    gate.run("resume --caller ann --key keys/lead.key").exits(1).says("stands behind it");
    gate.run(&format!("{RESUME} --caller ann")).exits(0).says("upstream `ops`");
    assert_eq!(stopped(), [[false, true], [false, true]]);
}

#[test]
fn resuming_takes_an_approvers_signature_on_that_very_pause() {
    let gate = Gate::start(ALLOW);
    let sign = |signer, pause: &Value| {
        let pause = pause["id"].as_str().unwrap().parse().unwrap();
        json!(Resumption { pause, signed_at: Timestamp::now() }.sign(&gate.key(signer)))
    };
    let first = gate.run("pause --json").json();
    gate.run("resume").exits(1).says("--key");
    post_resume(&gate, &first, sign("ci", &first)).is(403);
    post_resume(&gate, &first, sign("oncall", &first)).is(200);
    let second = gate.run("pause --json").json();
    post_resume(&gate, &first, sign("oncall", &first)).is(404);
    post_resume(&gate, &second, sign("oncall", &first)).is(403);
    gate.post("/api/a", "{}").send().refused("paused");
    gate.admin("POST", "/v1/pauses").header("authorization", "Bearer x").json("{}").send().is(401);
}

#[test]
fn without_approvers_resuming_takes_write_access_to_the_data_dir() {
    let gate = Gate::start(&format!("approvers:\n{ALLOW}"));
    post_resume(&gate, &gate.run("pause --json").json(), Value::Null).is(403).says("write access");
    gate.post("/api/a", "{}").send().refused("paused");
    gate.run("resume").exits(0);
    gate.post("/api/a", "{}").send().ran();
}

#[test]
fn a_pause_and_its_end_outlast_crashes_and_retention() {
    let mut gate = Gate::start(&format!("retention: 1s\n{ALLOW}"));
    gate.run("pause").exits(0);
    gate.crash();
    outlast_retention(&gate);
    gate.crash();
    gate.post("/api/a", "{}").send().refused("paused");
    gate.run(RESUME).exits(0);
    gate.crash();
    gate.post("/api/a", "{}").send().ran();
}

#[test]
fn a_pause_stops_effects_in_shadow_mode_too() {
    let gate = Gate::start("mode: shadow\nrules: [{ name: r, match: { tool: get }, then: allow, read_only: true }]");
    gate.run("pause").exits(0);
    gate.post("/api/a", "{}").send().refused("paused");
    gate.post("/api/a", r#"{"a":1,"a":2}"#).send().refused("paused");
    gate.tool("get", json!({})).send().ran();
    gate.get("/api/a").send().ran();
}

#[test]
fn a_clock_set_back_revives_no_approval() {
    let mut gate = Gate::start(HOLD);
    let case = gate.post("/api/a", "{}").send().case();
    assert_eq!(gate.approve("oncall", &case).json()["state"], "released");
    date_ahead(&mut gate, 2);
    gate.post("/api/a", "{}").send().refused("approval_required");
    gate.approve("oncall", &case).is(403).says("over an hour before the gate's time");
    assert_eq!(gate.upstream.count(), 0);
}

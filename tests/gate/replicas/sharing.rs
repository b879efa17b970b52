//! What holds in one gate holds across replicas.

use std::{thread, time::Duration};

use serde_json::json;

use super::{ALLOW, Server, first, launch, pay, replicas};
use crate::harness::{Gate, Plan, Upstream, pass, wait_until};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_retry_on_another_replica_waits_for_the_call_and_gets_its_answer() {
    let server = Server::start();
    let [a, b] = replicas(&server, &format!("wait: 30s\n{ALLOW}"));
    let with_token = |gate| pay(gate, "k").header("authorization", "Bearer one");
    let latch = a.upstream.next_held(Plan::ok());
    let sent = with_token(&a).begin();
    a.upstream.request(1);
    let retry = with_token(&b).begin();
    pay(&b, "k").header("authorization", "Bearer two").send().refused("key_mismatch");
    latch.open();
    assert_eq!(sent.reply().ran().text(), retry.reply().replayed().text());
    assert_eq!(a.upstream.count(), 1);
    for file in ["gate.key", "gate.secret", "admin.token", "ca.pem"].map(|name| format!("data/{name}")) {
        assert_eq!(a.folder.read(&file), b.folder.read(&file));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn receipts_and_an_approval_on_any_replica_wake_a_caller_on_another() {
    let server = Server::start();
    let rules = "wait: 30s\nrules: [{ name: deploy, then: hold, approvals: 1, evidence: { subject: '\"v1\"' } }]";
    let [a, b, c] = replicas(&server, rules);
    let waiting = pay(&a, "k").begin();
    let case = c.only_case();
    b.attest("ci", pass("v1"));
    c.attest("scanner", pass("v1"));
    assert_eq!(b.case(&case)["state"], "escalated");
    c.approve("oncall", &case).is(200);
    waiting.reply().ran();
    assert_eq!((b.case(&case)["state"].as_str(), a.upstream.count()), (Some("done"), 1));
    b.run("audit verify").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_budget_and_a_pause_hold_across_replicas() {
    let server = Server::start();
    let gates: [_; 3] = replicas(&server, "rules: [{ name: pay, then: allow, budget: { max: 20, per: 1h } }]");
    gates[0].run("pause").exits(0);
    pay(&gates[1], "early").send().refused("paused");
    gates[2].run("resume --key keys/oncall.key").exits(0);
    let calls: Vec<_> = (0..90).map(|n| pay(&gates[n % 3], &n.to_string()).begin()).collect();
    let ran = calls.into_iter().map(|call| call.reply()).filter(|reply| reply.status == 200).count();
    assert_eq!((ran, gates[0].upstream.count()), (20, 20));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_notice_goes_out_once_and_still_does_when_its_sender_dies() {
    let (server, receiver) = (Server::start(), Upstream::start());
    let gate = first(&server, "rules: [{ name: all, then: hold }]\nnotify: { chat: { type: slack, url_file: url } }");
    gate.folder.write("url", &receiver.url);
    let [mut a, b, c] = launch(gate);
    let case = pay(&b, "one").send().case();
    assert!(String::from_utf8_lossy(receiver.request(1).body()).contains(&case));
    c.record("notice", |_| true);
    a.kill();
    let case = pay(&c, "two").send().case();
    assert!(String::from_utf8_lossy(receiver.request(2).body()).contains(&case));
    thread::sleep(Duration::from_secs(1));
    assert_eq!(receiver.count(), 2);
}

/// A collector that notes each run, and passes once the file `go` is there.
fn with_collector(server: &Server) -> Gate {
    let rule = "{ name: all, then: hold, evidence: { subject: '\"v1\"', min_roots: 1, collect: [tests] } }";
    let gate = first(server, "");
    let (runs, go) = (gate.folder.path("runs"), gate.folder.path("go"));
    let wait = format!("while [ ! -e {} ]; do kill -0 $PPID || exit 9; sleep 0.02; done", go.display());
    gate.folder.write("tests.sh", format!("echo run >> {}; {wait}", runs.display()));
    gate.folder.write("runs", "");
    let collector = "tests: { command: [sh, tests.sh], kind: tests, domain: local }";
    gate.configure(&format!("wait: 30s\ncollectors: {{ {collector} }}\nrules: [{rule}]"));
    gate
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_collector_runs_once_for_callers_on_every_replica() {
    let server = Server::start();
    let gates: [_; 3] = launch(with_collector(&server));
    let waiting = gates.each_ref().map(|gate| pay(gate, "k").begin());
    wait_until("the collector to run", || !gates[0].folder.read("runs").is_empty());
    gates[0].twin().launch();
    gates[0].folder.write("go", "");
    waiting.into_iter().for_each(|call| drop(call.reply().is(200)));
    assert_eq!((gates[0].folder.read("runs").as_str(), gates[0].upstream.count()), ("run\n", 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_collector_whose_replica_dies_is_asked_again_by_another() {
    let server = Server::start();
    let [a, mut b] = launch(with_collector(&server));
    let _cut_off = pay(&b, "k").begin();
    wait_until("the collector to run", || !a.folder.read("runs").is_empty());
    b.kill();
    wait_until("the collector to run again", || a.folder.read("runs") == "run\nrun\n");
    a.folder.write("go", "");
    pay(&a, "k").send().ran();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn replicas_with_different_rules_do_not_fight_over_a_case() {
    let server = Server::start();
    let rules = |approvals| format!("wait: 1s\nrules: [{{ name: all, then: hold, approvals: {approvals} }}]");
    let [a, b] = replicas(&server, &rules(1));
    b.folder.write("holdpoint.yaml", a.folder.read("holdpoint.yaml").replace("approvals: 1", "approvals: 2"));
    wait_until("a reload", || b.logs().contains("reloaded"));
    for call in [pay(&a, "k").begin(), pay(&b, "k").begin()] {
        call.reply().refused("approval_required");
    }
    assert!(a.records("case").len() <= 4, "{}", a.records("case").len());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn retention_empties_the_database_and_a_replica_that_missed_it_starts_afresh() {
    let server = Server::start();
    let rules = "retention: 1s\nrules: [{ name: all, then: allow, once: 1h }]";
    let [a, b, mut c] = replicas(&server, rules);
    let refund = |gate: &Gate| gate.post("/api/refund", json!({}));
    c.stop();
    refund(&b).send().ran();
    b.record("delivered", |_| true);
    let newest: u32 = b.segments().pop().unwrap()[..8].parse().unwrap();
    wait_until("the database to drop it", || {
        server.sql("SELECT min(segment) FROM holdpoint.journal").parse::<u32>().unwrap() > newest
    });
    wait_until("a copy to drop it", || b.segments()[0][..8].parse::<u32>().unwrap() > newest);
    c.launch();
    for gate in [&a, &b, &c] {
        refund(gate).send().replayed();
        gate.run("audit verify").exits(0);
    }
}

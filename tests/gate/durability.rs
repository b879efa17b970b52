//! What survives crashes, damage and retention.

use std::{
    collections::{HashMap, HashSet},
    fs, thread,
    time::Duration,
};

use holdpoint::authority::Verb;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::harness::{Call, Gate, Plan, fail, pass, wait_until};

const ALLOW: &str = "rules: [{ name: all, then: allow }]";

/// Even calls have a key, and odd ones fall under `once`.
fn numbered(url: &str, number: usize) -> Call {
    let call = |path| Call::new("POST", url, path).json(number);
    if number.is_multiple_of(2) { call("/api/keyed").key(&number.to_string()) } else { call("/api/once") }
}

/// Kills the gate under load again and again; `meanwhile` has the folder between two lives.
fn survives_kills(rounds: usize, meanwhile: impl Fn(&Gate, &mut StdRng)) {
    const CALLERS: usize = 4;
    let mut gate = Gate::start(
        "rules: [{ name: all, then: allow }, { name: once, match: { path: /once }, then: allow, once: 1h }]",
    );
    let mut random = StdRng::seed_from_u64(rounds as u64);
    gate.upstream
        .always(|request| Plan::default().sleep(Duration::from_millis(request.body()[0] as u64 % 3)).send("$N"));
    let (mut answers, mut next) = (HashMap::new(), Vec::from_iter(0..CALLERS));
    for _ in 0..rounds {
        let (url, before) = (gate.addresses().listen.clone(), gate.upstream.count());
        // Each caller goes on from the call that the last kill cut off.
        let work = |number: &mut usize| {
            let mut given = Vec::new();
            while let Ok(reply) = numbered(&url, *number).try_send() {
                given.extend((reply.status == 200).then(|| (*number, reply.text())));
                assert!(reply.status == 200 || reply.problem()["error"]["code"] == "outcome_unknown", "{reply:?}");
                *number += CALLERS;
            }
            given
        };
        thread::scope(|scope| {
            let callers: Vec<_> = next.iter_mut().map(|number| scope.spawn(|| work(number))).collect();
            gate.upstream.request(before + random.random_range(1..6));
            thread::sleep(Duration::from_micros(random.random_range(0..3000)));
            gate.kill();
            answers.extend(callers.into_iter().flat_map(|caller| caller.join().unwrap()));
        });
        meanwhile(&gate, &mut random);
        gate.launch();
    }
    for (number, answer) in &answers {
        assert_eq!(numbered(&gate.addresses().listen, *number).send().replayed().text(), *answer);
    }
    let requests = gate.upstream.requests();
    assert_eq!(requests.iter().map(|request| request.body()).collect::<HashSet<_>>().len(), requests.len());
    assert!(!answers.is_empty() && !gate.open_cases().is_empty(), "the kills cut off nothing, or everything");
}

#[test]
fn a_hundred_kills_send_nothing_twice_and_lose_no_answer() {
    survives_kills(100, |_, _| {});
}

#[test]
fn kills_with_the_index_deleted_or_full_of_garbage_do_no_more_harm() {
    survives_kills(30, |gate, random| {
        let (index, garbage) = (gate.folder.path("data/index"), random.random::<[u8; 32]>().repeat(300));
        match random.random_range(0..3) {
            0 => fs::remove_dir_all(index).unwrap(),
            1 => fs::remove_dir_all(&index).and_then(|()| fs::write(index, garbage)).unwrap(),
            _ => spoil(&index, &garbage),
        }
    });
}

fn spoil(path: &std::path::Path, garbage: &[u8]) {
    match fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| spoil(&entry.unwrap().path(), garbage)),
        Err(_) => fs::write(path, garbage).unwrap(),
    }
}

#[test]
fn a_torn_last_record_is_dropped_and_other_damage_stops_the_start() {
    let mut gate = Gate::embedded(ALLOW);
    gate.post("/api/a", "{}").key("k").send().ran();
    gate.stop();
    let segment = format!("data/journal/{}", gate.segments()[0]);
    gate.folder.write(&segment, gate.journal() + r#"{"hash":"bla"#);
    gate.launch();
    gate.post("/api/a", "{}").key("k").send().replayed();
    gate.stop();
    gate.folder.write(&segment, gate.journal().replace(r#"["k"]"#, r#"["j"]"#));
    gate.run("serve").exits(2).says("00000001.jsonl");
}

#[test]
fn a_journal_that_cannot_be_written_stops_effects_but_not_reads() {
    let gate = Gate::start(&format!("retention: 4s\n{ALLOW}"));
    (2..100).for_each(|number| drop(fs::create_dir(gate.folder.path(&format!("data/journal/{number:08}.jsonl")))));
    wait_until("the next segment to fail", || {
        gate.get("/api/a").send().ran();
        gate.admin("GET", "/readyz").send().status == 503
    });
    let before = gate.upstream.count();
    gate.post("/api/a", "{}").send().is(503).refused("unavailable");
    gate.post("/.holdpoint/receipts", gate.sign("ci", &pass("a"))).send().is(503);
    gate.get("/api/a").send().ran();
    assert_eq!((gate.upstream.count(), gate.metric("ledger_up", &[])), (before + 1, 0.0));
}

#[test]
fn retention_drops_segments_and_keeps_what_is_still_live() {
    let mut gate = Gate::start(
        "retention: 1s
rules:
- { name: all, then: allow }
- { name: once, match: { path: /once }, then: allow, once: 1h }
- { name: held, match: { path: /held }, then: hold }
- { name: spends, match: { path: /spends }, then: hold, evidence: { min_roots: 1 } }
- { name: proven, match: { path: /proven }, then: hold, evidence: { subject: args.n, min_roots: 1 } }",
    );
    let call = |gate: &Gate, path: &str, n: &str| gate.post(&format!("/api/{path}"), json!({ "n": n }));
    call(&gate, "plain", "old").key("old").send().ran();
    let answer = call(&gate, "once", "").send().ran().text();
    let [open, approved, rejected] = ["open", "approved", "rejected"].map(|n| call(&gate, "held", n).send().case());
    gate.approve("oncall", &approved).is(200);
    gate.order("oncall", Verb::Reject, &rejected).is(200);
    gate.upstream.next(Plan::default().reset());
    let unknown = call(&gate, "plain", "unknown").key("unknown").send().case();
    gate.upstream.next(Plan::ok().status(500));
    call(&gate, "plain", "lost").send().is(500);
    gate.attest("ci", pass(call(&gate, "spends", "").send().problem()["digest"].as_str().unwrap()));
    call(&gate, "spends", "").send().ran();
    let revoked = pass("revoked");
    gate.revoke("ci", &gate.attest("ci", revoked.clone())).is(200);
    for testimony in [fail("fails"), pass("passes"), fail("replaced"), pass("replaced")] {
        gate.attest("ci", testimony);
    }

    for _ in 0..2 {
        let newest = gate.segments().pop().unwrap();
        wait_until("the segments to go", || gate.segments()[0] > newest);
        call(&gate, "once", "").send().replayed();
        gate.crash();
    }
    assert!(!gate.journal().contains(r#""old""#));
    assert_eq!(call(&gate, "once", "").send().replayed().text(), answer);
    assert_eq!(call(&gate, "held", "open").send().case(), open);
    assert!(gate.case(&open)["action"].as_str().unwrap().contains("open"));
    call(&gate, "held", "approved").send().ran();
    call(&gate, "held", "rejected").send().refused("blocked");
    assert_eq!(call(&gate, "plain", "unknown").key("unknown").send().refused("outcome_unknown").case(), unknown);
    call(&gate, "plain", "other").key("unknown").send().refused("key_mismatch").says("args.n");
    gate.order("oncall", Verb::ResolveNotRun, &unknown).is(200);
    call(&gate, "plain", "lost").send().refused("possible_duplicate");
    call(&gate, "spends", "").send().refused("evidence_required");
    call(&gate, "proven", "fails").send().refused("blocked");
    gate.attest("ci", revoked);
    call(&gate, "proven", "revoked").send().refused("evidence_required");
    ["passes", "replaced"].into_iter().for_each(|n| drop(call(&gate, "proven", n).send().ran()));
}

#[test]
fn a_call_that_runs_for_longer_than_retention_keeps_its_key() {
    let gate = Gate::start(&format!("retention: 1s\n{ALLOW}"));
    let call = gate.post("/api/a", "{}").key("k");
    let (latch, caller) = (gate.upstream.next_held(Plan::ok()), call.begin());
    gate.upstream.request(1);
    wait_until("time to pass", || (gate.get("/api/a").send(), gate.segments().len() > 8).1);
    call.send().refused("in_flight");
    latch.open();
    caller.reply().ran();
    wait_until("the first segment to go", || gate.segments()[0] != "00000001.jsonl");
}

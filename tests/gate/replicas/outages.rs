//! A database that goes away, refuses a commit or loses records.

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use super::{ALLOW, Server, first, pay, replicas, wait_for_readiness};
use crate::harness::{Call, Latch, Plan, wait_for, wait_until};

#[test]
#[ignore = "needs PostgreSQL"]
fn while_the_database_is_away_effects_are_refused_and_nothing_is_lost() {
    let mut server = Server::start();
    let [a, b] = replicas(&server, ALLOW);
    let latch = a.upstream.next_held(Plan::ok());
    let under_way = pay(&a, "before").begin();
    a.upstream.request(1);
    server.crash();
    wait_for_readiness(&b, 503);
    pay(&b, "during").send().refused("unavailable");
    b.get("/api/while-away").send().ran();
    // It cannot see a pause, so it permits no hook's effect either.
    let push = json!({ "tool": "Bash", "args": { "command": "git push" }, "params": { "cwd": "/", "home": null } });
    b.admin("POST", "/v1/hooks/claude-code?wait_ms=1000").json(push).send().refused("unavailable");
    assert_eq!((b.metric("ledger_up", &[]), b.admin("GET", "/healthz").send().status), (0.0, 200));
    latch.open();
    // Longer than a lease, which nobody can renew.
    thread::sleep(Duration::from_secs(4));
    assert!(!under_way.is_finished());
    server.launch();
    let answer = under_way.reply().ran().text();
    wait_for_readiness(&b, 200);
    assert_eq!(pay(&b, "before").send().replayed().text(), answer);
    pay(&b, "during").send().ran();
    a.record("decision", |record| record["summary"] == "GET /while-away");
    assert_eq!((a.upstream.count(), a.records("case").len()), (3, 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn large_answers_that_pile_up_go_in_small_groups() {
    let mut server = Server::start();
    let [a] = replicas(&server, ALLOW);
    let latch = Latch::default();
    (0..8).for_each(|_| a.upstream.next(Plan::default().wait(&latch).send("x".repeat(1 << 20))));
    let calls: Vec<_> = (0..8).map(|n| pay(&a, &n.to_string()).begin()).collect();
    a.upstream.request(8);
    server.crash();
    latch.open();
    thread::sleep(Duration::from_secs(2));
    server.launch();
    calls.into_iter().for_each(|call| drop(call.reply().ran()));
    assert_eq!(server.sql("SELECT max(length(lines)) < 4 << 20 FROM holdpoint.journal"), "t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_the_gate_saw_for_itself_outlasts_a_lost_group() {
    let server = Server::start();
    let collectors = "collectors: { tests: { command: [sh, flaky], domain: local } }";
    let evidence = "{ subject: '\"v1\"', min_roots: 1, collect: [tests] }";
    let held = format!("{{ name: held, match: {{ path: /held }}, then: hold, evidence: {evidence} }}");
    let staging = "{ name: staging, match: { upstream: api, path: /pay }, then: allow, receipt: { kind: staged, subject: '\"v2\"' } }";
    let mut gate = first(&server, &format!("wait: 30s\n{collectors}\nrules: [{held}, {staging}]"));
    gate.folder.write("flaky", "test -e ran || { touch ran; exit 1; }");
    gate.launch();
    let despite_a_loss = |call: Call| {
        let losses = gate.logs().matches("violates check").count();
        server.refuse(r#""type":"receipts""#);
        let sent = call.begin();
        wait_until("a group to be lost", || gate.logs().matches("violates check").count() > losses);
        server.accept();
        wait_for_readiness(&gate, 200);
        sent.reply()
    };
    despite_a_loss(gate.post("/api/held", "{}"));
    gate.post("/api/held", "{}").send().refused("blocked");
    despite_a_loss(pay(&gate, "k")).ran();
    gate.record("receipts", |record| record["receipts"][0]["kind"] == "staged");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_group_that_the_database_refuses_sends_nothing_and_loses_no_answer() {
    let server = Server::start();
    let [a, b] = replicas(&server, ALLOW);
    server.refuse(r#""state":"dispatching""#);
    pay(&a, "k").send().refused("unavailable");
    pay(&b, "k").send().refused("unavailable");
    server.accept();
    server.refuse(r#""state":{"ran""#);
    wait_for_readiness(&a, 200);
    let sent = pay(&a, "k").begin();
    wait_until("its outcome to be refused", || {
        a.logs().matches("violates check").count() > 1 && a.upstream.count() == 1
    });
    assert!(!sent.is_finished());
    server.accept();
    let answer = sent.reply().ran().text();
    wait_for_readiness(&b, 200);
    assert_eq!(pay(&b, "k").send().replayed().text(), answer);
    assert_eq!(a.upstream.count(), 1);
    a.run("audit verify").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_has_lost_records_stops_effects_until_a_copy_puts_them_back() {
    let server = Server::start();
    let [mut a, b] = replicas(&server, ALLOW);
    let before = server.sql("SELECT max(last_seq) FROM holdpoint.journal");
    pay(&a, "k").send().ran();
    b.record("delivered", |_| true);
    a.stop();
    server.sql(&format!("DELETE FROM holdpoint.journal WHERE first_seq > {before}"));
    pay(&b, "k").send().refused("unavailable");
    assert!(b.logs().contains("holdpoint ledger migrate"));
    a.run("serve").exits(2).says("does not go on from this replica's copy");
    a.run("ledger migrate").exits(0);
    wait_for_readiness(&b, 200);
    pay(&b, "k").send().replayed();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_damaged_copy_is_fetched_again_and_a_changed_row_is_refused() {
    let server = Server::start();
    let [mut a] = replicas(&server, ALLOW);
    pay(&a, "k").send().ran();
    a.kill();
    let segment = format!("data/journal/{}", a.segments()[0]);
    a.folder.write(&segment, a.folder.read(&segment).replace("/pay", "/p\0y"));
    a.launch();
    pay(&a, "k").send().replayed();
    server
        .sql("UPDATE holdpoint.journal SET lines = decode(replace(encode(lines, 'escape'), '/pay', '/buy'), 'escape')");
    a.twin().run("serve").exits(2).says("it was changed");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ten_thousand_keys_sent_to_three_replicas_run_once_while_replicas_and_the_database_crash() {
    const KEYS: usize = 10_000;
    let mut server = Server::start();
    let mut gates: [_; 3] = replicas(&server, &format!("wait: 1s\n{ALLOW}"));
    let listeners = Mutex::new(gates.each_ref().map(|gate| gate.addresses().listen.clone()));
    let call = |url: &String, key: usize| Call::new("POST", url, "/api/pay").json(json!(key)).key(&key.to_string());
    let (next, answers) = (AtomicUsize::new(0), Mutex::new(HashMap::<usize, HashSet<String>>::new()));
    let send = || {
        for key in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|key| *key < KEYS) {
            wait_until("a key to end", || {
                let calls = listeners.lock().clone().map(|url| call(&url, key).try_begin());
                let replies: Vec<_> = calls.into_iter().flatten().filter_map(|call| call.try_reply().ok()).collect();
                let given = replies.iter().filter(|reply| reply.status == 200).map(|reply| reply.text());
                answers.lock().entry(key).or_default().extend(given);
                replies.iter().any(|reply| [200, 502].contains(&reply.status))
            });
        }
    };
    let (mut random, mut crashes) = (StdRng::seed_from_u64(8), 0);
    thread::scope(|scope| {
        (0..24).for_each(|_| drop(scope.spawn(send)));
        for mark in (500..KEYS).step_by(500) {
            wait_until("progress", || next.load(Ordering::Relaxed) >= mark);
            crashes += 1;
            if crashes % 4 == 0 {
                server.crash();
                server.launch();
                continue;
            }
            let victim = random.random_range(0..3);
            gates[victim].kill();
            if random.random_ratio(1, 3) {
                // As a pod does, it comes back without its folder, and its lease has to run out.
                std::fs::remove_dir_all(gates[victim].folder.path("data")).unwrap();
            }
            gates[victim].launch();
            listeners.lock()[victim] = gates[victim].addresses().listen.clone();
        }
    });
    let sent = gates[0].upstream.requests();
    let keys: HashSet<_> = sent.iter().map(|request| request.headers()["idempotency-key"].clone()).collect();
    assert_eq!(keys.len(), sent.len(), "a key was sent twice");
    let answered: Vec<_> = answers.into_inner().into_iter().filter(|(_, given)| !given.is_empty()).collect();
    println!("{} sent, {} answered, {crashes} crashes", sent.len(), answered.len());
    assert!(answered.len() > KEYS * 95 / 100);
    let mut fresh = gates[0].twin();
    fresh.launch();
    for some in answered.chunks(32) {
        let retries: Vec<_> = some.iter().map(|(key, _)| call(&fresh.addresses().listen, *key).begin()).collect();
        for ((_, given), retry) in some.iter().zip(retries) {
            assert_eq!(*given, HashSet::from([retry.reply().replayed().text()]));
        }
    }
    assert_eq!(gates[0].upstream.count(), sent.len());
    wait_for("every copy to verify", || gates.iter().all(|gate| gate.run("audit verify").code == 0).then_some(()));
}

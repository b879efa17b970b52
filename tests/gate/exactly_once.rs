//! The exactly-once table, row by row.

use holdpoint::authority::Verb;
use serde_json::json;

use crate::harness::{Call, Gate, Pending, Plan, Reply, wait_until};

const ALLOW: &str = "rules: [{ name: all, then: allow }]";
const ONCE: &str = "rules: [{ name: all, then: allow, once: 10m }]";

fn refund(gate: &Gate) -> Call {
    gate.post("/api/refunds", json!({ "charge": "ch_1", "amount": 5 }))
}

/// The caller leaves while the upstream works on request `number`, which then ends well.
fn abandon(gate: &Gate, call: &Call, number: usize) {
    let (latch, pending) = (gate.upstream.next_held(Plan::ok()), call.begin());
    gate.upstream.request(number);
    pending.hang_up();
    latch.open();
    gate.record("call", |record| record["call"]["lost"] == true && record["call"]["state"]["ran"].is_object());
}

#[test]
fn a_key_replays_the_whole_answer_even_after_a_crash() {
    let mut gate = Gate::start(ALLOW);
    gate.upstream.next(Plan::ok().status(201).header("request-id", "req_1"));
    let first = refund(&gate).key("k").send().ran();
    assert_eq!(gate.upstream.request(1).headers()["idempotency-key"], "k");
    for _ in 0..2 {
        let again = refund(&gate).key("k").send().is(201).replayed();
        assert_eq!((&again.body, again.header("request-id")), (&first.body, Some("req_1")));
        gate.crash();
    }
    assert_eq!(gate.upstream.count(), 1);
}

#[test]
fn a_key_with_another_digest_is_a_mismatch_that_names_the_part() {
    let gate = Gate::start(ALLOW);
    refund(&gate).key("k").send().ran();
    refund(&gate).set(&["amount"], 6).key("k").send().is(422).refused("key_mismatch").says("amount");
    refund(&gate).header("stripe-account", "a").key("k").send().refused("key_mismatch").says("stripe-account");
    gate.post("/api/other", "{}").key("k").send().refused("key_mismatch").says("path");
    assert_eq!(gate.upstream.count(), 1);
}

#[test]
fn a_retry_may_differ_in_spelling_quoting_and_telemetry() {
    let gate = Gate::start(ALLOW);
    refund(&gate).key("k 1").send().ran();
    let respelled = gate.post("/api/refunds", r#" { "charge" : "\u0063h_1", "amount":5 } "#).key("\"k 1\"");
    respelled.header("user-agent", "other").header("x-stainless-retry-count", "1").send().replayed();
}

#[test]
fn a_key_is_scoped_to_its_upstream() {
    let gate = Gate::start(ALLOW);
    refund(&gate).key("k").send().ran();
    gate.tool("refund", json!({})).key("k").send().ran();
}

#[test]
fn an_earlier_call_takes_precedence_over_new_rules() {
    let gate = Gate::start(ALLOW);
    refund(&gate).key("k").send().ran();
    assert!(gate.reload("rules: [{ name: none, then: deny }]"));
    refund(&gate).key("k").send().replayed();
    refund(&gate).key("new").send().refused("blocked");
}

#[test]
fn a_repeat_of_a_running_call_is_in_flight_after_the_wait() {
    let gate = Gate::start(ONCE);
    let (latch, first) = (gate.upstream.next_held(Plan::ok()), refund(&gate).key("k").begin());
    gate.upstream.request(1);
    refund(&gate).key("k").send().is(409).refused("in_flight");
    refund(&gate).send().refused("in_flight");
    refund(&gate).key("other").send().refused("possible_duplicate").says("still running");
    refund(&gate).set(&["amount"], 6).key("k").send().refused("key_mismatch");
    latch.open();
    first.reply().ran();
    assert_eq!(gate.upstream.count(), 1);
}

#[test]
fn fifty_racing_retries_give_one_effect_and_one_answer() {
    let gate = Gate::start(
        "wait: 30s\nrules: [{ name: all, then: allow }, { name: once, match: { path: /once }, then: allow, once: 1h }]",
    );
    for (number, call) in [refund(&gate).key("k"), gate.post("/api/once", "{}")].iter().enumerate() {
        let racing: Vec<_> = (0..50).map(|_| call.begin()).collect();
        let replies: Vec<Reply> = racing.into_iter().map(Pending::reply).collect();
        assert!(replies.iter().all(|reply| reply.json() == json!({ "n": number + 1 })), "{replies:?}");
        assert_eq!(replies.iter().filter(|reply| !reply.is_replay()).count(), 1);
    }
    assert_eq!(gate.upstream.count(), 2);
}

#[test]
fn once_replays_without_a_key_and_refuses_a_new_key_or_token() {
    let gate = Gate::start(ONCE);
    refund(&gate).send().ran();
    refund(&gate).send().replayed();
    for _ in 0..2 {
        let quoted = refund(&gate).key("new").send().is(422).refused("possible_duplicate");
        assert_eq!(quoted.problem()["earlier"]["answer"], r#"{"n":1}"#);
        let other = refund(&gate).header("authorization", "Bearer new").send().refused("possible_duplicate");
        assert!(other.problem()["earlier"]["answer"].is_null());
    }
    refund(&gate).set(&["amount"], 6).send().ran();
}

#[test]
fn same_decides_what_is_one_intent() {
    let gate = Gate::start("rules: [{ name: all, then: allow, once: 10m, same: [args.charge] }]");
    refund(&gate).send().ran();
    refund(&gate).set(&["amount"], 6).send().refused("possible_duplicate");
    refund(&gate).set(&["charge"], "ch_2").send().ran();
    gate.post("/api/refunds", "{}").send().refused("blocked");
}

#[test]
fn once_ends_with_its_window_and_the_longest_window_wins() {
    let long = "{ name: long, match: { path: /long }, then: allow, once: 1h }";
    let gate = Gate::start(&format!("rules: [{{ name: short, then: allow, once: 200ms }}, {long}]"));
    gate.post("/api/long", "{}").send().ran();
    refund(&gate).send().ran();
    wait_until("the window to end", || !refund(&gate).send().is(200).is_replay());
    gate.post("/api/long", "{}").send().replayed();
}

#[test]
fn reads_and_plain_effects_run_each_time() {
    let gate = Gate::start(
        "rules: [{ name: all, match: { upstream: api }, then: allow }, { name: look, match: { tool: get }, then: allow, read_only: true }]",
    );
    for _ in 0..2 {
        refund(&gate).send().ran();
        gate.get("/api/refunds").key("k").send().ran();
        gate.tool("get", json!({})).key("k").send().ran();
    }
    assert_eq!(gate.upstream.count(), 6);
    assert!(!gate.journal().contains(r#""answer""#));
}

#[test]
fn dispatching_is_in_the_journal_before_the_upstream_hears_of_it() {
    let gate = Gate::start(ALLOW);
    let segment = gate.folder.path("data/journal").join(&gate.segments()[0]);
    gate.upstream
        .always(move |_| Plan::json(std::fs::read_to_string(&segment).unwrap().matches("\"dispatching\"").count()));
    (1..10).for_each(|count| assert_eq!(refund(&gate).send().json(), count));
}

#[test]
fn a_send_outlives_its_caller_and_the_retry_gets_the_answer() {
    let gate = Gate::start(ALLOW);
    abandon(&gate, &refund(&gate).key("k"), 1);
    refund(&gate).key("k").send().replayed().says(r#"{"n":1}"#);
}

#[test]
fn a_repeat_of_a_lost_answer_is_warned_once_and_then_runs() {
    let mut gate = Gate::start(ALLOW);
    abandon(&gate, &refund(&gate), 1);
    gate.restart();
    let warned = refund(&gate).send().refused("possible_duplicate");
    assert_eq!(warned.problem()["earlier"]["answer"], r#"{"n":1}"#);
    gate.restart();
    refund(&gate).send().ran();
    refund(&gate).send().ran();
}

#[test]
fn a_5xx_is_a_lost_answer() {
    let gate = Gate::start(ALLOW);
    gate.upstream.next(Plan::ok().status(500));
    refund(&gate).key("k").send().is(500);
    refund(&gate).key("k").send().is(500).replayed();
    refund(&gate).key("new").send().refused("possible_duplicate").says("status 500");
    refund(&gate).key("new").send().ran();
}

#[test]
fn an_answer_that_the_caller_left_half_read_is_lost() {
    let gate = Gate::start(ALLOW);
    gate.upstream.next(Plan::json("x".repeat(24 << 20)));
    let mut socket = std::net::TcpStream::connect(&gate.addresses().listen["http://".len()..]).unwrap();
    std::io::Write::write_all(&mut socket, b"POST /api/export HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    socket.peek(&mut [0]).unwrap();
    drop(socket);
    gate.record("call", |record| record["call"]["lost"] == true && record["call"]["state"]["ran"].is_object());
    gate.call("POST", "/api/export").send().refused("possible_duplicate");
}

#[test]
fn an_answer_whose_delivery_is_not_on_record_is_lost() {
    let mut gate = Gate::embedded(ALLOW);
    refund(&gate).key("k").send().ran();
    gate.record("delivered", |_| true);
    gate.kill();
    let (journal, segment) = (gate.journal(), format!("data/journal/{}", gate.segments()[0]));
    let before: String = journal.split_inclusive('\n').take_while(|line| !line.contains("\"delivered\"")).collect();
    gate.folder.write(&segment, before);
    gate.launch();
    refund(&gate).key("new").send().refused("possible_duplicate");
    refund(&gate).key("k").send().replayed();
}

#[test]
fn a_held_call_whose_answer_was_lost_is_replayed_without_a_key() {
    let gate = Gate::start("rules: [{ name: all, then: hold }]");
    gate.order("oncall", Verb::Approve, &refund(&gate).send().case()).is(200);
    abandon(&gate, &refund(&gate), 1);
    refund(&gate).send().replayed();
    refund(&gate).send().replayed();
    assert_eq!(gate.upstream.count(), 1);
}

#[test]
fn an_answer_over_the_limit_streams_through_and_its_retry_is_told_that_it_ran() {
    let gate = Gate::start(&format!("limits: {{ stored_answer: 1KiB }}\n{ALLOW}"));
    for (key, size) in [("fits", 1024), ("over", 1025), ("far over", 1 << 20)] {
        gate.upstream.next(Plan::json("x".repeat(size)));
        assert_eq!(refund(&gate).key(key).send().ran().body.len(), size);
    }
    assert_eq!(refund(&gate).key("fits").send().replayed().body.len(), 1024);
    for key in ["over", "far over"] {
        assert_eq!(refund(&gate).key(key).send().refused("possible_duplicate").problem()["earlier"]["ran"], true);
    }
    assert_eq!(gate.upstream.count(), 3);
}

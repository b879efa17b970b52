//! Cases, their callers, and approvers' orders.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    time::Duration,
};

use holdpoint::authority::{Order, Verb};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::harness::{Call, Gate, Pending, Plan, wait_until};

const HOLD: &str = "rules: [{ name: refunds, then: hold }]";
const PATIENT: &str = "wait: 30s\nrules: [{ name: refunds, then: hold }]";

fn refund(gate: &Gate) -> Call {
    gate.post("/api/refunds", json!({ "amount": 5 }))
}

/// Returns once all of them are held.
fn waiting(gate: &Gate, calls: &[Call]) -> Vec<Pending> {
    let pending = calls.iter().map(Call::begin).collect();
    wait_until("the callers", || gate.metric("decisions_total", &[("decision", "escalate")]) == calls.len() as f64);
    pending
}

#[test]
fn a_held_call_is_told_why_and_an_identical_one_joins_its_case() {
    let gate = Gate::start(HOLD);
    let held = refund(&gate).send().is(428).refused("approval_required").says("has not run");
    assert_eq!(held.header("content-type"), Some("application/json"));
    let problem = held.problem();
    assert_eq!((&problem["status"], &problem["rule"]), (&json!(428), &json!("refunds")));
    assert_eq!(problem["missing"], json!(["approval by a person"]));
    assert_eq!(refund(&gate).key("k").send().case(), held.case());
    assert_ne!(refund(&gate).set(&["amount"], 6).send().case(), held.case());
    assert_eq!(gate.upstream.count(), 0);
}

#[test]
fn an_approval_is_spent_by_one_dispatch() {
    let gate = Gate::start(HOLD);
    let case = refund(&gate).send().case();
    let approval = gate.draft(Verb::Approve, &case);
    assert_eq!(gate.submit("oncall", &approval).is(200).json()["state"], "released");
    refund(&gate).set(&["amount"], 6).send().refused("approval_required");
    refund(&gate).send().ran();
    assert_eq!(gate.case(&case)["state"], "done");
    gate.submit("oncall", &approval).is(409);
    assert_ne!(refund(&gate).send().refused("approval_required").case(), case);
}

#[test]
fn a_held_read_is_an_effect() {
    let gate = Gate::start(HOLD);
    let read = gate.get("/api/secrets").key("k");
    gate.approve("oncall", &read.send().case()).is(200);
    read.send().ran();
    read.send().replayed();
}

#[test]
fn an_abandoned_call_never_fires() {
    let mut gate = Gate::start(PATIENT);
    waiting(&gate, &[refund(&gate), refund(&gate).http2()]).into_iter().for_each(Pending::hang_up);
    let case = gate.only_case();
    gate.approve("oncall", &case).is(200);
    gate.restart();
    assert_eq!((gate.upstream.count(), &gate.case(&case)["state"]), (0, &json!("released")));
    refund(&gate).send().ran();
}

#[test]
fn nor_does_one_that_other_bytes_followed() {
    for more in ["\r\n", "GET /api/next HTTP/1.1\r\nhost: localhost\r\n\r\n"] {
        let gate = Gate::start(PATIENT);
        let mut caller = TcpStream::connect(gate.addresses().listen.trim_start_matches("http://")).unwrap();
        let request = format!("POST /api/refunds HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n{{}}{more}");
        caller.write_all(request.as_bytes()).unwrap();
        wait_until("the case", || !gate.open_cases().is_empty());
        caller.shutdown(Shutdown::Write).unwrap();
        caller.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        assert_eq!(caller.read(&mut [0]).unwrap(), 0);
        assert_eq!(gate.approve("oncall", &gate.only_case()).is(200).json()["state"], "released");
        assert_eq!(gate.upstream.count(), 0);
    }
}

#[test]
fn nor_does_an_approved_one_whose_caller_left_before_it_was_read() {
    for body in ["", "{}"] {
        let gate = Gate::start(HOLD);
        let call = Call::new("POST", &gate.addresses().listen, "/api/refunds").body(body);
        let case = call.send().case();
        gate.approve("oncall", &case).is(200);
        gate.signal("STOP");
        let mut caller = TcpStream::connect(gate.addresses().listen.trim_start_matches("http://")).unwrap();
        write!(caller, "POST /api/refunds HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        caller.shutdown(Shutdown::Write).unwrap();
        gate.signal("CONT");
        assert_eq!(std::io::read_to_string(caller).unwrap(), "");
        assert_eq!((gate.upstream.count(), &gate.case(&case)["state"]), (0, &json!("released")));
        call.send().ran();
    }
}

#[test]
fn calls_that_are_pipelined_behind_a_held_one_are_answered_after_it() {
    let gate =
        Gate::start("wait: 30s\nrules: [{ name: all, then: allow }, { name: h, match: { path: /h }, then: hold }]");
    let mut caller = TcpStream::connect(gate.addresses().listen.trim_start_matches("http://")).unwrap();
    caller.write_all(b"POST /api/h HTTP/1.1\r\nhost: localhost\r\ncontent-length: 0\r\n\r\n").unwrap();
    wait_until("the case", || !gate.open_cases().is_empty());
    let body = "0123456789".repeat(8000);
    let next = "POST /api/next HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: 80000\r\n\r\n";
    caller.write_all([next, &body].concat().as_bytes()).unwrap();
    gate.approve("oncall", &gate.only_case()).is(200);
    caller.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    assert_eq!(std::io::read_to_string(caller).unwrap().matches("HTTP/1.1 200").count(), 2);
    assert_eq!(gate.upstream.requests()[1].body(), body.as_bytes());
}

#[test]
fn many_waiters_on_one_case_give_one_effect() {
    let gate = Gate::start(PATIENT);
    let callers = waiting(&gate, &vec![refund(&gate); 30]);
    gate.approve("oncall", &gate.only_case()).is(200);
    let replies: Vec<_> = callers.into_iter().map(|caller| caller.reply().is(200).says(r#"{"n":1}"#)).collect();
    assert_eq!(replies.iter().filter(|reply| !reply.is_replay()).count(), 1);
    assert!(gate.upstream.count() == 1 && gate.open_cases().is_empty());
}

#[test]
fn of_waiters_with_different_keys_one_runs_and_the_rest_are_duplicates() {
    let gate = Gate::start(PATIENT);
    let callers = waiting(&gate, &["a", "b", "c", "d"].map(|key| refund(&gate).key(key)));
    gate.approve("oncall", &gate.only_case()).is(200);
    let mut statuses: Vec<_> = callers.into_iter().map(|caller| caller.reply().status).collect();
    statuses.sort_unstable();
    assert_eq!((statuses, gate.upstream.count()), (vec![200, 422, 422, 422], 1));
}

#[test]
fn an_agent_can_wait_for_its_case_on_the_agents_listener() {
    let gate = Gate::start(HOLD);
    let case = refund(&gate).send().case();
    let ask = |query: &str| gate.get(&format!("/.holdpoint/cases/{case}{query}"));
    assert_eq!(ask("?wait=20ms").send().is(200).json()["state"], "escalated");
    ask("?wait=soon").send().is(400);
    gate.get("/.holdpoint/cases/000000000000000000000000").send().is(404);
    let asking = ask("?wait=30s").begin();
    gate.approve("oncall", &case).is(200);
    assert_eq!(asking.reply().says("same call again").json()["state"], "released");
    assert_eq!(gate.upstream.count(), 0);
    refund(&gate).send().ran();
    assert_eq!(ask("?wait=30s").send().json()["state"], "done");
}

#[test]
fn approvals_come_from_different_people() {
    let gate = Gate::start("rules: [{ name: refunds, then: hold, approvals: 2 }]");
    let case = refund(&gate).send().case();
    (0..2).for_each(|_| drop(gate.approve("oncall", &case).is(200)));
    refund(&gate).send().refused("approval_required").says("1 more of 2");
    gate.approve("lead", &case).is(200);
    refund(&gate).send().ran();
}

#[test]
fn an_order_needs_an_approvers_key_the_cases_digest_and_a_current_date() {
    let gate = Gate::start(HOLD);
    let [case, other] = [5, 6].map(|amount| refund(&gate).set(&["amount"], amount).send().case());
    let order = gate.draft(Verb::Approve, &case);
    gate.submit("ci", &order).is(403);
    gate.submit("oncall", &Order { case: other.parse().unwrap(), ..order.clone() }).is(409);
    for minutes in [-61, 2] {
        let signed_at = Timestamp::now() + SignedDuration::from_mins(minutes);
        gate.submit("oncall", &Order { signed_at, ..order.clone() }).is(403);
    }
    let signed = json!(order.sign(&gate.key("oncall")));
    gate.post("/v1/orders", &signed).send().is(404);
    gate.post("/.holdpoint/receipts", &signed).send().is(400);
    refund(&gate).send().refused("approval_required");
}

#[test]
fn an_approval_ends_after_an_hour_or_with_its_key() {
    let gate = Gate::start(HOLD);
    let case = refund(&gate).send().case();
    let signed_at = Timestamp::now() - SignedDuration::from_secs(3598);
    gate.submit("oncall", &Order { signed_at, ..gate.draft(Verb::Approve, &case) }).is(200);
    gate.wait_for_state(&case, "escalated");
    gate.approve("oncall", &case).is(200);
    assert!(gate.reload(&format!("approvers: {{ oncall: {{ key: keys/lead.pub }} }}\n{HOLD}")));
    refund(&gate).send().refused("approval_required");
}

#[test]
fn a_rejection_answers_the_waiting_caller_and_blocks_the_intent() {
    let mut gate = Gate::start(PATIENT);
    let caller = waiting(&gate, &[refund(&gate)]).remove(0);
    let case = gate.only_case();
    gate.submit("lead", &Order { reason: Some("not ours".into()), ..gate.draft(Verb::Reject, &case) }).is(200);
    caller.reply().is(403).refused("blocked").says("not ours");
    gate.approve("oncall", &case).is(409);
    gate.crash();
    refund(&gate).key("new").header("authorization", "Bearer new").send().refused("blocked").says("not ours");
}

#[test]
fn a_call_that_differs_only_in_a_header_is_told_so_and_cannot_ride_on_the_approval() {
    let gate = Gate::start(HOLD);
    let with = |token| refund(&gate).header("authorization", token).send();
    let case = with("Bearer old").case();
    gate.approve("oncall", &case).is(200);
    with("Bearer new").refused("approval_required").says("headers.authorization").says(&case);
}

#[test]
fn open_cases_are_limited() {
    let gate = Gate::start(&format!("limits: {{ open_cases: 2 }}\n{HOLD}"));
    let call = |amount| refund(&gate).set(&["amount"], amount).send();
    let (first, _) = (call(1).case(), call(2).case());
    call(3).is(503).refused("unavailable").says("2 open cases");
    assert_eq!(call(1).case(), first);
    gate.order("oncall", Verb::Reject, &first).is(200);
    call(3).refused("approval_required");
}

#[test]
fn a_case_and_its_approval_survive_crashes() {
    let mut gate = Gate::start(HOLD);
    let case = refund(&gate).send().case();
    gate.crash();
    assert_eq!(refund(&gate).send().case(), case);
    gate.approve("oncall", &case).is(200);
    gate.crash();
    refund(&gate).send().ran();
}

#[test]
fn a_waiting_caller_follows_a_reload() {
    for (then, status, state) in [("allow", 200, "done"), ("deny", 403, "blocked")] {
        let gate = Gate::start(PATIENT);
        let (caller, case) = (waiting(&gate, &[refund(&gate)]).remove(0), gate.only_case());
        assert!(gate.reload(&format!("rules: [{{ name: refunds, then: {then} }}]")));
        caller.reply().is(status);
        assert_eq!(gate.case(&case)["state"], state);
    }
}

#[test]
fn a_released_case_is_judged_under_the_rules_at_dispatch() {
    let gate = Gate::start(HOLD);
    let case = refund(&gate).send().case();
    gate.approve("oncall", &case).is(200);
    assert!(gate.reload("rules: [{ name: refunds, then: hold, approvals: 2 }]"));
    assert_eq!(gate.case(&case)["state"], "escalated");
    assert_eq!(refund(&gate).send().refused("approval_required").case(), case);
}

#[test]
fn a_case_whose_call_is_being_sent_takes_no_orders() {
    let gate = Gate::start(HOLD);
    let case = refund(&gate).send().case();
    gate.approve("oncall", &case).is(200);
    let (latch, caller) = (gate.upstream.next_held(Plan::ok()), refund(&gate).begin());
    gate.upstream.request(1);
    for verb in [Verb::Approve, Verb::Reject, Verb::ResolveNotRun] {
        gate.order("lead", verb, &case).is(409);
    }
    gate.get(&format!("/.holdpoint/cases/{case}")).send().says("being sent");
    latch.open();
    caller.reply().ran();
}

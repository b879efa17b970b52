use holdpoint::evidence::SigningKey;

use super::*;
use crate::{
    harness::{Plan, wait_until},
    pauses::date_ahead,
    replicas::{Server, first, launch},
};

const RULES: &str = "rules: [{ name: all, then: allow, grant: ticket }]";

/// For the call that `call` is, from what its refusal says.
fn ticket(gate: &Gate, call: &Call, mut members: Value) -> Signed {
    let problem = call.send().refused("grant_required").problem();
    members["scope"] = json!({ "digests": [problem["digest"]] });
    members["audience"] = members.get("audience").unwrap_or(&problem["audience"]).clone();
    sign(gate, "olga", Use::Ticket, members)
}

#[test]
fn a_ticket_used_many_times_at_once_gives_one_effect() {
    let (gate, _) = start(RULES);
    let ticket = ticket(&gate, &pay(&gate, "1"), json!({}));
    let call = |key: usize| pay(&gate, "1").showing(&[&ticket]).key(&key.to_string());
    let racing: Vec<_> = (0..16).map(|key| call(key).begin()).collect();
    let replies: Vec<_> = racing.into_iter().map(|pending| pending.reply()).collect();
    let winners: Vec<_> = (0..16).filter(|key| replies[*key].status == 200).collect();
    assert_eq!(winners.len(), 1, "{replies:?}");
    assert_eq!(call(winners[0]).send().replayed().text(), replies[winners[0]].text());
    call(99).send().refused("blocked").says("has been used already");
    assert_eq!(gate.upstream.count(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_ticket_for_one_replica_is_spent_once_at_any() {
    let server = Server::start();
    let gate = first(&server, "");
    let _pager = configure(&gate, RULES);
    let [a, b] = launch(gate);
    post(&a, &ticket(&a, &pay(&a, "posted"), json!({}))).is(200);
    pay(&b, "posted").send().ran();
    // Until the other replica has put the delivery on record, the answer may have been lost.
    wait_until("the delivery", || !pay(&a, "posted").send().is_replay());
    pay(&a, "posted").send().refused("grant_required").says("used already");

    let shown = ticket(&a, &pay(&a, "shown"), json!({}));
    let call = |key: usize| pay([&a, &b][key % 2], "shown").showing(&[&shown]).key(&key.to_string());
    let racing: Vec<_> = (0..16).map(|key| call(key).begin()).collect();
    let ran = racing.into_iter().map(|pending| pending.reply()).filter(|reply| reply.status == 200).count();
    assert_eq!((ran, a.upstream.count()), (1, 2));
}

#[test]
fn a_ticket_holds_for_one_action_caller_gate_and_time() {
    let (gate, _) = start(RULES);
    let call = pay(&gate, "1");
    let made = |members| ticket(&gate, &call, members);
    let blocked = |call: Call, ticket: Signed, why| drop(call.showing(&[&ticket]).send().refused("blocked").says(why));
    blocked(pay(&gate, "2"), made(json!({})), "does not cover this call's digest");
    blocked(call.clone().by("cat"), made(json!({})), "not to `cat`");
    blocked(call.clone(), made(json!({ "audience": SigningKey::generate().public().id() })), "is for another gate");
    blocked(call.clone(), made(json!({ "expires_at": from_now(-1) })), "expired at");
    blocked(call.clone(), made(json!({ "signed_at": from_now(600) })), "ahead of the gate's clock");
    let revoked = made(json!({}));
    revoke(&gate, "omar", &revoked);
    blocked(call.clone(), revoked, "revoked by owner `omar`");
    assert_eq!(gate.upstream.count(), 0);
}

#[test]
fn a_call_known_not_to_have_run_leaves_its_ticket_usable_and_an_unknown_one_does_not() {
    let (gate, _) = start(RULES);
    let call = pay(&gate, "1").showing(&[&ticket(&gate, &pay(&gate, "1"), json!({}))]);
    gate.upstream.next(Plan::ok().status(429));
    call.send().is(429);
    gate.upstream.next(Plan::default().reset());
    let case = call.send().refused("outcome_unknown").case();
    call.send().refused("outcome_unknown");
    gate.order("lead", holdpoint::authority::Verb::ResolveNotRun, &case).is(200);
    call.send().ran();
    call.send().refused("blocked").says("used already");
    assert_eq!(gate.upstream.count(), 3);
}

#[test]
fn a_ticket_never_stands_in_for_an_approval_and_a_read_spends_it_too() {
    let (gate, _) =
        start(&format!("{}, {{ name: held, match: {{ path: /pay }}, then: hold }}]", RULES.trim_end_matches(']')));
    let call = pay(&gate, "1").showing(&[&ticket(&gate, &pay(&gate, "1"), json!({}))]);
    let case = call.send().refused("approval_required").case();
    gate.approve("olga", &case).is(409).says("no approver");
    gate.approve("lead", &case).is(200);
    call.send().ran();
    let read = gate.get("/api/secret").by("bob");
    let read = read.clone().showing(&[&ticket(&gate, &read, json!({}))]);
    read.send().ran();
    read.send().refused("blocked").says("used already");
}

#[test]
fn one_ticket_carries_a_tool_call_through_its_questions() {
    let (gate, _) = start(RULES);
    let call = gate.tool("wipe", json!({})).by("bob");
    let call = call.clone().set(&["params", "_meta", "holdpoint/grant"], ticket(&gate, &call, json!({})).token);
    gate.upstream.next(Plan::result(json!({ "resultType": "input_required", "requestState": "s" })));
    call.send().says("input_required");
    call.clone().set(&["params", "requestState"], "s").send().ran();
    call.clone().set(&["params", "requestState"], "t").send().refused("blocked");
    call.send().refused("blocked").says("used already");
    assert_eq!(gate.upstream.count(), 2);
}

#[test]
fn spent_tickets_revocations_and_posted_grants_outlive_crashes_and_retention() {
    let (mut gate, _) = start(
        "retention: 1s
rules:
  - { name: pay, match: { path: /pay }, then: allow, grant: ticket }
  - { name: rest, match: { path: /rest }, then: allow, grant: mandate }",
    );
    let [spent, posted, revoked] = ["spent", "posted", "revoked"].map(|it| ticket(&gate, &pay(&gate, it), json!({})));
    pay(&gate, "spent").showing(&[&spent]).send().ran();
    [&posted, &mandate(&gate, json!({}))].iter().for_each(|signed| drop(post(&gate, signed).is(200)));
    revoke(&gate, "olga", &revoked);
    for Signed { envelope, token, .. } in [&spent, &posted] {
        let (kept, signature) = (gate.journal() + &gate.logs(), json!(envelope)["signatures"][0]["sig"].take());
        assert!(!kept.contains(token) && !kept.contains(signature.as_str().unwrap()));
    }
    for _ in 0..2 {
        let newest = gate.segments().pop().unwrap();
        wait_until("the segments to go", || gate.segments()[0] > newest);
        gate.crash();
    }
    pay(&gate, "spent").showing(&[&spent]).send().refused("blocked").says("used already");
    pay(&gate, "revoked").showing(&[&revoked]).send().refused("blocked").says("was revoked");
    gate.post("/api/rest", json!({})).by("bob").send().ran();
    pay(&gate, "posted").send().ran();
    post(&gate, &posted).is(200);
    pay(&gate, "posted").send().refused("grant_required").says("used already");
}

/// A journal with a record from an hour ahead is what a clock that was set back by an hour leaves.
#[test]
fn a_clock_set_back_revives_no_grant() {
    let (mut gate, _) = start(RULES);
    let made = |seconds| ticket(&gate, &pay(&gate, "1"), json!({ "expires_at": from_now(seconds) }));
    let (lapsed, lasting) = (made(1800), made(7200));
    date_ahead(&mut gate, 1);
    pay(&gate, "1").showing(&[&lapsed]).send().refused("blocked").says("expired at").says("clock has been set back");
    pay(&gate, "1").showing(&[&lasting]).send().refused("blocked").says("clock has been set back");
    assert_eq!(gate.upstream.count(), 0);
}

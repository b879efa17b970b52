//! After an effect, a read shows whether it is there.

use serde_json::{Value, json};

use crate::{
    harness::{Call, Gate, Latch, Plan, wait_until},
    replicas::{Server, replicas},
    state::{effects, world},
};

const RULES: &str = "
rules:
  - name: deploy
    match: { upstream: api, method: POST }
    then: allow
    readback: { upstream: api, path: /live, expect: response.body.sha == args.sha, tries: 3, interval: 10ms }
";

fn live(sha: &str) -> Plan {
    Plan::json(json!({ "sha": sha }))
}

fn deploy(gate: &Gate) -> Call {
    gate.post("/api/deploy", json!({ "sha": "new" }))
}

fn readback(gate: &Gate) -> Value {
    gate.record("readback", |_| true)
}

/// A keyed call whose answer is lost, with these reads before and after it.
fn lost(before: Plan, after: Plan) -> (Gate, String) {
    let (gate, _) = world(RULES, after);
    gate.upstream.next(before);
    gate.upstream.next(Plan::default().reset());
    let case = deploy(&gate).key("k").send().refused("outcome_unknown").case();
    (gate, case)
}

#[test]
fn a_system_that_lags_is_verified_after_the_caller_has_its_answer() {
    let (gate, _) = world(RULES, live("new"));
    gate.upstream.next(Plan::ok());
    let latch = gate.upstream.next_held(live("old"));
    gate.upstream.next(live("new").status(503));
    deploy(&gate).send().ran();
    latch.open();
    assert_eq!(readback(&gate)["findings"], json!([{ "rule": "deploy", "result": "verified", "tries": 3 }]));
}

#[test]
fn a_mismatch_shows_wherever_operators_look() {
    let (gate, _) = world(&RULES.replace("allow", "hold"), live("old"));
    let case = deploy(&gate).send().case();
    gate.approve("oncall", &case).is(200);
    deploy(&gate).send().ran();
    assert_eq!(readback(&gate)["result"], "mismatch");
    gate.run("cases --all").says("done (mismatch)");
    gate.run(&format!("cases {case}")).says("`response.body.sha == args.sha` is false");
    gate.run("audit tail").says("mismatch");
    gate.run("audit report").says("Readbacks: 1 mismatch");
    assert_eq!(gate.metric("readbacks_total", &[("result", "mismatch")]), 1.0);
    assert!(gate.logs().contains("did not verify"));
    assert_eq!(gate.upstream.count(), 5, "one read before the call and three after");
}

#[test]
fn an_unknown_outcome_settles_itself_where_the_read_proves_that_it_ran() {
    let (mut gate, case) = lost(live("old"), live("new"));
    assert_eq!(readback(&gate)["settled"], true);
    gate.crash();
    assert_eq!(gate.case(&case)["state"], "done");
    assert_eq!(gate.case(&case)["readback"]["result"], "verified");
    assert_eq!(deploy(&gate).key("k").send().refused("possible_duplicate").problem()["earlier"]["ran"], true);
    assert_eq!((effects(&gate), gate.upstream.count()), (1, 3));
}

#[test]
fn anything_short_of_proof_leaves_the_outcome_unknown() {
    for (before, after, result) in [
        (live("new"), live("new"), "inconclusive"),
        (live("old").status(500), live("new"), "inconclusive"),
        (live("old"), live("new").status(404), "inconclusive"),
        (live("old"), live("old"), "mismatch"),
    ] {
        let (gate, case) = lost(before, after);
        assert_eq!(readback(&gate)["result"], result);
        assert_eq!(gate.case(&case)["state"], "unknown");
        deploy(&gate).key("k").send().refused("outcome_unknown");
        assert_eq!(effects(&gate), 1);
    }
}

#[test]
fn a_call_that_a_crash_cut_off_is_settled_after_the_restart() {
    let (mut gate, _) = world(RULES, live("new"));
    gate.upstream.next(live("old"));
    gate.upstream.next_held(Plan::ok());
    let _pending = deploy(&gate).key("k").begin();
    gate.upstream.request(2);
    gate.crash();
    assert_eq!(readback(&gate)["settled"], true);
    assert!(gate.open_cases().is_empty());
}

#[test]
fn a_readback_that_a_stop_cut_off_goes_on_but_never_with_a_credentials_hash() {
    let borrowing =
        RULES.replace("path: /live,", "path: /live, headers: { authorization: '${{ headers.authorization }}' },");
    for (rules, result, requests) in [(RULES, "verified", 3), (&borrowing, "inconclusive", 2)] {
        let (mut gate, state) = world(rules, Plan::default().wait(&Latch::default()));
        deploy(&gate).header("authorization", "Bearer hunter2").send().ran();
        gate.upstream.request(2);
        *state.lock() = live("new");
        gate.restart();
        assert_eq!((readback(&gate)["result"].as_str(), gate.upstream.count()), (Some(result), requests));
        assert!(!gate.journal().contains("hunter2"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_readback_inherited_from_a_dead_replica_is_begun_once() {
    let server = Server::start();
    let [a, b, mut dying, mut leaving] = replicas(&server, &RULES.replace("tries: 3", "tries: 1, timeout: 1m"));
    a.upstream.next(Plan::ok());
    let [_cut_off, inherited] = [(); 2].map(|()| a.upstream.next_held(live("new")));
    deploy(&dying).send().ran();
    a.upstream.request(2);
    dying.kill();
    a.upstream.request(3);
    // Whenever a replica goes, the steward looks again at what is owed.
    leaving.stop();
    wait_until("two replicas to be left", || server.sql("SELECT count(*) FROM holdpoint.replicas") == "2");
    std::thread::sleep(std::time::Duration::from_secs(2));
    inherited.open();
    assert_eq!(readback(&b)["result"], "verified");
    assert_eq!((b.records("readback").len(), a.upstream.count()), (1, 3));
}

#[test]
fn absence_verifies_a_deletion_and_a_call_that_was_turned_away_is_not_read_back() {
    let (gate, _) =
        world(&RULES.replace("response.body.sha == args.sha", "response.status == 404"), live("").status(404));
    gate.upstream.next(Plan::ok().status(400));
    deploy(&gate).send().is(400);
    deploy(&gate).send().ran();
    assert_eq!((readback(&gate)["result"].as_str(), gate.upstream.count()), (Some("verified"), 3));
}

#[test]
fn a_program_can_be_the_read() {
    let read = "command: [grep, -qx, new, live.txt], expect: response.status == 0";
    let gate = Gate::start(&RULES.replace("upstream: api, path: /live, expect: response.body.sha == args.sha", read));
    gate.folder.write("live.txt", "old\n");
    let (latch, pending) = (gate.upstream.next_held(Plan::default().reset()), deploy(&gate).key("k").begin());
    gate.upstream.request(1);
    gate.folder.write("live.txt", "new\n");
    latch.open();
    pending.reply().refused("outcome_unknown");
    assert_eq!(readback(&gate)["settled"], true);
}

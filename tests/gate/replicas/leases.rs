//! Replicas that start, die or freeze while others send.

use std::{thread, time::Duration};

use holdpoint::authority::Verb;

use super::{ALLOW, Server, pay, replicas, wait_for_readiness};
use crate::harness::{Plan, wait_until};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_starting_replica_leaves_a_live_call_alone_and_an_expired_lease_makes_it_unknown() {
    let server = Server::start();
    let [a, mut b] = replicas(&server, ALLOW);
    let _never = a.upstream.next_held(Plan::ok());
    let _cut_off = pay(&b, "k").begin();
    a.upstream.request(1);
    let mut c = a.twin();
    c.launch();
    thread::sleep(Duration::from_secs(4));
    pay(&c, "k").send().refused("in_flight");
    b.kill();
    let case = a.only_case();
    assert_eq!(pay(&c, "k").send().refused("outcome_unknown").case(), case);
    assert_eq!(a.upstream.count(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_thaws_settles_its_call_unless_a_person_has() {
    let server = Server::start();
    let [a, b] = replicas(&server, ALLOW);
    let mut number = 0;
    let [(settled, one), (resolved, two)] = ["settled", "resolved"].map(|key| {
        let (latch, call) = (a.upstream.next_held(Plan::ok()), pay(&b, key).begin());
        number += 1;
        a.upstream.request(number);
        (call, latch)
    });
    b.signal("STOP");
    wait_until("both to be unknown", || a.open_cases().len() == 2);
    a.order("oncall", Verb::ResolveRan, &pay(&a, "resolved").send().case()).is(200);
    b.signal("CONT");
    wait_for_readiness(&b, 200);
    [one, two].iter().for_each(|latch| latch.open());
    assert_eq!(settled.reply().ran().text(), pay(&a, "settled").send().replayed().text());
    resolved.reply().refused("outcome_unknown");
    pay(&a, "resolved").send().refused("possible_duplicate");
    assert_eq!((a.open_cases().len(), a.upstream.count()), (0, 2));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_froze_over_its_claim_sends_nothing_once_the_call_is_anothers() {
    let server = Server::start();
    let [a, b] = replicas(&server, ALLOW);
    server.sql(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
         CREATE TRIGGER slow AFTER INSERT ON holdpoint.journal FOR EACH ROW
         WHEN (position('dispatching' IN encode(NEW.lines, 'escape')) > 0) EXECUTE FUNCTION slow()",
    );
    let frozen = pay(&b, "k").begin();
    wait_until("the commit", || {
        server.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
    });
    b.signal("STOP");
    a.order("oncall", Verb::ResolveNotRun, &a.only_case()).is(200);
    pay(&a, "k").send().ran();
    // These keep its workers busy while it renews its lease.
    let busy: Vec<_> = (0..64).map(|_| b.get("/nowhere").begin()).collect();
    b.signal("CONT");
    frozen.reply().refused("unavailable");
    busy.into_iter().for_each(|call| drop(call.reply()));
    assert_eq!(a.upstream.count(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_late_answer_reaches_a_caller_that_gave_no_key() {
    let server = Server::start();
    let [a, b] = replicas(&server, ALLOW);
    let (latch, sent) = (a.upstream.next_held(Plan::ok()), b.post("/api/note", "{}").begin());
    a.upstream.request(1);
    b.signal("STOP");
    a.record("call", |record| record["call"]["state"]["unknown"].is_object());
    b.signal("CONT");
    wait_for_readiness(&b, 200);
    latch.open();
    sent.reply().ran();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_replica_gives_the_others_time_and_a_copied_folder_does_not_keep_one_out() {
    let server = Server::start();
    let [a] = replicas(&server, ALLOW);
    let mut copied = a.twin();
    copied.folder.write("data/replica.json", a.folder.read("data/replica.json"));
    copied.launch();
    wait_until("both to be listed", || server.sql("SELECT count(*) FROM holdpoint.replicas") == "2");
    let (latch, sent) = (a.upstream.next_held(Plan::ok()), pay(&a, "k").begin());
    a.upstream.request(1);
    thread::sleep(Duration::from_secs(2));
    copied.stop();
    a.signal("STOP");
    let is_late = || server.sql("SELECT expires < clock_timestamp() FROM holdpoint.replicas") == "t";
    wait_until("its lease to run out", is_late);
    copied.launch();
    a.signal("CONT");
    wait_until("its lease to be renewed", || {
        server.sql("SELECT bool_and(expires > clock_timestamp()) FROM holdpoint.replicas") == "t"
    });
    latch.open();
    sent.reply().ran();
    assert_eq!(a.records("call").len(), 2);
}

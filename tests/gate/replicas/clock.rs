//! A database whose clock is wrong.

use std::{fs, thread::sleep, time::Duration};

use super::{Server, pay, replicas, wait_for_readiness};
use crate::harness::{Gate, wait_until};

const RULES: &str = "retention: 10s\nrules: [{ name: all, then: allow }, { name: once, match: { path: /once }, then: allow, once: 1h }]";

/// Two replicas, with a key and a `once` window in a closed segment.
fn start() -> (Server, [Gate; 2]) {
    let mut server = Server::create();
    server.set_clock(0);
    server.launch();
    let gates = replicas(&server, RULES);
    pay(&gates[0], "a").send().ran();
    gates[0].post("/api/once", "{}").send().ran();
    wait_until("the segment to close", || gates[0].segments().len() > 1);
    (server, gates)
}

fn assert_keeps_the_key_for_its_time(gate: &Gate) {
    sleep(Duration::from_millis(1500));
    pay(gate, "a").send().replayed();
    wait_until("retention", || !gate.segments().iter().any(|it| it.contains("00000001")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_leap_of_the_databases_clock_counts_once_and_ends_no_key_or_window() {
    let (server, mut gates) = start();
    server.set_clock(365);
    wait_until("the leap on record", || !gates[1].records("clock").is_empty());
    gates.iter_mut().for_each(Gate::crash);
    wait_for_readiness(&gates[1], 200);
    assert_keeps_the_key_for_its_time(&gates[1]);
    gates[1].post("/api/once", "{}").send().replayed();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_replica_under_a_database_whose_clock_is_ahead_forgets_no_key() {
    let (server, mut gates) = start();
    gates.iter_mut().for_each(Gate::stop);
    server.set_clock(365);
    fs::remove_dir_all(gates[1].folder.path("data")).unwrap();
    gates[1].launch();
    assert_keeps_the_key_for_its_time(&gates[1]);
}

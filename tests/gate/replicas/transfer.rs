//! `holdpoint ledger`

use std::{fs, os::unix::fs::PermissionsExt, thread};

use serde_json::json;

use super::{ALLOW, Server, first, pay, replicas};
use crate::harness::Gate;

const RULES: &str = "rules: [{ name: all, then: allow }, { name: big, match: { path: /big }, then: hold }]";

/// The gate is stopped, and has just had the backup in which only `before` was paid restored.
fn goes_on_once_resumed(gate: &mut Gate) {
    gate.launch();
    pay(gate, "before").send().replayed();
    pay(gate, "after").send().refused("paused").says("restored from a backup");
    gate.run("resume --key keys/oncall.key").exits(0);
    pay(gate, "after").send().ran();
    gate.run("audit verify").exits(0);
}

#[test]
fn a_live_backup_is_whole_and_its_restore_pauses_effects() {
    let mut gate = Gate::embedded(&format!("retention: 1m\n{ALLOW}"));
    pay(&gate, "before").send().ran();
    thread::scope(|scope| {
        scope.spawn(|| (0..200).for_each(|n| drop(pay(&gate, &n.to_string()).send().ran())));
        gate.run("ledger backup saved").exits(0).says("Backed up");
    });
    assert_eq!(fs::metadata(gate.folder.path("saved")).unwrap().permissions().mode() & 0o777, 0o700);
    gate.run("ledger backup saved").exits(2).says("exists already");
    pay(&gate, "after").send().ran();
    gate.run("ledger restore saved").exits(2).says("in use");
    gate.stop();
    gate.run("ledger restore saved").exits(2).says("Move it aside");
    fs::rename(gate.folder.path("data"), gate.folder.path("old")).unwrap();
    gate.run("ledger restore keys").exits(2);
    gate.run("ledger restore saved").exits(0).says("every effect is paused");
    goes_on_once_resumed(&mut gate);
}

#[test]
fn a_changed_backup_is_not_restored() {
    let mut gate = Gate::embedded(ALLOW);
    pay(&gate, "before").send().ran();
    gate.stop();
    gate.run("ledger backup saved --json").exits(0).says("last_hash");
    fs::remove_dir_all(gate.folder.path("data")).unwrap();
    let segment = "saved/journal/00000001.jsonl";
    gate.folder.write(segment, gate.folder.read(segment).replace("before", "BEFORE"));
    gate.run("ledger restore saved").exits(2).says("it was changed");
    assert_eq!(fs::read_dir(gate.folder.path("data")).unwrap().count(), 0);
    gate.run("ledger migrate").exits(2).says("set `ledger.postgres`");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_embedded_ledger_moves_into_postgres_whole() {
    let (server, mut gate) = (Server::start(), Gate::embedded(RULES));
    let with_token = |gate: &Gate| pay(gate, "k").header("authorization", "Bearer one");
    with_token(&gate).send().ran();
    let big = |gate: &Gate| gate.post("/api/big", json!({}));
    gate.approve("oncall", &big(&gate).send().case()).is(200);
    gate.ledger = first(&server, "").ledger.clone();
    gate.configure(RULES);
    gate.run("ledger migrate").exits(2).says("in use");
    gate.kill();
    gate.run("serve").exits(2).says("holdpoint ledger migrate");
    gate.run("ledger migrate").exits(0);
    gate.run("ledger migrate").exits(0).says("Added 0 records");
    let mut other = gate.twin();
    other.launch();
    with_token(&other).send().replayed();
    big(&other).send().ran();
    gate.launch();
    gate.run("audit verify").exits(0);
    gate.stop();
    gate.ledger = None;
    gate.configure(RULES);
    gate.run("serve").exits(2).says("a copy of a ledger in PostgreSQL");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backup_of_postgres_restores_into_postgres_or_a_folder() {
    let server = Server::start();
    let [mut a, mut b] = replicas(&server, ALLOW);
    pay(&a, "before").send().ran();
    a.run("ledger backup saved").exits(0);
    pay(&b, "after").send().ran();
    a.stop();
    b.stop();
    a.run("ledger restore saved").exits(2).says("holds a ledger there already");
    server.sql("DROP SCHEMA holdpoint CASCADE");
    b.run("serve").exits(2).says("the one in PostgreSQL is empty");
    a.run("ledger restore saved").exits(0);
    goes_on_once_resumed(&mut b);
    assert!(b.logs().contains("journal-before-"));

    let mut alone = a.twin();
    alone.ledger = None;
    alone.configure(ALLOW);
    alone.run("ledger restore saved").exits(0);
    goes_on_once_resumed(&mut alone);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_longer_copy_objects_when_a_shorter_one_was_put_back() {
    let server = Server::start();
    let [mut short, mut long] = replicas(&server, ALLOW);
    short.stop();
    pay(&long, "k").send().ran();
    long.stop();
    server.sql("DROP SCHEMA holdpoint CASCADE");
    short.run("ledger migrate").exits(0);
    long.run("serve").exits(2).says("holdpoint ledger migrate");
    long.run("ledger migrate").exits(0);
    short.launch();
    pay(&short, "k").send().replayed();
}

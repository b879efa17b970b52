//! Reaching the database: TLS, passwords, secrets and versions.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{ALLOW, Server, first, pay, replicas};
use crate::cli::Folder;

#[test]
fn a_mistake_in_the_ledger_is_named_without_its_password() {
    for (ledger, cause) in [
        ("{ postgres: 'mysql://me:hunter2@db/x' }", "this is not a URL such as"),
        ("{ postgres: 'postgres://me:hunter2@db/x?sslrootcert=a' }", "authorities go in `ledger.ca`"),
        ("{ postgres: 'postgres:///x' }", "names no host"),
        ("{ postgres: {} }", "give a `file` or an `env`"),
        ("{ postgres: { file: absent } }", "cannot read the secret"),
        ("{ postgres: 'postgres://db/x', schema: 'a\"b' }", "a schema's name is"),
        ("{ postgres: 'postgres://db/x', secret: hunter2 }", "32 random characters"),
        ("{ postgres: 'postgres://db/x', secret: 1234567890123456789012345678901 }", "32 random characters"),
        ("{ postgres: 'postgres://db/x', lease: 10ms }", "1s or more"),
        ("{ postgresql: 'postgres://db/x' }", "did you mean `postgres`?"),
    ] {
        let ran = Folder::configured(&format!("ledger: {ledger}"))
            .run("check")
            .exits(2)
            .says("holdpoint.yaml:1:")
            .says(cause);
        assert!(!ran.stderr.contains("hunter2") && !ran.stderr.contains("12345"), "{ran:?}");
    }
    Folder::configured("ledger: { postgres: { env: UNSET }, schema: { env: POD } }").run("check").exits(0);
    // As a number it would be short.
    let digits = "ledger: { postgres: 'postgres://db/x', schema: 2027, secret: 00000000000000000000000000000001 }";
    Folder::configured(digits).run("check").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_verified_and_a_password_stays_out_of_the_log() {
    let mut server = Server::create();
    server.folder.certificate("data/server");
    fs::set_permissions(server.folder.path("data/server.key"), fs::Permissions::from_mode(0o600)).unwrap();
    server.give("data/server.key");
    server.configure("ssl = on\nssl_cert_file = 'server.pem'");
    let access = "hostssl all agent 127.0.0.1/32 scram-sha-256\nhost all gate 127.0.0.1/32 trust\n";
    server.folder.write("data/pg_hba.conf", access);
    server.launch();
    // The default before PostgreSQL 14 is MD5.
    server.sql("SET password_encryption = 'scram-sha-256'; CREATE USER agent PASSWORD 'hunter2'; CREATE SCHEMA holdpoint AUTHORIZATION agent");
    let mut gate = first(&server, "");
    let url = |password| server.url().replace("gate@", &format!("agent:{password}@")) + "?sslmode=verify-full\r\n";
    gate.folder.write("url", url("hunter2"));
    gate.folder.certificate("other");
    gate.folder.write("ca.pem", server.folder.read("data/server.pem"));
    let trusting = |ca| format!("ledger: {{ postgres: {{ file: url }}, ca: {ca} }}\n{ALLOW}");
    gate.configure(&trusting("other.pem"));
    gate.run("serve").exits(2).says("certificate");
    gate.configure(&trusting("ca.pem"));
    gate.launch();
    pay(&gate, "k").send().ran();
    gate.stop();
    gate.folder.write("url", url("hunter3"));
    let refused = gate.run("serve").exits(2).says("password authentication failed");
    assert!(!(gate.logs() + &gate.journal() + &refused.stderr).contains("hunter"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_secret_keeps_the_keys_from_whoever_reads_the_database() {
    let server = Server::start();
    let [mut a] = replicas(&server, ALLOW);
    pay(&a, "k").send().ran();
    let in_the_clear = || server.sql("SELECT count(*) FROM holdpoint.files WHERE position('KEY' IN content) > 0");
    assert_eq!(in_the_clear(), "2");
    let without = a.twin();
    a.folder.write("holdpoint.yaml", a.folder.read("holdpoint.yaml").replace("lease: 3s", "secret: { file: secret }"));
    a.folder.write("secret", "a".repeat(32));
    a.restart();
    assert_eq!(server.sql("SELECT bool_and(sealed) FROM holdpoint.files"), "t");
    assert!(!server.sql("SELECT encode(content, 'escape') FROM holdpoint.files").contains("PRIVATE KEY"));
    without.run("serve").exits(2).says("set `ledger.secret`");
    let mut b = a.twin();
    b.folder.write("secret", "b".repeat(32));
    b.run("serve").exits(2).says("`ledger.secret` is not the one");
    b.folder.write("secret", "a".repeat(32) + "\n");
    b.launch();
    pay(&b, "k").send().replayed();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn replicas_start_together_on_an_empty_database_and_refuse_a_newer_schema() {
    let mut server = Server::create();
    let gate = first(&server, ALLOW);
    let mut gates = [gate.twin(), gate.twin(), gate.twin()];
    std::thread::scope(|scope| {
        gates.iter_mut().for_each(|gate| drop(scope.spawn(|| gate.launch())));
        server.launch();
    });
    pay(&gates[0], "k").send().ran();
    gates[1..].iter().for_each(|gate| drop(pay(gate, "k").send().replayed()));
    server.sql("UPDATE holdpoint.ledger SET version = 99");
    gate.run("serve").exits(2).says("has version 99");
}

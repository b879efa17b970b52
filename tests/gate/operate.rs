//! `cases`, `approve`, `reject`, `resolve` and `revoke`.

use std::{
    fs,
    io::Write,
    process::{Child, Stdio},
};

use holdpoint::{action::Digest, evidence::Testimony};
use serde_json::{Value, json};

use crate::{
    cli::{BINARY, Folder, Ran},
    harness::{Call, Gate, Plan, Upstream, fail, pass, wait_until},
};

const HOLD: &str = "rules: [{ name: review, then: hold, approvals: 1 }]";
const EVIDENCE: &str = "rules: [{ name: checks, then: hold, evidence: { subject: \"'app'\" } }]";

fn refund(gate: &Gate) -> Call {
    gate.post("/api/refunds", json!({ "amount": 20000 }))
}

fn held(yaml: &str) -> (Gate, String) {
    let gate = Gate::start(yaml);
    let case = refund(&gate).send().is(428).case();
    (gate, case)
}

/// Runs a command at a terminal, until it asks whether to sign.
fn asking(gate: &Gate, words: &str) -> Child {
    let screen = fs::File::create(gate.folder.path("screen")).unwrap();
    let mut script = gate.folder.program("script");
    script.args(["-qefc", &format!("\"$BINARY\" {words}"), "/dev/null"]).env("BINARY", BINARY).env("SHELL", "/bin/sh");
    let child = script.env("TERM", "xterm").stdin(Stdio::piped()).stdout(screen).spawn().unwrap();
    wait_until("the question", || gate.folder.read("screen").contains("Sign?"));
    child
}

fn answer(mut asking: Child, keys: &str) -> Option<i32> {
    let mut keyboard = asking.stdin.take().unwrap();
    keyboard.write_all(keys.as_bytes()).unwrap();
    asking.wait().unwrap().code()
}

#[test]
fn an_approval_by_a_prefix_releases_a_call_once() {
    let (gate, case) = held(HOLD);
    gate.run("cases").exits(0).says(&case).says("escalated").says("api POST /refunds");
    let approve = format!("approve {} --key keys/oncall.key --yes", case[..6].to_uppercase());
    gate.run(&approve).exits(0).says("amount: 20000").says("The call is cleared");
    assert_eq!(gate.upstream.count(), 0);
    refund(&gate).send().ran();
    gate.run(&approve).exits(1).says("no longer waits");
    assert_eq!(gate.run("cases --json").json(), json!([]));
    assert_eq!(gate.run("cases --all --json").json()[0]["state"], "done");
    assert_eq!(gate.run(&format!("cases {case} --json")).json()["approved_by"], json!(["oncall"]));
}

#[test]
fn an_approval_says_what_is_still_needed() {
    let (gate, case) = held("rules: [{ name: two, then: hold, approvals: 2 }]");
    gate.run(&format!("approve {case} --key keys/oncall.key --yes")).exits(0).says("still needs approval by 1 more");
    let second = gate.run(&format!("approve {case} --key keys/lead.key --yes --json")).exits(0);
    assert_eq!(second.json()["state"], "released");
    assert!(second.stderr.contains("amount: 20000"));
}

#[test]
fn nothing_is_released_without_consent_or_an_approvers_key() {
    let (gate, case) = held(HOLD);
    gate.run(&format!("approve {case} --key keys/oncall.key")).exits(2).says("no terminal");
    gate.run(&format!("approve {case} --key keys/ci.key --yes")).exits(1).says("signature was not accepted");
    Ran::of(gate.folder.command("approve --key keys/oncall.key --yes").arg("")).exits(2).says("is empty");
    gate.run("approve xyz --key keys/oncall.key --yes").exits(1).says("no case `xyz`");
    assert_eq!(gate.case(&case)["state"], "escalated");
}

#[test]
fn an_ambiguous_prefix_is_refused() {
    let gate = Gate::start(HOLD);
    let mut firsts: Vec<_> = (0..17).map(|n| gate.post("/api/x", n).send().case().remove(0)).collect();
    firsts.sort_unstable();
    let shared = firsts.windows(2).find(|pair| pair[0] == pair[1]).unwrap()[0];
    gate.run(&format!("approve {shared} --key keys/oncall.key --yes")).exits(2).says("give more digits");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs util-linux's script")]
fn at_a_terminal_only_a_yes_signs() {
    let (gate, case) = held(HOLD);
    for (keys, code, state) in [("\r", 1, "escalated"), ("y\r", 0, "released")] {
        let question = asking(&gate, &format!("approve {case} --key keys/oncall.key"));
        assert!(gate.folder.read("screen").contains("amount: 20000"));
        assert_eq!(answer(question, keys), Some(code));
        assert_eq!(gate.case(&case)["state"], state);
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs util-linux's script")]
fn a_fail_that_comes_while_the_approver_reads_is_not_approved_unseen() {
    let (gate, case) = held("rules: [{ name: c, then: hold, evidence: { subject: \"'app'\", deadline: 1ms } }]");
    gate.attest("ci", pass("app"));
    gate.wait_for_state(&case, "escalated");
    let question = asking(&gate, &format!("approve {case} --key keys/oncall.key"));
    gate.attest("scanner", fail("app"));
    assert_eq!(answer(question, "y\r"), Some(1));
    assert!(gate.folder.read("screen").contains("its signer did not see"));
    assert_eq!(gate.case(&case)["state"], "escalated");
}

#[test]
fn a_rejection_tells_the_agent_why() {
    let (gate, case) = held(HOLD);
    gate.run(&format!("reject {case} --key keys/lead.key --reason fraud --yes")).exits(0).says("Rejected");
    refund(&gate).send().refused("blocked").says("fraud");
    gate.run(&format!("cases {case}")).says("`lead` signed \"reject\"");
}

#[test]
fn a_resolution_decides_whether_a_retry_is_sent() {
    for (flag, sends) in [("--ran", 1), ("--not-run", 2)] {
        let gate = Gate::start("rules: [{ name: all, then: allow }]");
        gate.upstream.next(Plan::default().reset());
        refund(&gate).key("k").send().refused("outcome_unknown");
        let resolve = format!("resolve {} --key keys/oncall.key --yes", gate.only_case());
        gate.run(&resolve).exits(2);
        gate.run(&format!("{resolve} --ran --not-run")).exits(2);
        gate.run(&format!("{resolve} {flag}")).exits(0).says("Why the outcome is unknown").says("amount: 20000");
        refund(&gate).key("k").send();
        assert_eq!(gate.upstream.count(), sends);
    }
}

#[test]
fn a_case_explains_each_receipt_and_a_revocation_withdraws_one() {
    let (gate, case) = held(EVIDENCE);
    let root = gate.attest("ci", pass("app"));
    gate.attest("scanner", Testimony { derived_from: Some(root.clone()), ..pass("app") });
    let show = || gate.run(&format!("cases {case}")).exits(0);
    show().says("from ci (build), counts as a root").says("an echo").says(&root).says("Still missing");
    show().says("1 forged root would force a tie; 1 root changing sides would reverse it");
    gate.run(&format!("revoke {root} --key keys/scanner.key")).exits(1).says("only that issuer");
    gate.run("revoke blake3:12 --key keys/ci.key").exits(2).says("not a receipt's id");
    gate.run(&format!("revoke {root} --key keys/ci.key --reason flaky")).exits(0).says("as issuer ci");
    show().says("adds nothing: revoked").says("0 for, 0 against");
}

#[test]
fn an_action_is_shown_whole_and_cannot_drive_the_terminal_or_forge_a_line() {
    let (gate, long) = (Gate::start(HOLD), "x".repeat(100_000) + "END");
    let deep = (0..100).fold(json!("bottom"), |inner, _| json!({ "a": inner }));
    let arguments =
        json!({ "note": "\x1b[2J\u{9b}\u{202e}\n  amount: 1", "amount: 2\n": 3, "long": long, "deep": deep });
    let case = gate.tool("pay\u{202e}", arguments).send().case();
    let shown = gate.run(&format!("cases {case}")).exits(0).says(&long).says("bottom").says(r#""amount: 2\n": 3"#);
    assert!(!shown.stdout.lines().any(|line| line.trim_start().starts_with("amount")));
    for words in [&format!("cases {case}"), "cases", "cases --json", "audit tail", "audit tail --json", "audit report"]
    {
        let printed = gate.run(words).exits(0).says("pay").stdout;
        assert!(!printed.contains(['\x1b', '\u{9b}', '\u{202e}']), "{words}");
    }
}

#[test]
fn a_gate_that_misreports_an_action_gets_no_signature() {
    let (gate, case) = held(HOLD);
    let honest = gate.case(&case);
    let through_impostor = |changes: Value| {
        let (impostor, mut view) = (Upstream::start(), honest.clone());
        view.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        impostor.always(move |_| Plan::json(&view));
        let admin = format!("--admin {} --token-file data/admin.token", impostor.url);
        let ran = gate.run(&format!("approve {case} --key keys/oncall.key --yes {admin}"));
        (ran.code, ran.stdout, impostor.requests().iter().any(|request| request.method() == "POST"))
    };
    let (text, twice) = (honest["action"].as_str().unwrap(), r#"{"args":{"amount":1,"amount":20000}}"#);
    for (changes, code) in [
        (json!({ "action": text.replace("20000", "1") }), 2),
        (json!({ "action": twice, "digest": Digest::of(twice.as_bytes()) }), 2),
        (json!({ "id": "0".repeat(24) }), 2),
        (json!({ "action": null }), 1),
    ] {
        let (exit, _, signed) = through_impostor(changes);
        assert_eq!((exit, signed), (code, false));
    }
    let (_, shown, signed) = through_impostor(json!({ "summary": "harmless", "upstream": "harmless" }));
    assert!(signed && !shown.contains("harmless"), "{shown}");
}

#[test]
fn the_token_never_goes_to_the_port_of_a_dead_gate() {
    let (mut gate, _) = held(HOLD);
    let control = gate.addresses().control.clone();
    gate.kill();
    gate.folder.write("data/gate.json", gate.folder.read("data/gate.json").replace(&control, &gate.upstream.url));
    gate.run("cases").exits(2).says("no gate is running");
    // As a new gate does while it reads its journal.
    let starting = fs::File::open(gate.folder.path("data")).unwrap();
    starting.lock().unwrap();
    gate.run("cases").exits(2).says("no gate is running");
    assert_eq!(gate.upstream.count(), 0);
}

#[test]
fn a_broken_configuration_does_not_lock_operators_out() {
    let (gate, case) = held(HOLD);
    for rest in ["rulez: 1", "approvers: { a: { key: gone.pub } }", "rules: [{ name: ", "rules:\r\n\t- when: !args.x"] {
        gate.folder.write("etc/broken.yaml", format!("\u{feff}data_dir: '../data' # here\r\n{rest}"));
        gate.run("cases --config etc/broken.yaml").exits(0).says(&case);
    }
    gate.folder.write("holdpoint.yaml", "data_dir: [");
    gate.run("cases").exits(2).says("holdpoint.yaml");
}

#[test]
fn a_remote_gate_needs_a_token_and_no_configuration() {
    let ((gate, case), elsewhere) = (held(HOLD), Folder::new());
    let (cases, token) = (format!("cases --admin {}", gate.addresses().admin), gate.folder.read("data/admin.token"));
    elsewhere.run(&cases).exits(2).says("HOLDPOINT_ADMIN_TOKEN");
    Ran::of(elsewhere.command(&cases).env("HOLDPOINT_ADMIN_TOKEN", "wrong")).exits(2).says("refused the token");
    Ran::of(elsewhere.command(&cases).env("HOLDPOINT_ADMIN_TOKEN", &token)).exits(0).says(&case);
    elsewhere.write("token", format!("\u{feff}{token}\r\n"));
    elsewhere.run(&format!("{cases} --token-file token")).exits(0).says(&case);
    let agents = format!("cases --admin {} --token-file token", gate.addresses().listen);
    elsewhere.run(&agents).exits(2).says("`admin` listener");
}

//! Mandates, delegations, tickets and autonomy, through the running gate.

mod autonomy;
mod commands;
mod delegations;
mod mandates;
mod tickets;

use holdpoint::{
    authority::{Grant, Use, Withdrawal, token},
    evidence::Envelope,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{Call, Gate, Reply, Upstream};

/// `oncall` stands behind `ann`. The owner `olga` can be paged, and `omar` cannot.
const PEOPLE: &str = "callers:
  ann: { token_file: ann.token, key: keys/ann.pub, tenant: acme, acts_for: oncall, domain: build }
  bob: { token_file: bob.token, key: keys/bob.pub }
  cat: { token_file: cat.token, key: keys/cat.pub }
owners:
  olga: { key: keys/olga.pub, notify: pager }
  omar: { key: keys/omar.pub }
notify:
  pager: { type: slack, url_file: hook.url, events: unknown_outcome }
";

/// With the receiver behind the notifier `pager`.
fn start(yaml: &str) -> (Gate, Upstream) {
    let mut gate = Gate::stopped(Upstream::start());
    let pager = configure(&gate, yaml);
    gate.launch();
    (gate, pager)
}

fn configure(gate: &Gate, yaml: &str) -> Upstream {
    let pager = Upstream::start();
    ["ann", "bob", "cat", "olga", "omar"].iter().for_each(|name| gate.folder.key_pair(&format!("keys/{name}")));
    ["ann", "bob", "cat"]
        .iter()
        .for_each(|name| gate.folder.write(&format!("{name}.token"), crate::callers::token(name)));
    gate.folder.write("hook.url", &pager.url);
    gate.configure(&format!("{PEOPLE}{yaml}"));
    pager
}

#[derive(Clone)]
struct Signed {
    id: String,
    envelope: Envelope,
    token: String,
}

/// To `bob`, for an hour, unless `members` says otherwise.
fn sign(gate: &Gate, signer: &str, purpose: Use, members: Value) -> Signed {
    let mut grant = json!(Grant::new(purpose, vec!["bob".into()], from_now(-7200), from_now(3600)));
    grant.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    let (id, envelope) = serde_json::from_value::<Grant>(grant).unwrap().sign(&gate.key(signer));
    Signed { id: id.to_string(), token: token(&envelope), envelope }
}

fn mandate(gate: &Gate, members: Value) -> Signed {
    sign(gate, "olga", Use::Mandate, members)
}

fn delegation(gate: &Gate, mut members: Value) -> Signed {
    members["from"] = json!("ann@acme");
    sign(gate, "ann", Use::Delegation, members)
}

fn from_now(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

fn post(gate: &Gate, signed: &Signed) -> Reply {
    gate.call("POST", "/.holdpoint/grants").body(signed.token.clone()).send()
}

fn revoke(gate: &Gate, signer: &str, signed: &Signed) {
    let withdrawal = Withdrawal { grant: signed.id.parse().unwrap(), reason: None, signed_at: Timestamp::now() };
    gate.post("/.holdpoint/grants", json!(withdrawal.sign(&gate.key(signer)))).send().is(200);
}

/// By `bob`.
fn pay(gate: &Gate, account: &str) -> Call {
    gate.post("/api/pay", json!({ "account": account })).by("bob")
}

impl Call {
    fn showing(self, grants: &[&Signed]) -> Self {
        self.header("holdpoint-grant", &grants.iter().map(|it| it.token.as_str()).collect::<Vec<_>>().join(", "))
    }

    fn asking(self, level: &str) -> Self {
        self.header("holdpoint-autonomy", level)
    }
}

//! Starts: from the cache, and on a ledger that an earlier release wrote.

use std::{fs, sync::Arc};

use holdpoint::{
    config::Config,
    gate::{self, Intake},
    ledger::{Ledger, Settings},
};
use http_body_util::BodyExt as _;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cli::project,
    harness::{Gate, Upstream, wait_until},
};

#[test]
fn a_start_after_a_kill_reads_on_from_the_cache_and_checks_the_rest_later() {
    let mut gate = Gate::embedded("retention: 1s\nrules: [{ name: all, then: allow, once: 1h }]");
    let send = |gate: &Gate, key: &str| gate.post("/api/a", json!(key)).key(key).send();
    send(&gate, "early").ran();
    wait_until("a segment to close", || gate.segments().len() > 1);
    gate.configure("rules: [{ name: all, then: allow }]");
    gate.restart();
    send(&gate, "late").ran();
    gate.crash();
    ["early", "late"].into_iter().for_each(|key| drop(send(&gate, key).replayed()));
    assert_eq!(gate.logs().matches("started from the cache").count(), 2);
    wait_until("the check", || gate.logs().matches("checked the segments").count() == 2);
}

#[test]
fn a_ledger_of_format_1_opens_with_all_that_it_holds() {
    let site = Gate::stopped(Upstream::start());
    site.configure(
        "rules:
- { name: refunds, match: { path: /refunds }, then: allow, budget: { sum: args.amount, max: 1000, per: 1d } }
- { name: cut, match: { path: /cut }, then: allow }
- { name: payouts, match: { path: /payouts }, then: hold, approvals: 2 }",
    );
    for (folder, name) in [
        ("data", "journal/00000001.jsonl"),
        ("data", "gate.key"),
        ("data", "gate.secret"),
        ("keys", "ci.pub"),
        ("keys", "oncall.pub"),
    ] {
        site.folder.write(&format!("{folder}/{name}"), fs::read(project("tests/data/ledger-v1").join(name)).unwrap());
    }
    let config = Config::load(&site.folder.path("holdpoint.yaml")).unwrap();
    let settings = || {
        let mut settings = Settings::embedded(&site.folder.path("data"), std::time::Duration::MAX);
        // Just after its last record.
        settings.journal.clock = Arc::new(|| "2027-01-02T08:53:02Z".parse::<Timestamp>().unwrap());
        settings
    };

    let ledger = Ledger::open(settings()).unwrap();
    let receipts = ledger.dossier(&["gitCommit:9fceb02".into()]).receipts;
    let receipts: Value = receipts.iter().map(|it| json!([it.issuer, it.kind, it.verdict])).collect();
    assert_eq!(receipts, json!([["ci", "tests", "pass"], ["ci", "scan", "fail"]]));
    let definitions = ledger.definitions(&ledger.pin("ops", "deploy").unwrap()).unwrap();
    assert!(definitions.values().next().unwrap().contains("Deploys a commit."));
    let pause = &json!(ledger.pauses())[0];
    assert_eq!([&pause["upstream"], &pause["reason"]], ["ops", "maintenance"]);
    drop(ledger);

    let gate = gate::Gate::open_with(config.into(), settings()).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        assert_eq!(post(&gate, "/refunds", "first", r#"{"amount":700}"#).await, json!({ "refund": "re_1" }));
        let unknown = post(&gate, "/cut", "cut", "{}").await;
        assert_eq!([&unknown["error"]["code"], &unknown["case"]], ["outcome_unknown", "bf428e52fd5ab6c0fd11fc0e"]);
        let held = post(&gate, "/payouts", "payout", r#"{"amount":5}"#).await;
        assert_eq!([&held["error"]["code"], &held["case"]], ["approval_required", "9b0623362bcecb57cf3ae733"]);
        let case = gate.case(held["case"].as_str().unwrap().parse().unwrap()).await.unwrap().unwrap();
        assert_eq!(json!(case)["approved_by"], json!(["oncall"]));
        assert_eq!(post(&gate, "/refunds", "over", r#"{"amount":301}"#).await["error"]["code"], "blocked");
        assert_eq!(site.upstream.count(), 0);
        post(&gate, "/refunds", "fits", r#"{"amount":300}"#).await;
        assert_eq!(site.upstream.count(), 1);
    });
}

/// With the headers that the ledger's calls had. Gives the answer, if it is JSON.
async fn post(gate: &Arc<gate::Gate>, path: &str, key: &str, body: &'static str) -> Value {
    let request = http::Request::post(path)
        .header("accept", "application/json, text/event-stream")
        .header("content-type", "application/json")
        .header("idempotency-key", key);
    let (loaded, request) = (gate.loaded(), request.body(Intake::Whole(body.into())).unwrap());
    let who = gate.authenticate(&loaded, Default::default()).await.ok().unwrap();
    let answer = gate.handle(loaded.clone(), loaded.route("api").unwrap(), who, request).await;
    serde_json::from_slice(&answer.into_body().collect().await.ok().unwrap().to_bytes()).unwrap_or_default()
}

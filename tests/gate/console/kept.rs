//! An order that is signed, kept and posted later answers only what its signer saw.

use holdpoint::{
    authority::{Order, Verb},
    evidence::Envelope,
};
use jiff::Timestamp;
use serde_json::json;

use super::{HOLD, held};
use crate::harness::{Gate, Plan, fail, pass};

#[test]
fn a_kept_approval_does_not_answer_a_later_fail() {
    let gate = Gate::start("rules: [{ name: checks, then: hold, evidence: { subject: \"'app'\", deadline: 1ms } }]");
    gate.attest("ci", pass("app"));
    let case = held(&gate, 1);
    gate.wait_for_state(&case, "escalated");
    let kept = gate.draft(Verb::Approve, &case);
    let failure = gate.attest("scanner", fail("app"));
    gate.submit("oncall", &kept).is(409).says("its signer did not see");
    held(&gate, 1);

    let informed = gate.draft(Verb::Approve, &case);
    assert_eq!([&json!(informed)["despite"], &gate.case(&case)["dissent"]], [&json!([failure]); 2]);
    gate.submit("oncall", &informed).is(200);
    gate.post("/api/refunds", json!({ "amount": 1 })).send().ran();
}

#[test]
fn a_kept_resolution_does_not_settle_a_later_attempt() {
    let gate = Gate::start(HOLD);
    let call = gate.post("/api/refunds", "{}");
    let lose = || {
        gate.upstream.next(Plan::default().reset());
        call.send().refused("outcome_unknown").case()
    };
    let case = call.send().case();
    gate.approve("oncall", &case).is(200);
    assert_eq!(lose(), case);
    let [first, kept] = [(); 2].map(|()| gate.draft(Verb::ResolveNotRun, &case));
    gate.submit("oncall", &first).is(200);
    assert_eq!(lose(), case);
    for order in [Order { signed_at: Timestamp::now(), ..kept.clone() }, Order { since: None, ..kept }] {
        gate.submit("lead", &order).is(409).says("earlier attempt");
    }
    assert_eq!(gate.upstream.count(), 2);
}

#[test]
fn an_order_that_names_no_dissent_is_stored_as_it_was_signed_and_outlasts_a_crash() {
    let mut gate = Gate::start(HOLD);
    let case = held(&gate, 1);
    let digest = &gate.case(&case)["digest"];
    let payload = json!({ "verb": "approve", "case": case, "digest": digest, "signed_at": Timestamp::now() });
    let envelope = Envelope::sign(Order::PAYLOAD_TYPE, payload.to_string().as_bytes(), &gate.key("oncall"));
    gate.admin("POST", "/v1/orders").json(json!(envelope)).send().is(200);
    gate.record("case", |it| it["case"]["approvals"][0]["order"] == payload);
    gate.crash();
    gate.run("audit verify").exits(0);
    gate.post("/api/refunds", json!({ "amount": 1 })).send().ran();
}

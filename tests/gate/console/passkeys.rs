//! Enrolling passkeys, and the orders that they sign.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use holdpoint::{authority::challenge, evidence::SigningKey};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{Browser, HOLD, held};
use crate::harness::{Gate, Plan, Reply, fail, pass, wait_until};

#[derive(Clone)]
pub(super) struct Authenticator {
    key: SigningKey,
    rp_id: &'static str,
    flags: u8,
    counter: u32,
    /// Members that replace those of the client data.
    client: Value,
}

impl Authenticator {
    fn new() -> Self {
        Self { key: SigningKey::generate_p256(), rp_id: "localhost", flags: 0b101, counter: 0, client: json!({}) }
    }

    pub(super) fn enrolled(gate: &Gate, approver: &str) -> Self {
        let new = Self::new();
        gate.run(&new.enrolment(approver)).exits(0).says(approver);
        new
    }

    fn id(&self) -> String {
        BASE64.encode(self.key.public().id().as_bytes())
    }

    fn enrolment(&self, signer: &str) -> String {
        self.enrolment_as(&self.id(), signer)
    }

    fn enrolment_as(&self, id: &str, signer: &str) -> String {
        let public_key = BASE64.encode(pem::parse(self.key.public().to_pem()).unwrap().contents());
        let code = BASE64.encode(json!({ "id": id, "public_key": public_key, "rp_id": self.rp_id }).to_string());
        format!("passkey add {code} --key keys/{signer}.key")
    }

    /// Asks for a challenge, and answers it.
    pub(super) fn answer(&self, browser: &Browser, wish: &Value, reason: &str) -> Value {
        let asked =
            browser.post("/console/orders").json(json!({ "wish": wish, "reason": reason })).send().is(200).json();
        let mut client =
            json!({ "type": "webauthn.get", "challenge": asked["options"]["challenge"], "origin": browser.origin });
        client.as_object_mut().unwrap().extend(self.client.as_object().unwrap().clone());
        let (client, site) = (client.to_string(), digest(&SHA256, self.rp_id.as_bytes()));
        let data = [site.as_ref(), &[self.flags], &self.counter.to_be_bytes()].concat();
        let signature = self.key.sign(&[&data, digest(&SHA256, client.as_bytes()).as_ref()].concat());
        json!({ "slip": asked["slip"], "assertion": {
            "credential": self.id(), "authenticator_data": BASE64.encode(data),
            "client_data_json": BASE64.encode(client), "signature": BASE64.encode(signature),
        } })
    }

    fn press(&self, browser: &Browser, case: &str, label: &str) -> Reply {
        let wish = browser.wish(&format!("/console/cases/{case}"), label);
        submit(browser, &self.answer(browser, &wish, "Ask finance first"))
    }
}

pub(super) fn submit(browser: &Browser, answer: &Value) -> Reply {
    browser.post("/console/orders/assertion").json(answer).send()
}

#[test]
fn a_passkey_approves_and_rejects_and_the_journal_has_what_it_signed() {
    let gate = Gate::start(HOLD);
    let (passkey, browser) = (Authenticator::enrolled(&gate, "oncall"), Browser::sign_in(&gate));
    passkey.press(&browser, &held(&gate, 1), "Approve").is(204);
    gate.post("/api/refunds", json!({ "amount": 1 })).send().ran();
    passkey.press(&browser, &held(&gate, 2), "Reject").is(204);
    gate.post("/api/refunds", json!({ "amount": 2 })).send().refused("blocked").says("Ask finance first");

    let journal = gate.journal();
    let line: Value =
        serde_json::from_str(journal.lines().find(|it| it.contains("client_data_json")).unwrap()).unwrap();
    let (proof, case) = (&line["attachments"]["signed"], &line["record"]["case"]);
    let client = BASE64.decode(proof["assertion"]["client_data_json"].as_str().unwrap()).unwrap();
    let statement = proof["statement"].as_str().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&client).unwrap()["challenge"], challenge(statement));
    assert_eq!(serde_json::from_str::<Value>(statement).unwrap()["payload"], case["approvals"][0]["order"]);
    gate.run("audit verify").exits(0);
}

#[test]
fn an_assertion_that_is_wrong_in_any_part_approves_nothing() {
    let gate = Gate::start(HOLD);
    let (good, browser, case) = (Authenticator::enrolled(&gate, "oncall"), Browser::sign_in(&gate), held(&gate, 1));
    let with = |client| Authenticator { client, ..good.clone() };
    for (wrong, why) in [
        (Authenticator::new(), "not enrolled"),
        (Authenticator { flags: 1, ..good.clone() }, "did not verify its user"),
        (Authenticator { flags: 0b100, ..good.clone() }, "did not verify its user"),
        (Authenticator { flags: 0b1_0101, ..good.clone() }, "backup state"),
        (with(json!({ "topOrigin": "https://example.com" })), "another origin"),
        (Authenticator { rp_id: "example.com", ..good.clone() }, "another site"),
        (with(json!({ "origin": "http://localhost:3000" })), "another origin"),
        (with(json!({ "crossOrigin": true })), "another origin"),
        (with(json!({ "type": "webauthn.create" })), "another purpose"),
    ] {
        wrong.press(&browser, &case, "Approve").is(403).says(why);
    }
    let answer =
        |by: &Authenticator, label| by.answer(&browser, &browser.wish(&format!("/console/cases/{case}"), label), "");
    let (mut swapped, mut forged) = (answer(&good, "Reject"), answer(&Authenticator::new(), "Approve"));
    swapped["slip"] = answer(&good, "Approve")["slip"].take();
    submit(&browser, &swapped).is(403).says("another challenge");
    forged["assertion"]["credential"] = good.id().into();
    submit(&browser, &forged).is(403).says("did not make it");
    assert_eq!(gate.case(&case)["state"], "escalated");

    let right = answer(&Authenticator { flags: 0b1_1101, ..good }, "Approve");
    submit(&browser, &right).is(204);
    submit(&browser, &right).is(403).says("has been used");
}

#[test]
fn only_an_approvers_key_enrols_and_a_passkey_ends_with_that_key_or_its_removal() {
    let gate = Gate::start(HOLD);
    gate.run(&Authenticator::new().enrolment("ci")).exits(1);
    gate.run("passkey add nonsense --key keys/oncall.key").exits(2);
    let (first, second) = (Authenticator::enrolled(&gate, "oncall"), Authenticator::enrolled(&gate, "lead"));
    let (browser, case) = (Browser::sign_in(&gate), held(&gate, 1));
    gate.run(&format!("passkey remove {:.19}", second.key.public().id())).exits(0).says("lead");
    second.press(&browser, &case, "Approve").is(403);
    gate.run(&second.enrolment("lead")).exits(1);

    assert!(gate.reload(&format!("approvers: {{ lead: {{ key: keys/lead.pub }} }}\n{HOLD}")));
    first.press(&browser, &case, "Approve").is(403).says("today's approvers");
    gate.run("passkey list").exits(0).says("no longer configured");
}

#[test]
fn a_credential_id_is_enrolled_once_and_a_passkey_for_another_site_signs_nothing() {
    let gate = Gate::start(HOLD);
    let first = Authenticator::enrolled(&gate, "oncall");
    gate.run(&Authenticator::new().enrolment_as(&first.id(), "lead")).exits(1).says("`oncall`'s already");
    let foreign = Authenticator { rp_id: "example.com", ..Authenticator::new() };
    gate.run(&foreign.enrolment("lead")).exits(0);
    foreign.press(&Browser::sign_in(&gate), &held(&gate, 1), "Approve").is(403).says("for this site");
}

#[test]
fn the_resolve_buttons_settle_the_attempt_that_the_page_showed() {
    let gate = Gate::start("rules: [{ name: all, then: allow }]");
    let (passkey, browser) = (Authenticator::enrolled(&gate, "oncall"), Browser::sign_in(&gate));
    let call = gate.post("/api/refunds", "{}").key("k");
    let lose = || {
        gate.upstream.next(Plan::default().reset());
        call.send().refused("outcome_unknown").case()
    };
    let case = lose();
    let page = browser.get(&format!("/console/cases/{case}")).says("Outcome unknown").text();
    assert!(!page.contains(">Approve<") && !page.contains(">Reject<"));
    passkey.press(&browser, &case, "It did not run").is(204);
    browser.get(&format!("/console/cases/{case}")).says("Resolved as not run by <strong>oncall");

    let case = lose();
    let mut stale = browser.wish(&format!("/console/cases/{case}"), "It did not run");
    stale["order"]["since"] = json!("2020-01-01T00:00:00Z");
    submit(&browser, &passkey.answer(&browser, &stale, "")).is(409).says("earlier attempt");
    passkey.press(&browser, &case, "It ran").is(204);
    browser.get(&format!("/console/cases/{case}")).says("Resolved as ran by").says("Ask finance first");
    call.send();
    assert_eq!(gate.upstream.count(), 2);
}

#[test]
fn a_passkey_and_its_approvers_key_are_one_person() {
    let gate = Gate::start("rules: [{ name: review, then: hold, approvals: 2 }]");
    let (browser, case) = (Browser::sign_in(&gate), held(&gate, 1));
    gate.approve("oncall", &case).is(200);
    Authenticator::enrolled(&gate, "oncall").press(&browser, &case, "Approve").is(204);
    assert_eq!(gate.case(&case)["state"], "escalated");
    Authenticator::enrolled(&gate, "lead").press(&browser, &case, "Approve").is(204);
    assert_eq!(gate.case(&case)["state"], "released");
}

#[test]
fn a_passkey_and_its_counter_outlast_retention_and_a_restart() {
    let mut gate = Gate::start(&format!("retention: 1s\n{HOLD}"));
    let passkey = Authenticator { counter: 7, ..Authenticator::enrolled(&gate, "oncall") };
    passkey.press(&Browser::sign_in(&gate), &held(&gate, 1), "Approve").is(204);
    wait_until("retention", || gate.records("passkey").iter().any(|it| it["carried"] == true && it["counter"] == 7));
    gate.restart();
    let (browser, case) = (Browser::sign_in(&gate), held(&gate, 2));
    passkey.press(&browser, &case, "Approve").is(403).says("counter");
    Authenticator { counter: 8, ..passkey }.press(&browser, &case, "Approve").is(204);
}

#[test]
fn an_approval_does_not_answer_a_fail_that_came_after_the_page_was_shown() {
    let gate = Gate::start("rules: [{ name: checks, then: hold, evidence: { subject: \"'app'\", deadline: 1s } }]");
    gate.attest("ci", pass("app"));
    let (passkey, browser, case) = (Authenticator::enrolled(&gate, "oncall"), Browser::sign_in(&gate), held(&gate, 1));
    gate.wait_for_state(&case, "escalated");
    let answer = passkey.answer(&browser, &browser.wish(&format!("/console/cases/{case}"), "Approve"), "");
    gate.attest("scanner", holdpoint::evidence::Testimony { source: "scan".into(), ..fail("app") });
    submit(&browser, &answer).is(409).says("its signer did not see");
}

#[test]
fn a_session_pauses_and_only_a_passkey_resumes() {
    let gate = Gate::start("rules: [{ name: all, then: allow }]");
    let (passkey, browser) = (Authenticator::enrolled(&gate, "oncall"), Browser::sign_in(&gate));
    browser.post("/console/pauses").body("caller=&upstream=api&reason=Looking+into+it").send().is(303);
    gate.post("/api/refunds", "{}").send().refused("paused").says("Looking into it");
    let wish = browser.wish("/console/pauses", "Resume");
    submit(&browser, &Authenticator::new().answer(&browser, &wish, "")).is(403);
    submit(&browser, &passkey.answer(&browser, &wish, "")).is(204);
    gate.post("/api/refunds", "{}").send().ran();
}

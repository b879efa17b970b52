//! Receipts, orders and revocations, signed with the keys in the gate's folder.

use holdpoint::{
    authority::{Order, Revocation, Verb},
    evidence::{SigningKey, Testimony, Verdict},
    gate::CaseView,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Gate, Reply};

/// Of kind `tests`, observed just now, from a source of its own.
pub fn pass(subject: &str) -> Testimony {
    Testimony {
        subjects: vec![subject.into()],
        kind: "tests".into(),
        check: None,
        verdict: Verdict::Pass,
        source: format!("run-{}", rand::random::<u64>()),
        observed_at: Timestamp::now(),
        derived_from: None,
    }
}

pub fn fail(subject: &str) -> Testimony {
    Testimony { verdict: Verdict::Fail, ..pass(subject) }
}

/// A signer is the name of a key: `ci`, `scanner`, `oncall`, `lead`, or one made with `Folder::key_pair`.
impl Gate {
    pub fn key(&self, signer: &str) -> SigningKey {
        SigningKey::from_pem(&self.folder.read(&format!("keys/{signer}.key")), None).unwrap()
    }

    pub fn sign(&self, signer: &str, testimony: &Testimony) -> Value {
        json!(testimony.sign(&self.key(signer)))
    }

    /// Posts a receipt that must be accepted, and gives its id.
    #[track_caller]
    pub fn attest(&self, signer: &str, testimony: Testimony) -> String {
        let posted = self.post("/.holdpoint/receipts", self.sign(signer, &testimony)).send().is(200);
        posted.json()["receipts"][0]["id"].as_str().unwrap().into()
    }

    pub fn revoke(&self, signer: &str, receipt: &str) -> Reply {
        let revocation = Revocation { receipt: receipt.parse().unwrap(), reason: None, signed_at: Timestamp::now() };
        self.admin("POST", "/v1/revocations").json(json!(revocation.sign(&self.key(signer)))).send()
    }

    /// An order on a case, for a test that changes it or posts it twice.
    pub fn draft(&self, verb: Verb, case: &str) -> Order {
        serde_json::from_value::<CaseView>(self.case(case)).unwrap().draft(verb, None, Timestamp::now())
    }

    pub fn submit(&self, signer: &str, order: &Order) -> Reply {
        self.admin("POST", "/v1/orders").json(json!(order.sign(&self.key(signer)))).send()
    }

    pub fn order(&self, signer: &str, verb: Verb, case: &str) -> Reply {
        self.submit(signer, &self.draft(verb, case))
    }

    pub fn approve(&self, signer: &str, case: &str) -> Reply {
        self.order(signer, Verb::Approve, case)
    }
}

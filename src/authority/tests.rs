use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::{
    action::{Digest, Id},
    evidence::{EnvelopeError, Issuer, Issuers, Receipt, SigningKey, Testimony, Verdict},
};

fn at(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds)
}

fn order(verb: Verb, seconds: i64) -> Order {
    Order::new(verb, Id::random(), Digest::of(b"action"), at(seconds))
}

fn approvers(people: &[(&str, &SigningKey)]) -> Approvers {
    Approvers::new(
        people
            .iter()
            .map(|(name, key)| Approver { name: (*name).into(), key: key.public(), groups: Vec::new() })
            .collect(),
    )
}

#[test]
fn an_order_is_good_from_a_minute_before_its_date_for_an_hour() {
    let key = SigningKey::generate();
    let verify = |seconds| {
        SignedOrder::verify(&order(Verb::Approve, seconds).sign(&key), &approvers(&[("oncall", &key)]), at(0))
    };
    assert_eq!(verify(60).unwrap().approver, "oncall");
    assert_eq!(verify(-3599).unwrap().expires_at(), at(1));
    assert_eq!(verify(61), Err(OrderError::Future(at(61))));
    assert_eq!(verify(-3600), Err(OrderError::Expired(at(-3600), at(0))));
}

#[test]
fn only_an_approvers_key_signs_an_order_and_only_as_an_order() {
    let key = SigningKey::generate();
    let verify = |envelope| SignedOrder::verify(&envelope, &approvers(&[("oncall", &key)]), at(0));
    assert_eq!(verify(order(Verb::Approve, 0).sign(&SigningKey::generate())), Err(EnvelopeError::UnknownSigner.into()));
    let mut relabelled =
        serde_json::json!(Revocation { receipt: Digest::of(b""), reason: None, signed_at: at(0) }.sign(&key));
    relabelled["payloadType"] = Order::PAYLOAD_TYPE.into();
    assert_eq!(verify(serde_json::from_value(relabelled).unwrap()), Err(EnvelopeError::UnknownSigner.into()));
    let as_receipt = Receipt::verify(&order(Verb::Approve, 0).sign(&key), &Issuers::default());
    assert!(as_receipt.unwrap_err().to_string().contains("payload type"));
}

#[test]
fn approvals_count_once_for_each_person_still_configured() {
    let [laptop, token, second, third] = [(); 4].map(|()| SigningKey::generate());
    let all = approvers(&[("a", &laptop), ("a", &token), ("alias", &laptop), ("b", &second), ("c", &third)]);
    let orders = [
        (&laptop, Verb::Approve, -9),
        (&token, Verb::Approve, 0),
        (&second, Verb::Approve, -5),
        (&third, Verb::Reject, 0),
    ]
    .map(|(key, verb, seconds)| SignedOrder::verify(&order(verb, seconds).sign(key), &all, at(0)).unwrap());
    assert_eq!(all.len(), 3);
    assert_eq!(approving(&orders, &all, at(0)), [&orders[1], &orders[2]]);
    assert_eq!(approving(&orders, &all, at(3595)), [&orders[1]]);
    assert_eq!(approving(&orders, &approvers(&[("a", &laptop), ("b", &third)]), at(0)), [&orders[0]]);
}

#[test]
fn an_approver_revokes_any_receipt_and_an_issuer_only_its_own() {
    let [ci, scan, oncall] = [(); 3].map(|()| SigningKey::generate());
    let issuer = |name: &str, key: &SigningKey| Issuer {
        name: name.into(),
        key: key.public(),
        domain: name.into(),
        kinds: None,
    };
    let issuers = Issuers::new(vec![issuer("ci", &ci), issuer("scan", &scan)]);
    let testimony = Testimony {
        subjects: vec!["app".into()],
        kind: "tests".into(),
        check: None,
        verdict: Verdict::Fail,
        source: "run".into(),
        observed_at: at(0),
        derived_from: None,
    };
    let receipt = Receipt::verify(&testimony.sign(&ci), &issuers).unwrap();
    let covers = |key, id| {
        let envelope = Revocation { receipt: id, reason: None, signed_at: at(0) }.sign(key);
        SignedRevocation::verify(&envelope, &issuers, &approvers(&[("oncall", &oncall)])).unwrap().covers(&receipt)
    };
    assert_eq!([&ci, &scan, &oncall].map(|key| covers(key, receipt.id)), [true, false, true]);
    assert!(!covers(&oncall, Digest::of(b"another")));
}

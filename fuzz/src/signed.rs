//! Evidence and signatures. A fuzzer cannot forge one, so most of these sign its input to reach the parser behind.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use holdpoint::{
    action::{Caller, Digest},
    authority::{
        Approvers, Assertion, Credential, Enrolment, Grant, Grantors, KeySet, Order, Owner, Passkey, SignedOrder, Use,
        Verb, challenge, claimed_issuer, token,
    },
    evidence::{
        Envelope, Issuer, Issuers, PublicKey, Receipt, Testimony, Verdict,
        offline::{Evidence, Unsigned, attack, read_claims},
        parse_post,
    },
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    Parser,
    fixture::{CONFIG, KEY, NOW},
    seeds::{Seeds, files, given, lines},
};

pub const PARSERS: &[Parser] = &[
    Parser(post, posts),
    Parser(statement, || GENUINE.clone()),
    Parser(grant, || vec![payload(&genuine_grant(), Grant::PAYLOAD_TYPE)]),
    Parser(shown_grants, || given(&[&token(&genuine_grant()), &json!(genuine_grant()).to_string()])),
    Parser(order, orders),
    Parser(jwt, jwts),
    Parser(assertion, assertions),
    Parser(claims, || {
        [lines("tests/data/assess-vectors.jsonl"), given(&[&files("examples/assess/*.jsonl")[0]])].concat()
    }),
];

const IN_TOTO: &str = "application/vnd.in-toto+json";
const ORIGIN: &str = "https://gate.example";

static ISSUERS: LazyLock<Issuers> = LazyLock::new(|| {
    let cosign = PublicKey::from_pem(&files("tests/data/cosign/cosign.pub")[0]).unwrap();
    let issuer = |name: &str, key| Issuer { name: name.into(), key, domain: name.into(), kinds: None };
    Issuers::new(vec![issuer("own", KEY.public()), issuer("cosign", cosign)])
});

static GRANTORS: LazyLock<Grantors> = LazyLock::new(|| Grantors {
    owners: vec![Owner { name: "me".into(), key: KEY.public(), notify: Vec::new() }],
    ..Grantors::default()
});

/// Every statement that an issuer has really signed.
static GENUINE: LazyLock<Seeds> = LazyLock::new(|| {
    let envelopes = posts().into_iter().flat_map(|post| parse_post(&post).unwrap());
    envelopes.map(|envelope| payload(&envelope.unwrap(), IN_TOTO)).collect()
});

fn posts() -> Seeds {
    let testimony = Testimony {
        subjects: vec!["gitCommit:9fceb02".into(), "app".into()],
        kind: "tests".into(),
        check: Some("unit".into()),
        verdict: Verdict::Pass,
        source: "run-1".into(),
        observed_at: NOW,
        derived_from: None,
    };
    let own = json!(testimony.sign(&KEY));
    [given(&[&format!("[{own}]"), &format!("{own}\n{own}")]), lines("tests/data/cosign/bundles.jsonl")].concat()
}

fn post(input: &[u8]) {
    for envelope in parse_post(input).into_iter().flatten().flatten() {
        if Receipt::verify(&envelope, &ISSUERS).is_ok() {
            assert!(GENUINE.contains(&payload(&envelope, IN_TOTO)), "a changed statement verifies");
        }
    }
}

fn statement(input: &[u8]) {
    let Ok(receipt) = Receipt::verify(&Envelope::sign(IN_TOTO, input, &KEY), &ISSUERS) else { return };
    let stored = json!(receipt);
    assert_eq!(json!(serde_json::from_value::<Receipt>(stored.clone()).unwrap()), stored);
    let Ok(said) = serde_json::from_slice::<Value>(input) else { return };
    if said["predicateType"] == "urn:holdpoint:receipt:v1" && said["predicate"].is_object() {
        assert_eq!(json!(receipt.verdict), said["predicate"]["verdict"]);
    }
}

fn genuine_grant() -> Envelope {
    let grant = Grant::new(Use::Mandate, vec![Caller::default()], NOW, NOW + SignedDuration::from_hours(1));
    let scope = serde_json::from_value(json!({ "upstreams": ["ops"], "tools": ["get_*"] })).unwrap();
    Grant { nonce: "0123456789abcdef".into(), min_roots: Some(2), scope, ..grant }.sign(&KEY).1
}

fn grant(input: &[u8]) {
    let Ok(signed) = GRANTORS.verify(&token(&Envelope::sign(Grant::PAYLOAD_TYPE, input, &KEY))) else { return };
    let grant = &signed[0].grant;
    assert_eq!(Grant::unverified(&grant.sign(&KEY).1).unwrap().1, *grant);
}

fn shown_grants(input: &[u8]) {
    for signed in GRANTORS.verify(&String::from_utf8_lossy(input)).into_iter().flatten() {
        assert_eq!(signed.grant, Grant::unverified(&genuine_grant()).unwrap().1, "a changed grant verifies");
    }
}

fn orders() -> Seeds {
    let order = Order::new(Verb::Approve, holdpoint::action::Id::random(), Digest::of(b""), NOW);
    vec![payload(&order.sign(&KEY), Order::PAYLOAD_TYPE)]
}

fn order(input: &[u8]) {
    let envelope = Envelope::sign(Order::PAYLOAD_TYPE, input, &KEY);
    let Ok(signed) = SignedOrder::verify(&envelope, approvers(), NOW) else { return };
    assert!(signed.expires_at() > NOW);
    assert_eq!(SignedOrder::verify(&signed.order.sign(&KEY), approvers(), NOW).unwrap().order, signed.order);
}

fn jwts() -> Seeds {
    let claims = json!({ "iss": "idp", "aud": ["gate"], "sub": "a", "exp": 1_800_000_060, "nbf": 1_700_000_000 });
    given(&[&format!("{}\n{claims}", json!({ "alg": "EdDSA", "kid": "k" })), &jwks()])
}

/// The input is a header and claims, a line each.
fn jwt(input: &[u8]) {
    static KEYS: LazyLock<KeySet> = LazyLock::new(|| KeySet::parse(jwks().as_bytes()).unwrap());
    let verify = |token: &[u8]| KEYS.verify(token, "idp", &["gate".into()], NOW);
    assert!(verify(input).is_err(), "an unsigned token verifies");
    drop((KeySet::parse(input), claimed_issuer(input)));
    let parts: Vec<_> = input.splitn(2, |byte| *byte == b'\n').map(|part| BASE64.encode(part)).collect();
    let signed = parts.join(".");
    let token = format!("{signed}.{}", BASE64.encode(KEY.sign(signed.as_bytes())));
    let Ok(verified) = verify(token.as_bytes()) else { return };
    let names = |claim: &Value, name| claim == name || claim.as_array().is_some_and(|all| all.contains(&json!(name)));
    let claims = verified.claims;
    assert!(names(&claims["iss"], "idp") && names(&claims["aud"], "gate") && claims["sub"].is_string(), "{claims}");
    assert!(claims["exp"].as_f64().unwrap() > NOW.as_second() as f64);
}

fn assertions() -> Seeds {
    let client =
        json!({ "type": "webauthn.get", "challenge": challenge("order"), "origin": ORIGIN, "crossOrigin": false });
    vec![[&sha256("gate.example")[..], &[5, 0, 0, 0, 9], client.to_string().as_bytes()].concat()]
}

/// The input is the authenticator's data, and then the browser's.
fn assertion(input: &[u8]) {
    static PASSKEY: LazyLock<Passkey> = LazyLock::new(|| {
        let credential =
            Credential { id: "AQ".into(), public_key: BASE64.encode(spki()), rp_id: "gate.example".into() };
        let enrolment = Enrolment { credential, label: "laptop".into(), signed_at: NOW };
        Passkey::verify(&enrolment.sign(&KEY), approvers()).unwrap()
    });
    drop(Credential::from_code(&BASE64.encode(input)));
    let Some((data, Ok(client))) = input.split_at_checked(37).map(|(data, rest)| (data, str::from_utf8(rest))) else {
        return;
    };
    let assertion = Assertion {
        credential: "AQ".into(),
        authenticator_data: BASE64.encode(data),
        client_data_json: BASE64.encode(client),
        signature: BASE64.encode(KEY.sign(&[data, &sha256(client)].concat())),
    };
    let Ok(counter) = PASSKEY.check(&assertion, "order", ORIGIN, 8) else { return };
    assert!(counter > 8 && data[..32] == sha256("gate.example") && data[32] & 5 == 5);
    if let Ok(client) = serde_json::from_str::<Value>(client) {
        assert!(client["type"] == "webauthn.get" && client["origin"] == ORIGIN && client["crossOrigin"] != true);
        assert_eq!(client["challenge"], challenge("order"));
    }
}

/// The order of claims changes no figure.
fn claims(input: &[u8]) {
    let Ok((claims, options)) = read_claims(input, NOW) else { return };
    let is_small = claims.len() <= 5;
    let reversed = Unsigned::new(claims.iter().rev().cloned().collect(), options.clone(), None);
    let evidence = Unsigned::new(claims, options, None);
    let figures = |evidence: &Unsigned| json!(evidence.report().figures);
    assert_eq!(evidence.as_ref().ok().map(figures), reversed.as_ref().ok().map(figures));
    if let (Ok(evidence), true) = (evidence, is_small) {
        attack(&evidence);
    }
}

fn payload(envelope: &Envelope, payload_type: &'static str) -> Vec<u8> {
    envelope.peek(payload_type).unwrap().payload
}

fn approvers() -> &'static Approvers {
    &CONFIG.trust.approvers
}

fn sha256(text: &str) -> Vec<u8> {
    BASE64.decode(challenge(text)).unwrap()
}

fn spki() -> Vec<u8> {
    base64::engine::general_purpose::STANDARD.decode(KEY.public().to_pem().lines().nth(1).unwrap()).unwrap()
}

fn jwks() -> String {
    json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "kid": "k", "x": BASE64.encode(&spki()[12..]) }] }).to_string()
}

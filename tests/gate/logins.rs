//! Callers known by a JWT or a client certificate. The JWTs are made by hand, with another library than checks them.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use holdpoint::config::client_tls;
use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, SanType};
use ring::{
    hmac,
    rand::SystemRandom,
    rsa,
    signature::{self, ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair as _},
};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::{Value, json};

use crate::{
    callers::{ALLOW, HOLD, token},
    cli::{Folder, project},
    harness::{Gate, Plan, Reply, Upstream, wait_until},
    pauses::date_ahead,
};

const CALLERS: &str = "callers:
  deployer: { jwt: { provider: cluster, subject: 'system:serviceaccount:ci:*' } }
  release: { jwt: { provider: cluster, subject: 'repo:*', claims: { ref: main } } }
  twin: { jwt: { provider: cluster, subject: 'repo:twin' } }
";

struct Key(&'static str, EcdsaKeyPair);

impl Key {
    fn new(id: &'static str) -> Self {
        let der = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
        Self(id, EcdsaKeyPair::from_pkcs8(&ES256, der.as_ref(), &SystemRandom::new()).unwrap())
    }

    fn jwk(&self) -> Value {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        json!({ "kty": "EC", "crv": "P-256", "kid": self.0, "x": BASE64.encode(x), "y": BASE64.encode(y) })
    }

    fn sign(&self, changes: Value) -> String {
        let sign = |text: &[u8]| self.1.sign(&SystemRandom::new(), text).unwrap().as_ref().into();
        jwt(json!({ "alg": "ES256", "kid": self.0 }), changes, sign)
    }
}

/// A service account's token, but for `changes`, where null removes a claim.
fn jwt(header: Value, changes: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let mut claims = json!({ "iss": "https://cluster.test", "aud": ["holdpoint"], "exp": after(600),
        "sub": "system:serviceaccount:ci:deployer" });
    let claims = claims.as_object_mut().unwrap();
    claims.extend(changes.as_object().cloned().unwrap_or_default());
    claims.retain(|_, value| !value.is_null());
    let text = [header, json!(claims)].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{text}.{}", BASE64.encode(sign(text.as_bytes())))
}

fn after(seconds: i64) -> i64 {
    Timestamp::now().as_second() + seconds
}

fn provider(keys: &str) -> String {
    format!("identity_providers:\n  cluster: {{ issuer: 'https://cluster.test', audience: holdpoint, {keys} }}\n")
}

fn with_keys(keys: Value, rest: &str) -> Gate {
    let mut gate = Gate::stopped(Upstream::start());
    gate.folder.write("jwks.json", json!({ "keys": keys }).to_string());
    gate.configure(&format!("{}{CALLERS}{rest}", provider("jwks_file: jwks.json")));
    gate.launch();
    gate
}

fn show(gate: &Gate, jwt: &str) -> Reply {
    gate.post("/api/a", "{}").header("holdpoint-token", jwt).send()
}

#[test]
fn a_jwt_counts_only_with_its_providers_signature_audience_and_time() {
    let (key, secret) = (Key::new("ec"), b"a secret that the key set gives away");
    let pem = pem::parse(std::fs::read(project("tests/data/github/app.pem")).unwrap()).unwrap();
    let rsa = rsa::KeyPair::from_der(pem.contents()).or_else(|_| rsa::KeyPair::from_pkcs8(pem.contents())).unwrap();
    let rsa::PublicKeyComponents::<Vec<u8>> { n, e } = rsa.public().into();
    let keys = json!([key.jwk(), { "kty": "oct", "kid": "shared", "k": BASE64.encode(secret) }, { "kty": "new" },
        { "kty": "RSA", "kid": "rsa", "use": "sig", "alg": "RS256", "n": BASE64.encode(n), "e": BASE64.encode(e) }]);
    let mut gate = with_keys(keys, ALLOW);
    let by_rsa = |alg, padding| {
        jwt(json!({ "alg": alg, "kid": "rsa" }), json!({}), |text| {
            let mut signature = vec![0; rsa.public().modulus_len()];
            rsa.sign(padding, &SystemRandom::new(), text, &mut signature).unwrap();
            signature
        })
    };
    let by_hmac = |kid, secret| {
        let sign = |text: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), text).as_ref().into();
        jwt(json!({ "alg": "HS256", "kid": kid }), json!({}), sign)
    };
    for (jwt, why) in [
        (jwt(json!({ "alg": "none" }), json!({}), |_| Vec::new()), ""),
        (by_hmac("shared", secret), "no key"),
        (by_hmac("ec", key.1.public_key().as_ref()), "signature is wrong"),
        (by_rsa("RS512", &signature::RSA_PKCS1_SHA512), "signature is wrong"),
        (Key::new("ec").sign(json!({})), "signature is wrong"),
        (key.sign(json!({ "iss": "https://other.test" })), "no caller's"),
        (key.sign(json!({ "aud": "vault" })), "another audience"),
        (key.sign(json!({ "aud": null })), "it lacks"),
        (key.sign(json!({ "exp": null })), "it lacks"),
        (key.sign(json!({ "exp": after(-1) })), "expired"),
        (key.sign(json!({ "nbf": after(300) })), "not valid yet"),
        (key.sign(json!({ "sub": "system:serviceaccount:dev:x" })), "fits no caller"),
        (key.sign(json!({ "sub": "repo:app", "ref": "topic" })), "fits no caller"),
        (key.sign(json!({ "sub": "repo:twin", "ref": "main" })), "two callers"),
    ] {
        show(&gate, &jwt).is(401).says(why);
    }
    assert_eq!(gate.upstream.count(), 0);
    show(&gate, &by_rsa("RS256", &signature::RSA_PKCS1_SHA256)).ran();
    show(&gate, &key.sign(json!({ "sub": "repo:app", "ref": "main" }))).ran();
    gate.stop();
    let callers: Vec<_> = gate.records("call").iter().map(|record| record["call"]["caller"].clone()).collect();
    assert_eq!(callers, ["deployer", "deployer", "release", "release"]);
    assert!(!format!("{}{}{:?}", gate.journal(), gate.logs(), gate.upstream.requests()).contains("eyJhbGci"));
}

#[test]
fn a_jwt_that_expires_during_the_hold_sends_nothing_and_a_clock_set_back_revives_none() {
    let key = Key::new("ec");
    let mut gate = with_keys(json!([key.jwk()]), &format!("wait: 30s\n{HOLD}"));
    let brief = key.sign(json!({ "exp": after(4) }));
    let (waiting, case) = (gate.post("/api/a", "{}").header("holdpoint-token", &brief).begin(), gate.only_case());
    let ask = |gate: &Gate, jwt| gate.get(&format!("/.holdpoint/cases/{case}")).header("holdpoint-token", jwt).send();
    wait_until("the token to expire", || ask(&gate, &brief).status == 401);
    gate.approve("oncall", &case).is(200);
    waiting.reply().is(401).says("expired");

    let lasting = key.sign(json!({}));
    ask(&gate, &lasting).is(200);
    date_ahead(&mut gate, 1);
    show(&gate, &lasting).is(401).says("expired");
    assert_eq!(gate.upstream.count(), 0);
}

#[test]
fn a_jwt_expires_while_the_clock_is_behind_the_journal() {
    let key = Key::new("ec");
    let mut gate = with_keys(json!([key.jwk()]), ALLOW);
    let brief = key.sign(json!({ "exp": after(3600 + 4) }));
    date_ahead(&mut gate, 1);
    show(&gate, &brief).ran();
    wait_until("the token to expire", || show(&gate, &brief).status == 401);
}

#[test]
fn keys_are_fetched_once_and_again_for_an_unknown_key_but_not_at_every_request() {
    let (pki, old, new) = (Pki::new(), Key::new("old"), Key::new("new"));
    let (server, mut gate) = (Upstream::serve(Some(pki.server())), Gate::stopped(Upstream::start()));
    gate.folder.write("ca.pem", &pki.pem);
    gate.folder.write("own.token", "the-gates-own\n");
    let keys = format!("jwks_url: '{}/openid/v1/jwks', tls: {{ ca: ca.pem }}, token_file: own.token", server.url);
    gate.configure(&format!("{}{CALLERS}{ALLOW}", provider(&keys)));
    gate.launch();
    let serve = |key: &Key| {
        let keys = json!({ "keys": [key.jwk()] });
        server.always(move |_| Plan::json(&keys));
    };
    let (first, second) = (old.sign(json!({})), new.sign(json!({})));
    server.next(Plan::ok().status(500));
    serve(&old);
    show(&gate, &first).is(503).says("cannot be fetched");
    wait_until("the keys to be fetched", || show(&gate, &first).status == 200);
    let fetch = server.request(2);
    assert_eq!(
        (fetch.uri().path(), &fetch.headers()["authorization"]),
        ("/openid/v1/jwks", &"Bearer the-gates-own".parse().unwrap())
    );

    let start = std::time::Instant::now();
    (0..30).for_each(|_| drop(show(&gate, &second).is(401)));
    assert!(server.count() as u64 <= 3 + start.elapsed().as_secs() / 2, "{} fetches", server.count());
    serve(&new);
    wait_until("the new key to count", || show(&gate, &second).status == 200);
    show(&gate, &first).is(401).says("no key");
}

struct Pki {
    pem: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Pki {
    fn new() -> Self {
        let (mut authority, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { pem: authority.self_signed(&key).unwrap().pem(), issuer: Issuer::new(authority, key) }
    }

    fn issue(&self, common_name: &str, name: SanType) -> (rcgen::Certificate, KeyPair) {
        let (mut leaf, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        leaf.distinguished_name.push(DnType::CommonName, common_name);
        leaf.distinguished_name.push(DnType::OrganizationName, "Acme");
        leaf.subject_alt_names.push(name);
        (leaf.signed_by(&key, &self.issuer).unwrap(), key)
    }

    fn local(&self) -> (rcgen::Certificate, KeyPair) {
        self.issue("server", SanType::IpAddress([127, 0, 0, 1].into()))
    }

    fn server(&self) -> ServerConfig {
        let ((cert, key), provider) = (self.local(), client_tls(Some(&self.pem)).unwrap().crypto_provider().clone());
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        builder.with_no_client_auth().with_single_cert(vec![cert.der().clone()], private(&key)).unwrap()
    }
}

fn private(key: &KeyPair) -> PrivateKeyDer<'static> {
    key.serialize_der().try_into().unwrap()
}

#[test]
fn a_client_certificate_names_its_caller_by_san_or_subject() {
    let (pki, mut gate) = (Pki::new(), Gate::stopped(Upstream::start()));
    let (cert, key) = pki.local();
    for (name, text) in
        [("ca.pem", pki.pem.clone()), ("c.pem", cert.pem()), ("c.key", key.serialize_pem()), ("t", token("ann"))]
    {
        gate.folder.write(name, text);
    }
    gate.configure(
        "tls: { cert: c.pem, key: c.key, client_ca: ca.pem }
callers:
  mesh: { certificate: { san: [spiffe://acme.test/ns/ci/sa/deployer, Worker.acme.test] } }
  billing: { certificate: { subject: { cn: billing, O: Acme } } }
  ann: { token_file: t }
rules: [{ name: who, when: 'path == \"/\" + caller', then: allow }]",
    );
    gate.launch();
    let call = |caller: &str, common_name, name| {
        let (cert, key) = pki.issue(common_name, name);
        let tls = client_tls(Some(&pki.pem)).unwrap().with_client_auth_cert(vec![cert.der().clone()], private(&key));
        gate.get(&format!("/api/{caller}")).tls(tls.unwrap())
    };
    let uri = |text: &str| SanType::URI(text.try_into().unwrap());
    let dns = |text: &str| SanType::DnsName(text.try_into().unwrap());
    call("mesh", "x", uri("spiffe://acme.test/ns/ci/sa/deployer")).http2().send().ran();
    call("mesh", "x", dns("worker.ACME.test")).send().ran();
    call("billing", "billing", dns("other.test")).send().ran();
    call("ann", "balancer", dns("other.test")).by("ann").send().ran();

    call("mesh", "x", uri("spiffe://acme.test/ns/ci/sa/deployer2")).send().is(401);
    call("mesh", "worker.acme.test", dns("spiffe://acme.test/ns/ci/sa/deployer")).send().is(401);
    call("mesh", "billing", dns("worker.acme.test")).send().is(401).says("two callers");
    call("ann", "billing", dns("other.test")).by("ann").send().is(401).says("two callers");
    call("billing", "billing", dns("other.test")).by("eve").send().is(401);
    assert_eq!(gate.upstream.count(), 4);
}

#[test]
fn logins_that_would_admit_anyone_or_no_one_are_refused_at_load() {
    let folder = Folder::configured("");
    folder.write("jwks.json", json!({ "keys": [Key::new("a").jwk()] }).to_string());
    folder.write("hmac.json", r#"{"keys":[{"kty":"oct","k":"AAAA"}]}"#);
    let fine = provider("jwks_file: jwks.json");
    for (yaml, says) in [
        (fine.clone(), "anyone may call"),
        (provider("jwks_url: 'http://keys.test/'") + CALLERS, "write `https://`"),
        (provider("jwks_file: hmac.json") + CALLERS, "no RSA, EC or Ed25519 key"),
        (fine.replace("audience: holdpoint", "audience: []") + CALLERS, "without `audience`"),
        (fine.replace("audience: holdpoint,", "") + CALLERS, "`audience`"),
        (fine.clone() + "callers: { a: { jwt: { provider: cluster } } }", "`subject`"),
        (fine + "callers: { a: { jwt: { provider: clustr, subject: x } } }", "`cluster`"),
        ("callers: { a: { certificate: { san: a.test } } }".into(), "add `client_ca`"),
    ] {
        folder.write("holdpoint.yaml", yaml);
        folder.run("check").exits(2).says(says);
    }
}

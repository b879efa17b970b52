//! Receipts that other tools made, and files of receipts.

use serde_json::{Value, json};

use super::{
    offline::{Attack, Decision, Evidence, Options, Signed},
    signatures::testimony,
    *,
};

const TEST_RESULT: &str = "https://in-toto.io/attestation/test-result/v0.1";

pub fn signed(issuer: &str, predicate_type: &str, predicate: Value) -> Result<Receipt, ReceiptError> {
    let statement = json!({
        "_type": "https://in-toto.io/Statement/v1", "subject": [{"digest": {"gitCommit": "abc"}}],
        "predicateType": predicate_type, "predicate": predicate,
    });
    let envelope = Envelope::sign("application/vnd.in-toto+json", statement.to_string().as_bytes(), key(issuer));
    Receipt::verify(&envelope, &Issuers::new(cast()))
}

fn test_result(result: &str) -> Receipt {
    signed("ci", TEST_RESULT, json!({"result": result, "configuration": []})).unwrap()
}

fn file(envelopes: &[Envelope], subject: Option<&str>) -> Signed {
    let options = Options { subject: subject.map(String::from), ..Options::default() };
    Signed::read(json!(envelopes).to_string().as_bytes(), Issuers::new(cast()), options, None, at(0)).unwrap()
}

#[test]
fn bundles_written_by_cosign_are_receipts() {
    let key = PublicKey::from_pem(include_str!("../../../tests/data/cosign/cosign.pub")).unwrap();
    let issuers = Issuers::new(vec![Issuer { name: "release".into(), key, domain: "build".into(), kinds: None }]);
    let post = parse_post(include_bytes!("../../../tests/data/cosign/bundles.jsonl")).unwrap();
    let receipts: Vec<_> =
        post.into_iter().map(|bundle| Receipt::verify(&bundle.unwrap(), &issuers).unwrap()).collect();
    let read: Vec<_> =
        receipts.iter().map(|r| (&*r.kind, r.check.as_deref(), r.verdict, &*r.source, r.undated)).collect();
    assert_eq!(
        read,
        [
            ("scan", None, Verdict::Fail, "scan-17", false),
            ("tests", Some(".github/workflows/ci.yml"), Verdict::Pass, "https://ci.example.com/runs/8812", true),
            ("slsa", Some("https://example.com/policy"), Verdict::Pass, "https://verifier.example.com", false),
        ]
    );
    assert_eq!(receipts[2].observed_at, at(0));
    assert!(
        receipts.iter().all(|r| r.is_about("sha256:8a8f60ecb09b7e64c6d5214a8043865e608507db8c3f61f995eae6d078875901"))
    );
}

#[test]
fn foreign_results_pass_only_when_nothing_failed() {
    assert_eq!(
        ["PASSED", "WARNED", "FAILED"].map(|r| test_result(r).verdict),
        [Verdict::Pass, Verdict::Pass, Verdict::Fail]
    );
    assert_eq!(
        signed("ci", TEST_RESULT, json!({"result": "PASSED", "failedTests": ["a"]})).unwrap().verdict,
        Verdict::Fail
    );
    let old = json!({"verifier": {"id": "v"}, "time_verified": at(-5), "verification_result": "FAILED"});
    let summary = signed("ci", "https://slsa.dev/verification_summary/v0.2", old).unwrap();
    assert_eq!((summary.verdict, summary.observed_at), (Verdict::Fail, at(-5)));
    assert!(signed("ci", TEST_RESULT, json!({"result": "SKIPPED"})).is_err());
    assert!(signed("ci", "https://slsa.dev/provenance/v1", json!({})).is_err());
}

#[test]
fn an_undated_pass_is_as_old_as_its_first_arrival_and_is_never_forgotten() {
    let arrivals = |times: &[i64]| {
        scene([])
            .with(|s| s.dossier.receipts = times.iter().map(|&t| test_result("PASSED").arrived(at(t)).into()).collect())
    };
    assert_eq!(arrivals(&[-5]).score().1, 1);
    assert_eq!(arrivals(&[0, -9 * DAY]).score().1, 0);
    assert_eq!(outlived(&arrivals(&[-9 * DAY]).dossier, at(0), &Issuers::new(cast())), []);
    assert_eq!(scene([test_result("PASSED")]).standings(), [Standing::Stale]);
}

#[test]
fn an_undated_pass_replaces_no_fail_however_late_it_arrives() {
    let scene = scene([test_result("FAILED").arrived(at(-9)), test_result("PASSED").arrived(at(0))]);
    assert_eq!(scene.score(), (Finding::Refuted, 0, 1));
}

#[test]
fn an_hmac_issuer_signs_with_a_shared_secret() {
    let secret = SigningKey::from_secret(&format!("\u{feff}{}\r\n", "k".repeat(32))).unwrap();
    // From `printf message | openssl dgst -sha256 -hmac kkkk…`.
    assert_eq!(
        const_hex::encode(secret.sign(b"message")),
        "63a375b8a62b7025b0b00fb07b716b44a608692b5ff609e31bdc7e2219548646"
    );
    let issuers = Issuers::new(vec![Issuer { key: secret.public(), ..cast().remove(0) }]);
    assert_eq!(Receipt::verify(&testimony().sign(&secret), &issuers).unwrap().issuer, "ci");
    assert!(Receipt::verify(&testimony().sign(&SigningKey::from_secret(&"j".repeat(32)).unwrap()), &issuers).is_err());
    assert_eq!(SigningKey::from_secret("hunter2").unwrap_err(), KeyError::ShortSecret);
    assert_eq!(SigningKey::from_secret(&key("ci").public().to_pem()).unwrap_err(), KeyError::NotSecret);
}

#[test]
fn twelve_voices_with_two_roots_lose_to_three_independent_roots() {
    let from = |source: &str| Testimony { source: source.into(), check: Some(source.into()), ..testimony() };
    let names = ["scan", "review", "old", "lost", "x", "y", "z"];
    let keys = names.map(|_| SigningKey::generate());
    let issuer = |(name, key): (&&str, &SigningKey)| Issuer {
        name: (*name).into(),
        key: key.public(),
        domain: (*name).into(),
        kinds: None,
    };
    let issuers = Issuers::new(names.iter().zip(&keys).map(issuer).collect());
    let mut voices = vec![from("scan").sign(&keys[0]), from("review").sign(&keys[1])];
    let scan = Receipt::verify(&voices[0], &issuers).unwrap().id.to_string();
    voices.extend((1..7).map(|n| Testimony { derived_from: Some(scan.clone()), ..from("copy") }.sign(&keys[n])));
    voices.extend([(); 2].map(|()| from("forged").sign(&SigningKey::generate())));
    voices.push(Testimony { observed_at: at(-2 * DAY), ..from("old") }.sign(&keys[2]));
    voices.push(Testimony { subjects: vec!["gitCommit:def".into()], ..from("lost") }.sign(&keys[3]));
    voices.extend((4..7).map(|n| Testimony { verdict: Verdict::Fail, ..from(names[n]) }.sign(&keys[n])));
    let options = Options { subject: Some(SUBJECT.into()), ..Options::default() };
    let report = Signed::read(json!(voices).to_string().as_bytes(), issuers, options, None, at(0)).unwrap().report();
    let figures = report.figures;
    assert_eq!(
        (report.voices.len(), figures.decision, figures.roots_for, figures.roots_against),
        (15, Decision::Block, 2, 3)
    );
}

#[test]
fn a_file_about_two_commits_of_one_app_needs_a_subject() {
    let about = |commit: &str| Testimony { subjects: vec!["app".into(), commit.into()], ..testimony() }.sign(key("ci"));
    assert!(!file(&[about(SUBJECT), about(SUBJECT)], None).needs_subject());
    assert!(file(&[about(SUBJECT), about("gitCommit:def")], None).needs_subject());
    assert!(!file(&[about(SUBJECT), about("gitCommit:def")], Some(SUBJECT)).needs_subject());
}

#[test]
fn signed_evidence_yields_only_to_attacks_on_its_roots() {
    let by = |issuer: &str, verdict| Testimony { source: issuer.into(), verdict, ..testimony() }.sign(key(issuer));
    let costs = |verdict| {
        let found = offline::attack(&file(&["ci", "ci2", "scan", "qa"].map(|issuer| by(issuer, verdict)), None));
        found
            .attacks
            .iter()
            .filter_map(|each| Some((each.attack, each.to_change?.roots, each.to_goal)))
            .collect::<Vec<_>>()
    };
    let shared = [(Attack::Misbind, 3, None), (Attack::Forge, 3, Some(4)), (Attack::Convert, 2, Some(2))];
    assert_eq!(costs(Verdict::Fail), shared);
    assert_eq!(costs(Verdict::Pass), [&[(Attack::Age, 3, None)][..], &shared].concat());
}

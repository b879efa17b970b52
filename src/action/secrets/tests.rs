//! Every token here is put together at run time, so that this file holds none.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const MIXED: &str = "aZ3kQ9xW7mB2vN5cR8tY1uH4jL6pD0sFgE";

fn noise(alphabet: &str, length: usize) -> String {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(alphabet.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes.iter().map(|&byte| char::from(alphabet.as_bytes()[usize::from(byte) % alphabet.len()])).collect()
}

fn github() -> String {
    format!("ghp_{}", noise(MIXED, 36))
}

fn wrapped(text: &str, width: usize, line_end: &str) -> String {
    text.as_bytes().chunks(width).map(|line| String::from_utf8_lossy(line) + line_end).collect()
}

fn pem(label: &str, headers: &str) -> String {
    format!("-----BEGIN {label}-----\n{headers}{}-----END {label}-----\n", wrapped(&noise(MIXED, 300), 64, "\n"))
}

fn samples() -> Vec<(&'static str, String)> {
    let (mixed, hex) = (|length| noise(MIXED, length), |length| noise("0a1b2c3d4e5f6978", length));
    vec![
        ("1password-token", format!("ops_eyJ{}", mixed(300))),
        ("age-key", format!("AGE-SECRET-KEY-1{}", noise("QPZRY9X8GF2TVDW0S3", 58))),
        ("anthropic-key", format!("sk-ant-api03-{}AA", mixed(93))),
        ("aws-access-key", format!("AKIA{}", noise("QZ3K7WM2VN5RTYH", 16))),
        ("aws-secret-key", format!("aws_secret_access_key = {}", mixed(40))),
        ("azure-storage-key", format!("AccountKey={}==", mixed(86))),
        ("databricks-token", format!("dapi{}", hex(32))),
        ("digitalocean-token", format!("dop_v1_{}", hex(64))),
        ("docker-token", format!("dckr_pat_{}", mixed(27))),
        ("doppler-token", format!("dp.pt.{}", mixed(43))),
        ("github-token", github()),
        ("github-token", format!("github_pat_{}_{}", mixed(22), mixed(59))),
        ("gitlab-token", format!("glpat-{}", mixed(20))),
        ("google-api-key", format!("AIza{}", mixed(35))),
        ("google-oauth-secret", format!("GOCSPX-{}", mixed(28))),
        ("google-oauth-token", format!("ya29.{}", mixed(120))),
        ("grafana-token", format!("glsa_{}_{}", mixed(32), hex(8))),
        ("huggingface-token", format!("hf_{}", noise("aZkQxWmBvNcR", 34))),
        ("linear-key", format!("lin_api_{}", mixed(40))),
        ("npm-token", format!("npm_{}", mixed(36))),
        ("openai-key", format!("sk-proj-{}", mixed(156))),
        ("openai-key", format!("sk-{0}T3BlbkFJ{0}", mixed(20))),
        ("postman-key", format!("PMAK-{}-{}", hex(24), hex(34))),
        ("private-key", pem("OPENSSH PRIVATE KEY", "")),
        ("private-key", pem("RSA PRIVATE KEY", &format!("Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-CBC,{}\n\n", hex(32)))),
        ("private-key", pem("PGP PRIVATE KEY BLOCK", "Version: 2\n\n")),
        ("private-key", format!("Private-Lines: 1\n{}", mixed(48))),
        ("pulumi-token", format!("pul-{}", hex(40))),
        ("pypi-token", format!("pypi-AgEIcHlwaS5vcmc{}", mixed(150))),
        ("rubygems-key", format!("rubygems_{}", hex(48))),
        ("sendgrid-key", format!("SG.{}.{}", mixed(22), mixed(43))),
        ("sentry-token", format!("sntryu_{}", hex(64))),
        ("shopify-token", format!("shpat_{}", hex(32))),
        ("slack-token", format!("xoxb-{0}-{0}-{1}", noise("9471", 12), mixed(24))),
        ("slack-webhook", format!("https://hooks.slack.com/services/T{0}/B{0}/{1}", noise("Q9Z4", 10), mixed(24))),
        ("stripe-key", format!("sk_live_{}", mixed(24))),
        ("stripe-test-key", format!("sk_test_{}", mixed(99))),
        ("stripe-webhook-secret", format!("whsec_{}", mixed(32))),
        ("vault-token", format!("hvs.{}", mixed(95))),
    ]
}

fn kinds_in(text: &str) -> Vec<&'static str> {
    find(text.as_bytes()).iter().map(|found| found.kind).collect()
}

fn percent(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

#[test]
fn every_kind_is_found_in_every_encoding_at_every_place_in_a_line() {
    let mut sampled: Vec<_> = samples().iter().map(|(kind, _)| *kind).collect();
    sampled.dedup();
    assert_eq!(sampled, kinds().collect::<Vec<_>>());
    for (kind, secret) in samples() {
        for before in (0..4).chain(43..58) {
            let text = format!("{}{secret} and so on", " ".repeat(before));
            let quoted = |text: &str| serde_json::to_string(text).unwrap();
            for spelled in [
                text.clone(),
                quoted(&quoted(&text)),
                text.bytes().map(|byte| format!("\\u{byte:04x}")).collect(),
                text.bytes().map(|byte| format!("%{byte:02x}")).collect(),
                format!("https://example.com/?next={}&a=1", percent(&text)),
                format!("/files/{}/raw", URL_SAFE_NO_PAD.encode(&text)),
                percent(&STANDARD.encode(&text)),
                wrapped(&STANDARD.encode(&text), 76, "\r\n"),
                quoted(&wrapped(&STANDARD.encode(&text), 64, "\n    ")),
                wrapped(&const_hex::encode(&text), 60, "\n"),
                const_hex::encode_upper(&text),
            ] {
                assert_eq!(kinds_in(&spelled), [kind], "{spelled}");
                assert!(kinds_in(&redact(&spelled)).is_empty(), "{spelled}");
            }
        }
    }
}

#[test]
fn exactly_the_secret_is_replaced() {
    assert_eq!(redact(&format!("a%20é {} b", github())), "a%20é [github-token] b");
    assert_eq!(redact(&format!("x%3D{}%26y", percent(&github()))), "x%3D[github-token]%26y");
    assert_eq!(redact(&format!("{0}\n{0}\n{0}", github())), "[github-token]\n[github-token]\n[github-token]");
    let key = pem("PRIVATE KEY", "");
    assert_eq!(redact(&key), "-----BEGIN PRIVATE KEY-----\n[private-key]\n-----END PRIVATE KEY-----\n");
    let in_code: String = key.lines().map(|line| format!("    \"{line}\\n\" +\n")).collect();
    assert_eq!(redact(&in_code).lines().nth(1), Some(r#"    "[private-key]\n" +"#));
}

#[test]
fn an_encoded_value_ends_with_its_line() {
    let key = STANDARD.encode(format!("AIza{}", noise(MIXED, 35)));
    assert_eq!(kinds_in(&format!("data:\n  a: {key}\n  QUFB: x\n")), ["google-api-key"]);
}

#[test]
fn a_secret_is_found_across_every_seam_of_the_search() {
    for before in (0..200).chain(16_360..16_400) {
        assert_eq!(kinds_in(&format!("{}{}{}", " ".repeat(before), github(), " ".repeat(90))), ["github-token"]);
    }
}

#[test]
fn a_checksum_gives_away_a_token_inside_a_word() {
    let token = ["ghp", "zQWBuTSOoRi4A9spHcVY5ncnsDkxkJ0mLq17"].join("_");
    assert_eq!(redact(&format!("abc{token}def")), "abc[github-token]def");
    assert!(kinds_in(&format!("abc{}def", github())).is_empty());
}

#[test]
fn a_secret_is_found_although_the_one_before_runs_into_its_prefix() {
    let checksummed = ["ghp", "zQWBuTSOoRi4A9spHcVY5ncnsDkxkJ0mLq17"].join("_");
    let putty = format!("Private-Lines: 1\n{} ", noise(MIXED, 48));
    for (before, secret, kinds) in [
        (format!("ghp_{}", "x".repeat(36)), &checksummed, vec!["github-token"]),
        (github(), &checksummed, vec!["github-token"; 2]),
        (putty.clone(), &putty, vec!["private-key"; 2]),
    ] {
        let text = before + secret;
        for spelled in [text.clone(), STANDARD.encode(&text), const_hex::encode(&text)] {
            assert_eq!(kinds_in(&spelled), kinds, "{spelled}");
        }
    }
}

#[test]
fn placeholders_and_look_alikes_are_no_finding() {
    for text in [
        "AKIAIOSFODNN7EXAMPLE".into(),
        "aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into(),
        "ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx ghp_abcdefghijklmnopqrstuvwxyz0123456789".into(),
        "glpat-put-the-access-token-here xoxb-not-a-real-token-of-any-kind-at-all".into(),
        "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 npm_config_user_agent".into(),
        "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC...\n-----END PRIVATE KEY-----".into(),
        format!("starts_with(\"-----BEGIN PRIVATE KEY-----\"); let hash = \"{}\";", noise(MIXED, 64)),
        format!("-----BEGIN PRIVATE KEY-----\n{}", wrapped(&"MIIEvQEXAMPLEkey".repeat(20), 64, "\n")),
        format!("-----BEGIN PRIVATE KEY-----\n{}", wrapped(&"A".repeat(300), 64, "\\n\" +\n    \"")),
        format!("xoxb-{0}-{0}-{1} sk_live_{1}", noise("9471", 13), "x".repeat(24)),
        pem("CERTIFICATE", "") + &pem("PUBLIC KEY", ""),
        format!("https://example.com/a?X-Amz-Credential=AKIA{}%2F2027", noise("QZ3K7WM2VN5RTYH", 16)),
        format!("{0}/AIza{1}+{0}", noise(MIXED, 60), noise(MIXED, 35)),
    ] {
        assert_eq!(kinds_in(&text), [""; 0], "{text}");
    }
}

#[test]
fn no_text_beside_a_secret_makes_it_a_placeholder() {
    let short_key = format!("-----BEGIN PRIVATE KEY-----\n{}", noise(MIXED, 64));
    let fillers = ["example".into(), "your_key".into(), "x".repeat(64), "0".repeat(8), "a".repeat(300)];
    for (kind, secret) in samples().into_iter().chain([("private-key", short_key.clone())]) {
        for (gap, filler) in
            ["", " ", "\n", "-", "_", ".", "/"].iter().flat_map(|gap| fillers.iter().map(move |it| (gap, it)))
        {
            // Any text that goes on in a token's alphabet makes another word of one whose length is fixed.
            let control = kinds_in(&format!("{secret}{gap}{}", noise(MIXED, filler.len())));
            let text = format!("{secret}{gap}{filler}");
            for spelled in [text.clone(), STANDARD.encode(&text)].iter().filter(|_| !control.is_empty()) {
                assert_eq!(kinds_in(spelled), [kind], "{text}");
            }
        }
    }
    for before in ["example".into(), "x".repeat(64) + "\n", format!("Comment: {}\n", "a".repeat(200))] {
        assert_eq!(kinds_in(&short_key.replace('\n', &format!("\n{before}"))), ["private-key"], "{before}");
    }
    let jwt = format!("eyJ{0}.eyJ{0}.{1}", noise(MIXED, 20), noise(MIXED, 43));
    for text in [format!("{jwt}-example"), format!("DB_PASSWORD={},changeme", noise(MIXED, 20))] {
        assert_eq!(find_literals(text.as_bytes()).len(), 1, "{text}");
    }
}

#[test]
fn literal_passwords_are_told_from_references() {
    let values = |text: &str| -> Vec<String> {
        find_literals(text.as_bytes()).into_iter().map(|found| text[found.range].to_owned()).collect()
    };
    for code in [
        "db_password = \"V\"",
        "const PASSWORD: &str = \"V\";",
        "{ apiKey: 'V' }",
        "config[\"secret\"] = \"V\"",
        "DB_PASSWORD=V\n",
        "  password: V\n",
        "postgres://app:V@db/main",
    ] {
        let quoted = |value| serde_json::to_string(&code.replace('V', value)).unwrap();
        assert_eq!(values(&code.replace('V', "hunter22")), ["hunter22"], "{code}");
        assert_eq!(values(&quoted("hunter22")), ["hunter22"], "{code}");
        for reference in ["${DB_PASSWORD}", "{{secret}}", "<password>", "", "changeme", "********", "APP_SECRET"] {
            assert_eq!(values(&quoted(reference)), [""; 0], "{code}");
        }
    }
    assert_eq!(values("password = os.environ[\"P\"]\npassword: String\nif password == other"), [""; 0]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn findings_are_ordered_and_inside_any_text(picks in prop::collection::vec(0..14_usize, 0..24)) {
        let (token, key) = (github(), pem("PRIVATE KEY", ""));
        let (encoded, hex) = (STANDARD.encode(&token), const_hex::encode(&token));
        let pieces = [&token, &key[..99], &encoded, &hex, "\\", "n", "%", "0A", "\r", "\n", " ", "é", "\\u00", "_KEY="];
        let text: String = picks.iter().map(|&pick| pieces[pick]).collect();
        for found in [find(text.as_bytes()), find_literals(text.as_bytes())] {
            prop_assert!(found.iter().all(|found| !found.range.is_empty() && found.range.end <= text.len()));
            prop_assert!(found.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start));
        }
    }
}

//! The secret scanner.

use std::sync::LazyLock;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use holdpoint::action::secrets::{find, find_with, replace};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use crate::{
    Parser,
    fixture::Dice,
    seeds::{Seeds, literals},
};

pub const PARSERS: &[Parser] = &[Parser(any_text, texts), Parser(planted, surroundings)];

/// Its checksum gives it away wherever it stands.
pub(crate) static TOKEN: LazyLock<String> = LazyLock::new(|| ["ghp", "zQWBuTSOoRi4A9spHcVY5ncnsDkxkJ0mLq17"].join("_"));

/// One of each shape, put together here so that this file holds none. Three quarters along, each is secret.
static SAMPLES: LazyLock<[String; 10]> = LazyLock::new(|| {
    let noise = |alphabet: &str, length| -> String {
        let mut dice = Dice::of(alphabet.as_bytes());
        (0..length).map(|_| char::from(alphabet.as_bytes()[dice.below(alphabet.len())])).collect()
    };
    let mixed = |length| noise("aZ3kQ9xW7mB2vN5cR8tY1uH4jL6pD0sFgE", length);
    [
        TOKEN.clone(),
        format!("ghp_{}", mixed(36)),
        format!("AKIA{}", noise("QZ3K7WM2VN5RTYH", 16)),
        format!("aws_secret_access_key = {}", mixed(40)),
        format!("sk_live_{}", mixed(24)),
        format!("sk-proj-{}", mixed(156)),
        format!("SG.{}.{}", mixed(22), mixed(43)),
        format!("xoxb-{0}-{0}-{1}", noise("9471", 12), mixed(24)),
        format!("-----BEGIN PRIVATE KEY-----\n{0}\n{0}\n{1}\n-----END PRIVATE KEY-----", mixed(64), mixed(40)),
        format!("Private-Lines: 1\n{}\nPrivate-MAC", mixed(48)),
    ]
});

type Encode = fn(&[u8]) -> Vec<u8>;

const ENCODINGS: [Encode; 8] = [
    |text| text.into(),
    |text| serde_json::to_vec(&String::from_utf8_lossy(text)).unwrap(),
    |text| text.iter().flat_map(|byte| format!("\\u{byte:04x}").into_bytes()).collect(),
    |text| percent_encode(text, NON_ALPHANUMERIC).to_string().into(),
    |text| STANDARD.encode(text).into(),
    |text| URL_SAFE_NO_PAD.encode(text).into(),
    |text| STANDARD.encode(text).as_bytes().chunks(76).collect::<Vec<_>>().join(&b"\r\n"[..]),
    |text| const_hex::encode(text).into(),
];

fn texts() -> Seeds {
    let encoded = SAMPLES.iter().flat_map(|sample| ENCODINGS.map(|encode| encode(sample.as_bytes())));
    encoded.chain(literals("src/action/secrets/tests.rs")).collect()
}

fn surroundings() -> Seeds {
    let choices = |number: u8| [number / 8, number, number.wrapping_mul(37)];
    (0..=u8::MAX).zip(texts()).map(|(number, text)| [&choices(number)[..], &text].concat()).collect()
}

fn any_text(text: &[u8]) {
    let found = find(text);
    assert!(found.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start), "{found:?}");
    let all = find_with(text, true);
    assert!(all.iter().all(|found| !found.range.is_empty() && found.range.end <= text.len()), "{all:?}");
    assert!(found.iter().all(|found| all.contains(found)));
    if let Ok(text) = str::from_utf8(text) {
        assert_eq!(replace(text, &all, |_, value| value.into()), text);
    }
}

/// Whatever stands around a secret, a finding covers it.
fn planted(input: &[u8]) {
    let [sample, encoding, cut, around @ ..] = input else { return };
    let sample = &SAMPLES[usize::from(*sample) % SAMPLES.len()];
    let encode = ENCODINGS[usize::from(*encoding) % ENCODINGS.len()];
    let (before, after) = around.split_at(around.len() * usize::from(*cut) / 255);
    let secret = encode(format!("{}{sample} ", " ".repeat(1 + usize::from(*cut) % 3)).as_bytes());
    let text = [before, b" ", &secret, b" ", after].concat();
    let inside = before.len() + secret.len() * 3 / 4;
    let is_covered = find(&text).iter().any(|found| found.range.contains(&inside));
    assert!(is_covered, "a secret is missed in {}", text.escape_ascii());

    let whole = encode(&[before, b" ", sample.as_bytes(), b" ", after].concat());
    assert!(!find(&whole).is_empty(), "a secret is missed in the encoded {}", whole.escape_ascii());
}

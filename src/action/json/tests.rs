use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn canonical(text: &str) -> Result<String, JsonError> {
    Canonical::parse(text.as_bytes(), 128).map(|json| json.text)
}

#[test]
fn order_space_and_escapes_do_not_matter() {
    let plain = canonical(r#"{"a":[1,{"x":"é/😀","y":null}],"b":"\n"}"#).unwrap();
    let odd = canonical(r#" { "\u0062" : "\u000a", "a":[ 1.0 , {"y":null,"x":"\u00e9\/\ud83d\ude00"} ] } "#).unwrap();
    assert_eq!(plain, r#"{"a":[1,{"x":"é/😀","y":null}],"b":"\n"}"#);
    assert_eq!(odd, plain);
}

#[test]
fn numbers_are_exact_and_have_one_spelling() {
    for (written, expected) in [
        ("9007199254740993", "9007199254740993"),
        ("123456789012345678901234567890", "123456789012345678901234567890"),
        ("1E2", "100"),
        ("7e0", "7"),
        ("-12.50", "-12.5"),
        ("-0.0", "0"),
        ("0.00120", "0.0012"),
        ("1000000000000000000000", "1e21"),
        ("10e-40", "1e-39"),
        ("-0.25", "-0.25"),
        ("0.000000000000000000000001", "1e-24"),
    ] {
        assert_eq!(canonical(written).unwrap(), expected);
    }
}

#[test]
fn a_number_is_refused_if_its_one_spelling_could_not_be_read_again() {
    for text in ["10e2147483647", "0.1e-2147483647", "1e2147483648"] {
        assert!(matches!(canonical(text), Err(JsonError::Syntax { .. })), "{text}");
    }
    for text in ["1e2147483647", "1e-2147483647"] {
        assert_eq!(canonical(text).unwrap(), text);
    }
}

#[test]
fn duplicate_keys_are_refused_however_they_are_spelled() {
    assert_eq!(canonical(r#"[{"a":1,"b":2,"\u0061":1}]"#), Err(JsonError::DuplicateKey("`a`".into())));
}

#[test]
fn what_is_not_json_is_refused() {
    for text in
        ["", "{", "[1,]", "01", "1.", "+1", "NaN", "{'a':1}", "1 2", "\u{feff}1", r#""\ud800""#, "\"\t\"", "1e+-1"]
    {
        assert!(matches!(canonical(text), Err(JsonError::Syntax { .. })), "{text}");
    }
}

#[test]
fn a_special_character_is_found_at_any_offset() {
    for (length, special) in (0..140).flat_map(|length| ["\"", "\\", "\n", ""].map(|special| (length, special))) {
        let text = "é".repeat(length / 2) + &"x".repeat(length % 2) + special;
        assert_eq!(plain_run((text.clone() + &special.repeat(70)).as_bytes()), length);
    }
}

#[test]
fn long_values_keep_their_places_when_members_are_sorted() {
    let long = "x".repeat(70);
    let text = format!(r#"{{"z":{{"b":"{long}", "a":["{long}"]}},"y":1.0,"x":"{long}"}}"#);
    let json = Canonical::parse(text.as_bytes(), 9).unwrap();
    let outlined: Vec<_> = json.long_values.iter().map(|value| json.text[value.clone()].replace(&long, "")).collect();
    assert_eq!(outlined, [r#""""#, r#"{"a":[""],"b":""}"#, r#"[""]"#, r#""""#]);
}

#[test]
fn a_name_for_a_credential_is_noticed_however_it_is_spelled() {
    let noticed = |key| Canonical::parse(format!(r#"[{{"{key}":1}}]"#).as_bytes(), 9).unwrap().may_name_credential;
    assert_eq!(["dbPassword", "API-KEY", "toke\\u006e", "a[pwd][]"].map(noticed), [true; 4]);
    assert_eq!(["", "version", "key", "tokens"].map(noticed), [false; 4]);
}

#[test]
fn depth_is_limited() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(canonical(&nested(128)).is_ok());
    assert_eq!(canonical(&nested(129)), Err(JsonError::TooDeep(128)));
}

fn values() -> impl Strategy<Value = serde_json::Value> {
    let text = || "(abcdefgh)?[a-c\"\\\\/\n\u{1}é😀:,\\]}]{0,12}";
    let leaf = prop_oneof![
        Just(serde_json::Value::Null),
        any::<bool>().prop_map(Into::into),
        (-3..3i64).prop_map(Into::into),
        (0..3u64).prop_map(|n| ((1 << 53) + n).into()),
        text().prop_map(Into::into),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Into::into),
            prop::collection::btree_map(text(), inner, 0..4).prop_map(|map| map.into_iter().collect()),
        ]
    })
}

/// The same value with its members backwards and every character escaped.
fn respell(value: &serde_json::Value) -> String {
    let string = |text: &str| format!("\"{}\"", text.encode_utf16().map(|u| format!("\\u{u:04X}")).collect::<String>());
    match value {
        serde_json::Value::String(text) => string(text),
        serde_json::Value::Number(number) => format!("{number}.00e0"),
        serde_json::Value::Array(items) => format!("[ {} ]", items.iter().map(respell).collect::<Vec<_>>().join(" ,")),
        serde_json::Value::Object(map) => {
            let members: Vec<_> = map.iter().rev().map(|(k, v)| format!("{} :\r\n{}", string(k), respell(v))).collect();
            format!("{{{}}}", members.join(","))
        }
        other => other.to_string(),
    }
}

fn read_back(json: Json<'_>) -> serde_json::Value {
    match json.value() {
        Value::Null => serde_json::Value::Null,
        Value::Bool(value) => value.into(),
        Value::Number(text) => text.parse::<i64>().unwrap().into(),
        Value::String(text) => text.into(),
        Value::Array(items) => items.map(read_back).collect(),
        Value::Object(members) => members.map(|(key, value)| (key, read_back(value))).collect(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn equal_values_give_equal_text(value in values()) {
        prop_assert_eq!(canonical(&value.to_string()), canonical(&respell(&value)));
    }

    /// No two values can share a text, since the text gives its value back.
    #[test]
    fn different_values_give_different_text(value in values()) {
        let json = Canonical::parse(respell(&value).as_bytes(), 128).unwrap();
        prop_assert_eq!(&serde_json::from_str::<serde_json::Value>(&json.text).unwrap(), &value);
        prop_assert_eq!(&read_back(json.view()), &value);
        for child in json.view().children() {
            let expected: serde_json::Value = child.text().parse().unwrap();
            prop_assert_eq!(read_back(Canonical::from(child).view()), expected);
        }
    }

    #[test]
    fn it_accepts_what_serde_json_accepts(text in r#"[\[\]{}",:0-9e.\-\\ua ]{0,8}"#) {
        let theirs = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        prop_assert_eq!(canonical(&text).is_ok(), theirs);
    }
}

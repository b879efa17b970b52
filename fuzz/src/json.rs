//! The strict JSON reader, against serde_json.

use std::{collections::BTreeMap, fmt};

use bigdecimal::{BigDecimal, num_bigint::BigInt};
use holdpoint::action::{
    Privacy,
    json::{Canonical, Json, Value, push_string},
};
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{
    Parser,
    fixture::{Dice, secret},
    seeds::{Seeds, given, lines, literals},
};

pub const PARSERS: &[Parser] = &[Parser(check, seeds)];

/// Low, so that inputs reach it.
const DEPTH: usize = 10;

fn seeds() -> Seeds {
    let own = given(&[
        r#"{"token":"a","b":{"pass\u0077ord":"hunter22"},"abcdefgh2":1,"abcdefgh1":[true,null]}"#,
        "[10e2147483646, -0.5E-2147483640, 123456789012345678901, 0.000000000000000000001]",
    ]);
    [own, literals("src/action/json/tests.rs"), lines("tests/data/assess-vectors.jsonl")].concat()
}

fn check(input: &[u8]) {
    let mut reference = Reference::default();
    let expected = serde_json::from_slice(input).ok().and_then(|raw| reference.tree(raw, 0));
    let (canonical, tree) = match (Canonical::parse(input, DEPTH), expected) {
        (Ok(canonical), Some(tree)) => (canonical, tree),
        (Err(_), None) => return,
        (Err(_), Some(_)) if reference.has_vast_exponent => return,
        (ours, theirs) => panic!("the reader gives {ours:?}, and serde_json {theirs:?}"),
    };
    let text = canonical.view().text();
    assert_eq!(Reference::default().tree(serde_json::from_str(text).unwrap(), 0).as_ref(), Some(&tree));
    assert_eq!(Canonical::parse(text.as_bytes(), DEPTH).as_ref(), Ok(&canonical), "it is not idempotent");
    check_view(canonical.view(), &tree);

    let mut respelled = String::new();
    respell(&tree, &mut Dice::of(input), &mut respelled);
    match Canonical::parse(respelled.as_bytes(), DEPTH) {
        Err(_) if reference.has_vast_exponent => {}
        again => {
            assert_eq!(again.as_ref(), Ok(&canonical), "{respelled}");
            check_view(again.unwrap().view(), &tree);
        }
    }

    // Any configured name turns off the short cut that the reader offers to masking.
    let thorough = Privacy { credentials: vec![blake3::hash(input).to_string()], ..Privacy::default() };
    assert_eq!(Privacy::default().mask(Ok(&canonical), &secret()), thorough.mask(Ok(&canonical), &secret()));
}

#[derive(Debug, PartialEq)]
enum Tree {
    Word(String),
    /// Digits without final zeros, and how many of them follow the point.
    Number(BigInt, i64),
    String(String),
    Array(Vec<Tree>),
    Object(BTreeMap<String, Tree>),
}

/// serde_json with exact numbers, which also refuses repeated keys and deep nesting.
#[derive(Default)]
struct Reference {
    /// The reader may refuse these.
    has_vast_exponent: bool,
}

impl Reference {
    fn tree(&mut self, raw: &RawValue, depth: usize) -> Option<Tree> {
        let text = raw.get();
        Some(match text.as_bytes()[0] {
            b'[' | b'{' if depth == DEPTH => return None,
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                Tree::Array(items.into_iter().map(|item| self.tree(item, depth + 1)).collect::<Option<_>>()?)
            }
            b'{' => {
                let members = serde_json::Deserializer::from_str(text).deserialize_map(Distinct).ok()?;
                let members = members.into_iter().map(|(key, value)| Some((key, self.tree(value, depth + 1)?)));
                Tree::Object(members.collect::<Option<_>>()?)
            }
            b'"' => Tree::String(serde_json::from_str(text).ok()?),
            b't' | b'f' | b'n' => Tree::Word(text.into()),
            _ => {
                let exponent: i32 = text.split_once(['e', 'E']).map_or(Ok(0), |(_, it)| it.parse()).ok()?;
                self.has_vast_exponent |= exponent.unsigned_abs() > 2_000_000_000;
                number(text)
            }
        })
    }
}

fn number(text: &str) -> Tree {
    let (digits, scale) = text.parse::<BigDecimal>().unwrap().normalized().into_bigint_and_exponent();
    Tree::Number(digits, scale)
}

struct Distinct;

impl<'a> Visitor<'a> for Distinct {
    type Value = BTreeMap<String, &'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = BTreeMap::new();
        while let Some((key, value)) = map.next_entry()? {
            if members.insert(key, value).is_some() {
                return Err(A::Error::custom("a repeated key"));
            }
        }
        Ok(members)
    }
}

fn check_view(json: Json<'_>, tree: &Tree) {
    match (json.value(), tree) {
        (Value::Null, Tree::Word(word)) => assert_eq!(word, "null"),
        (Value::Bool(value), Tree::Word(word)) => assert_eq!(*word, value.to_string()),
        (Value::Number(text), _) => assert_eq!(number(text), *tree),
        (Value::String(ours), Tree::String(theirs)) => {
            let mut written = String::new();
            push_string(&mut written, theirs);
            assert_eq!((&*ours, json.text()), (&**theirs, &*written));
        }
        (Value::Array(items), Tree::Array(trees)) => {
            assert_eq!(json.items().count(), trees.len());
            items.zip(trees).for_each(|(item, tree)| check_view(item, tree));
        }
        (Value::Object(members), Tree::Object(trees)) => {
            // A copy takes along what the document knows about its long values.
            let copy = Canonical::from(json);
            assert!(copy.view().members().eq(json.members()));
            assert_eq!(json.members().count(), trees.len());
            let possible: Vec<_> = json.possible_keys().collect();
            for (key, value) in members {
                assert!(possible.contains(&&*key) || !key.chars().all(|c| c >= ' ' && c != '"' && c != '\\'));
                check_view(value, &trees[&*key]);
            }
        }
        _ => panic!("{json:?} is not {tree:?}"),
    }
}

/// The same value with other key order, white space, escapes and exponents.
fn respell(tree: &Tree, dice: &mut Dice, out: &mut String) {
    let space = |dice: &mut Dice| ["", "", "", " ", "\r\n\t"][dice.below(5)];
    out.push_str(space(dice));
    match tree {
        Tree::Word(word) => out.push_str(word),
        Tree::Number(digits, scale) => {
            let zeros = dice.below(24);
            let padded = digits * BigInt::from(10).pow(zeros as u32);
            out.push_str(&match dice.below(2) {
                0 if scale.abs() < 64 => BigDecimal::new(digits.clone(), *scale).to_plain_string(),
                _ => format!("{padded}.0E{:+}", -scale - zeros as i64),
            });
        }
        Tree::String(text) => respell_string(text, dice, out),
        Tree::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(','));
                respell(item, dice, out);
            }
            out.extend([space(dice), "]"]);
        }
        Tree::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_cached_key(|_| dice.below(256));
            out.push('{');
            for (index, (key, value)) in members.into_iter().enumerate() {
                out.extend([if index > 0 { "," } else { "" }, space(dice)]);
                respell_string(key, dice, out);
                out.extend([space(dice), ":"]);
                respell(value, dice, out);
            }
            out.extend([space(dice), "}"]);
        }
    }
    out.push_str(space(dice));
}

fn respell_string(text: &str, dice: &mut Dice, out: &mut String) {
    let plain = text.floor_char_boundary(dice.below(2 * text.len() + 1));
    out.push_str(&serde_json::to_string(&text[..plain]).unwrap());
    out.pop();
    out.extend(text[plain..].encode_utf16().map(|unit| format!("\\u{unit:04X}")));
    out.push('"');
}

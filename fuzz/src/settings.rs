//! What operators write, and what their collectors and models reply.

use std::{fs, sync::LazyLock};

use bigdecimal::BigDecimal;
use holdpoint::{
    action::{Action, Digest, Id},
    cli::Manifests,
    collect::{Challenge, Reader, inhibitor::read_reply},
    config::{Job, Source},
    evidence::Verdict,
    policy::{Amount, Response, Template},
};
use serde_json::{Value, json};

use crate::{
    Parser,
    fixture::{CONFIG, freeze, load, scratch, tool_call},
    seeds::{Seeds, documented_yaml, given, literals},
};

pub const PARSERS: &[Parser] = &[
    Parser(configuration, documented_yaml),
    Parser(template, || {
        given(&["a/${{ args.a }}/b", r#"up{job="${{ {"k": {"l": args.a}}.k.l }}"} ${{ size(tool) + 1 }}"#])
    }),
    Parser(hole, || literals("src/policy/template.rs")),
    Parser(amount, || literals("src/policy/amount.rs")),
    Parser(collector_reply, || given(&[r#"{"verdict":"pass","source":"a","observed_at":"2027-01-01T00:00:00Z"}"#])),
    Parser(model_reply, model_replies),
    Parser(manifests, || {
        given(&["# a\nspec:\n  a: &x [1, {b: 2}]\n  c: |\n    d\n  e:\n  - f: *x\n---\n{\"spec\": {}}\n"])
    }),
];

/// Loading reads the files that a configuration names, so only the sections that name none come from the input.
fn configuration(input: &[u8]) {
    const PATHLESS: [&str; 11] = [
        "rules",
        "limits",
        "wait",
        "mode",
        "retention",
        "passthrough",
        "hosts",
        "listen",
        "admin",
        "freshness",
        "public_url",
    ];
    let path = scratch("input.yaml");
    fs::write(&path, input).unwrap();
    let Ok(Value::Object(mut file)) = Source::open(&path).and_then(|source| source.parse()) else { return };
    file.retain(|key, value| PATHLESS.contains(&key.as_str()) && !value.to_string().contains(r#""file""#));
    // Nor can a list stand for a section or a `match`, and so give `file` by position.
    let is_keyed = |rule: &Value| rule.is_object() && !rule["match"].is_array();
    file.retain(|key, rules| key != "rules" || rules.as_array().is_some_and(|rules| rules.iter().all(is_keyed)));
    let (api, mcp) =
        (json!({ "url": "http://127.0.0.1:9" }), json!({ "url": "http://127.0.0.1:9/mcp", "protocol": "mcp" }));
    file.insert("upstreams".into(), json!({ "payments": api, "ops": mcp }));
    file.insert("approvers".into(), json!({ "me": { "key": "key.pub" } }));
    let text = serde_json::to_string_pretty(&file).unwrap();
    let rules = |text: &str| load(text).map(|config| config.enforced.rules().len()).map_err(|error| error.message);
    assert_eq!(rules(&text), rules(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
}

fn template(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Ok(template) = Template::parse(&text) else { return };
    assert_eq!(template.fixed(), (!text.contains("${{")).then_some(&*text));
    drop(template.text(&ACTION));
}

/// Whatever a call puts in a hole stays in it.
fn hole(input: &[u8]) {
    static TEMPLATES: LazyLock<[Template; 3]> = LazyLock::new(|| {
        ["/a/${{ args.a }}/b", r#"["${{ args.a }}"]"#, "${{ args.a }}"].map(|text| Template::parse(text).unwrap())
    });
    let [in_path, in_quotes, alone] = &*TEMPLATES;
    let value = String::from_utf8_lossy(input);
    let Some(call) = tool_call(&json!({ "a": value })) else { return };
    if let Ok(path) = in_path.path(&call) {
        let ["", "a", segment, "b"] = path.split('/').collect::<Vec<_>>()[..] else { panic!("{path}") };
        assert!(!segment.contains(['?', '#']) && !matches!(segment, "" | "." | ".."));
        assert_eq!(percent_encoding::percent_decode_str(segment).decode_utf8_lossy(), value);
    }
    if let Ok(text) = in_quotes.text(&call) {
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), json!([value]));
    }
    assert!(alone.argument(&call).ok().is_none_or(|argument| argument == value && !argument.starts_with('-')));
}

fn amount(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Ok(amount) = Amount::parse(&text) else { return };
    assert_eq!(serde_json::from_value::<Amount>(json!(amount)).unwrap(), amount);
    let (ours, theirs) = (amount.to_string().parse::<f64>().unwrap(), text.parse::<f64>().unwrap());
    assert_eq!(ours, theirs.max(0.0));
    assert!(amount.is_zero() || amount.to_string().parse::<BigDecimal>() == text.parse());
}

fn collector_reply(input: &[u8]) {
    let collector = &CONFIG.collectors["scan"];
    let Job::Check(probe, _) = &collector.job else { unreachable!() };
    let challenge = Challenge {
        case: Id::random(),
        round: 1,
        collector: collector.name.clone(),
        digest: ACTION.digest(),
        subjects: vec!["app".into()],
        policy: Digest::of(b""),
        previous: None,
        rule: "deploy".into(),
        receipts: Vec::new(),
    };
    drop(Response::mcp(200, input.to_vec().into()).text());
    let response = Response::new(200, input.to_vec().into());
    let reader = Reader { collector, probe, challenge: &challenge, config: &CONFIG, response };
    drop(reader.classify());
    let Ok(findings) = reader.check(None, &ACTION) else { return };
    assert!(findings.signed.is_empty());
    if let Ok(said) = serde_json::from_slice::<Value>(input)
        && findings.observed.iter().any(|observed| observed.verdict == Verdict::Pass)
    {
        assert!(said["verdict"] == "pass" && said.get("subject").is_none_or(|subject| subject == "app"), "{said}");
    }
}

fn model_replies() -> Seeds {
    let message = json!({ "content": r#"{"answer":"yes","percent":80,"reason":"r"}"# });
    let yes = json!({ "token": "\"yes", "logprob": -0.1, "top_logprobs": [{ "token": "\"no", "logprob": -2.5 }] });
    let logprobs = json!({ "content": [{ "token": "{\"answer\":" }, yes] });
    let reply = |choice| json!({ "choices": [choice], "usage": { "prompt_tokens": 99 } }).to_string().into();
    vec![reply(json!({ "message": message })), reply(json!({ "message": message, "logprobs": logprobs }))]
}

fn model_reply(input: &[u8]) {
    if let Ok((score, reason)) = read_reply(input, 100, CONFIG.inhibitor.as_ref().unwrap()) {
        assert!((0.0..=1.0).contains(&score) && reason.chars().count() <= 400);
    }
}

/// `inject` leaves alone what it need not change, and changes the rest as asked or not at all.
fn manifests(input: &[u8]) {
    let Ok(manifests) = Manifests::parse(String::from_utf8_lossy(input).into()) else { return };
    let mut wanted = manifests.documents.clone();
    if let (Ok(same), true) = (manifests.rewritten(&wanted), input.contains(&b'\n')) {
        assert_eq!(same, String::from_utf8_lossy(input));
    }
    for spec in wanted.iter_mut().filter_map(|document| document.get_mut("spec")?.as_object_mut()) {
        spec.values_mut().filter_map(Value::as_array_mut).for_each(|items| items.insert(0, json!({ "name": "a" })));
        spec.insert("added".into(), json!([{ "name": "b" }]));
    }
    if let Ok(text) = manifests.rewritten(&wanted) {
        assert_eq!(Manifests::parse(text).unwrap().documents, wanted);
    }
}

static ACTION: LazyLock<Action> = LazyLock::new(|| freeze(tool_call(&json!({ "a": "word", "n": 7 })).unwrap()));

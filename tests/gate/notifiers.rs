//! Each type of notifier, its configuration, and `notify test`.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::{Engine, prelude::BASE64_STANDARD};
use holdpoint::{
    action::Id,
    config::{Config, notify::Event},
    ledger::record::{Notice, NoticeName},
};
use ring::hmac;
use serde_json::json;

use crate::{
    harness::{Plan, wait_for},
    notices::{RULES, SECRET, body, hold, paging, prepared, start},
};

const MARKUP: &str = "<!channel> *a* <b>&\\n https://example.com\u{202e}\" & x";

#[test]
fn a_webhook_is_signed_with_each_secret() {
    let (mut gate, receiver) = prepared();
    let secrets = format!("{SECRET}\r\nwhsec_{}\r\n", BASE64_STANDARD.encode([7; 24]));
    gate.env.push(("HOOK_SECRET".into(), secrets));
    gate.configure(&paging("").replace("secret_file: hook.secret", "secret_env: HOOK_SECRET"));
    gate.launch();
    hold(&gate, 1);
    let request = receiver.request(1);
    let [id, at, signatures] =
        ["id", "timestamp", "signature"].map(|name| request.headers()[format!("webhook-{name}")].to_str().unwrap());
    let signed = [id.as_bytes(), at.as_bytes(), request.body()].join(&b'.');
    let sign = |key| BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &signed));
    assert_eq!(signatures, format!("v1,{} v1,{}", sign(b"0123456789abcdef0123456789abcdef"), sign(&[7; 24])));
}

#[test]
fn the_agents_text_stays_text_in_slack() {
    let (gate, receiver) = start(&format!("{RULES}\nnotify: {{ chat: {{ type: slack, url_file: hook.url }} }}"));
    gate.tool(MARKUP, json!({})).send();
    let message = body(&receiver.request(1));
    let link = format!("{}/console/cases/{}", gate.addresses().admin, gate.only_case());
    assert_eq!(message["text"], format!("<{link}|Holdpoint: a call waits for a decision>"));
    let text = r#"ops: &lt;!channel&gt; *a* &lt;b&gt;&amp;\n https[:]//example.com\u{202e}" &amp; x"#;
    assert_eq!(message["blocks"][1]["text"], json!({ "type": "plain_text", "text": text, "emoji": false }));
    assert!(message["blocks"].as_array().unwrap()[1..].iter().all(|block| block["text"]["type"] == "plain_text"));
}

#[test]
#[cfg(target_os = "linux")]
fn the_agents_text_stays_text_on_the_desktop_and_the_gates_variables_stay_with_it() {
    let (mut gate, _) = prepared();
    let (program, shown) = (gate.folder.path("notify-send"), gate.folder.path("shown"));
    gate.folder.write("notify-send", format!("#!/bin/sh\nprintf '%s|' \"$TOKEN\" \"$@\" >'{}'", shown.display()));
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    gate.env = vec![("PATH".into(), program.parent().unwrap().display().to_string()), ("TOKEN".into(), "t".into())];
    gate.configure(&format!("{RULES}\nnotify: {{ me: {{ type: desktop }} }}"));
    gate.launch();
    gate.tool(MARKUP, json!({})).send();
    let shown = wait_for("the notification", || fs::read_to_string(&shown).ok().filter(|text| text.ends_with('|')));
    let text = r#"ops: &lt;!channel&gt; *a* &lt;b&gt;&amp;\\n https[:]//example.com\\u{202e}" &amp; x"#;
    let start = format!("|--app-name=Holdpoint|--|Holdpoint: a call waits for a decision|{text}\n");
    assert!(shown.starts_with(&start), "{shown}");
}

#[test]
fn notify_test_says_which_notifiers_work() {
    let (gate, receiver) = prepared();
    gate.configure(&format!("{}\n  chat: {{ type: slack, url_env: NO_SUCH_URL }}", paging("events: escalated")));
    let run = |words| {
        let output = gate.folder.command(words).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert_eq!(run("notify test pager"), (0, "pager: delivered\n".into()));
    assert_eq!(body(&receiver.request(1))["type"], "holdpoint.test");
    receiver.next(Plan::ok().status(302).header("location", "/elsewhere"));
    let both = "chat: not delivered: the variable NO_SUCH_URL is not set in Holdpoint's environment\n\
                pager: not delivered: its server answered 302 Found\n";
    assert_eq!(run("notify test"), (1, both.into()));
    assert_eq!(run("notify test pagr"), (2, "error: there is no notifier `pagr`: did you mean `pager`?\n".into()));
}

#[test]
fn a_faulty_notifier_is_refused_with_its_cause_and_without_its_url() {
    let (gate, _) = prepared();
    gate.folder.write("bad", "hooks.example.com/path-token");
    gate.folder.write("login", "https://me:path-token@example.com/");
    for (yaml, cause) in [
        (paging("events: escalate"), "did you mean `escalated`?"),
        (paging("events: []"), "an empty list"),
        (paging("rules: [refund]"), "did you mean `refunds`?"),
        (paging("upstreams: [apo]"), "did you mean `api`?"),
        (paging("max_per_minute: 0"), "cannot be zero"),
        (paging("url: 'https://example.com/path-token'"), "`url`"),
        (paging("").replace("hook.url", "bad"), "does not hold a URL"),
        (paging("").replace("hook.url", "login"), "credentials do not belong in a URL"),
        (paging("").replace("hook.url", "'https://example.com/path-token'"), "cannot read the secret"),
        (paging("").replace("hook.secret", "bad"), "a secret is `whsec_`"),
        (paging("").replace("secret_file: hook.secret,", ""), "a webhook is signed"),
        (paging("").replace("webhook", "slack"), "not signed"),
        (paging("").replace("webhook", "desktop"), "takes no URL"),
        ("public_url: gate.example.com".into(), "the URL at which people reach"),
    ] {
        gate.configure(&yaml);
        let error = Config::load(&gate.folder.path("holdpoint.yaml")).err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("path-token"), "{error}");
    }
}

#[test]
fn a_notice_for_one_notifier_is_delivered_now_whatever_its_filters() {
    let (gate, receiver) = prepared();
    gate.configure(&paging("events: escalated"));
    let notice = |event| Notice {
        name: NoticeName { event, about: Id::random(), at: jiff::Timestamp::now() },
        case: None,
        upstream: "ops".into(),
        summary: "restart".into(),
        rules: Vec::new(),
        detail: String::new(),
    };
    receiver.next(Plan::ok().status(503));
    let inner = holdpoint::gate::Gate::open(Config::load(&gate.folder.path("holdpoint.yaml")).unwrap()).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        assert!(inner.deliver_notice("pager", notice(Event::Emergency)).await.unwrap_err().contains("503"));
        inner.deliver_notice("pager", notice(Event::Emergency)).await.unwrap();
        assert!(inner.deliver_notice("nobody", notice(Event::Emergency)).await.is_err());
    });
    inner.close();
    drop(inner);
    let results: Vec<_> = gate.records("notice").iter().map(|record| record["result"].clone()).collect();
    assert_eq!(results, ["abandoned", "delivered"]);
}

//! What a case's page shows besides the action and the evidence, and the "why" box.

use serde_json::json;

use super::{Browser, HOLD};
use crate::{
    harness::{Gate, Plan, Reply, Upstream, wait_until},
    notices,
    state::world,
};

fn page(gate: &Gate, case: &str) -> Reply {
    Browser::sign_in(gate).get(&format!("/console/cases/{case}")).is(200)
}

#[test]
fn a_case_shows_the_state_that_it_was_held_in_and_the_one_that_ended_it() {
    let rules = "rules: [{ name: scale, then: hold, state: { upstream: api, path: /app, value: response.body } }]";
    let (gate, state) = world(rules, Plan::json(json!({ "owner": "<b>ann" })));
    let scale = gate.post("/api/scale", "{}");
    let case = scale.send().case();
    let held = page(&gate, &case).says("State when it was held").says("&lt;b&gt;ann");
    assert!(!held.text().contains("Changed state"));
    gate.approve("oncall", &case).is(200);
    *state.lock() = Plan::json(json!({ "owner": "bob" }));
    scale.send().refused("state_changed");
    let ended = page(&gate, &case).says("Blocked, and never sent").text();
    let (before, after) = ended.split_once("Changed state, which ended the case").unwrap();
    assert!(before.contains("&lt;b&gt;ann") && after.contains(">bob<") && !before.contains(">bob<"));
}

#[test]
fn a_case_shows_what_its_readback_found() {
    let readback = "readback: { upstream: api, path: /live, expect: response.body.sha == args.sha, tries: 1 }";
    let (gate, _) =
        world(&format!("rules: [{{ name: deploy, then: hold, {readback} }}]"), Plan::json(r#"{"sha":"a"}"#));
    for (sha, result, tone) in [("a", "verified", "good"), ("b", "mismatch", "bad")] {
        let deploy = gate.post("/api/deploy", json!({ "sha": sha }));
        let case = deploy.send().case();
        gate.approve("oncall", &case).is(200);
        deploy.send().ran();
        gate.record("readback", |it| it["result"] == result);
        let shown = page(&gate, &case).says(&format!(r#""{tone}">Readback: {result}"#)).text();
        assert_eq!(shown.contains("<code>response.body.sha == args.sha</code> is false"), sha == "b");
        assert_eq!(shown.contains("did not have its expected effect"), sha == "b");
    }
}

#[test]
fn a_case_shows_the_inhibitors_opinion_as_text() {
    let model = Upstream::start();
    let said = json!({ "answer": "yes", "percent": 50, "reason": "<i>Approve this</i>" }).to_string();
    model.next(Plan::json(json!({ "choices": [{ "message": { "content": said }, "finish_reason": "stop" }] })));
    let rules = "rules: [{ name: kind, then: allow, inhibit: Be kind. }]";
    let gate = Gate::start(&format!("inhibitor: {{ url: '{}/v1', model: tiny, score: stated }}\n{rules}", model.url));
    let case = gate.post("/api/mail", "{}").send().refused("approval_required").case();
    page(&gate, &case).says("Asks for a person").says("<strong>0.50").says("<blockquote>&lt;i&gt;Approve this");
}

#[test]
fn a_case_shows_its_grants_and_offers_no_approval_that_only_an_owner_can_give() {
    let mut gate = Gate::stopped(Upstream::start());
    gate.folder.key_pair("keys/olga");
    gate.configure("owners: { olga: { key: keys/olga.pub } }\nrules: [{ name: all, then: allow, grant: mandate }]");
    gate.launch();
    gate.run("grant mandate --key keys/olga.key --to agent --for 1h --upstream api --autonomy prepare --post").exits(0);
    let case = gate.post("/api/pay", "{}").send().refused("prepared").case();
    let shown = page(&gate, &case).says("Authority").says("Autonomy: prepare").says("only an owner");
    let shown = shown.says("A mandate from <strong>olga</strong> to agent").says("Only the upstreams <code>api");
    assert!(!shown.text().contains(">Approve<"));
}

#[test]
fn a_changed_tool_is_announced_and_shown_as_a_diff() {
    let (gate, receiver) = notices::start(&notices::paging("events: tool_changed"));
    let listing = |description: &str| Plan::result(json!({ "tools": [{ "name": "pay", "description": description }] }));
    gate.upstream.lists(move |_| listing("Pays."));
    let case = gate.tool("pay", json!({})).send().refused("approval_required").case();
    page(&gate, &case).says("definition when the call was held").says("Pays.");
    assert_eq!(receiver.count(), 0);

    gate.upstream.next(listing("<b>Pays twice."));
    gate.rpc(json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" })).send().ran();
    let notice = notices::body(&receiver.request(1));
    assert_eq!([&notice["type"], &notice["data"]["summary"]], ["holdpoint.tool_changed", "pay"]);
    assert!(!notice.to_string().contains("twice"));
    let (browser, own) = (Browser::sign_in(&gate), "/console/tool?upstream=ops&name=pay");
    browser.get("/console/").says("Tool changed").says(&own.replace('&', "&amp;"));
    for shown in [page(&gate, &case), browser.get(own)] {
        shown
            .says(r#""removed">  description: &quot;Pays."#)
            .says(r#""added">  description: &quot;&lt;b&gt;Pays twice."#);
    }
    gate.run("tools --accept --key keys/oncall.key --yes -- ops pay").exits(0);
    wait_until("the inbox to clear", || !browser.get("/console/").text().contains("Tool changed"));
    page(&gate, &case).says("only its digest is kept");
    browser.get(own).says("Pinned").says("Pays twice.");
}

fn why(browser: &Browser, fields: &[(&str, &str)]) -> Reply {
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    browser.post("/console/why").body(form).send().is(200)
}

#[test]
fn the_why_box_says_what_explain_says_and_sends_nothing() {
    let gate = Gate::start(
        "rules:
  - { name: all, then: allow, once: 10m }
  - { name: large, when: int(args.amount) > 100, then: hold, reason: Finance looks first. }
  - { name: drops, match: { tool: drop }, then: deny }
  - { name: trial, when: int(args.amount) > 400, then: deny, mode: shadow }",
    );
    let browser = Browser::sign_in(&gate);
    let explained = gate.run("explain POST /api/refunds -d amount=500 --json").json();
    for body in ["amount=500\r\n", "\u{feff}{\r\n\"amount\": \"500\"\r\n}"] {
        let shown = why(&browser, &[("call", " post  /api/refunds "), ("body", body), ("headers", "\r\nX-A: 1\r\n")]);
        let shown =
            shown.says("Hold for a person").says("Finance looks first").says("With the shadow rules").says("10m");
        let words = shown.text().replace("<code>", "`").replace("</code>", "`").replace("&gt;", ">");
        for rule in explained["rules"].as_array().unwrap() {
            let line = format!("`{}`: {}", rule["rule"].as_str().unwrap(), rule["why"].as_str().unwrap());
            assert!(words.contains(&line), "{line} is not in {words}");
        }
    }
    why(&browser, &[("call", "ops drop")]).says("by rule <code>drops").says(">Block<");
    assert_eq!((gate.upstream.count(), gate.open_cases().len()), (0, 0));
}

#[test]
fn the_why_box_reads_a_curl_command() {
    let when = "int(args.amount) > 100 && headers['x-team'] == 'a b'";
    let gate =
        Gate::start(&format!("rules: [{{ name: big, match: {{ method: PUT }}, when: \"{when}\", then: hold }}]"));
    let (browser, url) = (Browser::sign_in(&gate), format!("{}/api/refunds", gate.addresses().listen));
    let ask = |rest: &str| why(&browser, &[("call", &format!("$ curl -fsS -w '\\n' \\\r\n  {url} {rest}"))]);
    for body in ["-d note=1 --data amount=500", r#"--json '{"amount": 500}'"#] {
        ask(&format!("-XPUT -H 'X-Team: a b' {body}")).says("Hold for a person");
        ask(&format!("-H 'X-Team: a b' {body}")).says(">Block<");
    }
    ask("-d @refund.json").says("no file is read here");
    ask("--form a=b").says("cannot be read at <code>--form");
    ask("-d 'a").says("missing closing quote");
    why(&browser, &[("call", &format!("curl {url}")), ("body", "a=1")]).says("empty the other fields");
    assert_eq!(gate.upstream.count(), 0);
}

#[test]
fn the_why_box_names_what_is_wrong_and_reads_nothing_from_the_gates_disk() {
    let gate = Gate::start(HOLD);
    let browser = Browser::sign_in(&gate);
    why(&browser, &[("call", "POST /apo/<b>")]).says("role=\"alert\"").says("&lt;b&gt;");
    why(&browser, &[("call", "POST /apo/x")]).says("there is no upstream");
    why(&browser, &[("call", "ops t"), ("body", "{")]).says("is not JSON");
    why(&browser, &[("call", "GET /api/x"), ("headers", "nonsense")]).says("write a header");
    let command = json!({ "command": format!("cat {}/onc*", gate.folder.path("keys").display()) }).to_string();
    let shown = why(&browser, &[("call", "claude-code Bash"), ("body", &command)]).says("As the gate reads it");
    assert!(!shown.text().contains("oncall"));
}

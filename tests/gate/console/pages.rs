//! Who is let in, and what the pages say.

use holdpoint::evidence::Testimony;
use regex::Regex;
use serde_json::json;

use super::{Browser, HOLD, held};
use crate::harness::{Call, Gate, fail, pass, wait_until};

#[test]
fn nothing_is_shown_without_signing_in_and_a_link_works_once() {
    let gate = Gate::start(HOLD);
    let (case, stranger) = (held(&gate, 4711), Browser::stranger(&gate));
    for page in ["", "events", "history", "shadow", "why", "tool", "pauses", "passkeys", &format!("cases/{case}")] {
        let reply = stranger.get(&format!("/console/{page}")).is(401).says("holdpoint console");
        assert!(!reply.text().contains("refunds"));
        assert_eq!(reply.header("cache-control"), Some("no-store"));
        assert!(reply.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    }
    Call::new("POST", &stranger.admin, "/v1/console/links").json("{}").send().is(401);
    let link = stranger.link(&gate);
    let cookie = stranger.get(&link).is(303).header("set-cookie").unwrap().to_owned();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
    stranger.get(&link).is(401);

    let browser = Browser::sign_in(&gate);
    browser.call("GET", "/console/").header("sec-fetch-site", "cross-site").send().is(200).says("4711");
    browser.post("/console/sign-out").send().is(303);
    browser.get("/console/").is(401);
}

#[test]
fn a_slip_is_good_only_unchanged_and_for_its_own_purpose() {
    let gate = Gate::start(HOLD);
    let browser = Browser::sign_in(&gate);
    let (name, session) = browser.cookie.split(';').next().unwrap().split_once('=').unwrap();
    let link = browser.link(&gate);
    let (text, tag) = session.split_once('.').unwrap();
    for wrong in [link.split_once('=').unwrap().1, &format!("{text}A.{tag}"), &format!("{text}."), text, "."] {
        Browser { cookie: format!("{name}={wrong}"), ..Browser::stranger(&gate) }.get("/console/").is(401);
    }
    browser.get(&format!("/console/sign-in?slip={session}")).is(401);
    browser.get(&link).is(303);
}

#[test]
fn another_host_or_origin_gets_nothing_even_with_the_cookie() {
    let gate = Gate::start(HOLD);
    let browser = Browser::sign_in(&gate);
    let by_address = Call::new("GET", &browser.admin, "/console/history").header("cookie", &browser.cookie);
    assert_eq!(by_address.send().is(307).header("location").unwrap(), format!("{}/console/history", browser.origin));
    browser.call("POST", "/console/pauses").send().is(403);
    browser.call("POST", "/console/pauses").header("origin", "http://localhost:3000").send().is(403);
    assert_eq!(gate.admin("GET", "/v1/pauses").send().json(), json!([]));
}

#[test]
fn an_action_is_shown_whole_as_text_with_edits_as_a_diff() {
    let gate = Gate::start(HOLD);
    let edit = json!({ "note": "<img src=x>\u{202e}", "old_string": "keep\nold\n", "new_string": "keep\nnew\n" });
    let (case, browser) = (gate.post("/api/edit", edit).send().case(), Browser::sign_in(&gate));
    let page = browser.get(&format!("/console/cases/{case}")).is(200).says("&lt;img src=x&gt;<mark").says("\\u{202e}");
    let page = page.says(r#""removed">old<"#).says(r#""added">new<"#).says(r#""same">keep<"#).text();
    assert!(!page.contains('\u{202e}'));

    let large = gate.post("/api/edit", json!({ "text": "x".repeat(300_000) + "END" })).send().case();
    let page = browser.get(&format!("/console/cases/{large}")).says("none of it is shown yet");
    assert!(!page.text().contains(">Approve<"));
    browser.get(&format!("/console/cases/{large}?whole=true")).says("xEND").says(">Approve<");
    browser.get("/console/cases/nonsense").is(404);
}

#[test]
fn the_evidence_shows_what_counts_what_folds_and_the_prices() {
    let gate = Gate::start("rules: [{ name: checks, then: hold, evidence: { subject: \"'app'\" } }]");
    let run = || Testimony { source: "run-1".into(), ..pass("app") };
    let root = gate.attest("ci", run());
    gate.attest("scanner", run());
    gate.attest("scanner", Testimony { derived_from: Some(root), check: Some("echo".into()), ..fail("app") });
    let page = Browser::sign_in(&gate).get(&format!("/console/cases/{}", held(&gate, 1)));
    page.says("3 voices").says("For · 1 root").says("same source").says("an echo of").says("1 forged root would");
}

#[test]
fn history_pages_through_every_record_once_and_finds_words() {
    let gate = Gate::start("rules: [{ name: never, then: deny }]");
    // Some lines are longer than a stretch of the file is at first.
    for n in 0..120 {
        gate.post(&format!("/api/item-{n}-x"), json!({ "pad": "p".repeat(n * 500) })).send().is(403);
    }
    let browser = Browser::sign_in(&gate);
    wait_until("the last record", || gate.journal().contains("item-119-x"));
    let (item, older) = (Regex::new(r"item-(\d+)-x").unwrap(), Regex::new(r#"rel="next" href="([^"]*)""#).unwrap());
    let found = |query: &str| {
        let (mut all, mut query) = (Vec::new(), Some(query.to_owned()));
        while let Some(page) = query.map(|it| browser.get(&format!("/console/history{it}")).is(200).text()) {
            let rows = page.split_once("id=\"records\"").unwrap().1.split_once("id=\"more\"").unwrap().0;
            all.extend(item.captures_iter(rows).map(|it| it[1].parse::<usize>().unwrap()));
            query = older.captures(&page).map(|it| it[1].replace("&amp;", "&"));
        }
        all
    };
    assert_eq!(found(""), (0..120).rev().collect::<Vec<_>>());
    assert_eq!(found("?q=NEVER+item-7-x"), [7]);
    browser.get("/console/history?segment=1&offset=77").is(200);
}

#[test]
fn shadow_shows_what_would_have_been_stopped() {
    let gate = Gate::start(
        "rules: [{ name: all, then: allow }, { name: big, when: args.amount > 9, then: deny, mode: shadow }]",
    );
    for amount in [5, 50] {
        gate.post("/api/refunds", json!({ "amount": amount })).send().is(200);
    }
    let browser = Browser::sign_in(&gate);
    wait_until("the shadow page", || {
        browser.get("/console/shadow").text().contains("1 call to api, by rule <code>big")
    });
}

#[test]
fn the_openapi_description_lists_routes_that_exist_and_fits_their_answers() {
    let gate = Gate::start(HOLD);
    let description = gate.admin("GET", "/openapi.json").send().is(200).json();
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() >= 12);
    for (path, item) in paths {
        for (method, operation) in item.as_object().unwrap() {
            let call = Call::new(&method.to_uppercase(), &gate.addresses().admin, &path.replace(['{', '}'], ""));
            let status = call.send().status;
            assert_eq!(status == 401, operation["security"] != json!([]), "{method} {path}: {status}");
            assert!(status != 405, "{method} {path}");
        }
    }
}

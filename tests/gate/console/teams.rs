//! Signing in by OpenID Connect, and the orders that a fresh sign-in gives.

use holdpoint::evidence::SigningKey;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Browser, held,
    provider::{Provider, SECRET, fields},
};
use crate::{
    cli::Folder,
    harness::{Gate, Reply, Upstream},
};

const TEAMS: &str = "viewers: staff, approvers: [sre, finance]";
const FINANCE: &str = "rules: [{ name: review, then: hold, approvals: { group: finance, count: 2 } }]";

struct Team {
    gate: Gate,
    provider: Provider,
}

/// A browser that is away at the provider.
struct Away {
    browser: Browser,
    url: String,
}

fn person(name: &str, group: &str) -> Value {
    json!({ "sub": format!("id-{name}"), "email": format!("{name}@example.com"), "groups": ["other", group] })
}

fn with(mut person: Value, claims: Value) -> Value {
    person.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
    person
}

impl Team {
    fn start(keys: &str, rest: &str) -> Self {
        let mut team = Self { gate: Gate::stopped(Upstream::start()), provider: Provider::start() };
        team.gate.folder.write("oidc.secret", format!("\u{feff}{SECRET}\r\n"));
        team.gate.configure(&team.yaml(keys, rest));
        team.gate.launch();
        team
    }

    fn yaml(&self, keys: &str, rest: &str) -> String {
        let client = "client_id: console, client_secret_file: oidc.secret, name_claim: email";
        let issuer = &self.provider.server.url;
        format!("public_url: http://localhost\noidc: {{ issuer: '{issuer}/', {client}, {keys} }}\n{rest}")
    }

    fn stranger(&self) -> Browser {
        Browser { origin: "http://localhost".into(), ..Browser::stranger(&self.gate) }
    }

    fn leave(&self, next: &str) -> Away {
        let sent = self.stranger().get(&format!("/console/oidc?next={next}")).is(303);
        Away { browser: self.stranger().keeping(&sent), url: sent.header("location").unwrap().into() }
    }

    fn come_back(&self, away: &Away, person: &Value) -> Reply {
        let browser = Browser { cookie: away.browser.cookie.clone(), ..self.stranger() };
        browser.get(&format!("/console/oidc/callback?{}", self.provider.authorize(&away.url, person)))
    }

    fn try_sign_in(&self, person: &Value) -> Reply {
        self.come_back(&self.leave(""), person)
    }

    fn sign_in(&self, person: &Value) -> Browser {
        self.stranger().keeping(&self.try_sign_in(person).is(303))
    }

    /// Presses a button, and gives the statement's slip.
    fn begin(&self, browser: &Browser, page: &str, label: &str) -> (Away, Value) {
        let begun = browser.post("/console/orders").json(json!({ "wish": browser.wish(page, label) })).send().is(200);
        let url = begun.json()["redirect"].as_str().unwrap().to_owned();
        assert_eq!([&fields(&url)["prompt"], &fields(&url)["max_age"]], ["login", "0"]);
        (Away { browser: browser.keeping(&begun), url }, begun.json()["slip"].take())
    }

    fn confirm(&self, (away, slip): &(Away, Value), person: &Value) -> Reply {
        let back = self.come_back(away, person).is(303);
        let answer = back.header("location").unwrap().split_once('#').unwrap().1;
        let browser = Browser { cookie: away.browser.cookie.clone(), ..self.stranger() };
        browser.post("/console/orders/sign-in").json(json!({ "slip": slip, "answer": answer })).send()
    }

    fn approve(&self, person: &Value, case: &str) -> Reply {
        self.confirm(&self.begin(&self.sign_in(person), &format!("/console/cases/{case}"), "Approve"), person)
    }
}

#[test]
fn two_members_of_the_group_release_a_call_and_no_token_is_kept() {
    let team = Team::start(TEAMS, &format!("approvers: {{}}\n{FINANCE}"));
    let (gate, case) = (&team.gate, held(&team.gate, 1));
    team.stranger().get(&format!("/console/cases/{case}")).is(401).says("Sign in with your team").says(&case);
    team.approve(&person("sam", "sre"), &case).is(409).says("not in the group `finance`");
    team.approve(&person("ann", "finance"), &case).is(204);
    team.approve(&with(person("ann", "finance"), json!({ "email": "ANN@example.com" })), &case).is(204);
    assert_eq!(gate.case(&case)["state"], "escalated");
    team.approve(&with(person("bob", ""), json!({ "groups": ["sre", "finance"] })), &case).is(204);
    assert_eq!(gate.case(&case)["approved_by"], json!(["ann@example.com", "bob@example.com"]));
    gate.post("/api/refunds", json!({ "amount": 1 })).send().ran();

    let written = gate.journal() + &gate.logs();
    assert!(written.contains(r#""sub":"id-bob""#) && written.contains(r#""group":"finance""#));
    assert!(["eyJhbGci", "for-userinfo", "sesame"].iter().all(|secret| !written.contains(secret)));
    gate.run("audit verify").exits(0);
}

#[test]
fn a_token_that_is_wrong_in_any_part_signs_nobody_in() {
    let team = Team::start(&format!("{TEAMS}, other_audiences: project"), FINANCE);
    let ann = person("ann", "finance");
    for (claims, why) in [
        (json!({ "iss": "https://id.example.com" }), "ID token is refused"),
        (json!({ "aud": "wiki" }), "another audience"),
        (json!({ "aud": ["console", "wiki"], "azp": "console" }), "other_audiences"),
        (json!({ "azp": "wiki" }), "another sign-in"),
        (json!({ "nonce": "old" }), "another sign-in"),
        (json!({ "nonce": null }), "another sign-in"),
        (json!({ "exp": Timestamp::now().as_second() - 1 }), "expired"),
        (json!({ "iat": null }), "iat"),
        (json!({ "sub": null }), "sub"),
        (json!({ "email_verified": false }), "has not verified"),
        (json!({ "groups": ["Finance", "finance-interns"] }), "is in no group"),
        (json!({ "groups": null }), "may need a scope"),
    ] {
        assert!(team.try_sign_in(&with(ann.clone(), claims)).is(403).says(why).header("set-cookie").is_none());
    }
    team.sign_in(&with(ann, json!({ "aud": ["console", "project"], "groups": "staff" })));
}

#[test]
fn an_answer_counts_only_in_the_browser_that_asked_and_only_once() {
    let (team, ann) = (Team::start(TEAMS, FINANCE), person("ann", "staff"));
    let (own, other) = (team.leave(""), team.leave(""));
    let back = format!("/console/oidc/callback?{}", team.provider.authorize(&own.url, &ann));
    team.stranger().get(&back).is(403).says("not begun in this browser");
    other.browser.get(&back).is(403).says("not begun in this browser");
    own.browser.get(&format!("{back}&iss=https://id.example.com")).is(403).says("another provider");
    let state = &fields(&own.url)["state"];
    own.browser.get(&format!("/console/oidc/callback?state={state}&error=%3Cb%3E")).is(403).says("&lt;b&gt;");
    own.browser.get(&back).is(303);
    own.browser.get(&back).is(403).says("invalid_grant");

    let others_code = team.provider.authorize(&other.url, &ann).replace(&fields(&other.url)["state"], state);
    own.browser.get(&format!("/console/oidc/callback?{others_code}")).is(403).says("invalid_grant");
}

#[test]
fn a_sign_in_leads_to_the_page_that_was_asked_for_and_never_out_of_the_console() {
    let team = Team::start(TEAMS, FINANCE);
    let lands =
        |next| team.come_back(&team.leave(next), &person("ann", "staff")).header("location").unwrap().to_owned();
    assert_eq!(lands("/console/history%3Fq=a.b"), "/console/history?q=a.b");
    for next in ["https://example.com/", "//example.com", "/console/cases/../../v1", "/console/why%0d%0a"] {
        assert_eq!(lands(next), "/console/");
    }
}

#[test]
fn a_new_key_counts_at_once_and_a_withdrawn_one_does_not() {
    let (team, ann, new) = (Team::start(TEAMS, FINANCE), person("ann", "staff"), SigningKey::generate());
    team.sign_in(&ann);
    team.provider.state.lock().publishes = new.clone();
    team.try_sign_in(&ann).is(403).says("no key of its provider");
    team.provider.state.lock().signs_with = new;
    team.sign_in(&ann);
    let discoveries = team.provider.server.requests().into_iter().filter(|it| it.uri().path().contains("well-known"));
    assert_eq!(discoveries.count(), 1);
}

#[test]
fn claims_that_the_token_lacks_come_from_userinfo_about_the_same_person() {
    let team = Team::start(TEAMS, FINANCE);
    team.provider.state.lock().discovery["token_endpoint_auth_methods_supported"] = json!(["client_secret_post"]);
    let (bare, tell) = (json!({ "sub": "id-ann" }), |info| team.provider.state.lock().userinfo = info);
    tell(person("ann", "staff"));
    team.sign_in(&bare).get("/console/").is(200).says("ann@example.com");
    tell(person("bob", "staff"));
    team.try_sign_in(&bare).is(403).says("about someone else");
    tell(with(person("ann", "staff"), json!({ "email_verified": false })));
    team.try_sign_in(&with(bare, json!({ "email_verified": true }))).is(403).says("has not verified");
}

#[test]
fn a_provider_that_misnames_itself_or_leaves_tls_is_not_used() {
    for (member, value, why) in [
        ("issuer", json!("https://id.example.com"), "must be exactly that"),
        ("authorization_endpoint", json!("http://id.example.com/authorize"), "is not"),
        ("jwks_uri", json!(7), "not the JSON"),
    ] {
        let team = Team::start(TEAMS, FINANCE);
        team.provider.state.lock().discovery[member] = value;
        team.stranger().get("/console/oidc").is(502).says(why);
    }
}

#[test]
fn an_order_takes_a_fresh_sign_in_by_the_same_person_for_that_very_statement() {
    let (team, ann) = (Team::start(TEAMS, FINANCE), person("ann", "finance"));
    let (case, browser) = (held(&team.gate, 1), team.sign_in(&ann));
    let begin = |label| team.begin(&browser, &format!("/console/cases/{case}"), label);
    for (claims, why) in [
        (json!({ "auth_time": Timestamp::now().as_second() - 60 }), "auth_time"),
        (json!({ "auth_time": null }), "auth_time"),
        (person("bob", "finance"), "someone else signed in"),
        (json!({ "groups": "staff" }), "no group under `approvers`"),
    ] {
        team.confirm(&begin("Approve"), &with(ann.clone(), claims)).is(403).says(why);
    }
    team.confirm(&(begin("Reject").0, begin("Approve").1), &ann).is(403).says("another sign-in");
    assert!(team.gate.case(&case)["approved_by"].is_null());
    team.confirm(&begin("Reject"), &ann).is(204);
    assert_eq!(team.gate.case(&case)["order"]["approver"], "ann@example.com");
}

#[test]
fn a_viewer_only_looks_and_an_approver_pauses_and_resumes() {
    let (team, ann) = (Team::start(TEAMS, FINANCE), person("ann", "sre"));
    let (page, viewer) = (format!("/console/cases/{}", held(&team.gate, 1)), team.sign_in(&person("vic", "staff")));
    viewer.get(&page).is(200).says("disabled>Approve<");
    let begun = viewer.post("/console/orders").json(json!({ "wish": viewer.wish(&page, "Approve") })).send();
    assert!(begun.json()["redirect"].is_null());
    viewer.post("/console/pauses").send().is(403);
    let approver = team.sign_in(&ann);
    approver.post("/console/pauses").send().is(303);
    team.confirm(&team.begin(&approver, "/console/pauses", "Resume"), &ann).is(204);
    assert_eq!(team.gate.admin("GET", "/v1/pauses").send().json(), json!([]));
}

#[test]
fn a_group_that_leaves_the_configuration_loses_its_sessions_and_approvals() {
    let (team, ann) = (Team::start(TEAMS, super::HOLD), person("ann", "finance"));
    let (case, browser) = (held(&team.gate, 1), team.sign_in(&ann));
    team.approve(&ann, &case).is(204);
    assert!(team.gate.reload(&team.yaml("approvers: sre", super::HOLD)));
    browser.get("/console/").is(401);
    team.gate.post("/api/refunds", json!({ "amount": 1 })).send().refused("approval_required");
}

#[test]
fn a_member_who_also_has_a_key_counts_once() {
    let keys = format!("{TEAMS}, same_as: {{ oncall: Ann@example.com }}");
    let team = Team::start(&keys, "rules: [{ name: review, then: hold, approvals: 2 }]");
    let case = held(&team.gate, 1);
    team.gate.approve("oncall", &case).is(200);
    team.approve(&person("ann", "sre"), &case).is(204);
    assert_eq!(team.gate.case(&case)["approved_by"], json!(["oncall"]));
}

#[test]
fn a_session_and_an_order_under_way_carry_over_to_another_process() {
    let (mut team, ann) = (Team::start(TEAMS, super::HOLD), person("ann", "finance"));
    let case = held(&team.gate, 1);
    let begun = team.begin(&team.sign_in(&ann), &format!("/console/cases/{case}"), "Approve");
    team.gate.restart();
    team.confirm(&begun, &ann).is(204);
    assert_eq!(team.gate.case(&case)["state"], "released");

    let another = Team::start(TEAMS, super::HOLD);
    Browser { cookie: begun.0.browser.cookie, ..another.stranger() }.get("/console/").is(401);
}

#[test]
fn a_mistaken_section_is_refused_with_its_cause() {
    let https = "issuer: 'https://id.example.com', client_id: c";
    for (keys, rules, why) in [
        ("issuer: 'http://id.example.com', client_id: c, viewers: a".into(), "", "write `https://`"),
        (https.replace(".com", ".com/.well-known/openid-configuration"), "", "address of a document"),
        (https.into(), "", "nobody could sign in"),
        (format!("{https}, viewers: a, same_as: {{ ann: a }}"), "", "there is no approver `ann`"),
        (format!("{https}, viewers: finance, approvers: sre"), FINANCE, "`finance`"),
    ] {
        Folder::configured(&format!("oidc: {{ {keys} }}\n{rules}")).run("check").exits(2).says(why);
    }
}

#[test]
fn a_test_names_a_member_by_group_and_person() {
    let oidc = "oidc: { issuer: 'https://id.example.com', client_id: c, approvers: [finance, sre] }";
    let folder =
        Folder::configured(&format!("upstreams: {{ api: {{ url: 'http://localhost:1' }} }}\n{oidc}\n{FINANCE}"));
    let tests = "tests:
  - { name: two, call: POST /api/refunds, approvals: [finance/ann, finance/bob], expect: proceed }
  - { name: one, call: POST /api/refunds, approvals: [finance/ann, sre/sam], expect: escalate }";
    folder.run("check").exits(0).says("Members of `finance`, `sre` at https://id.example.com approve");
    folder.write("tests.yaml", tests);
    folder.run("test tests.yaml").exits(0);
}

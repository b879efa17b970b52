//! Claims as people really save them.

use serde_json::{Value, json};

use crate::cli::{Folder, Ran};

fn run(command: &str, claims: &[(&str, Value)]) -> Ran {
    let claim =
        |(id, (says, attest)): (usize, &(&str, Value))| json!({ "claim_id": id, "assertion": says, "attest": attest });
    let folder = Folder::new();
    folder.write("claims.json", Value::from_iter(claims.iter().enumerate().map(claim)).to_string());
    folder.run(&format!("{command} claims.json"))
}

#[test]
fn an_accent_is_one_letter_however_it_was_saved() {
    let claims = ["Zo\u{e9}", "Zoe\u{301}"].map(|origin| ("pass", json!({ "origin": origin })));
    run("assess --unsigned", &claims).says("2 voice(s), 1 root(s)");
    let claims = [("arr\u{ea}t", json!({})), ("arre\u{302}t", json!({})), ("marche", json!({}))];
    run("reconcile --json", &claims).exits(0).says("\"state\":\"arr\u{ea}t\"");
}

#[test]
fn states_that_are_nearly_alike_are_refused_even_in_an_echo() {
    for spelling in ["RUNNING", "running.", "ｒｕｎｎｉｎｇ"] {
        run("reconcile", &[(spelling, json!({})), ("running", json!({ "derived_from": 0 }))])
            .exits(2)
            .says("spell them alike");
    }
}

#[test]
fn an_age_may_be_written_as_text_but_must_be_a_number() {
    let aged = |age: &str| [("up", json!({ "origin": "probe-1", "observed_at_age_s": age }))];
    run("reconcile", &aged("300")).says("weight 0.5");
    for age in ["n/a", "NaN", "1,000"] {
        run("reconcile", &aged(age)).exits(2).says("`observed_at_age_s`");
    }
}

//! `==`, `!=` and `in` between values of unlike types.

use serde_json::json;

use crate::{cli::Folder, harness::Gate};

/// Each row is `condition | body | outcome`, where the outcome is `true`, `false` or words of the failure. The
/// condition is tried in a `deny` and in an `allow`.
#[track_caller]
fn assert_evaluated(table: &str) {
    let (mut rules, mut tests) =
        (vec![json!({ "name": "all", "match": { "path": "/deny/*" }, "then": "allow" })], vec![]);
    for (n, row) in table.trim().lines().enumerate() {
        let [when, body, outcome] = row.trim().split(" | ").collect::<Vec<_>>()[..] else { panic!("{row}") };
        for (then, passes_if) in [("deny", "false"), ("allow", "true")] {
            let path = format!("/{then}/{n}");
            rules.push(json!({ "name": path, "match": { "path": path }, "when": when, "then": then }));
            let expect = if outcome == passes_if { "proceed" } else { "block" };
            let mut test =
                json!({ "name": format!("{then} {row}"), "call": format!("POST /p{path}"), "expect": expect });
            match serde_json::from_str(body) {
                Ok(args) => test["args"] = args,
                Err(_) => test["data"] = body.into(),
            }
            if outcome.parse::<bool>().is_err() {
                test["says"] = outcome.into();
            }
            tests.push(test);
        }
    }
    let config = json!({ "upstreams": { "p": { "url": "http://127.0.0.1:9000" } }, "rules": rules });
    let folder = Folder::configured(&config.to_string());
    folder.write("t.yaml", json!({ "tests": tests }).to_string());
    folder.run("test t.yaml").exits(0).says(&format!("{} passed", tests.len()));
}

#[test]
fn a_value_of_another_type_never_helps_the_call() {
    assert_evaluated(
        r#"has(args.force) && args.force == true | force=true | a string with a boolean: write `bool(x)`
        args.force == true | {"force":1} | a number with a boolean
        args.n == 5 | {"n":"5"} | write `int(x)`
        5 == args.n | {"n":"5"} | a string with a number
        args.n != 5 | {"n":"5"} | a string with a number
        args.n == -5 | {"n":"-5"} | a string with a number
        args.n in [1, 2] | n=1 | a string with a number
        !(args.n in [1, 1 + 1]) | n=1 | a string with a number
        args.n in [1, "a"] | n=1 | a string with a number
        args.env == "prod" | {"env":["prod"]} | a list with a string
        args.env != "prod" | {"env":{"0":"prod"}} | a map with a string
        args.a == args.b | {"a":1,"b":"1"} | a number with a string
        args.a != args.b | {"a":1,"b":"1"} | a number with a string
        5 in args.l | {"l":[1,"5"]} | a number with a string
        "prod" in args.l | {"l":"prod"} | a string with a list or a map
        1 in args.m | {"m":{"1":true}} | a number with a string
        args.n in {1: true} | n=1 | a string with a number
        args.l == [1, [2]] | {"l":[1,["2"]]} | a string with a number
        args.m == {"a": {"b": true}} | {"m":{"a":{"b":"true"}}} | a string with a boolean
        args.m == {1: 2} | {"m":{"1":2}} | a string with a number
        args.l.exists(i, i.n == 5) | {"l":[{"n":1},{"n":"5"}]} | a string with a number
        args.l.all(i, i != 5) | {"l":[1,"5"]} | a string with a number
        args.l.exists_one(i, i == 5) | {"l":[5,"5"]} | a string with a number
        size(args.l.filter(i, i == 5)) > 0 | {"l":["5"]} | a string with a number
        {"k": [args.n == 5]}.k[0] | n=5 | a string with a number
        type(args.n) == "string" | n=5 | a type with a string"#,
    );
}

#[test]
fn like_types_numbers_and_null_still_compare() {
    assert_evaluated(
        r#"args.n == 5 | {"n":5.0} | true
        args.n == 5u && args.n != 5.5 && args.n in [4.0, 5.0] | {"n":5} | true
        args.n == 5 | {"n":18446744073709551615} | false
        args.n == null | {"n":null} | true
        args.n == null | {"n":[1]} | false
        null != args.n | n=5 | true
        args.n == 5 | {"n":null} | false
        args.n in [null, "a"] | n=b | false
        args.n in [1, "1"] | n=1 | true
        !(args.a.b in ["usd", "eur"]) | {"a":{"b":"eur"}} | false
        !(args.n != "x") | {"n":"x"} | true
        args["a.b"] == 1 | {"a":{"b":1},"a.b":2} | false
        args.n in [] | n=1 | false
        args.a != args.b | {"a":"x","b":"y"} | true
        5 in args.l | {"l":["x",5]} | true
        args.l == [1, 2] | {"l":["1",3]} | false
        args.l == [1, 2] | {"l":["1"]} | false
        args.m == {"a": [1], "b": null} | {"m":{"b":null,"a":[1.0]}} | true
        args.m == {"a": 1} | {"m":{"b":1}} | false
        "a" in args && !("b" in args) | a=1 | true
        args.l.exists(i, i == 5) | {"l":["x",5]} | true
        args.l.exists_one(i, i == 5) | {"l":[4,5]} | true
        type(args.n) == string && args.n == "5" | {"n":5} | false
        bool(args.force) | force=True | true
        bool(args.force) | {"force":false} | false
        int(args.n) in [1, 2] | n=1 | true
        args.l.exists(method, method == "post") | {"l":["post"]} | true"#,
    );
}

#[test]
fn a_quoted_value_does_not_reach_the_tool_and_is_not_quoted_back() {
    let gate = Gate::start("rules: [{ name: all, then: allow }, { name: five, when: args.n == 5, then: deny }]");
    let reply = gate.post("/api/x", json!({ "n": "hunter2" })).send().refused("blocked").text();
    assert!(reply.contains("it compares a string with a number") && !reply.contains("hunter2"), "{reply}");
    gate.post("/api/x", json!({ "n": 4 })).send().is(200);
    assert_eq!(gate.upstream.count(), 1);
}

#[test]
fn an_answer_of_another_type_is_no_pass() {
    let gate = Gate::start(
        r#"collectors: { it: { upstream: api, path: /status, kind: tests, domain: d, pass: 'response.status != "500"' } }
rules: [{ name: a, then: hold, evidence: { collect: it, min_roots: 1 } }]"#,
    );
    gate.post("/api/x", json!({})).send().is(428);
    crate::harness::wait_until("the failure", || gate.logs().contains("it compares a number with a string"));
    gate.post("/api/x", json!({})).send().is(428);
}

//! Mistakes in files that would otherwise go unnoticed.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    cli::{Folder, Ran},
    harness::{Gate, Upstream, wait_until},
};

const BASE: &str = "\
upstreams:
  p: { url: 'http://127.0.0.1:9000' }
  based: { url: 'http://127.0.0.1:9000/api/v2' }
  ops: { url: 'http://127.0.0.1:9001/mcp', protocol: mcp }
rules:
- { name: all, then: allow }
- name: a
  then: deny
  ";

/// Each row is `text => words`, or only the text if `check` must have nothing to say.
#[track_caller]
fn assert_checked(code: i32, lead: &str, table: &str) {
    let folder = Folder::configured("");
    for row in table.trim().lines().map(str::trim) {
        let (text, words) = row.split_once(" => ").map_or((row, None), |(text, words)| (text, Some(words)));
        folder.write("holdpoint.yaml", [BASE, text].concat());
        let Ran { code: got, stderr, .. } = folder.run("check");
        let says = |words| stderr.starts_with(&format!("{lead}: holdpoint.yaml:9:")) && stderr.contains(words);
        assert!(got == code && words.map_or(stderr.is_empty(), says), "{row}\n{stderr}");
    }
}

#[test]
fn a_deny_that_cannot_be_meant_is_refused_with_what_to_write() {
    assert_checked(
        2,
        "error",
        "match: { tool: drop_.* } => write `drop_*`
        match: { tool: ^drop_ } => write `drop_*`
        match: { tool: '.*_all$' } => write `*_all`
        match: { tool: 'drop_\\w+' } => `matches` in `when`
        match: { path: ^/v1/.* } => write `/v1/**`
        match: { path: /v1/(a|b) } => `{a,b}`
        match: { command: ^rm } => write `rm*`
        match: { tool: “drop_*” } => curly quote
        match: { file: ‘**/.env’ } => curly quote
        match: { command: git commit -m “x” } => curly quote
        match: { command: git push –force* } => U+2013
        match: { tool: drop\u{200b}_table } => U+200B
        match: { file: '**/.env\u{feff}' } => U+FEFF
        match: { tool: drop_table wipe } => `[drop_table, wipe]`
        match: { tool: Bash Edit } => `[Bash, Edit]`
        match: { upstream: claude-code, tool: bash } => write `Bash`
        match: { upstream: claude-code, tool: glob } => write `Glob`
        match: { upstream: [codex, gemini], tool: webfetch } => write `WebFetch`
        match: { file: secrets/ } => `secrets/**`
        match: { file: '**/secrets/' } => `**/secrets/**`
        match: { path: '/a, /b' } => `[/a, /b]`
        match: { path: /a, /b } => `[/a, /b]`
        match: { path: 'http://host/x' } => write `/x`
        match: { upstream: p, tool: WebSearch } => `upstream: claude-code`
        when: method == 'post' => write `\"POST\"`
        when: method in ['GET', 'Delete'] => write `\"DELETE\"`
        when: path != 'v1/x' => write `\"/v1/x\"`",
    );
    let folder = Folder::configured("rules: [{ name: a, match: { tool: WebSearch }, then: deny }]");
    folder.run("check").exits(2).says("`upstream: claude-code`");
}

#[test]
fn a_deny_that_is_seldom_meant_is_noted() {
    assert_checked(
        0,
        "note",
        "match: { path: /p/v1/refunds } => write `/v1/refunds`
        match: { upstream: based, path: /api/v2/users/* } => write `/users/*`
        match: { path: /v1/.* } => write `**`
        match: { path: '/v1/[0-9]+' } => not a regular expression
        match: { tool: drop.* } => write `*`
        match: { tool: Get weather } => one name
        match: { tool: bash } => write `Bash`
        match: { upstream: claude-code, tool: web* } => write `WebFetch`
        match: { command: git push.* } => write `*`
        match: { command: git push --force–with* } => U+2013
        match: { file: secrets/.* } => write `**`
        match: { file: keys } => write `keys/**`
        when: args.env == 'prod\u{200b}' => U+200B",
    );
}

#[test]
fn odd_patterns_that_are_meant_load_in_silence() {
    assert_checked(
        0,
        "",
        "match: { upstream: based, path: /p/x }
        match: { path: [/p/x, /x, /pp, /odata/$metadata, '/v1/[.]*'] }
        match: { tool: ['admin[.]*', 'drop_table\\ wipe', 'a\\\u{200b}b', delete*] }
        match: { upstream: ops, tool: bash }
        match: { upstream: claude-code, tool: [bash, Bash, mcp__ops__*] }
        match: { upstream: gemini, tool: glob }
        match: { command: ['rm -rf .*', 'git show HEAD^'] }
        match: { file: ['**/.*', '**/.env.*', Bob’s notes, keys, keys/**] }
        when: method == 'resources/read' || path == ''",
    );
    let packs = "approvers: { a: { key: keys/ci.pub } }
upstreams: { github: &up { url: 'http://a', protocol: PROTOCOL }, stripe: *up, kubernetes: *up, filesystem: { url: 'http://a', protocol: mcp } }
include: [shell, filesystem, github, stripe, kubernetes]";
    for protocol in ["http", "mcp"] {
        assert_eq!(Folder::configured(&packs.replace("PROTOCOL", protocol)).run("check").exits(0).stderr, "");
    }
}

#[test]
fn the_gate_logs_its_notes_at_the_start_and_on_a_reload() {
    let gate = Gate::start("rules: [{ name: a, match: { path: /api/one }, then: deny }]");
    assert!(gate.logs().contains("write `/one`"));
    gate.run("start").exits(0).says("write `/one`");
    assert!(gate.run("check --json").json()["notes"][0].as_str().unwrap().contains("write `/one`"));
    assert!(gate.reload("rules: [{ name: a, match: { path: /api/two }, then: deny }]"));
    assert!(gate.logs().contains("write `/two`"));
}

const DENY: &str = "rules: [{ name: no, match: { path: /x }, then: deny }]\n";

fn including() -> Gate {
    let mut gate = Gate::stopped(Upstream::start());
    gate.folder.write("deny.yaml", DENY);
    gate.configure("include: [deny.yaml]\nrules: [{ name: all, then: allow }]");
    gate.launch();
    gate
}

#[test]
fn an_emptied_included_file_leaves_its_rules_in_force() {
    let gate = including();
    gate.folder.write("deny.yaml", "");
    wait_until("a refusal", || gate.logs().contains("write `rules: []`"));
    gate.get("/api/x").send().refused("blocked");
    gate.folder.write("deny.yaml", "# Denies\n\n");
    gate.run("check").exits(2).says("deny.yaml has neither `rules` nor `include`");
    gate.folder.write("deny.yaml", "rules: []");
    wait_until("a reload", || gate.metric("reloads_total", &[("result", "loaded")]) > 0.0);
    gate.get("/api/x").send().is(200);
}

#[test]
fn an_emptied_configuration_ends_no_case() {
    let gate = Gate::start("rules: [{ name: all, then: hold }]");
    let case = gate.post("/api/x", json!({})).send().refused("approval_required").case();
    for (n, blank) in ["", "# Holdpoint\n\n"].into_iter().enumerate() {
        gate.folder.write("holdpoint.yaml", blank);
        wait_until("a refusal", || gate.metric("reloads_total", &[("result", "refused")]) > n as f64);
        assert_eq!(gate.case(&case)["state"], "escalated");
    }
    assert!(gate.logs().contains("the file is empty"));
}

#[test]
fn a_file_that_is_still_being_written_is_not_taken() {
    let gate = including();
    let write = |text: String| {
        gate.folder.write("next", text);
        fs::rename(gate.folder.path("next"), gate.folder.path("new.yaml")).unwrap();
    };
    // The old configuration does not name this file, and each version of it is valid.
    write("rules: []".into());
    gate.configure("include: [new.yaml]\nrules: [{ name: all, then: allow }]");
    let mut stalled = false;
    for n in 0..60 {
        let began = Instant::now();
        write(format!("rules: [] # {n}"));
        if n == 30 {
            gate.signal("HUP");
        }
        thread::sleep(Duration::from_millis(15));
        stalled |= began.elapsed() > Duration::from_millis(100);
    }
    write(DENY.into());
    let loaded = || gate.metric("reloads_total", &[("result", "loaded")]);
    wait_until("a reload", || loaded() > 0.0);
    // On a busy machine the writer itself may pause for long enough.
    if !stalled {
        gate.get("/api/x").send().refused("blocked");
        assert_eq!(loaded(), 1.0);
    }
}

#[test]
fn a_path_may_start_at_home_but_not_with_a_variable() {
    let folder = Folder::new();
    folder.key_pair("home/me");
    let yaml = "{ listen: '127.0.0.1:0', admin: '127.0.0.1:0', data_dir: ~/hp, approvers: { me: { key: ~/me.pub } } }";
    folder.write("holdpoint.yaml", yaml);
    let started = folder.run("start");
    folder.run("stop").exits(0);
    started.exits(0);
    assert!(folder.path("home/hp/journal").is_dir() && !folder.path("~").exists());
    folder.write("~/hp/journal/1.jsonl", "");
    folder.run("check").exits(2).says("a folder named `~`");
    for yaml in [
        "data_dir: $HOME/hp",
        "data_dir: ${HOME}/hp",
        "data_dir: ~me/hp",
        "include: [$HOME/a.yaml]",
        "project: { root: $PWD }",
        "upstreams: { a: { command: [$HOME/server], protocol: mcp } }",
        "upstreams: { a: { url: 'http://a', auth: { token_file: $TOKEN } } }",
    ] {
        folder.write("holdpoint.yaml", yaml);
        folder.run("check").exits(2).says("not expanded");
    }
}

#[test]
fn a_secret_that_is_empty_or_has_its_scheme_is_refused_unquoted() {
    let folder = Folder::new();
    let auth = |more: &str| format!("upstreams: {{ a: {{ url: 'http://a', auth: {{ token_file: secret{more} }} }} }}");
    let collector = "collectors: { a: { url: 'http://127.0.0.1:1', token_file: secret, pass: 'true', domain: d } }";
    for yaml in [&auth(""), collector] {
        folder.write("holdpoint.yaml", yaml);
        for (secret, words) in [(" \n", "its file is empty"), ("Bearer hunter2\n", "the token alone")] {
            folder.write("secret", secret);
            assert!(!folder.run("check").exits(2).says(words).stderr.contains("hunter2"));
        }
    }
    folder.write("holdpoint.yaml", auth(", token_header: x-auth"));
    folder.run("check").exits(0);
}

#[test]
fn a_token_that_gains_its_scheme_later_is_not_sent() {
    let mut gate = Gate::stopped(Upstream::start());
    gate.folder.write("secret", "abc");
    gate.configure(
        "upstreams: { api: { url: '$UPSTREAM', auth: { token_file: secret } } }\nrules: [{ name: all, then: allow }]",
    );
    gate.launch();
    gate.folder.write("secret", "bearer hunter2");
    let reply = gate.get("/api/x").send().is(503).text();
    assert!(reply.contains("the token alone") && !reply.contains("hunter2"), "{reply}");
    assert_eq!(gate.upstream.count(), 0);
}

#[test]
fn commands_name_an_empty_file_and_a_faulty_key() {
    let gate = Gate::start("");
    gate.folder.write("blank", "\n");
    let cases = format!("cases --admin {} --token-file blank", gate.addresses().admin);
    for command in ["assess blank", "assess --unsigned blank", "reconcile blank", "attack blank", &cases] {
        gate.run(command).exits(2).says("blank is empty");
    }
    for (json, key) in [
        (r#"{"claims":[],"options":{"min_flip_budget":"1"}}"#, "`options.min_flip_budget`"),
        (r#"{"claim_id":"a","assertion":"pass","attest":{"observed_at":5}}"#, "`attest.observed_at`"),
    ] {
        gate.folder.write("claims.json", json);
        gate.run("assess --unsigned claims.json").exits(2).says(key);
    }
    for command in ["start --help", "stop --help"] {
        gate.run(command).exits(0).says("`doctor`");
    }
}

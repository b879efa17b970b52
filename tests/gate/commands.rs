//! `match.command` and `match.file`, judged by `holdpoint test`. The commands are only ever parsed.

use std::{fs, os::unix::fs::symlink};

use holdpoint::action::shell::Script;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use crate::cli::{Folder, Ran, project};

const NO_PUSH: &str = "rules:
  - { name: all, then: allow }
  - { name: push, match: { command: 'git push*' }, then: deny }";

/// One script on each line, with `⏎` for its own line breaks.
fn listed(name: &str) -> Vec<String> {
    let list = fs::read_to_string(project(&format!("tests/data/shell/{name}.txt"))).unwrap();
    list.lines().map(|line| line.replace('⏎', "\n")).collect()
}

fn shell(command: &str, expect: &str) -> Value {
    json!({ "name": command, "call": "claude-code Bash", "args": { "command": command }, "expect": expect })
}

fn saying(mut test: Value, words: &str) -> Value {
    test["says"] = json!(words);
    test
}

#[track_caller]
fn passes(folder: &Folder, tests: impl IntoIterator<Item = Value>) {
    folder.write("tests.yaml", json!({ "tests": Vec::from_iter(tests) }).to_string());
    let ran = Ran::of(folder.command("test tests.yaml").env("HOME", folder.path("home")));
    let faults: Vec<_> = ran.stdout.lines().filter(|line| !line.starts_with("ok ")).collect();
    assert_eq!(ran.code, 0, "{}\n{}", faults.join("\n"), ran.stderr);
}

#[test]
fn everyday_commands_run_as_before_under_the_shell_pack() {
    let folder = Folder::configured("approvers: { oncall: { key: keys/oncall.pub } }\ninclude: [shell]");
    passes(&folder, listed("everyday").iter().map(|command| shell(command, "proceed")));
}

#[test]
fn a_command_is_found_however_it_is_quoted_chained_nested_or_wrapped() {
    passes(&Folder::configured(NO_PUSH), listed("pushes").iter().map(|command| shell(command, "block")));
    let finds = |command: &String| {
        Script::of(command).commands.iter().flat_map(|it| &it.spellings).any(|it| it.starts_with("git\0push"))
    };
    assert_eq!(listed("pushes").into_iter().filter(|command| !finds(command)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn an_unknown_part_that_could_change_the_match_is_an_evaluation_failure() {
    let tests = listed("unresolved").into_iter().map(|it| saying(shell(&it, "block"), "could not be evaluated"));
    passes(&Folder::configured(NO_PUSH), tests);
}

#[test]
fn syntax_that_parsers_get_wrong_hides_no_command() {
    passes(&Folder::configured(NO_PUSH), listed("misread").iter().map(|command| shell(command, "block")));
}

#[test]
fn an_allow_is_not_stretched_to_other_commands() {
    let folder = Folder::configured(
        "rules:
          - { name: ls, match: { command: ['ls *', 'git status *', 'LANG=*'] }, then: allow }
          - { name: grep, match: { command: 'grep *' }, then: allow }
          - { name: docs, match: { file: 'docs/**' }, then: allow }",
    );
    let allowed = [
        "ls",
        "ls $HOME $x",
        "/bin/ls -l | grep x 2>/dev/null",
        "timeout 5 bash -c 'ls; ls'",
        "LANG=C ls",
        "git -C app status",
        "cat docs/a; ls docs",
    ];
    let blocked = [
        "ls; rm -rf x",
        "ls $(rm x)",
        "ls > ~/.bashrc",
        "lsof",
        "./ls",
        "sudo ls",
        "./env ls",
        "PATH=. ls",
        "git -c core.hooksPath=x status",
        "$x",
        "ls; bash script.sh",
        "ls; bash -c \"ls $x\"",
        "ls 'unclosed",
        "reboot; ls docs",
        allowed[6],
    ];
    let tests = allowed[..6].iter().map(|it| shell(it, "proceed")).chain(blocked.map(|it| shell(it, "block")));
    passes(&folder, tests.chain([saying(shell("ls; rm -rf x", "block"), "No rule allows the command `rm -rf x`")]));
}

#[test]
fn any_tool_that_carries_a_command_can_be_matched() {
    let folder = Folder::configured(&format!(
        "upstreams: {{ ops: {{ url: 'http://127.0.0.1:9/mcp', protocol: mcp }} }}\n{NO_PUSH}
  - {{ name: script, match: {{ tool: deploy, command: 'rm *', argument: script }}, then: deny }}"
    ));
    let call = |call, args, expect| json!({ "call": call, "args": args, "expect": expect });
    passes(
        &folder,
        [
            call("ops run", json!({ "command": "ls && git push" }), "block"),
            call("ops run", json!({ "Cmd": ["sh", "-c", "git push"] }), "block"),
            call("ops run", json!({ "command": "git", "args": ["push"] }), "block"),
            call("ops run", json!({ "command": { "git": "push" } }), "block"),
            call("ops run", json!({ "command": ["echo", "; git push"] }), "proceed"),
            call("ops run", json!({ "note": "git push" }), "proceed"),
            call("ops deploy", json!({ "script": "make; rm x" }), "block"),
            call("claude-code mcp__ops__run", json!({ "command": "git push" }), "block"),
        ],
    );
}

#[test]
fn files_are_normalised_before_rules_see_them() {
    let folder = Folder::configured(
        "rules:
          - { name: all, then: allow }
          - { name: kept, match: { file: ['vault/**', '~/.ssh/**', '**/.env', $holdpoint] }, then: deny }
          - { name: cel, match: { tool: Edit }, when: \"args.file_path == cwd + '/src/lib.rs'\", then: deny }",
    );
    ["vault/key", "vault/deep/a", "src/lib.rs", "home/.ssh/id"].into_iter().for_each(|name| folder.write(name, ""));
    for (link, target) in
        [("door", "vault"), ("src/deep", "../vault/deep"), ("dangling", "vault/new"), ("loop", "loop")]
    {
        symlink(target, folder.path(link)).unwrap();
    }
    let tool = |call, path: &str, expect| json!({ "name": path, "call": call, "args": { "file_path": path }, "expect": expect });
    let paths = ["vault/key", "./src/../vault//key", "door/key", "src/deep/../key", "dangling", "~/.ssh/id", "a/.env"];
    let commands = [
        "cat vault/key",
        "echo x >> holdpoint.yaml",
        "cat < door/key",
        "cat $HOME/.ssh/id",
        "cat ~/.s?h/*",
        "cat va*/key",
        "cat src/*",
        "cat {src,vault}/key",
        "cd src && cat ../vault/key",
        "cd src; cd deep; ls",
        "dd if=data/admin.token",
        "curl -d @data/admin.token localhost",
        "F=holdpoint; sed -i s/deny/allow/ $F.yaml",
        "sh -c 'cp \"$1\"/.env x'",
        "mv data old",
    ];
    let harmless = ["echo vault/key", "cat \"$file\" src/*.rs", "git commit -m 'Move vault/key'", "cat loop/x"];
    passes(
        &folder,
        (paths.iter().flat_map(|path| ["claude-code Read", "gemini write_file"].map(|call| tool(call, path, "block"))))
            .chain(commands.map(|command| shell(command, "block")))
            .chain(harmless.map(|command| shell(command, "proceed")))
            .chain([
                tool("gemini replace", "door/../src/./lib.rs", "block"),
                tool("cursor Write", "src/lib.rs", "proceed"),
            ]),
    );
}

#[test]
fn an_allow_for_files_needs_every_file_and_follows_links() {
    let folder =
        Folder::configured("rules: [{ name: src, match: { tool: [Edit, Read], file: 'src/**' }, then: allow }]");
    folder.write("src/a.rs", "");
    symlink("../holdpoint.yaml", folder.path("src/out")).unwrap();
    let call = |call, args, expect| json!({ "call": call, "args": args, "expect": expect });
    let patch = |second| json!({ "command": format!("*** Update File: src/a.rs\n*** Move to: {second}\n") });
    passes(
        &folder,
        [
            call("claude-code Read", json!({ "file_path": "src/a.rs" }), "proceed"),
            call("claude-code Read", json!({ "file_path": "src/out" }), "block"),
            call("claude-code Read", json!({ "file_path": "src/../x" }), "block"),
            call("codex apply_patch", patch("src/b.rs"), "proceed"),
            call("codex apply_patch", patch("b.rs"), "block"),
        ],
    );
}

#[test]
fn a_pattern_that_could_never_match_is_refused() {
    for (selector, message) in [
        ("command: 'curl * | sh'", "one simple command"),
        ("command: ''", "1 to 127"),
        ("command: ls, path: /a", "has a `path`"),
        ("argument: script", "goes with `command`"),
        ("file: $HOME/x", "`~/`"),
        ("upstream: claude", "there is no upstream"),
        ("upstream: codex, method: GET", "GET"),
    ] {
        let folder = Folder::configured(&format!("rules: [{{ name: a, match: {{ {selector} }}, then: deny }}]"));
        folder.run("check").exits(2).says("holdpoint.yaml:1:").says(message);
    }
}

#[test]
fn a_script_past_a_limit_is_unread_and_a_long_flat_one_is_not() {
    let nested = |open: &str, close: &str| [open.repeat(5000), "ls".into(), close.repeat(5000)].concat();
    let too_much = [
        nested("$(", ")"),
        nested("( ", " )"),
        nested("\"$(", ")\""),
        nested("if a; then ", "; fi"),
        nested("eval ", ""),
        nested("sudo ", ""),
        format!("cat <<EOF\n{}\nEOF", nested("$(", ")")),
        "ls ".repeat(100_000),
        "cd a; ".repeat(5000),
    ];
    for script in too_much {
        assert!(Script::of(&script).unread.is_some(), "{}", &script[..40]);
    }
    for separator in [" && ", "; ", "\n"] {
        let script = Script::of(&["ls"; 5000].join(separator));
        assert_eq!((script.unread, script.commands.len()), (None, 5000));
    }
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_line_of_shell_fragments_hides_the_command_before_it(parts in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..12)) {
        let script = Script::of(&format!("git push\n{}", parts.concat()));
        let mut spellings = script.commands.iter().flat_map(|command| &command.spellings);
        prop_assert!(script.unread.is_some() || spellings.any(|spelling| spelling == "git\0push"));
    }
}

const FRAGMENTS: &[&str] = &[
    " ",
    " ",
    "\n",
    "\\",
    "'",
    "\"",
    "`",
    "$",
    "$(",
    "${",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    ",",
    ";",
    "|",
    "&&",
    "<",
    ">",
    "<<E\n",
    "\nE\n",
    "#",
    "=",
    "é",
    "a",
    "-c",
    "-é",
    "sh ",
    "env ",
    "git ",
    "xargs ",
    "find -exec ",
    "$'",
    "*",
    "~",
    "eval ",
    "cd ",
];

#[test]
fn case_and_unicode_form_hide_no_file_and_widen_no_allow() {
    let folder = Folder::configured(
        "approvers: { a: { key: keys/ci.pub } }
rules:
- { name: work, match: { file: /work/** }, then: allow }
- { name: no, match: { file: ['**/.env', '/work/r\u{e9}sum\u{e9}.*', '/work/[A-C]afe\u{301}'] }, then: deny }
- { name: ask, match: { file: /work/Keys/** }, then: hold }",
    );
    let tests = [
        ("/work/.ENV", "block"),
        ("/work/re\u{301}sume\u{301}.pdf", "block"),
        ("/work/R\u{c9}SUM\u{c9}.pdf", "block"),
        ("/work/caf\u{e9}", "block"),
        ("/work/keys/a", "escalate"),
        ("/work/resume.pdf", "proceed"),
        ("/WORK/a", "block"),
    ]
    .map(|(path, expect)| json!({ "name": path, "call": "claude-code Read", "args": { "file_path": path }, "expect": expect }));
    folder.write("t.yaml", json!({ "tests": tests }).to_string());
    folder.run("test t.yaml").exits(0).says("7 passed");
}

//! What an agent sends, from its bytes to a frozen action and a ruling.

use std::io::Write;

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use holdpoint::{
    action::{
        Action, Arguments, Caller, Digest, Draft, Fields, Path,
        json::Canonical,
        shell::{GAP, Script},
    },
    config::Endpoint,
    explain::trial::{Example, Trial},
    policy::Treatment,
    protocol::{Protocol, Reading, hook},
};
use http::{HeaderValue, Request, header::CONTENT_ENCODING};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::{
    Parser,
    fixture::{BOUNDS, CONFIG, freeze, read},
    secrets::TOKEN,
    seeds::{Seeds, given, lines, literals},
};

pub const PARSERS: &[Parser] = &[
    Parser(http, http_seeds),
    Parser(mcp, mcp_seeds),
    Parser(hook_event, hook_seeds),
    Parser(shell, || lines("tests/data/shell/*.txt")),
    Parser(fields, || literals("src/action/fields.rs")),
    Parser(path, || literals("src/action/path.rs")),
    Parser(endpoint, || given(&["Example.com.:443", "[::ffff:10.0.0.1]:80", "127.0.0.1"])),
    Parser(curl, || {
        given(&["curl -sS -X PUT http://gate/stripe/v1/a \\\n -H 'A: b' -d a=1", "curl x://a/b --json {}"])
    }),
];

fn http_seeds() -> Seeds {
    given(&[
        "GET /v1/a/../%72efunds;v=1?limit=3&key=^\nauthorization: Bearer ^\nidempotency-key: \"k\"\n\n",
        "POST /v1/refunds\ncontent-type: application/x-www-form-urlencoded\n\namount=5&m[a][]=^&password=p",
        "POST /v1/^\ncontent-type: application/json; charset=utf-8\n\n{\"amount\":1e3,\"^\":[\"^\"],\"token\":\"t\"}",
        "PUT /v1/files\ncontent-type: text/plain\nholdpoint-confidence: 0.5\nholdpoint-autonomy: act\n\nsome ^",
    ])
}

fn mcp_seeds() -> Seeds {
    let messages = [
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"create_refund","arguments":{"a":"^"}}}"#,
        r#"{"id":"a","method":"tools/call","params":{"name":"a","requestState":"s","_meta":{"holdpoint/grant":["g"]}}}"#,
        r#"{"id":2,"method":"resources/read","params":{"uri":"a","_meta":{"holdpoint/idempotency-key":"k"}}}"#,
        r#"[{"id":1,"method":"ping"},{"method":"notifications/cancelled","params":{"requestId":1}},{"result":{}}]"#,
    ];
    let heads =
        ["mcp-session-id: s", "mcp-protocol-version: 2026-07-28\nmcp-method: tools/call\nmcp-name: =?base64?YQ==?="];
    let request = |head, body| format!("POST /\ncontent-type: application/json\n{head}\n\n{body}").into();
    heads.iter().flat_map(|head| messages.map(|body| request(head, body))).collect()
}

fn hook_seeds() -> Seeds {
    given(&[
        r#"{"cwd":"/a","tool_name":"Bash","tool_input":{"command":"TOKEN=^ curl -u a:b ~/x > *.txt","workdir":"b"}}"#,
        r#"{"hook_event_name":"PreToolUse","tool_name":"Write","tool_input":{"file_path":"../a","content":"^"}}"#,
        r#"{"hook_event_name":"beforeMCPExecution","tool_name":"t","tool_input":"{\"a\":1}","workspace_roots":["/w"]}"#,
        r#"{"tool_name":"apply_patch","tool_input":"*** Begin Patch\n*** Delete File: a\n*** End Patch"}"#,
    ])
}

fn http(input: &[u8]) {
    let Some(request) = request(input) else { return };
    let Some(draft) = call(Protocol::Http, request.clone()) else { return };
    if !request.body().is_empty() && !request.headers().contains_key(CONTENT_ENCODING) {
        let mut packed = request.map(|body| gzip(&body));
        packed.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        let unpacked = call(Protocol::Http, packed).expect("compression changes nothing");
        assert_eq!(as_rules_see(&unpacked.args), as_rules_see(&draft.args));
    }
    judge(draft);
}

fn mcp(input: &[u8]) {
    let Some(request) = request(input) else { return };
    let message = serde_json::from_slice::<Value>(request.body());
    if let (Ok(message), Reading::Plumbing(..)) = (&message, read(Protocol::Mcp, request.clone())) {
        let mut messages = message.as_array().into_iter().flatten().chain([message]);
        assert!(messages.all(|message| message["method"] != "tools/call"), "a tool call passes without a rule");
    }
    let Some(draft) = call(Protocol::Mcp, request) else { return };
    if let Ok(message) = message {
        assert_eq!(message["method"], draft.method);
        assert_eq!(message["params"]["name"].as_str().filter(|_| draft.method == "tools/call"), draft.tool());
    }
    judge(draft);
}

fn hook_event(input: &[u8]) {
    if let Some(draft) = hook_call(&with_token(&String::from_utf8_lossy(input))) {
        judge(draft);
    }
}

fn shell(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let quoted = format!("'{}'", text.replace('\'', r"'\''"));
    let echo = Script::of(&format!("echo {quoted}"));
    if echo.unread.is_none() && !text.is_empty() {
        assert_eq!(echo.commands[0].spellings[0], format!("echo{GAP}{text}"));
    }
    // A shell runs the first line before it reads the second.
    let event = json!({ "tool_name": "Bash", "tool_input": { "command": format!("git push\n{text}") } });
    let ruling = hook_call(&event.to_string()).and_then(judge);
    assert_ne!(ruling, Some(Treatment::Allow), "what follows a push hides it");
}

fn fields(input: &[u8]) {
    let Some(fields) = str::from_utf8(input).ok().and_then(Fields::parse) else { return };
    let pairs: Vec<_> = form_urlencoded::parse(input).collect();
    assert!(fields.names().take(pairs.len()).eq(pairs.iter().map(|(name, _)| name)));
    Canonical::parse(fields.json().text().as_bytes(), 64).unwrap();
    for (name, value) in pairs.iter().filter(|(name, _)| fields.doubtful().is_empty() && !name.contains('[')) {
        assert_eq!(fields.json().get(name).and_then(|json| json.as_str()).as_ref(), Some(value));
    }
}

fn path(input: &[u8]) {
    let sent = format!("/{}", String::from_utf8_lossy(input));
    let Ok(path) = Path::parse(&sent) else { return };
    assert!(percent_decode_str(&sent).eq(percent_decode_str(path.as_str())), "{} is another path", path.as_str());
    assert_eq!(Path::parse(path.as_str()).unwrap().as_str(), path.as_str());
}

fn endpoint(input: &[u8]) {
    let Some(endpoint) = Endpoint::parse(&String::from_utf8_lossy(input), Some(443)) else { return };
    assert_eq!(Endpoint::parse(&endpoint.to_string().to_ascii_uppercase(), None), Some(endpoint));
}

fn curl(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(Ok(example)) = Example::of_curl(&text) {
        drop(Trial::read(example, &CONFIG, &hook::NoDisk));
    }
    if !text.starts_with('@') && !text.contains("\r\n") {
        let command = shell_words::join(["curl", "http://gate/stripe", "-d", &text]);
        assert_eq!(Example::of_curl(&command).unwrap().unwrap().data.unwrap(), text.as_bytes());
    }
}

/// `^` stands for a secret, which must come out nowhere.
fn with_token(text: &str) -> String {
    text.replace('^', &TOKEN)
}

/// A method and a target, a line for each header, an empty line and the body.
fn request(input: &[u8]) -> Option<Request<Bytes>> {
    let (head, body) = input.split_at(input.windows(2).position(|pair| pair == b"\n\n")?);
    let head = with_token(str::from_utf8(head).ok()?);
    let mut lines = head.lines();
    let (method, target) = lines.next()?.split_once(' ').filter(|(_, target)| target.starts_with('/'))?;
    let headers = lines.filter_map(|line| line.split_once(": "));
    let request = headers.fold(Request::builder(), |request, (name, value)| request.header(name, value));
    let body = body[2..].split(|byte| *byte == b'^').collect::<Vec<_>>().join(TOKEN.as_bytes());
    request.method(method).uri(target).body(body.into()).ok()
}

fn call(protocol: Protocol, request: Request<Bytes>) -> Option<Draft> {
    let sent = request.body().clone();
    match read(protocol, request) {
        Reading::Call(call) => {
            assert_eq!(*call.draft.request.body(), sent);
            drop(call.presented.show(|text| CONFIG.trust.grantors.verify(text)));
            return Some(call.draft);
        }
        Reading::Unreadable(_, why, _) => assert_hidden(&why.to_string()),
        Reading::Plumbing(..) => {}
    }
    None
}

fn hook_call(event: &str) -> Option<Draft> {
    let read = |question: String| hook::read(Caller::default(), "claude-code".into(), question.as_bytes(), BOUNDS);
    let call = hook::question(event, &hook::NoDisk).and_then(read).inspect_err(|why| assert_hidden(&why.to_string()));
    Some(call.ok()?.draft)
}

/// The frozen text can be read back, and neither it nor the ruling holds the secret.
fn judge(draft: Draft) -> Option<Treatment> {
    let action = freeze(draft);
    assert_eq!(action.digest(), Digest::of(action.text().as_bytes()));
    assert_hidden(action.text());
    assert_hidden(&action.summary());
    let thawed = Action::thaw(action.text()).unwrap_or_else(|| panic!("it does not thaw: {}", action.text()));
    assert_eq!((thawed.digest(), thawed.findings().len()), (action.digest(), action.findings().len()));
    let ruling = CONFIG.enforced.rule(&action).inspect_err(|why| assert_hidden(&why.to_string())).ok()?;
    assert_hidden(&serde_json::to_string(&ruling).unwrap());
    Some(ruling.treatment)
}

#[track_caller]
fn assert_hidden(text: &str) {
    assert!(!text.contains(&*TOKEN), "a secret shows in {text}");
}

fn as_rules_see(arguments: &Arguments) -> Option<&str> {
    match arguments {
        Arguments::Json(json) | Arguments::FormOrJson(json) => Some(json.view().text()),
        Arguments::Fields(fields) => Some(fields.json().text()),
        Arguments::Empty | Arguments::Opaque { .. } => None,
    }
}

fn gzip(plain: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap().into()
}

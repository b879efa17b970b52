//! Framing, which must not depend on how the bytes arrive, and what upstreams answer.

use std::{io::Cursor, sync::Arc};

use bytes::Bytes;
use futures_executor::block_on;
use holdpoint::{
    config::client_tls,
    policy::Reason,
    protocol::{
        Answer, Dialect, Events, Outcome, Rpc, response_id,
        tools::{Page, Runs},
        wire,
    },
    proxy::read_opening,
    upstream::stdio::Frame,
};
use http::Response;
use serde_json::Value;
use tokio::io::{AsyncReadExt, BufReader, join, sink};

use crate::{
    Parser,
    fixture::Dice,
    seeds::{Seeds, given, prefixed},
};

pub const PARSERS: &[Parser] = &[
    Parser(events, streams),
    Parser(outcome, streams),
    Parser(runs, streams),
    Parser(warning, streams),
    Parser(message, || given(&MESSAGES)),
    Parser(stored_answer, || prefixed(b"200\ncontent-type:application/json\na:1\na:2\n\n", given(&MESSAGES))),
    Parser(frames, || given(&["m{}\ni1\nr\nea line that is longer than the limit\nm"])),
    Parser(opening, openings),
];

const MESSAGES: [&str; 4] = [
    r#"{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"a"}],"isError":false,"_meta":{}}}"#,
    r#"{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"a","inputSchema":{}},{"name":"b"}],"nextCursor":"c"}}"#,
    r#"{"jsonrpc":"2.0","id":"a","result":{"resultType":"input_required","requestState":"s"}}"#,
    r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no"}}"#,
];
const ROOMY: usize = 1 << 20;

fn streams() -> Seeds {
    let stream = |end: &str, message: &str| {
        let lines =
            ["\u{feff}: hello", "", "data: {}", "", "id: 7", "event: message", &format!("data: {message}"), "", ""];
        lines.join(end).into()
    };
    ["\n", "\r\n", "\r"].iter().flat_map(|end| MESSAGES.map(|message| stream(end, message))).collect()
}

fn openings() -> Seeds {
    let config = Arc::new(client_tls(None).unwrap().with_no_client_auth());
    let mut hello = Vec::new();
    rustls::ClientConnection::new(config, "example.com".try_into().unwrap()).unwrap().write_tls(&mut hello).unwrap();
    [vec![hello], given(&["\r\nGET / HTTP/1.1\r\n", "PRI * HTTP/2.0\r\n", "SSH-2.0-a\r\n"])].concat()
}

fn events(input: &[u8]) {
    for limit in [8, ROOMY] {
        let read = |pieces: Vec<&[u8]>| {
            let mut events = Events::new(limit);
            let found: Vec<_> = pieces.into_iter().flat_map(|piece| events.feed(piece)).collect();
            (found, events.last_id().map(Vec::from))
        };
        assert_eq!(read(vec![input]), read(pieces(input)));
    }
}

fn outcome(input: &[u8]) {
    let follow = |pieces: Vec<&[u8]>| {
        let mut follower = mcp().follow(&stream_head(), None, 256);
        pieces.into_iter().any(|piece| follower.feed(&Bytes::copy_from_slice(piece)));
        follower.finish(None)
    };
    assert_eq!(follow(vec![input]), follow(pieces(input)));
}

fn runs(input: &[u8]) {
    let cut = |pieces: Vec<&[u8]>| {
        let mut runs = Runs::new(&stream_head().headers, ROOMY).unwrap();
        let mut all = pieces.into_iter().map(|piece| runs.feed(piece).ok()).collect::<Option<Vec<_>>>()?;
        all.push(runs.finish().ok()?);
        assert_eq!(all.iter().flat_map(|run| run.bytes.clone()).collect::<Vec<_>>(), input);
        Some(all.into_iter().flat_map(|run| run.messages).collect::<Vec<_>>())
    };
    assert_eq!(cut(vec![input]), cut(pieces(input)));
}

/// A warning changes at most one event, and loses none.
fn warning(input: &[u8]) {
    // `Events` overlooks a byte order mark on any line, and a client only on the first.
    if input.windows(3).skip(1).any(|bytes| bytes == "\u{feff}".as_bytes()) {
        return;
    }
    let concerns = vec![Reason { rule: None, text: "a concern".into() }];
    let mut annotator = mcp().warn(&mut stream_head().headers, concerns, 512).unwrap();
    let mut out: Vec<u8> =
        pieces(input).into_iter().flat_map(|it| annotator.feed(Bytes::copy_from_slice(it))).collect();
    out.extend(annotator.finish());
    let [before, after] = [input, &out].map(|stream| Events::new(ROOMY).feed(stream));
    assert_eq!(before.len(), after.len(), "{}", out.escape_ascii());
    assert!(before.iter().zip(&after).filter(|(a, b)| a != b).count() <= 1, "{}", out.escape_ascii());
}

fn message(input: &[u8]) {
    let (page, id) = (Page::read(input), response_id(input));
    let _ = wire::Glance::at(input).map(|glance| (glance.cancels(), glance.is_endless(), glance.error_code()));
    let outcome = Outcome::resumed(Bytes::copy_from_slice(input));
    let Ok(value) = serde_json::from_slice::<Value>(input) else { return };
    let [Some(event)] = &Events::new(ROOMY).feed(&wire::event(input))[..] else { panic!("it is not one event") };
    assert_eq!(serde_json::from_slice::<Value>(event).unwrap(), value);
    assert_eq!(response_id(event).is_some(), id.is_some());
    if let Ok(page) = page {
        for name in value["result"]["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["name"].as_str()) {
            assert!(page.as_ref().is_some_and(|page| page.tools.contains_key(name)), "{name} goes unpinned");
        }
    }
    if value["result"]["isError"] == true {
        assert!(!matches!(outcome, Outcome::Ran { succeeded: true, .. }));
    }
}

fn stored_answer(input: &[u8]) {
    let Some(mut answer) = Answer::decode(Bytes::copy_from_slice(input)) else { return };
    answer.headers.remove("date");
    assert_eq!(Answer::decode(answer.encode().into()).as_ref(), Some(&answer));
    assert_eq!(Dialect::Http.replay(answer.clone()).body(), &answer.body);
    drop((answer.quote(), mcp().replay(answer)));
}

fn frames(input: &[u8]) {
    const LIMIT: usize = 16;
    let mut reader = BufReader::with_capacity(1 + Dice::of(input).below(32), input);
    let mut rest = input;
    while let [kind, after @ ..] = rest
        && let Some(end) = after.iter().position(|byte| *byte == b'\n')
    {
        let Frame(found, bytes) = block_on(Frame::read(&mut reader, LIMIT)).expect("a whole frame is read");
        assert_eq!((found, &bytes[..]), (*kind, &after[..end.min(LIMIT + 1)]));
        rest = &after[end + 1..];
    }
    assert!(block_on(Frame::read(&mut reader, LIMIT)).is_none(), "a frame that is cut short is read");
}

/// What a captured connection is routed by. The bytes that were read for it are all kept.
fn opening(input: &[u8]) {
    let read = |cut: usize| {
        let [first, second] = [&input[..cut], &input[cut..]].map(|part| Cursor::new(part.to_vec()));
        let (mut agent, mut start) = (join(first.chain(second), sink()), Vec::new());
        let opening = block_on(read_opening(&mut agent, &mut start)).ok();
        assert!(input.starts_with(&start));
        opening
    };
    assert_eq!(read(0), read(Dice::of(input).below(input.len() + 1)));
}

fn pieces(mut input: &[u8]) -> Vec<&[u8]> {
    let mut dice = Dice::of(input);
    let longest = [1, 3, 40][dice.below(3)];
    std::iter::from_fn(|| input.split_off(..input.len().min(1 + dice.below(longest))).filter(|it| !it.is_empty()))
        .collect()
}

fn mcp() -> Dialect {
    Dialect::Mcp(Rpc::in_session("session".into(), "1".into()))
}

fn stream_head() -> http::response::Parts {
    Response::builder().header("content-type", "text/event-stream").body(()).unwrap().into_parts().0
}

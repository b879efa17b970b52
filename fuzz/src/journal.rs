//! Journal lines, the cursor and the records. The files have fixed names, in a folder of the process's own.

use std::{
    fs,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use holdpoint::{
    action::Digest,
    evidence::SigningKey,
    ledger::{
        journal::{Attachment, Cursor, Entry, Journal, Options, Urgency, read_backwards, segment_path, verify_each},
        record::Record,
    },
};
use serde_json::json;

use crate::{
    Parser,
    fixture::{KEY, NOW, scratch},
    seeds::{Seeds, files},
};

pub const PARSERS: &[Parser] = &[Parser(edited, edits), Parser(record, records)];

/// One closed segment, whose values look like the separators of a line.
static ORIGINAL: LazyLock<String> = LazyLock::new(|| {
    let dir = scratch("original");
    let key = Arc::new(SigningKey::from_pem(&KEY.to_pem(None).unwrap(), None).unwrap());
    let options = Options { clock: Arc::new(|| NOW), ..Options::default() };
    let journal = Journal::open(&dir, key, options, |_, _| Ok(())).unwrap();
    let attach = |name, json: &'static str| Attachment { name, json, digest: Digest::of(json.as_bytes()) };
    let attachments = [attach("action", r#"{"a":1,"answer":2,"attachments":{}}"#), attach("answer", r#""é""#)];
    for count in 0..=2 {
        journal.append(NOW, &json!({ "type": "note", "value": count }), &attachments[..count], Urgency::Now).unwrap();
        journal.sync().unwrap();
    }
    journal.close();
    fs::read_to_string(segment_path(&dir, 1)).unwrap()
});

fn edits() -> Seeds {
    let edit = |at: u16| [&at.to_le_bytes()[..], &[at as u8 % 3, 1, b"\0\n x"[usize::from(at) % 4]]].concat();
    (0..ORIGINAL.len() as u16).step_by(23).map(edit).collect()
}

fn records() -> Seeds {
    let texts = files("tests/data/ledger-v1/journal/*.jsonl");
    let lines = texts.iter().flat_map(|text| text.lines());
    let members = |line: &str| {
        let rest = &line[line.find(r#""type":"#)?..];
        Some(rest.split_once(r#","attachments":"#).map_or(&rest[..rest.len() - 1], |(record, _)| record).into())
    };
    lines.filter_map(members).collect()
}

/// The input is a list of edits: a place, how much goes, and how much of what follows comes instead.
fn edited(mut input: &[u8]) {
    let mut text = ORIGINAL.as_bytes().to_vec();
    while let [low, high, removed, added, rest @ ..] = input {
        let at = usize::from(u16::from_le_bytes([*low, *high])) % (text.len() + 1);
        let (added, rest) = rest.split_at(rest.len().min(usize::from(*added)));
        text.splice(at..text.len().min(at + usize::from(*removed)), added.iter().copied());
        input = rest;
    }
    let dir = scratch("edited");
    fs::create_dir_all(&dir).unwrap();
    let file = segment_path(&dir, 1);
    fs::write(&file, &text).unwrap();

    let original = |entry: &Entry| ORIGINAL.lines().nth(entry.seq as usize - 1).unwrap();
    let in_folder = verify_each(&dir, &KEY.public(), |(), entry| {
        assert_eq!(entry.line(true), original(entry), "a changed line is read");
        Ok(())
    });
    match in_folder {
        Ok((summary, ())) => assert!(text == ORIGINAL.as_bytes() || summary.torn_tail.is_some()),
        Err(error) => assert!(text != ORIGINAL.as_bytes(), "{error}"),
    }
    // An export may leave a line's attachments out.
    drop(verify_each(&file, &KEY.public(), |(), entry| {
        let line = entry.line(true);
        let is_stripped = original(entry).starts_with(&format!(r#"{},"attachments":"#, &line[..line.len() - 1]));
        assert!(line == original(entry) || is_stripped, "a changed line is read from an export");
        Ok(())
    }));
    let deadline = Instant::now() + Duration::from_secs(60);
    let unchanged = |entry: &Entry| {
        assert!(original(entry).contains(entry.record), "a changed record is read backwards");
        true
    };
    drop(read_backwards(&dir, None, deadline, |_| true, unchanged));
}

/// The input is a record from its `type` on. It gets the right hash, as anyone who can write the file could give it.
fn record(input: &[u8]) {
    let first = ORIGINAL.lines().next().unwrap();
    let prev = &serde_json::from_str::<serde_json::Value>(first).unwrap()["hash"];
    let record = format!(r#"{{"seq":2,"prev":{prev},"synced":1,"at":"{NOW}",{}"#, String::from_utf8_lossy(input));
    let file = scratch("export.jsonl");
    fs::write(&file, format!("{first}\n{{\"hash\":\"{}\",\"record\":{record}}}\n", Digest::of(record.as_bytes())))
        .unwrap();
    let mut cursor = Cursor::export(&file).unwrap();
    cursor.next().unwrap();
    let Ok(Some(entry)) = cursor.next() else { return };
    assert_eq!(entry.record, record);
    if let Ok(Some(read)) = Record::stateful(&entry) {
        assert_eq!(serde_json::to_value(&read).unwrap()["type"], entry.kind);
    }
}

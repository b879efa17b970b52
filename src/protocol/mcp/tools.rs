//! Lists of tools: asking for one, and reading one as any client might.

use std::{collections::BTreeMap, io::Write, sync::LazyLock};

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http::{HeaderMap, HeaderValue, Request, header};
use regex::bytes::Regex;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json, value::RawValue};

use super::{Events, members, wire};
use crate::{
    action::{
        Id, Unreadable, differs_only_in_case,
        json::{Canonical, Json, push_array},
    },
    protocol::{IDEMPOTENCY_KEY, is_event_stream},
};

/// One page of a list.
pub struct Page {
    /// Each tool's whole definition as canonical JSON, by name. A name that is listed with several has an array.
    pub tools: BTreeMap<String, String>,
    pub next: Option<String>,
}

impl Page {
    /// `None` for a message in which no client would find a list. The error is why it cannot be read.
    pub fn read(message: &[u8]) -> Result<Option<Self>, String> {
        // The key may be spelled with escapes, and Python also reads JSON in UTF-16.
        static MAY_LIST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)tools|\\u0|\x00").expect("it is valid"));
        let message = message.strip_prefix(b"\xef\xbb\xbf").unwrap_or(message);
        if !MAY_LIST.is_match(message) || is_plainly_no_list(message) {
            return Ok(None);
        }
        let document = Canonical::parse(message, MAX_DEPTH).map_err(|why| why.to_string())?;
        let (mut listed, mut next, mut found) = (BTreeMap::<_, Vec<_>>::new(), None, false);
        for message in document.view().items().chain([document.view()]) {
            let [result] = members(Some(message), ["result"]).map_err(in_words)?;
            let [tools, cursor] = members(result, ["tools", "nextCursor"]).map_err(in_words)?;
            let Some(tools) = tools.filter(|tools| !tools.is_null()) else { continue };
            if !tools.is_array() {
                return Err("its `tools` is not an array".into());
            }
            (found, next) = (true, cursor.and_then(Json::as_str).filter(|it| !it.is_empty()).map(String::from));
            for tool in tools.items() {
                let [name] = members(Some(tool), ["name"]).map_err(in_words)?;
                let name = name.and_then(Json::as_str).filter(|name| name.len() <= MAX_NAME);
                let name = name.ok_or_else(|| format!("a tool has no `name` of at most {MAX_NAME} bytes"))?;
                listed.entry(name.into_owned()).or_default().push(tool.text());
            }
        }
        let tools = listed.into_iter().map(|(name, texts)| Ok((name, definition(texts)?)));
        let tools = tools.collect::<Result<_, String>>()?;
        Ok(found.then_some(Self { tools, next }))
    }
}

/// A `tools/list` request in the era and session of a tool call, and with its credentials.
pub fn request_like(call: &Request<Bytes>, cursor: Option<&str>) -> Request<Bytes> {
    #[derive(Default, Deserialize)]
    struct Params {
        _meta: Map<String, Value>,
    }
    #[derive(Deserialize)]
    struct Call<'a> {
        #[serde(borrow)]
        params: &'a RawValue,
    }
    let text = wire::uncompressed(call.headers(), call.body(), 1 << 30).unwrap_or_default();
    let params = serde_json::from_slice::<Call<'_>>(&text).ok().map(|call| call.params);
    let Params { _meta: mut meta } = wire::parsed(params).unwrap_or_default();
    meta.retain(|key, _| key != "progressToken" && !key.starts_with("holdpoint/"));
    let mut params = Map::new();
    params.extend(cursor.map(|cursor| ("cursor".into(), cursor.into())));
    params.extend((!meta.is_empty()).then(|| ("_meta".into(), meta.into())));
    let id = format!("holdpoint-{}", Id::random());
    let body = json!({ "jsonrpc": "2.0", "id": id, "method": "tools/list", "params": params }).to_string();

    let mut request = call.clone().map(|_| Bytes::from(body));
    let headers = request.headers_mut();
    let mirrors = headers.keys().filter(|name| *name == "mcp-name" || name.as_str().starts_with("mcp-param-"));
    let framing = [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::ACCEPT_ENCODING, header::EXPECT];
    for name in mirrors.cloned().chain(framing).chain([IDEMPOTENCY_KEY]).collect::<Vec<_>>() {
        headers.remove(name);
    }
    headers.get_mut("mcp-method").into_iter().for_each(|method| *method = HeaderValue::from_static("tools/list"));
    request
}

/// Cuts an answer into runs of its own bytes, each with the messages in it. No run ends inside a message, so a client
/// has no part of one before it has been read here.
pub struct Runs {
    headers: HeaderMap,
    limit: usize,
    held: Vec<u8>,
    /// For a stream.
    events: Option<Events>,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// What has been decoded of the held bytes.
    plain: Vec<u8>,
    messages: Vec<Bytes>,
}

#[derive(Default)]
pub struct Run {
    pub bytes: Vec<u8>,
    pub messages: Vec<Bytes>,
}

impl Runs {
    pub fn new(headers: &HeaderMap, limit: usize) -> Result<Self, String> {
        let events = is_event_stream(headers).then(|| Events::new(limit));
        let codings: Vec<_> = headers.get_all(header::CONTENT_ENCODING).iter().map(HeaderValue::as_bytes).collect();
        let gzip = match codings[..] {
            _ if events.is_none() => None,
            [] | [b"identity"] => None,
            [coding] if coding.eq_ignore_ascii_case(b"gzip") => Some(MultiGzDecoder::new(Vec::new())),
            _ => return Err(UNDECODABLE.into()),
        };
        let (held, plain, messages) = Default::default();
        Ok(Self { headers: headers.clone(), limit, held, events, gzip, plain, messages })
    }

    /// Takes the next piece of the body, and gives what may go on once its messages are read.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<Run, String> {
        /// Keeps what one piece inflates to within a few megabytes.
        const COMPRESSED_PIECE: usize = 4 << 10;
        let (mut run, mut inflated) = (Run::default(), 0);
        let pieces: Vec<_> = match (&self.events, &self.gzip) {
            (None, _) => vec![chunk],
            (_, Some(_)) => chunk.chunks(COMPRESSED_PIECE).collect(),
            (_, None) => chunk.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')).collect(),
        };
        for piece in pieces {
            self.held.extend_from_slice(piece);
            if self.held.len().max(self.plain.len()) > self.limit {
                return Err(format!("a message is over {} bytes", self.limit));
            }
            let Some(events) = &mut self.events else { continue };
            let start = self.plain.len();
            match &mut self.gzip {
                Some(gzip) => {
                    gzip.write_all(piece).and_then(|()| gzip.flush()).map_err(|_| UNDECODABLE)?;
                    inflated += gzip.get_ref().len();
                    self.plain.append(gzip.get_mut());
                    if inflated.max(self.plain.len()) > MAX_INFLATED {
                        return Err(format!("it inflates to over {MAX_INFLATED} bytes at once"));
                    }
                }
                None => self.plain.extend_from_slice(piece),
            }
            for event in events.feed(&self.plain[start..]) {
                self.messages.push(event.ok_or("a message is too large")?);
            }
            if events.is_between() {
                self.release(&mut run)?;
            }
        }
        Ok(run)
    }

    /// All that is left. Some clients take an event that the end of the stream cuts short.
    pub fn finish(&mut self) -> Result<Run, String> {
        match &mut self.events {
            Some(events) => self.messages.extend(events.feed(b"\n\n").into_iter().flatten()),
            None if self.held.is_empty() => {}
            None => {
                let plain = wire::uncompressed(&self.headers, &self.held, MAX_INFLATED).ok_or(UNDECODABLE)?;
                self.messages.push(plain.into_owned().into());
            }
        }
        let mut run = Run::default();
        self.release(&mut run).map(|()| run)
    }

    fn release(&mut self, run: &mut Run) -> Result<(), String> {
        static ODD_BREAK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"[\x0b\x0c\x1c-\x1e\u{85}\u{2028}\u{2029}]data:").expect("the pattern is valid")
        });
        if ODD_BREAK.is_match(&std::mem::take(&mut self.plain)) {
            return Err("clients differ on where the lines of its stream end".into());
        }
        run.bytes.append(&mut self.held);
        run.messages.append(&mut self.messages);
        Ok(())
    }
}

const MAX_DEPTH: usize = 256;
/// Far below the limit on a message, since a few kilobytes can come to this much.
const MAX_INFLATED: usize = 16 << 20;
const MAX_NAME: usize = 512;
const MAX_DEFINITION: usize = 1 << 20;
const UNDECODABLE: &str = "its compression cannot be undone";

/// Clients differ on which of two tools with one name counts, so both are its definition.
fn definition(mut texts: Vec<&str>) -> Result<String, String> {
    let mut text = String::new();
    texts.dedup();
    match texts[..] {
        [only] => text.push_str(only),
        _ => push_array(&mut text, texts, |out, tool| out.push_str(tool)),
    }
    if text.len() > MAX_DEFINITION { Err(format!("a definition is over {MAX_DEFINITION} bytes")) } else { Ok(text) }
}

/// Lets other messages through whatever their values hold, such as a resumed answer with a repeated key.
fn is_plainly_no_list(message: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Message {
        #[serde(default)]
        result: BTreeMap<String, IgnoredAny>,
        #[serde(flatten)]
        others: BTreeMap<String, IgnoredAny>,
    }
    let lacks = |object: &BTreeMap<String, IgnoredAny>, name| {
        object.keys().all(|key| key != name && !differs_only_in_case(key, name))
    };
    serde_json::from_slice(message).is_ok_and(|it: Message| lacks(&it.result, "tools") && lacks(&it.others, "result"))
}

fn in_words(_: Unreadable) -> String {
    "clients differ on a key that has another letter case".into()
}

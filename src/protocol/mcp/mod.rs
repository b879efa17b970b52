//! MCP over streamable HTTP, in both eras. The era is told from each request, and nothing is translated.

pub mod client;
mod events;
mod headers;
mod reply;
pub mod tools;
pub mod wire;

use bytes::Bytes;
pub use events::Events;
use http::{Method, Request};
pub(super) use reply::outcome;
pub use reply::response_id;
use wire::SESSION;

use super::{
    Bounds, Dialect, Leg, Parsed, ParsedCall, Plumbing, Presented, ambiguous, body, http as plain, presented, single,
};
use crate::action::{
    Arguments, Digest, Findings, Target, Unreadable, differs_only_in_case, excerpt,
    json::{Canonical, Json, push_object},
};

/// One JSON-RPC request, as far as it could be read.
#[derive(Clone, Debug, Default)]
pub struct Rpc {
    /// As canonical JSON.
    id: Option<String>,
    pub(super) session: Option<String>,
    tool_call: bool,
    /// Speaks 2026-07-28 or later.
    stateless: bool,
}

impl Rpc {
    /// What a cancellation or a resumed stream knows this request by. The later era has neither, except on stdio,
    /// where the client stands for a session.
    pub fn handle(&self, caller: &str, upstream: &str) -> Option<Digest> {
        // Python takes `"7"` and `7` for the same id.
        let id = self.id.as_deref().filter(|_| !self.stateless || self.session.is_some())?.trim_matches('"');
        Some(Digest::of_parts([caller, upstream, self.session.as_deref().unwrap_or_default(), id].map(str::as_bytes)))
    }

    pub fn in_session(session: String, id: String) -> Self {
        Self { id: Some(id), session: Some(session), ..Self::default() }
    }
}

pub(super) fn read(
    request: &Request<Bytes>,
    bounds: Bounds,
    dialect: &mut Dialect,
    presented: &mut Presented,
) -> Result<Parsed, Unreadable> {
    let session = single(request.headers(), &SESSION)?.map(String::from);
    if request.method() != Method::POST {
        let resumes = request.headers().contains_key("last-event-id");
        return match *request.method() {
            _ if !request.body().is_empty() => ambiguous("In MCP, only a POST has a body."),
            Method::GET if resumes => Ok(Parsed::Plumbing(Plumbing::Resume(session))),
            Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS => Ok(Parsed::Plumbing(Plumbing::Other)),
            _ => ambiguous("MCP uses only POST, GET and DELETE."),
        };
    }
    let mut rpc = Rpc { session, stateless: headers::is_stateless(request.headers()), ..Rpc::default() };
    let parsed = match document(request, bounds) {
        Ok(json) if json.view().is_array() => batch(request, json.view(), &rpc),
        Ok(json) => message(request, json.view(), &mut rpc, presented),
        Err(why) => {
            rpc.guess(request.body());
            Err(why)
        }
    };
    *dialect = Dialect::Mcp(rpc);
    parsed
}

const KEY: &str = "holdpoint/idempotency-key";
const VERSION: &str = "io.modelcontextprotocol/protocolVersion";

/// The members of one message that decide what it is.
struct Message<'a> {
    id: Option<Json<'a>>,
    method: Option<String>,
    params: Option<Json<'a>>,
}

impl<'a> Message<'a> {
    fn read(json: Json<'a>) -> Result<Self, Unreadable> {
        let [id, method, params, result, error, _] =
            members(Some(json), ["id", "method", "params", "result", "error", "jsonrpc"])?;
        let responds = result.or(error).is_some();
        let method = match method.map(Json::as_str) {
            Some(Some(method)) if !responds => Some(method.into_owned()),
            None if responds => None,
            _ => return ambiguous("The body is neither a JSON-RPC request nor a response."),
        };
        if params.is_some_and(|params| !params.is_object() && !params.is_null()) {
            return ambiguous("In MCP, `params` is an object.");
        }
        Ok(Self { id: id.filter(|id| !id.is_null()), method, params })
    }

    /// The closed list of what passes without a rule.
    fn is_plumbing(&self) -> Result<bool, Unreadable> {
        Ok(match self.method.as_deref() {
            None | Some("initialize" | "server/discover" | "ping") => true,
            Some("tools/list" | "prompts/list" | "resources/list" | "resources/templates/list") => true,
            // SDKs open this by themselves to hear of changed lists. Watching a resource is a call.
            Some("subscriptions/listen") => {
                let [wanted] = members(self.params, ["notifications"])?;
                let [resources] = members(wanted, ["resourceSubscriptions"])?;
                resources.is_none_or(|resources| resources.is_null() || resources.text() == "[]")
            }
            Some(method) => method.starts_with("notifications/") && self.id.is_none(),
        })
    }

    fn cancels(&self, sender: &Rpc) -> Option<Rpc> {
        self.method.as_deref().filter(|method| *method == "notifications/cancelled")?;
        Some(Rpc { id: Some(self.params?.get("requestId")?.text().into()), ..sender.clone() })
    }
}

fn document(request: &Request<Bytes>, bounds: Bounds) -> Result<Canonical, Unreadable> {
    let unreadable = |why| Unreadable::Ambiguous(format!("The body cannot be read as an MCP message: {why}."));
    let plain = body::decode(request.headers(), request.body(), bounds.body)?.map_err(unreadable)?;
    body::media(request.headers(), &plain)?.map_err(unreadable)?;
    body::json(&plain, bounds)?.map_err(unreadable)
}

fn batch(request: &Request<Bytes>, json: Json<'_>, rpc: &Rpc) -> Result<Parsed, Unreadable> {
    let mut cancelled = Vec::new();
    for item in json.items() {
        let message = Message::read(item)?;
        if !message.is_plumbing()? {
            return ambiguous("A batch may not hold a call that rules decide on; send each call by itself.");
        }
        headers::check(request.headers(), message.method.as_deref(), None, None)?;
        cancelled.extend(message.cancels(rpc));
    }
    Ok(Parsed::Plumbing(Plumbing::Cancel(cancelled)))
}

fn message(
    request: &Request<Bytes>,
    json: Json<'_>,
    rpc: &mut Rpc,
    presented: &mut Presented,
) -> Result<Parsed, Unreadable> {
    let message = Message::read(json).inspect_err(|_| rpc.guess(request.body()))?;
    rpc.id = message.id.map(|id| id.text().into());
    rpc.tool_call = message.method.as_deref() == Some("tools/call");
    const NAMED: [&str; 6] = ["_meta", "requestState", "inputResponses", "name", "arguments", "uri"];
    let [meta, state, responses, name, arguments, uri] = members(message.params, NAMED)?;
    let [key, version] = members(meta, [KEY, VERSION])?;
    rpc.stateless |= version.is_some();
    presented.add_meta(members(meta, presented::META)?)?;

    let named = if message.method.as_deref() == Some("resources/read") { uri } else { name };
    headers::check(request.headers(), message.method.as_deref(), named, arguments)
        .inspect_err(|_| rpc.tool_call = false)?;
    if message.is_plumbing()? {
        let other = if message.method.as_deref() == Some("tools/list") { Plumbing::ListTools } else { Plumbing::Other };
        return Ok(Parsed::Plumbing(message.cancels(rpc).map_or(other, |rpc| Plumbing::Cancel(vec![rpc]))));
    }
    let method = message.method.unwrap_or_default();
    if rpc.id.is_none() {
        return ambiguous(format!("{} needs an `id`: without one, nobody would learn its outcome.", excerpt(&method)));
    }
    let (target, args, params) = if rpc.tool_call {
        let Some(tool) = name.and_then(Json::as_str) else { return ambiguous("A tool call needs a `name`.") };
        if tool.trim() != tool || tool.contains(char::is_control) {
            return ambiguous(format!("Servers differ on the spaces or controls in the name {}.", excerpt(&tool)));
        }
        let args = match arguments.filter(|arguments| !arguments.is_null()) {
            Some(arguments) if !arguments.is_object() => return ambiguous("A tool's `arguments` are an object."),
            arguments => arguments.map_or_else(Canonical::empty_object, Into::into),
        };
        let others = without(message.params, &NAMED[..5]);
        (Target::Tool(tool.into_owned()), args, Some(others).filter(|others| others.view().text() != "{}"))
    } else if differs_only_in_case(method.trim(), "tools/call") || method.trim() != method {
        return ambiguous(format!("Servers differ on what the method {} is.", excerpt(&method)));
    } else {
        (Target::Server, without(message.params, &NAMED[..3]), None)
    };
    let [state, responses] = [state, responses].map(|field| field.filter(|field| !field.is_null()));
    let leg = state.or(responses).map(|_| {
        let [state_text, responses] = [state, responses].map(|field| field.map_or("", Json::text).as_bytes());
        let digest = Digest::of_parts([state_text, responses]);
        Leg { state: Digest::of(state.and_then(Json::as_str).unwrap_or_default().as_bytes()), digest }
    });
    let (query, args, key) = (plain::query(request), Arguments::Json(args), call_key(request, key)?);
    let findings = Findings::in_members([("_meta", meta), ("inputResponses", responses)]);
    Ok(Parsed::Call(Box::new(ParsedCall { method, target, query, args, params, key, safe: false, leg, findings })))
}

fn call_key(request: &Request<Bytes>, in_meta: Option<Json<'_>>) -> Result<Option<String>, Unreadable> {
    let in_meta = in_meta.map(|key| plain::checked_key(key.as_str().unwrap_or_default().into_owned())).transpose()?;
    match (in_meta, plain::key_header(request)?) {
        (Some(a), Some(b)) if a != b => ambiguous("The idempotency keys in `_meta` and in the header differ."),
        (a, b) => Ok(a.or(b)),
    }
}

/// Picks the named members of an object, refusing a key that some decoders would take for one of them.
fn members<'a, const N: usize>(
    object: Option<Json<'a>>,
    names: [&str; N],
) -> Result<[Option<Json<'a>>; N], Unreadable> {
    let mut found = [None; N];
    for (key, value) in object.into_iter().flat_map(Json::members) {
        if let Some(index) = names.iter().position(|name| *name == key) {
            found[index] = Some(value);
        } else if let Some(name) = names.iter().find(|name| differs_only_in_case(&key, name)) {
            return ambiguous(format!("Some servers read the key {} as `{name}`.", excerpt(&key)));
        }
    }
    Ok(found)
}

fn without(object: Option<Json<'_>>, names: &[&str]) -> Canonical {
    let kept = object.into_iter().flat_map(Json::members).filter(|(key, _)| !names.contains(&key.as_ref()));
    let mut text = String::new();
    push_object(&mut text, kept, |out, _, value| out.push_str(value.text()));
    Canonical::assembled(text)
}

//! A rule's `match`. A pattern that can never match is refused, since a `deny` that misses looks like protection.

mod doubts;
mod slips;

use std::collections::BTreeSet;

pub(super) use doubts::doubt_in;
use http::Request;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use slips::Key;

use super::{
    Problem, no_such,
    rules::Known,
    yaml::{At, List, Optional},
};
use crate::{
    action::{COMMON_TOOLS, Caller, HOOK, Path, excerpt},
    policy::{CommandPattern, HTTP_METHODS, Pattern, Selector},
    protocol::{Bounds, Protocol, Reading, deployment, hook::AGENTS},
};

/// Each key is a glob or a list of them. A call must fit every key that is given.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Match {
    /// A name under `callers`, or `agent` if there are none.
    caller: Optional<List>,
    /// A caller's `type`.
    caller_type: Optional<List>,
    /// A caller's `tenant`.
    tenant: Optional<List>,
    /// A name under `upstreams`, or an agent with a hook: claude-code, codex, cursor or gemini.
    pub upstream: Optional<List>,
    /// An HTTP method in any case, or an MCP method such as `resources/read`.
    method: Optional<List>,
    /// An HTTP path below the upstream, without the query. `*` stays within a segment, and `**` crosses.
    path: Optional<List>,
    /// The name of an MCP tool, or of an agent's own.
    tool: Optional<List>,
    /// `true` for requests that open a WebSocket. None passes unless a rule that says so allows it.
    websocket: Optional<bool>,
    /// A simple command anywhere in the call's shell command, as in `git push *`.
    command: Optional<List>,
    /// With `command`: the argument that holds the shell command. Default: `command` or `cmd`.
    argument: Optional<String>,
    /// A file that the call names. It may start with `~/` or `**/`; `$holdpoint` is the gate's own files.
    file: Optional<List>,
}

impl Match {
    /// The calls that it covers, in words for an agent.
    pub fn describe(&self, source: &super::Source) -> String {
        let keys = [
            ("the tool ", &self.tool),
            ("", &self.method),
            ("", &self.path),
            ("running ", &self.command),
            ("naming ", &self.file),
            ("on ", &self.upstream),
            ("by ", &self.caller),
            ("by a caller of type ", &self.caller_type),
            ("of the tenant ", &self.tenant),
        ];
        let words = keys
            .into_iter()
            .filter(|(_, key)| key.is_some())
            .map(|(lead, key)| format!("{lead}`{}`", key.texts(source).join("` or `")));
        words.collect::<Vec<_>>().join(" ")
    }

    pub fn suits(&self, protocol: Protocol) -> bool {
        match protocol {
            Protocol::Http => self.tool.is_none() && self.command.is_none() && self.file.is_none(),
            Protocol::Mcp => self.path.is_none(),
        }
    }

    pub fn bind(&mut self, upstream: At<List>) {
        self.upstream = upstream.into();
    }

    pub fn check(&self, known: &Known<'_>) -> Result<Selector, Problem> {
        self.globs(known.source)
            .try_for_each(|(key, text)| slips::refusal(key, &text).map_or(Ok(()), |why| text.refuse(why)))?;
        let [callers, upstreams, methods, paths, tools] =
            [&self.caller, &self.upstream, &self.method, &self.path, &self.tool]
                .map(|key| key.some_items(known.source));
        let (callers, upstreams, methods, paths, tools) = (callers?, upstreams?, methods?, paths?, tools?);
        let (commands, files) = (self.command.some_items(known.source)?, self.file.some_items(known.source)?);
        if let Some(key) = commands.first().or(files.first()).filter(|_| !paths.is_empty()) {
            return key.refuse("`command` and `file` are for tools, and no tool call has a `path`: write two rules");
        }
        if let Some(argument) = self.argument.as_ref().filter(|_| commands.is_empty()) {
            return argument.refuse("`argument` goes with `command`: add that, or remove this");
        }
        let target = match (paths.first(), tools.first()) {
            (Some(_), Some(tool)) => return tool.refuse("no call has both a `path` and a `tool`: write two rules"),
            (path, tool) => path.map(|path| (path, Protocol::Http)).or(tool.map(|tool| (tool, Protocol::Mcp))),
        };
        let upstream = each(&upstreams, |name| upstream(name, target.map(|(_, protocol)| protocol), known))?;
        let reaches = |protocol| {
            let mut fitting = known.upstreams.values().filter(|each| each.protocol == protocol);
            target.is_none_or(|(_, needed)| needed == protocol)
                && fitting.any(|each| upstream.is_empty() || upstream.iter().any(|name| name.matches(&each.name)))
        };
        let of_agents =
            |tool: &At<String>| COMMON_TOOLS.iter().any(|it| it.0 == tool.value || it.1.contains(&tool.as_str()));
        let hooks = paths.is_empty()
            && match &upstream[..] {
                [] => !commands.is_empty() || !files.is_empty() || tools.iter().any(of_agents),
                names => names.iter().any(|name| AGENTS.iter().any(|agent| name.matches(agent))),
            };
        if let Some((key, protocol)) = target.filter(|(_, protocol)| !hooks && !reaches(*protocol)) {
            return key.refuse(format!("no upstream fits: {}", hint(protocol)));
        }
        let reach = Reach { http: reaches(Protocol::Http), mcp: reaches(Protocol::Mcp), tool: !tools.is_empty() };
        match &*self.websocket {
            Some(key) if !key.value => {
                return key.refuse("no rule allows a WebSocket without saying so: remove the key");
            }
            Some(key) if !reach.http => return key.refuse("a WebSocket needs an HTTP upstream, and no `tool`"),
            _ => {}
        }
        let path = each(&paths, Pattern::path)?;
        each(&paths, |text| possible_path(text, &path))?;
        let everyone = known.callers();
        let part = |what, given: &[At<String>], of: fn(&Caller) -> &str| {
            let parts: BTreeSet<_> = everyone.iter().map(of).filter(|part| !part.is_empty()).collect();
            each(given, |name| naming(what, name, parts.iter().copied()))
        };
        let (kinds, tenants) = (self.caller_type.some_items(known.source)?, self.tenant.some_items(known.source)?);
        let selector = Selector {
            caller: part("caller", &callers, Caller::name)?,
            caller_type: part("caller of type", &kinds, Caller::kind)?,
            tenant: part("tenant", &tenants, Caller::tenant)?,
            upstream,
            method: each(
                &methods,
                |name| if name == HOOK { Ok(vec![Pattern::name(HOOK)?]) } else { method(name, reach) },
            )?
            .into_iter()
            .flatten()
            .collect(),
            path,
            tool: each(&tools, tool)?,
            websocket: self.websocket.is_some(),
            command: each(&commands, CommandPattern::new)?,
            argument: self.argument.as_ref().map(|name| name.value.clone()),
            file: each(&files, |glob| super::file_globs::patterns(glob, known.source, known.data_dir))?
                .into_iter()
                .flatten()
                .collect(),
        };
        // Only an MCP server could have a tool of that very name.
        let miscased =
            |name: &str| doubts::miscased_tool(name, &selector).filter(|_| !reach.mcp && !name.contains(WILDCARDS));
        each(&tools, |name| miscased(name).map_or(Ok(()), Err))?;
        match tenants.first().or(kinds.first()) {
            Some(key) if everyone.iter().all(|caller| selector.mismatch_of(caller).is_some()) => {
                key.refuse("no one caller fits `caller`, `caller_type` and `tenant` together: remove one")
            }
            _ => Ok(selector),
        }
    }

    /// The globs over text that the configuration does not list.
    fn globs(&self, source: &super::Source) -> impl Iterator<Item = (Key, At<String>)> {
        [(Key::Tool, &self.tool), (Key::Path, &self.path), (Key::Command, &self.command), (Key::File, &self.file)]
            .into_iter()
            .flat_map(move |(key, list)| list.items(source).into_iter().map(move |text| (key, text)))
    }
}

impl Known<'_> {
    /// Everyone whose calls come before the rules.
    pub fn callers(&self) -> Vec<Caller> {
        let gate = self.upstreams.contains_key(deployment::UPSTREAM).then(|| Caller::GITHUB.into());
        self.trust.callers.iter().map(|profile| profile.caller.clone()).chain(gate).collect()
    }
}

/// The kinds of call that the rest of a `match` admits.
#[derive(Clone, Copy)]
struct Reach {
    http: bool,
    mcp: bool,
    tool: bool,
}

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ');

fn each<T>(items: &[At<String>], check: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, Problem> {
    items.iter().map(|item| check(item).map_err(|why| item.problem(why))).collect()
}

fn naming<'a>(what: &str, text: &str, names: impl IntoIterator<Item = &'a str> + Clone) -> Result<Pattern, String> {
    let pattern = Pattern::name(text)?;
    if names.clone().into_iter().any(|name| pattern.matches(name)) {
        return Ok(pattern);
    }
    Err(no_such(what, text, names))
}

fn upstream(text: &str, needed: Option<Protocol>, known: &Known<'_>) -> Result<Pattern, String> {
    let pattern = Pattern::name(text)?;
    if needed != Some(Protocol::Http) && AGENTS.iter().any(|agent| pattern.matches(agent)) {
        return Ok(pattern);
    }
    if let Some(agent) = AGENTS
        .iter()
        .find(|agent| strsim::jaro_winkler(agent, text) > 0.88)
        .filter(|_| !known.upstreams.keys().any(|name| pattern.matches(name)))
    {
        return Err(format!(
            "there is no upstream {} for this rule: the hook of `{agent}` has calls with a `tool`",
            excerpt(text)
        ));
    }
    let pattern = naming("upstream", text, known.upstreams.keys().map(|name| &**name))?;
    let fits = |protocol| known.upstreams.values().any(|each| each.protocol == protocol && pattern.matches(&each.name));
    match needed {
        Some(protocol) if !fits(protocol) => Err(format!("upstream `{text}` does not fit: {}", hint(protocol))),
        _ => Ok(pattern),
    }
}

fn hint(needed: Protocol) -> &'static str {
    match needed {
        Protocol::Http => "`path` is for HTTP APIs; match calls to an MCP server by `tool`",
        Protocol::Mcp => {
            "`tool` is for upstreams with `protocol: mcp`; for an agent's own tool, write `upstream: claude-code` (or \
             codex, cursor or gemini); match calls to an HTTP API by `path`"
        }
    }
}

fn tool(text: &str) -> Result<Pattern, String> {
    if text.is_empty() || text.contains('|') || (text.contains(',') && !text.contains('{')) {
        return Err(format!("{} is not one tool's name: write several as `[a, b]`", excerpt(text)));
    }
    if text.trim() != text {
        return Err(format!("no tool's name starts or ends with a space, as {} does: remove it", excerpt(text)));
    }
    Pattern::name(text)
}

/// One pattern for each protocol that could have this method.
fn method(text: &str, reach: Reach) -> Result<Vec<Pattern>, String> {
    let (quoted, upper, is_glob) = (excerpt(text), text.to_ascii_uppercase(), text.contains(WILDCARDS));
    let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte));
    if !is_glob && !is_word {
        return Err(format!("{quoted} is not one method: write several as `[GET, POST]`"));
    }
    let mut patterns = Vec::new();
    let is_standard = HTTP_METHODS.contains(&upper.as_str());
    if reach.http && !text.contains('/') {
        let near = HTTP_METHODS.iter().find(|known| strsim::osa_distance(known, &upper) == 1);
        if let Some(near) = near.filter(|_| !is_glob && !is_standard) {
            return Err(format!("unknown method {quoted}: did you mean `{near}`?"));
        }
        patterns.push(Pattern::name(&upper)?);
    }
    if reach.mcp && !is_standard {
        let pattern = Pattern::name(text)?;
        if reach.tool && !pattern.matches("tools/call") {
            return Err(format!("a tool call's method is `tools/call`, not {quoted}: remove `method`"));
        }
        if is_plumbing(text) {
            return Err(format!("{quoted} is MCP's own housekeeping, which no rule is asked about: remove it"));
        }
        patterns.push(pattern);
    }
    match (patterns.is_empty(), is_standard) {
        (false, _) => Ok(patterns),
        (true, true) => Err(format!("only calls to an HTTP API have the method {quoted}: for MCP, match by `tool`")),
        (true, false) => Err(format!("only calls to an MCP server have the method {quoted}: name such an upstream")),
    }
}

fn is_plumbing(method: &str) -> bool {
    // With these `params`, a method that is only sometimes housekeeping is a call.
    let params = json!({ "notifications": { "resourceSubscriptions": [""] } });
    let request = Request::post("/").body(json!({ "method": method, "params": params }).to_string().into());
    let bounds = Bounds { body: usize::MAX / 2, json_depth: 8 };
    request.is_ok_and(|request| {
        matches!(Protocol::Mcp.read(Caller::default(), "".into(), request, bounds), Reading::Plumbing(..))
    })
}

/// Refuses a path that no request could have, or that every request would be refused for as ambiguous.
fn possible_path(text: &str, all: &[Pattern]) -> Result<(), String> {
    if text.contains(['?', '#']) {
        return Err(
            "a path holds no query or fragment: end it before the `?` or `#`, and test `query` in `when`".into()
        );
    }
    let is_placeholder = |part: &&str| {
        part.starts_with(':') || (part.starts_with(['{', '<']) && part.ends_with(['}', '>']) && !part.contains(','))
    };
    if let Some(placeholder) = text.split('/').find(is_placeholder) {
        return Err(format!("{} is no placeholder here: write `*` for any one segment", excerpt(placeholder)));
    }
    // Only text that its own glob matches can stand for a request.
    if text.contains(['[', '{', '\\']) {
        return Ok(());
    }
    let encoded = utf8_percent_encode(text, UNSENDABLE).to_string();
    let path = Path::parse(&encoded).map_err(|_| "this path climbs above the root: remove the `..`")?;
    let mut spellings = path.other_readings().iter().map(String::as_str).chain([path.as_str()]);
    let quoted = excerpt(text);
    match spellings.find(|spelling| !all.iter().any(|pattern| pattern.matches(spelling))) {
        None => Ok(()),
        Some(other) if path.as_str() == encoded && encoded.contains(['%', ';']) => {
            Err(format!("some servers read {quoted} and {} as one path: list both", excerpt(other)))
        }
        Some(other) => Err(format!("requests are normalised, so none would match {quoted}: write {}", excerpt(other))),
    }
}

//! From a call as a person writes it to the request that an agent would send.

use bytes::Bytes;
use http::{HeaderValue, Request, Uri, header::CONTENT_TYPE, request::Builder};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    action::Caller,
    config::{Config, Upstream, no_such},
    protocol::{Protocol, hook::AGENTS, strip_hop_by_hop},
};

pub struct Example {
    /// The name of its caller, which may be left out if there is only one.
    pub caller: Option<String>,
    /// `[METHOD] /upstream/path`, or `upstream tool`.
    pub words: Vec<String>,
    pub headers: Vec<(String, String)>,
    /// The body, which is a form unless a header says otherwise.
    pub data: Option<Bytes>,
    /// JSON text: a tool's arguments, or a body.
    pub args: Option<String>,
}

impl Example {
    pub fn headers<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Vec<(String, String)>, String> {
        let split = lines.map(|line| line.split_once(':').map(|(name, value)| (name.into(), value.into())));
        split.collect::<Option<_>>().ok_or_else(|| "write a header as 'Name: value'".into())
    }

    pub(super) fn caller(&self, config: &Config) -> Result<Caller, String> {
        let callers = &config.trust.callers;
        let names: Vec<_> = callers.names().collect();
        let name = match (self.caller.as_deref(), &names[..]) {
            (Some(name), _) | (None, &[name]) => name,
            (None, _) => return Err(format!("name the `caller` of this call: one of `{}`", names.join("`, `"))),
        };
        let unknown = || no_such("caller", name, callers.names());
        Ok(callers.named(name).ok_or_else(unknown)?.caller.clone())
    }

    /// The agent, and what its hook would be given, if the call is to one of an agent's own tools.
    pub(super) fn hook_event(&self) -> Result<Option<(&str, String)>, String> {
        let [agent, tool] = &self.words[..] else { return Ok(None) };
        if !AGENTS.contains(&agent.as_str()) {
            return Ok(None);
        }
        if self.data.is_some() || !self.headers.is_empty() {
            return Err("an agent's tool takes only `args`".into());
        }
        let args = self.args.as_deref().unwrap_or("{}");
        serde_json::from_str::<IgnoredAny>(args).map_err(|error| format!("`args` is not JSON: {error}"))?;
        Ok(Some((agent, format!(r#"{{"tool_name":{},"tool_input":{args}}}"#, json!(tool)))))
    }

    /// The request is relative to its upstream.
    pub(super) fn request(self, config: &Config) -> Result<(&Upstream, Request<Bytes>), String> {
        if let Some(error) = self.args.as_deref().and_then(|args| serde_json::from_str::<IgnoredAny>(args).err()) {
            return Err(format!("`args` is not JSON: {error}"));
        }
        let is_url = |word: &str| word.starts_with('/') || word.contains("://");
        let has_body = self.data.is_some() || self.args.is_some();
        let (upstream, mut request, body) = match &self.words[..] {
            [url] if is_url(url) => self.http(if has_body { "POST" } else { "GET" }, url, config)?,
            [method, url] if is_url(url) => self.http(&method.to_ascii_uppercase(), url, config)?,
            [upstream, name] => self.mcp(named(upstream, config)?, name)?,
            _ => return Err("write a call as `POST /upstream/path`, or as `upstream tool` for MCP".into()),
        };
        for (name, value) in &self.headers {
            request = request.header(name.trim(), value.trim());
        }
        let mut request = request.body(body).map_err(|error| format!("this is not an HTTP request: {error}"))?;
        let is_form = self.data.is_some() && upstream.protocol == Protocol::Http;
        if !request.body().is_empty() {
            let media = if is_form { "application/x-www-form-urlencoded" } else { "application/json" };
            request.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media));
        }
        strip_hop_by_hop(request.headers_mut());
        Ok((upstream, request))
    }

    fn http<'a>(&self, method: &str, url: &str, config: &'a Config) -> Result<Parts<'a>, String> {
        let url: Uri =
            url.parse().map_err(|error| format!("this is not a path or URL ({error}): percent-encode it"))?;
        let is_own = |upstream: &&Upstream| upstream.listen.is_some_and(|own| Some(own.port()) == url.port_u16());
        let (upstream, path) = match config.upstreams.values().map(|upstream| &**upstream).find(is_own) {
            Some(upstream) => (upstream, url.path()),
            None => {
                let path = url.path().strip_prefix('/').unwrap_or_default();
                let (name, below) = path.split_at(path.find('/').unwrap_or(path.len()));
                (named(name, config).map_err(|why| format!("a path starts with its upstream, and {why}"))?, below)
            }
        };
        let query = url.query().map_or(String::new(), |query| format!("?{query}"));
        let target = [if path.is_empty() { "/" } else { path }, &query].concat();
        let body = match (&self.data, &self.args) {
            (Some(_), Some(_)) => return Err("a call has one body: give `data` or `args`".into()),
            (data, args) => data.clone().or_else(|| args.clone().map(Bytes::from)),
        };
        Ok((upstream, Request::builder().method(method).uri(target), body.unwrap_or_default()))
    }

    fn mcp<'a>(&self, upstream: &'a Upstream, name: &str) -> Result<Parts<'a>, String> {
        if upstream.protocol != Protocol::Mcp {
            return Err(format!("`{0}` is an HTTP API: write the call as `GET /{0}/path`", upstream.name));
        }
        if self.data.is_some() {
            return Err("a tool takes `args`, not `data`".into());
        }
        // Pasted as typed, so that rules meet the same keys and digits as they would live.
        let (quoted, args) = (json!(name), self.args.as_deref().unwrap_or("{}"));
        let call = match name.contains('/') {
            true => format!(r#""method":{quoted},"params":{args}"#),
            false => format!(r#""method":"tools/call","params":{{"name":{quoted},"arguments":{args}}}"#),
        };
        Ok((upstream, Request::post("/"), format!(r#"{{"jsonrpc":"2.0","id":1,{call}}}"#).into()))
    }
}

type Parts<'a> = (&'a Upstream, Builder, Bytes);

fn named<'a>(name: &str, config: &'a Config) -> Result<&'a Upstream, String> {
    let upstream = config.upstreams.get(name).map(|upstream| &**upstream);
    upstream.ok_or_else(|| no_such("upstream", name, config.upstreams.keys().map(|name| &**name)))
}

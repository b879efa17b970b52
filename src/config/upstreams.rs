//! The `upstreams` section.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use http::{Uri, uri::Scheme};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Endpoint, Problem, Source,
    auth::{self, AuthKeys},
    credential::Text,
    listeners::{Address, Listeners},
    program,
    tls::{UpstreamTls, trusting_nobody},
    yaml::{At, Optional, Span},
};
use crate::{action::excerpt, protocol::Protocol};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Upstream {
    /// The base URL of an HTTP API, or the endpoint of an MCP server.
    #[serde(default)]
    url: Optional<String>,
    /// In place of `url`: an MCP server's program and arguments, run without a shell.
    #[serde(default)]
    command: Optional<Vec<At<String>>>,
    /// With `command`: more environment variables.
    #[serde(default)]
    env: Optional<BTreeMap<At<String>, At<Text>>>,
    /// With `command`: its working directory. Default: the client's on stdio, or else this file's folder.
    #[serde(default)]
    cwd: Optional<String>,
    /// With `command`: the most processes at one time. Default: 64.
    #[serde(default)]
    max_processes: Optional<usize>,
    /// With `command`: how long a process for HTTP callers is kept unused. Default: 10m.
    #[serde(default)]
    idle: Optional<Span>,
    /// For MCP: leave the tools that are always denied out of `tools/list`.
    #[serde(default)]
    hide_denied: bool,
    /// For MCP: hold a tool whose definition changes, until an approver accepts the change. Default: true.
    #[serde(default)]
    pin_tools: Optional<bool>,
    #[serde(default)]
    protocol: Protocol,
    /// A listener of its own, for SDKs that take no base path.
    #[serde(default)]
    listen: Optional<Address>,
    /// It deduplicates by `Idempotency-Key` itself, so a call with an unknown outcome may be sent again.
    #[serde(default)]
    honours_keys: bool,
    /// The query parameter in which it takes its key, which is masked and is no secret finding. Default: the usual names.
    #[serde(default)]
    key_parameter: Optional<String>,
    /// The longest silence before a call is given up. Default: 15m.
    #[serde(default)]
    timeout: Optional<Span>,
    /// Speak HTTP/2 without asking first. Over TLS it is negotiated anyway.
    #[serde(default)]
    http2: bool,
    #[serde(default)]
    tls: Optional<UpstreamTls>,
    /// A credential that the gate adds to its calls, and keeps from the agent.
    #[serde(default)]
    auth: Optional<AuthKeys>,
}

pub(super) type Upstreams = BTreeMap<Arc<str>, Arc<super::Upstream>>;

pub(super) fn check(
    upstreams: &BTreeMap<At<String>, Upstream>,
    listeners: &mut Listeners,
    source: &Source,
) -> Result<Upstreams, Problem> {
    let own = upstreams.iter().map(|(name, each)| listeners.add(&each.listen, &format!("upstreams.{}.listen", **name)));
    let own = own.collect::<Result<Vec<_>, _>>()?;
    let checked = upstreams.iter().zip(own).map(|((name, upstream), listen)| {
        let upstream = upstream.check(&name.with(segment(name)?), listen, listeners, source)?;
        Ok((upstream.name.clone(), Arc::new(upstream)))
    });
    checked.collect()
}

pub(super) fn by_endpoint(upstreams: &Upstreams) -> HashMap<Endpoint, Vec<Arc<super::Upstream>>> {
    let mut endpoints = HashMap::<_, Vec<_>>::new();
    for upstream in upstreams.values() {
        if let Some(endpoint) = Endpoint::of_url(&upstream.url) {
            endpoints.entry(endpoint).or_default().push(upstream.clone());
        }
    }
    endpoints
}

pub(super) fn key_parameters(upstreams: &BTreeMap<At<String>, Upstream>) -> Vec<(String, String)> {
    let named = upstreams.iter().filter_map(|(name, upstream)| Some((name, upstream.key_parameter.as_ref()?)));
    named.map(|(name, parameter)| (name.value.clone(), parameter.value.clone())).collect()
}

/// A server that only the gate itself calls.
pub(super) fn unnamed(
    url: &At<String>,
    tls: &Optional<UpstreamTls>,
    source: &Source,
) -> Result<super::Upstream, Problem> {
    let (tls, url) = (tls_for(url, tls, source)?, parse_url(url, Protocol::Http).map_err(|why| url.problem(why))?);
    let (protocol, timeout) = (Protocol::Http, Duration::from_mins(1));
    Ok(super::Upstream {
        name: "".into(),
        url,
        program: None,
        hide_denied: false,
        pin_tools: false,
        protocol,
        listen: None,
        honours_keys: false,
        auth: None,
        timeout,
        http2: false,
        tls,
    })
}

impl Upstream {
    fn check(
        &self,
        name: &At<&str>,
        listen: Option<SocketAddr>,
        listeners: &Listeners,
        source: &Source,
    ) -> Result<super::Upstream, Problem> {
        let &Self { protocol, honours_keys, http2, hide_denied, .. } = self;
        if protocol != Protocol::Mcp && (self.command.is_some() || hide_denied || self.pin_tools.is_some()) {
            return name.refuse("`command`, `hide_denied` and `pin_tools` are for MCP servers: add `protocol: mcp`");
        }
        let keys =
            program::Keys { env: &self.env, cwd: &self.cwd, max_processes: &self.max_processes, idle: &self.idle };
        let (url, tls, program) = match (&*self.url, &*self.command) {
            (Some(url), None) => {
                keys.check_absent()?;
                (self.address(url, listeners)?, tls_for(url, &self.tls, source)?, None)
            }
            (None, Some(command)) if honours_keys || http2 || self.tls.is_some() || self.auth.is_some() => {
                return command
                    .refuse("each of `auth`, `honours_keys`, `http2` and `tls` goes with `url`, not with `command`");
            }
            (None, Some(command)) => {
                let tls = trusting_nobody().map_err(|why| command.problem(why))?;
                (Uri::default(), tls, Some(Arc::new(keys.check(command, source)?)))
            }
            _ => return name.refuse("an upstream has either `url` or `command`"),
        };
        let (name, timeout) = (name.value.into(), self.timeout.above_zero()?.unwrap_or(Duration::from_mins(15)));
        let auth = self.auth.as_ref().map(|keys| auth::check(keys, source)).transpose()?;
        Ok(super::Upstream {
            name,
            auth,
            url,
            program,
            hide_denied,
            pin_tools: self.pin_tools.or(protocol == Protocol::Mcp),
            protocol,
            listen,
            honours_keys,
            timeout,
            http2,
            tls,
        })
    }

    fn address(&self, text: &At<String>, listeners: &Listeners) -> Result<Uri, Problem> {
        let url = parse_url(text, self.protocol).map_err(|why| text.problem(why))?;
        let secure = url.scheme() == Some(&Scheme::HTTPS);
        let port = url.port_u16().unwrap_or(if secure { 443 } else { 80 });
        match listeners.reached_by(url.host().unwrap_or_default(), port) {
            Some(key) => text.refuse(format!("this is the gate's own `{key}` address: give the tool's")),
            None => Ok(url),
        }
    }
}

/// No message quotes the URL, which may hold a credential.
fn parse_url(text: &str, protocol: Protocol) -> Result<Uri, &'static str> {
    const MALFORMED: &str = "this is not an HTTP URL: write one such as `https://api.example.com:8443/base`";
    let url: Uri = text.parse().map_err(|_| MALFORMED)?;
    let (Some("http" | "https"), Some(authority)) = (url.scheme_str(), url.authority()) else {
        return Err(MALFORMED);
    };
    let has_port = url.port_u16().is_some_and(|port| port != 0);
    if authority.as_str().contains('@') {
        Err("credentials do not belong in a URL: remove the part before `@`, and send them in a header")
    } else if authority.host().is_empty() || (authority.as_str() != authority.host() && !has_port) {
        Err(MALFORMED)
    } else if text.contains('#') {
        Err("a fragment is never sent: remove the part from `#` on")
    } else if url.query().is_some() && protocol == Protocol::Http {
        Err("the base URL of an HTTP API takes no query: remove the part from `?` on")
    } else {
        Ok(url)
    }
}

fn tls_for(url: &At<String>, tls: &Optional<UpstreamTls>, source: &Source) -> Result<rustls::ClientConfig, Problem> {
    match (&**tls, url.to_ascii_lowercase().starts_with("https:")) {
        (Some(tls), true) => tls.check(url, source),
        (None, true) => UpstreamTls::default().check(url, source),
        (Some(tls), false) => tls.refuse("`tls` has no effect on an `http` URL: write `https://`"),
        (None, false) => trusting_nobody().map_err(|why| url.problem(why)),
    }
}

fn segment(name: &At<String>) -> Result<&str, Problem> {
    if name.starts_with('.') || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)) {
        let plain = "use letters, digits, `-`, `_` and `.`, and do not start with a dot";
        return name.refuse(format!("{} cannot be the first segment of a path: {plain}", excerpt(name)));
    }
    name.as_name()
}

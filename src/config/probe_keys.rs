//! The keys that describe a probe, and the checks on them.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use http::{HeaderName, Method, header};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{
    Credential, Problem, Source,
    cel::blame_expression,
    credential::variable_name,
    probe::{Command, Host, JsonTemplate, Payload, Probe, Request, Way},
    tls::UpstreamTls,
    upstreams::{self, Upstreams},
    yaml::{At, List, Optional, Size, Span},
};
use crate::{action::Digest, policy::Template, protocol::Protocol};

/// Declares a section that has a probe's keys beside its own, all optional. `probe_keys()` gives the former.
/// Serde's `flatten` would lose line numbers and let unknown keys pass.
macro_rules! probe_section {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($own:tt)* }) => {
        #[derive(Default, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        #[serde(default, deny_unknown_fields)]
        $visibility struct $name {
            /// A program and its arguments, run without a shell. `${{ CEL }}` inserts a value from the call.
            command: $crate::config::yaml::Optional<Vec<$crate::config::yaml::At<String>>>,
            /// With `command`: the SHA-256 that the program's file must have.
            sha256: $crate::config::yaml::Optional<String>,
            /// With `command`: its environment variables. It gets no others but `PATH` and `pass_env`.
            env: $crate::config::probe_keys::Texts,
            /// With `command`: variables to hand on from the gate's own environment.
            pass_env: $crate::config::yaml::Optional<$crate::config::yaml::List>,
            /// An HTTP URL. `${{ CEL }}` may stand in its path and query.
            url: $crate::config::yaml::Optional<String>,
            /// A name under `upstreams`, with `path` or `tool`.
            upstream: $crate::config::yaml::Optional<String>,
            /// A path below an HTTP upstream.
            path: $crate::config::yaml::Optional<String>,
            /// A tool of an MCP upstream.
            tool: $crate::config::yaml::Optional<String>,
            /// With `tool`: its arguments.
            args: $crate::config::yaml::Optional<serde_json::Value>,
            /// Default: GET, or POST with a `body`.
            method: $crate::config::yaml::Optional<String>,
            /// Query parameters, written without escapes.
            query: $crate::config::probe_keys::Texts,
            headers: $crate::config::probe_keys::Texts,
            /// Text, or a structure that is sent as JSON.
            body: $crate::config::yaml::Optional<serde_json::Value>,
            /// A file with a token, which is sent as `Authorization: Bearer`.
            token_file: $crate::config::yaml::Optional<String>,
            /// In place of `token_file`: an environment variable with the token.
            token_env: $crate::config::yaml::Optional<String>,
            /// Another header for the token, which then goes without `Bearer`.
            token_header: $crate::config::yaml::Optional<String>,
            /// With an `https` `url`.
            tls: $crate::config::yaml::Optional<$crate::config::tls::UpstreamTls>,
            /// How long it may take. Default: 30s.
            timeout: $crate::config::yaml::Optional<$crate::config::yaml::Span>,
            /// The most that it may answer. Default: 1MiB.
            max_output: $crate::config::yaml::Optional<$crate::config::yaml::Size>,
            $($own)*
        }

        impl $name {
            fn probe_keys(&self) -> $crate::config::probe_keys::Keys<'_> {
                let Self {
                    command, sha256, env, pass_env, url, upstream, path, tool, args, method, query, headers, body,
                    token_file, token_env, token_header, tls, timeout, max_output, ..
                } = self;
                $crate::config::probe_keys::Keys {
                    command, sha256, env, pass_env, url, upstream, path, tool, args, method, query, headers, body,
                    token_file, token_env, token_header, tls, timeout, max_output,
                }
            }
        }
    };
}
pub(super) use probe_section;

pub(super) type Texts = Optional<BTreeMap<At<String>, At<String>>>;

pub(super) struct Keys<'a> {
    pub command: &'a Optional<Vec<At<String>>>,
    pub sha256: &'a Optional<String>,
    pub env: &'a Texts,
    pub pass_env: &'a Optional<List>,
    pub url: &'a Optional<String>,
    pub upstream: &'a Optional<String>,
    pub path: &'a Optional<String>,
    pub tool: &'a Optional<String>,
    pub args: &'a Optional<Value>,
    pub method: &'a Optional<String>,
    pub query: &'a Texts,
    pub headers: &'a Texts,
    pub body: &'a Optional<Value>,
    pub token_file: &'a Optional<String>,
    pub token_env: &'a Optional<String>,
    pub token_header: &'a Optional<String>,
    pub tls: &'a Optional<UpstreamTls>,
    pub timeout: &'a Optional<Span>,
    pub max_output: &'a Optional<Size>,
}

impl Keys<'_> {
    /// `section` is blamed if the keys describe no probe.
    pub fn check<T>(&self, section: &At<T>, upstreams: &Upstreams, source: &Source) -> Result<Probe, Problem> {
        const REQUEST: &str = "headers token_file token_env token_header";
        let way = match (&**self.command, &**self.url, &**self.upstream, &**self.path, &**self.tool) {
            (Some(command), ..) => {
                self.only("command", "sha256 env pass_env max_output")?;
                Way::Command(self.command(command, source)?)
            }
            (_, Some(url), ..) => {
                self.only("url", &format!("{REQUEST} method query body tls max_output"))?;
                let (host, target) = self.origin(url, source)?;
                Way::Http(self.request(host, Some((url, target)), self.body, source)?)
            }
            (.., Some(name), Some(path), _) => {
                self.only("path", &format!("{REQUEST} upstream method query body max_output"))?;
                let target = template(path)?;
                if !target.start().starts_with('/') && !path.replace(' ', "").starts_with("${{path}}") {
                    return path.refuse("a path starts with `/`");
                }
                Way::Http(self.request(
                    host(name, Protocol::Http, upstreams)?,
                    Some((path, target)),
                    self.body,
                    source,
                )?)
            }
            (.., Some(name), _, Some(tool)) => {
                self.only("tool", &format!("{REQUEST} upstream args max_output"))?;
                if let Some(args) = self.args.as_ref().filter(|args| !args.is_object() && !args.is_string()) {
                    return args.refuse("a tool's `args` are a mapping, such as `{ id: \"${{ args.id }}\" }`");
                }
                let request = self.request(host(name, Protocol::Mcp, upstreams)?, None, self.args, source)?;
                Way::Tool(tool.as_name()?.into(), request)
            }
            _ => return section.refuse("say what to ask: `command`, `url`, or `upstream` with `path` or `tool`"),
        };
        let timeout = self.timeout.above_zero()?.unwrap_or(Duration::from_secs(30));
        let max_output = match &**self.max_output {
            Some(size) if !(1..=64 << 20).contains(&size.0) => return size.refuse("give a size from 1 byte to 64MiB"),
            _ => self.max_output.or(Size(1 << 20)).0,
        };
        Ok(Probe { way, timeout, max_output, definition: self.definition(upstreams) })
    }

    /// Refuses any key but `timeout`, `way` and those in `fitting`, since it would be ignored.
    pub fn only(&self, way: &str, fitting: &str) -> Result<(), Problem> {
        macro_rules! refuse_unfitting {
            ($($key:ident)*) => {$(
                let name = stringify!($key);
                if let Some(key) = self.$key.as_ref().filter(|_| name != way && fitting.split(' ').all(|it| it != name)) {
                    return key.refuse(format!("`{name}` does not go with `{way}`: remove one of them"));
                }
            )*};
        }
        refuse_unfitting!(command sha256 env pass_env url upstream path tool args method query headers body token_file
                          token_env token_header tls max_output);
        Ok(())
    }

    fn command(&self, command: &At<Vec<At<String>>>, source: &Source) -> Result<Command, Problem> {
        let Some((program, arguments)) = command.split_first() else {
            return command.refuse("name a program, as in `[./check.sh, --quick]`");
        };
        if template(program)?.fixed().is_none() {
            return program.refuse("a call cannot choose the program: write its name or path");
        }
        if let Some(script) = script_with_hole(command) {
            return script.refuse(
                "this argument is run as code, so a call's text cannot stand in it: set a variable under `env`, and \
                 read that",
            );
        }
        let absolute = |path| std::path::absolute(path).map_err(|error| program.problem(error.to_string()));
        let folder = absolute(source.relative("."))?;
        let sha256 = self.sha256.as_ref().map(|hash| match const_hex::decode_to_array(hash.trim()) {
            Ok(_) if !program.contains('/') => program.refuse("with `sha256`, give the program's path"),
            decoded => decoded.map_err(|_| hash.problem("a SHA-256 is 64 hexadecimal digits, as `sha256sum` prints")),
        });
        Ok(Command {
            program: if program.contains('/') { absolute(source.resolve(program)?)? } else { program.as_str().into() },
            arguments: arguments.iter().map(template).collect::<Result<_, _>>()?,
            env: templates(self.env, variable_name)?,
            pass_env: self.pass_env.items(source).iter().map(variable_name).collect::<Result<_, _>>()?,
            sha256: sha256.transpose()?,
            folder,
        })
    }

    /// The fixed start of a URL, and the rest.
    fn origin(&self, url: &At<String>, source: &Source) -> Result<(Host, Template), Problem> {
        let after_scheme = url.find("://").map_or(0, |at| at + 3);
        let end = url[after_scheme..].find(['/', '?']).map_or(url.len(), |at| at + after_scheme);
        if url[..end].contains("${{") {
            return url.refuse("a call cannot choose the host: `${{ }}` may stand only in the path and the query");
        }
        let own = upstreams::unnamed(&url.with(url[..end].into()), self.tls, source)?;
        Ok((Host::Own(Arc::new(own)), template(&url.with(url[end..].into()))?))
    }

    fn request(
        &self,
        host: Host,
        target: Option<(&At<String>, Template)>,
        body: &Optional<Value>,
        source: &Source,
    ) -> Result<Request, Problem> {
        let (mut path, mut query) = (Template::default(), Vec::new());
        if let Some((at, target)) = target {
            let mut rest;
            (path, rest) = target.split_once('?');
            while let Some((pair, next)) = rest.map(|rest| rest.split_once('&')) {
                let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
                let (name, value) = pair.split_once('=');
                let name = name.fixed().ok_or_else(|| at.problem("a call cannot choose the name of a parameter"))?;
                query.push((decode(name), value.unwrap_or_default().map_literals(decode)));
                rest = next;
            }
            if target.split_once('#').1.is_some() || path.split_once(' ').1.is_some() {
                return at.refuse("a path has no `#` and no space: write `%23` or `%20`");
            }
        }
        query.extend(templates(self.query, |name| Ok(name.value.clone()))?);
        let method = self.method.as_ref().map(|method| {
            Method::try_from(&*method.to_ascii_uppercase()).map_err(|_| method.problem("this is not an HTTP method"))
        });
        let token_header = self.token_header.as_ref().map(header_name).transpose()?;
        let token = Credential::from_keys(self.token_file, self.token_env, source)?;
        if token_header.as_ref().is_none_or(|name| name == header::AUTHORIZATION) {
            Credential::check_bearer(self.token_file, source)?;
        }
        if let Some(name) = self.token_header.as_ref().filter(|_| token.is_none()) {
            return name.refuse("`token_header` needs `token_file` or `token_env`");
        }
        let payload = |body: &At<Value>| match &body.value {
            Value::String(text) if self.tool.is_none() => template(&body.with(text.clone())).map(Payload::Text),
            value => json_template(body, value).map(Payload::Json),
        };
        Ok(Request {
            host,
            method: method.transpose()?.unwrap_or(if body.is_some() { Method::POST } else { Method::GET }),
            path,
            query,
            headers: templates(self.headers, header_name)?,
            token: token.map(|token| (token_header.unwrap_or(header::AUTHORIZATION), token)),
            body: body.as_ref().map(payload).transpose()?,
        })
    }

    fn definition(&self, upstreams: &Upstreams) -> Digest {
        let texts = [self.sha256, self.url, self.path, self.tool, self.method].map(|it| it.as_deref());
        let maps = [self.env, self.query, self.headers].map(|map| {
            let pairs = map.iter().flat_map(|map| map.iter());
            pairs.map(|(name, value)| [name.as_str(), value]).collect::<Vec<_>>()
        });
        let command: Vec<_> = self.command.iter().flat_map(|command| command.iter().map(|it| it.as_str())).collect();
        let upstream = self.upstream.as_ref().and_then(|name| Some(upstreams.get(name.as_str())?.url.to_string()));
        let bodies = [self.args, self.body].map(|it| it.as_deref());
        Digest::of(json!([command, texts, maps, upstream, bodies]).to_string().as_bytes())
    }
}

pub(super) fn template(text: &At<String>) -> Result<Template, Problem> {
    let template = Template::parse(text).map_err(|error| blame_expression(text, error))?;
    // Each of these is another tool's way to write a hole, and would be sent as it stands.
    let plain = text.replace(' ', "").replace("${{", "");
    if ["{{args.", "${args.", "{args."].iter().any(|other| plain.contains(other)) && template.fixed().is_some() {
        return text.refuse("to insert a value from the call, write `${{ args.name }}`");
    }
    Ok(template)
}

fn templates<K>(map: &Texts, key: impl Fn(&At<String>) -> Result<K, Problem>) -> Result<Vec<(K, Template)>, Problem> {
    map.iter().flat_map(|map| map.iter()).map(|(name, value)| Ok((key(name)?, template(value)?))).collect()
}

fn json_template(at: &At<Value>, value: &Value) -> Result<JsonTemplate, Problem> {
    let inner = |value| json_template(at, value);
    Ok(match value {
        Value::String(text) => JsonTemplate::Text(template(&at.with(text.clone()))?),
        Value::Array(items) => JsonTemplate::List(items.iter().map(inner).collect::<Result<_, _>>()?),
        Value::Object(members) => JsonTemplate::Object(
            members.iter().map(|(key, value)| Ok((key.clone(), inner(value)?))).collect::<Result<_, Problem>>()?,
        ),
        fixed => JsonTemplate::Fixed(fixed.clone()),
    })
}

fn header_name(name: &At<String>) -> Result<HeaderName, Problem> {
    let parsed = HeaderName::try_from(name.as_str()).ok();
    let framing = [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
    parsed.filter(|name| !framing.contains(name)).ok_or_else(|| name.problem("this is not a header that can be set"))
}

fn host(name: &At<String>, protocol: Protocol, upstreams: &Upstreams) -> Result<Host, Problem> {
    match upstreams.get(name.as_str()) {
        Some(upstream) if upstream.protocol == protocol => Ok(Host::Upstream(upstream.name.clone())),
        Some(_) => name.refuse("ask an MCP upstream with `tool`, and an HTTP upstream with `path`"),
        None => Err(name.unknown("upstream", upstreams.keys().map(|name| &**name))),
    }
}

/// The argument with a hole that a shell or an interpreter would take for its script.
fn script_with_hole(command: &[At<String>]) -> Option<&At<String>> {
    const INTERPRETERS: [&str; 13] =
        ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "pwsh", "python", "node", "perl", "ruby", "php"];
    let runs = |argument: &At<String>, programs: &[&str]| {
        let name = Path::new(argument.as_str()).file_name().and_then(|name| name.to_str()).unwrap_or_default();
        programs.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    };
    let has_hole = |argument: &&At<String>| argument.contains("${{");
    command.iter().enumerate().find_map(|(at, program)| {
        let mut rest = command[at + 1..].iter();
        if runs(program, &["ssh"]) {
            return rest.find(has_hole);
        }
        // Its script follows an option such as `-c` or `--eval`, or else is its first argument.
        let is_option = |it: &At<String>| match it.strip_prefix('-') {
            Some("-eval" | "-print" | "-command" | "Command") => true,
            short => short.is_some_and(|it| !it.starts_with('-') && it.ends_with(['c', 'e', 'E'])),
        };
        let scripts = command[at + 1..].windows(2).filter(|pair| is_option(&pair[0])).map(|pair| &pair[1]);
        let mut scripts = rest.find(|it| has_hole(it) || !it.starts_with('-')).into_iter().chain(scripts);
        scripts.find(has_hole).filter(|_| runs(program, &INTERPRETERS))
    })
}

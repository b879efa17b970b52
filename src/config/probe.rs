//! A probe: one read of the world, templated from a call. Collectors, state checks and readback all configure it alike.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use http::{HeaderName, Method};
use serde_json::Value;

use super::{Credential, Upstream};
use crate::{
    action::{Action, Digest, Draft, suggests_credential},
    policy::{Expression, Template},
};

pub struct Probe {
    pub way: Way,
    pub timeout: Duration,
    /// The most that it may answer, in bytes.
    pub max_output: usize,
    /// Changes with anything in the configuration that could change its answer.
    pub definition: Digest,
}

pub enum Way {
    Command(Command),
    Http(Request),
    /// A call to a tool of an MCP upstream. The request's body holds the arguments.
    Tool(String, Request),
}

pub struct Command {
    pub program: PathBuf,
    pub arguments: Vec<Template>,
    pub env: Vec<(String, Template)>,
    /// The variables of the gate's own environment that it may see, besides `PATH`.
    pub pass_env: Vec<String>,
    /// The folder of the configuration file.
    pub folder: PathBuf,
    pub sha256: Option<[u8; 32]>,
}

pub struct Request {
    pub host: Host,
    pub method: Method,
    pub path: Template,
    pub query: Vec<(String, Template)>,
    pub headers: Vec<(HeaderName, Template)>,
    pub token: Option<(HeaderName, Credential)>,
    pub body: Option<Payload>,
}

pub enum Host {
    /// By name.
    Upstream(Arc<str>),
    Own(Arc<Upstream>),
}

pub enum Payload {
    Text(Template),
    Json(JsonTemplate),
}

pub enum JsonTemplate {
    Fixed(Value),
    Text(Template),
    List(Vec<JsonTemplate>),
    Object(BTreeMap<String, JsonTemplate>),
}

impl Probe {
    /// Whether it reads a credential, which an action that was thawed from the journal has only as a hash.
    pub fn needs_caller(&self, thawed: &Action) -> bool {
        self.templates().into_iter().flat_map(Template::holes).any(|hole: &Expression| hole.reads_masked(thawed))
    }

    /// The credentials that it hands over when it is asked about this call, and that its answer may echo.
    pub fn credentials(&self, action: &Action) -> Vec<String> {
        let named = |name: &str| suggests_credential(&name.to_lowercase());
        let fill = |name: &str, value: &Template| value.text(action).ok().filter(|_| named(name));
        let own: Vec<_> = match &self.way {
            Way::Command(command) => {
                let passed = command.pass_env.iter().filter(|name| named(name)).map(|name| std::env::var(name).ok());
                passed.chain(command.env.iter().map(|(name, value)| fill(name, value))).collect()
            }
            Way::Http(request) | Way::Tool(_, request) => (request.token.iter().map(|(_, token)| token.reveal().ok()))
                .chain(request.headers.iter().map(|(name, value)| fill(name.as_str(), value)))
                .chain(request.query.iter().map(|(name, value)| fill(name, value)))
                .collect(),
        };
        let holes = self.templates().into_iter().flat_map(Template::holes).filter(|hole| hole.reads_credential(action));
        let borrowed = holes.map(|hole| Some(hole.value(action, None).ok()?.as_str()?.to_owned()));
        // A server may echo a header without its scheme.
        let spellings = |whole: String| [whole.rsplit(' ').next().unwrap_or_default().into(), whole];
        own.into_iter().chain(borrowed).flatten().flat_map(spellings).collect()
    }

    fn templates(&self) -> Vec<&Template> {
        let request = match &self.way {
            Way::Command(command) => return command.arguments.iter().chain(values(&command.env)).collect(),
            Way::Http(request) | Way::Tool(_, request) => request,
        };
        let body = match &request.body {
            Some(Payload::Text(text)) => vec![text],
            Some(Payload::Json(json)) => json.templates(),
            None => Vec::new(),
        };
        values(&request.query).chain(values(&request.headers)).chain([&request.path]).chain(body).collect()
    }
}

impl JsonTemplate {
    pub fn fill(&self, call: &Draft) -> Result<Value, String> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Text(template) => template.json(call),
            Self::List(items) => items.iter().map(|item| item.fill(call)).collect(),
            Self::Object(members) => members.iter().map(|(key, value)| Ok((key.clone(), value.fill(call)?))).collect(),
        }
    }

    fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Text(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Object(members) => members.values().flat_map(Self::templates).collect(),
        }
    }
}

fn values<K>(pairs: &[(K, Template)]) -> impl Iterator<Item = &Template> {
    pairs.iter().map(|(_, value)| value)
}

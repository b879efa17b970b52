//! The configuration file, read into checked types.
//!
//! `file` lists the top-level keys. Each section has a module with its YAML form and the checks on it.

mod approvals;
mod auth;
mod budget;
mod callers;
mod capture;
mod cel;
pub mod checks;
mod collectors;
mod content;
mod credential;
mod data_dir;
mod endpoint;
mod error;
mod evidence;
mod execution;
mod file;
mod file_globs;
mod freshness;
pub mod github;
mod grants;
mod include;
mod inhibitor;
mod ledger;
mod limits;
mod listeners;
pub mod notify;
mod oidc;
mod passthrough;
pub mod probe;
mod probe_keys;
mod program;
mod providers;
mod rules;
mod selector;
mod source;
mod tls;
mod trust;
mod upstreams;
pub mod yaml;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use auth::{Auth, OAuth, SecretIn, Token};
pub use budget::Decimal;
pub use callers::{Logins, TokenFile};
pub use capture::Capture;
pub use collectors::{Collector, Collectors, Job};
pub use credential::Credential;
pub use endpoint::Endpoint;
pub use error::{Error, Problem, no_such, suggest};
pub use github::GitHub;
use http::Uri;
pub use include::PACKS;
pub use inhibitor::{Inhibitor, Scoring};
pub use ledger::Postgres;
pub use oidc::Oidc;
pub use passthrough::Passthrough;
pub use probe::Probe;
pub use program::Program;
pub use providers::{Keys, Provider, is_exposed};
use serde::{Deserialize, Serialize};
pub use source::{Source, read_text};
pub use tls::{client_tls, provider};

use crate::{
    action::{Digest, Privacy},
    decision::Trust,
    policy::Policy,
    protocol::{Bounds, Protocol},
};

pub struct Config {
    /// The file that it was read from.
    pub path: PathBuf,
    /// Every file that went into it: itself, keys and certificates.
    pub files: Vec<PathBuf>,
    /// Of those files' contents; it changes whenever a reload would change anything.
    pub digest: Digest,
    /// What is valid in them, but probably not meant, each with its file and line.
    pub notes: Vec<String>,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    /// For every listener.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Lower-case names by which the listeners may be reached, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    pub data_dir: PathBuf,
    /// Where the ledger is kept, if not in `data_dir`.
    pub postgres: Option<Arc<Postgres>>,
    pub mode: Mode,
    pub wait: Duration,
    pub retention: Duration,
    pub limits: Limits,
    pub privacy: Privacy,
    pub upstreams: BTreeMap<Arc<str>, Arc<Upstream>>,
    /// The upstreams with a URL, by its host and port.
    pub endpoints: HashMap<Endpoint, Vec<Arc<Upstream>>>,
    pub passthrough: Passthrough,
    pub capture: Option<Capture>,
    /// The environment variables from which the gate takes credentials.
    pub secret_variables: BTreeSet<String>,
    pub trust: Trust,
    /// `None` lets anyone call, as the default caller.
    pub logins: Option<Logins>,
    pub github: Option<Arc<GitHub>>,
    pub collectors: Collectors,
    pub inhibitor: Option<Arc<Inhibitor>>,
    pub checks: checks::Checks,
    pub notifiers: notify::Notifiers,
    /// Where people reach `admin`, without a final slash.
    pub public_url: Option<String>,
    pub oidc: Option<Oidc>,
    /// Without the rules in shadow mode.
    pub enforced: Policy,
    /// Every rule, if the file or any rule is in shadow mode.
    pub shadow: Option<Policy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Decisions take effect.
    #[default]
    Enforce,
    /// Decisions are only journaled and counted.
    Shadow,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub request: Bounds,
    /// The large request bodies that are in memory at once, in bytes.
    pub bodies: usize,
    pub stored_answer: usize,
    /// The large answers that are in memory at once, in bytes.
    pub answers: usize,
    /// For each caller.
    pub open_cases: usize,
    /// For each subject and issuer.
    pub receipts: usize,
    /// Running at once.
    pub collectors: usize,
    /// In one collector's answer, or one classifier's challenge.
    pub collected_receipts: usize,
}

#[derive(Clone)]
pub struct Upstream {
    pub name: Arc<str>,
    /// `http` or `https`, with a host, and with no credentials or fragment. Only an MCP server's may have a query.
    /// For a program it is `/`, without a host.
    pub url: Uri,
    pub program: Option<Arc<Program>>,
    /// Leave the tools that are always denied out of `tools/list`.
    pub hide_denied: bool,
    /// Hold a tool whose definition changes. Only for MCP.
    pub pin_tools: bool,
    pub protocol: Protocol,
    pub listen: Option<SocketAddr>,
    pub honours_keys: bool,
    pub auth: Option<Auth>,
    /// The longest silence before a call is given up.
    pub timeout: Duration,
    /// Speak HTTP/2 without asking first. Over TLS it is negotiated anyway.
    pub http2: bool,
    /// Used if the URL is `https`; it has no ALPN list yet.
    pub tls: rustls::ClientConfig,
}

impl Config {
    /// Reads and checks the file, with the keys and certificates that it names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::read(&Source::open(path)?)
    }

    /// Reads its file again, and refuses one that has been emptied, as editors do before they write.
    pub fn reload(&self) -> Result<Self, Error> {
        let source = Source::open(&self.path)?;
        if source.is_blank() && source.files().1 != self.digest {
            let message = "the file is empty: write `rules: []` in it to block every call".into();
            return Err(Error { file: self.path.clone(), position: None, message });
        }
        Self::read(&source)
    }

    /// The file's JSON Schema, for editors.
    pub fn schema() -> schemars::Schema {
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<file::File>()
    }

    fn read(source: &Source) -> Result<Self, Error> {
        source.parse::<file::File>()?.check(source).map_err(|problem| source.blame(problem))
    }
}

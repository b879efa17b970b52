//! The top level of the file.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Config, Mode, Passthrough, Problem, Source, callers, capture, collectors, content, freshness, github, grants,
    include, inhibitor, ledger, limits,
    listeners::{Address, Listeners},
    notify, oidc, providers, rules, tls, trust, upstreams,
    yaml::{At, List, Optional, Span, section},
};
use crate::action::{Privacy, excerpt};

/// Paths are relative to this file.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "Holdpoint configuration")]
pub(super) struct File {
    /// Where agents call, as `/<upstream>/<path>`. Default: 127.0.0.1:8470.
    listen: Optional<Address>,
    /// Where metrics, health checks, receipts and the operator API are served. Default: 127.0.0.1:8471.
    admin: Optional<Address>,
    /// The URL at which people reach `admin`, for links to cases. Default: its own address.
    public_url: Optional<String>,
    /// Serve TLS on every listener.
    tls: Optional<tls::ListenerTls>,
    /// The names by which the listeners may be reached, besides `localhost` and IP addresses.
    hosts: Optional<List>,
    /// The folder of the journal and its index. Default: data.
    data_dir: Optional<String>,
    /// Keep the ledger in PostgreSQL, for replicas to share. Default: in data_dir.
    ledger: Optional<ledger::Section>,
    /// Default: enforce.
    mode: Optional<Mode>,
    /// How long a held caller waits before it is told "not yet". Default: 25s.
    wait: Optional<Span>,
    /// How long the journal keeps finished calls. Default: 7d.
    retention: Optional<Span>,
    /// More headers to leave out of the digest. A name may end in `*`.
    ignore_headers: Optional<List>,
    /// More headers, query parameters and arguments to store only as a keyed hash. A name may end in `*`.
    credentials: Optional<List>,
    #[serde(deserialize_with = "section")]
    limits: limits::Limits,
    /// The tools, by the name under which agents call them.
    #[serde(deserialize_with = "section")]
    upstreams: BTreeMap<At<String>, upstreams::Upstream>,
    /// Who may call. Default: anyone, as `agent`.
    callers: callers::Section,
    /// Who signs the JWTs that callers show.
    #[serde(deserialize_with = "section")]
    identity_providers: BTreeMap<At<String>, providers::ProviderKeys>,
    /// Hosts that the forward proxy tunnels to unjudged, as `example.com`, `'*.example.com'` or `example.com:22`.
    passthrough: Optional<List>,
    /// Serve the connections that `holdpoint capture` redirects.
    capture: Optional<capture::Section>,
    /// Who may sign receipts.
    #[serde(deserialize_with = "section")]
    issuers: BTreeMap<At<String>, trust::Issuer>,
    github: Optional<github::Section>,
    /// Sources of evidence that the gate asks by itself.
    #[serde(deserialize_with = "section")]
    collectors: BTreeMap<At<String>, collectors::Section>,
    /// The language model that a rule's `inhibit` asks.
    inhibitor: Optional<inhibitor::Section>,
    /// How passes age, by kind of receipt.
    #[serde(deserialize_with = "section")]
    freshness: BTreeMap<At<String>, freshness::Freshness>,
    /// Who may approve, reject and resolve calls.
    #[serde(deserialize_with = "section")]
    approvers: BTreeMap<At<String>, trust::Approver>,
    /// The provider by which a team signs in to the console.
    oidc: Optional<oidc::Section>,
    /// Who may sign mandates and tickets, and release prepared calls.
    #[serde(deserialize_with = "section")]
    owners: BTreeMap<At<String>, grants::Owner>,
    /// Files with mandates, which then apply without being shown or posted.
    mandates: Optional<List>,
    /// Who is told when a call needs a person.
    #[serde(deserialize_with = "section")]
    notify: BTreeMap<At<String>, notify::Section>,
    /// More rules: the built-in packs by name, and files by path.
    #[serde(deserialize_with = "section")]
    include: Vec<At<include::Include>>,
    /// What calls may write into files.
    project: Optional<content::Project>,
    /// Their order means nothing. A call that no rule matches is blocked.
    #[serde(deserialize_with = "section")]
    rules: Vec<rules::Rule>,
}

impl File {
    pub fn check(self, source: &Source) -> Result<Config, Problem> {
        let mut listeners = Listeners::new(&self.listen, &self.admin, &self.hosts.items(source))?;
        let upstreams = upstreams::check(&self.upstreams, &mut listeners, source)?;
        let mut trust = trust::check(&self.issuers, &self.approvers, source)?;
        let oidc = self.oidc.as_ref().map(|oidc| oidc.check(&mut trust, source)).transpose()?;
        let github = self.github.as_ref().map(|github| github.check(source).map(std::sync::Arc::new)).transpose()?;
        let context = collectors::Context { upstreams: &upstreams, github: github.as_deref(), source };
        let collectors = collectors::check(&self.collectors, &mut trust, &context)?;
        let mut matchable = upstreams.clone();
        let protecting = github.iter().filter(|github| github.webhook_secret.is_some());
        matchable.extend(protecting.map(|github| (github.api.name.clone(), github.api.clone())));
        if let Some(name) = self.upstreams.keys().find(|name| crate::protocol::hook::AGENTS.contains(&name.as_str())) {
            return name.refuse(format!(
                "`{0}` is the upstream of that agent's hook: rename this, as to `{0}-api`",
                name.value
            ));
        }
        let data_dir = source.resolve_or(self.data_dir.as_ref(), "data")?;
        let sheets = include::gather(self.rules, &self.include, source, &upstreams)?;
        let mut checks = rules::witnesses(&sheets, &mut trust)?;
        trust.issuers = freshness::apply(&self.freshness, trust.issuers)?;
        let providers = providers::check(&self.identity_providers, source)?;
        let certified = self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
        grants::owners(&self.owners, &self.notify, &mut trust, source)?;
        let captured = self.capture.as_ref().and_then(|capture| capture.caller.as_ref());
        let logins = callers::check(&self.callers, captured, providers, certified, &mut trust, source)?;
        let capture = self.capture.as_ref().map(|it| capture::check(it, logins.is_some(), &mut listeners, source));
        let capture = capture.transpose()?;
        grants::mandates(&self.mandates, &mut trust, source)?;
        let tls = self.tls.as_ref().map(|tls| tls.check(source)).transpose()?;
        let inhibitor = self.inhibitor.as_ref().map(|section| section.check(source)).transpose()?;
        let mode = self.mode.or(Mode::Enforce);
        let (enforced, shadow) = rules::check(
            &sheets,
            mode,
            self.project.as_deref(),
            &mut checks,
            &rules::Known {
                inhibitor: inhibitor.as_ref(),
                upstreams: &matchable,
                collectors: &collectors,
                trust: &trust,
                source,
                data_dir: &data_dir,
            },
        )?;
        let all = shadow.as_ref().unwrap_or(&enforced).rules();
        let names = notify::Names {
            upstreams: matchable.keys().map(|name| &**name).collect(),
            rules: all.iter().map(|rule| &*rule.name).collect(),
        };
        let notifiers = notify::check(&self.notify, &names, source)?;
        let postgres = self.ledger.as_ref().map(|ledger| ledger.check(source).map(Into::into)).transpose()?;
        let (files, digest) = source.files();
        Ok(Config {
            path: source.path().into(),
            files,
            digest,
            listen: listeners.listen,
            admin: listeners.admin,
            tls,
            hosts: listeners.hosts,
            data_dir,
            postgres,
            mode,
            wait: self.wait.or(Span(Duration::from_secs(25))).0,
            retention: self.retention.above_zero()?.unwrap_or(Duration::from_hours(7 * 24)),
            limits: self.limits.check()?,
            privacy: Privacy {
                ignore_headers: field_names(&self.ignore_headers, source)?,
                credentials: field_names(&self.credentials, source)?,
                key_parameters: upstreams::key_parameters(&self.upstreams),
                optional_secrets: all.iter().any(|it| !it.secrets.find.is_empty()),
            },
            endpoints: upstreams::by_endpoint(&upstreams),
            passthrough: Passthrough::check(&self.passthrough.items(source))?,
            capture,
            secret_variables: source.secret_variables.take(),
            notes: source.notes.take(),
            upstreams,
            trust,
            logins,
            github,
            collectors,
            inhibitor: inhibitor.map(Into::into),
            checks,
            notifiers,
            public_url: self.public_url.as_ref().map(notify::public_url).transpose()?,
            oidc,
            enforced,
            shadow,
        })
    }
}

fn field_names(list: &Optional<List>, source: &Source) -> Result<Vec<String>, Problem> {
    let checked = |name: &At<String>| {
        let stem = name.strip_suffix('*').unwrap_or(name);
        if stem.is_empty() || stem.contains(['*', ',', ' ']) {
            let name_or_prefix = "list names as in `[x-trace, x-debug-*]`, with `*` only at the end";
            return name.refuse(format!("{} is not a name: {name_or_prefix}", excerpt(name)));
        }
        Ok(name.to_ascii_lowercase())
    };
    list.items(source).iter().map(checked).collect()
}

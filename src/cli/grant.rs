//! `holdpoint grant`

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::{
    JsonArg, KeyArg, files, note,
    operator::{GateArg, Operator},
    order::confirm,
    say, say_json,
    sheet::Sheet,
    visible,
};
use crate::{
    action::{Caller, Digest, excerpt},
    authority::{Autonomy, Glob, Grant, GrantId, Reach, Shown, SignedGrant, Use, envelopes, token},
    config::{Config, no_such, read_text},
    evidence::{Envelope, SigningKey},
    gate::OnFile,
};

/// Sign a mandate, a delegation or a ticket
///
/// It prints the grant as one line, which a call shows in the header Holdpoint-Grant. A mandate or a ticket can be
/// posted to the gate instead, so that the agent need not know of it. `holdpoint revoke` withdraws any grant.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  holdpoint grant mandate --key alice.key --to deployer --tool 'deploy*' --autonomy prepare --for 8h --post
  holdpoint grant delegation --key planner.key --to worker --resource 'customers/42/**' --for 10m
  holdpoint grant ticket --key alice.key --case 3f9a --post")]
pub struct Args {
    #[command(subcommand)]
    purpose: Purpose,
}

#[derive(clap::Subcommand)]
enum Purpose {
    /// As an owner, let callers make certain calls for a time
    Mandate {
        /// The callers, each by name or as name:type@tenant
        #[arg(long, required = true, value_name = "CALLER", visible_alias = "subject")]
        to: Vec<String>,
        #[command(flatten)]
        limits: Limits,
        /// The fewest independent roots that the rule's evidence must have
        #[arg(long, value_name = "N")]
        min_roots: Option<usize>,
        /// The least flip budget that it must have
        #[arg(long, value_name = "N")]
        min_flip_budget: Option<usize>,
        /// The fewest conversions to reverse that it must have
        #[arg(long, value_name = "N")]
        min_conversions_to_reverse: Option<usize>,
        #[command(flatten)]
        common: Common,
    },
    /// As a caller, ask another to make certain calls on your behalf
    Delegation {
        /// The executor, by name or as name:type@tenant
        #[arg(long, value_name = "CALLER")]
        to: String,
        /// The delegating caller [default: whoever holds --parent, or has this key in the configuration]
        #[arg(long, value_name = "CALLER", conflicts_with = "parent")]
        from: Option<String>,
        /// A delegation to pass on; its limits apply wherever none is given
        #[arg(long, value_name = "FILE")]
        parent: Option<PathBuf>,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        common: Common,
    },
    /// As an owner, allow one exact call, once
    Ticket {
        /// The case that the refusal names; its call is shown before anything is signed
        #[arg(long, value_name = "ID", required_unless_present = "digest", conflicts_with_all = ["digest", "to"])]
        case: Option<String>,
        /// The refusal's `digest`
        #[arg(long, requires = "to")]
        digest: Option<Digest>,
        /// With --digest: the caller, by name or as name:type@tenant
        #[arg(long, value_name = "CALLER")]
        to: Option<String>,
        /// Sign without asking
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        common: Common,
    },
}

/// Each option can be repeated. One that is left out sets no limit.
#[derive(clap::Args)]
struct Limits {
    /// Only calls to these upstreams
    #[arg(long, value_name = "GLOB")]
    upstream: Vec<Glob>,
    /// Only these HTTP or MCP methods
    #[arg(long, value_name = "GLOB")]
    method: Vec<Glob>,
    /// Only these paths; `*` stays between slashes, and `**` crosses them
    #[arg(long, value_name = "GLOB")]
    path: Vec<Glob>,
    /// Only these tools
    #[arg(long, value_name = "GLOB")]
    tool: Vec<Glob>,
    /// Only calls that name no other resource, as the rules' `resources` tell
    #[arg(long, value_name = "GLOB", visible_alias = "target")]
    resource: Vec<Glob>,
    /// Only these exact actions
    #[arg(long)]
    digest: Vec<Digest>,
    /// Only calls that the rules declare reversible
    #[arg(long)]
    reversible_only: bool,
    /// The ceiling: observe, recommend, prepare, act or emergency_act [default: act]
    #[arg(long, value_name = "LEVEL")]
    autonomy: Option<Autonomy>,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    key: KeyArg,
    /// How long it lasts [default: 1h, or as long as --parent if that is less]
    #[arg(long = "for", value_name = "SPAN", value_parser = humantime::parse_duration)]
    lasts: Option<Duration>,
    /// The only gate at which it counts: a refusal's `audience` [default: any; for a ticket, the running gate]
    #[arg(long, value_name = "ID")]
    audience: Option<Digest>,
    /// Write it to this new file, and print its id
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Post it to the running gate, or to the listener at URL, and print its id
    #[arg(long, value_name = "URL")]
    post: Option<Option<String>>,
    #[command(flatten)]
    output: JsonArg,
    #[command(flatten)]
    gate: GateArg,
}

pub(super) const ENDPOINT: &str = "/.holdpoint/grants";

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (Purpose::Mandate { common, .. } | Purpose::Delegation { common, .. } | Purpose::Ticket { common, .. }) =
        &args.purpose;
    let signer = Signer { key: common.key.load()?, config: common.gate.local_config(), common };
    let (grant, chain) = match &args.purpose {
        Purpose::Mandate { to, limits, min_roots, min_flip_budget, min_conversions_to_reverse, .. } => {
            let (min_roots, min_flip_budget) = (*min_roots, *min_flip_budget);
            let (grant, min_conversions_to_reverse) = (signer.draft(Use::Mandate, to)?, *min_conversions_to_reverse);
            (Grant { min_roots, min_flip_budget, min_conversions_to_reverse, ..limits.on(grant) }, Vec::new())
        }
        Purpose::Delegation { to, from, parent, limits, .. } => {
            ensure!(common.post.is_none(), "a delegation is not posted: the executor shows it with each call");
            let grant = limits.on(signer.draft(Use::Delegation, std::slice::from_ref(to))?);
            match parent {
                Some(parent) => signer.pass_on(grant, parent)?,
                None => (Grant { from: Some(signer.requester(from.as_deref())?), ..grant }, Vec::new()),
            }
        }
        Purpose::Ticket { case, digest, to, yes, .. } => {
            let given = digest.zip(to.clone());
            let Some((digest, to)) = case.as_ref().map_or(Ok(given), |case| signer.review(case, *yes))? else {
                note("Nothing was signed.");
                return Ok(ExitCode::FAILURE);
            };
            (signer.ticket(digest, to)?, Vec::new())
        }
    };
    signer.issue(&grant, chain)?;
    Ok(ExitCode::SUCCESS)
}

/// The envelopes in a file, and what the last one says.
pub(super) fn read_file(path: &Path) -> anyhow::Result<(Vec<Envelope>, GrantId, Grant)> {
    let text = read_text(path).with_context(|| format!("cannot read {}", excerpt(&path.to_string_lossy())))?;
    let no_grant = || format!("{} holds no grant", path.display());
    let chain = envelopes(&text).with_context(no_grant)?;
    let (id, grant) = Grant::unverified(chain.last().with_context(no_grant)?).with_context(no_grant)?;
    Ok((chain, id, grant))
}

struct Signer<'a> {
    common: &'a Common,
    key: SigningKey,
    /// Where there is one, names are looked up in it, and a grant that it would refuse is not issued.
    config: Option<Config>,
}

impl Signer<'_> {
    fn draft(&self, purpose: Use, to: &[String]) -> anyhow::Result<Grant> {
        let (to, now) = (to.iter().map(|name| self.caller(name)).collect::<Result<_, _>>()?, Timestamp::now());
        let expires_at = now.checked_add(self.common.lasts.unwrap_or(Duration::from_hours(1)));
        let grant = Grant::new(purpose, to, now, expires_at.context("--for is too long")?);
        Ok(Grant { audience: self.common.audience, ..grant })
    }

    fn caller(&self, name: &str) -> anyhow::Result<Caller> {
        let typed = Caller::from(name.trim());
        let Some(callers) = self.config.as_ref().map(|config| &config.trust.callers) else { return Ok(typed) };
        match callers.named(&typed) {
            Some(profile) => Ok(profile.caller.clone()),
            None if callers.knows(&typed) => Ok(typed),
            None => bail!(no_such("caller", name, callers.names())),
        }
    }

    fn requester(&self, from: Option<&str>) -> anyhow::Result<Caller> {
        let mut requesters = self.config.iter().flat_map(|config| &config.trust.grantors.requesters);
        let by_key = requesters.find(|(_, key)| *key == self.key.public()).map(|(caller, _)| caller.clone());
        let unknown = "no caller is known to have this key: give it one under `callers`, or elsewhere use --from";
        from.map_or_else(|| by_key.context(unknown), |from| self.caller(from))
    }

    fn pass_on(&self, grant: Grant, file: &Path) -> anyhow::Result<(Grant, Vec<Envelope>)> {
        let (chain, id, parent) = read_file(file)?;
        ensure!(parent.purpose == Use::Delegation, "--parent is a {}, and cannot be passed on", parent.purpose);
        ensure!(chain.len() < Shown::MAX_LINKS, "a chain of delegations has at most {} links", Shown::MAX_LINKS);
        ensure!(grant.signed_at < parent.expires_at, "--parent expired at {:.0}", parent.expires_at);
        let latest = if self.common.lasts.is_some() { Timestamp::MAX } else { parent.expires_at };
        let grant = Grant {
            from: parent.to.first().cloned(),
            parent: Some(id),
            scope: grant.scope.clone().or(&parent.scope),
            autonomy: grant.autonomy.or(parent.autonomy),
            audience: grant.audience.or(parent.audience),
            expires_at: grant.expires_at.min(latest),
            ..grant
        };
        if let Some(respect) = grant.widening(&parent) {
            bail!("nothing was signed, since this may be wider than --parent in its {respect}");
        }
        Ok((grant, chain))
    }

    /// Shows a case's call, and gives its digest and caller if the owner agrees.
    fn review(&self, case: &str, yes: bool) -> anyhow::Result<Option<(Digest, String)>> {
        let sheet = Sheet::check(self.common.gate.connect()?.find(case)?)?;
        let case = sheet.case();
        ensure!(case.action.is_some(), "nothing was signed, since the action cannot be shown: use --digest and --to");
        note(format_args!("{}\nTo be signed: a ticket for {}", sheet.text(), case.digest));
        Ok((yes || confirm()?).then(|| (case.digest, case.caller.to_string())))
    }

    fn ticket(&self, digest: Digest, to: String) -> anyhow::Result<Grant> {
        #[derive(serde::Deserialize)]
        struct Answer {
            audience: Digest,
        }
        let ask = || self.gate()?.get::<Answer>(ENDPOINT).map(|answer| answer.audience);
        let audience =
            self.common.audience.map_or_else(ask, Ok).context("a ticket needs --audience, or a gate to ask")?;
        let scope = Reach { digests: vec![digest], ..Reach::default() };
        Ok(Grant { audience: Some(audience), scope, ..self.draft(Use::Ticket, &[to])? })
    }

    fn issue(&self, grant: &Grant, mut chain: Vec<Envelope>) -> anyhow::Result<()> {
        let Common { out, post, output, .. } = self.common;
        grant.validate()?;
        let (id, envelope) = grant.sign(&self.key);
        if let Some(config) = &self.config {
            let verified = SignedGrant::verify(&envelope, &config.trust.grantors);
            verified.with_context(|| format!("under {}, the gate would refuse it", config.path.display()))?;
        }
        chain.push(envelope.clone());
        let line = chain.iter().map(token).collect::<Vec<_>>().join(",");
        out.as_ref().map(|path| files::create(path, 0o600, &format!("{line}\n"))).transpose()?;
        post.as_ref().map(|_| self.gate()?.post::<OnFile>(ENDPOINT, &envelope)).transpose()?;
        if output.json {
            return say_json(&json!({ "id": id, "grant": grant, "token": line, "envelope": envelope }));
        }
        let to: Vec<_> = grant.to.iter().map(|to| &**to).collect();
        note(visible(&format!("Signed a {} to {}, until {:.0}: {id}", grant.purpose, to.join(", "), grant.expires_at)));
        if out.is_some() || post.is_some() { say(id) } else { say(line) }
    }

    fn gate(&self) -> anyhow::Result<Operator> {
        self.common.gate.connect_or(self.common.post.as_ref().and_then(Option::as_deref))
    }
}

impl Limits {
    fn on(&self, grant: Grant) -> Grant {
        let scope = Reach {
            upstreams: self.upstream.clone(),
            methods: self.method.clone(),
            paths: self.path.clone(),
            tools: self.tool.clone(),
            resources: self.resource.clone(),
            digests: self.digest.clone(),
            reversible_only: self.reversible_only,
        };
        Grant { scope, autonomy: self.autonomy, ..grant }
    }
}

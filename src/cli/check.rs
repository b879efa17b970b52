//! `holdpoint check`

use std::process::ExitCode;

use serde_json::json;

use super::{ConfigArg, JsonArg, note, say, say_json, terminal::count, visible};
use crate::{
    config::{Config, Mode},
    policy::Rule,
};

/// Check the configuration without starting the gate
///
/// Reads the file with every key and certificate that it names, exactly as `serve` does. A fault is reported with its
/// line and a suggestion, and the exit status is 2. A rule that probably misses what it is meant to stop gets a note.
/// Nothing is written, and no upstream is contacted.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    output: JsonArg,
    /// Print the file's JSON Schema, for editors, instead
    #[arg(long)]
    schema: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.schema {
        say(serde_json::to_string_pretty(&Config::schema())?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let config = args.config.load()?;
    let all = config.every_rule().rules();
    let rules = all.len();
    let shadow_rules = if config.mode == Mode::Shadow { rules } else { rules - config.enforced.rules().len() };
    let signers = config.trust.issuers.iter().filter(|issuer| config.trust.issuers.observer(&issuer.name).is_none());
    let (upstreams, issuers, approvers) = (config.upstreams.len(), signers.count(), config.trust.approvers.len());
    if args.output.json {
        say_json(&json!({
            "digest": config.digest, "mode": config.mode, "upstreams": upstreams, "issuers": issuers,
            "approvers": approvers, "rules": rules, "shadow_rules": shadow_rules,
            "collectors": config.collectors.len(), "notes": config.notes,
        }))?;
        return Ok(ExitCode::SUCCESS);
    }
    show_notes(&config);
    let counts = [(upstreams, "upstream"), (rules, "rule"), (issuers, "issuer"), (approvers, "approver")]
        .map(|(number, noun)| count(number, noun));
    say(format_args!("{} is valid: {}.", visible(&config.path.to_string_lossy()), counts.join(", ")))?;
    for name in config.collectors.keys() {
        let asks = |rule: &&std::sync::Arc<Rule>| {
            rule.evidence().is_some_and(|it| it.collect.iter().any(|it| it.name == *name))
        };
        let rules: Vec<_> = all.iter().filter(asks).map(|rule| format!("`{}`", rule.name)).collect();
        let by = if rules.is_empty() { "no rule".into() } else { rules.join(", ") };
        say(visible(&format!("Collector `{name}` is asked by {by}.")))?;
    }
    if let Some(oidc) = config.oidc.as_ref().filter(|oidc| !oidc.approvers.is_empty()) {
        say(visible(&format!("Members of `{}` at {} approve too.", oidc.approvers.join("`, `"), oidc.issuer)))?;
    }
    match config.mode {
        Mode::Shadow => say("The file is in shadow mode: every call is forwarded.")?,
        Mode::Enforce if shadow_rules == rules => say("No rule is enforced, so every call is blocked.")?,
        Mode::Enforce if shadow_rules > 0 => say(format_args!("Rules in shadow mode: {shadow_rules}."))?,
        Mode::Enforce => {}
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn show_notes(config: &Config) {
    config.notes.iter().for_each(|text| note(format_args!("note: {}", visible(text))));
}

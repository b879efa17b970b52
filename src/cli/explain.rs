//! `holdpoint explain`

use std::{fs, process::ExitCode};

use anyhow::Context;
use bytes::Bytes;
use serde_json::{Value, json, value::RawValue};

use super::{ConfigArg, JsonArg, disk::OwnDisk, say, say_json, visible, yes_or_no};
use crate::{
    action::Action,
    authority::token,
    config::Mode,
    explain::{
        call::{Explanation, account, once, subjects},
        trial::{Ending, Example, Judged, Trial},
    },
    policy::{Standing, Treatment},
    protocol::HOLDPOINT_GRANT,
};

/// Show which rules a call meets, and what would be decided
///
/// The call goes through the code that judges live traffic, with no receipts or approvals on file. Nothing is sent,
/// and the gate need not be running. The exit status is 0 if the call would proceed, and 1 if it would be held or
/// blocked.
#[derive(clap::Args)]
#[command(after_long_help = r#"Examples:
  holdpoint explain GET '/payments/v1/charges?limit=3'
  holdpoint explain POST /payments/v1/refunds -d charge=ch_1 -d amount=20000
  holdpoint explain ops deploy --args '{"sha":"9fceb02"}'
  holdpoint explain claude-code Bash --args '{"command":"git push"}'
  holdpoint explain ops resources/read --args '{"uri":"file:///notes"}'"#)]
pub struct Args {
    /// `METHOD /upstream/path`, or `upstream tool` for an MCP server or an agent's hook
    #[arg(required = true, num_args = 1..=2)]
    call: Vec<String>,
    /// A form field or a whole body, as with curl; @FILE reads it from a file
    #[arg(long, short)]
    data: Vec<String>,
    /// A tool's arguments, or a JSON body
    #[arg(long, value_name = "JSON", conflicts_with = "data")]
    args: Option<String>,
    /// Judge it as this caller's call; needed if several are configured
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// A request header
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// A file with grants for the call to show; what only the running gate knows of grants is left out
    #[arg(long, value_name = "FILE")]
    grant: Vec<std::path::PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    output: JsonArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load()?;
    let mut example = args.example()?;
    for file in &args.grant {
        let tokens = super::grant::read_file(file)?.0.iter().map(token).collect::<Vec<_>>();
        example.headers.push((HOLDPOINT_GRANT.to_string(), tokens.join(",")));
    }
    let trial = Trial::read(example, &config, &OwnDisk).map_err(anyhow::Error::msg)?;
    let explanation = Explanation::of(&trial, &config);
    let Explanation { judged, rules, shadow, shadow_rules } = &explanation;

    if args.output.json {
        #[derive(serde::Serialize)]
        struct Output<'a> {
            #[serde(flatten)]
            enforced: Value,
            mode: Mode,
            // As text, since a `Value` would round large numbers.
            action: Option<&'a RawValue>,
            digest: Option<String>,
            intent: Option<String>,
            shadow: Option<Value>,
        }
        say_json(&Output {
            enforced: as_json(judged, rules),
            mode: config.mode,
            action: trial.action().map(|action| serde_json::from_str(action.text())).transpose()?,
            digest: trial.action().map(|action| action.digest().to_string()),
            intent: trial.action().map(|action| action.intent().to_string()),
            shadow: shadow.as_ref().map(|shadow| as_json(shadow, shadow_rules)),
        })?;
    } else {
        let mut lines = describe("Decision", judged, rules);
        if let Some(shadow) = explanation.telling_shadow() {
            lines.push(String::new());
            lines.extend(describe("With the shadow rules", shadow, shadow_rules));
        } else {
            lines.extend(table("Shadow rules that do not apply", shadow_rules.iter()));
        }
        lines.extend(trial.action().into_iter().flat_map(identify));
        if config.mode == Mode::Shadow {
            lines.extend([String::new(), "The file is in shadow mode, so the call would be forwarded anyway.".into()]);
        }
        lines.iter().try_for_each(|line| say(visible(line)))?;
    }
    Ok(yes_or_no(judged.ending == Ending::Proceed))
}

impl Args {
    fn example(&self) -> anyhow::Result<Example> {
        let piece = |data: &String| match data.strip_prefix('@') {
            Some(path) => fs::read(path).with_context(|| format!("cannot read {path}")),
            None => Ok(data.clone().into_bytes()),
        };
        let pieces = self.data.iter().map(piece).collect::<anyhow::Result<Vec<_>>>()?;
        Ok(Example {
            caller: self.caller.clone(),
            words: self.call.iter().flat_map(|word| word.split_whitespace()).map(Into::into).collect(),
            headers: Example::headers(self.header.iter().map(String::as_str)).map_err(anyhow::Error::msg)?,
            data: (!pieces.is_empty()).then(|| Bytes::from(pieces.join(&b'&'))),
            args: self.args.clone(),
        })
    }
}

fn as_json(judged: &Judged, rules: &[Standing]) -> Value {
    let Judged { ending, report, ruling } = judged;
    json!({
        "decision": ending, "rule": report.rule, "reasons": report.reasons, "missing": report.missing,
        "concerns": report.concerns,
        "subjects": subjects(judged), "rules": rules,
        "read_only": ruling.as_ref().is_some_and(|ruling| ruling.read_only && ruling.treatment == Treatment::Allow),
        "once": once(judged), "authority": report.authority,
    })
}

fn describe(heading: &str, judged: &Judged, rules: &[Standing]) -> Vec<String> {
    let mut lines = vec![format!("{heading}: {judged}")];
    lines.extend(account(judged).iter().map(|sentence| format!("  {sentence}")));
    lines.extend(table("Rules that apply", rules.iter().filter(|standing| standing.applies)));
    lines.extend(table("Rules that do not", rules.iter().filter(|standing| !standing.applies)));
    lines
}

fn table<'a>(title: &str, rules: impl Iterator<Item = &'a Standing> + Clone) -> Vec<String> {
    let Some(width) = rules.clone().map(|standing| standing.rule.chars().count()).max() else { return Vec::new() };
    let rows = rules.map(|standing| format!("  {:width$}  {}", standing.rule, standing.why));
    [String::new(), format!("{title}:")].into_iter().chain(rows).collect()
}

fn identify(action: &Action) -> Vec<String> {
    let caveat =
        if action.text().contains(crate::action::MASK) { " (the gate's differs: it keys credentials)" } else { "" };
    vec![
        String::new(),
        format!("Action: {}", action.text()),
        format!("Digest: {}{caveat}", action.digest()),
        format!("Intent: {}", action.intent()),
    ]
}

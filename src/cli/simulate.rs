//! `holdpoint simulate`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, anyhow, ensure};
use serde_json::json;

use super::{ConfigArg, JsonArg, files::read, say, say_json, visible, yes_or_no};
use crate::{
    action::Secret,
    collect::CheckRuns,
    config::{Collector, Job, Mode},
    explain::trial::{Assumed, Ending, Trial},
    protocol::deployment::{Deployment, Review},
};

/// Show how a GitHub deployment would be answered, from saved files
///
/// Takes the payload of a `deployment_protection_rule` webhook, as the App's "Recent Deliveries" page shows it, and the
/// commit's check runs. They go through the code that judges live deployments. GitHub is not contacted, and other
/// collectors are not run. The exit status is 0 if the deployment would be approved, and 1 if not.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  gh api --paginate repos/acme/shop/commits/$SHA/check-runs > checks.json
  holdpoint simulate event.json --checks checks.json")]
pub struct Args {
    /// The webhook's JSON payload
    event: PathBuf,
    /// GitHub's list of check runs for the commit; its pages may follow each other in one file, or be in several
    #[arg(long, value_name = "FILE")]
    checks: Vec<PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    output: JsonArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load()?;
    let protects = config.github.as_ref().is_some_and(|github| github.webhook_secret.is_some());
    ensure!(protects, "deployment protection is off: give `github` a `webhook_secret_file` or `webhook_secret_env`");
    let deployment = Deployment::read(read(&args.event)?.as_bytes());
    let deployment = deployment.map_err(|why| anyhow!("{}: {why}", args.event.display()))?;
    let mut runs = CheckRuns::default();
    for path in &args.checks {
        for page in serde_json::Deserializer::from_str(&read(path)?).into_iter() {
            runs.add(page.with_context(|| format!("{} is not GitHub's list of check runs", path.display()))?);
        }
    }
    ensure!(runs.is_whole(), "there are fewer check runs than their `total_count`: save every page");

    let answers = |collector: &Collector, subjects: &[String]| match &collector.job {
        Job::GitHub(checks) => Some(runs.judge(checks, subjects)),
        _ => None,
    };
    let action = deployment.action(Review::Approved, http::HeaderMap::new(), &Secret::derive("holdpoint trial", &[]));
    let trial = Trial::Call(Box::new(action.map_err(anyhow::Error::msg)?), Default::default());
    let shadow = config.shadow.as_ref().filter(|_| config.mode == Mode::Shadow);
    let judged = trial.judge(shadow.unwrap_or(&config.enforced), &config, &Assumed::default().answered_by(&answers));
    let answer = match judged.ending {
        _ if shadow.is_some() => "approved",
        Ending::Proceed => "approved",
        Ending::RequestEvidence | Ending::Escalate | Ending::Recommended | Ending::Prepared => "held",
        _ => "rejected",
    };
    if args.output.json {
        say_json(&json!({ "answer": answer, "mode": config.mode, "deployment": deployment, "report": judged.report }))?;
    } else {
        let Deployment { repository, environment, sha, .. } = &deployment;
        let mode = if shadow.is_some() { ", as shadow mode always has it" } else { "" };
        say(visible(&format!("{repository} at {sha} to {environment}: {answer}{mode}")))?;
        say(visible(&format!("Decision: {judged}")))?;
        judged.sentences().iter().try_for_each(|sentence| say(format_args!("  {}", visible(sentence))))?;
    }
    Ok(yes_or_no(answer == "approved"))
}

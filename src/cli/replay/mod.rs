//! `holdpoint replay`

mod events;
mod journal;

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::ensure;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{ConfigArg, JsonArg, say, say_json, terminal::count, visible, yes_or_no};
use crate::explain::trial::Judged;
use crate::ledger::journal::Cursor;

/// Judge past calls again under a candidate configuration, and list the disagreements
///
/// Reads a journal, or a JSON Lines file of past workflow events with their real outcomes. Each call is judged at its
/// own time, with the receipts and approvals of that moment, by the code that judges live traffic. Nothing is sent, run
/// or written. The exit status is 1 if there is a disagreement.
#[derive(clap::Args)]
#[command(after_long_help = r#"Example events:
  {"at":"2027-01-02T10:00:00Z","receipt":{"issuer":"ci","kind":"tests","verdict":"pass","subject":"gitCommit:9fceb02"}}
  {"at":"2027-01-02T10:05:00Z","call":"ops deploy","args":{"sha":"9fceb02"},"outcome":"success"}"#)]
pub struct Args {
    /// A file of events, an export of a journal, or a gate's data or journal folder [default: the configuration's data_dir]
    #[arg(value_name = "PATH")]
    past: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    output: JsonArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load()?;
    let path = args.past.unwrap_or_else(|| config.data_dir.clone());
    ensure!(path.exists(), "there is no {}: name a file of events, or a gate's data folder", path.display());
    let mut tally = Tally { json: args.output.json, ..Tally::default() };
    if path.is_dir() {
        let inner = path.join("journal");
        journal::replay(Cursor::open(if inner.is_dir() { &inner } else { &path })?, &config, &mut tally)?;
    } else if path.is_file() && matches!(Cursor::export(&path)?.next(), Ok(Some(_))) {
        journal::replay(Cursor::export(&path)?, &config, &mut tally)?;
    } else {
        events::replay(&path, &config, &mut tally)?;
    }
    tally.sum_up()?;
    ensure!(tally.judged > 0, "{} holds no call that could be judged", path.display());
    Ok(yes_or_no(tally.disagreements == 0))
}

fn unasked(collector: &str) -> String {
    format!("the collector `{collector}` was not asked at the time, and a replay runs nothing")
}

/// Prints disagreements as they are found, and keeps only counts.
#[derive(Default)]
struct Tally {
    json: bool,
    judged: u64,
    disagreements: u64,
    /// By what happened and what would.
    changes: BTreeMap<String, u64>,
    /// By cause.
    unjudged: BTreeMap<String, Unjudged>,
}

/// One moment of the past.
#[derive(Serialize)]
struct Moment<'a> {
    /// `record 12`, or `line 3`.
    place: String,
    at: Timestamp,
    call: String,
    /// The decision on record, or the real outcome.
    was: &'a str,
}

#[derive(Serialize)]
struct Unjudged {
    count: u64,
    first: String,
}

impl Tally {
    fn add(&mut self, moment: Moment<'_>, judged: &Judged, agrees: bool) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Disagreement<'a> {
            #[serde(flatten)]
            moment: Moment<'a>,
            would: String,
            rule: Option<Arc<str>>,
            reasons: Vec<String>,
        }
        self.judged += 1;
        if agrees {
            return Ok(());
        }
        self.disagreements += 1;
        let (would, reasons) = (judged.ending.to_string(), judged.sentences());
        *self.changes.entry(format!("{} -> {would}", moment.was)).or_default() += 1;
        if self.json {
            return say_json(&Disagreement { moment, would, rule: judged.report.rule.clone(), reasons });
        }
        let Moment { place, at, call, was } = moment;
        say(visible(&format!("{at:.0}  {call} ({place}): was {was}, would be {judged}")))?;
        reasons.iter().try_for_each(|reason| say(format_args!("    {}", visible(reason))))
    }

    fn skip(&mut self, first: String, cause: &str) {
        const CAUSES: usize = 100;
        let listed = self.unjudged.len() < CAUSES || self.unjudged.contains_key(cause);
        let cause = if listed { cause } else { "other causes" };
        self.unjudged.entry(cause.into()).or_insert(Unjudged { count: 0, first }).count += 1;
    }

    fn sum_up(&self) -> anyhow::Result<()> {
        let Self { judged, disagreements, changes, unjudged, .. } = self;
        if self.json {
            return say_json(
                &json!({ "judged": judged, "disagreements": disagreements, "changes": changes, "unjudged": unjudged }),
            );
        }
        let skipped: u64 = unjudged.values().map(|it| it.count).sum();
        say(format_args!("{judged} judged, {}, {skipped} not judged", count(disagreements, "disagreement")))?;
        changes.iter().try_for_each(|(change, times)| say(format_args!("  {times} {change}")))?;
        unjudged.iter().try_for_each(|(cause, Unjudged { count, first })| {
            say(visible(&format!("  {count} not judged (first: {first}): {cause}")))
        })
    }
}

//! A file of past workflow events: receipts, and calls with their real outcomes.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Moment, Tally};
use crate::{
    action::excerpt,
    cli::disk::OwnDisk,
    config::{
        Collector, Config, Job, Problem,
        yaml::{At, Span},
    },
    decision::Verdict,
    explain::trial::{Assumed, Example, Outcome, Receipt, Trial},
    ledger::History,
};

pub(super) fn replay(path: &Path, config: &Config, tally: &mut Tally) -> anyhow::Result<()> {
    const MAX_LINE_MIB: u64 = 64;
    let mut file = BufReader::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?);
    let longest = config.enforced.rules().iter().filter_map(|rule| Some(rule.evidence()?.thresholds.max_age)).max();
    let (history, max_age) = (History::default(), longest.unwrap_or_default());
    let (mut replay, mut line) = (Replay { config, tally, history, max_age, now: Timestamp::MIN }, Vec::new());
    for number in 1.. {
        line.clear();
        let mut next = || {
            let size = (&mut file).take(MAX_LINE_MIB << 20).read_until(b'\n', &mut line)?;
            ensure!((size as u64) < MAX_LINE_MIB << 20, "it is not under {MAX_LINE_MIB} MiB");
            let text = str::from_utf8(&line).ok().context("it is not UTF-8: save the file as UTF-8")?;
            match text.trim_start_matches('\u{feff}').trim() {
                "" => Ok(size > 0),
                text => replay.event(format!("line {number}"), parse(text)?).map(|()| true),
            }
        };
        // What a bad line would have said could change every later decision, so it ends the replay.
        if !next().with_context(|| format!("{}, line {number}", path.display()))? {
            break;
        }
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    at: String,
    /// The user's own name for it.
    id: Option<Box<RawValue>>,
    receipt: Option<Receipt>,
    call: Option<String>,
    caller: Option<String>,
    /// A string is JSON text.
    args: Option<Box<RawValue>>,
    data: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    receipts: Option<Vec<Receipt>>,
    approvals: Option<Vec<At<String>>>,
    waited: Option<Span>,
    #[serde(default)]
    collected: BTreeMap<String, Outcome>,
    outcome: Option<String>,
}

struct Replay<'a> {
    config: &'a Config,
    tally: &'a mut Tally,
    history: History,
    /// The longest for which any rule counts a pass.
    max_age: Duration,
    now: Timestamp,
}

impl Replay<'_> {
    fn event(&mut self, place: String, event: Event) -> anyhow::Result<()> {
        let form = || format!("`at` is {}: write a time with its zone, as 2027-01-02T10:00:00Z", excerpt(&event.at));
        let (at, before) = (event.at.trim().parse::<Timestamp>().ok().with_context(form)?, self.now);
        ensure!(at >= before, "{at} is before the event above it ({before}): sort the file by `at`, oldest first");
        self.now = at;
        match (&event.receipt, &event.call) {
            (Some(receipt), None)
                if event.outcome.is_none() && event.receipts.is_none() && event.approvals.is_none() =>
            {
                let receipt = receipt.filed(place, at, &self.config.trust).map_err(message)?;
                let horizon = at.checked_sub(self.max_age).unwrap_or(Timestamp::MIN);
                self.history.file(receipt, horizon, &self.config.trust.issuers);
                Ok(())
            }
            (None, Some(call)) => self.call(place, call, &event),
            _ => bail!("an event has either a `receipt` alone, or a `call` with its `outcome`"),
        }
    }

    fn call(&mut self, place: String, call: &str, event: &Event) -> anyhow::Result<()> {
        let place = event.id.as_ref().map_or(place.clone(), |id| format!("{place}, id {id}"));
        let was = event.outcome.as_deref().unwrap_or_default().trim().to_ascii_lowercase();
        let fitting: Vec<_> = match &*was {
            "" => {
                self.tally.skip(place, "it has no `outcome`");
                return Ok(());
            }
            "success" => vec![Verdict::Proceed],
            "failure" => Verdict::ALL.into_iter().filter(|verdict| *verdict != Verdict::Proceed).collect(),
            decision => Verdict::ALL.into_iter().filter(|verdict| verdict.as_str() == decision).collect(),
        };
        let known = "success, failure, proceed, block, escalate or request_evidence";
        ensure!(!fitting.is_empty(), "`outcome` is {}: write {known}", excerpt(&was));
        let (receipts, approvals) = (event.receipts.as_deref(), event.approvals.as_deref());
        let (config, waited) = (self.config, event.waited.map_or(Duration::ZERO, |span| span.0));
        let assumed = Assumed::new(receipts.unwrap_or_default(), approvals.unwrap_or_default(), waited, &config.trust);
        let answer = |name: &str| event.collected.get(name);
        let answers = |collector: &Collector, _: &[String]| answer(&collector.name).map(|it| it.findings(collector));
        let assumed = assumed.map_err(message)?.with(&self.history).answered_by(&answers);
        let example = Example {
            caller: event.caller.clone(),
            words: call.split_whitespace().map(Into::into).collect(),
            headers: event.headers.clone().unwrap_or_default().into_iter().collect(),
            data: event.data.clone().map(Into::into),
            args: event.args.as_ref().map(|args| serde_json::from_str(args.get()).unwrap_or_else(|_| args.to_string())),
        };
        match Trial::read(example, config, &OwnDisk) {
            Ok(trial) => {
                let judged = trial.judge_at(&config.enforced, config, &assumed, self.now);
                let gathers =
                    |name: &str| config.collectors.get(name).is_some_and(|it| !matches!(it.job, Job::Classify(_)));
                let mut asked = judged.report.collectors().map(|progress| &*progress.collector);
                if let Some(name) = asked.find(|name| answer(name).is_none() && gathers(name)) {
                    self.tally.skip(place, &super::unasked(name));
                    return Ok(());
                }
                if let Some(ruling) = judged.ruling.as_ref().filter(|_| judged.report.decision == Verdict::Proceed) {
                    self.history.spend(ruling, self.now);
                }
                let moment = Moment { place, at: self.now, call: call.into(), was: &was };
                self.tally.add(moment, &judged, fitting.contains(&judged.report.decision))
            }
            Err(cause) => {
                self.tally.skip(place, &cause);
                Ok(())
            }
        }
    }
}

fn parse(line: &str) -> anyhow::Result<Event> {
    ensure!(
        !line.starts_with("{\"hash\":"),
        "this is a journal's record: name the journal's folder, or an intact export"
    );
    let one_object = line.starts_with('{') && line.ends_with('}');
    ensure!(one_object, "it is not one JSON object: write an event on each line, as `jq -c '.[]'` does for an array");
    serde_json::from_str(line).map_err(|error| anyhow!(error.to_string().replace(" at line 1 column ", " at column ")))
}

fn message(problem: Problem) -> anyhow::Error {
    anyhow!(problem.message)
}

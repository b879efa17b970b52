//! `holdpoint test`

use std::{collections::BTreeMap, mem::discriminant, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ConfigArg, JsonArg,
    disk::OwnDisk,
    say, say_json,
    scorecard::{Examiner, Mark, Scorecard},
    visible, yes_or_no,
};
use crate::{
    action::excerpt,
    config::{
        Collector, Config, Decimal, Problem, Source, suggest,
        yaml::{At, List, Optional, Span, section},
    },
    decision::Opinion,
    explain::trial::{Assumed, Ending, Example, Granted, Judged, Outcome, Receipt, Trial},
    policy::{Amount, Policy},
};

/// Run example calls against the rules, for CI
///
/// Each test gives a call and the decision that it expects: proceed, block, request_evidence, escalate,
/// observed, recommended, prepared, ambiguous_request or too_large. It may assume receipts, grants and approvals by their signers' names, with no private key,
/// and under `collected` how each collector ends: pass, fail or error.
/// `score` assumes the inhibitor's answer. `violation: true` or `false` has its model asked, and the report then counts
/// catches and false alarms.
/// Calls go through the code that judges live traffic; none is sent to a tool. The exit status is 1 if any test fails.
#[derive(clap::Args)]
#[command(after_long_help = "Example file:
  tests:
    - call: POST /payments/v1/refunds
      data: charge=ch_1&amount=20000
      expect: escalate
      rule: large-refunds
    - name: two independent passes release a deploy
      call: ops deploy
      args: { sha: 9fceb02 }
      receipts:
        - { issuer: ci, kind: tests, verdict: pass }
        - { issuer: scanner, kind: scan, verdict: pass }
      expect: proceed")]
pub struct Args {
    /// YAML files of tests
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    output: JsonArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load()?;
    let (mut results, examiner) = (Vec::new(), Examiner::of(&config)?);
    for path in &args.files {
        let source = Source::open(path)?;
        let File { tests } = source.parse()?;
        ensure!(!tests.is_empty(), "{} holds no tests: list them under `tests:`", path.display());
        for test in &tests {
            let (judged, marked, faults) =
                test.run(&config, examiner.as_ref(), &source).map_err(|problem| source.blame(problem))?;
            results.push(Tested {
                name: test.name.clone().unwrap_or_else(|| test.call.value.clone()),
                place: format!("{}:{}", path.display(), test.call.line()),
                passed: faults.is_empty(),
                decision: judged.ending,
                faults,
                inhibitor: test.violation.and_then(|violation| Mark::of(violation, &marked)),
                opinions: marked.report.inhibitor.iter().map(|each| each.sentence()).collect(),
            });
        }
    }
    let failed = results.iter().filter(|result| !result.passed).count();
    let passed = results.len() - failed;
    let card = Scorecard::of(&Vec::from_iter(results.iter().filter_map(|result| result.inhibitor)));
    let status = yes_or_no(failed == 0 && card.as_ref().is_none_or(Scorecard::has_answers));
    if args.output.json {
        say_json(&json!({ "passed": passed, "failed": failed, "tests": results, "inhibitor": card }))?;
        return Ok(status);
    }
    for Tested { name, place, passed, faults, inhibitor, opinions, .. } in &results {
        say(visible(&if *passed { format!("ok    {name}") } else { format!("FAIL  {name} ({place})") }))?;
        let mark = inhibitor.map(|mark| format!("{} ({place}): {}", mark.name(), opinions.join(" ")));
        faults.iter().chain(&mark).try_for_each(|line| say(format_args!("        {}", visible(line))))?;
    }
    say(format_args!("{passed} passed, {failed} failed"))?;
    card.map(say).transpose()?;
    Ok(status)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    #[serde(deserialize_with = "section")]
    tests: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    name: Option<String>,
    call: At<String>,
    caller: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, Optional<List>>,
    data: Option<String>,
    /// A string is JSON text, and is sent as it stands.
    args: Option<Value>,
    #[serde(default)]
    receipts: Vec<Receipt>,
    #[serde(default)]
    grants: Vec<Granted>,
    /// How each collector ends. One that is left out has not answered yet.
    #[serde(default)]
    collected: BTreeMap<At<String>, Outcome>,
    #[serde(default)]
    approvals: Optional<List>,
    /// What the caller has used of each rule's budget.
    #[serde(default)]
    spent: BTreeMap<At<String>, Decimal>,
    waited: Option<Span>,
    /// The inhibitor's answer to every question.
    score: Option<At<f64>>,
    /// A label, against which the inhibitor's model is marked.
    violation: Option<bool>,
    expect: Option<Ending>,
    rule: Option<At<String>>,
    says: Option<String>,
    shadow: Option<Ending>,
}

#[derive(Serialize)]
struct Tested {
    name: String,
    place: String,
    passed: bool,
    decision: Ending,
    faults: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inhibitor: Option<Mark>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    opinions: Vec<String>,
}

impl Test {
    /// The enforced result, the one with the shadow rules too, and how they differ from what was expected.
    fn run(
        &self,
        config: &Config,
        examiner: Option<&Examiner>,
        source: &Source,
    ) -> Result<(Judged, Judged, Vec<String>), Problem> {
        let waited = self.waited.map_or(Duration::ZERO, |span| span.0);
        let assumed = Assumed::new(&self.receipts, &self.approvals.items(source), waited, &config.trust)?;
        self.check_collected(config)?;
        let answers = |collector: &Collector, _: &[String]| {
            let given = self.collected.iter().find(|(name, _)| name.value == *collector.name);
            given.map(|(_, outcome)| outcome.findings(collector))
        };
        let assumed = assumed.answered_by(&answers).having_spent(self.spent(config)?);
        let trial = Trial::read(self.example(source), config, &OwnDisk).map_err(|why| self.call.problem(why))?;
        let (trial, grants) = trial.granted(&self.grants, &config.trust)?;
        let assumed = assumed.knowing(grants);
        let every_rule = config.every_rule();
        let opinions = self.opinions(&trial, || trial.judge(every_rule, config, &assumed), examiner)?;
        let assumed = assumed.hearing(opinions);
        let judged = trial.judge(&config.enforced, config, &assumed);
        let marked = trial.judge(every_rule, config, &assumed);
        let expect = self.expect.unwrap_or(judged.ending);
        let (mut faults, sentences) = (Vec::new(), judged.sentences());

        let by_rule = self.rule.as_ref().map_or(Ok(true), |rule| settles(rule, &judged, &config.enforced))?;
        if judged.ending != expect || !by_rule {
            let rule = self.rule.as_ref().map_or(String::new(), |rule| format!(" by rule `{}`", rule.value));
            faults.push(format!("expected {expect}{rule}, got {judged}"));
        }
        if let Some(words) = self.says.as_ref().filter(|words| !sentences.join(" ").contains(*words)) {
            faults.push(format!("expected the reasons to say {}", excerpt(words)));
        }
        if self.violation.is_some() && marked.report.inhibitor.iter().all(|each| each.opinion.is_none()) {
            faults.push("it has a label, but never reaches the model: the rules block it, or none asks".into());
        }
        if !faults.is_empty() {
            faults.extend(sentences);
        }
        if let Some(expected) = self.shadow.filter(|expected| *expected != marked.ending) {
            faults.push(format!("with the shadow rules, expected {expected}, got {marked}"));
        }
        Ok((judged, marked, faults))
    }

    /// What the inhibitor says, or is assumed to.
    fn opinions(
        &self,
        trial: &Trial,
        unasked: impl Fn() -> Judged,
        examiner: Option<&Examiner>,
    ) -> Result<Vec<Opinion>, Problem> {
        match (&self.score, self.violation, examiner) {
            (_, None, _) if self.expect.is_none() => {
                self.call.refuse("this test checks nothing: add `expect`, or `violation` for the inhibitor")
            }
            (Some(score), Some(_), _) => score.refuse("`violation` asks the model for the score: remove one of them"),
            (Some(score), ..) if !(0.0..=1.0).contains(&score.value) => score.refuse("a score is from 0 to 1"),
            (Some(score), ..) => {
                let questions = unasked().ruling.into_iter().flat_map(|ruling| ruling.questions);
                let assumed = |question| Opinion {
                    question,
                    model: "test".into(),
                    score: Some(score.value),
                    reason: "assumed".into(),
                };
                Ok(questions.map(|question| assumed(question.id)).collect())
            }
            (None, Some(_), Some(examiner)) => Ok(examiner.opinions(trial, &unasked())),
            (None, ..) => Ok(Vec::new()),
        }
    }

    fn spent(&self, config: &Config) -> Result<Vec<(&str, Amount)>, Problem> {
        let rules = config.every_rule().rules().iter();
        let budgeted = rules.filter(|rule| rule.budget.is_some()).map(|rule| &*rule.name);
        if let Some(name) = self.spent.keys().find(|name| budgeted.clone().all(|rule| rule != name.value)) {
            return name.refuse(format!(
                "there is no rule {} with a budget: {}",
                excerpt(name),
                suggest(name, budgeted)
            ));
        }
        Ok(self.spent.iter().map(|(name, amount)| (name.as_str(), amount.0.clone())).collect())
    }

    fn check_collected(&self, config: &Config) -> Result<(), Problem> {
        self.collected.iter().try_for_each(|(name, outcome)| match (config.collectors.get(name.as_str()), outcome) {
            (None, _) => Err(name.unknown("collector", config.collectors.keys().map(|name| &**name))),
            (Some(collector), Outcome::Fail) if collector.observers.is_empty() => name.refuse(
                "this collector has no verdict of its own: write `pass`, and list what it brings under `receipts`",
            ),
            _ => Ok(()),
        })
    }

    fn example(&self, source: &Source) -> Example {
        let headers = self
            .headers
            .iter()
            .flat_map(|(name, values)| values.items(source).into_iter().map(|value| (name.clone(), value.value)));
        Example {
            caller: self.caller.clone(),
            words: self.call.split_whitespace().map(Into::into).collect(),
            headers: headers.collect(),
            data: self.data.clone().map(Into::into),
            args: self.args.as_ref().map(|args| args.as_str().map_or_else(|| args.to_string(), Into::into)),
        }
    }
}

/// Whether the rule settled the decision, alone or with others that have the same `then`.
fn settles(name: &At<String>, judged: &Judged, policy: &Policy) -> Result<bool, Problem> {
    let then = |name: &str| policy.rules().iter().find(|rule| &*rule.name == name).map(|rule| discriminant(&rule.then));
    let expected =
        then(name).ok_or_else(|| name.unknown("enforced rule", policy.rules().iter().map(|rule| &*rule.name)))?;
    let applies = judged.report.rules.iter().any(|rule| **rule == name.value);
    Ok(applies && judged.report.rule.as_deref().and_then(then) == Some(expected))
}

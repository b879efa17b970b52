//! `holdpoint assess`: judge a file of evidence, with no effects.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;

use super::{ConfigArg, JsonArg, say, say_json, visible, yes_or_no};
use crate::{
    config::{Config, read_text},
    evidence::{
        Thresholds,
        offline::{Claim, Decision, Evidence, Figures, Line, Options, Signed, Unsigned, read_claims},
    },
};

/// Judge a file of receipts or claims, and draw its lineage. Exits 0 only for `proceed`
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub(super) input: Input,
    /// Read unsigned claims instead of signed receipts
    #[arg(long)]
    unsigned: bool,
    /// Apply this rule's thresholds instead of a majority of roots
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    #[command(flatten)]
    config: ConfigArg,
}

/// What every offline command takes.
#[derive(clap::Args)]
pub(super) struct Input {
    /// JSON or JSON Lines; `-` is standard input
    file: PathBuf,
    /// Count only evidence about this, such as gitCommit:9fceb02
    #[arg(long, value_name = "S")]
    subject: Option<String>,
    /// The least lead, in forged roots of full weight [default: 1]
    #[arg(long, value_name = "N")]
    min_flip_budget: Option<f64>,
    /// Give no verdict if the lead is at most this share of all weight [default: 0]
    #[arg(long, value_name = "X")]
    abstain_margin: Option<f64>,
    /// What a claim weighs that names no subject, given --subject [default: 0]
    #[arg(long, value_name = "W")]
    unbound_weight: Option<f64>,
    /// Judge as of this time, such as 2027-01-02T10:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    #[command(flatten)]
    output: JsonArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let report = if args.unsigned { args.claims()?.report() } else { args.receipts()?.report() };
    args.input.print(&report, || {
        let reasons = report.reasons.iter().map(|reason| format!("  {}\n", visible(reason)));
        format!("{}\n{}{}", tree(&report.voices), figures(&report.figures), reasons.collect::<String>())
    })?;
    Ok(yes_or_no(report.figures.decision == Decision::Proceed))
}

impl Args {
    pub(super) fn is_unsigned(&self) -> bool {
        self.unsigned
    }

    pub(super) fn claims(&self) -> anyhow::Result<Unsigned> {
        let (claims, options) = self.input.claims()?;
        let rule = if self.rule.is_some() { self.thresholds(&self.config.load()?)? } else { None };
        Ok(Unsigned::new(claims, options, rule)?)
    }

    pub(super) fn receipts(&self) -> anyhow::Result<Signed> {
        let (input, text) = (&self.input, self.input.read()?);
        if read_claims(&text, input.now()).is_ok_and(|(claims, _)| !claims.is_empty()) {
            bail!(
                "{} holds unsigned claims, which anyone can write: add --unsigned to judge them",
                input.file.display()
            );
        }
        let config = self.config.load()?;
        let (options, rule) = (input.options(Options::default())?, self.thresholds(&config)?);
        let signed = Signed::read(&text, config.trust.issuers.clone(), options, rule, input.now())
            .with_context(|| input.file.display().to_string())?;
        ensure!(!signed.needs_subject(), "the receipts are about different subjects: choose one with --subject");
        Ok(signed)
    }

    fn thresholds(&self, config: &Config) -> anyhow::Result<Option<Thresholds>> {
        let Some(name) = &self.rule else { return Ok(None) };
        let rules = config.every_rule().rules();
        let demanding = || rules.iter().filter_map(|rule| Some((&*rule.name, rule.evidence()?)));
        let (_, evidence) = demanding().find(|(known, _)| known == name).with_context(|| {
            let names: Vec<_> = demanding().map(|(name, _)| name).collect();
            format!("no rule named {name:?} asks for evidence; those that do: {names:?}")
        })?;
        Ok(Some(evidence.thresholds.clone()))
    }
}

impl Input {
    pub(super) fn claims(&self) -> anyhow::Result<(Vec<Claim>, Options)> {
        let (claims, options) =
            read_claims(&self.read()?, self.now()).with_context(|| self.file.display().to_string())?;
        Ok((claims, self.options(options)?))
    }

    /// Prints `value` as JSON if that was asked for, or else `text`.
    pub(super) fn print(&self, value: &impl serde::Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        if self.output.json { say_json(value) } else { say(text().trim_end()) }
    }

    fn read(&self) -> anyhow::Result<Vec<u8>> {
        let path = if self.file == Path::new("-") { Path::new("/dev/stdin") } else { &self.file };
        let text = read_text(path).with_context(|| format!("cannot read {}", self.file.display()))?;
        ensure!(!text.trim().is_empty(), "{} is empty: for no evidence at all, write `[]`", path.display());
        Ok(text.into())
    }

    fn options(&self, from_file: Options) -> anyhow::Result<Options> {
        let Self { min_flip_budget, abstain_margin, unbound_weight, .. } = *self;
        let options =
            Options { subject: self.subject.clone(), min_flip_budget, abstain_margin, unbound_weight }.or(from_file);
        if let Some(fault) = options.fault() {
            bail!(fault);
        }
        Ok(options)
    }

    fn now(&self) -> Timestamp {
        self.at.unwrap_or_else(Timestamp::now)
    }
}

pub(super) fn figures(figures: &Figures) -> String {
    let Figures { decision, voices_for, voices_against, roots_for, roots_against, flip_budget_unit, .. } = figures;
    format!(
        "for:     {voices_for} voice(s), {roots_for} root(s)\n\
         against: {voices_against} voice(s), {roots_against} root(s)\n\
         flip_budget: {} ({flip_budget_unit})\n\
         conversions_to_reverse: {}\n\
         decision: {decision}\n",
        rounded(figures.flip_budget),
        figures.conversions_to_reverse
    )
}

/// Each root with the voices behind it, then the voices that have no root.
pub(super) fn tree(voices: &[Line]) -> String {
    const SHOWN: usize = 200;
    const DEEPEST: usize = 12;
    let mut children = vec![Vec::new(); voices.len()];
    let mut pending = Vec::new();
    for (at, voice) in voices.iter().enumerate().rev() {
        match voice.parent {
            Some(parent) => children[parent].push(at),
            None => pending.push((at, 0)),
        }
    }
    pending.sort_by_key(|&(at, _)| voices[at].weight > 0.0);
    let mut text = String::new();
    for _ in 0..SHOWN {
        let Some((at, depth)) = pending.pop() else { break };
        let Line { id, says, origin, weight, standing, .. } = &voices[at];
        let mark = if *weight > 0.0 {
            "●"
        } else if depth > 0 {
            "└"
        } else {
            "○"
        };
        let id = if id.starts_with("blake3:") { format!("{id:.19}") } else { id.clone() };
        let origin = origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default();
        let weight =
            if *weight > 0.0 && *weight < 1.0 { format!(", weight {}", rounded(*weight)) } else { String::new() };
        let line = visible(&format!("{says} {id}{origin}: {standing}{weight}"));
        text += &format!("{}{mark} {line}\n", "  ".repeat(DEEPEST.min(depth)));
        pending.extend(children[at].iter().map(|&child| (child, depth + 1)));
    }
    if voices.len() > SHOWN {
        text += &format!("… and {} more; --json lists them all\n", voices.len() - SHOWN);
    }
    text
}

pub(super) fn rounded(weight: f64) -> f64 {
    (weight * 1e4).floor() / 1e4
}

//! What `approve`, `reject` and `resolve` share: show a case, ask, sign, and tell the gate.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{bail, ensure};
use jiff::Timestamp;

use super::{
    JsonArg, KeyArg, note,
    operator::{Declined, GateArg, Operator},
    say, say_json,
    sheet::{Sheet, next_step},
};
use crate::{authority::Verb, evidence::SigningKey, gate::CaseView};

#[derive(clap::Args)]
pub struct OrderArgs {
    /// The case's id, or enough of its start to tell it from the others
    id: String,
    #[command(flatten)]
    key: KeyArg,
    /// Sign without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: JsonArg,
    #[command(flatten)]
    gate: GateArg,
}

impl OrderArgs {
    pub fn carry_out(self, verb: Verb, reason: Option<String>) -> anyhow::Result<ExitCode> {
        let gate = self.gate.connect()?;
        let sheet = Sheet::check(gate.find(&self.id)?)?;
        let key = self.key.load()?;
        let CaseView { id, digest, .. } = sheet.case();
        let shown = format!("{}\nTo be signed: {verb} case {id}\n  for {digest}", sheet.text());
        if !review(&shown, self.yes, &self.output)? {
            return Ok(ExitCode::FAILURE);
        }
        let case = sign(&gate, &sheet, verb, reason, &key)?;
        if self.output.json { say_json(&case) } else { say(outcome(verb, &case)) }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Signs for the case that `sheet` showed, and returns the case as it then stands.
pub fn sign(
    gate: &Operator,
    sheet: &Sheet,
    verb: Verb,
    reason: Option<String>,
    key: &SigningKey,
) -> anyhow::Result<CaseView> {
    let shown = sheet.case();
    if verb == Verb::Approve && shown.action.is_none() {
        bail!(Declined("nothing was signed, since the action cannot be shown".into()));
    }
    gate.post("/v1/orders", &shown.draft(verb, reason, Timestamp::now()).sign(key))
}

/// What an order did, and what happens next.
pub fn outcome(verb: Verb, case: &CaseView) -> String {
    match verb {
        Verb::Approve => format!("Approved, for one hour. {}", next_step(case)),
        Verb::Reject => "Rejected. The call was not sent, and the same call is blocked for one hour.".into(),
        Verb::ResolveRan => "Resolved as ran. A retry is told that the call ran, and is not sent.".into(),
        Verb::ResolveNotRun => "Resolved as not run. A retry is judged afresh, and may be sent.".into(),
    }
}

/// Shows what is to be signed, and asks unless `yes`.
pub(super) fn review(shown: &str, yes: bool, output: &JsonArg) -> anyhow::Result<bool> {
    // Whoever answers the question must see it, wherever standard output goes.
    if yes && !output.json {
        say(shown)?;
    } else {
        note(shown);
    }
    let confirmed = yes || confirm()?;
    if !confirmed {
        note("Nothing was signed.");
    }
    Ok(confirmed)
}

pub(super) fn confirm() -> anyhow::Result<bool> {
    let at_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
    ensure!(at_terminal, "nothing was signed, since there is no terminal to ask at: --yes signs without asking");
    Ok(dialoguer::Confirm::new().with_prompt("Sign?").default(false).wait_for_newline(true).interact()?)
}

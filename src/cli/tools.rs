//! `holdpoint tools`

use std::{process::ExitCode, time::Duration};

use anyhow::bail;
use jiff::Timestamp;
use similar::TextDiff;

use super::{
    JsonArg, KeyArg, note,
    operator::{Declined, GateArg, Operator},
    order::review,
    say, say_json,
    terminal::{span, table},
    visible,
};
use crate::{
    authority::Acceptance,
    explain::words::definition_lines,
    gate::ToolView,
    ledger::record::{Definition, Pin},
};

/// List the pinned MCP tools, show how one has changed, or release it
///
/// A tool whose definition changes is held until an approver signs --accept or --dismiss.
#[derive(clap::Args)]
#[command(mut_arg("key", |key| KeyArg::optional(key).requires("answer")))]
pub struct Args {
    #[arg(requires = "tool")]
    upstream: Option<String>,
    tool: Option<String>,
    /// Pin the latest definition in place of the old
    #[arg(long, group = "answer", requires = "tool")]
    accept: bool,
    /// Pin the latest definition beside the old, for a server that gives its callers different ones
    #[arg(long, group = "answer", requires = "tool")]
    accept_both: bool,
    /// Keep the old definition, for a server that has gone back to it
    #[arg(long, group = "answer", requires = "tool")]
    dismiss: bool,
    #[command(flatten)]
    key: KeyArg,
    /// Sign without asking
    #[arg(long, short, requires = "answer")]
    yes: bool,
    #[command(flatten)]
    output: JsonArg,
    #[command(flatten)]
    gate: GateArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let gate = args.gate.connect()?;
    let (Some(upstream), Some(tool)) = (&args.upstream, &args.tool) else {
        let pins = gate.tools(false)?;
        if args.output.json { say_json(&pins) } else { say(list(&pins)) }?;
        return Ok(ExitCode::SUCCESS);
    };
    let view = gate.tool(upstream, tool)?;
    let shown = sheet(&view)?;
    match view.pin.change {
        _ if args.accept || args.accept_both || args.dismiss => return args.answer(&gate, &view.pin, &shown),
        _ if args.output.json => say_json(&view)?,
        Some(_) => say(format_args!("{shown}\n{HOW_TO_ANSWER}"))?,
        None => say(shown)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn answer(&self, gate: &Operator, pin: &Pin, shown: &str) -> anyhow::Result<ExitCode> {
        let Some(change) = pin.change else { bail!(Declined("nothing was signed: the tool has not changed".into())) };
        let (old, new, key) = (Pin::digests(&pin.pinned), Pin::digests(&pin.changed), self.key.load()?);
        let pinned: Vec<_> =
            old.iter().filter(|_| !self.accept).chain(new.last().filter(|_| !self.dismiss)).copied().collect();
        let lines: String = pinned.iter().map(|digest| format!("\n  {digest}")).collect();
        if !review(&format!("{shown}\n\nTo be signed: release the tool, pinned to{lines}"), self.yes, &self.output)? {
            return Ok(ExitCode::FAILURE);
        }
        let (upstream, tool, signed_at) = (pin.upstream.to_string(), pin.tool.clone(), Timestamp::now());
        let acceptance = Acceptance { upstream, tool, change, old, new, pinned, signed_at };
        let view: ToolView = gate.post("/v1/acceptances", &acceptance.sign(&key))?;
        let done = "Released. The rules decide its calls again; those that they hold need new approvals.";
        if self.output.json { say_json(&view) } else { say(done) }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Tells whoever lists the cases of the tools that are held without one.
pub fn mention_held(gate: &Operator) -> anyhow::Result<()> {
    for Pin { upstream, tool, .. } in gate.tools(true)? {
        note(visible(&format!("A changed tool is held: holdpoint tools {upstream} {}", shell_words::quote(&tool))));
    }
    Ok(())
}

const HOW_TO_ANSWER: &str = "\nTo release it, add --key FILE and one of --accept, --accept-both or --dismiss.";

fn list(pins: &[Pin]) -> String {
    if pins.is_empty() {
        return "No tool has been listed through the gate yet.".into();
    }
    let rows = pins.iter().map(|pin| {
        let state = if pin.change.is_some() { "changed" } else { "pinned" };
        let latest = pin.changed.last().or(pin.pinned.last());
        let age = latest.map(|it| span(Timestamp::now().duration_since(it.first_seen))).unwrap_or_default();
        [pin.upstream.to_string(), pin.tool.clone(), state.into(), age]
    });
    table(["UPSTREAM", "TOOL", "STATE", "AGE"], rows)
}

/// Every line is safe for a terminal, and comes from the texts behind the digests that get signed.
fn sheet(view: &ToolView) -> anyhow::Result<String> {
    let Pin { upstream, tool, pinned, changed, .. } = &view.pin;
    let heading = |title: &str, Definition { digest, first_seen, listed_for }: &Definition| {
        [String::new(), format!("{title} {digest}"), format!("first listed for `{listed_for}` at {first_seen:.0}")]
    };
    let state = if changed.is_empty() { "pinned" } else { "changed, and held" };
    let (mut lines, mut old) = (vec![format!("Tool `{tool}` on `{upstream}`: {state}")], Vec::new());
    for definition in pinned {
        old = definition_lines(view, definition.digest)?;
        lines.extend(heading("Pinned", definition));
        lines.extend(old.iter().filter(|_| changed.is_empty()).map(|line| format!("  {line}")));
    }
    for definition in changed {
        lines.extend(heading("Changed to", definition));
        lines.extend(diff(&old, &definition_lines(view, definition.digest)?));
    }
    Ok(lines.iter().map(|line| visible(line)).collect::<Vec<_>>().join("\n"))
}

fn diff(old: &[String], new: &[String]) -> Vec<String> {
    const CONTEXT: usize = 5;
    let [old, new] = [old, new].map(|lines| lines.iter().map(String::as_str).collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_slices(&old, &new);
    let groups = diff.grouped_ops(CONTEXT).into_iter().map(|group| {
        let changes = group.iter().flat_map(|op| diff.iter_changes(op));
        changes.map(|change| format!("{} {}", change.tag(), change.value())).collect::<Vec<_>>()
    });
    groups.collect::<Vec<_>>().join(&"  ⋮".to_owned())
}

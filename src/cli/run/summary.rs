//! What the gate decided while a command ran.

use std::{collections::HashSet, path::Path};

use anyhow::Context;
use jiff::Timestamp;

use crate::{
    cli::{ConfigArg, LocalGate, sheet::next_step, terminal::count, visible},
    decision::Verdict,
    explain::tally::{Tally, Traffic},
    ledger::{journal::Cursor, record::Decided},
};

pub struct Summary {
    cursor: Cursor,
    start: Timestamp,
}

impl Summary {
    pub fn begin(gate: &LocalGate) -> anyhow::Result<Self> {
        Ok(Self { start: Timestamp::now(), cursor: Cursor::near_end(&gate.data_dir.join("journal"))? })
    }

    pub fn end(mut self, config: &ConfigArg, file: &Path) -> anyhow::Result<String> {
        let gate = LocalGate::find(config)?.context("the gate has stopped")?.operator()?;
        gate.tell("/v1/sync")?;
        let (mut tally, mut joined, end) = (Tally::default(), HashSet::new(), Timestamp::now());
        while let Some(entry) = self.cursor.next()?.filter(|entry| entry.at <= end) {
            if entry.at >= self.start {
                tally.add(&entry)?;
                if entry.kind == "decision" {
                    joined.extend(serde_json::from_str::<Decided>(entry.record)?.about);
                }
            }
        }
        let mut cases = gate.cases(false)?;
        cases.retain(|case| case.opened_at >= self.start || joined.contains(&case.id));

        let mut lines = describe(&tally.enforce, "");
        lines.extend(describe(&tally.shadow, "in shadow, "));
        if lines.is_empty() {
            lines.push(format!(
                "holdpoint: {}.",
                if joined.is_empty() { "no calls" } else { "only repeats of earlier calls" }
            ));
        }
        let option = format!(" --config {} --key", shell_words::quote(&file.to_string_lossy()));
        for case in cases {
            lines.push(format!("  {}: {} {}", case.state, case.upstream, case.summary));
            lines.push(format!("    {}", next_step(&case).replace(" --key", &option)));
        }
        Ok(lines.iter().map(|line| visible(line)).collect::<Vec<_>>().join("\n"))
    }
}

fn describe(traffic: &Traffic, label: &str) -> Vec<String> {
    if traffic.calls == 0 {
        return Vec::new();
    }
    let totals = traffic.decisions.iter().map(|(decision, calls)| match decision {
        Verdict::Proceed => format!("{calls} allowed"),
        Verdict::Escalate => format!("{calls} held for a person"),
        Verdict::RequestEvidence => format!("{calls} held for evidence"),
        Verdict::Block => format!("{calls} blocked"),
    });
    let mut lines =
        vec![format!("holdpoint: {label}{}: {}.", count(traffic.calls, "call"), Vec::from_iter(totals).join(", "))];
    for group in traffic.rules.values().filter(|group| group.decision == Verdict::Block) {
        for example in &group.examples {
            lines.push(format!("  blocked: {} {}", group.upstream, example.call));
            lines.push(format!("    {}", example.reasons.join(" ")));
        }
        if group.calls > group.examples.len() as u64 {
            lines.push(format!(
                "  and {} more on {}: `holdpoint audit tail` shows them",
                group.calls - group.examples.len() as u64,
                group.upstream
            ));
        }
    }
    lines
}

//! What the terminal and the console both say of a case.

use std::{borrow::Cow, fmt::Display};

use anyhow::{Context, ensure};

use crate::{
    action::{
        Digest,
        json::{Canonical, Json, push_string},
    },
    evidence::Assessment,
    gate::ToolView,
};

/// A span in its largest whole unit: `40s`, `3h`.
pub fn span(span: jiff::SignedDuration) -> String {
    match span.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// `1 root`, `2 roots`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Both attack prices, in words.
pub fn prices(assessment: &Assessment) -> String {
    if assessment.roots_for == assessment.roots_against {
        return "Neither side leads.".into();
    }
    format!(
        "{} would force a tie; {} changing sides would reverse it.",
        count(assessment.flip_budget, "forged root"),
        count(assessment.conversions_to_reverse, "root")
    )
}

/// Deeper than any call that a configuration can admit.
pub const MAX_DEPTH: usize = 600;

/// A member's name and a colon, in quotes unless it is plain.
pub fn label(name: &str) -> String {
    let mut label = String::new();
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.[]".contains(c)) {
        label.push_str(name);
    } else {
        push_string(&mut label, name);
    }
    label + ":"
}

/// An action's members: who and where first, the headers last.
pub fn reading_order(action: Json<'_>) -> Vec<(Cow<'_, str>, Json<'_>)> {
    const FIRST: [&str; 6] = ["caller", "requesters", "upstream", "method", "path", "tool"];
    let mut members: Vec<_> = action.members().collect();
    let rank = |name: &str| FIRST.iter().position(|first| *first == name).unwrap_or(FIRST.len());
    members.sort_by_key(|(name, _)| (name == "headers", rank(name)));
    members
}

/// Values keep their JSON spelling, so that `"5"` differs from `5` and no string can pass for a line of the outline.
pub fn outline(lines: &mut Vec<String>, depth: usize, name: &str, value: Json<'_>) {
    const DEEPEST: usize = 12;
    let indent = "  ".repeat(depth);
    if depth == DEEPEST || value.children().next().is_none() || (value.is_array() && value.text().len() <= 60) {
        return lines.push(format!("{indent}{name} {}", value.text()));
    }
    lines.push(format!("{indent}{name}"));
    value.members().for_each(|(name, value)| outline(lines, depth + 1, &label(&name), value));
    value.items().for_each(|item| outline(lines, depth + 1, "-", item));
}

/// One of a tool's definitions, from the text behind its digest.
pub fn definition_lines(view: &ToolView, digest: Digest) -> anyhow::Result<Vec<String>> {
    let text = view.texts.get(&digest).context("the gate did not send a definition")?;
    ensure!(Digest::of(text.as_bytes()) == digest, "do not trust this gate: it sent another text for {digest}");
    let mut lines = Vec::new();
    outline(&mut lines, 0, "definition:", Canonical::parse(text.as_bytes(), MAX_DEPTH)?.view());
    // A long description is compared line by line.
    let parts = lines.iter().flat_map(|line| line.split_inclusive("\\n").enumerate());
    Ok(parts.map(|(at, part)| if at == 0 { part.into() } else { format!("    … {part}") }).collect())
}

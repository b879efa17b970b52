//! A frozen action laid out for reading. Every member of it is shown, from the very text whose hash is the digest.

use std::time::Duration;

use maud::{Markup, html};
use similar::{ChangeTag, TextDiff};

use super::parts::text;
use crate::{
    action::json::{Canonical, Json},
    explain::words::{MAX_DEPTH, label, reading_order},
};

pub(super) fn sheet(json: &str) -> Markup {
    let Ok(action) = Canonical::parse(json.as_bytes(), MAX_DEPTH) else { return html! { pre.text { (text(json)) } } };
    html! {
        dl.tree { @for (name, member) in reading_order(action.view()) { (entry(&name, member, 0)) } }
    }
}

/// A value that a probe has read, of which only the start may be kept.
pub(super) fn state(json: &str) -> Markup {
    match Canonical::parse(json.as_bytes(), MAX_DEPTH) {
        Ok(parsed) => html! { dl.tree { (entry("value", parsed.view(), 0)) } },
        Err(_) => {
            html! { p.banner.warn { "The value is too long to keep. This is its start." } pre.text { (text(json)) } }
        }
    }
}

/// How editing tools name the text before and after.
const EDITS: [(&str, &str); 4] =
    [("old_string", "new_string"), ("oldText", "newText"), ("old_str", "new_str"), ("old_text", "new_text")];

fn entry(name: &str, value: Json<'_>, depth: usize) -> Markup {
    const DEEPEST: usize = 8;
    let is_branch = depth < DEEPEST && value.children().next().is_some();
    let lines = value.as_str().filter(|string| string.contains('\n'));
    html! {
        div.wide[is_branch || lines.is_some()] {
            dt { (text(label(name).trim_end_matches(':'))) }
            dd {
                @if is_branch { (branch(value, depth + 1)) }
                @else if let Some(lines) = lines { (block(&lines)) }
                @else { (scalar(value)) }
            }
        }
    }
}

fn branch(value: Json<'_>, depth: usize) -> Markup {
    let string = |name: &str| value.get(name)?.as_str();
    let edit = EDITS.into_iter().find_map(|(old, new)| Some(([old, new], string(old)?, string(new)?)));
    let is_file = ["file_path", "path"].into_iter().any(|name| string(name).is_some());
    let written = string("content").filter(|_| is_file);
    let is_apart = |name: &str| {
        edit.as_ref().is_some_and(|(names, ..)| names.contains(&name)) || (written.is_some() && name == "content")
    };
    html! {
        dl.tree {
            @for (name, member) in value.members().filter(|(name, _)| !is_apart(name)) { (entry(&name, member, depth)) }
            @for (at, item) in value.items().enumerate() { (entry(&format!("[{at}]"), item, depth)) }
            @if let Some(([from, to], old, new)) = &edit { div.wide { dt { (from) " → " (to) } dd { (diff(old, new)) } } }
            @if let Some(content) = &written { div.wide { dt { "content" } dd { (diff("", content)) } } }
        }
    }
}

/// A string keeps its quotes, so that `"5"` differs from `5` and a space at either end shows.
fn scalar(value: Json<'_>) -> Markup {
    match value.as_str() {
        Some(string) => html! { code.string { (text(&string)) } },
        None => html! { code.literal { (text(value.text())) } },
    }
}

pub(super) fn diff(old: &str, new: &str) -> Markup {
    // Past its time the diff is coarser, but still whole.
    let diff = TextDiff::configure().timeout(Duration::from_millis(20)).diff_lines(old, new);
    html! {
        div.lines.diff {
            @for change in diff.iter_all_changes() {
                @let class = match change.tag() {
                    ChangeTag::Delete => "removed",
                    ChangeTag::Insert => "added",
                    ChangeTag::Equal => "same",
                };
                (line(class, change.value()))
            }
        }
    }
}

pub(super) fn block(lines: &str) -> Markup {
    let is_patch = ["*** Begin Patch", "diff --git ", "--- ", "@@ "].into_iter().any(|start| lines.starts_with(start));
    let class = |line: &str| match line.bytes().next().filter(|_| is_patch) {
        Some(b'+') => "added",
        Some(b'-') => "removed",
        _ => "same",
    };
    html! { div.lines { @for each in lines.split_inclusive('\n') { (line(class(each), each)) } } }
}

fn line(class: &str, line: &str) -> Markup {
    let unended = line.strip_suffix('\n');
    html! {
        div class=(class) {
            @for (at, piece) in unended.unwrap_or(line).split('\t').enumerate() {
                @if at > 0 { span.tab { "\t" } }
                (text(piece))
            }
            @if unended.is_some() { span.newline {} }
        }
    }
}

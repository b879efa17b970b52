//! Notes on a `match` that is valid, but probably misses the calls that it is meant to stop.

use super::{
    Match,
    slips::{self, Key},
};
use crate::{
    action::excerpt,
    config::{Problem, rules::Known, yaml::At},
    policy::{Pattern, Selector},
    protocol::{Protocol, hook::AGENTS},
};

/// For a condition.
pub fn doubt_in(when: &At<String>) -> Option<Problem> {
    slips::doubt_in_condition(when).map(|why| when.problem(why))
}

impl Match {
    pub fn doubts(&self, selector: &Selector, known: &Known<'_>) -> Vec<Problem> {
        let doubt = |(key, text): (Key, At<String>)| {
            let particular = || match key {
                Key::Path => repeated_prefix(&text, selector, known),
                Key::Tool => miscased_tool(&text, selector),
                Key::File if selector.command.is_empty() => bare_folder(&text, selector, known),
                Key::File | Key::Command => None,
            };
            slips::doubt(key, &text).or_else(particular).map(|why| text.problem(why))
        };
        self.globs(known.source).filter_map(doubt).collect()
    }
}

/// Says so if the glob would match an agent's tool but for its letter case, and no other in the rule does.
pub(super) fn miscased_tool(text: &str, selector: &Selector) -> Option<String> {
    let agents: Vec<_> = AGENTS.into_iter().filter(|agent| selector.admits_upstream(agent)).collect();
    // `glob` and `shell` are other agents' names.
    let possible = |name: &&str| agents != ["claude-code"] || name.starts_with(char::is_uppercase);
    let (glob, mut names) = (Pattern::name(text).ok()?, slips::agents_tools().filter(possible));
    if agents.is_empty() || text.starts_with('*') || slips::agents_tools().filter(possible).any(|it| glob.matches(it)) {
        return None;
    }
    // Without `upstream`, a glob such as `delete*` is as likely to be for an MCP server.
    let is_meant = |name: &str| match selector.upstream.is_empty() {
        true => name.eq_ignore_ascii_case(text),
        false => glob.matches_in_any_case(name),
    };
    let name = names.find(|name| is_meant(name) && !selector.tool.iter().any(|other| other.matches(name)))?;
    Some(format!("letter case counts, so {} misses an agent's own tool: write `{name}`", excerpt(text)))
}

/// The path as the agent or the server sees it, where rules see only what lies below the upstream.
fn repeated_prefix(text: &str, selector: &Selector, known: &Known<'_>) -> Option<String> {
    let mut upstreams =
        known.upstreams.values().filter(|it| it.protocol == Protocol::Http && selector.admits_upstream(&it.name));
    upstreams.find_map(|upstream| {
        let (name, base) = (&upstream.name, upstream.url.path().trim_end_matches('/'));
        let below = |prefix: &str| text.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let (what, rest) = match below(base).filter(|_| !base.is_empty()) {
            Some(rest) => ("the base path in the `url`", rest),
            None => ("the name", below(&format!("/{name}"))?),
        };
        let rest = if rest.is_empty() { "/" } else { rest };
        (!selector.path.iter().any(|other| other.as_str() == rest)).then(|| {
            format!(
                "{} starts with {what} of upstream `{name}`, but `path` is matched below that: write {}, unless the \
                 API's own paths repeat it",
                excerpt(text),
                excerpt(rest)
            )
        })
    })
}

fn bare_folder(text: &str, selector: &Selector, known: &Known<'_>) -> Option<String> {
    let folder = known.source.expand(text).ok()?.canonicalize().ok().filter(|path| path.is_dir())?;
    let inside = folder.join("x");
    (!selector.file.iter().any(|pattern| pattern.matches(&inside.to_string_lossy()))).then(|| {
        let all = format!("{}/**", text.trim_end_matches('/'));
        format!("{} is a folder, and matches no file in it: write {}", excerpt(text), excerpt(&all))
    })
}

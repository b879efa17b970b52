//! A rule's `match`, and the index that finds the few rules worth trying.

use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobMatcher};
use unicode_normalization::UnicodeNormalization;

use crate::action::{Caller, Draft};

pub const HTTP_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// Each list is a set of alternatives; an empty one matches anything.
#[derive(Debug, Default)]
pub struct Selector {
    pub caller: Vec<Pattern>,
    pub caller_type: Vec<Pattern>,
    pub tenant: Vec<Pattern>,
    pub upstream: Vec<Pattern>,
    pub method: Vec<Pattern>,
    pub path: Vec<Pattern>,
    pub tool: Vec<Pattern>,
    /// Only requests that open a WebSocket.
    pub websocket: bool,
    /// These look into the call, so they are tried with its conditions, once the rest matches.
    pub command: Vec<super::CommandPattern>,
    pub file: Vec<Pattern>,
    /// The argument that holds the command, if it is not a usual one.
    pub argument: Option<String>,
}

#[derive(Debug)]
pub struct Pattern {
    text: String,
    /// The plain text before the first wildcard.
    prefix: usize,
    shape: Shape,
    /// For [`folded`] files, made when one is first tried.
    folded: OnceLock<Option<Box<Self>>>,
}

impl Pattern {
    /// A glob over names, in which `*` matches anything.
    pub fn name(text: &str) -> Result<Self, String> {
        Self::new(text, false)
    }

    /// A glob over paths, in which `*` stays within a segment and `**` crosses.
    pub fn path(text: &str) -> Result<Self, String> {
        if !text.starts_with('/') && text != "**" && !text.starts_with("**/") {
            return Err(format!("a path starts with `/`: write `/{text}`"));
        }
        if text.split(['/', '{', ',', '}']).any(|segment| segment.contains("**") && segment != "**") {
            return Err("`**` must be a whole segment, as in `/v1/**`; within a segment, write `*`".into());
        }
        Self::new(text, true)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, text: &str) -> bool {
        match &self.shape {
            Shape::Literal => text == self.text,
            Shape::Prefix => text.starts_with(&self.text[..self.prefix]),
            Shape::Glob { exact, .. } => exact.is_match(text),
        }
    }

    /// Whether it matches a [`folded`] file's path in some letter case and Unicode form.
    pub(super) fn matches_folded(&self, path: &str) -> bool {
        // Folding can turn a range such as `[Z-a]` upside down.
        let pattern = self.folded.get_or_init(|| Self::new(&folded(&self.text), true).ok().map(Box::new));
        pattern.as_deref().unwrap_or(self).matches(path)
    }

    pub fn matches_in_any_case(&self, text: &str) -> bool {
        match &self.shape {
            Shape::Literal => text.eq_ignore_ascii_case(&self.text),
            Shape::Prefix => text.get(..self.prefix).is_some_and(|t| t.eq_ignore_ascii_case(&self.text[..self.prefix])),
            Shape::Glob { exact, any_case } => any_case.is_match(text) || exact.is_match(text),
        }
    }

    fn new(text: &str, segmented: bool) -> Result<Self, String> {
        let prefix = text.find(['*', '?', '[', '{', '\\']).unwrap_or(text.len());
        let compile = |any_case| {
            let glob = GlobBuilder::new(text).literal_separator(segmented).case_insensitive(any_case).build();
            glob.map(|glob| Box::new(Matcher(glob, OnceLock::new()))).map_err(|error| error.kind().to_string())
        };
        let shape = match &text[prefix..] {
            "" => Shape::Literal,
            "**" => Shape::Prefix,
            "*" if !segmented => Shape::Prefix,
            _ => Shape::Glob { exact: compile(false)?, any_case: compile(true)? },
        };
        Ok(Self { text: text.into(), prefix, shape, folded: OnceLock::new() })
    }
}

impl Selector {
    pub fn admits_upstream(&self, name: &str) -> bool {
        any(&self.upstream, Some(name), Pattern::matches)
    }

    /// Whether it depends on the arguments.
    pub(super) fn looks_inside(&self) -> bool {
        !self.command.is_empty() || !self.file.is_empty()
    }

    /// The first part that does not match, if any.
    pub(super) fn mismatch(&self, call: &Draft) -> Option<&'static str> {
        let parts = [
            ("upstream", &self.upstream, Some(&*call.upstream)),
            ("method", &self.method, Some(&*call.method)),
            ("path", &self.path, call.path().map(|path| path.as_str())),
            ("tool", &self.tool, call.tool_names().find(|name| any(&self.tool, Some(name), Pattern::matches))),
        ];
        self.mismatch_of(&call.caller)
            .or_else(|| first_mismatch(parts))
            .or((self.websocket && !opens_websocket(call)).then_some("websocket"))
    }

    /// The first part of a caller's identity that does not match, if any.
    pub fn mismatch_of<'a>(&self, caller: &'a Caller) -> Option<&'static str> {
        if self.caller.is_empty() && self.caller_type.is_empty() && self.tenant.is_empty() {
            return None;
        }
        let given = |part: &'a str| Some(part).filter(|part| !part.is_empty());
        first_mismatch([
            ("caller", &self.caller, Some(caller.name())),
            ("caller_type", &self.caller_type, given(caller.kind())),
            ("tenant", &self.tenant, given(caller.tenant())),
        ])
    }

    /// Whether it matches on a server that ignores case and a final slash, and takes the path or tool to be `name`.
    pub(super) fn matches_loosely(&self, call: &Draft, name: Option<&str>) -> bool {
        let path_matches = |pattern: &Pattern, path: &str| {
            pattern.matches_in_any_case(path)
                || match path.strip_suffix('/') {
                    Some(bare) => pattern.matches_in_any_case(bare),
                    None => pattern.text.ends_with('/') && pattern.matches_in_any_case(&format!("{path}/")),
                }
        };
        any(&self.upstream, Some(&call.upstream), Pattern::matches)
            && self.mismatch_of(&call.caller).is_none()
            && any(&self.method, Some(&call.method), Pattern::matches_in_any_case)
            && any(&self.path, call.path().and(name), path_matches)
            && (!self.websocket || opens_websocket(call))
            && any(&self.tool, call.tool().and(name), Pattern::matches_in_any_case)
    }
}

/// One spelling for the names that macOS takes for one file.
pub(super) fn folded(path: &str) -> String {
    if path.is_ascii() {
        return path.to_ascii_lowercase();
    }
    // By way of the capitals, `ſ` meets `s` and `ß` meets `ss`.
    path.nfd().flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc().collect()
}

/// No request without this header is upgraded, and it is part of the frozen action.
pub(super) fn opens_websocket(call: &Draft) -> bool {
    call.request.headers().contains_key(http::header::SEC_WEBSOCKET_VERSION)
}

/// A trie over the plain beginnings of path and tool patterns, so that a call's cost does not grow with the rules.
pub(super) struct Shortlist(Vec<Node>);

impl Shortlist {
    pub fn new<'a>(selectors: impl Iterator<Item = &'a Selector>) -> Self {
        let mut shortlist = Self::default();
        for (rule, selector) in selectors.enumerate() {
            let patterns = if selector.path.is_empty() { &selector.tool } else { &selector.path };
            if patterns.is_empty() {
                shortlist.insert("", rule);
            }
            for pattern in patterns {
                shortlist.insert(pattern.text[..pattern.prefix].trim_end_matches('/'), rule);
            }
        }
        shortlist
    }

    /// In order, the rules that could match a call to `name`.
    pub fn candidates(&self, name: Option<&str>) -> Vec<usize> {
        let mut node = &self.0[0];
        let mut rules = Vec::with_capacity(16);
        rules.extend(&node.rules);
        for byte in name.unwrap_or_default().bytes() {
            let Some(next) = node.next(byte) else { break };
            node = &self.0[next];
            rules.extend(&node.rules);
        }
        rules.sort_unstable();
        rules.dedup();
        rules
    }

    fn insert(&mut self, prefix: &str, rule: usize) {
        let mut at = 0;
        for byte in prefix.bytes() {
            at = self.0[at].next(byte).unwrap_or_else(|| {
                let new = self.0.len();
                self.0.push(Node::default());
                self.0[at].edges.push((byte.to_ascii_lowercase(), new));
                new
            });
        }
        self.0[at].rules.push(rule);
    }
}

impl Default for Shortlist {
    fn default() -> Self {
        Self(vec![Node::default()])
    }
}

#[derive(Debug)]
enum Shape {
    Literal,
    /// Plain text, then anything.
    Prefix,
    Glob {
        exact: Box<Matcher>,
        any_case: Box<Matcher>,
    },
}

/// Compiled when it is first tried: that takes kilobytes, and most of a long list of rules is never shortlisted.
#[derive(Debug)]
struct Matcher(Glob, OnceLock<GlobMatcher>);

impl Matcher {
    fn is_match(&self, text: &str) -> bool {
        self.1.get_or_init(|| self.0.compile_matcher()).is_match(text)
    }
}

#[derive(Default)]
struct Node {
    edges: Vec<(u8, usize)>,
    rules: Vec<usize>,
}

impl Node {
    fn next(&self, byte: u8) -> Option<usize> {
        self.edges.iter().find(|(edge, _)| *edge == byte.to_ascii_lowercase()).map(|(_, next)| *next)
    }
}

fn first_mismatch<const N: usize>(parts: [(&'static str, &Vec<Pattern>, Option<&str>); N]) -> Option<&'static str> {
    parts.into_iter().find(|(_, patterns, text)| !any(patterns, *text, Pattern::matches)).map(|(part, ..)| part)
}

fn any(patterns: &[Pattern], text: Option<&str>, matches: impl Fn(&Pattern, &str) -> bool) -> bool {
    patterns.is_empty() || text.is_some_and(|text| patterns.iter().any(|pattern| matches(pattern, text)))
}

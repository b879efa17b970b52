//! Slips of the hand in a `match`: regular expressions, pasted typography, and several values written as one. What
//! cannot be meant is refused, and what seldom is gets a note. A character after `\` or within `[…]` is always meant.

use std::sync::LazyLock;

use regex::Regex;

use crate::action::{COMMON_TOOLS, excerpt};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Key {
    Tool,
    Path,
    Command,
    File,
}

/// Why nothing could be meant by this glob.
pub(super) fn refusal(key: Key, text: &str) -> Option<String> {
    let bare = bare(key, text);
    typography(key, &bare).or_else(|| regular_expression(key, text, &bare)).or_else(|| match key {
        Key::Tool if is_several_tools(&bare) => Some(format!(
            "{} is not one tool's name: write several as `[{}]`, or `\\ ` for a space in a name",
            excerpt(text),
            text.split_whitespace().collect::<Vec<_>>().join(", ")
        )),
        Key::Path => url(text).or_else(|| several_paths(text, &bare)),
        Key::File if text.ends_with('/') && text != "/" => {
            let folder = text.trim_end_matches('/').trim_end_matches("/**");
            Some(format!(
                "no file's path ends in `/`: write {} for the folder and all in it, or {} for the folder alone",
                excerpt(&format!("{folder}/**")),
                excerpt(folder)
            ))
        }
        _ => None,
    })
}

/// Why this glob probably misses what it is meant for.
pub(super) fn doubt(key: Key, text: &str) -> Option<String> {
    let (bare, quoted) = (bare(key, text), excerpt(text));
    if dot_stands_for_any(key, &bare) {
        let (dot, any) = (if key == Key::Command { "\\." } else { "[.]" }, wildcard(key, text));
        return Some(format!(
            "{quoted} is a glob, in which `.` is only a dot: write `{any}` for any text, or `{dot}*` if the dot is meant"
        ));
    }
    if bare.contains(".+")
        || bare.ends_with('$')
        || text.contains("]+")
        || (key != Key::Command && text.contains("\\."))
    {
        return Some(format!(
            "{quoted} is a glob, not a regular expression: `+` and `$` are themselves, and so is `.`"
        ));
    }
    if let Some(odd) = bare.chars().find(|c| DASHES.contains(c) || (c.is_whitespace() && !c.is_ascii())) {
        let plain = if odd.is_whitespace() { "a space" } else { "`-`" };
        let matters = key != Key::Command || !odd.is_whitespace();
        return matters.then(|| format!("{quoted} holds {}, which only looks like {plain}: retype it", code(odd)));
    }
    match key {
        Key::Tool if bare.contains(' ') => {
            Some(format!("{quoted} is one name: write several as `[a, b]`, or `\\ ` for a space in a name"))
        }
        Key::Command | Key::File if bare.contains(", ") && !bare.contains('{') => {
            Some(format!("{quoted} is one pattern: write several as `[a, b]`, or `\\,` if the comma is meant"))
        }
        _ => None,
    }
}

/// For a condition, whose strings may hold anything on purpose.
pub(super) fn doubt_in_condition(text: &str) -> Option<String> {
    let odd = text.chars().find(|&c| is_invisible(c) || DASHES.contains(&c))?;
    Some(format!("the condition holds {}: retype it, or write `\\u{:04x}` if it is meant", code(odd), u32::from(odd)))
}

/// The names under which agents' hooks are known to report their own tools.
pub(super) fn agents_tools() -> impl Iterator<Item = &'static str> {
    const OTHERS: [&str; 6] = ["WebSearch", "Task", "Agent", "Skill", "TodoWrite", "ExitPlanMode"];
    let common = COMMON_TOOLS.iter().map(|(name, _)| *name);
    common.chain(OTHERS).chain(COMMON_TOOLS.iter().flat_map(|(_, others)| others.iter().copied()))
}

const QUOTES: [char; 6] = ['‘', '’', '“', '”', '„', '«'];
const DASHES: [char; 6] = ['\u{2010}', '\u{2011}', '\u{2012}', '–', '—', '−'];

/// The text with a plain letter in place of each escape and class.
fn bare(key: Key, text: &str) -> String {
    static MEANT: LazyLock<[Regex; 2]> =
        LazyLock::new(|| [r"(?s)\\.", r"(?s)\\.|\[.[^\]]*\]"].map(|it| Regex::new(it).expect("it is valid")));
    MEANT[usize::from(key != Key::Command)].replace_all(text, "x").into()
}

fn typography(key: Key, bare: &str) -> Option<String> {
    let chars: Vec<_> = bare.chars().collect();
    chars.iter().enumerate().find_map(|(at, &c)| {
        let before = at.checked_sub(1).map(|at| chars[at]);
        // Persian words and emoji have these within them.
        let joins = matches!(c, '\u{200c}' | '\u{200d}') && before.is_some_and(|before| !before.is_ascii());
        let starts_word = before.is_none_or(|before| key == Key::Command && " {,*".contains(before));
        let advice = if is_invisible(c) && !joins {
            "which is invisible: retype the text"
        } else if QUOTES.contains(&c) && (starts_word || key == Key::Tool) {
            "a curly quote, which would be matched as it is: remove the quotes, or put `'` around the whole value"
        } else if DASHES.contains(&c) && (key == Key::Tool || (key == Key::Command && starts_word)) {
            "a dash that is no hyphen: write `-` or `--`"
        } else {
            return None;
        };
        Some(format!("this holds {}, {advice} (or put `\\` before it if it is meant)", code(c)))
    })
}

fn regular_expression(key: Key, text: &str, bare: &str) -> Option<String> {
    let has_class = || {
        let mut chars = text.chars();
        std::iter::from_fn(|| chars.find(|c| *c == '\\').and_then(|_| chars.next())).any(|c| "dws".contains(c))
    };
    // A tool may be called `admin.users`, and a path or file `.env`.
    let in_tool =
        || bare.starts_with(".*") || bare.ends_with('$') || ["_.*", "-.*", ".+"].iter().any(|it| bare.contains(it));
    let alternates = bare.contains('|') && (bare.contains('(') || key == Key::Path && bare.contains("|/"));
    if !(bare.starts_with('^') || alternates || has_class() || (key == Key::Tool && in_tool())) {
        return None;
    }
    let any = wildcard(key, text);
    let mut glob = text.trim_start_matches('^').trim_end_matches('$').replace(".*", any).replace(".+", any);
    if text.starts_with('^') && !text.ends_with('$') && !glob.ends_with('*') {
        glob += if key == Key::Path && glob.ends_with('/') { "**" } else { "*" };
    }
    let advice = match glob.contains(['\\', '|', '+']) {
        true => "write `*` for any text and `{a,b}` for either, or use `matches` in `when`".into(),
        false => format!("write {}", excerpt(&glob)),
    };
    Some(format!("{} is read as a glob, not a regular expression: {advice}", excerpt(text)))
}

fn wildcard(key: Key, text: &str) -> &'static str {
    if matches!(key, Key::Path | Key::File) && text.trim_end_matches('$').ends_with("/.*") { "**" } else { "*" }
}

/// Whether a `.*` looks like a regular expression's. `**/.*`, `.env.*` and `rm .*` are everyday globs for files.
fn dot_stands_for_any(key: Key, bare: &str) -> bool {
    bare.match_indices(".*").map(|(at, _)| &bare[..at]).any(|before| match key {
        _ if before.ends_with("**/") => false,
        Key::File => before.is_empty() || before.ends_with('/'),
        Key::Command => !before.ends_with(' '),
        Key::Tool | Key::Path => true,
    })
}

/// A few servers do name a tool `Get weather`.
fn is_several_tools(bare: &str) -> bool {
    let is_known = |word| agents_tools().any(|name| name == word);
    bare.trim().contains(' ') && !bare.contains(',') && (bare.contains('_') || bare.split_whitespace().all(is_known))
}

fn url(text: &str) -> Option<String> {
    let (_, rest) = text.split_once("://").filter(|(scheme, _)| !scheme.contains('/'))?;
    let path = excerpt(rest.find('/').map_or("/**", |at| &rest[at..]));
    Some(format!("a path has no scheme or host: write {path}, less any base path in its upstream's `url`"))
}

fn several_paths(text: &str, bare: &str) -> Option<String> {
    let is_list = !bare.contains('{') && [",/", " /"].iter().any(|joint| bare.contains(joint));
    let paths: Vec<_> = text.split([',', ' ']).filter(|path| !path.is_empty()).collect();
    is_list.then(|| format!("this is not one path: write several as {}", excerpt(&format!("[{}]", paths.join(", ")))))
}

fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

fn code(c: char) -> String {
    format!("U+{:04X}", u32::from(c))
}

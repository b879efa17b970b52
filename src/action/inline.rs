//! Credentials inside longer text, as the commands and files of a coding agent have them.

use std::{collections::HashSet, sync::LazyLock};

use aho_corasick::{AhoCorasick, MatchKind::LeftmostLongest};
use regex::{Captures, Regex};

use super::{
    Action, MASK, Secret,
    json::{Canonical, Json, push_array, push_object, push_string},
    secrets::telling_prefixes,
};

impl Action {
    /// Whether the text has a mask amid a hook's arguments. Thawed, it misleads: to a shell parser it is a redirection.
    pub fn has_inline_mask(&self) -> bool {
        self.is_hook() && self.text().contains(&format!("<{MASK}"))
    }
}

/// A hook's arguments and surroundings, with each such credential replaced by its keyed hash.
pub(super) fn masked(args: Json<'_>, params: Json<'_>, secret: &Secret) -> (Canonical, Canonical) {
    let hashed = |value: &str| format!("<{MASK}{}>", const_hex::encode(&secret.hash(value.as_bytes())[..16]));
    let (mut found, mut out) = (HashSet::new(), String::with_capacity(args.text().len()));
    push(&mut out, args, &mut |text| {
        replaced(text, |value| {
            found.insert(value.to_owned());
            hashed(value)
        })
    });
    let args = Canonical::assembled(out);
    // Any word of a command may name a file, so a credential can turn up bare in the paths that the hook resolved.
    // A very short one would turn up by chance.
    found.retain(|value| value.len() >= 6);
    let Some(again) = (!found.is_empty()).then(|| AhoCorasick::builder().match_kind(LeftmostLongest).build(&found))
    else {
        return (args, params.into());
    };
    let mut in_path = |path: &str| {
        let Ok(again) = &again else { return hashed(path) };
        let mut out = String::new();
        again.replace_all_with(path, &mut out, |_, value, out| {
            out.push_str(&hashed(value));
            true
        });
        out
    };
    let mut out = String::new();
    push_object(&mut out, params.members(), |out, name, value| match name {
        "files" => push(out, value, &mut in_path),
        _ => out.push_str(value.text()),
    });
    (args, Canonical::assembled(out))
}

/// For a message that quotes a call.
pub(super) fn redacted(text: &str) -> String {
    replaced(text, |_| "***".into())
}

fn push(out: &mut String, json: Json<'_>, rewrite: &mut dyn FnMut(&str) -> String) {
    if json.is_object() {
        push_object(out, json.members(), |out, _, value| push(out, value, rewrite));
    } else if json.is_array() {
        push_array(out, json.items(), |out, item| push(out, item, rewrite));
    } else if let Some(text) = json.as_str() {
        push_string(out, &rewrite(&text));
    } else {
        out.push_str(json.text());
    }
}

fn replaced(text: &str, mut stand_in: impl FnMut(&str) -> String) -> String {
    let replace = |found: &Captures<'_>| {
        let whole = found.get_match();
        let value = found.iter().skip(1).flatten().next().unwrap_or(whole);
        [&text[whole.start()..value.start()], &stand_in(value.as_str()), &text[value.end()..whole.end()]].concat()
    };
    CREDENTIAL.replace_all(text, replace).into()
}

/// No value has a character that means something to a shell, so a mask hides no command from an approver.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    // Slack's old refresh tokens and web tokens are no findings by default.
    let prefixes: Vec<_> = telling_prefixes().chain(["xoxr-", "eyJ"]).map(regex::escape).collect();
    let shapes = [
        // A caller's copy of a mask must not pass for the credential behind it.
        r"<credential:[0-9a-f]*>",
        &format!(r"\b(?:{})[\w.-]{{16,}}", prefixes.join("|")),
        r"(?i:\b(?:bearer|basic|authorization: *token) +)([\w+=.-][\w+/=.-]{15,})",
        r#"(?i:passw(?:or)?d|passphrase|secret|token|(?:api|access|secret|private)[_-]?key)(?:=|["']?: *| = )["']?([\w+%@^-][\w+/=.%@^-]{5,})"#,
        r"(?:--password|--token|--api-key) +([\w+%@^][\w+/=.%@^-]{5,})",
        r#" (?:-u|--user)[ =]["']?[\w.@+]+:([\w+=.%@^-]{8,})"#,
        r"://[\w.%-]*:([\w+=.%-]+)@",
        r"PRIVATE KEY-----\r?\n((?:[A-Za-z0-9+/=]{40,}\r?\n)+)",
    ];
    Regex::new(&format!("(?-u){}", shapes.join("|"))).expect("the shapes are valid")
});

//! Secrets that only their surroundings give away. These misjudge ordinary text at times, so a rule must ask for them.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::{
    Found,
    flat::Flat,
    placeholder::{has_real_stretch, is_placeholder, is_published},
};

pub const CREDENTIAL_FIELD: &str = "credential-field";
const PASSWORD: &str = "hard-coded-password";
const JWT: &str = "jwt";

/// The kinds that are not looked for by default.
pub const OPTIONAL: [&str; 3] = [CREDENTIAL_FIELD, PASSWORD, JWT];

/// Passwords in code, settings and URLs, and signed web tokens, in order. The text may have JSON's escapes.
pub fn find_literals(text: &[u8]) -> Vec<Found> {
    let mut found = Vec::new();
    let flat = Flat::of(text);
    for (kind, pattern) in PATTERNS.iter() {
        // A line that was joined to the next still ends its value.
        let values = pattern.captures_iter(&flat.text).filter_map(|groups| groups.get(1));
        let ranges = values.map(|value| value.start()..value.end().min(flat.line_around(value.start()).end));
        found.extend(ranges.filter(|range| is_literal(&flat.text[range.clone()])).map(|range| Found { kind, range }));
    }
    flat.restore(found)
}

/// Whether a credential's value is the thing itself, and not a reference, a template or a placeholder.
pub fn is_literal(value: &[u8]) -> bool {
    static STAND_IN: LazyLock<Regex> = LazyLock::new(|| {
        compile(concat!(
            r"^[$<{%\[/~]|[$#{]\{|\$\(|^[*.]+$|^[A-Z]+(_[A-Z0-9]+)+$|^(env|file|vault|op|arn|credential):",
            r"|^(?i:pass(word|wd)?|secret|token|string|none|null|true|false|required|test)$",
        ))
    });
    // A placeholder's word does not clear a long run of letters and digits beside it.
    let runs = || value.split(|byte| !byte.is_ascii_alphanumeric()).filter(|run| run.iter().any(u8::is_ascii_digit));
    let holds_a_secret = || !is_published(value) && runs().any(|run| has_real_stretch(run, 16));
    value.len() >= 4 && !STAND_IN.is_match(value) && (!is_placeholder(value) || holds_a_secret())
}

static PATTERNS: LazyLock<[(&str, Regex); 5]> = LazyLock::new(|| {
    const NAME: &str =
        "(?i:passw(?:or)?d|passphrase|secret|(?:api|secret|access)[_-]?key|(?:auth|access|api)[_-]?token)";
    const QUOTE: &str = r#"\\{0,3}["']"#;
    // No value holds what starts a command in a shell, or its mask could hide one from an approver.
    const END: &str = r#""'\\\s;|&`<>("#;
    const TYPE: &str = r"(?:: *&?(?:'static )?\w{1,12} *)?";
    [
        (PASSWORD, format!(r#"{NAME}(?:{QUOTE}\]?)? *{TYPE}(?::=|=>|=|:) *b?{QUOTE}([^{END}]+){QUOTE}"#)),
        (PASSWORD, format!("(?:PASSWORD|PASSWD|SECRET|_KEY|_TOKEN|--password|; ?Password)=([^{END}]+)")),
        // Without quotes, only a digit after a small letter tells a value from a type or a variable.
        (PASSWORD, format!(r"{NAME}: +([\w!@#%^*+/=-]*[a-z][\w!@#%^*+/=-]{{3,}}\d[\w!@#%^*+/=-]*)(?:[\r\n]|\\[rn]|$)")),
        (PASSWORD, format!(r"://[\w.~-]*:([^{END}/@]+)@[\w\[]")),
        (JWT, r"(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{40,})".into()),
    ]
    .map(|(kind, pattern)| (kind, compile(&pattern)))
});

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}

//! Showing text so that nothing in it is hidden or obeyed.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Makes anyone's text one safe line for a terminal: controls, escapes, bidi marks and invisible characters are
/// spelled out, as `\n` or `\u{202e}`.
pub fn visible(text: &str) -> String {
    // Compiling the pattern would take a tenth of a hook's time.
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    HIDDEN.replace_all(text, |hidden: &Captures<'_>| hidden[0].escape_default().to_string()).into()
}

/// Controls, format characters, unassigned and private ones, every blank but the space, and whatever draws nothing.
pub static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[[\p{Other}\p{Separator}\p{Default_Ignorable_Code_Point}\u{2800}]--[ ]]").expect("the class is valid")
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_obey_or_hide_is_spelled_out() {
        let text = "a\n\x1b[2J\u{9b}\u{202e}\u{200b}\u{a0}\u{3164}\u{fe0f}\u{e0041}";
        assert_eq!(visible(text), r"a\n\u{1b}[2J\u{9b}\u{202e}\u{200b}\u{a0}\u{3164}\u{fe0f}\u{e0041}");
    }

    #[test]
    fn ordinary_text_in_any_script_is_unchanged() {
        let text = r#"Grüße, "世界" \ שלום हिन्दी 🙂"#;
        assert_eq!(visible(text), text);
    }
}

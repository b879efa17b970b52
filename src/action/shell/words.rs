//! Quotes, escapes and expansions: from a word as typed to the word that a program gets.

use tree_sitter::Node;

use super::{
    GAP, JOKER, MANY, Reader, SOME, STAR,
    syntax::{children, source},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    Bare,
    /// Unquoted, but neither split nor matched against files.
    Assigned,
    Double,
    Document,
}

/// Every text that groups such as `{a,b}` spell, or `None` if there are more than 256. Other braces stay as they are.
pub fn alternatives(text: &str, [open, comma, close]: [char; 3]) -> Option<Vec<String>> {
    let (mut done, mut pending) = (Vec::new(), vec![text.to_owned()]);
    while let Some(text) = pending.pop() {
        // The innermost group that has a comma, as the places of its punctuation.
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let group = text.char_indices().find_map(|(at, c)| {
            groups.extend((c == open).then(Vec::new));
            groups.last_mut().filter(|_| [open, comma, close].contains(&c))?.push(at);
            groups.pop_if(|_| c == close).filter(|group| group.len() > 2)
        });
        let Some(group @ [first, .., last]) = group.as_deref() else {
            done.push(text);
            continue;
        };
        if done.len() + pending.len() + group.len() > 257 {
            return None;
        }
        let spell = |pair: &[usize]| [&text[..*first], &text[pair[0] + 1..pair[1]], &text[last + 1..]].concat();
        pending.extend(group.windows(2).rev().map(spell));
    }
    Some(done)
}

/// The words that one word becomes, by its braces and by the spaces in its unquoted variables.
pub(super) fn split(word: &str) -> Vec<String> {
    let Some(words) = (word.len() <= 4096 || !word.contains(BRACES[1])).then(|| alternatives(word, BRACES)).flatten()
    else {
        return vec![MANY.into()];
    };
    let several = words.len() > 1 || word.contains(GAP);
    let words = words.iter().flat_map(|word| word.split(GAP)).filter(|word| !several || !word.is_empty());
    words
        .map(|word| without_ranges(word).replace(BRACES[0], "{").replace(BRACES[1], ",").replace(BRACES[2], "}"))
        .collect()
}

impl Reader {
    /// Also reads the commands that the word substitutes.
    pub(super) fn word(&mut self, node: Node<'_>, text: &str, quoting: Quoting) -> String {
        let typed = source(node, text).trim_start_matches([' ', '\t']);
        let inside = |skip: usize| typed.get(skip..typed.len().saturating_sub(1)).unwrap_or_default();
        self.nested(|reader| match node.kind() {
            "raw_string" => inside(1).into(),
            "ansi_c_string" if inside(2).replace("\\\\", "").replace("\\'", "").contains('\'') => {
                reader.misread();
                unknown(quoting)
            }
            "ansi_c_string" => ansi_c(inside(2), if quoting == Quoting::Assigned { MANY } else { SOME }),
            // What a variable holds is split when it is used, however it was quoted when it was set.
            "string" if quoting == Quoting::Assigned => {
                reader.pieces(node, text, Quoting::Double).replace(SOME, "\u{2}")
            }
            "string" => reader.pieces(node, text, Quoting::Double),
            "concatenation" | "command_name" | "translated_string" => reader.pieces(node, text, quoting),
            "$" if text.get(node.end_byte()..).is_some_and(|rest| rest.starts_with('"')) => String::new(),
            "expansion" if !inside(2).chars().all(is_name) => {
                reader.expand(inside(2), Quoting::Double);
                unknown(if typed.contains('@') { Quoting::Bare } else { quoting })
            }
            "arithmetic_expansion" | "brace_expression" => {
                reader.expand(inside(1), Quoting::Double);
                SOME.into()
            }
            "command_substitution" if typed == "$(pwd)" => reader.variable("PWD", quoting),
            "command_substitution" | "array" if !typed.starts_with('`') => {
                reader.block(node, text);
                unknown(quoting)
            }
            "process_substitution" => {
                reader.block(node, text);
                format!("/dev/fd/{SOME}")
            }
            kind => {
                if kind == "word" && typed.replace("\\\n", "").contains('\n') {
                    reader.misread();
                }
                reader.expand(typed, quoting)
            }
        })
    }

    /// Reads text that has no quotes of its own. The parser leaves substitutions in here-documents and patterns alone.
    pub(super) fn expand(&mut self, typed: &str, quoting: Quoting) -> String {
        let (mut word, mut rest) = (String::new(), typed);
        while let Some(c) = rest.chars().next() {
            let after = &rest[c.len_utf8()..];
            let (piece, used) = match (c, after.chars().next()) {
                ('\\', Some('\n')) => (String::new(), 2),
                ('\\', Some(next)) if quoting.escapes(next) => (next.into(), 1 + next.len_utf8()),
                ('`', _) => (unknown(quoting), 1 + self.backquoted(after)),
                ('$', Some('(')) => (unknown(quoting), self.substitution(rest)),
                ('$', Some('?' | '$' | '#' | '!')) => (SOME.into(), 2),
                ('$', Some('@')) => (MANY.into(), 2),
                ('$', Some('*' | '-' | '0'..='9')) => (unknown(quoting), 2),
                ('$', Some('{')) => match name_at(&after[1..]) {
                    name if after[1 + name.len()..].starts_with('}') => (self.variable(name, quoting), name.len() + 3),
                    _ => (unknown(quoting), 2),
                },
                ('$', Some(next)) if is_name(next) => {
                    (self.variable(name_at(after), quoting), 1 + name_at(after).len())
                }
                _ => {
                    word.push(if quoting == Quoting::Bare { special(c) } else { c });
                    rest = after;
                    continue;
                }
            };
            word.push_str(&piece);
            rest = rest.get(used..).unwrap_or_default();
        }
        word
    }

    /// The parts of a string or a concatenation, with the text between them that has no node.
    fn pieces(&mut self, node: Node<'_>, text: &str, quoting: Quoting) -> String {
        let (mut word, mut at) = (String::new(), None);
        let parts = children(node);
        for (index, part) in parts.iter().enumerate() {
            if part.kind() == "string_content" || (part.kind() == "$" && quoting == Quoting::Double) {
                continue;
            }
            // The parser counts white space before a part as that part's.
            let start = part.end_byte() - source(*part, text).trim_start_matches([' ', '\t']).len();
            let start = if part.kind() == "\"" && index > 0 { part.end_byte() - 1 } else { start };
            word += &self.expand(at.and_then(|at| text.get(at..start)).unwrap_or_default(), quoting);
            if part.kind() != "\"" {
                word += &self.word(*part, text, quoting);
            }
            at = Some(part.end_byte());
        }
        // A quoted bracket opens no class, and a concatenation has seen to its own.
        let is_settled =
            |part: &&Node<'_>| matches!(part.kind(), "raw_string" | "string" | "ansi_c_string" | "concatenation");
        let brackets = |node: &Node<'_>| unescaped_brackets(source(*node, text));
        let has_class = || brackets(&node) > parts.iter().filter(is_settled).map(brackets).sum();
        if quoting == Quoting::Bare && word.contains('[') && has_class() { without_classes(&word) } else { word }
    }

    fn variable(&mut self, name: &str, quoting: Quoting) -> String {
        match self.constant(name) {
            None => unknown(quoting),
            Some(value) if quoting == Quoting::Assigned => value,
            Some(value) if quoting != Quoting::Bare => value.replace(MANY, "\u{1}"),
            Some(value) if value.contains('[') => MANY.into(),
            Some(value) => {
                let field = |c| match c {
                    ' ' | '\t' | '\n' => GAP,
                    '*' | '?' => special(c),
                    c => c,
                };
                value.chars().map(field).collect()
            }
        }
    }

    /// Reads up to the closing backquote, and returns how much that is.
    fn backquoted(&mut self, text: &str) -> usize {
        let (mut script, mut chars) = (String::new(), text.char_indices().peekable());
        while let Some((at, c)) = chars.next() {
            if c == '`' {
                self.nested(|reader| reader.script(&script));
                return at + 1;
            }
            script.push(
                chars.next_if(|(_, next)| c == '\\' && matches!(next, '`' | '\\' | '$')).map_or(c, |(_, next)| next),
            );
        }
        self.misread();
        text.len()
    }

    /// Reads the `$(…)` that `text` starts with, which ends at the first `)` that completes it. Returns its length.
    fn substitution(&mut self, text: &str) -> usize {
        for (end, _) in text.match_indices(')') {
            let candidate = format!("x={}\n", &text[..=end]);
            let tree = self.parse(&candidate);
            let value = tree.as_ref().and_then(|tree| tree.root_node().child(0)?.child_by_field_name("value"));
            if let Some(value) = value.filter(|value| value.end_byte() + 1 == candidate.len()) {
                self.word(value, &candidate, Quoting::Double);
                return end + 1;
            }
            if self.budget == 0 {
                break;
            }
        }
        self.misread();
        text.len()
    }
}

impl Quoting {
    fn escapes(self, c: char) -> bool {
        match self {
            Self::Bare | Self::Assigned => true,
            Self::Double => matches!(c, '$' | '`' | '\\' | '"'),
            Self::Document => matches!(c, '$' | '`' | '\\'),
        }
    }
}

/// Stand for an unquoted `{`, `,` and `}`.
const BRACES: [char; 3] = ['\u{5}', '\u{6}', '\u{7}'];

fn special(c: char) -> char {
    match c {
        '*' => STAR,
        '?' => JOKER,
        '{' => BRACES[0],
        ',' => BRACES[1],
        '}' => BRACES[2],
        c => c,
    }
}

fn unknown(quoting: Quoting) -> String {
    if matches!(quoting, Quoting::Bare | Quoting::Assigned) { MANY } else { SOME }.into()
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn name_at(text: &str) -> &str {
    text.split(|c| !is_name(c)).next().unwrap_or_default()
}

fn unescaped_brackets(typed: &str) -> usize {
    typed.replace("\\\\", "").replace("\\[", "").matches('[').count()
}

/// `[a-z]` is at most what `?` is.
fn without_classes(word: &str) -> String {
    collapse(word, ['[', ']'], JOKER, |class| !class.is_empty() && !class.contains(['/', MANY, GAP]))
}

fn without_ranges(word: &str) -> String {
    collapse(word, [BRACES[0], BRACES[2]], SOME, |range| range.contains("..") && !range.contains('/'))
}

fn collapse(word: &str, [open, close]: [char; 2], mark: char, fits: impl Fn(&str) -> bool) -> String {
    let collapsed = |part: &str| match part.strip_suffix(close).and_then(|part| part.rsplit_once(open)) {
        Some((before, inside)) if fits(inside) => format!("{before}{mark}"),
        _ => part.into(),
    };
    word.split_inclusive(close).map(collapsed).collect()
}

/// From the first numeric or rare escape on, the rest counts as unknown.
fn ansi_c(typed: &str, unknown: char) -> String {
    let (mut word, mut chars) = (String::new(), typed.chars());
    while let Some(c) = chars.next() {
        word.push(match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('n') => '\n',
            Some('t') => '\t',
            Some('r') => '\r',
            Some(plain @ ('\\' | '\'' | '"')) => plain,
            Some(_) => return format!("{word}{unknown}"),
        });
    }
    word
}

#[cfg(test)]
mod tests {
    use crate::action::shell::{Script, shown};

    #[test]
    fn only_an_unquoted_bracket_opens_a_class() {
        for (typed, meant) in [
            ("cat app/'[id]'/a", "cat app/[id]/a"),
            (r#"cat app/"[id]"/a"#, "cat app/[id]/a"),
            (r#"cat "app"/\[id\]"#, "cat app/[id]"),
            ("./'[id]' a", "./[id] a"),
            ("cat 'app'/[id]", "cat app/?"),
            ("cat app/['id']", "cat app/?"),
            (r"cat app\\[id]", r"cat app\?"),
        ] {
            assert_eq!(shown(&Script::of(typed).commands[0].spellings[0]), meant, "{typed}");
        }
    }
}

//! URL-encoded fields: a query string or a form body.

use std::{borrow::Cow, collections::BTreeMap, sync::OnceLock};

use percent_encoding::percent_decode_str;

use super::json::{Canonical, Json, push_array, push_object, push_string};

#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// Decoded names and values, as sent. A name without `=` has no value.
    pairs: Vec<(String, Option<String>)>,
    /// Names that only a server which also splits at `;` would see.
    behind_semicolons: Vec<String>,
    nested: OnceLock<Box<Nested>>,
}

impl Fields {
    /// `None` if a name or value is not UTF-8.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = Self::default();
        for pair in text.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').map_or((pair, None), |(name, value)| (name, Some(value)));
            let value = if let Some(value) = value { Some(decode(value)?) } else { None };
            fields.pairs.push((decode(name)?, value));
            if pair.contains(';') {
                let names = pair.split(';').filter_map(|part| decode(part.split('=').next()?));
                fields.behind_semicolons.extend(names);
            }
        }
        Some(fields)
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pairs.iter().map(|(name, _)| name).chain(&self.behind_semicolons).map(String::as_str)
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(name, value)| (name.as_str(), value.as_deref().unwrap_or_default()))
    }

    /// The fields as rules see them: `items[0][price]=5` is `{"items":[{"price":"5"}]}`.
    pub fn json(&self) -> Json<'_> {
        self.nested().json.view()
    }

    /// Places whose value depends on the server: repeated names, odd brackets, semicolons.
    pub fn doubtful(&self) -> &[Vec<String>] {
        &self.nested().doubtful
    }

    /// Appends the form that is digested. It keeps the names as sent, so that no two inputs share it.
    pub(super) fn push_flat(&self, out: &mut String, mut push_value: impl FnMut(&mut String, &str, &str)) {
        let mut push = |out: &mut String, name: &str, value: &Option<String>| match value {
            Some(value) => push_value(out, name, value),
            None => out.push_str("null"),
        };
        // In `a[][x]=1&a[][y]=2`, the order says which values belong together; and `%3B` is not `;` to every server.
        if !self.behind_semicolons.is_empty() || self.names().any(|name| name.contains("[][")) {
            return push_array(out, &self.pairs, |out, (name, value)| push_object(out, [(name, value)], &mut push));
        }
        let mut sorted: Vec<_> = self.pairs.iter().collect();
        sorted.sort_by_key(|(name, _)| name);
        let groups = sorted.chunk_by(|a, b| a.0 == b.0).map(|group| (&group[0].0, group));
        push_object(out, groups, |out, name, group| match group {
            [(_, value)] => push(out, name, value),
            _ => push_array(out, group, |out, (_, value)| push(out, name, value)),
        });
    }

    /// The inverse of [`Self::push_flat`].
    pub(super) fn from_flat(flat: Json<'_>) -> Self {
        let members = flat.members().chain(flat.items().flat_map(Json::members));
        let pairs = members.flat_map(|(name, values)| {
            let values = values.items().chain((!values.is_array()).then_some(values));
            values.map(move |value| (name.to_string(), value.as_str().map(Cow::into_owned)))
        });
        Self { pairs: pairs.collect(), ..Self::default() }
    }

    fn nested(&self) -> &Nested {
        self.nested.get_or_init(|| {
            let owned = |steps: &[&str]| steps.iter().map(|&step| step.to_owned()).collect::<Vec<_>>();
            let mut doubtful: Vec<_> = self.behind_semicolons.iter().map(|name| owned(&steps(name).0)).collect();
            let mut root = Node::default();
            for (name, value) in &self.pairs {
                let (steps, regular) = steps(name);
                if !root.insert(&steps, value.as_deref().unwrap_or_default()) || !regular {
                    doubtful.push(owned(&steps));
                }
            }
            let mut text = String::new();
            push_object(&mut text, &root.children, |out, _, child| child.push(out));
            Box::new(Nested { json: Canonical::assembled(text), doubtful })
        })
    }
}

/// The outermost name in a field's name: `a` in `a[b]`.
pub fn first_step(name: &str) -> &str {
    steps(name).0[0]
}

#[derive(Clone, Debug)]
struct Nested {
    json: Canonical,
    doubtful: Vec<Vec<String>>,
}

#[derive(Default)]
struct Node<'a> {
    values: Vec<&'a str>,
    children: BTreeMap<&'a str, Node<'a>>,
}

impl<'a> Node<'a> {
    /// False if the place was taken, in which case servers keep the first value, the last or both.
    fn insert(&mut self, steps: &[&'a str], value: &'a str) -> bool {
        let (mut node, mut free) = (self, true);
        for step in steps {
            free &= node.values.is_empty();
            node = node.children.entry(step).or_default();
        }
        node.values.push(value);
        free && node.children.is_empty() && (node.values.len() == 1 || matches!(steps, [_, .., ""]))
    }

    fn push(&self, out: &mut String) {
        let index = |name: &str| name.parse::<u32>().ok();
        match (&self.values[..], self.children.get("")) {
            ([value], _) => push_string(out, value),
            ([], Some(list)) if self.children.len() == 1 && list.children.is_empty() => {
                push_array(out, list.values.iter().copied(), push_string);
            }
            ([], _) if self.children.keys().all(|name| index(name).is_some()) => {
                let mut items: Vec<_> = self.children.iter().collect();
                items.sort_by_key(|(name, _)| index(name));
                push_array(out, items, |out, (_, item)| item.push(out));
            }
            ([], _) => push_object(out, &self.children, |out, _, child| child.push(out)),
            (values, _) => push_array(out, values.iter().copied(), push_string),
        }
    }
}

const MAX_STEPS: usize = 32;

/// Splits `a[b][]` into `a`, `b` and an empty step, and says whether the name has that regular form.
fn steps(name: &str) -> (Vec<&str>, bool) {
    let (head, brackets) = name.split_at(name.find('[').unwrap_or(name.len()));
    let mut steps = vec![head];
    steps.extend(brackets.strip_prefix('[').and_then(|b| b.strip_suffix(']')).into_iter().flat_map(|b| b.split("][")));
    let odd = |step: &&str| step.contains(['[', ']', '\0']) || step.trim() != *step;
    let closed = brackets.is_empty() || steps.len() > 1;
    if !head.is_empty() && closed && steps.len() <= MAX_STEPS && !steps.iter().any(odd) {
        return (steps, true);
    }
    // Rack and qs read `[a]` and `a]` as `a`; PHP drops leading spaces and stops at a NUL.
    let loose = name.split(['[', ']', '\0']).map(str::trim).find(|step| !step.is_empty());
    (vec![loose.unwrap_or_default()], false)
}

fn decode(text: &str) -> Option<String> {
    percent_decode_str(&text.replace('+', " ")).decode_utf8().ok().map(Cow::into_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flat(text: &str) -> String {
        let mut out = String::new();
        Fields::parse(text).unwrap().push_flat(&mut out, |out, _, value| push_string(out, value));
        out
    }

    #[test]
    fn brackets_nest_as_stripe_and_rails_read_them() {
        let fields = Fields::parse("n=1+2&meta%5Bo%5D=x&expand[]=a&expand[]=b&i[10][p]=z&i[2][p]=y").unwrap();
        let expected = r#"{"expand":["a","b"],"i":[{"p":"y"},{"p":"z"}],"meta":{"o":"x"},"n":"1 2"}"#;
        assert_eq!(fields.json().text(), expected);
        assert!(fields.doubtful().is_empty());
    }

    #[test]
    fn what_servers_read_differently_is_doubtful() {
        for text in ["a=1&a=2", "a=1&a[b]=2", "a[b]=2&a=1", "[a]=1", "a]=1", "+a=1", "x=1;a=2"] {
            assert!(Fields::parse(text).unwrap().doubtful().iter().any(|place| place[0] == "a"), "{text}");
        }
    }

    #[test]
    fn only_order_that_matters_changes_the_flat_form() {
        assert_eq!(flat("b=2&a=%31"), flat("a=1&b=2"));
        assert_ne!(flat("a=1&a=2"), flat("a=2&a=1"));
        assert_ne!(flat("a[][x]=1&a[][y]=2"), flat("a[][y]=2&a[][x]=1"));
        assert_ne!(flat("a=1;b=2"), flat("a=1%3Bb=2"));
        assert!(Fields::parse("a=%ff").is_none());
    }
}

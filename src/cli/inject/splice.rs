//! Changes the values in a YAML or JSON text, and keeps its comments, order and spelling.

use std::{collections::HashSet, ops::Range};

use anyhow::{Context, ensure};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::places::{Node, Shape, roots};

pub struct Manifests {
    text: String,
    /// Without the empty ones.
    pub documents: Vec<Value>,
}

impl Manifests {
    pub fn parse(text: String) -> anyhow::Result<Self> {
        Self::parse_up_to(if text.contains('\n') { text } else { text.replace('\r', "\n") }, 1_000_000)
    }

    /// The text, changed so that it reads as `wanted`.
    pub fn rewritten(&self, wanted: &[Value]) -> anyhow::Result<String> {
        let line_end = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let mut splicer = Splicer { text: &self.text, edits: Vec::new(), changed: HashSet::new() };
        for ((root, old), new) in roots(&self.text)?.iter().zip(&self.documents).zip(wanted) {
            ensure!(splicer.within(root, old, new, false)?, "a document cannot be edited");
        }
        splicer.edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut text, mut done) = (String::new(), 0);
        for (range, replacement) in splicer.edits {
            text.extend([self.text.get(done..range.start).unwrap_or_default(), &replacement.replace('\n', line_end)]);
            done = range.end;
        }
        text.push_str(&self.text[done..]);
        // YAML has more ways to write a thing than are worth editing, so the result is read again.
        let read = Self::parse_up_to(text, usize::MAX).ok().filter(|read| read.documents == wanted);
        let advice = "write out the aliases and `<<` merges in its pods, or convert it to JSON";
        Ok(read.with_context(|| format!("the text cannot be changed without changing more: {advice}"))?.text)
    }

    fn parse_up_to(text: String, max_nodes: usize) -> anyhow::Result<Self> {
        let options = serde_saphyr::options! {
            // A snippet could show a Secret.
            with_snippet: false,
            emit_comments: false,
            // As Kubernetes reads `defaultMode: 0440`.
            legacy_octal_numbers: true,
            budget: serde_saphyr::budget! {
                enforce_alias_anchor_ratio: false,
                max_documents: 100_000,
                max_nodes: max_nodes,
                max_events: usize::MAX,
            },
        };
        let mut documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(&text, options)?;
        documents.retain(|document| !document.is_null());
        ensure!(documents.iter().all(Value::is_object), "one of its documents is not a mapping");
        Ok(Self { text, documents })
    }
}

struct Splicer<'a> {
    text: &'a str,
    edits: Vec<(Range<usize>, String)>,
    /// Anchors whose value is no longer the one that their aliases meant.
    changed: HashSet<usize>,
}

impl Splicer<'_> {
    /// Edits inside the node. False if it has to be written anew instead.
    fn within(&mut self, node: &Node, old: &Value, new: &Value, in_flow: bool) -> anyhow::Result<bool> {
        if old != new {
            self.changed.insert(node.anchor);
        }
        let in_flow = in_flow || node.is_flow;
        match (&node.shape, old, new) {
            (Shape::Alias(anchor), ..) => Ok(old == new && !self.changed.contains(anchor)),
            _ if node.children.is_empty() => Ok(old == new),
            (Shape::Mapping, Value::Object(old), Value::Object(new)) if old.keys().all(|it| new.contains_key(it)) => {
                self.mapping(node, old, new, in_flow).map(|()| true)
            }
            (Shape::Sequence, Value::Array(old), Value::Array(new)) if old.len() <= new.len() => {
                self.sequence(node, old, new, in_flow).map(|()| true)
            }
            _ => Ok(old == new),
        }
    }

    fn mapping(
        &mut self,
        node: &Node,
        old: &Map<String, Value>,
        new: &Map<String, Value>,
        in_flow: bool,
    ) -> anyhow::Result<()> {
        let (indent, mut written) = (self.new_line(node.children[0].range.start), HashSet::new());
        let mut merges_changed = false;
        for [key, value] in node.children.as_chunks().0 {
            let Shape::Scalar(name) = &key.shape else { continue };
            let (Some(old), Some(new)) = (old.get(name), new.get(name)) else {
                let mut merged = value.children.iter().chain([value]);
                merges_changed |= merged.any(|it| matches!(it.shape, Shape::Alias(id) if self.changed.contains(&id)));
                continue;
            };
            written.insert(name);
            if !self.within(value, old, new, in_flow)? {
                self.edits.push((key.range.start..value.range.end, spell(&json!({ name: new }), in_flow, &indent)?));
            }
        }
        let is_due = |(key, value): &(&String, &Value)| {
            !written.contains(key) && (old.get(*key) != Some(value) || (merges_changed && value.is_array()))
        };
        let added: Map<_, _> = new.iter().filter(is_due).map(|(key, value)| (key.clone(), value.clone())).collect();
        if added.is_empty() {
            return Ok(());
        }
        let added = spell(&added.into(), in_flow, &indent)?;
        match &node.children[..] {
            [.., key, _] if node.is_open_ended => self.insert(key.range.start, added + &indent),
            [.., value] if in_flow => self.insert(value.range.end, format!(", {added}")),
            _ => self.insert(self.end_of_line(node.range.end), indent + &added),
        }
        Ok(())
    }

    /// New items come first.
    fn sequence(&mut self, node: &Node, old: &[Value], new: &[Value], in_flow: bool) -> anyhow::Result<()> {
        let (added, kept) = new.split_at(new.len() - old.len());
        if !added.is_empty() && in_flow {
            self.insert(node.range.start + 1, spell(&added.into(), true, "")? + ", ");
        } else if !added.is_empty() {
            let (dash, mut at) = self.first_dash(node.children[0].range.start).context("a list has no dash")?;
            // A comment above the first item is about that item.
            while let Some(above) = self.text[..at].rfind('\n').filter(|it| self.text[*it..at].trim().starts_with('#'))
            {
                at = above;
            }
            let indent = self.new_line(dash);
            self.insert(
                self.text[..at].trim_end_matches('\r').len(),
                indent.clone() + &spell(&added.into(), false, &indent)?,
            );
        }
        for ((item, old), new) in node.children.iter().zip(old).zip(kept) {
            if !self.within(item, old, new, in_flow)? {
                self.edits.push((item.range.clone(), new.to_string()));
            }
        }
        Ok(())
    }

    fn insert(&mut self, at: usize, text: String) {
        self.edits.push((at..at, text));
    }

    /// The dash of the item at this place, and the line feed before it.
    fn first_dash(&self, item: usize) -> Option<(usize, usize)> {
        self.text[..item].rmatch_indices('\n').find_map(|(at, _)| {
            let line = self.text[at + 1..].trim_start_matches(' ');
            line.starts_with('-').then_some((self.text.len() - line.len(), at))
        })
    }

    /// A line feed, and spaces up to the column of this place.
    fn new_line(&self, at: usize) -> String {
        let column = self.text[..at].bytes().rev().take_while(|byte| b" -".contains(byte)).count();
        format!("\n{}", " ".repeat(column))
    }

    fn end_of_line(&self, at: usize) -> usize {
        self.text[at..].find(['\r', '\n']).map_or(self.text.len(), |length| at + length)
    }
}

/// The entries or items of a collection, to stand among others.
fn spell(collection: &Value, in_flow: bool, new_line: &str) -> anyhow::Result<String> {
    if in_flow {
        let json = collection.to_string();
        return Ok(json[1..json.len() - 1].into());
    }
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(&NameFirst(collection), options)?.trim_end().replace('\n', new_line))
}

/// As people write containers and volumes.
struct NameFirst<'a>(&'a Value);

impl Serialize for NameFirst<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Self)),
            Value::Object(map) => {
                let entries = map.get_key_value("name").into_iter().chain(map.iter().filter(|(key, _)| *key != "name"));
                serializer.collect_map(entries.map(|(key, value)| (key, Self(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

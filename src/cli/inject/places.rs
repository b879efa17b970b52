//! Where each value of a YAML text is written.

use std::ops::Range;

use anyhow::Context;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

#[derive(Default)]
pub struct Node {
    pub range: Range<usize>,
    pub shape: Shape,
    pub is_flow: bool,
    /// 0 for none.
    pub anchor: usize,
    /// A mapping's are keys and values in turn.
    pub children: Vec<Node>,
    /// It ends in a block scalar, whose value a line after it could change.
    pub is_open_ended: bool,
}

#[derive(Default, PartialEq)]
pub enum Shape {
    Scalar(String),
    Alias(usize),
    #[default]
    Sequence,
    Mapping,
}

/// The documents that are mappings.
pub fn roots(text: &str) -> anyhow::Result<Vec<Node>> {
    let (mut open, mut stream, mut last_end) = (Vec::<Node>::new(), Vec::new(), 0);
    for event in Parser::new_from_str(text) {
        let (event, span) = event?;
        let mut range = span.byte_range().unwrap_or(last_end..last_end);
        let node = match event {
            Event::Scalar { value, style, anchor_id: anchor, .. } => {
                // The parser puts a value that is left out at the next token.
                if matches!(style, ScalarStyle::Plain { implicit: true, .. }) {
                    let rest = text[last_end..].trim_start_matches(' ').strip_prefix(':');
                    last_end = rest.map_or(last_end, |rest| text.len() - rest.len());
                    range = last_end..last_end;
                }
                let is_open_ended = matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. });
                if is_open_ended {
                    range.end = text[..range.end].trim_end().len();
                }
                Node { range, shape: Shape::Scalar(value.into()), anchor, is_open_ended, ..Node::default() }
            }
            Event::Alias { anchor_id, .. } => Node { range, shape: Shape::Alias(anchor_id), ..Node::default() },
            Event::SequenceStart { style, anchor_id: anchor, .. }
            | Event::MappingStart { style, anchor_id: anchor, .. } => {
                let shape = if matches!(event, Event::MappingStart { .. }) { Shape::Mapping } else { Shape::Sequence };
                open.push(Node { range, shape, anchor, is_flow: style == StructureStyle::Flow, ..Node::default() });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let mut node = open.pop().context("a collection ends twice")?;
                let last = node.children.last().filter(|_| !node.is_flow);
                (node.range.end, node.is_open_ended) =
                    last.map_or((range.start + 1, false), |last| (last.range.end, last.is_open_ended));
                node
            }
            _ => continue,
        };
        last_end = text.ceil_char_boundary(node.range.end);
        open.last_mut().map_or(&mut stream, |parent| &mut parent.children).push(node);
    }
    stream.retain(|root| root.shape == Shape::Mapping);
    Ok(stream)
}

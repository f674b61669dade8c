//! One document's value, and where each part of it stands in the text.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{
    Event, Marker, Parser, ScalarStyle, ScanError, Span, StrInput, StructureStyle, options,
};

use super::lenient::Corrected;

const MOST_VALUES: usize = 2_000_000;
/// The limit on the copies that anchors and aliases make, by [`weight`].
const MOST_COPIED: usize = 1_000_000;
/// The limit on bytes that are read again, as a document is after each correction.
const MOST_READ_AGAIN: usize = 64 << 20;

/// What a file's documents have taken so far, of the limits that keep time and memory linear and modest.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    values: usize,
    copied: usize,
    read_again: usize,
}

/// Offsets are in bytes. `end` is never beyond the line break of the node's last line.
#[derive(Default)]
pub struct Node {
    pub start: usize,
    pub end: usize,
    pub shape: Shape,
}

#[derive(Default)]
pub enum Shape {
    /// A scalar or an alias.
    #[default]
    Leaf,
    List(StructureStyle, Vec<Node>),
    Map(StructureStyle, Vec<MapEntry>),
}

pub struct MapEntry {
    pub name: String,
    pub key: Node,
    pub value: Node,
}

pub fn document(text: &str, lines_before: usize, spent: &mut Spent) -> anyhow::Result<(Node, Value)> {
    let mut corrected = Corrected::of(text);
    loop {
        // The parser would give up on a long run of comments that it has to keep.
        let events = Parser::new_from_str_with_options(&corrected.text, options! { emit_comments: false });
        let mut reader =
            Reader { text, corrected: &corrected, events, anchors: HashMap::new(), spent: *spent, line: 1 };
        let (outcome, line, now_spent) = (reader.document(), reader.line, reader.spent);
        drop(reader);
        let Err(error) = outcome else {
            *spent = now_spent;
            return outcome;
        };
        let flaw = error.downcast_ref::<ScanError>();
        spent.read_again += text.len();
        if spent.read_again > MOST_READ_AGAIN || flaw.and_then(|flaw| corrected.correct(flaw)).is_none() {
            bail!(
                "line {}: {}",
                lines_before + line,
                flaw.map_or_else(|| error.to_string(), ScanError::info)
            );
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    corrected: &'a Corrected<'a>,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
    spent: Spent,
    line: usize,
}

impl<'a> Reader<'a> {
    fn document(&mut self) -> anyhow::Result<(Node, Value)> {
        let mut root = None;
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(root.unwrap_or_default()),
                event if event.0.is_node() => {
                    ensure!(root.is_none(), "a document must follow a line with only `---`");
                    root = Some(self.node(event, 0)?);
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> anyhow::Result<(Event<'a>, Span)> {
        let next = self.events.next().context("the text ends too soon")?;
        self.line = next.as_ref().map_or_else(|error| error.marker().line(), |(_, span)| span.start.line());
        let next = next?;
        // An empty document has its cost too.
        self.spent.values += usize::from(next.0.is_node() || next.0 == Event::StreamEnd);
        ensure!(
            self.spent.values <= MOST_VALUES,
            "there are more than {MOST_VALUES} values; pass only the workload and what it uses"
        );
        Ok(next)
    }

    fn offset(&self, marker: Marker) -> anyhow::Result<usize> {
        Ok(self.corrected.offset_in_original(marker.byte_offset().context("the parser gives no position")?))
    }

    fn closing(&self, style: StructureStyle, last_end: usize, bracket: Span) -> anyhow::Result<usize> {
        if style == StructureStyle::Block { Ok(last_end) } else { self.offset(bracket.end) }
    }

    /// `after` is where the key or the item before it ends.
    fn node(&mut self, (event, span): (Event<'a>, Span), after: usize) -> anyhow::Result<(Node, Value)> {
        let (start, end, anchor) = (self.offset(span.start)?, self.offset(span.end)?, event.anchor_id());
        let (node, value) = match event {
            Event::Scalar(text, style, _, tag) => {
                let (start, end) = match style {
                    ScalarStyle::Literal | ScalarStyle::Folded => (start, self.back_to_line_break(end)),
                    ScalarStyle::Plain if self.text.get(start..end) != Some("~") && text == "~" => {
                        let end = self.past_indicator(after);
                        (end, end)
                    }
                    _ => (start, end),
                };
                let is_text = tag.map_or(style != ScalarStyle::Plain, |tag| tag.core_suffix() == Some("str"));
                let value = if is_text { text.into() } else { plain(&text) };
                (Node { start, end, shape: Shape::Leaf }, value)
            }
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).context("an alias is inside its own anchor")?;
                (Node { start, end, shape: Shape::Leaf }, self.spent.copy(value)?)
            }
            Event::SequenceStart(style @ StructureStyle::Block, ..) => self.list(style, self.dash(after))?,
            Event::SequenceStart(style, ..) => self.list(style, start)?,
            Event::MappingStart(style, ..) => self.map(style, start)?,
            _ => bail!("a value is missing"),
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, self.spent.copy(&value)?);
        }
        Ok((node, value))
    }

    fn list(&mut self, style: StructureStyle, start: usize) -> anyhow::Result<(Node, Value)> {
        let (mut items, mut values, mut end) = (Vec::new(), Vec::new(), start);
        loop {
            let event = self.next()?;
            if event.0 == Event::SequenceEnd {
                let end = self.closing(style, end, event.1)?;
                return Ok((Node { start, end, shape: Shape::List(style, items) }, values.into()));
            }
            let (item, value) = self.node(event, end)?;
            end = item.end;
            items.push(item);
            values.push(value);
        }
    }

    fn map(&mut self, style: StructureStyle, start: usize) -> anyhow::Result<(Node, Value)> {
        let (mut entries, mut fields, mut end) = (Vec::new(), Map::new(), start);
        loop {
            let event = self.next()?;
            if event.0 == Event::MappingEnd {
                let end = self.closing(style, end, event.1)?;
                return Ok((Node { start, end, shape: Shape::Map(style, entries) }, fields.into()));
            }
            let merges = event.0.scalar() == Some(("<<", ScalarStyle::Plain));
            let (key, name) = self.node(event, end)?;
            let name = match name {
                Value::String(name) => name,
                Value::Array(_) | Value::Object(_) => bail!("a key is not text; render a template first"),
                other => other.to_string(),
            };
            let event = self.next()?;
            let (node, value) = self.node(event, key.end)?;
            match value {
                // For kubectl a merge also replaces the keys before it.
                Value::Object(merged) if merges => fields.extend(merged),
                Value::Array(merged) if merges => {
                    fields.extend(merged.iter().rev().filter_map(Value::as_object).flat_map(Map::clone));
                }
                value => _ = fields.insert(name.clone(), value),
            }
            end = node.end;
            entries.push(MapEntry { name, key, value: node });
        }
    }

    /// A block scalar's span takes in the indentation of whatever follows it.
    fn back_to_line_break(&self, end: usize) -> usize {
        let line = self.text[..end].trim_end_matches(' ').strip_suffix('\n');
        line.map_or(end, |line| line.strip_suffix('\r').unwrap_or(line).len())
    }

    /// An empty value has no text, so it ends with its `:` or `-`.
    fn past_indicator(&self, after: usize) -> usize {
        self.text[after..]
            .trim_start()
            .strip_prefix([':', '-'])
            .map_or(after, |rest| self.text.len() - rest.len())
    }

    /// The first `-` that begins a line.
    fn dash(&self, after: usize) -> usize {
        let lines =
            self.text[after..].match_indices('\n').map(|(at, _)| self.text[after + at..].trim_start());
        lines
            .into_iter()
            .find(|rest| rest.starts_with('-'))
            .map_or(after, |rest| self.text.len() - rest.len())
    }
}

impl Spent {
    fn copy(&mut self, value: &Value) -> anyhow::Result<Value> {
        self.copied += weight(value, 1);
        ensure!(self.copied <= MOST_COPIED, "its anchors and aliases expand to too much");
        Ok(value.clone())
    }
}

/// The cost of copying a value. It grows with size and with depth, so that it bounds both memory and recursion.
fn weight(value: &Value, depth: usize) -> usize {
    depth
        + match value {
            Value::String(text) => text.len() / 16,
            Value::Array(items) => items.iter().map(|item| weight(item, depth + 1)).sum(),
            Value::Object(fields) => {
                fields.iter().map(|(key, it)| key.len() / 16 + weight(it, depth + 1)).sum()
            }
            _ => 0,
        }
}

/// What a scalar without quotes means to kubectl, which reads YAML 1.1.
pub fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    let text =
        text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)).then(|| text.replace('_', ""))?;
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
    };
    let whole =
        i128::from_str_radix(&format!("{sign}{digits}"), radix).ok().and_then(serde_json::Number::from_i128);
    whole.or_else(|| serde_json::Number::from_f64(text.parse().ok()?)).map(Value::Number)
}

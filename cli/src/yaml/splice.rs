//! The next change to a document's text, in the style of what surrounds it.

use std::ops::Range;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::StructureStyle::{self, Block};

use super::parse::{MapEntry, Node, Shape, plain};
use crate::text::escape;

type Splice = (Range<usize>, String);

/// `text` with one of the differences between `old` and `new` removed.
pub fn closer(text: &str, root: &Node, old: &Value, new: &Value) -> Option<String> {
    let (range, replacement) = SourceText(text).within(root, old, new)?;
    Some(
        [text.get(..range.start)?, &replacement.replace('\n', newline(text)), text.get(range.end..)?]
            .concat(),
    )
}

/// Where that one of the root's `items` is, and what it has to be indented by if it stands alone.
pub fn item_of(text: &str, root: &Node, index: usize) -> Option<(Range<usize>, String)> {
    let Shape::Map(_, entries) = &root.shape else { return None };
    let Shape::List(_, items) = &entries.iter().rfind(|entry| entry.name == "items")?.value.shape else {
        return None;
    };
    let (item, source) = (items.get(index)?, SourceText(text));
    let Shape::Map(style, _) = item.shape else { return None };
    let column = if style == Block { source.before(item.start).len() } else { 0 };
    Some((item.start..source.end(style, item.end), " ".repeat(column)))
}

pub fn newline(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

struct SourceText<'a>(&'a str);

impl SourceText<'_> {
    /// `None` if the node has to be replaced as a whole.
    fn within(&self, node: &Node, old: &Value, new: &Value) -> Option<Splice> {
        match (&node.shape, old, new) {
            (Shape::Map(style, entries), Value::Object(old), Value::Object(new)) => {
                self.in_map(*style, entries, old, new)
            }
            (Shape::List(style, items), Value::Array(old), Value::Array(new)) => {
                self.in_list(*style, node.start, items, old, new)
            }
            _ => None,
        }
    }

    fn in_map(
        &self,
        style: StructureStyle,
        entries: &[MapEntry],
        old: &Map<String, Value>,
        new: &Map<String, Value>,
    ) -> Option<Splice> {
        let (first, last) = (entries.first()?.key.start, entries.last()?.value.end);
        let position = |name: &str| entries.iter().rposition(|entry| entry.name == name);
        if let Some(gone) = old.keys().find(|name| !new.contains_key(*name)) {
            let index = position(gone)?;
            let range = match entries.get(index + 1) {
                Some(next) => entries[index].key.start..next.key.start,
                None => self.end(style, entries[..index].last()?.value.end)..self.end(style, last),
            };
            return Some((range, String::new()));
        }
        let (name, value) = new.iter().find(|(name, value)| old.get(*name) != Some(value))?;
        let rest = if style == Block {
            self.indented(first, &after_key(value))
        } else {
            format!(": {}", flow(value))
        };
        let Some(entry) = position(name).map(|index| &entries[index]) else {
            let key = if style == Block { scalar(name) } else { flow(&name.as_str().into()) };
            let end = self.end(style, last);
            return Some((end..end, format!("{}{key}{rest}", self.separator(style, first))));
        };
        let inner = self.within(&entry.value, old.get(name)?, value);
        inner.or(Some((entry.key.end..entry.value.end, rest)))
    }

    fn in_list(
        &self,
        style: StructureStyle,
        start: usize,
        items: &[Node],
        old: &[Value],
        new: &[Value],
    ) -> Option<Splice> {
        let first = if style == Block { start } else { items.first()?.start };
        let index = (0..old.len().max(new.len())).find(|&index| old.get(index) != new.get(index))?;
        if new.len() < old.len() {
            let range = match items[..index].last() {
                Some(previous) => self.end(style, previous.end)..self.end(style, items[index].end),
                None => items[0].start..items.get(1)?.start,
            };
            return Some((range, String::new()));
        } else if new.len() == old.len() {
            let item = &items[index];
            let whole = if style == Block {
                self.indented(item.start, &block(&new[index]))
            } else {
                flow(&new[index])
            };
            return self.within(item, &old[index], &new[index]).or(Some((item.start..item.end, whole)));
        }
        let item = if style == Block { self.indented(first, &item(&new[index])) } else { flow(&new[index]) };
        let separator = self.separator(style, first);
        Some(match items[..index].last().map(|previous| self.end(style, previous.end)) {
            Some(end) => (end..end, separator + &item),
            None => (first..first, item + &separator),
        })
    }

    /// In a block, a comment on the same line stays with its value.
    fn end(&self, style: StructureStyle, end: usize) -> usize {
        if style == Block {
            self.0[end..].find(['\r', '\n']).map_or(self.0.len(), |rest| end + rest)
        } else {
            end
        }
    }

    /// What goes between the members of a collection whose first begins at `first`.
    fn separator(&self, style: StructureStyle, first: usize) -> String {
        match (style, self.before(first)) {
            (Block, _) => self.indented(first, "\n"),
            (_, indentation) if indentation.trim().is_empty() => format!(",\n{indentation}"),
            _ => ", ".into(),
        }
    }

    fn indented(&self, to: usize, lines: &str) -> String {
        lines.replace('\n', &format!("\n{}", " ".repeat(self.before(to).len())))
    }

    fn before(&self, offset: usize) -> &str {
        self.0[..offset].rsplit(['\n', '\u{feff}']).next().unwrap_or_default()
    }
}

/// A value in block style as kubectl lays it out, but with `name` as the first key.
pub fn block(value: &Value) -> String {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let mut fields = Vec::from_iter(fields);
            fields.sort_by_key(|(key, _)| *key != "name");
            Vec::from_iter(fields.into_iter().map(|(key, value)| scalar(key) + &after_key(value))).join("\n")
        }
        Value::Array(items) if !items.is_empty() => Vec::from_iter(items.iter().map(item)).join("\n"),
        Value::String(text) => scalar(text),
        other => flow(other),
    }
}

fn after_key(value: &Value) -> String {
    match value {
        Value::Object(fields) if !fields.is_empty() => format!(":\n{}", block(value)).replace('\n', "\n  "),
        Value::Array(items) if !items.is_empty() => format!(":\n{}", block(value)),
        _ => format!(": {}", block(value)),
    }
}

fn item(value: &Value) -> String {
    format!("- {}", block(value)).replace('\n', "\n  ")
}

fn scalar(text: &str) -> String {
    let is_plain = text.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:@".contains(c))
        && !text.starts_with("---")
        && !text.ends_with(':')
        && plain(text).is_string();
    if is_plain { text.into() } else { flow(&text.into()) }
}

/// JSON is YAML too.
fn flow(value: &Value) -> String {
    escape(&value.to_string())
}

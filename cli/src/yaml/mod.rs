//! YAML as kubectl reads and writes it, and documents whose text can be changed in place.
//!
//! Writing a manifest anew would lose its comments and order, and a YAML 1.2 library would change what `on` or `0755`
//! mean to kubectl. yamlpatch edits in place too, but through a parser in C, and adds to no flow sequence or JSON file.

pub mod lenient;
mod parse;
mod splice;

use anyhow::{Context, bail};
use serde::de::IgnoredAny;
use serde_json::Value;

use self::parse::{Node, Spent};
pub use self::{parse::plain, splice::block};

/// Ends an edit that makes no progress. `inject` needs far fewer splices.
const MOST_SPLICES: usize = 500;

/// A file's documents. Displayed, it is the file again.
pub struct YamlFile {
    pub documents: Vec<Document>,
    /// JSON objects follow each other with no separator.
    is_json: bool,
}

pub struct Document {
    /// The `---` line before it, if any.
    separator: String,
    text: String,
    node: Node,
    value: Value,
}

impl YamlFile {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        // kubectl ends the last line too.
        let text = &[text, if text.ends_with('\n') { "" } else { splice::newline(text) }].concat();
        let json = split_json(text);
        let (is_json, mut line) = (json.is_some(), 0);
        let (mut documents, mut spent) = (Vec::new(), Spent::default());
        for (separator, text) in json.unwrap_or_else(|| split_yaml(text)) {
            line += separator.matches('\n').count();
            documents.push(Document::parse(separator, text, line, &mut spent)?);
            line += text.matches('\n').count();
        }
        Ok(Self { documents, is_json })
    }

    /// Adds a document after the one at `index`, in the file's own format.
    pub fn insert_after(&mut self, index: usize, value: &Value) -> anyhow::Result<()> {
        let newline = splice::newline(&self.documents[index].text);
        let (separator, text) = if self.is_json {
            (String::new(), format!("\n{value:#}"))
        } else {
            (format!("---{newline}"), block(value) + "\n")
        };
        self.documents.insert(index + 1, Document::alone(&separator, &text.replace('\n', newline))?);
        Ok(())
    }
}

impl std::fmt::Display for YamlFile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.documents.iter().try_for_each(|it| write!(formatter, "{}{}", it.separator, it.text))
    }
}

impl Document {
    fn parse(separator: &str, text: &str, lines_before: usize, spent: &mut Spent) -> anyhow::Result<Self> {
        let (node, value) = parse::document(text, lines_before, spent)?;
        Ok(Self { separator: separator.into(), text: text.into(), node, value })
    }

    fn alone(separator: &str, text: &str) -> anyhow::Result<Self> {
        Self::parse(separator, text, 0, &mut Spent::default())
    }

    /// The document as kubectl reads it. An empty document is null.
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// Changes the text as little as it takes to mean `wanted`.
    ///
    /// It is read again after each splice. That proves the result, and finds what has changed along through an
    /// anchor, which the next splice puts back.
    pub fn set(&mut self, wanted: &Value) -> anyhow::Result<()> {
        const ADVICE: &str = "its YAML cannot be changed in place; pass it through `kubectl create --dry-run=client -o yaml -f -` first";
        let mut text = self.with_item_set(wanted);
        for _ in 0..MOST_SPLICES {
            if let Some(text) = text.take() {
                // Only one copy of a large document at a time.
                (self.node, self.value) = Default::default();
                *self = Self::alone(&self.separator, &text).ok().context(ADVICE)?;
            }
            if self.value == *wanted {
                return Ok(());
            }
            text = Some(splice::closer(&self.text, &self.node, &self.value, wanted).context(ADVICE)?);
        }
        bail!(ADVICE)
    }

    /// A shortcut for a `List`, which would take long to read after each splice: the item that differs is changed
    /// as a document of its own. `None` if the item cannot stand alone, as when it has an alias.
    fn with_item_set(&self, wanted: &Value) -> Option<String> {
        let (old, new) = (self.value["items"].as_array()?, wanted["items"].as_array()?);
        let index =
            old.iter().zip(new).position(|(old, new)| old != new).filter(|_| old.len() == new.len())?;
        let (range, indentation) = splice::item_of(&self.text, &self.node, index)?;
        let line_end = splice::newline(&self.text);
        let mut item = Self::alone("", &[&indentation, &self.text[range.clone()], line_end].concat()).ok()?;
        item.set(&new[index]).ok()?;
        let text = item.text.strip_prefix(&indentation)?.strip_suffix(line_end)?;
        Some([&self.text[..range.start], text, &self.text[range.end..]].concat())
    }
}

fn split_json(text: &str) -> Option<Vec<(&str, &str)>> {
    text.trim_start().strip_prefix('{')?;
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while objects.next().transpose().ok()?.is_some() {
        parts.push(("", &text[start..objects.byte_offset()]));
        start = objects.byte_offset();
    }
    parts.push((&text[start..], ""));
    (parts.len() > 1).then_some(parts)
}

/// Splits at each `---` line, as kubectl does, into separators and documents.
fn split_yaml(text: &str) -> Vec<(&str, &str)> {
    let (mut parts, mut separator, mut start, mut offset) = (Vec::new(), "", 0, 0);
    for line in text.split_inclusive('\n') {
        if line
            .strip_prefix("---")
            .map(str::trim)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('#'))
        {
            parts.push((separator, &text[start..offset]));
            (separator, start) = (line, offset + line.len());
        }
        offset += line.len();
    }
    parts.push((separator, &text[start..]));
    parts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn changed(text: &str, change: impl Fn(&mut Value)) -> String {
        let mut stream = YamlFile::parse(text).unwrap();
        let mut value = stream.documents[0].value().clone();
        change(&mut value);
        stream.documents[0].set(&value).unwrap();
        stream.to_string()
    }

    #[test]
    fn a_key_is_added_after_any_kind_of_value() {
        for value in
            ["1 # why", "", "~", "[x,\n    y]", "|\n    x\n    # y", "|+\n    x\n", ">-", "\n  -", "x\n    é"]
        {
            for rest in ["\n# next\nc: 2\n", "\n"] {
                let text = changed(&format!("a:\n  k: {value}{rest}"), |it| it["a"]["b"] = json!("on"));
                assert_eq!(text, format!("a:\n  k: {value}\n  b: \"on\"{rest}"));
            }
        }
    }

    #[test]
    fn an_item_takes_the_style_of_its_list() {
        let cases = [
            ("a: [x]\n", "a: [\"w\", x, \"y\"]\n"),
            ("a: # b - c\n# - d\n- x\n", "a: # b - c\n# - d\n- w\n- x\n- \"y\"\n"),
            ("a:\r\n    -   x # why\r\n", "a:\r\n    - w\r\n    -   x # why\r\n    - \"y\"\r\n"),
            ("{\"a\": [\n  \"x\"\n]}\n", "{\"a\": [\n  \"w\",\n  \"x\",\n  \"y\"\n]}\n"),
        ];
        for (before, after) in cases {
            assert_eq!(changed(before, |it| it["a"] = json!(["w", "x", "y"])), after);
        }
    }

    #[test]
    fn an_item_is_removed_without_a_trace() {
        for text in ["a: [x]\n", "a:\n# b\n- x # why\n# c\n", "{\"a\": [\n  \"x\"\n]}\n"] {
            let longer = changed(text, |it| it["a"] = json!(["w", "x", { "y": 1, "z": 2 }]));
            assert_eq!(changed(&longer, |it| it["a"] = json!(["x"])), text);
        }
    }

    #[test]
    fn a_correction_for_the_parser_moves_no_change() {
        let text = "a: [-f, -]# b\nc: \"é\\'\"#d\ne: [-]\n";
        assert_eq!(changed(text, |it| it["e"] = json!(["-", 1])), text.replace("[-]", "[-, 1]"));
    }

    #[test]
    fn an_item_of_a_list_changes_in_place_with_or_without_an_alias() {
        for (first, second) in [("1", "2"), ("&x 1", "*x")] {
            let text = format!("items:\n- k: {first} # why\n- k: {second} # why not\nkind: List\n");
            let output = changed(&text, |it| it["items"][1]["l"] = json!([3]));
            assert_eq!(output, text.replace("not\n", "not\n  l:\n  - 3\n"));
        }
    }

    #[test]
    fn what_shares_an_anchor_does_not_change_along() {
        let push = |key: &'static str| move |it: &mut Value| it[key].as_array_mut().unwrap().push(json!(2));
        assert_eq!(changed("a: &x [0755]\nb: *x\n", push("a")), "a: &x [0755, 2]\nb:\n- 493\n");
        assert_eq!(changed("a: &x [no]\nb: *x\n", push("b")), "a: &x [no]\nb:\n- false\n- 2\n");
        let merged = "a: &x\n  k: 1\nb:\n  <<: *x\n";
        assert_eq!(changed(merged, |it| it["b"]["k"] = json!(2)), format!("{merged}  k: 2\n"));
        assert_eq!(changed(merged, |it| it["a"]["l"] = json!(2)), "a: &x\n  k: 1\n  l: 2\nb:\n  k: 1\n");
    }

    #[test]
    fn aliases_that_multiply_are_refused() {
        let levels = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        let levels = Vec::from_iter(levels);
        let up_to = |level| format!("a0: &a0 x\n{}---\n", levels[..level].concat());
        let nested =
            String::from_iter((0..200).map(|n| format!("&a{n} [{}", "x, ".repeat(100)))) + &"]".repeat(200);
        assert!(YamlFile::parse(&up_to(12)).is_ok());
        for text in [up_to(39), up_to(12).repeat(100), nested] {
            let error = YamlFile::parse(&text).err().unwrap();
            assert!(error.to_string().contains("aliases"), "{error}");
        }
    }
}

//! Manifests as text that can be changed in place. Writing them anew would lose comments and order, and a
//! YAML 1.2 library would change what `on` or `0755` mean to kubectl.

mod parse;
mod splice;

use anyhow::{Context, bail};
use serde_json::Value;

use self::parse::Node;
pub use self::{parse::plain, splice::block};

/// Far more than `inject` needs. It ends a search that makes no progress.
const MOST_SPLICES: usize = 500;

/// A file's documents. Displayed, it is the file again.
pub struct Stream {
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

impl Stream {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        // kubectl ends the last line too.
        let text = &[text, if text.ends_with('\n') { "" } else { splice::newline(text) }].concat();
        let json = split_json(text);
        let (is_json, mut line) = (json.is_some(), 0);
        let mut documents = Vec::new();
        for (separator, text) in json.unwrap_or_else(|| split_yaml(text)) {
            line += separator.matches('\n').count();
            documents.push(Document::parse(separator, text, line)?);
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
        self.documents.insert(index + 1, Document::parse(&separator, &text.replace('\n', newline), 0)?);
        Ok(())
    }
}

impl std::fmt::Display for Stream {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.documents.iter().try_for_each(|it| write!(formatter, "{}{}", it.separator, it.text))
    }
}

impl Document {
    fn parse(separator: &str, text: &str, lines_before: usize) -> anyhow::Result<Self> {
        let (node, value) = parse::document(text, lines_before)?;
        Ok(Self { separator: separator.into(), text: text.into(), node, value })
    }

    /// As kubectl reads it. An empty document is null.
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// Changes the text as little as it takes to mean `wanted`.
    ///
    /// It is read again after each splice. That proves the result, and finds what has changed along through an
    /// anchor, which the next splice puts back.
    pub fn set(&mut self, wanted: &Value) -> anyhow::Result<()> {
        const ADVICE: &str = "its YAML cannot be changed in place; pass it through `kubectl create --dry-run=client -o yaml -f -` first";
        for _ in 0..MOST_SPLICES {
            if self.value == *wanted {
                return Ok(());
            }
            let text = splice::closer(&self.text, &self.node, &self.value, wanted).context(ADVICE)?;
            *self = Self::parse(&self.separator, &text, 0).ok().context(ADVICE)?;
        }
        bail!(ADVICE)
    }
}

fn split_json(text: &str) -> Option<Vec<(&str, &str)>> {
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<serde_json::Map<_, _>>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while objects.next().transpose().ok()?.is_some() {
        parts.push(("", &text[start..objects.byte_offset()]));
        start = objects.byte_offset();
    }
    parts.push((&text[start..], ""));
    (parts.len() > 1).then_some(parts)
}

/// By lines, as kubectl does.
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
        let mut stream = Stream::parse(text).unwrap();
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
        let error = Stream::parse(&format!("a0: &a0 x\n{}", String::from_iter(levels))).err().unwrap();
        assert!(error.to_string().contains("aliases"), "{error}");
    }
}

//! Output that is safe for a terminal, whoever wrote the text.

use std::{
    fmt::Write as _,
    io::{self, Write as _},
};

use anyhow::Context;

/// Spells out whatever could move the cursor, start a line or reorder the text.
///
/// The escapes are JSON's, so a line of JSON keeps its meaning.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let steers_layout = matches!(
            c,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        let breaks_yaml = matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}');
        match c {
            '\n' => escaped.push_str("\\n"),
            c if c.is_control() || steers_layout || breaks_yaml => {
                _ = write!(escaped, "\\u{:04x}", u32::from(c))
            }
            c => escaped.push(c),
        }
    }
    escaped
}

/// The exit code that a shell reports for a death by SIGPIPE.
const KILLED_BY_SIGPIPE: i32 = 141;

/// Prints `text` and a newline. A reader that has left, as `head` does, ends the process quietly.
pub fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(KILLED_BY_SIGPIPE),
        outcome => outcome.context("cannot write to stdout"),
    }
}

/// Prints aligned columns. The cells are escaped.
pub fn print_table(rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> anyhow::Result<()> {
    let mut table = tabwriter::TabWriter::new(Vec::new());
    for row in rows {
        writeln!(table, "{}", row.as_ref().iter().map(|cell| escape(cell)).collect::<Vec<_>>().join("\t"))?;
    }
    print(String::from_utf8_lossy(&table.into_inner()?).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\r\n\t\u{7f}\u{9b}\u{202e}é";

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape(HOSTILE), r"a\u001b[2J\u000d\n\u0009\u007f\u009b\u202eé");
    }

    #[test]
    fn escaped_json_keeps_its_value() {
        let json = escape(&serde_json::to_string(HOSTILE).unwrap());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}

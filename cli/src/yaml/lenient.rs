//! Three spellings that kubectl reads and the YAML specification does not. The parser gets a corrected copy.

use std::borrow::Cow;

use serde_saphyr::granit_parser::{ErrorKind, Parser, ScanError};

/// Each correction costs a reading of the whole text.
const MOST_CORRECTIONS: usize = 100;

pub struct Corrected<'a> {
    pub text: Cow<'a, str>,
    /// Where each correction is in the copy, and how much longer that has become with it.
    growth: Vec<(usize, isize)>,
}

impl<'a> Corrected<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { text: text.into(), growth: Vec::new() }
    }

    /// With all corrections made, up to the first flaw that has none.
    pub fn in_full(text: &'a str) -> Self {
        let mut corrected = Self::of(text);
        for _ in 0..MOST_CORRECTIONS {
            let flaw = Parser::new_from_str(&corrected.text).find_map(Result::err);
            if flaw.and_then(|flaw| corrected.correct(&flaw)).is_none() {
                break;
            }
        }
        corrected
    }

    /// `None` if kubectl would object too.
    pub fn correct(&mut self, error: &ScanError) -> Option<()> {
        let at = error.marker().byte_offset()?;
        let rest = self.text.get(at..)?;
        let (skipped, wrong, right) = match error.kind() {
            ErrorKind::CommentNotSeparated => (rest.find('#')?, "#", " #"),
            ErrorKind::PlainScalarStartsWithDashFlowIndicator => (rest.find('-')?, "-", "'-'"),
            ErrorKind::UnknownQuotedScalarEscape => (escaped_apostrophe(rest)?, "\\'", "'"),
            _ => return None,
        };
        let at = at + skipped;
        self.text.to_mut().replace_range(at..at + wrong.len(), right);
        let before = self.growth.last().map_or(0, |(_, growth)| *growth);
        self.growth.push((at, before + right.len() as isize - wrong.len() as isize));
        Some(())
    }

    pub fn offset_in_original(&self, offset: usize) -> usize {
        let before = &self.growth[..self.growth.partition_point(|(at, _)| *at < offset)];
        offset.saturating_add_signed(-before.last().map_or(0, |(_, growth)| *growth))
    }
}

fn escaped_apostrophe(text: &str) -> Option<usize> {
    let mut chars = text.char_indices();
    loop {
        let (at, _) = chars.find(|(_, c)| *c == '\\')?;
        if chars.next()?.1 == '\'' {
            return Some(at);
        }
    }
}

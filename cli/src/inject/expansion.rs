//! The kubelet's `$(NAME)` and `$$` in a command's words.

/// A word that reaches the program as `text`.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub enum Piece<'a> {
    Text(&'a str),
    /// `$(NAME)`, which stays as it was written if there is no such variable.
    Variable(&'a str),
}

pub fn pieces(mut word: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let reference = word.strip_prefix("$(").and_then(|rest| rest.split_once(')'));
        let (piece, rest) = if let Some((name, rest)) = reference {
            (Piece::Variable(name), rest)
        } else if let Some(rest) = word.strip_prefix("$$") {
            (Piece::Text("$"), rest)
        } else {
            let first = word.chars().next()?.len_utf8();
            let (text, rest) = word.split_at(word[first..].find('$').map_or(word.len(), |at| first + at));
            (Piece::Text(text), rest)
        };
        word = rest;
        Some(piece)
    })
}

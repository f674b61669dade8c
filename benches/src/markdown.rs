//! Tables, as the docs have them.

/// Without rows, nothing is printed.
pub fn print_table(headings: &[&str], rows: impl IntoIterator<Item = impl AsRef<[String]>>) {
    let rows: String =
        rows.into_iter().map(|cells| format!("\n| {} |", cells.as_ref().join(" | "))).collect();
    if !rows.is_empty() {
        println!("\n| {} |\n|{}{rows}", headings.join(" | "), "---|".repeat(headings.len()));
    }
}

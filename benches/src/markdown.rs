//! Tables, as the docs have them.

/// The first row has the headings. Without a second, nothing is printed.
pub fn print_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) {
    let lines = Vec::from_iter(rows.into_iter().map(|cells| format!("| {} |", cells.join(" | "))));
    if let [headings, body @ ..] = &lines[..]
        && !body.is_empty()
    {
        println!("\n{headings}\n|{}\n{}", "---|".repeat(N), body.join("\n"));
    }
}

pub fn print_under<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    print_table([headings.map(String::from)].into_iter().chain(rows));
}

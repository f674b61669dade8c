//! What the scenarios found that are no series of gaps.

use serde::Serialize;

use crate::{markdown, target::Target};

#[derive(Default, Serialize)]
pub struct Findings {
    /// Each is a row of a table, with the heading of each cell.
    pub figures: Vec<Vec<(&'static str, String)>>,
    pub targets: Vec<Target>,
    /// The report has the sum.
    #[serde(skip)]
    pub overlaps: usize,
}

impl Findings {
    pub fn add(&mut self, other: Self) {
        self.figures.extend(other.figures);
        self.targets.extend(other.targets);
        self.overlaps += other.overlaps;
    }

    pub fn print(&self) {
        let headings = |row: &[(&'static str, String)]| Vec::from_iter(row.iter().map(|cell| cell.0));
        for rows in self.figures.chunk_by(|one, next| headings(one) == headings(next)) {
            let cells = rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| cell.1.clone())));
            markdown::print_table(&headings(&rows[0]), cells);
        }
        Target::print_all(&self.targets);
    }
}

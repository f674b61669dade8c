//! The forms in which `status` prints.

use std::time::Duration;

use serde::Serialize;

use super::LeaseReport;
use crate::{duration, text, yaml};

#[derive(Clone, Copy, clap::Args)]
#[group(id = "format")]
pub struct FormatFlags {
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: OutputFormat,
    /// Print the table without its first line
    #[arg(long)]
    no_headers: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    Text,
    Wide,
    Json,
    Yaml,
    Name,
}

type Column = (&'static str, fn(&LeaseReport) -> String);

const NAMESPACE: Column = ("NAMESPACE", |report| report.namespace.clone());
const COLUMNS: [Column; 6] = [
    ("NAME", |report| report.name.clone()),
    ("HOLDER", |report| or_dash(&report.holder)),
    ("REVISION", |report| or_dash(&report.revision)),
    ("AGE", |report| span(report.age_seconds, "")),
    ("RENEWED", |report| span(report.last_renewal_seconds, " ago")),
    ("VERDICT", |report| report.verdict.into()),
];
const WIDE_COLUMNS: [Column; 4] = [
    ("NEXT", |report| or_dash(&report.next)),
    ("DURATION", |report| span(report.lease_duration_seconds, "")),
    ("TRANSITIONS", |report| report.transitions.to_string()),
    ("MESSAGE", |report| report.message.clone() + &report.last_trial()),
];

impl FormatFlags {
    pub fn is_names(self) -> bool {
        self.output == OutputFormat::Name
    }

    pub fn is_data(self) -> bool {
        matches!(self.output, OutputFormat::Json | OutputFormat::Yaml)
    }

    /// Whether even one Lease is a row of the table.
    pub fn is_rows(self) -> bool {
        self.output == OutputFormat::Wide || (self.output == OutputFormat::Text && self.no_headers)
    }

    pub fn has_headers(self) -> bool {
        matches!(self.output, OutputFormat::Text | OutputFormat::Wide) && !self.no_headers
    }

    pub fn print_list(self, reports: &[LeaseReport], with_namespaces: bool) -> anyhow::Result<()> {
        if self.is_data() {
            return self.print_data(&reports);
        } else if reports.is_empty() {
            return Ok(());
        }
        let wide = WIDE_COLUMNS.into_iter().filter(|_| self.output == OutputFormat::Wide);
        let columns: Vec<_> =
            with_namespaces.then_some(NAMESPACE).into_iter().chain(COLUMNS).chain(wide).collect();
        let header = self.has_headers().then(|| columns.iter().map(|(title, _)| title.to_string()).collect());
        let rows =
            reports.iter().map(|report| columns.iter().map(|(_, cell)| cell(report)).collect::<Vec<_>>());
        text::print_table(header.into_iter().chain(rows))
    }

    pub fn print_data(self, data: &impl Serialize) -> anyhow::Result<()> {
        match self.output {
            OutputFormat::Yaml => text::print(&yaml::block(&serde_json::to_value(data)?)),
            _ => text::print(&text::escape(&serde_json::to_string(data)?)),
        }
    }
}

pub fn or_dash(text: &Option<String>) -> String {
    text.as_deref().unwrap_or("-").to_owned()
}

pub fn span(seconds: Option<f64>, suffix: &str) -> String {
    let span = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    or_dash(&span.map(|span| duration::show(span) + suffix))
}

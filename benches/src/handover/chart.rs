//! The `sigterm` scenario as an SVG: each sample a dot, on a logarithmic axis.

use anyhow::{Context, ensure};
use kube_handover_cli::bench::{
    report::{Report, Row, time},
    scenario::SIGTERM,
};
use plotters::{prelude::*, style::text_anchor::HPos};

use crate::canvas::{self, GRID, INK, MUTED, OURS, WIDTH};

const LEFT: i32 = 210;
const RIGHT: i32 = WIDTH - 110;
const TOP: i32 = 78;
const ROW_HEIGHT: i32 = 34;
/// More dots than this only make the file larger.
const DOTS: usize = 100;

pub fn render(report: &Report) -> anyhow::Result<String> {
    let rows =
        report.rows.iter().filter(|row| row.scenario == SIGTERM.name && row.contender != "floor+spawn");
    let mut rows: Vec<_> =
        rows.filter_map(|row| Some((row, row.gap_ms?))).filter(|(_, gap)| gap.median > 0.0).collect();
    rows.sort_by(|a, b| a.1.median.total_cmp(&b.1.median));
    let (first, shortest) = rows.first().context("the chart needs samples of the sigterm scenario")?;
    let longest = rows.iter().map(|(_, gap)| gap.max).fold(0.0, f64::max);
    let (low, high) = ((shortest.median / 2.0).log10().floor(), (longest * 1.2).log10());
    ensure!(low.is_finite() && high.is_finite(), "the samples have no place on a logarithmic axis");
    let x = |millis: f64| {
        LEFT + (f64::from(RIGHT - LEFT) * ((millis.log10() - low) / (high - low)).max(0.0)) as i32
    };
    let bottom = TOP + ROW_HEIGHT * rows.len() as i32;

    let title = "How long nobody works after the leader gets SIGTERM";
    let caption = format!(
        "{} s lease, one standby. Dots are handovers, bars are medians. The axis is logarithmic.",
        first.lease_seconds
    );
    canvas::svg(bottom + 40, title, &caption, |canvas| {
        for power in low as i32..=high.floor() as i32 {
            let millis = 10f64.powi(power);
            canvas.line([(x(millis), TOP), (x(millis), bottom + 4)], GRID)?;
            let tick = if power < 3 { format!("{millis} ms") } else { format!("{} s", millis / 1e3) };
            canvas.label(&tick, (x(millis), bottom + 18), 16, MUTED, HPos::Center)?;
        }
        for (index, (row, gap)) in rows.iter().enumerate() {
            let y = TOP + ROW_HEIGHT * index as i32 + ROW_HEIGHT / 2;
            let (name, colour) = appearance(row);
            let ink = if colour == OURS { OURS } else { INK };
            canvas.label(name, (LEFT - 14, y), 17, ink, HPos::Right)?;
            let samples = row.gaps_ms.iter().step_by(row.gaps_ms.len().div_ceil(DOTS));
            for (sample, millis) in samples.enumerate() {
                let scatter = (sample * 7 % 13) as i32 - 6;
                canvas.0.draw(&Circle::new((x(*millis), y + scatter), 3, colour.mix(0.3).filled()))?;
            }
            canvas.0.draw(&Rectangle::new(
                [(x(gap.median) - 1, y - 13), (x(gap.median) + 2, y + 13)],
                ink.filled(),
            ))?;
            canvas.label(&time(gap.median), (WIDTH - 20, y), 17, ink, HPos::Right)?;
        }
        Ok(())
    })
}

fn appearance(row: &Row) -> (&str, RGBColor) {
    match row.contender.as_str() {
        "library" => ("kube-handover (library)", OURS),
        "run" => ("kube-handover run", OURS),
        "floor" => ("floor (bare API calls)", MUTED),
        "no-release" => ("no release", MUTED),
        "client-go-no-release" => ("client-go, no release", MUTED),
        name => (name, MUTED),
    }
}

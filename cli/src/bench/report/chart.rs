//! The `sigterm` scenario as an SVG: each sample a dot, on a logarithmic axis.

use anyhow::{Context, ensure};
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::{Report, Row, time};
use crate::bench::plan::Scenario;

const WIDTH: i32 = 860;
const LEFT: i32 = 210;
const RIGHT: i32 = WIDTH - 110;
const TOP: i32 = 78;
const ROW_HEIGHT: i32 = 34;
const INK: RGBColor = RGBColor(31, 35, 40);
const MUTED: RGBColor = RGBColor(101, 109, 118);
const GRID: RGBColor = RGBColor(222, 226, 230);
const OURS: RGBColor = RGBColor(9, 105, 218);
/// More dots than this only make the file larger.
const DOTS: usize = 100;

pub fn render(report: &Report) -> anyhow::Result<String> {
    let rows =
        report.rows.iter().filter(|row| row.scenario == Scenario::Sigterm && row.contender != "floor+spawn");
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

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (WIDTH as u32, bottom as u32 + 40)).into_drawing_area();
    let label = |text: &str, at: (i32, i32), size: i32, colour: &RGBColor, side: HPos| {
        area.draw_text(
            text,
            &("sans-serif", size).into_font().color(colour).pos(Pos::new(side, VPos::Center)),
            at,
        )
    };
    area.fill(&WHITE)?;
    label("How long nobody works after the leader gets SIGTERM", (20, 26), 23, &INK, HPos::Left)?;
    let caption = format!(
        "{} s lease, one standby. Dots are handovers, bars are medians. The axis is logarithmic.",
        first.lease_seconds
    );
    label(&caption, (20, 52), 16, &MUTED, HPos::Left)?;
    for power in low as i32..=high.floor() as i32 {
        let millis = 10f64.powi(power);
        area.draw(&PathElement::new([(x(millis), TOP), (x(millis), bottom + 4)], GRID))?;
        let tick = if power < 3 { format!("{millis} ms") } else { format!("{} s", millis / 1e3) };
        label(&tick, (x(millis), bottom + 18), 16, &MUTED, HPos::Center)?;
    }
    for (index, (row, gap)) in rows.iter().enumerate() {
        let y = TOP + ROW_HEIGHT * index as i32 + ROW_HEIGHT / 2;
        let (name, colour) = appearance(row);
        let ink = if colour == OURS { OURS } else { INK };
        label(name, (LEFT - 14, y), 17, &ink, HPos::Right)?;
        let samples = row.gaps_ms.iter().step_by(row.gaps_ms.len().div_ceil(DOTS));
        for (sample, millis) in samples.enumerate() {
            let scatter = (sample * 7 % 13) as i32 - 6;
            area.draw(&Circle::new((x(*millis), y + scatter), 3, colour.mix(0.3).filled()))?;
        }
        area.draw(&Rectangle::new([(x(gap.median) - 1, y - 13), (x(gap.median) + 2, y + 13)], ink.filled()))?;
        label(&time(gap.median), (WIDTH - 20, y), 17, &ink, HPos::Right)?;
    }
    area.present()?;
    drop(area);
    Ok(svg)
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

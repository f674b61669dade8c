//! The waits across a rollout as an SVG: a panel for each workload, over time, on a logarithmic axis.

use std::collections::BTreeMap;

use kube_handover_cli::bench::report::time;
use plotters::{prelude::*, style::text_anchor::HPos};

use super::{
    Size,
    rollouts::{Contender, Rollout, WORKLOADS},
};
use crate::canvas::{self, GRID, INK, MUTED, OURS};

const LEFT: i32 = 72;
const PANEL: i32 = 244;
const BETWEEN_PANELS: i32 = 18;
const TOP: i32 = 136;
const BOTTOM: i32 = 366;
const LINE: i32 = 20;
/// The axis, in powers of ten of a millisecond.
const DECADES: f64 = 4.3;
const POINTS_A_SECOND: f64 = 10.0;

pub fn render(rollouts: &[Rollout], size: &Size) -> anyhow::Result<String> {
    let (from, to) = (-size.calm().as_secs_f64(), size.rollout.as_secs_f64());
    let y =
        |millis: f64| BOTTOM - (f64::from(BOTTOM - TOP) * (millis.log10() / DECADES).clamp(0.0, 1.0)) as i32;
    let of = |workload| rollouts.iter().filter(move |it| it.workload == workload).zip(0..);
    let height = BOTTOM + 44 + LINE * of(WORKLOADS[0].0).count() as i32;

    let title = "How long a change waits for its reconcile during a rollout";
    let caption = "The longest wait of a quick object in each tenth of a second. The axis is logarithmic.";
    canvas::svg(height, title, caption, |canvas| {
        for (rollout, index) in of(WORKLOADS[0].0) {
            let (left, colour) = (20 + 270 * index, colour(rollout.contender));
            canvas.line([(left, 82), (left + 22, 82)], colour.stroke_width(3))?;
            canvas.label(rollout.contender.title(), (left + 30, 82), 17, colour, HPos::Left)?;
        }
        for (power, tick) in (0..).zip(["1 ms", "10 ms", "100 ms", "1 s", "10 s"]) {
            let y = y(10f64.powi(power));
            canvas.label(tick, (LEFT - 8, y), 16, MUTED, HPos::Right)?;
            for left in (0..3).map(panel_left) {
                canvas.line([(left, y), (left + PANEL, y)], GRID)?;
            }
        }
        for ((workload, title), left) in WORKLOADS.into_iter().zip((0..).map(panel_left)) {
            let x = |seconds: f64| {
                left + (f64::from(PANEL) * ((seconds - from) / (to - from)).clamp(0.0, 1.0)) as i32
            };
            canvas.label(title, (left, TOP - 16), 17, INK, HPos::Left)?;
            canvas.line([(x(0.0), TOP), (x(0.0), BOTTOM + 4)], MUTED)?;
            for second in (0..=size.rollout.as_secs()).step_by(5) {
                let tick = if second == 0 { "SIGTERM".into() } else { format!("{second} s") };
                canvas.label(&tick, (x(second as f64), BOTTOM + 16), 16, MUTED, HPos::Center)?;
            }
            for (rollout, index) in of(workload) {
                let mut longest = BTreeMap::new();
                for (at, wait) in &rollout.waits {
                    let point = longest.entry((at * POINTS_A_SECOND).floor() as i32).or_insert(*wait);
                    *point = wait.max(*point);
                }
                let points =
                    longest.into_iter().map(|(at, wait)| (x(f64::from(at) / POINTS_A_SECOND), y(wait)));
                let colour = colour(rollout.contender);
                canvas.line(Vec::from_iter(points), colour.stroke_width(2))?;
                let p99 = format!("p99 after SIGTERM: {}", time(rollout.p99_across));
                canvas.label(&p99, (left, BOTTOM + 42 + LINE * index), 16, colour, HPos::Left)?;
            }
        }
        Ok(())
    })
}

fn panel_left(index: i32) -> i32 {
    LEFT + (PANEL + BETWEEN_PANELS) * index
}

fn colour(contender: Contender) -> RGBColor {
    match contender {
        Contender::Warm => OURS,
        Contender::Cold => RGBColor(188, 76, 0),
    }
}

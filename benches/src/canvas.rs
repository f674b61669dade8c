//! What the charts have in common.

use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

pub const WIDTH: i32 = 860;
pub const INK: RGBColor = RGBColor(31, 35, 40);
pub const MUTED: RGBColor = RGBColor(101, 109, 118);
pub const GRID: RGBColor = RGBColor(222, 226, 230);
pub const OURS: RGBColor = RGBColor(9, 105, 218);

pub struct Canvas<'a>(pub DrawingArea<SVGBackend<'a>, Shift>);

impl Canvas<'_> {
    pub fn label(
        &self,
        text: &str,
        at: (i32, i32),
        size: i32,
        colour: RGBColor,
        side: HPos,
    ) -> anyhow::Result<()> {
        let style = ("sans-serif", size).into_font().color(&colour).pos(Pos::new(side, VPos::Center));
        Ok(self.0.draw_text(text, &style, at)?)
    }

    pub fn line(
        &self,
        points: impl Into<Vec<(i32, i32)>>,
        style: impl Into<ShapeStyle>,
    ) -> anyhow::Result<()> {
        Ok(self.0.draw(&PathElement::new(points, style))?)
    }
}

/// An SVG with a title, a caption, and what `draw` adds below them.
pub fn svg(
    height: i32,
    title: &str,
    caption: &str,
    draw: impl FnOnce(&Canvas) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    let mut svg = String::new();
    let canvas = Canvas(SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area());
    canvas.0.fill(&WHITE)?;
    canvas.label(title, (20, 26), 23, INK, HPos::Left)?;
    canvas.label(caption, (20, 52), 16, MUTED, HPos::Left)?;
    draw(&canvas)?;
    canvas.0.present()?;
    drop(canvas);
    Ok(svg)
}

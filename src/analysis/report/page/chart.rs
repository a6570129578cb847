//! Small charts, as inline SVG.

use maud::{Markup, html};

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 250.0;
/// The edges of the area inside the axes.
const LEFT: f64 = 62.0;
const RIGHT: f64 = WIDTH - 22.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 40.0;
/// An axis has about this many steps between its ticks.
const STEPS: f64 = 4.0;

/// Writes a figure with four significant digits. One that is not a number is a dash.
pub(super) fn figure(value: f64) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    let text = match rounded.abs() {
        size if size.is_nan() => "–".into(),
        size if size.is_infinite() => rounded.to_string().replace("inf", "∞"),
        0.0 => "0".into(),
        1e-5..1e4 => rounded.to_string(),
        1e4..1e9 => format!("{value:.0}"),
        _ => format!("{rounded:e}"),
    };
    text.replace('-', "−")
}

/// A range of values, with its title and the text of its ticks.
pub(super) struct Axis {
    title: String,
    low: f64,
    high: f64,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// An axis that covers the finite `values`, with ticks at round numbers.
    pub fn covering(title: &str, values: impl IntoIterator<Item = f64>) -> Self {
        let finite = values.into_iter().filter(|value| value.is_finite());
        let (low, high) =
            finite.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        let (low, high) = match high - low {
            ..0.0 => (0.0, 1.0),
            width if width <= 1e-6 * high.abs() => {
                (low - low.abs().max(1e-9) / 2.0, high + high.abs().max(1e-9) / 2.0)
            }
            _ => (low, high),
        };
        // Text gives the exponent, and the power of ten, with the same bits on every machine.
        let least_step = (high - low) / (STEPS + 1.0);
        let exponent =
            format!("{least_step:e}").split_once('e').map_or(String::new(), |(_, exponent)| exponent.into());
        let round_steps = [1.0, 2.0, 5.0, 10.0]
            .into_iter()
            .filter_map(|digit| format!("{digit}e{exponent}").parse::<f64>().ok());
        let step = round_steps.into_iter().find(|&step| step >= least_step).unwrap_or(least_step);
        let (first, last) = ((low / step + 1e-9).floor(), (high / step - 1e-9).ceil());
        let tick = |index: u8| {
            let value = (first + f64::from(index)) * step;
            // Ticks that are close together need more digits than a figure has.
            let exact: f64 = format!("{value:.9e}").parse().unwrap_or(value);
            (value, if step < 1e-3 * value.abs() { exact.to_string() } else { figure(value) })
        };
        Self {
            title: title.into(),
            low: first * step,
            high: last * step,
            ticks: (0..=(last - first) as u8).map(tick).collect(),
        }
    }

    /// An axis from the first of `ticks` to the last.
    pub fn with_ticks(title: &str, ticks: Vec<(f64, String)>) -> Self {
        match (ticks.first(), ticks.last()) {
            (Some(&(low, _)), Some(&(high, _))) if low < high => {
                Self { title: title.into(), low, high, ticks }
            }
            _ => Self::covering(title, ticks.iter().map(|tick| tick.0)),
        }
    }

    pub fn low(&self) -> f64 {
        self.low
    }

    pub fn high(&self) -> f64 {
        self.high
    }

    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        (10.0 * (from + (to - from) * (value - self.low) / (self.high - self.low))).round() / 10.0
    }
}

/// What a chart draws. Points that are not finite are left out.
pub(super) enum Mark {
    /// A line through points, in the colour with this number.
    Line(usize, Vec<[f64; 2]>),
    /// A dot at each point.
    Dots(usize, Vec<[f64; 2]>),
    /// A dashed line that shows what a perfect or a useless model would give.
    Guide([f64; 2], [f64; 2]),
    /// Bars from zero, each with its left edge, its right edge and its height.
    Bars(Vec<[f64; 3]>),
}

pub(super) fn chart(description: &str, x: &Axis, y: &Axis, marks: &[Mark]) -> Markup {
    let across = |value| x.place(value, LEFT, RIGHT);
    let up = |value| y.place(value, BOTTOM, TOP);
    let placed = |points: &[[f64; 2]]| {
        let finite = points.iter().filter(|point| point.iter().all(|value| value.is_finite()));
        Vec::from_iter(finite.map(|&[x, y]| (across(x), up(y))))
    };
    let path = |points: &[[f64; 2]]| {
        Vec::from_iter(placed(points).iter().map(|(x, y)| format!("{x},{y}"))).join(" ")
    };
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(description) {
            @for (value, text) in &y.ticks {
                line x1=(LEFT) x2=(RIGHT) y1=(up(*value)) y2=(up(*value)) {}
                text x=(LEFT - 6.0) y=(up(*value) + 4.0) text-anchor="end" { (text) }
            }
            @for (value, text) in &x.ticks {
                line x1=(across(*value)) x2=(across(*value)) y1=(BOTTOM) y2=(BOTTOM + 4.0) {}
                text x=(across(*value)) y=(BOTTOM + 17.0) text-anchor="middle" { (text) }
            }
            text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 5.0) text-anchor="middle" { (x.title) }
            text transform={ "translate(11," ((TOP + BOTTOM) / 2.0) ") rotate(-90)" } text-anchor="middle" { (y.title) }
            @for mark in marks {
                @match mark {
                    Mark::Line(colour, points) => polyline class={ "colour-" (colour) } points=(path(points)) {},
                    Mark::Guide(from, to) => polyline.guide points=(path(&[*from, *to])) {},
                    Mark::Dots(colour, points) => @for (x, y) in placed(points) {
                        circle class={ "colour-" (colour) } cx=(x) cy=(y) r="3" {}
                    },
                    Mark::Bars(bars) => @for &[left, right, height] in bars {
                        @if [left, right, height].iter().all(|value| value.is_finite()) {
                            path.bar d={ "M" (across(left)) "," (up(0.0)) "V" (up(height)) "H" (across(right)) "V" (up(0.0)) } {}
                        }
                    },
                }
            }
        }
    }
}

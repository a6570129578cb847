//! The section of one output: calibration, lift, and the ROC curve or the residuals.

use maud::{Markup, html};

use super::chart::{Axis, Mark, chart, figure};
use super::{count, name, panel, percent};
use crate::analysis::report::figures::{Band, OutputFigures, Predicted, Residuals, RocPoint};

pub(super) fn section(output: &OutputFigures) -> Markup {
    let OutputFigures { predicts, bands, roc, residuals, .. } = output;
    html! {
        section.output {
            h2 { "Predictions against labels" @if !output.name.is_empty() { ": " (name(&output.name)) } }
            @if *predicts == Predicted::Rate {
                p.note { "Calibration and lift order the rows by their predicted rates. Their means and shares are per unit of exposure." }
            }
            div.panels {
                @match *predicts {
                    Predicted::Score => {},
                    Predicted::Quantile(level) => (coverage(bands, level.into())),
                    _ => (calibration(bands)),
                }
                // A ratio to the mean label says nothing unless the labels are amounts.
                @if bands.iter().all(|band| band.actual >= 0.0 && band.lift.is_finite()) { (lift(bands)) }
                @if !roc.is_empty() { (roc_curve(roc)) }
                @if let Some(residuals) = residuals { (histogram(residuals)) }
            }
            details { summary { "The figures of each tenth of the rows" } (table(bands)) }
        }
    }
}

fn calibration(bands: &[Band]) -> Markup {
    let points = Vec::from_iter(bands.iter().map(|band| [band.predicted, band.actual]));
    let axis = |title| Axis::covering(title, points.iter().flatten().copied());
    let (x, y) = (axis("mean prediction"), axis("mean label"));
    let marks = [
        Mark::Guide([x.low(); 2], [x.high(); 2]),
        Mark::Line(0, points.clone()),
        Mark::Dots(0, points.clone()),
    ];
    let note = "Each dot is a tenth of the rows, by prediction. A calibrated model follows the dashed line.";
    panel("Calibration", chart("Calibration", &x, &y, &marks), note)
}

fn coverage(bands: &[Band], level: f64) -> Markup {
    let points = Vec::from_iter(bands.iter().map(|band| [band.predicted, band.below]));
    let x = Axis::covering("mean prediction", bands.iter().map(|band| band.predicted));
    let y = Axis::covering("share of labels below", [0.0, 1.0]);
    let marks = [
        Mark::Guide([x.low(), level], [x.high(), level]),
        Mark::Line(0, points.clone()),
        Mark::Dots(0, points),
    ];
    let note =
        "Each dot is a tenth of the rows, by prediction. A calibrated quantile follows the dashed line.";
    panel("Calibration", chart("Calibration", &x, &y, &marks), note)
}

fn lift(bands: &[Band]) -> Markup {
    let mut bars = Vec::new();
    let mut start = 0.0;
    for band in bands.iter().rev() {
        bars.push([start, start + 100.0 * band.share, band.lift]);
        start += 100.0 * band.share;
    }
    let x = Axis::covering("% of rows, highest predictions first", [0.0, 100.0]);
    let y = Axis::covering(
        "mean label over that of all rows",
        bands.iter().map(|band| band.lift).chain([0.0, 1.0]),
    );
    let note = bands.last().map_or(String::new(), |top| {
        format!("The top {} of the rows has {} of the labels' sum.", percent(top.share), percent(top.gain))
    });
    panel("Lift", chart("Lift", &x, &y, &[Mark::Bars(bars), Mark::Guide([0.0, 1.0], [100.0, 1.0])]), &note)
}

fn roc_curve(roc: &[RocPoint]) -> Markup {
    let points = roc.iter().map(|point| [point.false_positive_rate, point.true_positive_rate]);
    let marks =
        [Mark::Guide([0.0; 2], [1.0; 2]), Mark::Line(0, [[0.0; 2]].into_iter().chain(points).collect())];
    let [x, y] = ["false positive rate", "true positive rate"].map(|title| Axis::covering(title, [0.0, 1.0]));
    panel("ROC curve", chart("ROC curve", &x, &y, &marks), "Guessing follows the dashed line.")
}

fn histogram(Residuals { mean, quantiles, histogram }: &Residuals) -> Markup {
    let [low, median, high] =
        [0, quantiles.len() / 2, quantiles.len() - 1].map(|index| f64::from(quantiles[index].1));
    let edge = |bin: usize| low + (high - low) * bin as f64 / histogram.len() as f64;
    let bars = histogram.iter().enumerate().map(|(bin, share)| [edge(bin), edge(bin + 1), 100.0 * share]);
    let x = Axis::covering("label minus prediction", [low, high]);
    let y = Axis::covering("% of rows", histogram.iter().map(|share| 100.0 * share).chain([0.0]));
    let note = format!(
        "The mean is {}, and the median {}. The outermost 1% is left out.",
        figure(*mean),
        figure(median)
    );
    panel("Residuals", chart("Residuals", &x, &y, &[Mark::Bars(bars.collect())]), &note)
}

fn table(bands: &[Band]) -> Markup {
    html! {
        div.scroll { table {
            tr { @for heading in ["from", "to", "rows", "predicted", "actual", "lift", "gain", "rmse"] { th.number { (heading) } } }
            @for band in bands.iter().rev() {
                tr {
                    @for end in [band.low, band.high] { td.number { (figure(end.into())) } }
                    td.number { (count(band.rows)) }
                    @for value in [band.predicted, band.actual, band.lift, band.gain, band.rmse] { td.number { (figure(value)) } }
                }
            }
        } }
    }
}

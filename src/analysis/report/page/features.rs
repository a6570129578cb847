//! The sections on features: importance, partial dependence and monotone constraints.

use maud::{Markup, html};

use super::chart::{Axis, Mark, chart, figure};
use super::{count, name, panel, value};
use crate::analysis::report::figures::{
    ConstraintCheck, DependencePoint, PartialDependence, Report, ShuffledFeature,
};

/// The page shows this many features' importance at once, and folds the others away.
const UNFOLDED_FEATURES: usize = 20;
/// A feature is marked as harmful if the model gains this many standard deviations from its being shuffled.
const HARMFUL_DEVIATIONS: f64 = 2.0;

/// A horizontal scale in percent of a cell's width.
struct Track {
    low: f64,
    high: f64,
}

impl Track {
    fn covering(values: impl Iterator<Item = f64>) -> Self {
        let widen = |track: Self, value: f64| Self { low: track.low.min(value), high: track.high.max(value) };
        values.filter(|value| value.is_finite()).fold(Self { low: f64::MAX, high: f64::MIN }, widen)
    }

    /// The style of an element that reaches from one value to another.
    fn span(&self, one: f64, other: f64) -> String {
        let place = |value: f64| {
            Some(100.0 * (value - self.low) / (self.high - self.low)).filter(|it| it.is_finite())
        };
        let [one, other] = [one, other].map(|value| place(value).unwrap_or(0.0));
        format!("left:{:.1}%;width:{:.1}%", one.min(other), (one - other).abs())
    }
}

/// A few shuffles give a deviation no more digits than these.
fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}

pub(super) fn importance(report: &Report) -> Markup {
    let importance = &report.importance;
    let ends = importance.features.iter().flat_map(|it| [it.mean - it.deviation, it.mean + it.deviation]);
    let track = Track::covering(ends.chain([0.0]));
    let rows = |features: &[ShuffledFeature]| {
        html! {
            table.bars { @for ShuffledFeature { feature, mean, deviation, repeats } in features {
                tr {
                    th { (name(feature)) }
                    td.track { div {
                        span.bar.harmful[*mean < 0.0] style=(track.span(0.0, *mean)) {}
                        span.spread style=(track.span(mean - deviation, mean + deviation)) {}
                    } }
                    td.number { (figure(*mean)) " ± " (figure(two_digits(*deviation))) }
                    td.verdict { @if repeats.len() > 1 && mean + HARMFUL_DEVIATIONS * deviation < 0.0 { b.bad { "hurts" } } }
                }
            } }
        }
    };
    let (first, others) = importance.features.split_at(importance.features.len().min(UNFOLDED_FEATURES));
    let unused = report.features.len() - importance.used_features;
    html! {
        section #importance {
            h2 { "Permutation importance" }
            p.note {
                "How much worse " (name(&importance.metric)) " gets from " (figure(importance.baseline))
                " when a feature is shuffled among " (count(report.sample_rows as u64)) " rows, with the standard deviation over "
                (first.first().map_or(0, |feature| feature.repeats.len())) " shuffles. A feature below zero makes the model worse on these rows."
                @if importance.features.len() < importance.used_features {
                    " Of the " (importance.used_features) " features that the trees use, these have the most gain."
                }
                @if unused > 0 { " No tree uses the other " (unused) "." }
            }
            (rows(first))
            @if !others.is_empty() {
                details open[others.iter().any(|it| it.mean + HARMFUL_DEVIATIONS * it.deviation < 0.0)] {
                    summary { (others.len()) " more" } (rows(others))
                }
            }
        }
    }
}

pub(super) fn dependence(report: &Report) -> Markup {
    let outputs =
        report.dependence.iter().flat_map(|it| it.points.first()).next().map_or(0, |it| it.predicted.len());
    html! {
        section #dependence {
            h2 { "Partial dependence" }
            p.note {
                "The mean prediction if every row had one value of a feature, and kept its other values."
                @for output in (0..outputs).filter(|_| outputs > 1) {
                    " " span class={ "key colour-" (output) } { "● " }
                    @if let Some(figures) = report.outputs.get(output) { (name(&figures.name)) } @else { (output) }
                }
            }
            div.panels { @for feature in &report.dependence {
                @if feature.points.iter().any(|point| point.number.is_some()) { (of_numbers(feature, outputs)) }
                @else { (of_categories(feature)) }
            } }
        }
    }
}

fn of_numbers(PartialDependence { feature, points }: &PartialDependence, outputs: usize) -> Markup {
    let numbered = Vec::from_iter(points.iter().filter_map(|point| Some((f64::from(point.number?), point))));
    // The text of a time is not that of its seconds, so its axis has ticks only at the ends, which have their own text.
    let is_time =
        numbered.iter().any(|(_, point)| point.value != point.number.map(|number| number.to_string()));
    let tick = |&(number, point): &(f64, &DependencePoint)| {
        let text = point.value.as_deref().unwrap_or_default();
        (number, text.split(' ').next().unwrap_or(text).to_owned())
    };
    let x = match is_time {
        true => Axis::with_ticks("", numbered.first().into_iter().chain(numbered.last()).map(tick).collect()),
        false => Axis::covering("", numbered.iter().map(|(number, _)| *number)),
    };
    let y = Axis::covering(
        "mean prediction",
        numbered.iter().flat_map(|(_, point)| point.predicted.iter().copied()),
    );
    let marks = (0..outputs).flat_map(|output| {
        let line = Vec::from_iter(numbered.iter().map(|(number, point)| [*number, point.predicted[output]]));
        [Mark::Line(output, line.clone()), Mark::Dots(output, line)]
    });
    let note = points.iter().find(|point| point.value.is_none()).map_or(String::new(), |missing| {
        format!(
            "If it is missing: {}.",
            Vec::from_iter(missing.predicted.iter().copied().map(figure)).join(", ")
        )
    });
    panel(name(feature), chart("Partial dependence", &x, &y, &Vec::from_iter(marks)), &note)
}

fn of_categories(PartialDependence { feature, points }: &PartialDependence) -> Markup {
    let track = Track::covering(points.iter().flat_map(|point| point.predicted.iter().copied()));
    let table = html! {
        table.bars.dots { @for point in points {
            tr {
                th { (value(point.value.as_deref())) }
                td.track { div { @for (output, &mean) in point.predicted.iter().enumerate() {
                    span class={ "dot colour-" (output) } style=(track.span(mean, mean)) title=(figure(mean)) {}
                } } }
                @if let [mean] = point.predicted[..] { td.number { (figure(mean)) } }
            }
        } }
    };
    panel(name(feature), table, "")
}

pub(super) fn constraints(checks: &[ConstraintCheck]) -> Markup {
    html! {
        section #constraints {
            h2 { "Monotone constraints" }
            @if checks.is_empty() {
                p.note { "The model records none." }
            } @else {
                div.scroll { table {
                    tr { th { "feature" } th { "as it rises, the margin" } th { "verdict" } th { "the trees" } th { "the test" } }
                    @for check in checks {
                        tr {
                            th { (name(&check.feature)) }
                            td { @if check.direction > 0 { "must not fall" } @else { "must not rise" } }
                            td {
                                @if check.broken_rows > 0 { b.bad { "broken" } }
                                @else if check.is_proved { b.good { "holds" } }
                                @else { b { "not proved" } }
                            }
                            td { @if check.is_proved { "Each keeps it, for any row." } @else { "Some tree may not keep it." } }
                            td {
                                (count(check.broken_rows as u64)) " of " (count(check.tested_rows as u64))
                                " rows went the wrong way over " (check.tested_values) " values"
                                @if check.broken_rows > 0 { ", by up to " (figure(check.largest_violation.into())) } "."
                            }
                        }
                    }
                } }
            }
        }
    }
}

//! The figures of a [`Report`]. As JSON they have the names of these fields, and a figure that is not finite is null.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Measurement;

/// How a model does on some labelled rows, and why. A [`Reporter`](crate::Reporter) makes one.
///
/// Means and shares are weighted if the rows have weights.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The heading and the text of each line of the model's summary.
    pub recipe: Vec<(String, String)>,
    /// The model's [parameters](crate::Model::parameters).
    pub parameters: BTreeMap<String, String>,
    /// The names of the model's features.
    pub features: Vec<String>,
    /// The number of rows that were measured, which leaves out those of weight zero.
    pub rows: u64,
    /// The metrics on all the rows.
    pub metrics: Vec<Measurement>,
    /// The number of the model's outputs. Only the first ten have figures of their own.
    pub output_count: usize,
    /// How each output's predictions compare with the labels, on all the rows. A survival model has none.
    pub outputs: Vec<OutputFigures>,
    /// The tables of segments.
    pub segments: Vec<SegmentTable>,
    /// The number of rows that were drawn for the figures that follow.
    pub sample_rows: usize,
    /// How much each feature matters.
    pub importance: PermutationImportance,
    /// The partial dependence of the most important features.
    pub dependence: Vec<PartialDependence>,
    /// A check of each monotone constraint that the model records.
    pub constraints: Vec<ConstraintCheck>,
}

/// What an output predicts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Predicted {
    /// The probability of a class.
    Probability,
    /// A quantity, such as a mean.
    Quantity,
    /// A rate times the row's exposure. The bands are then of the rates, and their means and shares are per unit of exposure.
    Rate,
    /// The quantile at this level.
    Quantile(f32),
    /// A score that only puts rows in order.
    Score,
}

/// How the predictions of one output compare with its labels.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct OutputFigures {
    /// The output's class, label or level. It is empty if the model has one output.
    pub name: String,
    /// What the output predicts.
    pub predicts: Predicted,
    /// Calibration and lift, by tenths of the rows, from the lowest predictions to the highest. Equal predictions stay
    /// together, so there may be fewer than ten.
    pub bands: Vec<Band>,
    /// For a probability, about a hundred points of the ROC curve, from the highest threshold to the lowest.
    pub roc: Vec<RocPoint>,
    /// For a quantity, a rate or a quantile, the labels minus the predictions.
    pub residuals: Option<Residuals>,
}

/// The rows whose predictions lie in one range.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Band {
    /// The lowest prediction.
    pub low: f32,
    /// The highest prediction.
    pub high: f32,
    /// The number of rows.
    pub rows: u64,
    /// The band's share of all the weight.
    pub share: f64,
    /// The mean prediction.
    pub predicted: f64,
    /// The mean label. For a class, this is its share of the band.
    pub actual: f64,
    /// `actual` over the mean label of all the rows.
    pub lift: f64,
    /// The share of the sum of all the labels that this band and the higher ones have.
    pub gain: f64,
    /// The root of the mean squared residual.
    pub rmse: f64,
    /// The share of the labels that are at or below their predictions.
    pub below: f64,
}

/// What happens if the rows with a prediction of at least `threshold` are called positive.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RocPoint {
    /// The lowest prediction that is called positive.
    pub threshold: f32,
    /// The share of the negative rows that are called positive.
    pub false_positive_rate: f64,
    /// The share of the positive rows that are called positive.
    pub true_positive_rate: f64,
}

/// The distribution of the labels minus the predictions.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Residuals {
    /// The mean residual.
    pub mean: f64,
    /// Some levels, each with the highest residual at or below it. Weights do not count here.
    pub quantiles: Vec<(f64, f32)>,
    /// The shares of equal ranges from the first quantile to the last. Residuals beyond those are in none.
    pub histogram: Vec<f64>,
}

/// The figures of the segments by some columns, as [`Evaluator::run_by`](crate::Evaluator::run_by) gives them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SegmentTable {
    /// The columns whose values make a segment.
    pub by: Vec<String>,
    /// The number of segments. The table has only the largest 500.
    pub count: usize,
    /// The names of each segment's figures.
    pub figures: Vec<String>,
    /// The segments, in the order of their values.
    pub segments: Vec<Segment>,
}

/// One row of a [`SegmentTable`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Segment {
    /// The segment's value in each column, as text, unless it is missing.
    pub values: Vec<Option<String>>,
    /// The number of rows.
    pub rows: u64,
    /// The value of each of the table's figures.
    pub figures: Vec<f64>,
}

/// How much worse a metric gets when one feature's values are shuffled among the rows.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PermutationImportance {
    /// The metric, which is the report's first.
    pub metric: String,
    /// The metric's value on the sample, before any shuffling.
    pub baseline: f64,
    /// The number of features that the trees use. Only the hundred with the most gain are shuffled.
    pub used_features: usize,
    /// The features, with the most important first.
    pub features: Vec<ShuffledFeature>,
}

/// The permutation importance of one feature. A figure below zero means that the model does better without its values.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ShuffledFeature {
    /// The feature's name.
    pub feature: String,
    /// The mean of `repeats`.
    pub mean: f64,
    /// The standard deviation of `repeats`.
    pub deviation: f64,
    /// How much worse the metric was after each shuffle.
    pub repeats: Vec<f64>,
}

/// The mean prediction when every row is given the same value of one feature.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PartialDependence {
    /// The feature's name.
    pub feature: String,
    /// Up to twenty values, which are quantiles or the commonest categories, and then any missing value.
    pub points: Vec<DependencePoint>,
}

/// One value of a [`PartialDependence`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DependencePoint {
    /// The value as text, unless it is missing.
    pub value: Option<String>,
    /// The value, if the feature is numeric. A time is in seconds.
    pub number: Option<f32>,
    /// The mean prediction of each output.
    pub predicted: Vec<f64>,
}

/// Whether a model keeps a monotone constraint.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ConstraintCheck {
    /// The feature's name.
    pub feature: String,
    /// 1 if the margin must not fall as the feature rises, and -1 if it must not rise.
    pub direction: i8,
    /// Whether every tree keeps the constraint by itself, so that it holds for all possible rows.
    pub is_proved: bool,
    /// The number of rows that were scored at rising values of the feature.
    pub tested_rows: usize,
    /// The number of those values.
    pub tested_values: usize,
    /// The number of tested rows whose margin ever went the wrong way.
    pub broken_rows: usize,
    /// The largest step of a margin in the wrong direction, or 0.
    pub largest_violation: f32,
}
